//go:build linux

package maintain

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// roundPause keeps a trickle of new directories from costing a round each.
	roundPause = 20 * time.Millisecond
	// maxBackoff is the longest pause after a failed round, as a multiple of limits.retry.
	maxBackoff = 32
)

// job says which repairs a watcher may make, and through which mounts. It is replaced, never changed.
type job struct {
	// mounts are all of one superblock. Repairs go through the first.
	mounts []scope.WriterMount
	leave  func(relative string) bool
	target perms.Target
	// maxEntriesPerSecond is 0 for no limit but limits.entriesPerSecond.
	maxEntriesPerSecond int
}

func (j *job) lacks(m scope.WriterMount) bool {
	return !slices.ContainsFunc(j.mounts, func(other scope.WriterMount) bool { return other.Serial == m.Serial })
}

// allStopping reports whether every pod is stopping; such pods' mounts are sorted last. What
// they still write is queued until another pod mounts the scope, or else is reported as missed.
func (j *job) allStopping() bool { return j.mounts[0].Stopping }

// watcher maintains one scope on one superblock.
//
// mu is never held over a call into the storage, since that can hang. A method that reads
// the fields below mu, and does not lock it itself, must be called with it held.
type watcher struct {
	node     *Maintainer
	limits   *limits
	key      inventory.Key
	reporter *reporter
	log      *slog.Logger
	began    time.Time
	wake     chan struct{}
	cancel   context.CancelFunc
	// ended is closed once the watcher has no watch, descriptor or call left.
	ended chan struct{}
	// noReaderCloses says that SELinux has refused IN_CLOSE_NOWRITE, so that no repair can wait for a reader.
	noReaderCloses atomic.Bool

	// These belong to the goroutine of run.
	inotify               *instance
	entryRate, searchRate *rate.Limiter
	// nextRepairs is the earliest time for another round of repairs.
	nextRepairs time.Time
	// taskSize is the least number of items in each task but a round's last. It shrinks on slow storage, so that more tasks run side by side.
	taskSize int

	mu      sync.Mutex
	job     *job
	tree    tree
	backlog backlog
	// inRound is the items that are being worked on, and cancelRound stops that work.
	inRound     map[itemKey]*item
	cancelRound context.CancelFunc
	// tried is the directories that a task has opened and not watched, such as private ones.
	// When a program opens one of them, the agent does not look at it again.
	tried map[itemKey]struct{}
	// lacksWatches says that some directory got no watch, so that writes in it go unseen.
	lacksWatches bool
	// watching says that the first search has ended.
	watching bool
	stopped  bool
	// nextSearch is when to search the tree for directories that lack a watch, and nextTopProbe
	// when to call Config.TopChanged. Each is zero while none is due.
	lastSearch, nextSearch     time.Time
	lastTopProbe, nextTopProbe time.Time
	// sleepsUntil is zero if run sleeps until it is woken.
	sleepsUntil time.Time
}

// startWatcher returns at once. The new watcher makes no call before predecessor, if any, is
// closed: otherwise each pod that came and went would leave one more call stuck in hung storage.
func (m *Maintainer) startWatcher(key inventory.Key, r *reporter, j *job, predecessor <-chan struct{}) *watcher {
	ctx, cancel := context.WithCancel(m.ctx)
	w := &watcher{
		node: m, limits: &m.limits, key: key, reporter: r, job: j, began: time.Now(), taskSize: maxTaskSize,
		log:  m.Log.With("scope", key.ID()),
		wake: make(chan struct{}, 1), cancel: cancel, ended: make(chan struct{}), cancelRound: func() {},
		entryRate:  rate.NewLimiter(rate.Inf, maxRoundRepairs),
		searchRate: rate.NewLimiter(rate.Limit(m.limits.searchDirsPerSecond), maxRoundDirs),
		tree:       tree{quota: quota{pool: &m.watches}, byWatch: map[int]*directory{}, toRemove: map[int]struct{}{}},
		backlog:    backlog{quota: quota{pool: &m.backlog}},
	}
	go func() {
		if predecessor != nil {
			<-predecessor
		}
		w.run(ctx)
		close(w.ended)
		m.watcherEnded(w)
	}()
	return w
}

// setJob cancels the round, whose descriptors may be in a mount that kubelet is about to unmount.
func (w *watcher) setJob(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	podLeft := slices.ContainsFunc(w.job.mounts, j.lacks)
	if podLeft && w.lacksWatches {
		w.miss(missWatches)
	}
	// A new pod may write in directories that another node has made.
	// And if a subPath was renamed, another mount may show another top.
	podCame := slices.ContainsFunc(j.mounts, w.job.lacks)
	if podCame || j.mounts[0].Serial != w.job.mounts[0].Serial {
		w.searchBy(w.lastSearch.Add(w.limits.retry))
	}
	w.job, w.tried = j, nil
	w.cancelRound()
	w.signal()
}

// stop reports unfinished repairs at once, since run never returns if the storage hangs.
func (w *watcher) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.lacksWatches:
		w.miss(missWatches)
	case w.isBehind():
		w.miss(missWriterLeft)
	}
	w.reporter.flush()
	w.stopped = true
	w.cancel()
	w.backlog.clear()
}

// isBehind reports whether something that a pod wrote may still be wrong.
func (w *watcher) isBehind() bool {
	for _, items := range []map[itemKey]*item{w.inRound, w.backlog.byKey} {
		for _, it := range items {
			if it.mayBeWrong() {
				return true
			}
		}
	}
	return !w.watching
}

// miss reports that writes may have gone unrepaired, which makes a rescan due.
func (w *watcher) miss(cause missCause) {
	if w.stopped {
		return
	}
	if isNew := w.reporter.miss(w.limits.report); isNew {
		w.node.metrics.missed[cause].Inc()
		w.log.Debug("Repairs were missed, so a rescan is due", "cause", cause)
	}
}

// enqueue adds an item, or gives the one with that key a new due time. It returns nil if the backlog is full.
func (w *watcher) enqueue(key itemKey, due time.Time) *item {
	if w.stopped {
		return nil
	}
	it := w.backlog.put(key, due)
	switch {
	case it != nil:
		w.wakeBy(due)
	case key.action == watchExisting:
		w.lacksWatches = true
	default:
		w.miss(missBacklog)
		w.searchBy(due.Add(w.limits.retry)) // The entry may be a directory, which needs a watch.
	}
	return it
}

// requeue puts an item of the round back, unless an event has queued a newer one for its name.
func (w *watcher) requeue(it *item, due time.Time) {
	if it.dir.dropped || w.backlog.has(it.itemKey) {
		return
	}
	if again := w.enqueue(it.itemKey, due); again != nil {
		again.tries, again.state, again.movedHere, again.use = it.tries, it.state, it.movedHere, it.use
	}
}

// signal wakes run.
func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// wakeBy wakes run if it would sleep past that time.
func (w *watcher) wakeBy(at time.Time) {
	if w.sleepsUntil.IsZero() || at.Before(w.sleepsUntil) {
		w.sleepsUntil = at
		w.signal()
	}
}

// searchBy has a search begin at that time or before.
func (w *watcher) searchBy(at time.Time) {
	if w.nextSearch.IsZero() || at.Before(w.nextSearch) {
		w.nextSearch = at
		w.signal()
	}
}

// run makes one round after another, and sleeps while there is nothing to do.
func (w *watcher) run(ctx context.Context) {
	defer w.release()
	for backoff := 1; ctx.Err() == nil; {
		r, wakeAt := w.nextRound(ctx)
		w.removeWatches()
		if r == nil {
			sleep(ctx, wakeAt, w.wake)
			continue
		}
		err := w.runRound(r)
		if err == nil || r.ctx.Err() != nil {
			backoff = 1
			// If the kernel reports the tasks' own opens, their closes have to be read before
			// the next round is chosen, or its entries would seem to be in use.
			if len(r.items) < maxRoundDirs || w.limits.seesOwnOpens {
				sleep(ctx, time.Now().Add(roundPause), nil)
			}
			continue
		}
		w.log.Debug("Repairs have to wait", "error", err)
		if backoff == maxBackoff/2 {
			w.log.Warn("Cannot repair new entries, and will keep trying", "error", err)
			w.mu.Lock()
			w.miss(missError)
			w.mu.Unlock()
		}
		sleep(r.ctx, time.Now().Add(time.Duration(backoff)*w.limits.retry), nil)
		backoff = min(2*backoff, maxBackoff)
	}
}

// sleep ends at until, unless that is zero, or earlier with wake or ctx.
func sleep(ctx context.Context, until time.Time, wake <-chan struct{}) {
	var due <-chan time.Time
	if !until.IsZero() {
		due = time.After(time.Until(until))
	}
	select {
	case <-due:
	case <-wake:
	case <-ctx.Done():
	}
}

// removeWatches removes the dropped directories' watches from the kernel. It runs
// between rounds, when no task can be adding one of them again.
func (w *watcher) removeWatches() {
	w.mu.Lock()
	watches := w.tree.toRemove
	w.tree.toRemove = map[int]struct{}{}
	w.mu.Unlock()
	for watch := range watches {
		w.inotify.remove(watch, w)
	}
	w.mu.Lock()
	w.tree.quota.give(len(watches))
	w.mu.Unlock()
}

// release gives the watcher's watches, memory and inotify instance back to the node.
func (w *watcher) release() {
	w.mu.Lock()
	w.stopped = true
	w.tree.drop(w.tree.top)
	w.backlog.clear()
	w.mu.Unlock()
	w.removeWatches()
	if w.inotify != nil {
		w.node.instances.leave(w.inotify, w)
	}
}
