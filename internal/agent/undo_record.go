//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// This file is what an undo says in the records of the storage's claims: its holds, and that it is not whole yet.

// endTimeout is how long an undo that was cancelled tries to say so.
const endTimeout = 30 * time.Second

// begin writes the holds, which stop the passes of every node, before the first change. An undo that can restore nothing writes nothing.
func (u *undoing) begin(ctx context.Context, groupsByDir map[string][]uint32) error {
	if u.request.DryRun || len(groupsByDir) == 0 {
		return nil
	}
	for i := range u.claims {
		claim := &u.claims[i]
		if u.needsHold(claim.Request) {
			claim.holds = u.holdsFor(claim, groupsByDir)
			u.request.Held = append(u.request.Held, history.ClaimOf(claim.Claim))
		}
		root, err := u.agent.records.Update(ctx, record.Ref{Claim: claim.Claim}, record.PutHolds(claim.holds...), u.noteUndo(""))
		if err != nil && !errors.Is(err, cluster.ErrClaimGone) {
			return err
		}
		if err == nil && slices.ContainsFunc(claim.holds, func(h record.Hold) bool { return root.HoldOn(h.SubPath) == nil }) {
			return fmt.Errorf("claim %s has reached the limit of %d holds; undo it whole", claim.Claim.Name, record.MaxHolds)
		}
	}
	return u.updateRecords(ctx, u.noteUndo(""))
}

func (u *undoing) noteUndo(shortfall string) record.Edit {
	return record.NoteUndo(record.IncompleteUndo{Dir: record.DirOf(u.request.SubPath), Node: u.agent.Node, Shortfall: shortfall})
}

// dirsToHold returns the directories that the undo may restore, with the groups that they were given.
// A pass that is still running may have its journal copied when the hold has stopped it.
func (u *undoing) dirsToHold(steps []history.Step) map[string][]uint32 {
	groupsByDir := map[string][]uint32{}
	for _, step := range steps {
		runsOnAnotherNode := step.Obstacle == history.NeedsNode && step.Ended.IsZero()
		if step.Obstacle != history.NoObstacle && !runsOnAnotherNode {
			continue
		}
		dir := record.Inner(step.Path(), u.request.SubPath)
		groupsByDir[dir] = append(groupsByDir[dir], u.groupsOf(step.Pass)...)
	}
	if len(groupsByDir) > record.MaxHolds/2 {
		return map[string][]uint32{u.request.SubPath: slices.Concat(slices.Collect(maps.Values(groupsByDir))...)}
	}
	return groupsByDir
}

// groupsOf returns the groups whose pods do not end a hold: the pass's, and those of the pods that are here now.
func (u *undoing) groupsOf(pass history.Pass) (groups []uint32) {
	own := u.claims[0].records.Of(pass.SubPath)
	switch {
	case pass.Group != nil:
		groups = append(groups, *pass.Group)
	case own.InProgress != nil:
		groups = append(groups, own.InProgress.Group)
	case own.Completed != nil:
		groups = append(groups, own.Completed.Group)
	}
	key := u.mounts[0].Key
	key.SubPath = pass.Path()
	for _, m := range u.agent.board.Get(key).Mounts {
		if m.Group != nil && !m.Request.Pod.Helper {
			groups = append(groups, *m.Group)
		}
	}
	return groups
}

// needsHold is false where the agent is switched off for the claim, or in Audit mode.
func (u *undoing) needsHold(request policy.Request) bool {
	request.SubPath = u.request.SubPath
	return policy.Decide(request, nil).State != policy.Disabled && request.Mode() != config.ModeAudit
}

func (u *undoing) holdsFor(claim *undoneClaim, groupsByDir map[string][]uint32) (holds []record.Hold) {
	root, now := claim.records.Of(""), metav1.Now()
	for _, dir := range slices.Sorted(maps.Keys(groupsByDir)) {
		groups := groupsByDir[dir]
		if earlier := root.HoldOn(record.Name(dir)); earlier != nil {
			if u.resumed { // A new hold would copy the annotation rescan, and so ignore one that was requested meanwhile.
				continue
			}
			groups = slices.Concat(groups, earlier.Groups)
		}
		holds = append(holds, executor.HoldFor(claim.Request, dir, groups, now))
	}
	return holds
}

// isOnRecord reports whether an earlier undo of the same directory, or of one inside it, was not whole.
func (u *undoing) isOnRecord() bool {
	return slices.ContainsFunc(u.claims[0].records.Of("").IncompleteUndos, func(earlier record.IncompleteUndo) bool { return u.covers(earlier.SubPath) })
}

func (u *undoing) covers(subPath string) bool {
	return record.Within(subPath, record.Name(u.request.SubPath))
}

// isHeld reports whether the claim that was named has a hold when the undo has ended.
func (u *undoing) isHeld(changed bool) bool {
	own := u.claims[0]
	isInUndo := func(hold record.Hold) bool { return record.Overlap(hold.SubPath, record.Name(u.request.SubPath)) }
	return changed && len(own.holds) > 0 || slices.ContainsFunc(own.records.Of("").Holds, isInUndo)
}

// end says what the undo has left, if anything. One that has changed nothing leaves the records as it found them.
func (u *undoing) end(ctx context.Context, changed bool, shortfall string) error {
	if u.request.DryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	var errs []error
	for _, claim := range u.claims {
		before := claim.records.Of("")
		isNew := func(hold record.Hold) bool {
			return before.HoldOn(hold.SubPath) == nil && slices.ContainsFunc(claim.holds, func(h record.Hold) bool { return h.SubPath == hold.SubPath })
		}
		if !changed && len(claim.holds) > 0 {
			errs = append(errs, u.agent.records.ReleaseEach(ctx, record.Ref{Claim: claim.Claim}, isNew))
		}
	}
	edit := record.DropUndos(u.covers)
	if shortfall != "" && (changed || u.isOnRecord()) {
		edit = u.noteUndo(shortfall)
	}
	if err := errors.Join(append(errs, u.updateRecords(ctx, edit))...); err != nil {
		return fmt.Errorf("the undo's end cannot be put on record: %w", err)
	}
	_ = os.Remove(u.markerPath())
	return nil
}

// updateRecords edits the record of each scope in the undo, and last the whole volume's, by which an undo is resumed.
func (u *undoing) updateRecords(ctx context.Context, edit record.Edit) error {
	for _, claim := range u.claims {
		for _, status := range slices.Backward(claim.records) {
			if status.SubPath != "" && !u.covers(status.SubPath) {
				continue
			}
			_, err := u.agent.records.Update(ctx, record.Ref{Claim: claim.Claim, SubPath: status.SubPath}, edit)
			if err != nil && !errors.Is(err, cluster.ErrClaimGone) {
				return err
			}
		}
	}
	return nil
}
