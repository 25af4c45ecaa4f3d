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

// followUndos is for before a pass. A claim that has come since an undo gets its hold, and the error is
// ErrOutdated. If this claim's hold has been ended, as by a rescan, the other claims' holds end too.
func (r *Run) followUndos(ctx context.Context, root record.Status, passes history.Passes) error {
	own, gotHold := history.ClaimOf(r.op.Via.Request.Claim), false
	for _, pass := range passes {
		isOnPass := func(hold record.Hold) bool { return record.Overlap(hold.SubPath, pass.SubPath) }
		var err error
		switch held := pass.Undo.Held; {
		case len(held) == 0:
		case !slices.Contains(held, own):
			gotHold, err = true, r.joinHold(ctx, pass, own)
		case !slices.ContainsFunc(root.Holds, isOnPass):
			err = r.endHolds(ctx, pass, own, isOnPass)
		}
		if err != nil {
			return err
		}
	}
	if gotHold {
		return ErrOutdated
	}
	return nil
}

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
	err := r.askRecords(func() error {
		_, err := r.executor.Records.Update(ctx, r.op.Ref().Root(), edits...)
		return err
	})
	if err != nil {
		return err
	}
	return r.askHistory(func() error {
		return r.executor.History.Update(ctx, pass, func(s *history.Status) { s.Undo.Held = append(slices.Clip(s.Undo.Held), own) })
	})
}

func (r *Run) endHolds(ctx context.Context, pass history.Pass, own history.Claim, isOnPass func(record.Hold) bool) error {
	for _, claim := range pass.Undo.Held {
		if claim == own {
			continue
		}
		if err := r.askRecords(func() error { return r.executor.Records.ReleaseEach(ctx, claim.Ref(), isOnPass) }); err != nil {
			return err
		}
	}
	return r.askHistory(func() error {
		return r.executor.History.Update(ctx, pass, func(s *history.Status) { s.Undo.Held = nil })
	})
}
