package perms

import (
	"cmp"
	"errors"
	"io/fs"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Linux cannot add bits to a mode, only write a whole one. So the mode is read again just
// before each chmod: by confirm or, where a chown comes first, by confirmAfterChown.

// oldDecision is the age from which a decision is checked before its chown
// too. A batch seldom takes that long, so the check seldom costs a call.
const oldDecision = 100 * time.Millisecond

var errChangedMeanwhile = errors.New("its owner changed it meanwhile")

// confirm checks that e, an entry of dir, is still as it was judged, since chmod
// writes a whole mode and chown asks for no old owner.
func (p *pass) confirm(e *entry, dir fd.Handle) (err error) {
	judgedByListing := !e.listed.IsZero()
	var st fd.Status
	switch {
	case e.checkableByChown(): // The cache shows what this client has done, and the chown's reply will show the rest.
		st, err = e.handle.StatCached()
	case e.changesOwner() && p.target.SubPath && !e.kind.IsDir():
		// A file that loses its name once it is open may have one link left, and that outside the subPath.
		st, err = dir.StatEntry(e.name)
		if err == nil && (st.Number != e.status.Number || st.Links > 1) {
			return errChangedMeanwhile
		}
	case judgedByListing, time.Since(e.judged) >= oldDecision, !p.canSkipStat(e):
		st, err = e.handle.StatFile()
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if now := inodeOf(st.Inode); now.Attrs != e.Attrs || now.hasSeveralNames() != e.hasSeveralNames() {
		return errChangedMeanwhile
	}
	return nil
}

// canSkipStat reports whether a fresh decision on e can be left to confirmAfterChown.
func (p *pass) canSkipStat(e *entry) bool {
	switch {
	case !e.needsChown():
		return false
	case e.changesOwner() && !p.target.Owner.All: // A restore creates an entry as root, and gives it to its user a moment later.
		return false
	case e.privileged(): // A write drops a file's set-ID bits, which must not return on new contents.
		return false
	}
	return true
}

// confirmAfterChown takes a chown back if e is no longer as it was judged: after its owner's
// chmod 640, the new group alone would open it. The chown's reply tells, at no request.
func (e *entry) confirmAfterChown() error {
	if e.kind == fs.ModeSymlink {
		return nil
	}
	h := e.handle.Uninterrupted()
	st, err := h.StatLastSeen()
	if err != nil {
		return err
	}
	now := inodeOf(st.Inode)
	sameOwner := now.UID == e.UID || now.UID == e.want.UID
	mode := now.Mode | e.Mode&privileges // The chown itself may drop those bits.
	// Another pass may have made the whole change. Taken back, 0664 0:100 would end as 0664 0:0.
	changedAlike := mode == e.want.Mode || (e.kind.IsDir() && mode|setgid == e.want.Mode|setgid)
	sameMode := mode == e.Mode || changedAlike
	if sameOwner && sameMode && now.hasSeveralNames() == e.hasSeveralNames() {
		return nil
	}
	return cmp.Or(h.ChownBetween(e.want, e.Attrs), errChangedMeanwhile)
}
