package perms

import "slices"

// Identity is what the kernel checks a process's access to a file against.
type Identity struct {
	// UID is nil for some user who is not root and owns nothing.
	UID *uint32
	GID uint32
	// Groups holds the supplementary groups.
	Groups []uint32
}

// InGroup reports whether gid is the primary group or a supplementary one.
func (id Identity) InGroup(gid uint32) bool { return id.GID == gid || slices.Contains(id.Groups, gid) }

func (id Identity) isUser(uid uint32) bool { return id.UID != nil && *id.UID == uid }

// Access returns the read, write and execute bits, from 0 to 7, that the kernel
// grants on an entry without an ACL. Only the first class that fits counts, even
// if a later one has more. Root is granted all.
func (id Identity) Access(a Attrs) Mode {
	switch {
	case id.isUser(0):
		return rwx
	case id.isUser(a.UID):
		return a.Mode.OfOwner()
	case id.InGroup(a.GID):
		return a.Mode.OfGroup()
	}
	return a.Mode.OfOthers()
}

// Loses reports whether a change to an entry takes any access away. That includes
// a setgid directory that stops handing down one of id's groups other than root's,
// whatever its mode: id is then no longer in the group of what others create there.
func (id Identity) Loses(before, after Attrs) bool {
	if id.isUser(0) {
		return false
	}
	losesBits := id.Access(before)&^id.Access(after) != 0
	losesNewFiles := handsDownGroup(before) && id.InGroup(before.GID) && !id.InGroup(after.GID)
	return losesBits || losesNewFiles
}
