package walk

import (
	"context"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Mark is called once all in and below a directory is done, and never if
// something there had a Fault. It is given the directory as it is then.
//
// From the call on, the directory is taken to hand down the group. What was
// created in it until then is found by a last sweep.
type Mark func(ctx context.Context, d *Dir, now fd.Status)

// tickOf returns how coarse an mtime may be. Storage that gives whole seconds may round to two.
func tickOf(modified time.Time) time.Duration {
	if modified.Nanosecond() == 0 {
		return 2 * time.Second
	}
	return 20 * time.Millisecond
}

// isRecent reports whether a change just now might be given the same time again.
func isRecent(modified time.Time) bool { return time.Since(modified).Abs() < tickOf(modified) }

// needsLastStat reports whether it takes more than a close to finish d.
func (d *Dir) needsLastStat() bool {
	if d.incomplete.Load() {
		return false
	}
	maySweep := d.walker.Sweeps && d.sweepsLeft > 0 && d.sawWrongOrGone.Load()
	return d.mark != nil || maySweep
}

// finish ends a round through d: d is swept again, or closed.
func (w *Walker) finish(ctx context.Context, d *Dir) {
	var (
		next sweep
		err  error
	)
	if d.open && d.needsLastStat() {
		next, err = w.markAndRewind(ctx, d)
	}
	if err != nil {
		w.Failed(ctx, d, err)
		w.noteModified(d)
	}
	if ctx.Err() != nil {
		return
	}
	if !next.due && d.open {
		d.handle.Close()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sorted == d {
		w.sorted, w.sorter = nil, nil
	}
	if !next.due {
		w.queue.remove(d)
		if d.snapshot != nil && d.parent != nil {
			w.release(d.snapshot)
		}
		return
	}
	d.listing, d.round, d.sweepsLeft = listing{}, Sweep, next.sweepsLeft
	d.modified, d.recent = next.modified, isRecent(next.modified)
}

// sweep is a directory's next round.
type sweep struct {
	due        bool
	modified   time.Time
	sweepsLeft uint8
}

// markAndRewind marks d if it is time for that, and starts its listing again if
// that may have missed a wrong entry. One sweep is kept for after the mark.
func (w *Walker) markAndRewind(ctx context.Context, d *Dir) (sweep, error) {
	d.sawWrongOrGone.Store(false)
	st, err := d.handle.Stat()
	if err != nil {
		return sweep{}, err
	}
	left, mayHideChange := d.sweepsLeft, false
	sweepsFirst := left > 1 && d.ModifiedSinceListed(st)
	if d.mark != nil && !sweepsFirst {
		d.mark(ctx, d, st)
		d.mark, left = nil, 1
		// A file that was created in the same tick as the listing began has left the mtime as it was.
		mayHideChange = d.lackedSetgid && d.recent
		if st, err = d.handle.Stat(); err != nil {
			return sweep{}, err
		}
	}
	if d.ModifiedSinceListed(st) {
		w.noteModified(d)
	} else if !mayHideChange {
		return sweep{}, nil
	}
	if err := d.handle.SeekDir(0); err != nil {
		return sweep{}, err
	}
	return sweep{due: true, modified: st.Modified, sweepsLeft: left - 1}, nil
}

// noteModified notes that d has changed under the walk.
func (w *Walker) noteModified(d *Dir) {
	w.SawMoves.Store(true)
	missesMark := d.mark != nil && !d.open // It was evicted, and could not be found again.
	if d.lackedSetgid || missesMark {
		w.CreatedWithoutGroup.Store(true)
	}
}
