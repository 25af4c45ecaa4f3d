package perms

import (
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// enterChanged enters a directory that was wrong. With no mark, nothing more
// is done to the directory itself.
func (v *visitor) enterChanged(ctx context.Context, e entry, mark walk.Mark) {
	d, err := v.openDir(e, walk.First, mark)
	if err != nil {
		v.failed(ctx, e, err)
		return
	}
	d.LastWasWrong.Store(true)
	d.NoteWrongOrGone()
	v.task.Enter(d)
}

// enterRight enters a directory that is right, unless it is private by what it
// holds. If it is small its listing tells, and spares the storage two look-ups.
func (v *visitor) enterRight(ctx context.Context, e entry) {
	d, err := v.openDir(e, e.dir.Round(), nil)
	if err != nil {
		v.failed(ctx, e, err)
		return
	}
	private := false
	if v.mayHoldPrivateMarker(&e) {
		var whole bool
		markers := privateMarkers()
		private, whole, err = v.task.Lists(d, markers[:])
		if err == nil && !private && !whole {
			private, err = holdsPrivateMarker(e.handle, e.UID)
		}
	}
	switch {
	case err != nil:
		v.failed(ctx, e, err)
	case private:
		v.left(e, CausePrivate)
	default:
		v.right(e)
		v.task.Enter(d)
		return
	}
	v.task.Discard(d)
}

func (v *visitor) openDir(e entry, round walk.Round, mark walk.Mark) (*walk.Dir, error) {
	d, err := v.task.OpenDir(walk.Subdir{Name: e.name, Handle: e.handle, Status: e.status, Round: round, HadGroup: e.GID == e.want.GID, IsNew: e.isNew, Mark: mark})
	if err == nil {
		d.Tag = uint8(e.limits)
	}
	return d, err
}
