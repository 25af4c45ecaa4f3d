package policy

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Request is all that is known of one pod's scope without a probe of the storage.
type Request struct {
	Settings     *config.Settings
	Pod          *cluster.Pod
	Claim        *cluster.Claim
	Volume       *cluster.Volume
	DriverPolicy storagev1.FSGroupPolicy
	// Namespace is the pod's. It may be nil unless an override has a namespaceSelector.
	Namespace *cluster.Namespace

	// SubPath is the scope's path in the volume, and empty for the volume's root.
	SubPath       string
	MountReadOnly bool
	// FileSystem is the mount's type, such as "nfs4". It is empty where only the API is known.
	FileSystem string
	// Rescan asks whether a pass is allowed although the top is finished.
	Rescan bool
	// StartIsOver says that the pod's containers have run while the top was open to its group.
	StartIsOver bool
	// FoundUntouched says that the pod's start found the scope Untouched.
	FoundUntouched bool
	// PassBegun says that a pass over the scope has begun for this pod's group, and has not completed.
	PassBegun bool
	// RescanRequested says that the annotation rescan has a value which no pass has answered yet.
	RescanRequested bool
	// KubeletDone says that this node's kubelet has finished its own walk for the pod, if it makes one.
	KubeletDone bool
	// TopRefused says that the server did not let a pass change the top, and that the pass went on below it.
	TopRefused bool
	// OtherUsers has the other pods and PersistentVolumes. It is nil until they have been looked up.
	OtherUsers *OtherUsers
}

// A pass gives a top directory setgid and shared.
const (
	setgid    perms.Mode = 0o2000
	shared    perms.Mode = 0o770
	groupBits perms.Mode = 0o070
)

// Observation is what a probe of the scope's top directory showed.
type Observation struct {
	perms.Top
	// VolumeGroup and VolumeMode are those of the volume's root. They matter only to a subPath.
	VolumeGroup uint32
	VolumeMode  perms.Mode
}

// OpenTo reports whether the top has a group, and lets it work there.
func (o Observation) OpenTo(group uint32) bool { return o.GID == group && o.Mode.Has(shared) }

// HasSetgid reports whether the top hands its group down.
func (o Observation) HasSetgid() bool { return o.Mode.Has(setgid) }

// Marked reports whether the top looks finished, for whichever group it has.
func (o Observation) Marked() bool { return o.Mode.Has(setgid | shared) }

// VolumeMarked is Marked for the root of a subPath's volume.
func (o Observation) VolumeMarked() bool { return o.VolumeMode.Has(setgid | shared) }

func (o Observation) isEmptyAndRoots() bool { return !o.HoldsData && o.IsRoots() }

// SubPathScopes returns the pod's mounts of a claim that are scopes of their own:
// those of a subPath that one of its containers can write to or, if none can write
// at all, can read. It returns none, and the volume's root is the scope, if one of
// those mounts is of the whole volume.
func SubPathScopes(pod *cluster.Pod, claim string) []cluster.ClaimMount {
	deciding := decidingMounts(pod, claim)
	if slices.ContainsFunc(deciding, func(mount cluster.ClaimMount) bool { return mount.SubPath == "" }) {
		return nil
	}
	// Kubelet binds a subPath just before its container. While an init container
	// waits for the scope, its read-only mount is the only way there.
	var scopes []cluster.ClaimMount
	for _, mount := range pod.Mounts {
		samePlace := func(w cluster.ClaimMount) bool { return w.SubPath == mount.SubPath && w.Variables == mount.Variables }
		if mount.Claim == claim && slices.ContainsFunc(deciding, samePlace) {
			scopes = append(scopes, mount)
		}
	}
	return scopes
}

// ReadOnly reports whether the pod is not meant to write to the scope.
func (r Request) ReadOnly() bool {
	return r.MountReadOnly || r.Volume.ReadOnly || len(r.Pod.WritableMounts(r.Claim.Name)) == 0
}

// Shared reports whether the volume is of a kind that the agent handles, whatever this pod asks. An NFS
// export is shared whatever the claim says, and Helm charts ask for ReadWriteOnce by default.
func (r Request) Shared() bool {
	isWritableNFS := r.onNFS() && r.isReadWriteOnce()
	return r.hasMode(corev1.ReadWriteMany) || isWritableNFS || r.isTakenOver()
}

func (r Request) isReadWriteOnce() bool {
	return r.hasMode(corev1.ReadWriteOnce) || r.hasMode(corev1.ReadWriteOncePod)
}

// isTakenOver reports whether the setting takeOverDrivers lists the volume's driver.
func (r Request) isTakenOver() bool { return r.driverIn(r.Settings.TakeOverDrivers) }

func (r Request) driverIn(lowerCase []string) bool {
	return slices.Contains(lowerCase, strings.ToLower(r.Volume.Driver))
}

func (r Request) hasMode(mode corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(r.Volume.AccessModes, mode)
}

// passesThrough reports whether any name on the way to a subPath matches.
func (r Request) passesThrough(match func(name string) bool) bool {
	return r.SubPath != "" && slices.ContainsFunc(strings.Split(r.SubPath, "/"), match)
}

// hasGroupAlready reports whether the top belongs to a group, which then keeps the scope. That is
// not so for a new directory, which has only inherited its group and setgid from its parent: a
// subPath that kubelet made, or a provisioner's directory whose group is root or cannot even write.
func (r Request) hasGroupAlready(top *Observation) bool {
	return top.Claimed() && !top.Provisioned() && !r.isNewSubPath(top)
}

// isNewSubPath reports whether the scope is a subPath as kubelet creates it: empty, root's, and in the volume's group.
func (r Request) isNewSubPath(top *Observation) bool {
	return r.SubPath != "" && top.isEmptyAndRoots() && top.GID == top.VolumeGroup
}

func (r Request) private(top *Observation, target perms.Target) bool {
	return top.PrivateFor(target) || r.passesThrough(perms.PrivateName)
}

// Untouched reports whether the scope is a volume's root as a provisioner leaves it.
func (r Request) Untouched(top *Observation) bool {
	return r.SubPath == "" && top.isEmptyAndRoots() && top.HasRootsGroup()
}
