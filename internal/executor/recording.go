//go:build linux

package executor

import (
	"cmp"
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file puts a pass in the history. No change is made before it is in the journal, and the pass has its VolumeOwnershipPass.

// beginRecording is given the passes and the records as they were before the pass.
func (r *Run) beginRecording(earlier history.Passes, records record.Records) *history.Recording {
	request, plan, before := r.op.Via.Request, r.op.Plan, records.Of(r.op.Ref().SubPath)
	id := record.NewToken(r.executor.Node, r.op.Began) + " " + string(plan.Cause) // A rescan and a check may begin at one tick of the clock.
	pass := history.NewPass(r.op.Via.Key, request.Claim, request.Volume, id)
	pass.Cause, pass.Pod, pass.Values, pass.Group = plan.Cause, request.Pod.Name, plan.Values, &plan.Group
	pass.ChangesTop, pass.Resumes = !plan.TopFinished, r.op.Kind == Walk && before.InProgressFor(plan.Group)
	pass.Order = history.OrderAfter(records)
	if plan.Rescan != before.ObservedRescan {
		pass.Request = record.Name(plan.Rescan)
	}
	return r.executor.History.Begin(pass, earlier)
}

// changeRecorded is change for a pass over data.
func (r *Run) changeRecorded(ctx context.Context, recording *history.Recording, options perms.Options, pass func(perms.Options) (perms.Result, error)) {
	options.BeforeChange = func(batch []perms.Change) error {
		if err := recording.Append(batch); err != nil || recording.HasObject() {
			return err
		}
		return r.askAPI(ErrNoHistory, func() error { return recording.Create(ctx) })
	}
	r.change(ctx, func() (perms.Result, error) {
		result, err := pass(options)
		r.storage.Close() // Kubelet may be waiting to unmount.
		return result, cmp.Or(err, recording.Close())
	})
}

func (r *Run) endRecording(ctx context.Context, recording *history.Recording) {
	result := r.result.Pass
	outcome := history.Outcome{
		Result: string(r.result.Result()), Changed: result.Changed, AlreadyRight: result.AlreadyRight, Left: result.Left, Failed: result.Failed,
	}
	// After any other error an entry may be left halfway, and not be counted.
	countsAreExact := r.result.Err == nil || isAny(r.result.Err, perms.ErrRefused, perms.ErrIgnored)
	changedNothing := countsAreExact && result.Changed == 0 && result.Before.Attrs == result.After.Attrs
	defer r.watchdog.pause()()
	recording.End(ctx, outcome, changedNothing)
}
