package perms

import (
	"io/fs"
	"slices"
)

// This file is the rule Safe: a pass changes an entry only if the group can read it
// already, so it gives write access and never read access. For group 100:
//
//	0640 1000:100   has the group, which can read it
//	0644 0:0        others can read it, and its group has exactly their bits
//	0664 1000:1000  others can read it, and its group is its owner's own
//
// So an entry leaves a group only if that group gave nothing, or is one user's own.

// shares reports whether Safe gives an entry to the group without being asked for more.
func (t Target) shares(in inode) bool {
	group, others := in.Mode.OfGroup(), in.Mode.OfOthers()
	switch {
	case in.GID == t.Group, slices.Contains(t.MemberGroups, in.GID):
		return in.readableWith(group)
	case !in.readableWith(others):
		return false
	case t.hasOwnersGroup(in):
		return group.Has(others)
	default:
		return group == others
	}
}

// hasOwnersGroup reports whether an entry's group has its owner's number, as 1000:1000
// has. The owner that the pass gives counts too, or a second pass would find more to do.
func (t Target) hasOwnersGroup(in inode) bool {
	isRoots := t.topExport.isRootsGroup(in.GID)
	if t.AfterKubelet { // Nobody's group then counts as a user's.
		isRoots = in.GID == 0
	}
	return !isRoots && (in.GID == in.UID || in.GID == t.Owner.of(in.UID))
}

// causeToWithhold returns the cause for which an entry's group and mode keep it from the
// group. A pin overrules both CauseClosed and CauseOtherGroup.
func (t Target) causeToWithhold(in inode) Cause {
	switch {
	case in.kind == fs.ModeSymlink: // Its mode means nothing, and a BSD server may show 0700.
		return noCause
	case t.spares(in):
		return CauseInUse
	case t.Pinned, t.shares(in):
		return noCause
	case in.GID != t.Group && in.readableWith(in.Mode.OfOthers()):
		return CauseOtherGroup
	default:
		return CauseClosed
	}
}

// spares reports whether one of SparedGroups would lose something by an entry's change of group.
func (t Target) spares(in inode) bool {
	return in.GID != t.Group && in.benefitsGroup() && slices.Contains(t.SparedGroups, in.GID)
}

// readableWith reports whether the bits of one class let it read the entry. A directory
// must be searchable too. To read from a socket is to connect, which takes the write bit.
func (in inode) readableWith(bits Mode) bool {
	const read, write, search = 0o4, 0o2, 0o1
	switch in.kind {
	case fs.ModeDir:
		return bits.Has(read | search)
	case fs.ModeSocket:
		return bits.Has(write)
	default:
		return bits.Has(read)
	}
}

// benefitsGroup reports whether an entry's group gets something from it that others do not.
func (in inode) benefitsGroup() bool {
	return in.Mode.FavorsGroup() || (in.kind.IsDir() && handsDownGroup(in.Attrs))
}
