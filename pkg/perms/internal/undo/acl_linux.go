package undo

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// defaultACL is a directory's default ACL. One that a pass can have made is given as the
// mode that it hands down, such as 0770. Where a pass has touched none, undo reads none.
type defaultACL fd.Mode

const (
	noACL defaultACL = 0
	// foreignACL is any that a pass cannot have made.
	foreignACL defaultACL = 1
)

func (c Change) touchesACL() bool { return c.AddedACL || c.RemovedACL != 0 }

func (c Change) aclBefore() defaultACL { return defaultACL(c.RemovedACL) }

// explainsACL reports whether acl is that from before the change, or from after it.
func (c Change) explainsACL(acl defaultACL) bool {
	after := noACL
	if c.AddedACL {
		after = defaultACL(fd.ModeOfOwnACL(fd.DefaultACLFor(c.After.Mode)))
	}
	return !c.touchesACL() || acl == c.aclBefore() || acl == after
}

// withACLs returns c for the report of an undo that took a default ACL from found to left.
// AddedACL and RemovedACL then say what the pass did that is now taken back.
func (c Change) withACLs(found, left defaultACL) Change {
	c.AddedACL, c.RemovedACL = false, 0
	if found != left {
		c.AddedACL, c.RemovedACL = left == noACL, fd.Mode(left)
	}
	return c
}

// readACL returns noACL without a call unless a pass has touched the directory's ACL.
func readACL(dir fd.Handle, touched bool) (defaultACL, error) {
	if !touched {
		return noACL, nil
	}
	value, err := dir.DefaultACL()
	if value == nil {
		return noACL, err
	}
	return cmp.Or(defaultACL(fd.ModeOfOwnACL(value)), foreignACL), nil
}

func revertACL(dir fd.Handle, now, want defaultACL) error {
	switch want {
	case now:
		return nil
	case noACL:
		if err := dir.RemoveDefaultACL(); !errors.Is(err, unix.ENODATA) {
			return err
		}
		return nil
	}
	return dir.SetDefaultACL(fd.DefaultACLFor(fd.Mode(want)))
}
