package undo

import (
	"io/fs"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Change is what a pass announced for one entry.
type Change struct {
	// Path is relative to the top, which is ".".
	Path  string
	Inode uint64
	// Type is the type bits alone.
	Type fs.FileMode
	// Born is zero if the storage does not tell.
	Born          time.Time
	Before, After fd.Attrs
	// AddedACL is set if the directory gets a default ACL.
	AddedACL bool
	// RemovedACL is the default ACL that it loses, as the mode that it hands down, or 0.
	RemovedACL fd.Mode
	// Seal is set if the file has privileges that the change may cost it.
	Seal *Seal
}

// Seal is what it takes to give a file back its privileges, which chown drops.
type Seal struct {
	// Digest is the SHA-256 of its contents. It is empty if they were too large
	// or could not be read, and the privileges are then not restored.
	Digest []byte
	// Capabilities is its security.capability attribute, if it has one.
	Capabilities []byte
}

func (c Change) changesOwner() bool { return c.Before.UID != c.After.UID }

func (c Change) changesGroup() bool { return c.Before.GID != c.After.GID }

// wasMadeTo reports whether st is the inode that c was made to. It ignores the device,
// which differs from one mount of a network volume to the next. It compares the birth
// time, since most storage gives a deleted inode's number to a new one.
func (c Change) wasMadeTo(st fd.Status) bool {
	if st.Automount { // The root of another file system, even before it is entered.
		return false
	}
	return st.Number == c.Inode && st.Kind == c.Type && !bornAfter(st, c.Born)
}

// bornAfter reports whether st is known to be newer than a recorded birth time, which may be zero.
func bornAfter(st fd.Status, recorded time.Time) bool {
	return !recorded.IsZero() && st.Born.After(recorded)
}

// unprivilegedMode is the mode that the entry had before, as chown leaves it.
func (c Change) unprivilegedMode() fd.Mode {
	if c.Type.IsDir() {
		return c.Before.Mode
	}
	return c.Before.Mode &^ fd.Privileges
}

// explains reports whether the pass, or an undo of it, can have left the entry
// as it is now. Either may have been stopped between two calls. Undo narrows
// the mode, then changes the group, then adds privileges, and so goes back
// through the very states that the pass went through.
func (c Change) explains(now fd.Attrs) bool {
	// The owner may change in a call of its own, so either one fits any group and mode.
	if now.UID != c.Before.UID && now.UID != c.After.UID {
		return false
	}
	if c.lacksSetgidDuringPass() && c.explainsGroupAndMode(now.GID, now.Mode|fd.Setgid) {
		return true
	}
	return c.explainsGroupAndMode(now.GID, now.Mode)
}

func (c Change) explainsGroupAndMode(gid uint32, mode fd.Mode) bool {
	switch {
	case gid == c.Before.GID && mode == c.Before.Mode, gid == c.After.GID && mode == c.After.Mode:
		return true
	case gid != c.Before.GID && gid != c.After.GID:
		return false
	case c.Type == fs.ModeSymlink: // It gets no chmod, so there is no state in between.
		return false
	}
	// Between the chown and the chmod it has the old mode, perhaps less some set-ID bits.
	return c.Before.Mode.Has(mode) && mode.Has(c.unprivilegedMode())
}

// lacksSetgidDuringPass reports whether c is to a directory that gets setgid only
// when the pass has finished all that is in it.
func (c Change) lacksSetgidDuringPass() bool {
	return c.Type.IsDir() && (c.changesGroup() || !c.Before.Mode.Has(fd.Setgid))
}

// lostOnlyPrivileges reports whether a file is as the pass left it but for some
// set-ID bits, as after a write, or after an undo of a later pass withheld them.
func (c Change) lostOnlyPrivileges(now fd.Attrs) bool {
	now.Mode |= c.After.Mode & fd.Privileges
	return !c.Type.IsDir() && now == c.After
}

// explainsTop is explains for the top, which goes without setgid for as long
// as a pass or an undo is at work.
func (c Change) explainsTop(now fd.Attrs) bool {
	top := Change{Type: fs.ModeDir, Before: withoutSetgid(c.Before), After: withoutSetgid(c.After)}
	return top.explains(withoutSetgid(now))
}

func withoutSetgid(a fd.Attrs) fd.Attrs {
	a.Mode &^= fd.Setgid
	return a
}
