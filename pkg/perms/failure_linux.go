package perms

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// failed decides what an error at one entry means for the pass.
func (p *pass) failed(ctx context.Context, e entry, err error) {
	var verdict error
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, unix.ENOENT):
		p.vanished(e)
	case errors.Is(err, walk.ErrTooDeep):
		verdict = e.failure(err)
	case errors.Is(err, unix.EROFS) && !e.kind.IsDir():
		// A read-only directory may be a snapshot. A file means that the volume has turned read-only.
		verdict = fmt.Errorf("%w: %w", ErrRefused, e.failure(err))
	case p.isSquashRefusal(e, err):
		if e.dir.Round() == walk.First {
			p.tally.left(CauseSquashed, e.path)
		}
	case fd.IsRefusal(err):
		verdict = p.tally.refused(e.failure(err), e.status.Immutable, e.dir.Round() != walk.First)
	case errors.Is(err, errKeepsChanging):
		verdict = p.tally.refused(e.failure(err), true, e.dir.Round() != walk.First)
	case !errors.Is(err, fd.ErrReplaced) && p.isGone(ctx, e, err):
		p.vanished(e)
	default:
		e.dir.Fault()
		verdict = p.tally.faulted(e.failure(err))
	}
	if verdict != nil {
		e.dir.Abort(verdict)
	}
}

// vanished notes an entry that was deleted, or else moved to where the walk has been.
func (p *pass) vanished(e entry) {
	e.dir.NoteWrongOrGone()
	p.walker.SawMoves.Store(true)
}

// isGone looks for e afresh from the top. What another client has deleted
// answers ESTALE or EIO, just as a broken storage does.
func (p *pass) isGone(ctx context.Context, e entry, cause error) bool {
	dir, release, err := e.dir.Refind(ctx)
	defer release()
	if err == nil && e.name != "" {
		var number uint64
		if number, err = dir.NumberOf(e.name); err == nil && e.handle.Valid() {
			// A new inode may have the old one's number, but the old one stays stale.
			if st, err := e.handle.Stat(); errors.Is(err, unix.ESTALE) || err == nil && st.Number != number {
				return true
			}
		}
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, fd.ErrReplaced) {
		return true
	}
	// A name may be replaced faster than it can be looked up. Its directory's
	// time shows that, and brings a sweep.
	if dir.Valid() && errors.Is(cause, unix.ESTALE) {
		st, err := dir.Stat()
		return err == nil && e.dir.ModifiedSinceListed(st)
	}
	return false
}
