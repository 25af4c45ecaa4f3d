package cluster

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	maxConsumers = 5000
	// maxConsumerBytes bounds their subPaths and groups, whose length a tenant chooses.
	maxConsumerBytes = 4 << 20
	// maxPodRefs bounds the pods that all Consumers name together. Each still names its first.
	maxPodRefs = 200
)

// Consumer is one way in which pods mount a claim: where, and as whom.
type Consumer struct {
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

// Consumers are the distinct ways in which a claim is mounted.
type Consumers []Consumer

// Consumers lists the pods of a claim's namespace, on all nodes, and returns how
// those that have not ended mount the claim. Helpers do not count.
func (c *Client) Consumers(ctx context.Context, claim *Claim, volume *Volume) (Consumers, error) {
	found := consumerSet{index: map[consumerKey]int{}}
	q := Query{Client: c.Core, Resource: "pods", Namespace: claim.Namespace, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}
	err := each(ctx, q, func(pod *corev1.Pod) error {
		for _, consumer := range consumersOf(pod, claim, volume) {
			if err := found.add(consumer, PodRef{pod.Name, pod.UID}); err != nil {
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

// consumerKey is a Consumer without its Pods, in a form that can be compared.
type consumerKey struct {
	subPath, identity       string
	readOnly, userNamespace bool
}

func (m Consumer) key() consumerKey {
	const unknown = ^uint32(0)
	identity := fmt.Sprint(ptr.Deref(m.UID, unknown), m.GID, ptr.Deref(m.FSGroup, unknown), m.Groups)
	return consumerKey{m.SubPath, identity, m.ReadOnly, m.UserNamespace}
}

// consumerSet collects distinct Consumers, within the limits.
type consumerSet struct {
	all       Consumers
	index     map[consumerKey]int // Into all.
	bytes     int
	extraPods int // Those that are not the first of their Consumer.
}

func (s *consumerSet) add(m Consumer, pod PodRef) error {
	key := m.key()
	if i, known := s.index[key]; known {
		if s.extraPods < maxPodRefs && !slices.Contains(s.all[i].Pods, pod) {
			s.all[i].Pods = append(s.all[i].Pods, pod)
			s.extraPods++
		}
		return nil
	}
	if len(s.all) == maxConsumers {
		return fmt.Errorf("more than the limit of %d combinations of subPath, user and groups", maxConsumers)
	}
	s.bytes += len(key.subPath) + len(key.identity)
	if s.bytes > maxConsumerBytes {
		return fmt.Errorf("more than the limit of %d MiB of subPaths and groups", maxConsumerBytes>>20)
	}
	m.Pods = []PodRef{pod}
	s.index[key] = len(s.all)
	s.all = append(s.all, m)
	return nil
}

// trimmed returns the Consumers, each with its first pod, and with as many extra pods as maxPodRefs then allows.
func (s *consumerSet) trimmed() Consumers {
	room := max(0, maxPodRefs-len(s.all))
	for i, m := range s.all {
		extra := min(room, len(m.Pods)-1)
		s.all[i].Pods = m.Pods[:1+extra]
		room -= extra
	}
	return s.all
}

// consumersOf returns a Consumer, without Pods, for each mount of a claim that a pod may still use.
func consumersOf(pod *corev1.Pod, claim *Claim, volume *Volume) (consumers []Consumer) {
	if hasTerminated(pod) || isHelper(pod) {
		return nil
	}
	for _, mount := range claimMounts(pod) {
		if mount.Claim == claim.Name && !mount.Done {
			consumers = append(consumers, newConsumer(pod, mount, volume))
		}
	}
	return consumers
}

func newConsumer(pod *corev1.Pod, mount ClaimMount, volume *Volume) Consumer {
	security := podSecurity(pod)
	m := Consumer{
		SubPath:       knownSubPath(pod, mount),
		ReadOnly:      mount.ReadOnly,
		UID:           mount.User,
		GID:           ptr.Deref(mount.Group, 0),
		Groups:        ids(security.SupplementalGroups),
		FSGroup:       id(security.FSGroup),
		UserNamespace: hasUserNamespace(pod),
	}
	if m.FSGroup != nil {
		m.Groups = append(m.Groups, *m.FSGroup)
	}
	// The runtime's report comes first, since the volume may have been annotated after the container started.
	if user := mount.Reported; user != nil {
		m.UID, m.GID = &user.UID, user.GID
		m.Groups = append(m.Groups, user.Groups...)
	} else if volume.ExtraGroup != nil {
		m.Groups = append(m.Groups, *volume.ExtraGroup)
	}
	slices.Sort(m.Groups)
	m.Groups = slices.Compact(m.Groups)
	return m
}

// knownSubPath returns a mount's clean subPath, or as much of its subPathExpr as can be expanded.
func knownSubPath(pod *corev1.Pod, mount ClaimMount) string {
	containers := specContainers(pod)
	i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == mount.Container })
	subPath := mount.SubPath
	if expr := containers[i].VolumeMounts[mount.Index].SubPathExpr; expr != "" {
		subPath, _ = ExpandSubPath(expr, pod, &containers[i])
	}
	return path.Clean("/" + subPath)[1:]
}
