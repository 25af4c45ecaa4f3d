package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

const (
	// imageConfigMap names the agent's image, and every user may read it.
	imageConfigMap = cluster.AgentName + "-plugin"
	agentProgram   = "/nodeagent"
	nobody         = 65534
	// helperContainer is the one that the plugin waits for.
	helperContainer = "helper"

	// startTimeout is a little more than kubelet takes to report a mount that hangs.
	startTimeout  = 150 * time.Second
	removeTimeout = 10 * time.Second
)

// newHelper returns a pod that meets the standard "restricted", and runs nodeagent
// with a claim mounted. It has no fsGroup, for which kubelet might change the volume.
func newHelper(c claim, mount corev1.VolumeMount, args ...string) *corev1.Pod {
	mount.Name = "claim"
	container := newContainer(helperContainer, args...)
	container.VolumeMounts = []corev1.VolumeMount{mount}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			// Not generateName: it must be possible to remove a pod whose creation was not answered.
			Name:      cluster.AgentName + "-helper-" + rand.String(5),
			Namespace: c.Namespace,
			Labels:    map[string]string{cluster.HelperLabel: "true"},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: mount.Name, VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.Name},
			}}},
			Containers: []corev1.Container{container},
		},
	}
}

func newContainer(name string, args ...string) corev1.Container {
	resources := func(cpu, memory string) corev1.ResourceList { // A quota refuses a pod without them.
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	return corev1.Container{
		Name:            name,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         append([]string{agentProgram}, args...),
		Resources:       corev1.ResourceRequirements{Requests: resources("10m", "32Mi"), Limits: resources("200m", "64Mi")},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

// newPausedHelper returns a helper that only keeps a claim mounted on a node, since an agent reaches a volume through a pod alone.
// Kubelet mounts it before any container. The pod then stays in an init container without it, so the runtime never relabels it.
func newPausedHelper(c claim) *corev1.Pod {
	helper := newHelper(c, corev1.VolumeMount{MountPath: "/claim"}, "pause")
	helper.Spec.InitContainers, helper.Spec.Containers[0].Name = []corev1.Container{newContainer(helperContainer, "pause")}, "never-started"
	return helper
}

// withHelper starts a helper pod, calls work once its container has started, and
// removes the pod however that ends. The pod's deadline is that of ctx.
func (s *session) withHelper(ctx context.Context, pod *corev1.Pod, why string, work func() error) (err error) {
	if err := s.completeHelper(ctx, pod); err != nil {
		return err
	}

	// Ctrl-C does not cancel this request: the server could then create the pod after the request to remove it.
	creation, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	_, err = s.core.Pods(pod.Namespace).Create(creation, pod, metav1.CreateOptions{})
	refused := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsAlreadyExists(err)
	if !refused { // After any other error, such as a timeout, the pod may exist.
		defer func() { err = errors.Join(err, s.removeHelper(ctx, pod)) }()
	}
	if err != nil {
		return failed("start a pod "+why, err)
	}
	s.progress.say("Started pod %s %s.", pod.Name, why)
	starting, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave up after %s", startTimeout))
	defer cancel()
	if _, err := s.awaitHelper(starting, pod, "start", hasStarted); err != nil {
		return err
	}
	return work()
}

// completeHelper fills in the image, a user if the pod has none, and the deadline.
func (s *session) completeHelper(ctx context.Context, pod *corev1.Pod) error {
	image, err := s.helperImage(ctx)
	if err != nil {
		return err
	}
	pod.Spec.Containers[0].Image = image
	for i := range pod.Spec.InitContainers {
		pod.Spec.InitContainers[i].Image = image
	}
	if security := pod.Spec.SecurityContext; security.RunAsUser == nil {
		security.RunAsUser = new(s.anyUser(ctx))
		security.RunAsGroup = cmp.Or(security.RunAsGroup, security.RunAsUser)
	}
	if pod.Spec.NodeName == "" {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	}
	deadline, _ := ctx.Deadline()
	pod.Spec.ActiveDeadlineSeconds = new(int64(min(max(time.Until(deadline).Seconds()+1, 1), math.MaxInt32)))
	return nil
}

func (s *session) removeHelper(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	switch err := s.core.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{}); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return failed("remove pod "+pod.Namespace+"/"+pod.Name+", which stops by itself at its deadline", err)
	default:
		s.progress.say("Removed pod %s.", pod.Name)
	}
	return nil
}

func hasStarted(state corev1.ContainerState) bool { return state.Running != nil || hasEnded(state) }
func hasEnded(state corev1.ContainerState) bool   { return state.Terminated != nil }

// awaitHelper waits for a state of the helper's own container, beside which a webhook may have put others.
func (s *session) awaitHelper(ctx context.Context, helper *corev1.Pod, verb string, reached func(corev1.ContainerState) bool) (corev1.ContainerState, error) {
	var state corev1.ContainerState
	err := s.progress.await(ctx, func() (string, error) {
		pod, err := s.core.Pods(helper.Namespace).Get(ctx, helper.Name, metav1.GetOptions{})
		if err != nil {
			return "", failed("read it", err)
		}
		state = containerStatus(pod, helperContainer).State
		guard := containerStatus(pod, guardContainer).State
		waiting := cmp.Or(guard.Waiting, state.Waiting)
		permanent := []string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}
		switch {
		case reached(state):
			return "", nil
		case guard.Terminated != nil && guard.Terminated.ExitCode != 0:
			return "", guardError(guard.Terminated)
		case pod.Status.Phase == corev1.PodFailed:
			return "", fmt.Errorf("%s: %s", pod.Status.Reason, pod.Status.Message)
		case waiting != nil && slices.Contains(permanent, waiting.Reason):
			return "", fmt.Errorf("%s: %s", waiting.Reason, waiting.Message)
		}
		return fmt.Sprintf("Waiting for pod %s to %s", pod.Name, verb), nil
	})
	if err == nil || errors.Is(err, errInterrupted) {
		return state, err
	}
	if ctx.Err() != nil {
		err = errors.Join(err, s.lastWarning(ctx, helper))
	}
	return state, fmt.Errorf("pod %s did not %s: %w", helper.Name, verb, err)
}

// lastWarning returns what the scheduler or kubelet has said of a pod, if anything.
func (s *session) lastWarning(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	events, _ := s.core.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + pod.Name})
	if events == nil || len(events.Items) == 0 {
		return nil
	}
	last := events.Items[len(events.Items)-1]
	return fmt.Errorf("%s: %s", last.Reason, last.Message)
}

func (s *session) helperImage(ctx context.Context) (string, error) {
	if s.image != "" {
		return s.image, nil
	}
	configMap, err := s.core.ConfigMaps(s.agentNamespace).Get(ctx, imageConfigMap, metav1.GetOptions{})
	if err == nil && configMap.Data["image"] == "" {
		err = errors.New(`it has no key "image"`)
	}
	if ctx.Err() != nil {
		return "", whyEnded(ctx)
	} else if err != nil {
		return "", errors.Join(failed("read the agent's image from ConfigMap "+s.agentNamespace+"/"+imageConfigMap, err),
			errors.New("give --agent-namespace if the agent is installed elsewhere, or name the image with --image"))
	}
	return configMap.Data["image"], nil
}

// anyUser returns a user that is not root. OpenShift admits only those of the namespace's own range.
func (s *session) anyUser(ctx context.Context) int64 {
	if namespace, err := s.core.Namespaces().Get(ctx, s.namespace, metav1.GetOptions{}); err == nil {
		first, _, _ := strings.Cut(namespace.Annotations["openshift.io/sa.scc.uid-range"], "/")
		if user, err := strconv.ParseInt(first, 10, 32); err == nil && user > 0 {
			return user
		}
	}
	return nobody
}
