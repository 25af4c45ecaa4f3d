package walk

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// A directory is listed by the chunk, and only while fewer than readAhead names are waiting.
const (
	largeChunk, mediumChunk, smallChunk = 16 << 10, 4 << 10, 512
	readAhead, deepReadAhead            = 256, 2
	// refreshedChunk is how much of a listing brings its files' attributes: about a thousand names.
	refreshedChunk = 32 << 10
)

// listingLimits is how much memory a walk spends on names that wait.
type listingLimits struct {
	// Beyond budget bytes chunks are medium, and beyond twice that small.
	budget int64
	// Where the order of inodes matters, one large directory at a time is listed by the sortedChunk.
	sortedChunk int
	// snapshots is how many entries all snapshots hold together, at 8 bytes each.
	snapshots int64
}

// limits is tight for a walk that shares slots, since it shares memory with as many others.
func (w *Walker) limits() listingLimits {
	if w.Acquire != nil {
		return listingLimits{budget: 48 << 10, sortedChunk: 64 << 10, snapshots: 32 << 10}
	}
	return listingLimits{budget: 2 << 20, sortedChunk: 1 << 20, snapshots: 128 << 10}
}

func (d *Dir) needsListing() bool {
	switch {
	case d.atEnd, d.reading:
		return false
	case d.deep():
		return d.waiting < deepReadAhead
	}
	return d.waiting < readAhead
}

// sortsNext reports whether d's next chunk may be sorted. No position lies
// inside such a chunk, which is no loss only while the walk runs at full speed.
func (w *Walker) sortsNext(d *Dir) bool {
	if !w.Top.ScattersInodes() || w.paced() || d.resuming {
		return false
	}
	sorterIsFree := w.sorted == nil || w.sorted == d
	return sorterIsFree && d.entries() > readAhead && d.LastWasWrong.Load()
}

// read returns d's next chunk, which counts as listed until its last name is taken.
func (w *Walker) read(t *Task, d *Dir) (c fd.Chunk, err error) {
	size := w.chunkSize(t)
	w.listed.Add(int64(size))
	defer func() { w.listed.Add(int64(c.Size - size)) }()
	if t.sorts {
		if w.sorter == nil {
			w.sorter = fd.NewSorter(size)
		}
		return d.handle.ListSorted(w.sorter, d.offset)
	}
	buf := w.buffer()
	defer w.buffers.Put(buf)
	isFirstChunk := d.offset == 0 && d.round == First
	if isFirstChunk && d.LastWasWrong.Load() && w.Top.ListsAttributes() {
		d.refreshedAt = time.Now()
		d.refreshed, err = d.handle.Refresh(*buf)
		if err != nil {
			return fd.Chunk{Last: true}, err
		}
	}
	return d.handle.List((*buf)[:size], d.offset)
}

func (w *Walker) chunkSize(t *Task) int {
	limits, listed := w.limits(), w.listed.Load()
	switch {
	case t.sorts:
		return limits.sortedChunk
	case t.savesMemory, listed > 2*limits.budget:
		return smallChunk
	case listed > limits.budget:
		return mediumChunk
	}
	return largeChunk
}

func (w *Walker) buffer() *[]byte {
	if buf, ok := w.buffers.Get().(*[]byte); ok {
		return buf
	}
	if w.Top.ListsAttributes() {
		return new(make([]byte, refreshedChunk))
	}
	return new(make([]byte, largeChunk))
}

// list adds d's next chunk to its waiting names.
func (w *Walker) list(ctx context.Context, t *Task) {
	d := t.Dir
	read := w.read
	if d.resuming {
		read = w.readAfterTaken
	}
	c, err := read(t, d)
	if err != nil {
		w.Failed(ctx, d, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if d.fillsSnapshot() {
		d.snapshot.fromListing = false
		if err == nil {
			d.snapshot.fromListing = w.fill(d.snapshot, c)
		}
	}
	w.add(d, c)
}

// readAfterTaken goes on where an earlier walk stopped, or starts again if the
// listing does not have the same name there.
func (w *Walker) readAfterTaken(t *Task, d *Dir) (fd.Chunk, error) {
	d.offset = d.taken.Offset
	if err := d.handle.SeekDir(d.offset); err == nil {
		c, _ := w.read(t, d) // Storage may refuse an offset. Any other error comes again.
		if c.Len() > 0 && hashName(c.Next().Name) == d.taken.Name {
			return c, nil
		}
		w.listed.Add(-int64(c.Size))
	}
	if err := d.handle.SeekDir(0); err != nil {
		return fd.Chunk{Last: true}, err
	}
	w.mu.Lock()
	d.offset, d.taken, d.handedOut = 0, Place{}, 0
	w.mu.Unlock()
	return w.read(t, d)
}

func (w *Walker) add(d *Dir, c fd.Chunk) {
	if c.Len() > 0 {
		d.chunks, d.waiting = append(d.chunks, c), d.waiting+c.Len()
	} else {
		w.listed.Add(-int64(c.Size))
	}
	d.offset, d.atEnd = c.End, c.Last
	d.reading, d.resuming = false, false
}

// takeName hands out d's next waiting name.
func (w *Walker) takeName(d *Dir) name {
	n := name{Name: d.chunks[0].Next(), index: d.handedOut, after: d.taken}
	if d.chunks[0].Len() == 0 {
		w.listed.Add(-int64(d.chunks[0].Size))
		d.chunks = slices.Delete(d.chunks, 0, 1)
	}
	d.waiting--
	d.handedOut++
	if n.Position != fd.NoPosition {
		d.taken = Place{Count: uint32(d.handedOut), Offset: n.Position, Name: hashName(n.Name.Name)}
	}
	return n
}

// dropNames gives up what is left of d's listing.
func (w *Walker) dropNames(d *Dir) {
	for _, c := range d.chunks {
		w.listed.Add(-int64(c.Size))
	}
	d.chunks, d.waiting, d.atEnd = nil, 0, true
}

// reopen finds an evicted directory again, or gives up what is left of it.
func (w *Walker) reopen(ctx context.Context, d *Dir) {
	w.trailMu.Lock()
	h, err := w.trail.find(d)
	if err == nil {
		h, err = h.OpenListing()
	}
	w.trailMu.Unlock()
	if err == nil && !d.atEnd {
		if err = h.SeekDir(d.offset); err != nil {
			h.Close()
		}
	}
	// One that was only waiting to be finished has moved, and a search will meet it.
	moved := errors.Is(err, fd.ErrReplaced) && d.allHandedOut()
	if err != nil && !moved {
		w.Failed(ctx, d, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.queue.opened(d, h)
	} else if ctx.Err() == nil {
		w.noteModified(d)
		w.dropNames(d)
		d.mark, d.sweepsLeft = nil, 0
		if d.snapshot != nil {
			d.snapshot.fromListing = false
		}
	}
}
