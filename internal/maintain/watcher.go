//go:build linux

package maintain

import (
	"context"
	"log/slog"
	"maps"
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
	// refreshPerWatch keeps the searches of a large scope to ten directories a second, on average.
	refreshPerWatch = 100 * time.Millisecond
	// maxTried bounds the memory of directories that could not be entered.
	maxTried   = 256
	maxBackoff = 32
)

// job is what a watcher may do. Nothing changes it afterwards.
type job struct {
	// mounts show one superblock. Repairs go through the first.
	mounts []scope.WriterMount
	leave  func(relative string) bool
	target perms.Target
	// maxEntriesPerSecond is 0 for no limit but the watcher's own.
	maxEntriesPerSecond int
}

func (j *job) lacks(m scope.WriterMount) bool {
	return !slices.ContainsFunc(j.mounts, func(other scope.WriterMount) bool { return other.Serial == m.Serial })
}

// onlyWatches reports whether all its pods are stopping. What they write waits for another pod's mount, or ends as a miss.
func (j *job) onlyWatches() bool { return j.mounts[0].Stopping }

// watcher maintains one scope on one superblock. Its lock is never held over a call into the storage.
type watcher struct {
	// missesReaders says that no close of a reader is reported, so that no repair can wait for one.
	missesReaders atomic.Bool

	*Maintainer
	key    inventory.Key
	ledger *ledger
	log    *slog.Logger
	began  time.Time
	wake   chan struct{}
	cancel context.CancelFunc
	// ended is closed once it has no watch, descriptor or call left.
	ended chan struct{}

	// These belong to the goroutine of run.
	notifier         *notifier
	entries, surveys *rate.Limiter
	nextRepairs      time.Time
	// taskSize shrinks on slow storage, so that more tasks run side by side.
	taskSize int

	mu      sync.Mutex
	job     *job
	tree    tree
	backlog backlog
	// inRound is the hints that are being worked on, and endRound stops that work.
	inRound  map[hintKey]*hint
	endRound context.CancelFunc
	// tried holds directories that were opened and got no watch, so that opening one again costs no call.
	tried map[hintKey]struct{}
	// short says that some directory has had to go without a watch.
	short   bool
	settled bool
	stopped bool
	// topProbe is when to ask for a probe of the top, or zero, and topProbed when that was last done.
	topProbe, topProbed time.Time
	// nextRefresh is zero while none is due.
	refreshed, nextRefresh time.Time
	// sleepsUntil is zero if run sleeps until it is woken.
	sleepsUntil time.Time
}

// startWatcher makes no call before its predecessor has ended, so that storage which hangs gets no more.
func (m *Maintainer) startWatcher(key inventory.Key, l *ledger, j *job, predecessor <-chan struct{}) *watcher {
	ctx, cancel := context.WithCancel(m.ctx)
	w := &watcher{
		Maintainer: m, key: key, ledger: l, job: j, began: time.Now(), taskSize: fastTask,
		log:  m.Log.With("scope", key.ID()),
		wake: make(chan struct{}, 1), cancel: cancel, ended: make(chan struct{}), endRound: func() {},
		entries: rate.NewLimiter(rate.Inf, maxRound),
		surveys: rate.NewLimiter(rate.Limit(m.limits.surveysPerSecond), maxSurveys),
		tree:    tree{quota: quota{pool: &m.watches}, byWatch: map[int]*directory{}, retired: map[int]struct{}{}},
		backlog: backlog{quota: quota{pool: &m.backlog}},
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

// setJob lets go of a mount that has left, and looks for what a new pod may be about to write in.
func (w *watcher) setJob(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.short && slices.ContainsFunc(w.job.mounts, j.lacks) {
		w.miss(missWatches)
	}
	// The mount that repairs go through next may show another top.
	if slices.ContainsFunc(j.mounts, w.job.lacks) || j.mounts[0].Serial != w.job.mounts[0].Serial {
		w.refreshAt(w.refreshed.Add(w.limits.retry))
	}
	w.job, w.tried = j, nil
	w.endRound()
	w.signal()
}

// stop reports what is left undone at once, since run may never return.
func (w *watcher) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.short:
		w.miss(missWatches)
	case w.behind():
		w.miss(missWriterLeft)
	}
	w.ledger.flush()
	w.stopped = true
	w.cancel()
	w.clearBacklog()
}

// behind reports whether something that a pod wrote may still be wrong.
func (w *watcher) behind() bool {
	undone := func(h *hint) bool {
		return !h.dir.dropped && h.state != refused && (h.action != survey || h.name != "" && h.dir.children[h.name] == nil)
	}
	return !w.settled || slices.ContainsFunc(slices.Collect(maps.Values(w.inRound)), undone) ||
		slices.ContainsFunc(w.backlog.queues[:], func(q queue) bool { return slices.ContainsFunc(q, undone) })
}

func (w *watcher) clearBacklog() {
	w.backlog.quota.give(w.backlog.quota.used)
	w.backlog = backlog{quota: w.backlog.quota}
}

func (w *watcher) miss(cause missCause) {
	if !w.stopped && w.ledger.miss(w.limits.report) {
		w.metrics.missed[cause].Inc()
		w.log.Debug("Repairs were missed, so a rescan is due", "cause", cause)
	}
}

// hint returns nil if there is no room for it.
func (w *watcher) hint(key hintKey, due time.Time) *hint {
	if w.stopped {
		return nil
	}
	h := w.backlog.put(key, due)
	switch {
	case h != nil:
		w.signalFor(h)
	case key.action == survey:
		w.short = true
	default:
		w.miss(missBacklog)
		w.refreshAt(due.Add(w.limits.retry)) // It may have been a directory.
	}
	return h
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watcher) signalFor(h *hint) {
	if w.sleepsUntil.IsZero() || h.due.Before(w.sleepsUntil) {
		w.sleepsUntil = h.due
		w.signal()
	}
}

// refreshAt has the tree searched for directories that are not watched, at that time or before.
func (w *watcher) refreshAt(at time.Time) {
	if w.nextRefresh.IsZero() || at.Before(w.nextRefresh) {
		w.nextRefresh = at
		w.signal()
	}
}

func (w *watcher) refreshPeriod() time.Duration {
	return max(w.limits.refresh, time.Duration(len(w.tree.byWatch))*refreshPerWatch)
}

// run makes one round after another, and none while there is nothing to do.
func (w *watcher) run(ctx context.Context) {
	defer w.release()
	for backoff := 1; ctx.Err() == nil; {
		r, wakeAt := w.nextRound(ctx)
		w.removeRetired()
		if r == nil {
			w.sleep(ctx, wakeAt, w.wake)
			continue
		}
		err := r.run()
		if err == nil || r.interrupted {
			backoff = 1
			// Where the tasks' own opens are reported, their closes have to arrive before the next round is chosen.
			if len(r.hints) < maxSurveys || w.limits.seesOwnOpens {
				w.sleep(ctx, time.Now().Add(roundPause), nil)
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
		w.sleep(r.untilNewJob, time.Now().Add(time.Duration(backoff)*w.limits.retry), nil)
		backoff = min(2*backoff, maxBackoff)
	}
}

// sleep with a zero time lasts until it is woken.
func (*watcher) sleep(ctx context.Context, until time.Time, wake <-chan struct{}) {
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

// removeRetired runs between rounds, when no watch is being added.
func (w *watcher) removeRetired() {
	w.mu.Lock()
	retired := w.tree.retired
	if len(retired) == 0 {
		w.mu.Unlock()
		return
	}
	w.tree.retired = map[int]struct{}{}
	w.mu.Unlock()
	for watch := range retired {
		w.notifier.remove(watch, w)
	}
	w.mu.Lock()
	w.tree.quota.give(len(retired))
	w.mu.Unlock()
}

func (w *watcher) release() {
	w.mu.Lock()
	w.stopped = true
	w.tree.drop(w.tree.top)
	w.clearBacklog()
	w.mu.Unlock()
	w.removeRetired()
	if w.notifier != nil {
		w.notifiers.leave(w.notifier, w)
	}
}
