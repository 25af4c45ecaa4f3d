package perms

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

const (
	// mostSweeps is how often a directory that keeps changing is listed again.
	mostSweeps = 2
	// cheapSweep is the size up to which the top is swept whether or not it seems changed.
	cheapSweep = 256
)

// walk is the workers of one pass, going once through a tree.
type walk struct {
	*pass
	// stop ends the walk, with the error to return.
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu    sync.Mutex
	queue queue
	// Of the workers, busy have a task, and idle wait on more.
	workers, busy, idle int
	more                sync.Cond
	// entryTime is how long a worker has lately taken over one entry.
	entryTime time.Duration

	trailMu sync.Mutex
	trail   trail
}

// walk visits all below the top, and returns how many entries the top has.
func (p *pass) walk(parent context.Context, top status, r round, sweeps int) (int, error) {
	listing, err := p.top.openListing()
	if err != nil {
		return 0, topError(err)
	}
	root := &dir{number: top.number, handle: listing, round: r, sweepsLeft: sweeps, modified: top.modified}
	root.lastWasWrong.Store(r == roundFirst && !p.before.sharedWith(p.target.Group))

	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	w := &walk{pass: p, stop: stop, queue: queue{mostOpen: p.tree.openDirs}, trail: trail{top: p.top}, entryTime: claimTime}
	w.more.L = &w.mu
	w.queue.push(root)
	p.throttle.startWindow(time.Now(), p.opts.Progress.Calls())

	w.workers = 1
	w.work(ctx)
	w.running.Wait()

	w.trail.close()
	for _, d := range w.queue.stack {
		if d.open {
			d.handle.close()
		}
	}
	switch {
	case parent.Err() != nil:
		return 0, parent.Err()
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	}
	return root.entries, p.tally.fault()
}

// work is a worker's life.
func (w *walk) work(ctx context.Context) {
	v := visitor{walk: w}
	for {
		t, ok := w.await(ctx)
		if !ok {
			return
		}
		var took time.Duration
		switch {
		case t.names != nil:
			w.pace(ctx, len(t.names))
			start := time.Now()
			v.visit(ctx, t)
			took = time.Since(start) / time.Duration(len(t.names))
		case t.chunkSize > 0:
			w.list(ctx, t.dir, t.chunkSize)
		default:
			w.reopen(ctx, t.dir)
		}
		w.release(ctx, t.dir, took)
	}
}

// await returns the next task, or false when the walk is over. While there is
// more to do and room for it, each worker that gets a task calls one more.
func (w *walk) await(ctx context.Context) (task, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ctx.Err() == nil && len(w.queue.stack) > 0 {
		d := w.nextDir()
		if d == nil {
			w.idle++
			w.more.Wait()
			continue
		}
		t := w.queue.take(d, w.claim())
		w.setBusy(w.busy + 1)
		w.callWorker(ctx)
		return t, true
	}
	w.idle = 0
	w.more.Broadcast()
	return task{}, false
}

func (w *walk) nextDir() *dir {
	if w.busy >= w.throttle.width {
		return nil
	}
	return w.queue.next(w.busy)
}

func (w *walk) callWorker(ctx context.Context) {
	switch {
	case w.nextDir() == nil:
	case w.idle > 0:
		w.idle--
		w.more.Signal()
	case w.workers < w.throttle.width:
		w.workers++
		w.running.Go(func() { w.work(ctx) })
	}
}

func (w *walk) setBusy(busy int) {
	w.throttle.observe(time.Now(), w.opts.Progress.Calls(), w.busy)
	w.busy = busy
}

// claim returns how many files a worker should take at once.
func (w *walk) claim() int {
	n := min(int(claimTime/max(w.entryTime, 1)), largestClaim)
	if w.opts.BeforeChange != nil && w.throttle.settled {
		n = max(n, smallestBatch)
	}
	n = min(n, mostHeld/w.throttle.width)
	if limiter := w.opts.Limiter; limiter != nil {
		n = int(min(float64(n), float64(limiter.Limit())*claimTime.Seconds()))
	}
	return max(n, 1)
}

// pace waits until the limiter allows n more entries.
func (w *walk) pace(ctx context.Context, n int) {
	limiter := w.opts.Limiter
	for limiter != nil && n > 0 && limiter.Limit() != rate.Inf {
		// Limiter.Wait would fail at once before a deadline, with an error that is not the context's.
		tokens := max(min(n, limiter.Burst()), 1)
		reservation := limiter.ReserveN(time.Now(), tokens)
		if !reservation.OK() {
			if tokens > 1 {
				continue // The burst was lowered just now.
			}
			w.stop(errors.New("the rate limiter has no burst, and would never allow an entry"))
			return
		}
		select {
		case <-time.After(reservation.Delay()):
			n -= tokens
		case <-ctx.Done():
			reservation.Cancel()
			return
		}
	}
}

// release ends a task. A directory's last user sweeps it again, or closes it.
func (w *walk) release(ctx context.Context, d *dir, entryTime time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entryTime > 0 {
		w.entryTime = (w.entryTime + entryTime) / 2
	}
	if d.users == 1 && d.atEnd && d.waiting() == 0 {
		w.mu.Unlock()
		again := d.open && w.rewind(ctx, d)
		if d.open && !again {
			d.handle.close()
		}
		w.mu.Lock()
		if again {
			d.atEnd, d.position, d.round = false, 0, roundSweep
		} else {
			w.queue.remove(d)
		}
	}
	d.users--
	for h, ok := w.queue.evict(); ok; h, ok = w.queue.evict() {
		w.mu.Unlock()
		h.close()
		w.mu.Lock()
	}
	w.setBusy(w.busy - 1)
}

// rewind starts d's listing again if a rename may have hidden a wrong entry from it.
func (w *walk) rewind(ctx context.Context, d *dir) bool {
	if !d.disturbed.Swap(false) || d.sweepsLeft == 0 || w.opts.DryRun || ctx.Err() != nil {
		return false
	}
	st, err := d.handle.stat()
	if err == nil && st.modified.Equal(d.modified) {
		return false
	}
	if err == nil {
		err = d.handle.seek(0)
	}
	if err != nil {
		w.failed(ctx, entry{dir: d}, err)
		return false
	}
	d.modified = st.modified
	d.sweepsLeft--
	return true
}

// list reads d's next chunk.
func (w *walk) list(ctx context.Context, d *dir, size int) {
	buf, ok := w.buffers.Get().(*[largeChunk]byte)
	if !ok {
		buf = new([largeChunk]byte)
	}
	defer w.buffers.Put(buf)
	c, err := d.handle.list(buf[:size])
	if err != nil {
		w.failed(ctx, entry{dir: d}, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	d.files, d.subdirs = append(d.files, c.files...), append(d.subdirs, c.subdirs...)
	d.entries += len(c.files) + len(c.subdirs)
	d.position, d.atEnd, d.listing = c.end, c.last, false
}

// reopen finds an evicted directory again, or gives up what is left of it.
func (w *walk) reopen(ctx context.Context, d *dir) {
	w.trailMu.Lock()
	h, err := w.trail.find(d, ctx.Err)
	if err == nil {
		h, err = h.openListing()
	}
	w.trailMu.Unlock()
	if err == nil && !d.atEnd {
		if err = h.seek(d.position); err != nil {
			h.close()
		}
	}
	if err != nil {
		w.failed(ctx, entry{dir: d}, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		d.files, d.subdirs, d.atEnd = nil, nil, true
		return
	}
	w.queue.opened(d, h)
}

// enter queues a directory that has been dealt with itself.
func (w *walk) enter(ctx context.Context, e entry, wasWrong bool) {
	d := &dir{
		parent: e.dir, name: e.name, number: e.number, depth: e.dir.depth + 1, pathLen: e.dir.pathLen + len(e.name) + 1,
		sweepsLeft: mostSweeps, modified: e.modified,
	}
	d.lastWasWrong.Store(wasWrong)
	d.disturbed.Store(wasWrong)
	if d.depth > mostLevels || d.pathLen > longestPath {
		w.stop(e.failure(fmt.Errorf("%w: a pass goes no deeper than %d levels, or %d KiB of path",
			unix.ENAMETOOLONG, mostLevels, longestPath>>10)))
		return
	}
	var err error
	if d.handle, err = e.handle.openListing(); err != nil {
		w.failed(ctx, e, err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue.push(d)
}
