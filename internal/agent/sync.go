//go:build linux

package agent

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// tracked is a scope's memory, and what runs for it.
type tracked struct {
	memory              scope.Memory
	atTop, below, check *run
	followed            map[types.UID]followed // By claim.
	// changedAt is as in scope.Facts, and probedAt is when the last probe began.
	changedAt, probedAt time.Time
	// probeWanted says that something has changed since that probe began.
	probeWanted bool
}

// slotFor returns the field that holds a running operation of that kind.
func (t *tracked) slotFor(kind executor.Kind) **run {
	switch {
	case kind.AtTop():
		return &t.atTop
	case kind == executor.Check:
		return &t.check
	default:
		return &t.below
	}
}

type run struct {
	*executor.Run
	stopped bool
	// counted is what the metrics have of its progress.
	counted perms.Counts
}

type followed struct {
	ref      record.Ref
	unfollow func()
}

// work syncs scopes until the queue is shut down. One worker is enough, since no sync blocks.
func (a *Agent) work(ctx context.Context) {
	for {
		key, shutDown := a.queue.Get()
		if shutDown {
			return
		}
		a.sync(ctx, key)
		a.queue.Done(key)
		a.lastSync.Store(new(time.Now()))
	}
}

// sync gathers a scope's facts, and carries out what package scope answers.
func (a *Agent) sync(ctx context.Context, key inventory.Key) {
	t := a.track(key)
	var out scope.Output
	t.memory, out = scope.Sync(a.facts(key, t), t.memory)

	if a.act(ctx, key, t, out.Action) {
		a.queue.Add(key)
	}
	a.maintainer.Set(key, out.Maintain)
	for _, edit := range out.Edits {
		a.records.Queue(edit.Ref, edit.Edit)
	}
	a.follow(key, t, out.Follow)
	if out.ResumeUndo != nil && ctx.Err() == nil {
		defer a.resumeUndo(ctx, key, *out.ResumeUndo) // It finds its mounts on the board.
	}
	if out.RereadMounts {
		a.inventory.MountsChanged()
	}
	if !out.Wake.IsZero() {
		a.queue.AddAfter(key, time.Until(out.Wake))
	}
	a.publish(key, out)
}

func (a *Agent) track(key inventory.Key) *tracked {
	if a.scopes[key] == nil {
		t := &tracked{followed: map[types.UID]followed{}}
		for _, m := range a.inventory.Mounts(key) {
			if before := a.scopes[m.RenamedFrom]; before != nil {
				t.memory = before.memory.Renamed()
			}
		}
		a.scopes[key] = t
	}
	return a.scopes[key]
}

func (a *Agent) facts(key inventory.Key, t *tracked) scope.Facts {
	f := scope.Facts{
		Node: a.Node, Namespace: a.Namespace, Settings: a.inventory.Settings(),
		Key: key, Mounts: a.inventory.Mounts(key), Departed: a.inventory.Departed(key), Stopping: a.inventory.Stopping(key),
		Records: map[types.UID]record.View{}, Repairs: a.maintainer.Repairs(key),
	}
	// The operations come before the records, which then show all that one which has ended put there.
	f.AtTop, t.atTop = a.collect(key, t.atTop, f.Mounts)
	f.Below, t.below = a.collect(key, t.below, f.Mounts)
	f.Check, t.check = a.collect(key, t.check, f.Mounts)
	for claim, record := range t.followed {
		f.Records[claim] = a.records.View(record.ref)
	}
	// The requests come last, so that any change which the other facts show has asked for its probe.
	asked := a.requests.take(key)
	if !asked.changedAt.IsZero() {
		t.changedAt, t.probeWanted = asked.changedAt, true
	}
	if t.probeWanted {
		f.Probe = scope.Prompt
	} else if t.probedAt.Before(asked.probeBefore) {
		f.Probe = scope.Routine
	}
	f.ChangedAt, f.Undo, f.Now = t.changedAt, asked.undo, time.Now()
	return f
}

// collect says how an operation stands. It also returns the run, or nil once that is no longer waited for.
func (a *Agent) collect(key inventory.Key, r *run, mounts []inventory.PodMount) (*scope.Running, *run) {
	if r == nil {
		return nil, nil
	}
	running := &scope.Running{Operation: r.Operation(), Report: r.Report(), Stopped: r.stopped}
	mounted := slices.ContainsFunc(mounts, func(m inventory.PodMount) bool { return m.Serial == running.Via.Serial })
	// A call that hangs in a mount which is gone must not hold up the scope's other mounts.
	if !running.Ended && running.Hung() && !mounted {
		r.Stop(scope.ErrPodGone)
		running.Ended, running.Err, running.Pass.Counts = true, scope.ErrPodGone, running.Progress.Counts
	}
	if running.Kind.IsPass() || running.Kind == executor.Check && running.Writing {
		counts := running.Progress.Counts
		if running.Ended {
			counts = running.Pass.Counts
		}
		a.Metrics.PassAdvanced(r.counted, counts)
		r.counted = counts
	}
	if !running.Ended {
		return running, r
	}
	if running.Kind == executor.Undo {
		a.requests.endUndo(key, running.Undo, running.Report)
	}
	return running, nil
}

// act starts or stops an operation, and reports whether the scope must be synced again. At the exit, nothing more is started.
func (a *Agent) act(ctx context.Context, key inventory.Key, t *tracked, action scope.Action) bool {
	if action.Stop != nil {
		r := *t.slotFor(action.Stop.Kind)
		r.Stop(action.Because)
		r.stopped = true
		return true
	}
	op := action.Start
	if op == nil || ctx.Err() != nil {
		return false
	}
	switch op.Kind {
	case executor.Undo:
		if stillWanted := a.requests.beginUndo(key, op.Undo); !stillWanted {
			return true
		}
	case executor.Probe:
		t.probedAt, t.probeWanted = op.Began, false
	default:
	}
	*t.slotFor(op.Kind) = &run{Run: a.executor.Start(ctx, op)}
	return true
}

// follow has the store follow the records that a scope now needs, in place of those that it did.
func (a *Agent) follow(key inventory.Key, t *tracked, wanted []record.Ref) {
	for _, ref := range wanted {
		if _, known := t.followed[ref.Claim.UID]; !known {
			t.followed[ref.Claim.UID] = followed{ref, a.records.Follow(ref, func() { a.probe(key) })}
			a.queue.Add(key) // It may be loaded already.
		}
	}
	for claim, old := range t.followed {
		if !slices.ContainsFunc(wanted, func(ref record.Ref) bool { return ref.Claim.UID == claim }) {
			old.unfollow()
			delete(t.followed, claim)
		}
	}
}

func (a *Agent) publish(key inventory.Key, out scope.Output) {
	if out.Forget {
		delete(a.scopes, key)
		a.board.Delete(key)
	} else {
		a.board.Set(key, out.Status)
	}
	a.gate.ReleaseReady()
	for _, end := range out.PassEnds {
		a.Metrics.Count(end)
		a.announcer.PassEnded(end)
	}
	a.announcer.States(key, out.Status)
}

// collectLastResults is for the exit, when ctx has ended: a pass that was just finishing still gets its Event.
func (a *Agent) collectLastResults(ctx context.Context) {
	moment, cancel := context.WithTimeout(context.WithoutCancel(ctx), 50*time.Millisecond)
	defer cancel()
	for key, t := range a.scopes {
		running := slices.DeleteFunc([]*run{t.atTop, t.below, t.check}, func(r *run) bool { return r == nil })
		for _, r := range running {
			select {
			case <-r.Done():
			case <-moment.Done():
			}
		}
		if len(running) > 0 {
			a.sync(ctx, key)
		}
	}
}
