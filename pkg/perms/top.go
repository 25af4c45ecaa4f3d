package perms

import "io/fs"

// ACLState says whether a directory has a default POSIX ACL.
type ACLState uint8

const (
	// ACLAbsent means that the directory has none.
	ACLAbsent ACLState = iota
	// ACLPresent means that it has one, whoever set it; or an NFSv4 ACL that
	// makes new files writable for their group.
	ACLPresent
	// ACLUnsupported means that the storage has no POSIX ACLs. It is told from
	// ACLAbsent only for a Target that asks for an ACL.
	ACLUnsupported
)

// Top is what is known of a tree from its top directory alone.
type Top struct {
	Attrs
	IsDir bool
	// HoldsData is set if it has an entry that is not excluded, or may not be listed.
	HoldsData bool
	// Private is set if it is named .ssh or .gnupg; or if it holds data, root does
	// not own it, and it is private as in [CausePrivate]. See also [Top.ClosedTo].
	Private bool
	// PrivateMarker is a name such as .ssh, if it holds one. It is not looked for in a
	// top that is private anyway, nor in one of root's unless the Target has an Owner.
	PrivateMarker string
	// ExtendedACL is set if it has an ACL that its mode cannot express.
	ExtendedACL bool
	DefaultACL  ACLState
	// OwnACL is its default ACL as a mode, such as 0775, if that is exactly one that
	// a pass sets, and else 0. It is read only for a Target with RemoveACL or an Owner.
	OwnACL Mode
	Export Export
}

// IsRoots reports whether root owns the top, or the user that the server takes root for.
func (top Top) IsRoots() bool { return top.UID == 0 || top.Export == ExportRootIsOwner }

// HasRootsGroup is IsRoots for its group.
func (top Top) HasRootsGroup() bool { return top.Export.isRootsGroup(top.GID) }

// Admits reports whether every member of a group can work in the top as it is.
func (top Top) Admits(group uint32) bool { return Identity{GID: group}.Access(top.Attrs) == rwx }

// Finished reports whether a pass for t has completed. A pass gives the top each
// of these marks only after all that is below it:
//
//   - setgid, with the group and all of 0770, and a default ACL if t asks for one
//     and the storage can; unless the top [Top.KeepsMode];
//   - no default ACL of a pass's making, under RemoveACL;
//   - the Owner, if that takes it.
func (top Top) Finished(t Target) bool {
	hasACLToRemove := t.RemoveACL && top.OwnACL != 0
	return top.finishedForGroup(t) && !hasACLToRemove && !t.Owner.Takes(top.UID)
}

// finishedAs returns the top as a pass for t leaves it.
func (top Top) finishedAs(t Target) Top {
	after := top
	if !top.KeepsMode(t) {
		after.GID, after.Mode = t.Group, top.Mode|setgid|shared
	}
	after.UID = t.Owner.of(top.UID)
	aclIsUnwanted := t.RemoveACL || (t.Rule == Safe && top.privateToOwner(t))
	switch {
	case top.lacksACL(t):
		after.DefaultACL = ACLPresent
	case top.OwnACL != 0 && aclIsUnwanted:
		after.DefaultACL, after.OwnACL = ACLAbsent, 0
	}
	return after
}

// finishedForGroup reports whether the top has the first of the marks in Finished.
func (top Top) finishedForGroup(t Target) bool {
	return top.KeepsMode(t) || (top.SharedWith(t.Group) && !top.lacksACL(t))
}

// KeepsMode reports whether a pass for t leaves the top's mode and group as they
// are. It does so under KeepTop, and for an Owner: under KeepGroup, if the top is private and is
// or will be that user's, or if that user has closed it, say with chmod 750.
func (top Top) KeepsMode(t Target) bool {
	if t.KeepTop || t.KeepGroup {
		return true
	}
	closedByOwner := t.Owner.is(top.UID) && top.GID == t.Group && !top.Mode.Has(shared)
	return closedByOwner || top.privateToOwner(t)
}

// privateToOwner reports whether the top is private, and is or will be the Owner's.
func (top Top) privateToOwner(t Target) bool {
	if !t.Owner.is(t.Owner.of(top.UID)) {
		return false
	}
	// An empty top of root's is opened, if there is a group to open it to.
	if top.Mode.OwnerOnly() && (t.Owner.is(top.UID) || t.KeepGroup) {
		return true
	}
	return t.Rule == Safe && (top.PrivateFor(t) || top.PrivateMarker != "")
}

// ClosedTo reports whether Safe opens the top to t's group only if it is pinned. The top
// is the volume that a pod has asked for, so it is opened more readily than what is below
// it: also if it is empty, or if it is root's and has a group or other bit, as 0750 0:0 has.
// Whether another group's claim on it stands is for the caller to judge.
func (top Top) ClosedTo(t Target) bool {
	dir := inode{Attrs: top.Attrs, kind: fs.ModeDir}
	switch {
	case !top.HoldsData, t.Pinned:
		return false
	case t.KeepGroup, t.KeepTop: // It is not to be opened at all.
		return false
	case top.Claimed() && top.GID != t.Group:
		return false
	case top.UID == 0:
		return top.Mode.OwnerOnly()
	case top.IsRoots() && dir.readableWith(top.Mode.OfGroup()): // 0711 may be a program's that runs as nobody.
		return false
	default:
		return !t.shares(dir)
	}
}

// PrivateFor reports whether Safe keeps t's group out of the top.
func (top Top) PrivateFor(t Target) bool { return top.Private || top.ClosedTo(t) }

// TakesTopFrom reports whether someone would lose access to a top if a pass gave it the
// group. What its old owner loses to an [Owner] does not count.
func (t Target) TakesTopFrom(id Identity, top Attrs) bool {
	if t.KeepGroup || id.InGroup(t.Group) || t.Owner.goesTo(id, top.UID) {
		return false
	}
	return id.Loses(top, Attrs{UID: top.UID, GID: t.Group, Mode: top.Mode | setgid | shared})
}

// closedByUser reports whether the top is a user's, and only that user has access. Root's closed top does not count: a pin opens it.
func (top Top) closedByUser() bool { return top.UID != 0 && top.Mode.OwnerOnly() }

func (top Top) lacksACL(t Target) bool {
	return t.ACL && top.DefaultACL == ACLAbsent && !top.KeepsMode(t)
}

// Provisioned reports whether the top looks as a provisioner leaves a new volume:
// empty, root's, and of a group that is root or cannot write. Whatever
// [Top.Claimed] says of its setgid, such a top was not meant for that group.
func (top Top) Provisioned() bool {
	const groupWrite = 0o020
	otherGroupWrites := !top.HasRootsGroup() && top.Mode.Has(groupWrite)
	return !top.HoldsData && top.IsRoots() && !otherGroupWrites
}

// Claimed reports whether the tree belongs to the group that its top has now:
// it has setgid, or holds data that was plainly meant for that group.
func (top Top) Claimed() bool {
	const groupWrite, otherWrite = 0o020, 0o002
	onlyGroupWrites := top.Mode&(groupWrite|otherWrite) == groupWrite
	meantForGroup := !top.HasRootsGroup() || onlyGroupWrites
	return top.Mode.Has(setgid) || (top.HoldsData && meantForGroup)
}
