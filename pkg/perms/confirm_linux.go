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

var errOvertaken = errors.New("its owner changed it meanwhile")

// confirm checks that e, an entry of dir, is still as it was judged, since chmod
// writes a whole mode and chown asks for no old owner.
func (p *pass) confirm(e *entry, dir fd.Handle) (err error) {
	old := !e.listed.IsZero() || time.Since(e.judged) >= oldDecision
	if !e.checkableByChown() {
		e.listed = time.Time{}
	}
	var st fd.Status
	switch changesOwner := e.UID != e.want.UID; {
	case !e.listed.IsZero(): // The cache shows what this client has done.
		st, err = e.handle.StatCached()
	// A file that loses its name once it is open may have one link left, and that outside.
	case changesOwner && p.target.SubPath && !e.kind.IsDir():
		st, err = dir.StatEntry(e.name)
		if err == nil && (st.Number != e.status.Number || st.Links > 1) {
			return errOvertaken
		}
	// A restore creates an entry as root, and gives it to its user a moment later. A
	// write drops a file's set-ID bits, which must not return on new contents.
	case old, !e.needsChown(), changesOwner && !p.target.Owner.All, e.privileged():
		st, err = e.handle.StatFile()
	default:
		return nil
	}
	if now := inodeOf(st.Inode); err == nil && (now.Attrs != e.Attrs || now.hasSeveralNames() != e.hasSeveralNames()) {
		return errOvertaken
	}
	return err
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
	changedAlike := mode == e.want.Mode || e.kind.IsDir() && mode|setgid == e.want.Mode|setgid
	if sameOwner && (mode == e.Mode || changedAlike) && now.hasSeveralNames() == e.hasSeveralNames() {
		return nil
	}
	return cmp.Or(h.ChownBetween(e.want.raw(), e.raw()), errOvertaken)
}
