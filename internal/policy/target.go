package policy

import (
	storagev1 "k8s.io/api/storage/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// groupSource says where a target's group comes from.
type groupSource uint8

const (
	noSource groupSource = iota
	fromPin
	fromPod     // Its fsGroup or, if it is given the scope, its runAsGroup.
	fromKubelet // The one that kubelet has given the top, for this pod or a later one.
	fromTop     // A finished top's, for a pod that brings none.
)

// goal is what a scope should become for one pod.
type goal struct {
	perms.Target
	source groupSource
	// closed says that the top belongs to a user who keeps the group out, and that owner is set.
	closed bool
}

// overrulesBystanders reports whether the group is applied even if a running pod loses access by it.
func (g goal) overrulesBystanders() bool { return g.source == fromPin || g.Rule == perms.Kubelet }

// goal works out the target. With a nil top, it knows only what the pod and the choices bring.
func (r Request) goal(f inForce, top *Observation) goal {
	g := goal{Target: perms.Target{
		Rule:        *f.rule,
		Pinned:      f.group != nil,
		ACL:         isTrue(f.acl),
		RemoveACL:   isFalse(f.acl),
		SubPath:     r.SubPath != "",
		Exclude:     r.Settings.Exclude,
		ExcludeData: f.exclude,
		ActAsOwner:  isTrue(f.actAsOwner) && r.OnNFS(),
		Owner:       r.owner(f, top),
	}}
	if r.SubPath == "" {
		g.ExcludeAtTop = r.habits().virtualNames
	}
	g.Group, g.source = r.group(f, g.Owner, top)
	g.closed = f.owner != nil && top != nil && r.closedByUser(top, g)

	g.AfterKubelet = r.GroupIsKubelets() && top != nil && top.Export == perms.ExportRootIsOwner

	private := top != nil && (g.Rule == perms.Safe && r.private(top, g.Target) || top.KeepsMode(g.Target))
	if g.Owner != nil && (g.source == noSource || g.closed || private) {
		g.KeepGroup, g.ACL = true, false
		if top != nil {
			g.Group = top.GID
		}
	}
	g.KeepTop = r.TopRefused && !r.RescanRequested && top != nil && top.Admits(g.Group) && !top.Finished(g.Target)
	return g
}

// bringsIdentity reports whether the pod's own user and groups may be given to the scope.
func (r Request) bringsIdentity() bool { return !r.Pod.Helper && !r.ReadOnly() }

// followsTop reports whether the group and the owner that the top has been given count for any pod.
func (r Request) followsTop(f inForce) bool { return r.Pod.Helper || isTrue(f.maintain) }

// driverForbidsGroup reports whether the CSIDriver asks that no group be applied.
func (r Request) driverForbidsGroup() bool {
	return r.DriverPolicy == storagev1.NoneFSGroupPolicy && !r.driverIn(r.Settings.TakeOverDrivers)
}

func (r Request) owner(f inForce, top *Observation) *perms.Owner {
	switch {
	case f.owner == nil:
		return nil
	case !f.owner.OfPod:
		return &perms.Owner{UID: f.owner.ID, All: true}
	case top != nil && top.UID != 0 && r.followsTop(f):
		return &perms.Owner{UID: top.UID}
	}
	user := r.runAsUser()
	if !r.bringsIdentity() || user == nil || *user == 0 || top != nil && top.UID != 0 && top.UID != *user {
		return nil
	}
	return &perms.Owner{UID: *user}
}

func (r Request) group(f inForce, owner *perms.Owner, top *Observation) (uint32, groupSource) {
	switch {
	case r.driverForbidsGroup() && r.onVolume().owner != nil:
		return 0, noSource
	case f.pin() != nil:
		return *f.pin(), fromPin
	case r.kubeletWasRefused(top):
		return *r.Pod.FSGroup, fromPod
	case r.kubeletWalks() && top != nil && top.Marked():
		return top.GID, fromKubelet
	case r.kubeletWalks() && top != nil:
		return 0, noSource
	case r.Pod.FSGroup != nil && !r.Pod.Helper:
		return *r.Pod.FSGroup, fromPod
	}
	// Nobody has asked for the runAsGroup, so it gives way to a group that has the scope.
	if user, group := r.runAsUser(), r.runAsGroup(); owner != nil && r.bringsIdentity() && user != nil && *user == owner.UID && group != nil {
		if top == nil || top.GID == *group || !r.claimed(top) {
			return *group, fromPod
		}
	}
	if top != nil && top.Marked() && r.followsTop(f) {
		return top.GID, fromTop
	}
	return 0, noSource
}

// closedByUser reports whether a user's top keeps a group out that it was given to, or that
// it belongs to. Only a pin to yet another group opens that, and not if it is closed to all.
func (r Request) closedByUser(top *Observation, g goal) bool {
	if top.IsRoots() || top.Mode&groupBits == groupBits {
		return false
	}
	return top.closedToAll() || top.GID == g.Group || r.claimed(top) && g.source != fromPin
}

// mayBegin reports whether the pod is a reason for a first pass, rather than one that only follows what was done.
func (r Request) mayBegin(g goal) bool {
	if g.source != noSource && g.source != fromTop {
		return true
	}
	user := r.runAsUser()
	return g.Owner != nil && (g.Owner.All || r.bringsIdentity() && user != nil && *user == g.Owner.UID)
}

// lacksUser reports whether the scope is to go to the pod's runAsUser, and the pod names no single one.
func (r Request) lacksUser(f inForce, g goal) bool {
	return f.owner != nil && g.Owner == nil && r.bringsIdentity() && r.runAsUser() == nil
}
