package perms

import (
	"fmt"
	"io/fs"
)

// Cause is why a pass left an entry as it was. A directory that is left is
// entered only for an [Owner], or to remove default ACLs. Without an Owner, the rule
// Kubelet knows only CauseExcluded, CauseOtherMount, CauseOwnScope and CauseSquashed.
type Cause uint8

const (
	// CausePrivate is for .ssh and .gnupg; for an entry with no group or other bits; and,
	// unless root owns it, for a directory that holds .ssh, .profile, .bashrc or PG_VERSION.
	CausePrivate Cause = iota + 1
	// CauseClosed is for any other entry that the group cannot read, such as 0640 0:0.
	CauseClosed
	// CauseOtherGroup is for a setgid directory of another group than root; and for an entry
	// that others can read, and whose group has other bits than they, such as 0775 0:0.
	CauseOtherGroup
	// CauseSetID is for a setuid or setgid file.
	CauseSetID
	// CauseCapabilities is for a file with capabilities, which chown would drop.
	CauseCapabilities
	// CauseDevice is for a block or character device.
	CauseDevice
	// CauseACL is for an entry with an extended ACL, whose mask chmod would move.
	CauseACL
	// CauseHardLink is for a file with several links: another of its names may be in a private directory.
	CauseHardLink
	// CauseExcluded is for a name in one of the Target's lists of exclusions.
	CauseExcluded
	// CauseOtherMount is for a mount point, even of the same file system.
	CauseOtherMount
	// CauseInUse is for an entry that one of Target.SparedGroups would lose access to.
	CauseInUse
	// CauseOwnScope is for a directory that Options.Leave names.
	CauseOwnScope
	// CauseSquashed is for an entry that the NFS server would not let the pass change. Such a directory is entered. See [Export].
	CauseSquashed

	noCause   Cause = 0
	lastCause       = CauseSquashed
)

func (c Cause) String() string {
	names := [...]string{
		CausePrivate:      "private",
		CauseClosed:       "closed",
		CauseOtherGroup:   "other group",
		CauseSetID:        "set-ID",
		CauseCapabilities: "capabilities",
		CauseDevice:       "device",
		CauseACL:          "ACL",
		CauseHardLink:     "hard link",
		CauseExcluded:     "excluded",
		CauseOtherMount:   "other mount",
		CauseInUse:        "in use",
		CauseOwnScope:     "own scope",
		CauseSquashed:     "squashed",
	}
	if c == noCause || int(c) >= len(names) {
		return fmt.Sprintf("Cause(%d)", uint8(c))
	}
	return names[c]
}

// MarshalText returns the cause's name.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (c *Cause) UnmarshalText(name []byte) error {
	for cause := CausePrivate; cause <= lastCause; cause++ {
		if cause.String() == string(name) {
			*c = cause
			return nil
		}
	}
	return fmt.Errorf("unknown cause %q", name)
}

// PrivateName reports whether an entry is private by its name alone. A Tree
// cannot see the name behind a bind mount, so its caller asks for it.
func PrivateName(name string) bool { return name == ".ssh" || name == ".gnupg" }

// privateMarkers are the names that make their directory private. PostgreSQL and sshd refuse
// a directory that a group can write to, and whoever can write to a home can run code as its user.
func privateMarkers() [4]string { return [...]string{".ssh", "PG_VERSION", ".profile", ".bashrc"} }

// inode is what a stat tells the rules of an entry.
type inode struct {
	Attrs
	kind  fs.FileMode // The type bits alone.
	links uint32
}

// privileged reports whether it is a set-ID file.
func (in inode) privileged() bool { return !in.kind.IsDir() && in.Mode&privileges != 0 }

func (in inode) hasSeveralNames() bool { return !in.kind.IsDir() && in.links > 1 }

// want returns what an entry becomes by getting the group.
func (t Target) want(in inode) Attrs {
	mode := in.Mode
	switch {
	case in.kind == fs.ModeSymlink:
	case t.Rule == Kubelet && in.kind.IsDir():
		mode |= setgid | 0o770
	case t.Rule == Kubelet:
		mode |= 0o660
	case in.kind.IsDir():
		mode |= setgid | mode&0o700>>3
	default:
		mode |= mode & 0o600 >> 3
	}
	return Attrs{UID: in.UID, GID: t.Group, Mode: mode}
}

// causeToLeave returns the cause to leave an entry that its name and a stat show.
func (t Target) causeToLeave(name string, in inode) Cause {
	switch {
	case t.Rule == Kubelet:
		return noCause
	case PrivateName(name), in.Mode.OwnerOnly() && in.kind != fs.ModeSymlink:
		return CausePrivate
	case in.kind.IsDir() && !t.Pinned && t.handsDownOtherGroup(in.Attrs):
		return CauseOtherGroup
	}
	if cause := in.harmedByChown(); cause != noCause {
		return cause
	}
	if in.hasSeveralNames() {
		return CauseHardLink
	}
	return noCause
}

// handsDownOtherGroup reports whether a directory has setgid, for a group that is neither t's nor root's.
func (t Target) handsDownOtherGroup(dir Attrs) bool {
	return dir.Mode.Has(setgid) && dir.GID != t.Group && !t.topExport.isRootsGroup(dir.GID)
}

// harmedByChown returns the cause, of those that a stat shows, for which any chown could do harm.
func (in inode) harmedByChown() Cause {
	switch {
	case in.kind&fs.ModeDevice != 0:
		return CauseDevice
	case in.privileged():
		return CauseSetID
	}
	return noCause
}
