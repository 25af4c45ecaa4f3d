package policy

import (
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

// KubeletSkip returns why kubelet does not apply the fsGroup to a volume that is not read-only. It mirrors kubelet's own rules.
func (r Request) KubeletSkip() Skip {
	switch {
	case r.Pod.FSGroup == nil:
		return SkipNoFSGroup
	case r.Volume.Driver == cluster.NFSDriver:
		return SkipNFS
	case r.traits().appliesGroup:
		return SkipDriversJob
	case r.DriverPolicy == storagev1.NoneFSGroupPolicy:
		return SkipPolicyNone
	case r.DriverPolicy == storagev1.FileFSGroupPolicy:
		return NotSkipped
	case !r.isReadWriteOnce():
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
	underFile := r.DriverPolicy == storagev1.FileFSGroupPolicy && !r.traits().appliesGroup
	return underFile || r.KubeletSkip() == NotSkipped
}

// kubeletOverrules reports whether kubelet would undo a pin or a hand-over. For a pod without
// an fsGroup a pin still acts, until the top shows that kubelet has given the scope to another group.
func (e *evaluation) kubeletOverrules() bool {
	if e.opts.group == nil || !e.GroupIsKubelets() {
		return false
	}
	givenToAnother := e.top != nil && e.top.Marked() && e.top.GID != e.opts.group.ID
	return e.Pod.FSGroup != nil || givenToAnother
}

// driverForbidsGroup reports whether the CSIDriver asks that no group be applied.
func (r Request) driverForbidsGroup() bool {
	return r.DriverPolicy == storagev1.NoneFSGroupPolicy && !r.isTakenOver()
}
