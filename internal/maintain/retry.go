//go:build linux

package maintain

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxTries is how often an item may fail before it is given up.
const maxTries = 3

// handleResult queues an item again if its error may go away, and otherwise reports the failure.
func (w *watcher) handleResult(it *item, err error) {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNewEvent) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if errors.Is(err, errInUse) {
		w.requeue(it, w.postpone(it, time.Now()))
		return
	}
	it.tries++
	later := time.Now().Add(w.limits.retry)
	denied := errors.Is(err, perms.ErrRefused) || errors.Is(err, unix.EACCES)
	switch {
	// A rescan would be denied too, so this is no miss. The top is an exception: without its watch, nothing is watched.
	case denied && !it.isTop():
		if it.action == repair {
			w.markRefused(it, later)
		}
	case it.tries < maxTries:
		w.requeue(it, later)
		return
	case it.action == watchExisting:
		w.lacksWatches = true
	default:
		w.miss(missError)
	}
	if it.action != repair {
		it.dir.listedCtime = time.Time{} // So that the next search finds the directory again.
	}
	w.node.metrics.failed.Inc()
	w.log.Debug("Cannot repair an entry", "name", text.Quote(it.name), "error", err)
}

// markRefused has an entry's IN_ATTRIB events ignored until that time.
func (w *watcher) markRefused(it *item, until time.Time) {
	if marker := w.enqueue(it.itemKey, until); marker != nil {
		marker.state = refused
	}
}

// handleUnreachable is for a watched directory that a task could not enter on its way to the first
// of its items. It deals with that item and all others under dir, and returns the rest.
func (w *watcher) handleUnreachable(dir *directory, items []*item, err error) (rest []*item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, first := time.Now(), items[0]
	under := []*item{first}
	for _, it := range items[1:] {
		if it.dir.isUnder(dir) {
			under = append(under, it)
		} else {
			rest = append(rest, it)
		}
	}
	switch {
	case dir.dropped:
	case errors.Is(err, perms.ErrLeft) && !dir.movedOut: // It has been made private.
		w.tree.drop(dir)
		if dir.altered.After(first.due) { // A second chmod may have opened it up again already.
			w.enqueue(itemKey{dir.parent, dir.name, watchNew}, now.Add(w.limits.quiet))
		}
	case first.tries+1 < maxTries: // It may have been renamed, and the event is yet to be read.
		for _, it := range under {
			it.tries++
			w.requeue(it, now.Add(w.limits.retry/4))
		}
	default:
		w.tree.drop(dir)
		w.searchBy(now)
		hadWrites := slices.ContainsFunc(under, func(it *item) bool { return it.action != watchExisting })
		switch {
		case dir.movedOut, !hadWrites: // A pod on this node has moved it away, or no repair is lost with it.
		case isGone(err):
			w.miss(missMoved)
		default:
			w.miss(missError)
		}
	}
	return rest
}

// isGone reports whether a name no longer leads to the directory that it did.
func isGone(err error) bool {
	gone := []error{fs.ErrNotExist, unix.ENOTDIR, unix.ESTALE, errReplaced}
	return slices.ContainsFunc(gone, func(target error) bool { return errors.Is(err, target) })
}
