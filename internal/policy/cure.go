package policy

import (
	"io/fs"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file decides which entries below a finished top are corrected ("cured") before a pod starts.
// A Warning is given only for a denial that is certain. A correction harms nobody, so it goes by
// the identity that the pod is likely to have.

// NeedsNoCure reports whether the pod is root, or has opted out as it would with kubelet.
func (r Request) NeedsNoCure() bool { return r.RunsAsRoot() || r.Pod.OnRootMismatch }

// MayNeedCure returns a test for entries with which one of the pod's containers may do less than their owner.
// No pass gives more than that.
func (r Request) MayNeedCure() func(fs.FileMode, perms.Attrs) bool {
	identities := r.nonRootIdentities()
	return func(_ fs.FileMode, entry perms.Attrs) bool {
		return slices.ContainsFunc(identities, func(id perms.Identity) bool { return !id.Access(entry).Has(entry.Mode.OfOwner()) })
	}
}

// IsCured returns a test for entries with which a pass would let one of the pod's containers do more.
func (r Request) IsCured() func(perms.Finding) bool {
	identities := r.nonRootIdentities()
	return func(entry perms.Finding) bool {
		return slices.ContainsFunc(identities, func(id perms.Identity) bool { return !id.Access(entry.Attrs).Has(id.Access(entry.Want)) })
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

// MayTurnOutRoot reports whether the pod may yet prove to need no pass: each of its writers is root, or leaves
// the user to its image. The runtime reports such a user when kubelet asks it to create the container.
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
