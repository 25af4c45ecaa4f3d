package plugin

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strconv"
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

// claimMountsOf returns the mounts of claims that some of a pod's containers have, in the order of the containers.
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

// candidateMounts returns the named container's mounts of claims, or else all, beginning with those of kubectl's default container.
func candidateMounts(pod *corev1.Pod, containerName string) ([]containerMount, error) {
	containers := containersOf(pod)
	preferred := cmp.Or(containerName, pod.Annotations[defaultContainerAnnotation])
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == preferred })
	switch {
	case containerName != "" && i < 0:
		return nil, fmt.Errorf("pod %s has no container %s", pod.Name, text.Quote(containerName))
	case containerName != "":
		containers = containers[i : i+1]
	case i > 0:
		containers[0], containers[i] = containers[i], containers[0]
	}
	mounts := claimMountsOf(pod, containers)
	if mounts == nil {
		return nil, fmt.Errorf("pod %s mounts no claim there, and the agent only works on claims", pod.Name)
	}
	return mounts, nil
}

// findMount returns the first mount on which a path lies.
func findMount(mounts []containerMount, name string) (containerMount, error) {
	i := slices.IndexFunc(mounts, func(m containerMount) bool { return m.contains(name) })
	if i < 0 {
		return containerMount{}, fmt.Errorf("%s is not on a claim: pod %s mounts those at %.1000q", text.Quote(name), mounts[0].pod.Name, mountPoints(mounts))
	}
	return mounts[i], nil
}

// distinctMounts leaves out the mounts of completed containers, unless all have completed, and
// each mount that shows the same directory to the same user as an earlier one.
func distinctMounts(mounts []containerMount) (distinct []containerMount) {
	allDone := !slices.ContainsFunc(mounts, func(m containerMount) bool { return !m.Done })
	for _, m := range mounts {
		same := func(earlier containerMount) bool {
			earlier.Container, earlier.Index = m.Container, m.Index
			return reflect.DeepEqual(earlier.ClaimMount, m.ClaimMount)
		}
		if (allDone || !m.Done) && !slices.ContainsFunc(distinct, same) {
			distinct = append(distinct, m)
		}
	}
	return distinct
}

// env returns the first of some variables that the container's spec gives a plain value.
func (m containerMount) env(names ...string) string {
	for _, variable := range m.container.Env {
		if slices.Contains(names, variable.Name) && variable.Value != "" {
			return variable.Value
		}
	}
	return ""
}

// dropsTo returns the user that an image which starts as root is told to become, by
// variables such as PUID and PGID of linuxserver.io's images. It is nil without them.
func (m containerMount) dropsTo() *perms.Identity {
	user, err := strconv.ParseUint(m.env("PUID", "USER_ID", "UID"), 10, 31)
	if err != nil || user == 0 {
		return nil
	}
	group, err := strconv.ParseUint(m.env("PGID", "GROUP_ID", "GID"), 10, 31)
	if err != nil {
		group = user
	}
	return &perms.Identity{UID: new(uint32(user)), GID: uint32(group)}
}

// postgresData returns PostgreSQL's data directory, if the container's spec shows one on this mount.
func (m containerMount) postgresData() string {
	dir := cmp.Or(m.env("PGDATA"), "/var/lib/postgresql/data")
	if !path.IsAbs(dir) || !m.contains(dir) {
		return ""
	}
	return path.Clean(dir)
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

// contains reports whether a path lies on this mount, and not on another that the container has within it.
func (m containerMount) contains(name string) bool {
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

// subject returns who the container runs as. The runtime's report includes the groups that
// the image adds. Until there is one, the spec must do, and caveat says so.
func (m containerMount) subject(volume *cluster.Volume) (subject explain.Subject, caveat string) {
	if user := m.Reported; user != nil {
		subject.Identity = perms.Identity{UID: &user.UID, GID: user.GID, Groups: user.Groups}
	} else {
		subject.Identity = perms.Identity{UID: m.User, GID: ptr.Deref(m.Group, 0), Groups: cluster.NewPod(m.pod).Groups}
		if volume.ExtraGroup != nil {
			subject.Groups = append(subject.Groups, *volume.ExtraGroup)
		}
		caveat = "from the pod's spec; the runtime has not reported what the image adds"
		if m.Group == nil {
			caveat += "; the pod sets no runAsGroup, so group 0 is a guess"
		}
	}
	_, own := m.security()
	isRoot := subject.UID != nil && *subject.UID == 0
	subject.IgnoresModes = isRoot && hasDACOverride(own)
	return subject, caveat
}

// hasDACOverride reports whether root keeps that capability, which every runtime gives it by default.
func hasDACOverride(security *corev1.SecurityContext) bool {
	capabilities := cmp.Or(security.Capabilities, &corev1.Capabilities{})
	lists := func(list []corev1.Capability, name string) bool {
		return slices.ContainsFunc(list, func(c corev1.Capability) bool { return strings.TrimPrefix(strings.ToUpper(string(c)), "CAP_") == name })
	}
	switch {
	case ptr.Deref(security.Privileged, false):
		return true
	case lists(capabilities.Drop, "DAC_OVERRIDE"):
		return false
	default:
		return lists(capabilities.Add, "DAC_OVERRIDE") || !lists(capabilities.Drop, "ALL")
	}
}
