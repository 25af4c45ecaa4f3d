package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func hasEnded(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || hasRunItsCourse(pod) }

// hasFailed leaves out a pod that was evicted or has passed its deadline, whose containers were killed for that.
func hasFailed(pod *corev1.Pod) bool {
	exitedBadly := func(status corev1.ContainerStatus) bool {
		return status.State.Terminated != nil && status.State.Terminated.ExitCode != 0
	}
	endedByItself := pod.DeletionTimestamp == nil && pod.Status.Reason == "" && pod.Status.Phase != corev1.PodSucceeded && hasRunItsCourse(pod)
	return endedByItself && slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), exitedBadly)
}

// hasRunItsCourse looks at the containers too, since the phase turns only once
// kubelet has begun to unmount.
func hasRunItsCourse(pod *corev1.Pod) bool {
	failedForGood := func(status corev1.ContainerStatus) bool {
		return isOver(pod, status) && status.State.Terminated.ExitCode != 0
	}
	goesOn := func(status corev1.ContainerStatus) bool { return !isOver(pod, status) }
	restartsAll := func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.AllContainersRestarting && condition.Status == corev1.ConditionTrue
	}

	switch {
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return true
	case slices.ContainsFunc(pod.Status.Conditions, restartsAll):
		return false // Kubelet has killed them for one container's rule, whatever their own restartPolicy.
	case slices.ContainsFunc(pod.Status.InitContainerStatuses, failedForGood):
		return true
	default:
		return len(pod.Status.ContainerStatuses) > 0 && !slices.ContainsFunc(pod.Status.ContainerStatuses, goesOn)
	}
}

// isOver reports whether a container has exited, and will not be restarted.
func isOver(pod *corev1.Pod, status corev1.ContainerStatus) bool {
	exit := status.State.Terminated
	if exit == nil {
		return false
	}
	policy := pod.Spec.RestartPolicy
	for _, container := range specContainers(pod) {
		switch {
		case container.Name != status.Name:
		case len(container.RestartPolicyRules) > 0:
			return false // What they come to is left to kubelet.
		case container.RestartPolicy != nil:
			policy = corev1.RestartPolicy(*container.RestartPolicy)
		}
	}
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure && exit.ExitCode == 0
}
