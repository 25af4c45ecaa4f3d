package policy

import (
	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// groupSource says where a target's group comes from.
type groupSource uint8

const (
	noSource groupSource = iota
	fromPin
	fromPod     // Its fsGroup or, if it is given the scope, its runAsGroup.
	fromKubelet // The one that kubelet has given the top, for this pod or a later one.
	fromTop     // A finished top's, for a pod that has none.
)

// setTarget works out what the scope should become. Without a top, it knows only what the pod and the options ask.
func (e *evaluation) setTarget() {
	e.target = perms.Target{
		Rule:        *e.opts.rule,
		Pinned:      e.opts.group != nil,
		ACL:         isTrue(e.opts.acl),
		RemoveACL:   isFalse(e.opts.acl),
		SubPath:     e.SubPath != "",
		Exclude:     e.Settings.Exclude,
		ExcludeData: e.opts.exclude,
		ActAsOwner:  isTrue(e.opts.actAsOwner) && e.onNFS(),
		Owner:       e.chooseOwner(),
	}
	if e.SubPath == "" {
		e.target.ExcludeAtTop = e.traits().virtualNames
	}
	e.target.Group, e.source = e.chooseGroup()
	if e.top != nil {
		e.adaptToTop()
	} else if e.target.Owner != nil && e.source == noSource {
		e.target.KeepGroup, e.target.ACL = true, false
	}
}

// adaptToTop sets the parts of the target that depend on the top as it is now.
func (e *evaluation) adaptToTop() {
	top, target := e.top, &e.target
	e.closedByOwner = e.opts.owner != nil && e.ownerKeepsGroupOut()
	target.AfterKubelet = e.GroupIsKubelets() && top.Export == perms.ExportRootIsOwner

	// A scope that may not be opened to a group, such as a home, can still be given an owner.
	isPrivate := target.Rule == perms.Safe && e.private(top, *target) || top.KeepsMode(*target)
	getsNoGroup := e.source == noSource || e.closedByOwner || isPrivate
	if target.Owner != nil && getsNoGroup {
		target.KeepGroup, target.ACL, target.Group = true, false, top.GID
	}

	// A top that the server will not change, such as 0777 0:0 under root squash, will do as it
	// is if the group can work in it. Only a rescan tries it again.
	isRefused := e.TopRefused && !e.RescanRequested
	target.KeepTop = isRefused && top.Admits(target.Group) && !top.Finished(*target)

	if e.opts.handsOver() {
		target.SparedGroups = e.groupsToSpare(top, target.Group)
	}
}

// suppliesIDs reports whether the pod's own user and groups may be given to the scope.
func (e *evaluation) suppliesIDs() bool { return !e.Pod.Helper && !e.ReadOnly() }

// followsTop reports whether the group and the owner that the top has count for a pod that supplies none.
func (e *evaluation) followsTop() bool { return e.Pod.Helper || isTrue(e.opts.maintain) }

// runsAsOwner reports whether the pod writes to the scope as the user who is to own it.
func (e *evaluation) runsAsOwner() bool {
	owner := e.target.Owner
	return owner != nil && e.suppliesIDs() && ptr.Equal(e.runAsUser(), &owner.UID)
}

// chooseOwner returns nil if no owner is to change. Under "owner: runAsUser", the first user keeps a scope.
func (e *evaluation) chooseOwner() *perms.Owner {
	if e.opts.owner == nil {
		return nil
	}
	if id := e.opts.ownerID(); id != nil {
		return &perms.Owner{UID: *id, All: true}
	}
	topIsAUsers := e.top != nil && e.top.UID != 0
	if topIsAUsers && e.followsTop() {
		return &perms.Owner{UID: e.top.UID}
	}
	switch user := e.runAsUser(); {
	case !e.suppliesIDs(), user == nil, *user == 0:
		return nil
	case topIsAUsers && e.top.UID != *user:
		return nil
	default:
		return &perms.Owner{UID: *user}
	}
}

// chooseGroup needs the target's Owner to be set.
func (e *evaluation) chooseGroup() (uint32, groupSource) {
	top := e.top
	topIsMarked := top != nil && top.Marked()
	switch {
	case e.driverForbidsGroup() && e.onVolume().owner != nil:
		return 0, noSource
	case e.opts.pin() != nil:
		return *e.opts.pin(), fromPin
	case e.kubeletWasRefused():
		return *e.Pod.FSGroup, fromPod
	case e.kubeletWalks() && topIsMarked:
		return top.GID, fromKubelet
	case e.kubeletWalks() && top != nil:
		return 0, noSource
	case e.Pod.FSGroup != nil && !e.Pod.Helper:
		return *e.Pod.FSGroup, fromPod
	case e.runsAsOwner() && e.mayUseRunAsGroup():
		return *e.runAsGroup(), fromPod
	case topIsMarked && e.followsTop():
		return top.GID, fromTop
	default:
		return 0, noSource
	}
}

// mayUseRunAsGroup reports whether the pod's runAsGroup can stand in for an fsGroup.
// Nobody has asked for that group, so it gives way to another that has the scope.
func (e *evaluation) mayUseRunAsGroup() bool {
	group := e.runAsGroup()
	if group == nil {
		return false
	}
	return e.top == nil || e.top.GID == *group || !e.hasGroupAlready(e.top)
}

// ownerKeepsGroupOut reports whether the top is a user's, who has chosen not to give its group full
// access, as with 0750 1000:100. Only a pin to another group opens such a top, and never one of mode 0700.
func (e *evaluation) ownerKeepsGroupOut() bool {
	switch top := e.top; {
	case top.IsRoots(), top.Mode.Has(groupBits):
		return false
	case top.Mode.OwnerOnly(), top.GID == e.target.Group:
		return true
	default:
		return e.hasGroupAlready(top) && e.source != fromPin
	}
}
