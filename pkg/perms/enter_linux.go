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

// enterRight enters a directory that is right, unless it holds a private marker.
func (v *visitor) enterRight(ctx context.Context, e entry) {
	d, err := v.openDir(e, e.dir.Round(), nil)
	if err != nil {
		v.failed(ctx, e, err)
		return
	}
	switch private, err := v.listsPrivateMarker(&e, d); {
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

// listsPrivateMarker looks for a private marker in e, which is open as d. If that is
// small its listing tells, and spares the storage a look-up for each marker.
func (v *visitor) listsPrivateMarker(e *entry, d *walk.Dir) (bool, error) {
	if !v.mayHoldPrivateMarker(e) {
		return false, nil
	}
	markers := privateMarkers()
	found, whole, err := v.task.ListAhead(d, markers[:])
	if err != nil || found || whole {
		return found, err
	}
	return holdsPrivateMarker(e.handle)
}

func (v *visitor) openDir(e entry, round walk.Round, mark walk.Mark) (*walk.Dir, error) {
	d, err := v.task.OpenDir(walk.Subdir{
		Name:        e.name,
		Handle:      e.handle,
		Status:      e.status,
		Round:       round,
		MayResume:   e.GID == e.want.GID, // An earlier part has given it the group before entering.
		LacksSetgid: mark != nil && !e.handsDownWantedGroup(),
		IsNew:       e.isNew,
		Mark:        mark,
	})
	if err == nil {
		d.Tag = uint8(e.limits)
	}
	return d, err
}
