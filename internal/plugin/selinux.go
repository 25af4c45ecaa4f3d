package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

// Under SELinux, the runtime relabels a CSI volume for each container that mounts it, unless the pod's reference to the
// claim is read-only. A readOnly volumeMount does not prevent that. The label has the container's level, which is random
// if its pod names none, and shuts out the pods of every other level. So no helper's container gets a writable claim there.

// guardContainer is an init container that fails under SELinux, so that the helper's own is never created.
const guardContainer = "selinux"

var errOldImage = errors.New("its image is older than this plugin: upgrade the agent, or name a newer image with --image")

// guardError says why the guard has failed.
func guardError(end *corev1.ContainerStateTerminated) error {
	switch end.ExitCode {
	case cli.ExitUnderSELinux:
		return cli.ErrUnderSELinux
	case cli.ExitWrongCall:
		return errOldImage
	default:
		return fmt.Errorf("its init container ended with status %d: %s", end.ExitCode, strings.TrimSuffix(end.Reason+": "+end.Message, ": "))
	}
}

// seLinuxOptions returns the container's own options, or else the pod's.
func (m containerMount) seLinuxOptions() corev1.SELinuxOptions {
	pod, own := m.security()
	return cmp.Or(ptr.Deref(own.SELinuxOptions, corev1.SELinuxOptions{}), ptr.Deref(pod.SELinuxOptions, corev1.SELinuxOptions{}))
}

// hasOwnType reports whether the container may have another SELinux type than a helper, which takes the default.
func (m containerMount) hasOwnType() bool {
	_, own := m.security()
	return ptr.Deref(own.Privileged, false) || !slices.Contains([]string{"", "container_t"}, m.seLinuxOptions().Type)
}

// copySELinux gives a helper the container's level and change policy. Where kubelet labels
// a volume by a mount option, it starts only those pods on a node that agree in both.
func (m containerMount) copySELinux(helper *corev1.Pod) {
	pod, _ := m.security()
	helper.Spec.SecurityContext.SELinuxChangePolicy = pod.SELinuxChangePolicy
	if level := m.seLinuxOptions().Level; level != "" {
		helper.Spec.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Level: level}
	}
}

// copySELinuxOfWriters is copySELinux for one of a claim's pods, on the helper's node if there is one.
func copySELinuxOfWriters(helper *corev1.Pod, c claim, writers []writer) {
	if len(writers) == 0 {
		return
	}
	onNode := slices.IndexFunc(writers, func(w writer) bool { return w.object.Spec.NodeName == helper.Spec.NodeName })
	pod := writers[max(onNode, 0)].object
	mounts := claimMountsOf(pod, containersOf(pod))
	mounts[slices.IndexFunc(mounts, func(m containerMount) bool { return m.Claim == c.Name })].copySELinux(helper)
}

// withSELinuxGuard adds the guard to a helper that has a writable claim.
func withSELinuxGuard(helper *corev1.Pod) *corev1.Pod {
	helper.Spec.InitContainers = []corev1.Container{newContainer(guardContainer, "explain", "--fail-under-selinux", "/")}
	return helper
}

// withReadOnlyClaim makes a helper's claim read-only, so that the runtime relabels nothing.
func withReadOnlyClaim(helper *corev1.Pod) *corev1.Pod {
	helper.Spec.Volumes[0].PersistentVolumeClaim.ReadOnly = true
	return helper
}
