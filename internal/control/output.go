package control

import (
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file has the JSON that nodeagent prints and the kubectl plugin reads.

// Attrs is an entry's owner, group and octal mode.
type Attrs struct {
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Mode string `json:"mode"`
}

// NewAttrs returns attributes as they are printed.
func NewAttrs(a perms.Attrs) Attrs { return Attrs{a.UID, a.GID, a.Mode.String()} }

func (a Attrs) String() string { return fmt.Sprintf("%s %d:%d", a.Mode, a.UID, a.GID) }

// Change is an item of the list "changes" that fix, undo and history print.
type Change struct {
	Path   string `json:"path"`
	Before Attrs  `json:"before"`
	After  Attrs  `json:"after"`
	// DefaultACL is "added" or "removed", if either happens.
	DefaultACL string `json:"defaultACL,omitempty"`
}

// NewChange returns a pass's change as it is printed.
func NewChange(c perms.Change) Change { return newChange(c, "added", "removed") }

// NewRestore returns an undo's change as it is printed. The ACL fields of c tell what
// the pass did, so a default ACL that it added is now removed.
func NewRestore(c perms.Change) Change { return newChange(c, "removed", "added") }

func newChange(c perms.Change, ifAdded, ifRemoved string) Change {
	change := Change{Path: c.Path, Before: NewAttrs(c.Before), After: NewAttrs(c.After)}
	if c.AddedACL {
		change.DefaultACL = ifAdded
	} else if c.RemovedACL != 0 {
		change.DefaultACL = ifRemoved
	}
	return change
}

// ACLNote returns what a line of text adds about the default ACL, with a leading space, or nothing.
func (c Change) ACLNote() string {
	if c.DefaultACL == "" {
		return ""
	}
	return " (default ACL " + c.DefaultACL + ")"
}

// UndoneScope is what an undo did in one scope. In the list "scopes" that undo prints, an error
// of the undo as a whole is an item whose Name is the NAMESPACE/CLAIM that was given.
type UndoneScope struct {
	Name string `json:"name"`
	journal.UndoResult
	Error string `json:"error,omitempty"`
}

// JournalSummary is what history prints after the changes.
type JournalSummary struct {
	// Size is the journal's length in bytes. If the pass has written more, the journal is cut off.
	Size  int64  `json:"size"`
	Error string `json:"error,omitempty"`
}
