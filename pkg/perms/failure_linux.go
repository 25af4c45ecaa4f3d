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
	var fatal error // It ends the pass.
	listedAgain := e.dir.Round() != walk.First
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, unix.ENOENT):
		p.vanished(e)
	case errors.Is(err, walk.ErrTooDeep):
		fatal = e.failure(err)
	case errors.Is(err, unix.EROFS) && !e.kind.IsDir():
		// A read-only directory may be a snapshot. A file means that the volume has turned read-only.
		fatal = fmt.Errorf("%w: %w", ErrRefused, e.failure(err))
	case p.isSquashRefusal(e, err):
		p.left(e, CauseSquashed)
	case fd.IsRefusal(err):
		fatal = p.tally.refused(e.failure(err), e.status.Immutable, listedAgain)
	case errors.Is(err, errKeepsChanging):
		fatal = p.tally.refused(e.failure(err), true, listedAgain)
	case !errors.Is(err, fd.ErrReplaced) && e.hasVanished(ctx, err):
		p.vanished(e)
	default:
		e.dir.Fault()
		fatal = p.tally.faulted(e.failure(err))
	}
	if fatal != nil {
		e.dir.Abort(fatal)
	}
}

// vanished notes an entry that was deleted, or else moved to where the walk has been.
func (p *pass) vanished(e entry) {
	e.dir.NoteWrongOrGone()
	p.walker.SawMoves.Store(true)
}

// hasVanished looks for e afresh from the top, after it has failed with cause. What
// another client has deleted answers ESTALE or EIO, just as a broken storage does.
//
// A directory that is being removed can answer once more and then turn stale, in the middle
// of the search. The next search finds its name gone, while a broken one stays stale.
func (e *entry) hasVanished(ctx context.Context, cause error) bool {
	const maxSearches = 4
	for range maxSearches {
		if gone, err := e.search(ctx, cause); !errors.Is(err, unix.ESTALE) {
			return gone
		}
	}
	return false
}

// search reports whether e's path now leads nowhere, or to another inode. With an error, it cannot tell.
func (e *entry) search(ctx context.Context, cause error) (gone bool, _ error) {
	dir, release, err := e.dir.Refind(ctx)
	defer release()
	if err == nil && e.name != "" {
		var number uint64
		number, err = dir.NumberOf(e.name)
		if err == nil && e.isReplacedBy(number) {
			return true, nil
		}
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, fd.ErrReplaced) {
		return true, nil
	}
	// A name may be replaced faster than it can be looked up. Its directory's
	// mtime shows that, and brings a sweep.
	if dir.Valid() && errors.Is(cause, unix.ESTALE) {
		st, err := dir.Stat()
		return err == nil && e.dir.ModifiedSinceListed(st), err
	}
	return false, err
}

// isReplacedBy reports whether e is open, and is not the inode with that number.
func (e *entry) isReplacedBy(number uint64) bool {
	if !e.handle.Valid() {
		return false
	}
	st, err := e.handle.Stat()
	if err != nil { // A new inode may have the old one's number, but the old one stays stale.
		return errors.Is(err, unix.ESTALE)
	}
	return st.Number != number
}
