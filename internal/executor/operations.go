//go:build linux

package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// flushPatience is how long an operation waits for its claim's record to be written. Then it goes on.
	flushPatience = 3 * time.Second
	// holdPatience is how long an undo waits for its hold to be written. Then it fails.
	holdPatience = 15 * time.Second
	// maxExamples is how many of its changes a preview keeps.
	maxExamples = 5
)

// atTop is a probe, or a fix of the top alone. Neither waits for a walk or for a Lease.
func (r *Run) atTop(ctx context.Context) error {
	r.leaseReleased()
	defer r.volume.leave()
	if err := r.lookUp(ctx); err != nil && r.op.Kind != scope.Probe {
		return err
	}
	release, err := r.volume.acquire(ctx, r.op.Routine)
	if err != nil {
		return err
	}
	defer release()
	defer r.storage.Close()
	if r.op.Kind == scope.Probe {
		return r.probe(ctx)
	}
	return r.pass(ctx, func(target perms.Target) (perms.Result, error) { return r.storage.FixTop(ctx, r.op.Kind, target) })
}

func (r *Run) walk(ctx context.Context) error {
	defer r.share.leave()
	// A walk that waits its turn must not keep other nodes out.
	release, err := r.share.acquire(ctx)
	if err != nil {
		return err
	}
	release()
	return r.underLease(ctx, func(ctx context.Context) error {
		if err := r.lookUp(ctx); err != nil {
			return err
		}
		err := r.pass(ctx, func(target perms.Target) (result perms.Result, err error) {
			result, r.result.JournalErr, err = r.storage.Walk(ctx, target, r.walkOptions(), r.op.IsUpkeep())
			return result, err
		})
		r.storage.Close()
		if err == nil { // Before the Lease is free, or the next node would find the work still owed.
			r.completed.Store(true)
			r.putOnRecord(ctx, r.op.Outcome(r.result, time.Now()))
		}
		return err
	})
}

func (r *Run) sample(ctx context.Context) error {
	r.leaseReleased()
	defer r.share.leave()
	release, err := r.share.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	defer r.storage.Close()
	if err := r.probe(ctx); err != nil {
		return err
	}
	found, err := r.storage.Sample(ctx, r.op.Target, perms.SampleOptions{Leave: r.op.Leave()})
	if err == nil && r.op.Matters(found.Wrong) {
		r.result.Wrong = found.Wrong
	}
	return err
}

func (r *Run) walkOptions() perms.Options {
	options := perms.Options{
		Workers: min(r.op.Via.Request.Settings.Workers, maxMovingCalls), Limiter: r.executor.pace, Acquire: r.share.acquire,
		Resume: r.op.Resume, Leave: r.op.Leave(), CreatorGroups: r.op.Via.Request.PrimaryGroups(),
	}
	if r.op.Kind == scope.Preview {
		options.DryRun = true
		options.BeforeChange = func(batch []perms.Change) error {
			r.result.Changes = append(r.result.Changes, batch[:min(len(batch), maxExamples-len(r.result.Changes))]...)
			return nil
		}
	}
	return options
}

// lookUp finds the scope's neighbours, if the operation asks for them.
func (r *Run) lookUp(ctx context.Context) error {
	if !r.op.ListsPods {
		return nil
	}
	r.askingAPI.Store(true)
	defer r.askingAPI.Store(false)
	request := r.op.Via.Request
	mounters, err := r.executor.Client.Mounters(ctx, request.Claim, request.Volume)
	found := &policy.Neighbours{Mounters: mounters}
	if err == nil && r.op.ListsVolumes {
		found.Bindings, err = r.executor.Client.VolumesWithHandle(ctx, request.Volume)
	}
	if err == nil && request.Settings.SelectsNamespaces() { // An override may pin those volumes.
		err = r.executor.Client.ReadNamespaces(ctx, found.Bindings)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", scope.ErrNoNeighbours, err)
	}
	r.result.Neighbours = found
	return nil
}

func (r *Run) flushRecord(ctx context.Context, patience time.Duration) error {
	r.askingAPI.Store(true)
	defer r.askingAPI.Store(false)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return r.executor.Records.Flush(ctx, r.op.Via.Request.Claim.UID)
}

// putOnRecord is for an operation that holds the Lease. Without the record a walk may
// be repeated, which is no reason to leave a pod denied.
func (r *Run) putOnRecord(ctx context.Context, changes []record.Change) {
	for _, change := range changes {
		r.executor.Records.Apply(r.op.Via.Request.Claim, change)
	}
	if len(changes) > 0 {
		_ = r.flushRecord(ctx, flushPatience)
	}
}

func (r *Run) probe(ctx context.Context) error {
	top, err := r.storage.Probe(ctx, r.op.Target)
	if err == nil {
		r.result.Top, r.result.Modified = &top, r.storage.Modified()
	}
	return err
}

// pass decides again, on the very directory that change will reach.
func (r *Run) pass(ctx context.Context, change func(perms.Target) (perms.Result, error)) (err error) {
	if err := r.probe(ctx); err != nil {
		return err
	}
	target, confirmed := r.op.Confirm(*r.result.Top, r.result.Neighbours)
	if !confirmed {
		return perms.ErrTopChanged
	}
	r.putOnRecord(ctx, r.op.Announce)
	if r.op.Kind.Walks() && !r.op.StillOwed(r.executor.Records.View(r.op.Via.Request.Claim.UID)) {
		return scope.ErrNeedless
	}
	r.writing.Store(true)
	began := time.Now()
	r.result.Pass, err = change(target)
	r.result.Took = time.Since(began)
	return err
}

var errNoHold = errors.New("nothing was undone, since the hold that keeps other nodes from fixing it again cannot be put on record")

func (r *Run) undo(ctx context.Context) error {
	request := r.op.Undo
	options := journal.UndoOptions{From: r.op.Turn.From, Until: r.op.Turn.Until, DropLater: r.op.Turn.LaterAreUndone}
	options.DryRun, options.Within = request.DryRun, request.Within(r.op.Via.Key)
	work := func(ctx context.Context) (err error) {
		defer r.storage.Close()
		r.putOnRecord(ctx, r.op.Announce)
		r.writing.Store(!request.DryRun)
		r.result.Undone, err = r.storage.Undo(ctx, options)
		return err
	}
	if !request.DryRun {
		if err := r.putHold(ctx); err != nil {
			return fmt.Errorf("%w: %w", errNoHold, err)
		}
		return r.underLease(ctx, work)
	}
	r.leaseReleased()
	options.OnRestore = func(change perms.Change) {
		select {
		case request.Restored <- change:
		case <-ctx.Done(): // A slow reader must not keep the volume from being unmounted.
		}
	}
	return work(ctx)
}

// putHold waits until an undo's hold is on record, if it has one.
func (r *Run) putHold(ctx context.Context) error {
	if r.op.Hold == nil {
		return nil
	}
	if err := r.flushRecord(ctx, holdPatience); err != nil {
		return err
	}
	holds := r.executor.Records.View(r.op.Via.Request.Claim.UID).Holds
	if !slices.ContainsFunc(holds, func(hold record.Hold) bool { return hold.SubPath == *r.op.Hold }) {
		return errors.New("the record has no room for it; switch the agent off for the claim instead")
	}
	return nil
}

// underLease runs work as the scope's only writer in the cluster, or returns scope.ErrNoLease.
func (r *Run) underLease(ctx context.Context, work func(context.Context) error) error {
	via := r.op.Via
	leased := cluster.LeaseScope{Name: "scope-" + via.Key.ID(), Volume: inventory.Key{Volume: via.Key.Volume}.ID(), SubPath: via.Key.SubPath}
	lease, err := r.executor.Leases.Take(ctx, leased, via.Request.Volume, r.op.LeaseHeld)
	if err != nil {
		return fmt.Errorf("%w: %w", scope.ErrNoLease, err)
	}
	return lease.Hold(ctx, r.heartbeats, r.leaseReleased, work)
}
