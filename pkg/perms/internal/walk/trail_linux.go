package walk

import (
	"math/bits"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// trail finds directories again whose descriptors were closed. It only ever goes
// down from the top: ".." leads out of the tree once a directory is moved out.
//
// The walk comes back to directories deepest first. The trail keeps those 1, 2,
// 4, 8… levels above the last one open, so n levels cost n log n opens, not n².
type trail struct {
	top fd.Handle
	// kept are the directories that it has open, shallowest first.
	kept []keptDir
}

type keptDir struct {
	dir    *Dir
	handle fd.Handle
}

const maxKept = 32

// find returns a handle of d, which is the trail's and good until its next call.
func (t *trail) find(d *Dir) (fd.Handle, error) {
	var below []*Dir // From d up to the nearest directory that is kept open.
	at := t.top
	for {
		if h, isKept := t.backUpTo(d); isKept {
			at = h
			break
		}
		if d.parent == nil {
			break
		}
		below, d = append(below, d), d.parent
	}
	for distance, d := range slices.Backward(below) {
		next, err := at.OpenSame(d.name, d.number)
		if err != nil {
			return fd.Handle{}, err
		}
		// The step before this one is kept only if its distance is a power of two.
		if distance+1 < len(below) && bits.OnesCount(uint(distance+1)) != 1 {
			t.drop(len(t.kept) - 1)
		} else if len(t.kept) == maxKept {
			t.drop(0)
		}
		at, t.kept = next, append(t.kept, keptDir{d, next})
	}
	return at, nil
}

// backUpTo closes the directories that are as deep as d or deeper, until it meets d itself.
func (t *trail) backUpTo(d *Dir) (h fd.Handle, isKept bool) {
	for i, k := range slices.Backward(t.kept) {
		if k.dir == d {
			return k.handle, true
		}
		if k.dir.depth < d.depth {
			break
		}
		t.drop(i)
	}
	return fd.Handle{}, false
}

func (t *trail) drop(i int) {
	t.kept[i].handle.Close()
	t.kept = slices.Delete(t.kept, i, i+1)
}

func (t *trail) close() {
	for len(t.kept) > 0 {
		t.drop(0)
	}
}
