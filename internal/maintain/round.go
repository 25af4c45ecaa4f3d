//go:build linux

package maintain

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// maxRoundRepairs bounds a round's repairs, and maxRoundDirs its items of each other action.
	maxRoundRepairs, maxRoundDirs = 512, 32
	// maxTasks run at a time, each with one call in flight.
	maxTasks = 8
	// repairInterval is the least time between two rounds of repairs, unless the first was full.
	// Repairs are batched because those of one task share the opens of the directories above them.
	repairInterval = 100 * time.Millisecond
	// maxTaskSize is watcher.taskSize on fast storage.
	maxTaskSize = 16
)

// round is the items that were due at one moment. No descriptor outlasts it.
type round struct {
	// ctx ends when the job is replaced, as it is when a pod ends.
	ctx   context.Context
	job   *job
	items []*item
}

// nextRound takes the items that are due. If there are none, it returns nil and when to ask again.
func (w *watcher) nextRound(ctx context.Context) (_ *round, wakeAt time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if w.job.allStopping() {
		return nil, time.Time{}
	}
	w.runTimers(now)
	w.makeRoomForNewDirs(now)
	w.setEntryRate(now)

	repairs, nextRepair := w.takeRepairs(now)
	newDirs, nextNew := w.takeDirs(watchNew, w.entryRate, now)
	existingDirs, nextExisting := w.takeDirs(watchExisting, w.searchRate, now)
	w.sleepsUntil = earliest(w.nextSearch, w.nextTopProbe, nextRepair, nextNew, nextExisting)

	r := &round{job: w.job, items: slices.Concat(repairs, newDirs, existingDirs)}
	if len(r.items) == 0 {
		return nil, w.sleepsUntil
	}
	w.inRound = make(map[itemKey]*item, len(r.items))
	for _, it := range r.items {
		w.inRound[it.itemKey] = it
	}
	w.cancelRound() // The last round's context is no longer needed.
	r.ctx, w.cancelRound = context.WithCancel(ctx)
	return r, time.Time{}
}

// isDue reports whether at has come. The zero time never does.
func isDue(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

// earliest ignores zero times, and returns zero if all are.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if t.IsZero() {
			continue
		}
		if first.IsZero() || t.Before(first) {
			first = t
		}
	}
	return first
}

// runTimers asks for a probe of the top and begins a search, if those are due, and notes the end of the first search.
func (w *watcher) runTimers(now time.Time) {
	if isDue(w.nextTopProbe, now) {
		w.nextTopProbe, w.lastTopProbe = time.Time{}, now
		w.node.TopChanged(w.key)
	}
	if w.tree.top == nil || w.tree.top.dropped {
		w.tree.top, w.nextSearch = &directory{}, now
	}
	if isDue(w.nextSearch, now) {
		w.lastSearch, w.nextSearch, w.tried = now, time.Time{}, nil
		w.enqueue(itemKey{w.tree.top, "", watchExisting}, now)
	}
	if !w.watching && w.backlog.first(watchExisting) == nil {
		w.watching = true
		w.reporter.notify()
	}
}

// makeRoomForNewDirs takes watches from idle directories if the round's new ones would get none.
func (w *watcher) makeRoomForNewDirs(now time.Time) {
	needed := min(maxRoundDirs, len(w.backlog.queues[watchNew]))
	available := w.tree.quota.room() + len(w.tree.toRemove)
	if needed > available {
		w.lacksWatches = true
		w.tree.evict(needed-available, now.Add(-w.limits.quiet))
	}
}

func (w *watcher) setEntryRate(now time.Time) {
	perSecond := w.limits.entriesPerSecond
	if asked := w.job.maxEntriesPerSecond; asked > 0 {
		perSecond = min(perSecond, asked)
	}
	w.entryRate.SetLimitAt(now, rate.Limit(perSecond))
	w.entryRate.SetBurstAt(now, perSecond)
}

// takeRepairs is takeDue for repairs, at most once in each repairInterval.
func (w *watcher) takeRepairs(now time.Time) (items []*item, next time.Time) {
	if w.backlog.first(repair) != nil && now.Before(w.nextRepairs) {
		return nil, w.nextRepairs
	}
	items, next = w.takeDue(repair, maxRoundRepairs, w.entryRate, now)
	switch {
	case len(items) == maxRoundRepairs:
		w.nextRepairs = now
	case len(items) > 0:
		w.nextRepairs = now.Add(repairInterval)
	}
	return items, next
}

// takeDirs is takeDue for directories. They wait while the backlog is half full, since their listings would add to it.
func (w *watcher) takeDirs(a action, limiter *rate.Limiter, now time.Time) (items []*item, next time.Time) {
	if w.backlog.isHalfFull() {
		return nil, now.Add(w.limits.quiet)
	}
	return w.takeDue(a, maxRoundDirs, limiter, now)
}

// takeDue removes up to limit due items of one action from the backlog. next is when more can be taken, or zero if none wait.
func (w *watcher) takeDue(a action, limit int, limiter *rate.Limiter, now time.Time) (items []*item, next time.Time) {
	for len(items) < limit {
		it := w.backlog.first(a)
		switch {
		case it == nil:
			return items, time.Time{}
		case it.dir.dropped:
			w.backlog.remove(it.itemKey)
		case it.due.After(now):
			return items, it.due
		case it.state == refused:
			w.backlog.remove(it.itemKey)
		case a == repair && w.inUse(it, now):
			w.backlog.move(it, w.postpone(it, now))
		case !limiter.AllowN(now, 1):
			return items, now.Add(roundPause)
		default:
			w.backlog.remove(it.itemKey)
			items = append(items, it)
		}
	}
	return items, now
}

// runRound returns an error only if nothing in the scope can be repaired for now.
func (w *watcher) runRound(r *round) error {
	tasks := w.split(r)
	err := w.runTasks(r, tasks)
	if errors.Is(err, perms.ErrTopChanged) {
		w.node.TopChanged(w.key)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range tasks {
		for _, unfinished := range t.items {
			w.requeue(unfinished, unfinished.due)
			w.nextRepairs = time.Time{}
		}
	}
	if slices.ContainsFunc(tasks, func(t *task) bool { return t.timedOut }) {
		w.taskSize = max(1, w.taskSize/2)
	} else {
		w.taskSize = min(maxTaskSize, w.taskSize+1)
	}
	w.inRound = nil
	return err
}

func (w *watcher) runTasks(r *round, tasks []*task) (err error) {
	if w.inotify == nil {
		w.inotify, err = w.node.instances.join(w)
		if err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(maxTasks)
	// Kubelet's rule changes set-ID files too. A chown clears those bits until the chmod restores
	// them, and a second task could read the mode in between, through another hard link.
	if r.job.target.Rule == perms.Kubelet {
		group.SetLimit(1)
	}
	for _, t := range tasks {
		group.Go(func() error { return t.run(r.ctx) })
	}
	return group.Wait()
}

// split divides a round's items among tasks, and keeps those of one directory together.
func (w *watcher) split(r *round) (tasks []*task) {
	byDir := map[*directory][]*item{}
	for _, it := range r.items {
		byDir[it.dir] = append(byDir[it.dir], it)
	}
	var grouped []*item
	for _, it := range r.items {
		grouped = append(grouped, byDir[it.dir]...)
		delete(byDir, it.dir)
	}
	evenShare := (len(grouped) + maxTasks - 1) / maxTasks
	for items := range slices.Chunk(grouped, max(w.taskSize, evenShare)) {
		tasks = append(tasks, &task{watcher: w, job: r.job, items: items})
	}
	return tasks
}
