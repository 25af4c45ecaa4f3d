//go:build linux

package executor

import (
	"context"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// atTop is a probe, or a fix of the top alone. Neither waits for a walk or for a Lease.
func (r *Run) atTop(ctx context.Context) error {
	r.leaseReleased()
	defer r.volume.leave()
	if r.op.Kind == FixEmpty {
		if err := r.listOtherUsers(ctx); err != nil {
			return err
		}
	}
	release, err := r.volume.acquire(ctx, r.op.Routine)
	if err != nil {
		return err
	}
	defer release()
	defer r.storage.Close()
	if r.op.Kind == Probe {
		return r.probe(ctx)
	}
	target, err := r.confirm(ctx)
	if err != nil {
		return err
	}
	r.change(ctx, func() (perms.Result, error) { return r.storage.FixTop(ctx, r.op.Kind, target) })
	if r.op.Kind == FixEmpty {
		r.recordEmptyPass()
	}
	return r.result.Err
}

// recordEmptyPass queues the record's edits after the fix of an empty scope. The pod does not wait for them to be written.
func (r *Run) recordEmptyPass() {
	records, ref := r.executor.Records, r.op.Ref()
	progress := r.op.Plan.Progress(record.Status{Stale: records.View(ref).Stale}, r.executor.Node, r.op.Began)
	records.Queue(ref, record.EndEmpty(r.result.outcome(r.op, progress, time.Now())))
	if change := r.result.Pass.TopChange; change != nil && ref.SubPath == "" {
		records.Queue(ref, record.NoteEmptyTop(r.executor.Node, r.op.Began, *change))
	}
	if r.result.Err == nil && r.result.Pass.After.HoldsData { // Entries came between the probe and the change.
		records.Queue(ref, record.MarkStale(record.Stale{Token: record.NewToken(r.executor.Node, r.op.Began), Cause: record.CauseStale}))
	}
}

func (r *Run) probe(ctx context.Context) error {
	top, err := r.storage.Probe(ctx, r.op.Target)
	if err == nil {
		r.result.Top, r.result.Modified = &top, r.storage.Modified()
	}
	return err
}

// listOtherUsers finds the scope's other pods and volumes, as far as the pass can take anything from them.
func (r *Run) listOtherUsers(ctx context.Context) error {
	request, client := r.op.Via.Request, r.executor.Client
	if !policy.NeedsPods(r.op.Top, r.op.Target) {
		return nil
	}
	return r.askAPI(ErrNoOtherUsers, func() (err error) {
		var found policy.OtherUsers
		found.Consumers, err = client.Consumers(ctx, request.Claim, request.Volume)
		if err != nil {
			return err
		}
		if policy.NeedsVolumes(r.op.Top, policy.Decide(request, &r.op.Top)) {
			found.Bindings, err = client.VolumesWithHandle(ctx, request.Volume)
			if err != nil {
				return err
			}
		}
		if request.Settings.SelectsNamespaces() { // An override may pin those volumes.
			if err := client.ReadNamespaces(ctx, found.Bindings); err != nil {
				return err
			}
		}
		r.result.OtherUsers = &found
		return nil
	})
}

// decide asks the decision table again, with the other users that were listed.
func (r *Run) decide(top *policy.Observation) policy.Decision {
	request := r.op.Via.Request
	request.OtherUsers = r.result.OtherUsers
	return policy.Decide(request, top)
}

// confirm decides on a pass again, on the very directory that it will change: another node
// may have been quicker. It returns the target to fix the tree for.
func (r *Run) confirm(ctx context.Context) (perms.Target, error) {
	if err := r.probe(ctx); err != nil {
		return perms.Target{}, err
	}
	top := r.result.Top
	decision := r.decide(top)
	hasGroup := top.GID == r.op.Target.Group
	knowsPods := r.result.OtherUsers != nil || !policy.NeedsPods(*top, decision.Target)
	suits := knowsPods
	switch r.op.Kind {
	case FixEmpty:
		suits = knowsPods && !top.HoldsData
	case RestoreTop:
		suits = hasGroup && !decision.Target.Owner.Takes(top.UID)
	case OpenTop:
		suits = hasGroup && !top.OpenTo(top.GID)
	case Walk: // A rescan may resume another's checkpoint, and leaves the last pass on record as completed.
		suits = knowsPods && (!r.op.Plan.TopFinished || top.Finished(decision.Target))
	default:
	}
	if !suits || !r.op.Kind.AllowedIn(decision.State) {
		return perms.Target{}, ErrOutdated
	}
	return decision.Target, nil
}

// change makes the pass itself, and notes its result and its error.
func (r *Run) change(ctx context.Context, pass func() (perms.Result, error)) {
	r.writing.Store(true)
	began := time.Now()
	r.result.Pass, r.result.Err = pass()
	r.result.Took = time.Since(began)
	if r.result.Err != nil && ctx.Err() != nil {
		r.result.Err = context.Cause(ctx)
	}
}
