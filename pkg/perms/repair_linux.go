package perms

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// ErrLeft means that a pass would not enter a directory, for one of the reasons in [Cause].
var ErrLeft = errors.New("the directory is left as it is")

// Directory is an open directory in which single entries can be repaired. The only way
// to one is down from the top, through directories that a pass would enter.
//
// Those were judged when they were entered, so a Directory is for a moment's work.
// All Directories of a Tree are for one goroutine at a time, and are closed before it.
type Directory struct {
	pass   *pass
	place  *walk.Dir
	handle fd.Handle
	number uint64
}

// Repaired is what [Directory.Repair] did to an entry. With neither Changed nor Left, it was right.
type Repaired struct {
	IsDir   bool
	Changed bool
	// Left is 0 unless the entry was left.
	Left Cause
}

// Enter opens the top for repairs, which start no call once ctx has ended. If the top
// is not finished for target, or has become private, the error is ErrTopChanged.
// Of opts it heeds Leave and BeforeChange.
func (t *Tree) Enter(ctx context.Context, target Target, opts Options) (*Directory, error) {
	if err := target.Validate(); err != nil {
		return nil, err
	}
	p := t.newPass(target, Options{Leave: opts.Leave, BeforeChange: opts.BeforeChange})
	top := p.top.Until(ctx)
	st, err := top.Stat()
	if err != nil {
		return nil, err
	}
	// This is only the part of a probe that decides here, since each burst of repairs pays for it.
	seen := Top{Attrs: st.Attrs, Private: t.privateName, Export: t.exports.ofTop(top, inodeOf(st.Inode))}
	seen.Private = seen.Private || seen.closedByUser()
	if target.Rule == Safe && seen.UID != 0 && !seen.Private {
		seen.PrivateMarker, err = privateMarkerIn(top)
		if err != nil {
			return nil, err
		}
		seen.Private = seen.PrivateMarker != ""
	}
	switch {
	case !seen.SharedWith(target.Group) && !seen.KeepsMode(target), target.Owner.Takes(seen.UID):
		return nil, topChangedTo(seen.Attrs)
	case p.mustNotOpen(seen):
		return nil, errTopPrivate
	}
	p.fitTo(seen)
	return &Directory{pass: p, place: walk.Detached(nil, ""), handle: top, number: st.Number}, nil
}

// Enter opens a directory in d, and changes nothing. The error is ErrLeft if a
// pass would not enter it, and ENOTDIR for any other kind of entry, a symlink too.
func (d *Directory) Enter(name string) (*Directory, error) {
	e, cause, err := d.judge(name)
	switch {
	case err != nil, cause != noCause:
	case !e.kind.IsDir():
		err = unix.ENOTDIR
	case !e.wrong():
		cause, err = d.pass.judgeByMarker(&e)
	}
	if err == nil && cause != noCause {
		err = fmt.Errorf("%w: %s", ErrLeft, cause)
	}
	if err != nil {
		e.close()
		return nil, err
	}
	place := walk.Detached(d.place, name)
	place.Tag = uint8(e.limits)
	return &Directory{pass: d.pass, place: place, handle: e.handle, number: e.status.Number}, nil
}

// Repair judges one entry of d as a pass does, and changes it if it is wrong. A
// directory gets its whole change at once, and what is in it is for the caller.
// The error is ErrRefused if another try would end the same way.
func (d *Directory) Repair(ctx context.Context, name string) (Repaired, error) {
	e, cause, err := d.judge(name)
	defer e.close()
	done := Repaired{IsDir: e.kind.IsDir(), Left: cause}
	if err == nil && cause == noCause && e.wrong() {
		if err = d.pass.announce(ctx, []Change{e.change()}); err != nil {
			return done, err
		}
		err = d.pass.confirmAndApply(e, d.handle)
		done.Changed = err == nil
	}
	if fd.IsRefusal(err) {
		err = fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return done, err
}

// judge opens and judges an entry. The caller closes it, whatever the error.
func (d *Directory) judge(name string) (e entry, _ Cause, _ error) {
	if namesNoEntry(name) || strings.Contains(name, "/") {
		return e, noCause, fmt.Errorf("%s is not the name of an entry", text.Quote(name))
	}
	if d.pass.excluded.match(name, d.place.Parent() == nil) {
		return e, CauseExcluded, nil
	}
	h, err := d.handle.Open(name)
	if errors.Is(err, unix.EXDEV) {
		return e, CauseOtherMount, nil
	}
	if err != nil {
		return e, noCause, err
	}
	e = entry{dir: d.place, name: name, handle: h}
	cause, err := d.pass.judge(&e)
	return e, cause, err
}

// Limited reports whether d was entered for a part of the target only, as a private directory is for its owner.
func (d *Directory) Limited() bool { return d.place.Tag != 0 }

// Inode returns d's inode number.
func (d *Directory) Inode() uint64 { return d.number }

// Changed asks the storage for d's ctime, which moves when a name comes or goes, and which no user can set.
func (d *Directory) Changed() (time.Time, error) {
	st, err := d.handle.Stat()
	return st.Changed, err
}

// Watch adds d to an inotify instance, and returns the watch descriptor. The watch
// is on the inode: it outlasts d, follows a rename, and keeps no mount busy.
func (d *Directory) Watch(instance int, events uint32) (int, error) {
	return d.handle.Watch(instance, events)
}

// List calls yield for each name in d, until that returns false.
func (d *Directory) List(yield func(name string, isDir bool) bool) error {
	return d.handle.EachName(yield)
}

// Close lets go of d. The Directories that were entered from it stay open.
func (d *Directory) Close() {
	if d.place.Parent() != nil { // The top's descriptor is the Tree's.
		d.handle.Close()
	}
}
