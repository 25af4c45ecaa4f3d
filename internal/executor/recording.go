//go:build linux

package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is a pass's way through the history: no change is made that is not in its journal and has no object.

func (r *Run) askHistory(requests func() error) error {
	if err := r.watchdog.askAPI(requests); err != nil {
		return fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	return nil
}

func (r *Run) readHistory(ctx context.Context) (passes history.Passes, err error) {
	err = r.askHistory(func() (err error) {
		passes, err = r.executor.History.Overlapping(ctx, r.op.Via.Key)
		return err
	})
	return passes, err
}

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
		return r.askHistory(func() error { return recording.Create(ctx) })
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
	countsAreExact := r.result.Err == nil || errors.Is(r.result.Err, perms.ErrRefused) || errors.Is(r.result.Err, perms.ErrIgnored)
	changedNothing := countsAreExact && result.Changed == 0 && result.Before.Attrs == result.After.Attrs
	_ = r.watchdog.askAPI(func() error {
		recording.End(ctx, outcome, changedNothing)
		return nil
	})
}
