package perms

import (
	"slices"
	"time"
)

// These bound a pass's memory and descriptors, whatever the tree's shape.
const (
	// mostOpenDirs is how many directories stay open. Beyond it those nearest
	// the top are closed, and found again when their turn comes.
	mostOpenDirs = 160
	// mostHeld is how many entries all workers hold open while they are announced.
	mostHeld = 256
	// A directory is listed by the chunk, and only when fewer than readAhead names are waiting.
	largeChunk, smallChunk, readAhead = 16 << 10, 512, 256
	// Below a path of deepPath bytes, the walk follows one branch with deepWidth workers.
	deepPath, deepWidth = 1024, 4
	// A tree beyond these is an error.
	mostLevels, longestPath = 10_000, 256 << 10
)

// A worker takes about claimTime's worth of files at once: enough that the lock
// is seldom wanted, and few enough that the work is shared evenly.
// Each batch costs a journal a frame and a write, so that is worth some unevenness.
const claimTime, largestClaim, smallestBatch = time.Millisecond, 64, 4

// task is one worker's next step in a directory: to visit names, or else to
// list chunkSize bytes, or else to open it again.
type task struct {
	dir       *dir
	names     []string
	areDirs   bool
	chunkSize int
}

// queue holds the directories that have work left. It is a stack, so that the
// walk goes deep first and holds a few paths' worth of directories, never a
// whole level. It makes no call that can block, and its user locks it.
type queue struct {
	stack              []*dir
	openDirs, mostOpen int
}

// push adds an open directory.
func (q *queue) push(d *dir) {
	q.stack = append(q.stack, d)
	q.opened(d, d.handle)
}

func (q *queue) opened(d *dir, h handle) {
	d.handle, d.open = h, true
	q.openDirs++
}

// evict returns a handle for the caller to close, if too many are open.
func (q *queue) evict() (handle, bool) {
	if q.openDirs > q.mostOpen {
		for _, d := range q.stack {
			if d.open && d.users == 0 {
				d.open = false
				q.openDirs--
				return d.handle, true
			}
		}
	}
	return handle{}, false
}

// remove takes out a directory that is done. The caller closes it.
func (q *queue) remove(d *dir) {
	for i, other := range slices.Backward(q.stack) {
		if other == d {
			q.stack = slices.Delete(q.stack, i, i+1)
			break
		}
	}
	if d.open {
		q.openDirs--
	}
}

// next returns the directory that the next task is in, or nil if there is none
// until one of the busy workers is done.
func (q *queue) next(busy int) *dir {
	for _, d := range slices.Backward(q.stack) {
		switch {
		case d.deep() && busy >= deepWidth, !d.open && d.users > 0:
			return nil
		case !d.open, d.needsListing(), d.waiting() > 0:
			return d
		case d.deep():
			return nil
		}
	}
	return nil
}

func (d *dir) needsListing() bool {
	return !d.atEnd && !d.listing && (d.waiting() < readAhead && !d.deep() || d.waiting() < 2)
}

// take hands out the next task in d. Files go before directories, so that d can
// be closed when its last directory is entered.
func (q *queue) take(d *dir, claim int) task {
	d.users++
	t := task{dir: d}
	switch {
	case !d.open:
	case d.needsListing():
		d.listing, t.chunkSize = true, largeChunk
		if d.deep() || len(q.stack) > q.mostOpen {
			t.chunkSize = smallChunk
		}
	case len(d.files) > 0:
		if d.deep() {
			claim = 1
		}
		t.names, d.files = cut(d.files, claim)
	default:
		t.names, d.subdirs = cut(d.subdirs, 1)
		t.areDirs = true
	}
	return t
}

// cut splits off up to n names. An empty rest lets go of the memory.
func cut(names []string, n int) (head, rest []string) {
	if n >= len(names) {
		return names, nil
	}
	return names[:n:n], names[n:]
}
