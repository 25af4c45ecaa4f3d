package walk

import (
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// These bound a walk's memory and descriptors, whatever the tree's shape.
const (
	// MaxOpenDirs is how many directories stay open. Beyond it those whose turn
	// comes last are closed, and found again by then.
	MaxOpenDirs = 160
	// MaxLevels is the depth beyond which a tree is an error.
	MaxLevels = 10_000
	// MaxPath is the same for the length of a path.
	MaxPath = 256 << 10
	// CheapSweep is the number of entries up to which a sweep costs next to nothing.
	CheapSweep = 256
	// maxNamesInTasks is how many names all tasks have together. Each may have a descriptor open.
	maxNamesInTasks = 256
	// Below a path of deepPath bytes, the walk follows one branch with deepWidth workers.
	deepPath, deepWidth = 1024, 4
)

// step is a kind of work in a directory.
type step uint8

const (
	stepNone step = iota
	stepReopen
	stepSnapshot
	stepList
	stepVisit
	stepFinish
)

// queue holds the directories that are not done. It is a stack with the first in
// the tree's order on top, so that the walk goes deep first and holds a few
// paths' worth of directories, never a whole level. It makes no call that can
// block, and its user locks it.
type queue struct {
	stack    []*Dir
	openDirs int
}

// push adds an open directory: above its parent and the siblings listed after it.
func (q *queue) push(d *Dir) {
	at := q.indexOf(d.parent) + 1
	for ; at < len(q.stack); at++ {
		other := q.stack[at]
		isEarlierSibling := other.depth == d.depth && other.index < d.index
		if other.depth < d.depth || isEarlierSibling {
			break
		}
	}
	q.stack = slices.Insert(q.stack, at, d)
	q.opened(d, d.handle)
}

func (q *queue) indexOf(d *Dir) int {
	for i, other := range slices.Backward(q.stack) {
		if other == d {
			return i
		}
	}
	return -1
}

func (q *queue) opened(d *Dir, h fd.Handle) {
	d.handle, d.open = h, true
	q.openDirs++
}

// evict returns a handle for the caller to close, if more than limit are open.
func (q *queue) evict(limit int) (fd.Handle, bool) {
	if q.openDirs > limit {
		for _, d := range q.stack {
			if d.open && d.users == 0 {
				d.open = false
				q.openDirs--
				return d.handle, true
			}
		}
	}
	return fd.Handle{}, false
}

// remove takes out a directory that is done. The caller closes it.
func (q *queue) remove(d *Dir) {
	at := q.indexOf(d)
	q.stack = slices.Delete(q.stack, at, at+1)
	if d.open {
		q.openDirs--
	}
	if d.parent != nil {
		d.parent.spans = slices.DeleteFunc(d.parent.spans, func(s *span) bool { return s.child == d })
	}
}

// next returns the next step and its directory, or stepNone until one of the
// busy workers is done.
func (q *queue) next(busy int) (step, *Dir) {
	for _, d := range slices.Backward(q.stack) {
		if d.deep() && busy >= deepWidth {
			break
		}
		if s := d.nextStep(); s != stepNone {
			return s, d
		}
		// To go on past a directory that is being found again would close it again.
		if d.deep() || d.reopening() {
			break
		}
	}
	return stepNone, nil
}

func (d *Dir) nextStep() step {
	var s step
	switch {
	case d.reopening():
		return stepNone
	case d.needsSnapshot():
		s = stepSnapshot
	case d.needsListing():
		s = stepList
	case d.waiting > 0:
		s = stepVisit
	case !d.roundDone():
		return stepNone
	case !d.needsLastStat(): // It takes no descriptor.
		return stepFinish
	default:
		s = stepFinish
	}
	if !d.open {
		return stepReopen
	}
	return s
}
