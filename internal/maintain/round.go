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
	// maxRound bounds a round's repairs, and maxSurveys its directories of each kind.
	maxRound, maxSurveys = 512, 32
	// maxTasks run at a time, each with one call in flight.
	maxTasks = 8
	// gather is the least time between two rounds of repairs, unless the first was full.
	gather = 100 * time.Millisecond
	// fastTask is how many hints are worth a way down of their own, where the storage is fast.
	fastTask = 16
)

// round is the hints that were due at one moment. No descriptor outlasts it.
type round struct {
	*watcher
	job *job
	// untilNewJob ends when the job is replaced, as it is when a pod ends.
	untilNewJob context.Context
	hints       []*hint
	interrupted bool
}

// nextRound takes the hints that are due, or says when some will be.
func (w *watcher) nextRound(ctx context.Context) (_ *round, wakeAt time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.inRound = nil
	if w.job.onlyWatches() {
		return nil, time.Time{}
	}
	w.prepare(now)

	r := &round{watcher: w, job: w.job}
	wakeAt = earlier(w.nextRefresh, w.topProbe)
	for a, limit := range [actions]int{repair: maxRound, adopt: maxSurveys, survey: maxSurveys} {
		wakeAt = earlier(wakeAt, r.take(action(a), limit, now))
	}
	if w.sleepsUntil = wakeAt; len(r.hints) == 0 {
		return nil, wakeAt
	}
	w.endRound()
	w.inRound = make(map[hintKey]*hint, len(r.hints))
	for _, h := range r.hints {
		w.inRound[h.hintKey] = h
	}
	r.untilNewJob, w.endRound = context.WithCancel(ctx)
	return r, time.Time{}
}

// A zero time is never due, and later than any other.
func isDue(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// prepare does what has come due since the last round.
func (w *watcher) prepare(now time.Time) {
	if isDue(w.topProbe, now) {
		w.topProbe, w.topProbed = time.Time{}, now
		w.TopChanged(w.key)
	}
	if w.tree.top == nil || w.tree.top.dropped {
		w.tree.top, w.nextRefresh = &directory{}, now
	}
	if isDue(w.nextRefresh, now) {
		w.refreshed, w.nextRefresh, w.tried = now, time.Time{}, nil
		w.hint(hintKey{w.tree.top, "", survey}, now)
	}
	if !w.settled && w.backlog.first(survey) == nil {
		w.settled = true
		w.ledger.changed()
	}
	if lacking := min(maxSurveys, len(w.backlog.queues[adopt])) - w.tree.quota.room() - len(w.tree.retired); lacking > 0 {
		w.short = true
		w.tree.evict(lacking, now.Add(-w.limits.quiet))
	}
	perSecond := w.limits.entriesPerSecond
	if asked := w.job.maxEntriesPerSecond; asked > 0 {
		perSecond = min(perSecond, asked)
	}
	w.entries.SetLimitAt(now, rate.Limit(perSecond))
	w.entries.SetBurstAt(now, perSecond)
}

// take moves the due hints of one kind into the round, and returns when the next can be taken.
func (r *round) take(a action, limit int, now time.Time) time.Time {
	limiter := r.entries
	if a == survey {
		limiter = r.surveys
	}
	if a != repair && r.backlog.crowded() {
		return now.Add(r.limits.quiet)
	}
	// Repairs gather, since those of one round share the way down.
	if a == repair && r.backlog.first(a) != nil && now.Before(r.nextRepairs) {
		return r.nextRepairs
	}
	for taken := 0; taken < limit; {
		switch h := r.backlog.first(a); {
		case h == nil:
			return time.Time{}
		case h.dir.dropped, h.state == refused && !h.due.After(now):
			r.backlog.remove(h.hintKey)
		case h.due.After(now):
			return h.due
		case a == repair && r.inUse(h, now):
			r.backlog.move(h, r.giveWay(h, now))
		case !limiter.AllowN(now, 1):
			return now.Add(roundPause)
		default:
			r.backlog.remove(h.hintKey)
			r.hints = append(r.hints, h)
			if taken++; a == repair && taken < limit {
				r.nextRepairs = now.Add(gather)
			} else if a == repair {
				r.nextRepairs = now
			}
		}
	}
	return now
}

// run returns an error only if nothing in the scope can be repaired for now.
func (r *round) run() error {
	ctx := r.untilNewJob
	tasks := r.split()
	err := r.joinNotifier()
	if err == nil {
		var group errgroup.Group
		group.SetLimit(maxTasks)
		// That rule changes set-ID files, and a task could meet one under another name between its chown and its chmod.
		if r.job.target.Rule == perms.Kubelet {
			group.SetLimit(1)
		}
		for _, t := range tasks {
			group.Go(func() error { return t.run(ctx) })
		}
		err = group.Wait()
	}
	if errors.Is(err, perms.ErrTopChanged) {
		r.TopChanged(r.key)
	}
	r.interrupted = ctx.Err() != nil

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range tasks {
		for _, h := range t.hints {
			r.putBack(h, h.due)
			r.nextRepairs = time.Time{}
		}
	}
	if slices.ContainsFunc(tasks, func(t *task) bool { return t.late }) {
		r.taskSize = max(1, r.taskSize/2)
	} else {
		r.taskSize = min(fastTask, r.taskSize+1)
	}
	r.inRound = nil
	return err
}

// joinNotifier gets the watcher its inotify instance, unless it has one.
func (r *round) joinNotifier() (err error) {
	if r.notifier == nil {
		r.notifier, err = r.notifiers.join(r.watcher)
	}
	return err
}

// split makes tasks of the hints, and keeps those of one directory together.
func (r *round) split() (tasks []*task) {
	byDir := map[*directory][]*hint{}
	for _, h := range r.hints {
		byDir[h.dir] = append(byDir[h.dir], h)
	}
	var grouped []*hint
	for _, h := range r.hints {
		grouped = append(grouped, byDir[h.dir]...)
		delete(byDir, h.dir)
	}
	for hints := range slices.Chunk(grouped, max(r.taskSize, (len(grouped)+maxTasks-1)/maxTasks)) {
		tasks = append(tasks, &task{round: r, hints: hints})
	}
	return tasks
}

// putBack has a hint wait again, unless a newer one has taken its place.
func (w *watcher) putBack(h *hint, due time.Time) {
	if h.dir.dropped || w.backlog.byKey[h.hintKey] != nil {
		return
	}
	if again := w.hint(h.hintKey, due); again != nil {
		again.tries, again.state, again.movedHere, again.use = h.tries, h.state, h.movedHere, h.use
	}
}
