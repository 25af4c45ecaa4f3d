//go:build linux

package executor

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// An undo puts a hold in the record of each claim of the storage. This file keeps
// those holds alike afterwards, by the list of claims in each pass that was undone.

// HoldFor returns the hold of a subPath for a claim as it is annotated now.
func HoldFor(request policy.Request, subPath string, groups []uint32, at metav1.Time) record.Hold {
	annotated := request.AnnotatedFor(subPath)
	return record.Hold{
		SubPath: record.Name(subPath), Groups: slices.Compact(slices.Sorted(slices.Values(groups))),
		Pin: annotated.Group, Owner: annotated.Owner, Rescan: annotated.Rescan, At: new(at.Rfc3339Copy()),
	}
}

// syncHolds comes before a pass, and returns the earlier passes over its scope. A claim that was made after
// an undo of its storage gets that undo's hold, and the error is then ErrOutdated. If this claim's hold has
// been ended, as by a rescan, the other claims' holds end too.
func (r *Run) syncHolds(ctx context.Context, records record.Records) (passes history.Passes, err error) {
	err = r.askAPI(ErrNoHistory, func() (err error) {
		passes, err = r.executor.History.Overlapping(ctx, r.op.Via.Key)
		return err
	})
	if err != nil {
		return nil, err
	}
	own, gotHold := history.ClaimOf(r.op.Via.Request.Claim), false
	for _, pass := range passes {
		isOnPass := func(hold record.Hold) bool { return record.Overlap(hold.SubPath, pass.SubPath) }
		switch held := pass.Undo.Held; {
		case len(held) == 0:
		case !slices.Contains(held, own):
			gotHold, err = true, r.joinHold(ctx, pass, own)
		case !slices.ContainsFunc(records.Of("").Holds, isOnPass):
			err = r.endHolds(ctx, pass, own, isOnPass)
		}
		if err != nil {
			return nil, err
		}
	}
	if gotHold {
		return nil, ErrOutdated
	}
	return passes, nil
}

// joinHold gives a claim the hold of a pass that was undone, and lists the claim in that pass.
func (r *Run) joinHold(ctx context.Context, pass history.Pass, own history.Claim) error {
	var groups []uint32
	if pass.Group != nil {
		groups = append(groups, *pass.Group)
	}
	var edits []record.Edit
	for _, dir := range pass.UndoneDirs() {
		edits = append(edits, record.PutHolds(HoldFor(r.op.Via.Request, dir.Path(), groups, pass.Undo.At)))
	}
	if len(edits) == 0 { // The undo is still at work on the pass, or was killed there.
		incomplete := record.IncompleteUndo{Dir: pass.Dir, Node: r.executor.Node, Shortfall: "it had not ended when this claim came"}
		edits = append(edits, record.PutHolds(HoldFor(r.op.Via.Request, pass.Path(), groups, metav1.Now())), record.NoteUndo(incomplete))
	}
	// The new hold stops this very pass. Unless the claim is listed all the same, no other claim's rescan would end that hold.
	ctx, cancel := contextForEnd(ctx)
	defer cancel()
	if err := r.updateRecord(ctx, r.op.Ref().Root(), edits...); err != nil {
		return err
	}
	return r.askAPI(ErrNoHistory, func() error {
		return r.executor.History.Update(ctx, pass, func(s *history.Status) { s.Undo.Held = append(slices.Clip(s.Undo.Held), own) })
	})
}

// endHolds releases the holds that the undo of a pass has put on the storage's other claims.
func (r *Run) endHolds(ctx context.Context, pass history.Pass, own history.Claim, isOnPass func(record.Hold) bool) error {
	for _, claim := range pass.Undo.Held {
		if claim == own {
			continue
		}
		if err := r.askAPI(ErrNoRecord, func() error { return r.executor.Records.ReleaseEach(ctx, claim.Ref(), isOnPass) }); err != nil {
			return err
		}
	}
	return r.askAPI(ErrNoHistory, func() error {
		return r.executor.History.Update(ctx, pass, func(s *history.Status) { s.Undo.Held = nil })
	})
}
