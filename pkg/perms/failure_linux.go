package perms

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// failed decides what an error at one entry means for the pass.
func (w *walk) failed(ctx context.Context, e entry, err error) {
	var verdict error
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, unix.ENOENT):
		w.vanished(e)
	case errors.Is(err, errTooDeep):
		verdict = e.failure(err)
	case errors.Is(err, unix.EROFS) && !e.kind.IsDir():
		// A read-only directory may be a snapshot. A file means that the volume has turned read-only.
		verdict = fmt.Errorf("%w: %w", ErrRefused, e.failure(err))
	case isRefusal(err):
		verdict = w.tally.refused(e.failure(err), e.immutable)
	case errors.Is(err, errKeepsChanging):
		verdict = w.tally.refused(e.failure(err), true)
	case !errors.Is(err, errReplaced) && w.isGone(ctx, e, err):
		w.vanished(e)
	default:
		verdict = w.tally.faulted(e.failure(err))
	}
	if verdict != nil {
		w.stop(verdict)
	}
}

// vanished notes an entry that was deleted, or else moved to where the walk has been.
func (w *walk) vanished(e entry) {
	e.dir.disturb()
	w.stirred.Store(true)
}

// isGone looks for e afresh from the top. What another client has deleted
// answers ESTALE or EIO, just as a broken storage does.
func (w *walk) isGone(ctx context.Context, e entry, cause error) bool {
	t := trail{top: w.top}
	defer t.close()
	dir, err := t.find(e.dir, ctx.Err)
	if err == nil && e.name != "" {
		var number uint64
		if number, err = dir.numberOf(e.name); err == nil && e.handle.mount != nil {
			// A new inode may have the old one's number, but the old one stays stale.
			if st, err := e.handle.stat(); errors.Is(err, unix.ESTALE) || err == nil && st.number != number {
				return true
			}
		}
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, errReplaced) {
		return true
	}
	// A name may be replaced faster than it can be looked up. Its directory's
	// time shows that, and brings a sweep.
	if dir.mount != nil && errors.Is(cause, unix.ESTALE) {
		st, err := dir.stat()
		return err == nil && !st.modified.Equal(e.dir.modified)
	}
	return false
}
