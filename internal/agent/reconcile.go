//go:build linux

package agent

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// tracked is a scope's state, and its latest operation.
type tracked struct {
	state scope.State
	run   *executor.Run
}

// work reconciles until the queue is shut down. One worker is enough, since no reconcile blocks.
func (a *Agent) work(ctx context.Context) {
	for {
		key, shutDown := a.queue.Get()
		if shutDown {
			return
		}
		a.reconcile(ctx, key)
		a.queue.Done(key)
		a.lastReconcile.Store(new(time.Now()))
	}
}

// reconcile gathers a scope's inputs, and carries out what its state machine answers.
func (a *Agent) reconcile(ctx context.Context, key inventory.Key) {
	mounts := a.inventory.Mounts(key)
	t := a.track(key, mounts)
	followed := t.state.Following()

	var out scope.Output
	t.state, out = scope.Reconcile(t.state, a.input(key, mounts, t))

	for _, change := range out.Changes {
		a.records.Apply(change.Claim, change.Change)
	}
	a.operate(ctx, t, out)
	a.maintainer.Set(key, out.Maintain)
	a.follow(key, followed, t.state.Following())
	if out.RereadMounts {
		a.inventory.MountsChanged()
	}
	if !out.Wake.IsZero() {
		a.queue.AddAfter(key, time.Until(out.Wake))
	}
	a.publish(key, out)
}

func (a *Agent) input(key inventory.Key, mounts []inventory.PodMount, t *tracked) scope.Input {
	in := scope.Input{
		Jitter: rand.Float64(), Node: a.Node, Namespace: a.Namespace, Settings: a.inventory.Settings(),
		Key: key, Mounts: mounts, Records: map[types.UID]record.View{},
		ServedPods: a.served.of(key.ID()), RemembersStarts: a.served.inherited,
	}
	if t.run != nil { // First, so that the records show all that an operation which has ended put there.
		in.Report = t.run.Report()
	}
	for _, claim := range t.state.Following() {
		in.Records[claim.UID] = a.records.View(claim.UID)
	}
	in.Repairs = a.maintainer.Repairs(key)
	in.ProbeBefore, in.Undo = a.requests.of(key)
	in.Now = time.Now() // Last, so that no input is newer.
	return in
}

func (a *Agent) operate(ctx context.Context, t *tracked, out scope.Output) {
	if t.run != nil && out.Stop != nil {
		t.run.Stop(out.Stop)
	}
	// At the exit nothing more is started, and the last run's result must not pass for the next one's.
	if out.Start != nil || !out.Status.Phase.HasOperation() {
		t.run = nil
	}
	switch {
	case ctx.Err() != nil:
	case out.Start != nil:
		t.run = a.executor.Start(ctx, out.Start)
	case out.Beside != nil:
		t.run.StartBeside(out.Beside)
	}
}

// follow has the store follow the records that a scope now needs, in place of those that it did.
func (a *Agent) follow(key inventory.Key, before, now []*cluster.Claim) {
	if slices.EqualFunc(before, now, func(a, b *cluster.Claim) bool { return a.UID == b.UID }) {
		return
	}
	for _, claim := range now {
		a.records.Follow(claim)
	}
	for _, claim := range before {
		a.records.Unfollow(claim)
	}
	a.queue.Add(key) // One of them may be loaded already.
}

func (a *Agent) track(key inventory.Key, mounts []inventory.PodMount) *tracked {
	if a.scopes[key] == nil {
		t := &tracked{}
		for _, m := range mounts {
			if before := a.scopes[m.RenamedFrom]; before != nil {
				t.state = before.state.Renamed()
			}
		}
		a.scopes[key] = t
	}
	return a.scopes[key]
}

func (a *Agent) publish(key inventory.Key, out scope.Output) {
	if out.Forget {
		delete(a.scopes, key)
		a.board.Delete(key)
	} else {
		a.board.Set(key, out.Status)
	}
	a.Metrics.Count(out)
	if out.PassEnded != nil {
		a.announcer.PassEnded(out.PassEnded)
	}
	starting := a.inventory.Starting()
	a.announcer.States(key, out.Status)
	a.served.update(key.ID(), out.Status, starting)
	if out.UndoEnded != nil {
		a.requests.answerUndo(key, *out.UndoEnded)
	}
}

// collectLastResults is for the exit, when ctx has ended: a pass that was just
// finishing still gets its Event.
func (a *Agent) collectLastResults(ctx context.Context) {
	patience, cancel := context.WithTimeout(context.WithoutCancel(ctx), 50*time.Millisecond)
	defer cancel()
	for key, t := range a.scopes {
		if t.run == nil {
			continue
		}
		select {
		case <-t.run.Done():
		case <-patience.Done():
		}
		a.reconcile(ctx, key)
	}
}
