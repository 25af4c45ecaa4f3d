package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Checked is what a check has found out about a scope.
type Checked struct {
	Top      Observation
	Findings perms.Findings
	// TopAccess has the storage's own answers for the top, for those of Request.Identities that it was asked about.
	TopAccess map[IdentityKey]perms.Mode
}

// IdentityKey is equal for two containers that have the same user and groups, in whichever pod.
// Through a read-only mount the storage denies every write, so that is part of it.
type IdentityKey string

func (r Request) keyOf(id perms.Identity) IdentityKey {
	user := "unknown"
	if id.UID != nil {
		user = fmt.Sprint(*id.UID)
	}
	groups := slices.Compact(slices.Sorted(slices.Values(append([]uint32{id.GID}, id.Groups...))))
	return IdentityKey(fmt.Sprintf("%s:%d%v read-only=%t", user, id.GID, groups, r.MountReadOnly))
}

// Identities returns whom to ask the storage about: the scope's containers whose user is known, and is not root.
func (r Request) Identities(top perms.Attrs) map[IdentityKey]perms.Identity {
	identities := map[IdentityKey]perms.Identity{}
	for _, p := range r.processes() {
		if p.UID == nil {
			continue
		}
		identities[r.keyOf(p.Identity)] = p.Identity
		if primary, differs := r.asPrimary(p.Identity, top); differs {
			identities[r.keyOf(primary)] = primary
		}
	}
	return identities
}

// MayBeDenied reports whether the pod is on a shared volume that is left as it is in this state,
// and a check could prove that it is denied. It needs no top, so it tells for whom to probe one.
func (r Request) MayBeDenied(state State) bool {
	leftAsItIs := state.declinesPass() || slices.Contains([]State{ReadOnly, NoGroup, LeftToDriver, LeftToKubelet, UpToDate, RunsAsRoot}, state)
	switch {
	case !leftAsItIs:
		return false
	case !r.Shared() && !r.hasMode(corev1.ReadOnlyMany):
		return false
	case r.kubeletWalks() && !r.KubeletDone:
		return false
	case r.Pod.Helper, r.namesUnmappedID(), !r.modesDecide():
		return false
	case r.RunsAsRoot():
		return r.onNFS() // The server may squash root.
	default:
		return len(r.processes()) > 0
	}
}

// storageAnswer returns what the storage has said about an identity's use of the top. Both are false if it was not asked.
func (r Request) storageAnswer(c Checked, id perms.Identity) (allows, denies bool) {
	access, asked := c.TopAccess[r.keyOf(id)]
	if !asked {
		return false, false
	}
	allows = access.Has(r.needs())
	return allows, !allows
}

// CheckTarget reports whether a check is made for the pod, and with which target. That has
// the top's own group, so a reader's check enters the same directories as a writer's.
func CheckTarget(r Request, top Observation) (perms.Target, bool) {
	r.Rescan = false
	d := decide(r, &top)
	target := d.RepairTarget()
	target.Pinned = target.Pinned && target.Group == top.GID
	target.Group = top.GID
	return target, top.IsDir && r.MayBeDenied(d.State)
}

// MayDeny picks the entries that Judge needs, for perms.CheckOptions.Matters. Besides those that
// may deny the pod, these are the directories of a writer without an fsGroup: one may do as its subPath.
func (r Request) MayDeny(kind fs.FileMode, attrs perms.Attrs) bool {
	needs := r.needsOf(kind)
	return r.deniedAsUnmapped(attrs) || slices.ContainsFunc(r.processes(), func(p process) bool {
		mayBeItsSubPath := kind.IsDir() && r.Pod.FSGroup == nil && p.owns(attrs)
		return !p.maxAccess(attrs).Has(needs) || mayBeItsSubPath
	})
}

// FindingsKey is equal for two containers that the same entries deny, so that one check's findings serve both.
type FindingsKey struct {
	identity                IdentityKey
	readOnly, userNamespace bool
}

// FindingsKeys returns those of the scope's containers that can be denied. They change when the runtime reports a user.
func (r Request) FindingsKeys() (keys []FindingsKey) {
	for _, p := range r.processes() {
		keys = append(keys, FindingsKey{r.keyOf(p.Identity), r.ReadOnly(), r.Pod.MappedIDs != 0})
	}
	return keys
}

// toRead returns the bits that it takes to read an entry.
func toRead(kind fs.FileMode) perms.Mode {
	if kind.IsDir() {
		return read | search
	}
	return read
}

// needsOf returns the bits that it takes to use an entry below the top as the pod may use the mount.
func (r Request) needsOf(kind fs.FileMode) perms.Mode { return toRead(kind) | r.needs()&write }

// IdentityDigest is equal for two pods whose containers use the scope as the same users, in the same groups.
func (r Request) IdentityDigest() string {
	var parts []string
	for _, m := range r.mounts() {
		parts = append(parts, string(r.keyOf(r.identity(m))))
	}
	slices.Sort(parts)
	sum := sha256.Sum256(fmt.Append(nil, r.ReadOnly(), slices.Compact(parts)))
	return fmt.Sprintf("%x", sum[:6])
}

// AccessDigest is equal for two requests that Judge answers alike.
func (r Request) AccessDigest() string {
	pod := *r.Pod
	pod.UID, pod.Name, pod.SandboxReady = "", "", time.Time{}
	// JSON follows pointers, where fmt would print addresses. It cannot fail on these types.
	encoded, _ := json.Marshal(Request{Pod: &pod, Claim: r.Claim, Volume: r.Volume, Namespace: r.Namespace})
	facts := fmt.Appendf(encoded, "%p", r.Settings)
	sum := sha256.Sum256(fmt.Append(facts, r.DriverPolicy, r.MountReadOnly, r.FileSystem, r.TopRefused, r.StartIsOver, r.FoundUntouched, r.PassBegun, r.RescanRequested, r.KubeletDone))
	return string(sum[:])
}
