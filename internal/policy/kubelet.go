package policy

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// Skip is why kubelet does not walk a volume. The audit prints it.
type Skip string

// The reasons for which kubelet skips a volume.
const (
	NotSkipped     Skip = ""
	SkipNoFSGroup  Skip = "no fsGroup"
	SkipReadOnly   Skip = "read-only"
	SkipNFS        Skip = "in-tree NFS"
	SkipDriversJob Skip = "the driver's job"
	SkipPolicyNone Skip = "fsGroupPolicy None"
	SkipAccessMode Skip = "not ReadWriteOnce"
	SkipNoFSType   Skip = "no fsType"
)

// KubeletSkip is kubelet's own table, for a volume that is not read-only.
func (r Request) KubeletSkip() Skip {
	switch {
	case r.Pod.FSGroup == nil:
		return SkipNoFSGroup
	case r.Volume.Driver == cluster.NFSDriver:
		return SkipNFS
	case r.habits().appliesGroup:
		return SkipDriversJob
	case r.DriverPolicy == storagev1.NoneFSGroupPolicy:
		return SkipPolicyNone
	case r.DriverPolicy == storagev1.FileFSGroupPolicy:
		return NotSkipped
	case !r.hasMode(corev1.ReadWriteOnce) && !r.hasMode(corev1.ReadWriteOncePod):
		return SkipAccessMode
	case r.Volume.FSType == "":
		return SkipNoFSType
	default:
		return NotSkipped
	}
}

// kubeletWalks reports whether kubelet gives the volume to this pod's fsGroup. It does so even if every volumeMount is read-only.
func (r Request) kubeletWalks() bool {
	return r.KubeletSkip() == NotSkipped && !r.MountReadOnly && !r.Volume.ReadOnly
}

// GroupIsKubelets reports whether kubelet gives the volume to the fsGroup of each pod that
// starts, be it this pod or only others. The agent then follows the group that the top has.
func (r Request) GroupIsKubelets() bool {
	underFile := r.DriverPolicy == storagev1.FileFSGroupPolicy && !r.habits().appliesGroup
	return underFile || r.KubeletSkip() == NotSkipped
}

// kubeletOverrules reports whether a pin or a hand-over would fight with kubelet. For a pod
// without an fsGroup a pin still acts, until the top shows that another group was given the scope.
func (r Request) kubeletOverrules(f inForce, top *Observation) bool {
	if f.group == nil || !r.GroupIsKubelets() {
		return false
	}
	givenToAnother := top != nil && top.Marked() && top.GID != f.group.ID
	return r.Pod.FSGroup != nil || givenToAnother
}
