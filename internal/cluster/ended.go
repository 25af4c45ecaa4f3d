package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func hasEnded(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || hasTerminated(pod) }

// hasFailed reports whether a pod has ended because of a container's own error.
func hasFailed(pod *corev1.Pod) bool {
	// A pod has a Reason if it was evicted or has passed its deadline.
	killed := pod.DeletionTimestamp != nil || pod.Status.Reason != ""
	if killed || pod.Status.Phase == corev1.PodSucceeded {
		return false
	}
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return hasTerminated(pod) && slices.ContainsFunc(statuses, exitedWithError)
}

// hasTerminated reports whether none of a pod's main containers will run again. It looks at
// the containers too, since the phase changes only once kubelet has begun to unmount.
func hasTerminated(pod *corev1.Pod) bool {
	failedForGood := func(status corev1.ContainerStatus) bool { return exitedWithError(status) && exitedForGood(pod, status) }
	mayRun := func(status corev1.ContainerStatus) bool { return !exitedForGood(pod, status) }
	restartsAll := func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.AllContainersRestarting && condition.Status == corev1.ConditionTrue
	}

	switch {
	case pod.Status.Phase == corev1.PodSucceeded, pod.Status.Phase == corev1.PodFailed:
		return true
	case slices.ContainsFunc(pod.Status.Conditions, restartsAll):
		return false // One container's rule has kubelet restart them all, whatever their own restartPolicy.
	case slices.ContainsFunc(pod.Status.InitContainerStatuses, failedForGood):
		return true
	default:
		return len(pod.Status.ContainerStatuses) > 0 && !slices.ContainsFunc(pod.Status.ContainerStatuses, mayRun)
	}
}

func exitedWithError(status corev1.ContainerStatus) bool {
	return status.State.Terminated != nil && status.State.Terminated.ExitCode != 0
}

// exitedForGood reports whether a container has exited, and will not be restarted.
func exitedForGood(pod *corev1.Pod, status corev1.ContainerStatus) bool {
	if status.State.Terminated == nil {
		return false
	}
	policy := pod.Spec.RestartPolicy
	for _, container := range specContainers(pod) {
		if container.Name != status.Name {
			continue
		}
		if len(container.RestartPolicyRules) > 0 {
			return false // The rules are not evaluated here. If they end the pod, its phase will say so.
		}
		if container.RestartPolicy != nil {
			policy = corev1.RestartPolicy(*container.RestartPolicy)
		}
	}
	if policy == corev1.RestartPolicyOnFailure {
		return !exitedWithError(status)
	}
	return policy == corev1.RestartPolicyNever
}
