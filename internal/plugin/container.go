package plugin

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// containerMount is a mount of a claim in one of a pod's containers.
type containerMount struct {
	pod       *corev1.Pod
	container *corev1.Container
	cluster.ClaimMount
	point string
}

func containersOf(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
}

// claimMountsOf returns them in the order of the containers.
func claimMountsOf(pod *corev1.Pod, containers []corev1.Container) (mounts []containerMount) {
	all := cluster.NewPod(pod).Mounts
	for _, container := range containers {
		for _, m := range all {
			if m.Container == container.Name {
				mounts = append(mounts, containerMount{pod, &container, m, mountPoint(container.VolumeMounts[m.Index])})
			}
		}
	}
	return mounts
}

func mountPoints(mounts []containerMount) (points []string) {
	for _, m := range mounts {
		points = append(points, m.point)
	}
	return slices.Compact(slices.Sorted(slices.Values(points)))
}

// findMount takes the named container, or else the first that has the path on a claim, beginning with kubectl's default.
// The mount has a clean subPath in place of any expression.
func findMount(pod *corev1.Pod, containerName, name string) (found containerMount, err error) {
	containers := containersOf(pod)
	preferred := cmp.Or(containerName, pod.Annotations[defaultContainerAnnotation])
	if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == preferred }); containerName != "" && i < 0 {
		return found, fmt.Errorf("pod %s has no container %s", pod.Name, text.Quote(containerName))
	} else if containerName != "" {
		containers = containers[i : i+1]
	} else if i > 0 {
		containers[0], containers[i] = containers[i], containers[0]
	}

	mounts := claimMountsOf(pod, containers)
	if mounts == nil {
		return found, fmt.Errorf("pod %s mounts no claim there, and the agent only works on claims", pod.Name)
	}
	i := slices.IndexFunc(mounts, func(m containerMount) bool { return m.holds(name) })
	if i < 0 {
		return found, fmt.Errorf("%s is not on a claim: pod %s mounts those at %.1000q", text.Quote(name), pod.Name, mountPoints(mounts))
	}
	found = mounts[i]
	found.SubPath, err = found.expandedSubPath()
	return found, err
}

// expandedSubPath returns a clean path in place of any expression.
func (m containerMount) expandedSubPath() (string, error) {
	subPath := m.SubPath
	if expr := m.container.VolumeMounts[m.Index].SubPathExpr; expr != "" {
		var whole bool
		if subPath, whole = cluster.ExpandSubPath(expr, m.pod, m.container); !whole {
			return "", fmt.Errorf("only kubelet knows the value of the subPathExpr %s: run `nodeagent explain` in the container itself", text.Quote(expr))
		}
	}
	return path.Clean("/" + subPath)[1:], nil
}

func mountPoint(mount corev1.VolumeMount) string { return path.Clean("/" + mount.MountPath) }

// holds reports whether a path lies on this mount, and not on another that the container has within it.
func (m containerMount) holds(name string) bool {
	below := func(point string) bool {
		_, below := explain.Relative(path.Clean(name), point)
		return below
	}
	return below(m.point) && !slices.ContainsFunc(m.container.VolumeMounts, func(other corev1.VolumeMount) bool {
		return len(mountPoint(other)) > len(m.point) && below(mountPoint(other))
	})
}

func (m containerMount) security() (*corev1.PodSecurityContext, *corev1.SecurityContext) {
	return cmp.Or(m.pod.Spec.SecurityContext, &corev1.PodSecurityContext{}), cmp.Or(m.container.SecurityContext, &corev1.SecurityContext{})
}

// subject returns who the container runs as. Only what the runtime has reported includes
// what the image adds; otherwise the caveat says what is assumed.
func (m containerMount) subject(volume *cluster.Volume) (subject explain.Subject, caveat string) {
	pod, own := m.security()
	if user := m.Reported; user != nil {
		subject.Identity = perms.Identity{UID: &user.UID, GID: user.GID, Groups: user.Groups}
	} else {
		subject.UID, subject.GID = m.User, ptr.Deref(m.Group, 0)
		for _, group := range pod.SupplementalGroups {
			subject.Groups = append(subject.Groups, uint32(group))
		}
		if pod.FSGroup != nil {
			subject.Groups = append(subject.Groups, uint32(*pod.FSGroup))
		}
		if volume.ExtraGroup != nil {
			subject.Groups = append(subject.Groups, *volume.ExtraGroup)
		}
		caveat = "from the pod's spec; the runtime has not reported what the image adds"
		if m.Group == nil {
			caveat += "; the pod sets no runAsGroup, so group 0 is a guess"
		}
	}
	subject.IgnoresModes = subject.UID != nil && *subject.UID == 0 && hasDACOverride(own)
	return subject, caveat
}

// hasDACOverride reports whether root keeps that capability, which every runtime gives it by default.
func hasDACOverride(security *corev1.SecurityContext) bool {
	capabilities := cmp.Or(security.Capabilities, &corev1.Capabilities{})
	lists := func(list []corev1.Capability, name string) bool {
		return slices.ContainsFunc(list, func(c corev1.Capability) bool { return strings.TrimPrefix(strings.ToUpper(string(c)), "CAP_") == name })
	}
	return ptr.Deref(security.Privileged, false) ||
		!lists(capabilities.Drop, "DAC_OVERRIDE") && (lists(capabilities.Add, "DAC_OVERRIDE") || !lists(capabilities.Drop, "ALL"))
}

// standIn returns a helper that traces a path from where the container is, and as it, unless that is root.
func (m containerMount) standIn(c claim, subject explain.Subject, name string) *corev1.Pod {
	mount := corev1.VolumeMount{MountPath: m.point, SubPath: m.SubPath, ReadOnly: m.ReadOnly}
	// Kubelet expands $(NAME) in a command.
	helper := newHelper(c, mount, "explain", "--trace", "--", strings.ReplaceAll(name, "$", "$$"))
	spec, security := &helper.Spec, helper.Spec.SecurityContext
	spec.NodeName, spec.Tolerations = m.pod.Spec.NodeName, m.pod.Spec.Tolerations
	spec.HostUsers, spec.ImagePullSecrets = m.pod.Spec.HostUsers, m.pod.Spec.ImagePullSecrets
	// The driver is told of this readOnly, and may refuse the volume without it.
	spec.Volumes[0].PersistentVolumeClaim.ReadOnly = slices.ContainsFunc(m.pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Name == m.container.VolumeMounts[m.Index].Name && v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
	})
	if subject.UID != nil && *subject.UID != 0 {
		security.RunAsUser = new(int64(*subject.UID))
	}
	security.RunAsGroup = new(int64(subject.GID))
	for _, group := range subject.AllGroups() {
		security.SupplementalGroups = append(security.SupplementalGroups, int64(group))
	}
	if pod, own := m.security(); cmp.Or(own.SELinuxOptions, pod.SELinuxOptions) != nil {
		security.SELinuxOptions = &corev1.SELinuxOptions{Level: cmp.Or(own.SELinuxOptions, pod.SELinuxOptions).Level}
	}
	return helper
}
