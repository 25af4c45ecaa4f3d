package policy

import (
	"io/fs"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is what a pod's start asks of the entries below a finished top. A Warning needs
// a denial to be certain. A cure harms nobody, so it goes by the likely identity.

// NeedsNoCure reports whether the pod is root, or has opted out as it would with kubelet.
func (r Request) NeedsNoCure() bool { return r.RunsAsRoot() || r.Pod.OnRootMismatch }

// MayNeedCure reports whether one of the pod's containers may do less with an entry than its owner. No pass gives more.
func (r Request) MayNeedCure() func(fs.FileMode, perms.Attrs) bool {
	identities := r.nonRootIdentities()
	return func(_ fs.FileMode, entry perms.Attrs) bool {
		owners := entry.Mode >> 6 & allAccess
		return slices.ContainsFunc(identities, func(id perms.Identity) bool { return owners&^id.Access(entry) != 0 })
	}
}

// IsCured reports whether a pass would let one of the pod's containers do more with an entry.
func (r Request) IsCured() func(perms.Finding) bool {
	identities := r.nonRootIdentities()
	return func(entry perms.Finding) bool {
		return slices.ContainsFunc(identities, func(id perms.Identity) bool { return id.Access(entry.Want)&^id.Access(entry.Attrs) != 0 })
	}
}

func (r Request) nonRootIdentities() (identities []perms.Identity) {
	for _, m := range remaining(r.mounts()) {
		if identity := r.identity(m); !isRoot(identity.UID) {
			identities = append(identities, identity)
		}
	}
	return identities
}

// MayTurnOutRoot reports whether the pod's writers will all be root if the images of those
// that name no user are. The runtime tells when it is asked for each of them.
func (r Request) MayTurnOutRoot() bool {
	isUnnamed := func(m cluster.ClaimMount) bool { return r.identity(m).UID == nil && !m.Asked }
	needsGroup := func(m cluster.ClaimMount) bool { return !isUnnamed(m) && !isRoot(r.identity(m).UID) }
	// An init container that only reads may be `nodeagent wait`, and the writers are not asked for until it ends.
	waitsForPass := func(m cluster.ClaimMount) bool { return m.Init && m.ReadOnly && !m.Done }
	mounts := r.mounts()
	if slices.ContainsFunc(mounts, needsGroup) || slices.ContainsFunc(mountsOf(r.Pod, r.Claim.Name), waitsForPass) {
		return false
	}
	return slices.ContainsFunc(mounts, isUnnamed) && !r.PassBegun && !r.asksForPass()
}
