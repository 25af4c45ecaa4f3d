package undo

import (
	"io/fs"
	"iter"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Change is what a pass announced for one entry. See perms.Change.
type Change struct {
	Path          string
	Inode         uint64
	Type          fs.FileMode
	Born          time.Time
	Before, After fd.Attrs
	AddedACL      bool
	RemovedACL    fd.Mode
	Seal          *Seal
}

// Seal is what it takes to give a file back its privileges. See perms.Seal.
type Seal struct{ Digest, Capabilities []byte }

// Record is the changes of one pass. See perms.Record.
type Record struct {
	At        string
	Except    []string
	Untrusted bool
	Top       []Change
	Entries   iter.Seq2[Change, error]
	Count     int64
	Unended   bool
}

// tookUp reports whether r found the top as the earlier pass had left it, unfinished.
func (r Record) tookUp(earlier Record) bool {
	if len(r.Top) == 0 || len(earlier.Top) == 0 {
		return false
	}
	found := r.Top[0].Before
	return !found.Mode.Has(fd.Setgid) && found.GID == earlier.Top[0].After.GID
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
	if now.UID == c.After.UID { // The owner may change in a call of its own.
		now.UID = c.Before.UID
	}
	c.After.UID = c.Before.UID
	switch {
	case now == c.After, now == c.Before:
		return true
	case c.goesWithoutSetgid() && !now.Mode.Has(fd.Setgid) && c.explains(fd.Attrs{UID: now.UID, GID: now.GID, Mode: now.Mode | fd.Setgid}):
		return true
	case now.UID != c.Before.UID, now.GID != c.After.GID && now.GID != c.Before.GID, c.Type == fs.ModeSymlink:
		return false
	}
	// Some of the old mode's privileges may be gone, and nothing else differs.
	return now.Mode&^c.Before.Mode == 0 && now.Mode.Has(c.unprivilegedMode())
}

// goesWithoutSetgid reports whether c is to a directory that lacks setgid for as
// long as the pass is inside it.
func (c Change) goesWithoutSetgid() bool {
	return c.Type.IsDir() && (c.Before.GID != c.After.GID || !c.Before.Mode.Has(fd.Setgid))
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
	c.Type = fs.ModeDir
	c.Before.Mode &^= fd.Setgid
	c.After.Mode &^= fd.Setgid
	now.Mode &^= fd.Setgid
	return c.explains(now)
}
