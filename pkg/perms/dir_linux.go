package perms

import (
	"errors"
	"math/bits"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// round says why a directory is being listed.
type round uint8

const (
	roundFirst round = iota
	// roundSweep is for the entries that were created or renamed since an
	// earlier round. The others have been counted, and entered.
	roundSweep
	// roundSearch is a sweep that also enters the directories that are right.
	roundSearch
)

// dir is a directory that the walk has entered.
type dir struct {
	// Fixed for life.
	parent         *dir
	name           string
	number         uint64
	depth, pathLen int

	// lastWasWrong foretells the next entry, and so whether to open it at once.
	lastWasWrong atomic.Bool
	// disturbed is set once an entry was wrong or gone: from then on, a rename
	// could have hidden a wrong one from the listing.
	disturbed atomic.Bool

	// The rest is guarded by the queue's lock, or belongs to the only user.
	handle         handle
	open           bool
	users          int
	files, subdirs []string // Listed, and not yet handed out.
	position       int64
	listing, atEnd bool
	entries        int
	round          round
	sweepsLeft     int
	modified       time.Time // As it was before this round's listing.
}

// disturb reads first, since workers that all write one word slow each other.
func (d *dir) disturb() {
	if !d.disturbed.Load() {
		d.disturbed.Store(true)
	}
}

func (d *dir) add(c chunk) {
	if len(d.files) == 0 {
		d.files = c.files
	} else {
		d.files = append(d.files, c.files...)
	}
	d.subdirs = append(d.subdirs, c.subdirs...)
	d.entries += len(c.files) + len(c.subdirs)
	d.position, d.atEnd, d.listing = c.end, c.last, false
}

func (d *dir) waiting() int { return len(d.files) + len(d.subdirs) }

// deep reports whether paths here are long enough to count as memory.
func (d *dir) deep() bool { return d.pathLen > deepPath }

// path returns that of the entry name in d, relative to the top; or with no
// name, that of d.
func (d *dir) path(name string) string {
	if name == "" {
		if d.parent == nil {
			return "."
		}
		return d.parent.path(d.name)
	}
	path := make([]byte, d.pathLen+len(name))
	copy(path[d.pathLen:], name)
	for ; d.parent != nil; d = d.parent {
		path[d.pathLen-1] = '/'
		copy(path[d.parent.pathLen:], d.name)
	}
	return string(path)
}

var errReplaced = errors.New("a directory was replaced before the pass was done with it")

// trail finds directories again whose descriptors were closed. It only ever goes
// down from the top: ".." leads out of the tree once a directory is moved out.
//
// The walk comes back to directories deepest first. The trail keeps those 1, 2,
// 4, 8… levels above the last one open, so n levels cost n log n opens, not n².
type trail struct {
	top   handle
	marks []mark
}

type mark struct {
	dir    *dir
	handle handle
}

const mostMarks = 32

// find returns a handle of d, which is the trail's and good until its next call.
// It gives up when stop returns an error.
func (t *trail) find(d *dir, stop func() error) (handle, error) {
	var below []*dir // From d up to the nearest mark.
	at := t.top
	for ; ; d = d.parent {
		for len(t.marks) > 0 && t.last().dir != d && t.last().dir.depth >= d.depth {
			t.drop(len(t.marks) - 1)
		}
		if len(t.marks) > 0 && t.last().dir == d {
			at = t.last().handle
			break
		}
		if d.parent == nil {
			break
		}
		below = append(below, d)
	}
	for distance, d := range slices.Backward(below) {
		if err := stop(); err != nil {
			return handle{}, err
		}
		next, err := at.openSame(d.name, d.number)
		if err != nil {
			return handle{}, err
		}
		// The step before this one was only a foothold, unless its distance is a power of two.
		if distance+1 < len(below) && bits.OnesCount(uint(distance+1)) != 1 {
			t.drop(len(t.marks) - 1)
		} else if len(t.marks) == mostMarks {
			t.drop(0)
		}
		at, t.marks = next, append(t.marks, mark{d, next})
	}
	return at, nil
}

func (t *trail) last() mark { return t.marks[len(t.marks)-1] }

func (t *trail) drop(i int) {
	t.marks[i].handle.close()
	t.marks = slices.Delete(t.marks, i, i+1)
}

func (t *trail) close() {
	for len(t.marks) > 0 {
		t.drop(0)
	}
}

// openSame is open for an entry that must still be the inode it was.
func (h handle) openSame(name string, number uint64) (handle, error) {
	child, err := h.open(name)
	if errors.Is(err, unix.EXDEV) {
		return child, errReplaced
	}
	if err != nil {
		return child, err
	}
	st, err := child.stat()
	if err == nil && st.number != number {
		err = errReplaced
	}
	if errors.Is(err, unix.ESTALE) { // The name was opened from the client's cache.
		if _, err = h.numberOf(name); err == nil {
			err = errReplaced
		}
	}
	if err != nil {
		child.close()
	}
	return child, err
}
