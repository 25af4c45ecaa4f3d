package walk

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Config says how to walk. Its functions are called concurrently.
type Config struct {
	Top fd.Handle
	// Selection is the part of the top to visit, or nil for all.
	Selection Selection
	// Workers is an upper bound on the calls in flight, and Width a number to start with.
	Workers, Width int
	// Limiter and Acquire are optional. See perms.Options.
	Limiter *rate.Limiter
	Acquire func(context.Context) (release func(), err error)
	// Calls returns how many of Top's calls have returned.
	Calls func() int64
	// MaxOpen is how many directories stay open.
	MaxOpen int
	// Batches says that each task has a fixed cost, such as a write to a journal, so that larger ones are better.
	Batches bool
	// Sweeps lets a directory that is modified during its listing be listed again.
	Sweeps bool
	// Snapshots has the walk note what each directory that lacks setgid holds. See [Dir.Gained].
	Snapshots bool
	// Started is when the work began, of which this walk may be a later part.
	Started time.Time

	// Visit deals with all that the task's Names yields.
	Visit func(context.Context, *Task)
	// Failed is told of an error at a directory itself.
	Failed func(context.Context, *Dir, error)
}

// Walker goes through one tree, once for each Run.
type Walker struct {
	Config
	// SawMoves is set at any sign that entries were moved during a walk.
	SawMoves atomic.Bool
	// CreatedWithoutGroup is set once a directory was modified while it did not hand
	// down the group: what was created there is wrong, and may have been moved anywhere.
	CreatedWithoutGroup atomic.Bool

	// stop ends the current Run, with the error to return.
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	// sleeping is how many of the busy workers wait for the limiter.
	sleeping atomic.Int32
	// listed is the memory of the chunks that wait or are being read.
	listed atomic.Int64
	// snapshotEntries counts the entries in all snapshots. The top's lasts from one Run to the next.
	snapshotEntries atomic.Int64
	topSnapshot     *snapshot
	left            leftSet
	buffers         sync.Pool

	mu       sync.Mutex
	throttle *throttle
	queue    queue
	// The position is that of root; or fixed, before a Run and after a Fault.
	root  *Dir
	fixed Position
	// sorted is the directory that is listed in the order of its inodes. Whoever lists it has the sorter.
	sorted *Dir
	sorter *fd.Sorter
	// Of the workers, busy have a task, and idle wait on more. Of the busy ones,
	// waiting have no slot yet.
	workers, busy, idle, waiting int
	more                         sync.Cond
	// entryTime is how long a worker has lately taken over one entry.
	entryTime time.Duration

	trailMu sync.Mutex
	trail   trail
}

// maxIdle is how many workers wait for work. Others end, and give back their stacks.
const maxIdle = 2 * FirstWidth

// New returns a Walker that is at the start of its tree.
func New(config Config) *Walker {
	w := &Walker{Config: config, throttle: newThrottle(config.Workers)}
	w.throttle.startAt(config.Width)
	if w.paced() || w.Top.IsLocal() { // To wait for the limiter or for a core would look like a slow call.
		w.throttle.mayBurst = false
	}
	w.more.L = &w.mu
	return w
}

// SetPosition says where the next Run starts. With nil, that is the beginning.
func (w *Walker) SetPosition(p Position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.root, w.fixed = nil, p
}

// Position returns how far the walk has come, and with how many workers. It may
// be called at any time.
func (w *Walker) Position() (p Position, width int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.root == nil {
		return w.fixed, w.throttle.width
	}
	return w.root.position(), w.throttle.width
}

// freeze keeps the position where it is for the rest of the Run.
func (w *Walker) freeze() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.root != nil {
		w.root, w.fixed = nil, w.root.position()
	}
}

// Start says how a Run treats the top.
type Start struct {
	// Modified is the top's time before the Run.
	Modified time.Time
	Round    Round
	// Sweeps is how often the top may be listed again.
	Sweeps uint8
	// Wrong says that its files are likely to be.
	Wrong bool
	// LacksSetgid says that it does not hand down the group.
	LacksSetgid bool
}

// Run visits all below the top from the walker's position on, and returns how
// many entries the top has. The calling goroutine is the first worker.
func (w *Walker) Run(parent context.Context, start Start) (int, error) {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	top := w.Top.Until(ctx)
	listing, err := top.OpenListing()
	if err != nil {
		return 0, cmp.Or(parent.Err(), fd.TopError(err))
	}
	root := &Dir{walker: w, handle: listing, round: start.Round, sweepsLeft: start.Sweeps, modified: start.Modified}
	root.LastWasWrong.Store(start.Wrong)
	if start.LacksSetgid && w.topSnapshot == nil {
		w.topSnapshot = w.newSnapshot(false)
	}
	root.snapshot = w.topSnapshot

	w.mu.Lock()
	w.left.begin(start.Round, !w.fixed.Begun())
	root.resume(w.fixed)
	root.restrictTo(w.Selection)
	w.root, w.stop, w.trail = root, stop, trail{top: top}
	w.entryTime = usualTaskTime
	w.queue.push(root)
	w.throttle.startWindow(time.Now(), w.Calls())
	w.workers = 1
	w.mu.Unlock()

	w.running.Go(func() { top.ReserveDescriptors(MaxOpenDirs + maxNamesInTasks) })
	w.work(ctx)
	w.running.Wait()
	w.closeAll()
	return root.entries(), cmp.Or(parent.Err(), context.Cause(ctx))
}

// closeAll closes what a stopped walk has open. It does so side by side, since
// on FUSE a close may wait for the server.
func (w *Walker) closeAll() {
	w.trail.close()
	open := slices.DeleteFunc(w.queue.stack, func(d *Dir) bool { return !d.open })
	var closers sync.WaitGroup
	for dirs := range slices.Chunk(open, max(1, (len(open)+w.throttle.width-1)/w.throttle.width)) {
		closers.Go(func() {
			for _, d := range dirs {
				d.handle.Close()
			}
		})
	}
	closers.Wait()
	w.queue = queue{}
}

// work takes tasks until the worker is to end. It gives up its slot between the visits of one task.
func (w *Walker) work(ctx context.Context) {
	for t := new(Task); w.await(ctx, t); {
		if t.paced {
			w.pace(ctx, len(t.names))
		}
		for done := false; !done; {
			release := w.acquire(ctx)
			w.do(ctx, t)
			done = len(t.names) == 0 || ctx.Err() != nil
			if done {
				w.endTask(ctx, t.Dir)
			}
			release()
		}
	}
}

func (w *Walker) do(ctx context.Context, t *Task) {
	if ctx.Err() != nil {
		return
	}
	switch t.step {
	case stepReopen:
		w.reopen(ctx, t.Dir)
	case stepSnapshot:
		w.takeSnapshot(t.Dir)
	case stepList:
		w.list(ctx, t)
	case stepVisit:
		w.visit(ctx, t)
	case stepFinish:
		w.finish(ctx, t.Dir)
	}
}

// await makes t the next task, or returns false if the worker is to end. While
// there is more to do and room for it, each worker that gets a task wakes one more.
func (w *Walker) await(ctx context.Context, t *Task) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ctx.Err() == nil && len(w.queue.stack) > 0 {
		if s, d := w.next(); s != stepNone {
			w.take(t, s, d)
			w.observe()
			w.busy++
			w.wakeWorker(ctx)
			return true
		}
		if w.idle == maxIdle {
			w.workers--
			return false
		}
		w.idle++
		w.more.Wait()
	}
	w.idle = 0
	w.more.Broadcast()
	return false
}

func (w *Walker) next() (step, *Dir) {
	if w.busy >= w.throttle.width || w.waiting >= maxWaiting {
		return stepNone, nil
	}
	return w.queue.next(w.busy)
}

// wakeWorker wakes an idle worker or starts a new one, if there is a task for it.
func (w *Walker) wakeWorker(ctx context.Context) {
	switch s, _ := w.next(); {
	case s == stepNone:
	case w.idle > 0:
		w.idle--
		w.more.Signal()
	case w.workers < w.throttle.width:
		w.workers++
		w.running.Go(func() { w.work(ctx) })
	}
}

// endTask lets go of d, and closes directories if too many are open.
func (w *Walker) endTask(ctx context.Context, d *Dir) {
	w.mu.Lock()
	defer w.mu.Unlock()
	d.users--
	for ctx.Err() == nil {
		h, ok := w.queue.evict(w.MaxOpen)
		if !ok {
			break
		}
		w.mu.Unlock()
		h.Close()
		w.mu.Lock()
	}
	w.observe()
	w.busy--
}
