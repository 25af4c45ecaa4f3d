package perms

import (
	"errors"
	"fmt"
	"math"
)

// Owner is the user that a pass gives entries to.
//
// An entry that Safe leaves as private, closed, another group's, in use or a hard link changes
// its owner only, and so does all that is in it. Under any rule, no owner is given
// a set-ID file, a file with capabilities, a device or, in a subPath, a hard link.
// A file that is spared only for its capabilities keeps its group too, since any chown drops them.
type Owner struct {
	// UID is not 0.
	UID uint32
	// All takes every user's entries, as chown -R does. Without it only root's are taken,
	// and under Safe none in another user's private directory or another group's setgid one.
	All bool
}

func (t Target) validateOwner() error {
	switch {
	case t.Owner == nil && t.KeepGroup:
		return errors.New("there is neither a group nor an owner to give")
	case t.Owner == nil:
		return nil
	case t.Owner.UID == 0:
		return errors.New("root cannot be the owner to give: it needs no access, and others would lose theirs")
	case t.Owner.UID == math.MaxUint32:
		return fmt.Errorf("%d is not a user: chown takes it to mean no change", t.Owner.UID)
	}
	return nil
}

// harmedByOwner returns the cause, of those that a stat shows, not to give an entry to a user.
func (t Target) harmedByOwner(in inode) Cause {
	if cause := in.harmedByChown(); cause != noCause {
		return cause
	}
	if t.SubPath && in.hasSeveralNames() {
		return CauseHardLink
	}
	return noCause
}

// Takes reports whether o is given what uid owns. A nil Owner takes nothing.
func (o *Owner) Takes(uid uint32) bool {
	if o == nil || uid == o.UID {
		return false
	}
	return o.All || uid == 0
}

// is reports whether o is that user.
func (o *Owner) is(uid uint32) bool { return o != nil && o.UID == uid }

// goesTo reports whether what uid owns is given to id.
func (o *Owner) goesTo(id Identity, uid uint32) bool { return o.Takes(uid) && id.isUser(o.UID) }

// of returns who is to own what uid owns now.
func (o *Owner) of(uid uint32) uint32 {
	if o.Takes(uid) {
		return o.UID
	}
	return uid
}
