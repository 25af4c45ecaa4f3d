package cluster

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	maxMounters = 5000
	// maxMounterBytes bounds their subPaths and groups, whose length a tenant chooses.
	maxMounterBytes = 4 << 20
	// maxPodRefs bounds the pods that are named, but for the first of each Mounter.
	maxPodRefs = 200
)

// Mounter is one way in which pods mount a claim: where, and as whom.
type Mounter struct {
	// SubPath is empty for the whole volume. A subPathExpr is expanded as far as the
	// pod's own fields allow, and else cut to its known leading directories.
	SubPath  string
	ReadOnly bool
	UID      *uint32 // Nil if unknown.
	GID      uint32  // 0 if unknown.
	// Groups are fsGroup, supplementalGroups, the volume's gid annotation, and what the status reports.
	Groups  []uint32
	FSGroup *uint32
	// UserNamespace says that hostUsers is false.
	UserNamespace bool
	// Pods are some of those that mount it so, and at least one.
	Pods []PodRef
}

// PodRef names a pod in the claim's namespace.
type PodRef struct {
	Name string
	UID  types.UID
}

// Mounters are the distinct ways in which a claim is mounted.
type Mounters []Mounter

// Mounters lists the pods of a claim's namespace, on all nodes, and returns how
// those that have not ended mount the claim. Helpers do not count.
func (c *Client) Mounters(ctx context.Context, claim *Claim, volume *Volume) (Mounters, error) {
	found := mounterSet{index: map[mounterKey]int{}}
	q := Query{Client: c.Core, Resource: "pods", Namespace: claim.Namespace, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	err := each(ctx, q, func(pod *corev1.Pod) error {
		for _, mounter := range mountersOf(pod, claim, volume) {
			if err := found.add(mounter, PodRef{pod.Name, pod.UID}); err != nil {
				return fmt.Errorf("the pods that mount claim %s have %w", claim.Name, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return found.trimmed(), nil
}

type mounterKey struct {
	subPath, identity       string
	readOnly, userNamespace bool
}

type mounterSet struct {
	all            Mounters
	index          map[mounterKey]int
	bytes, further int // The latter counts the pods that are not the first of their Mounter.
}

func (s *mounterSet) add(m Mounter, pod PodRef) error {
	const unknown = ^uint32(0)
	key := mounterKey{m.SubPath, fmt.Sprint(ptr.Deref(m.UID, unknown), m.GID, ptr.Deref(m.FSGroup, unknown), m.Groups), m.ReadOnly, m.UserNamespace}
	if i, known := s.index[key]; known {
		if pods := &s.all[i].Pods; s.further < maxPodRefs && !slices.Contains(*pods, pod) {
			*pods = append(*pods, pod)
			s.further++
		}
		return nil
	}
	switch s.bytes += len(key.subPath) + len(key.identity); {
	case len(s.all) == maxMounters:
		return fmt.Errorf("more than the limit of %d combinations of subPath, user and groups", maxMounters)
	case s.bytes > maxMounterBytes:
		return fmt.Errorf("more than the limit of %d MiB of subPaths and groups", maxMounterBytes>>20)
	}
	m.Pods = []PodRef{pod}
	s.index[key], s.all = len(s.all), append(s.all, m)
	return nil
}

// trimmed gives the room that each Mounter's first pod leaves to the further ones.
func (s *mounterSet) trimmed() Mounters {
	room := max(0, maxPodRefs-len(s.all))
	for i := range s.all {
		further := min(room, len(s.all[i].Pods)-1)
		s.all[i].Pods, room = s.all[i].Pods[:1+further], room-further
	}
	return s.all
}

func mountersOf(pod *corev1.Pod, claim *Claim, volume *Volume) (mounters []Mounter) {
	if hasRunItsCourse(pod) || isHelper(pod) {
		return nil
	}
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	containers := specContainers(pod)
	for _, mount := range claimMounts(pod, security) {
		if mount.Claim != claim.Name || mount.Done {
			continue
		}
		container := &containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == mount.Container })]
		m := Mounter{SubPath: mount.SubPath, ReadOnly: mount.ReadOnly, UID: mount.User, GID: ptr.Deref(mount.Group, 0), FSGroup: id(security.FSGroup)}
		m.UserNamespace = !ptr.Deref(pod.Spec.HostUsers, true)
		if expr := container.VolumeMounts[mount.Index].SubPathExpr; expr != "" {
			m.SubPath, _ = ExpandSubPath(expr, pod, container)
		}
		m.SubPath = path.Clean("/" + m.SubPath)[1:]

		extraGroup := volume.ExtraGroup
		m.Groups = ids(security.SupplementalGroups)
		if user := mount.Reported; user != nil {
			m.UID, m.GID, m.Groups = &user.UID, user.GID, append(m.Groups, user.Groups...)
			extraGroup = nil // The annotation may be younger than the container.
		}
		for _, group := range []*uint32{m.FSGroup, extraGroup} {
			if group != nil {
				m.Groups = append(m.Groups, *group)
			}
		}
		slices.Sort(m.Groups)
		m.Groups = slices.Compact(m.Groups)
		mounters = append(mounters, m)
	}
	return mounters
}

// containerStatus also reports whether the container is an init container that has completed.
func containerStatus(pod *corev1.Pod, name string) (_ corev1.ContainerStatus, done bool) {
	named := func(status corev1.ContainerStatus) bool { return status.Name == name }
	if i := slices.IndexFunc(pod.Status.InitContainerStatuses, named); i >= 0 {
		status := pod.Status.InitContainerStatuses[i]
		sidecar := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
			return c.Name == name && ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		})
		return status, !sidecar && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	}
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, named); i >= 0 {
		return pod.Status.ContainerStatuses[i], false
	}
	return corev1.ContainerStatus{}, false
}
