//go:build linux

package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// UndoRequest asks for the passes over a claim to be taken back.
type UndoRequest struct {
	Namespace, Claim string
	// SubPath, if set, limits the undo to that directory of the volume.
	SubPath string
	DryRun  bool
	// Claims are all that lead to the same storage, and Held those of them that have got a hold.
	Claims, Held []history.Claim
	// Restored gets each entry that a dry run would restore.
	Restored chan<- perms.Change
	// LeaseHeld is the answer to the last try for the Lease.
	LeaseHeld *cluster.HeldError
}

// Reaches reports whether the undo can go through a mount.
func (u *UndoRequest) Reaches(m inventory.PodMount) bool {
	if m.Unresolved != nil || m.ReadOnly {
		return false
	}
	claim := m.Request.Claim
	return claim.Namespace == u.Namespace && claim.Name == u.Claim && record.Overlap(m.Key.SubPath, u.SubPath)
}

// NotMounted is the error for an undo that no mount on the node reaches.
func (u *UndoRequest) NotMounted(node string) error {
	return fmt.Errorf("no running pod on node %s mounts claim %s/%s writable: start one there, and try again", node, u.Namespace, u.Claim)
}

// undo takes back the passes that lie in the mount's scope, as far as it is their turn and their journals can be had here.
func (r *Run) undo(ctx context.Context) error {
	if r.op.Undo.DryRun {
		return r.previewUndo(ctx)
	}
	return r.underLease(ctx, r.undoUnderLease)
}

// previewUndo sends each entry that an undo would restore to the request's channel.
func (r *Run) previewUndo(ctx context.Context) error {
	r.leaseReleased()
	defer r.storage.Close()
	passes, err := r.passesToUndo(ctx)
	if err != nil || len(passes) == 0 {
		return err
	}
	// One call, in which an entry is followed from one pass to the next.
	var records []perms.Record
	for _, pass := range slices.Backward(passes) {
		source, err := r.executor.History.Open(ctx, pass, r.op.Via.Key.SubPath)
		if err != nil {
			return err
		}
		defer source.Close()
		r.result.Undone.Lacks(source.Gap)
		records = append(records, source.Records...)
	}
	options := r.undoOptions()
	options.OnRestore = func(change perms.Change) {
		select {
		case r.op.Undo.Restored <- change:
		case <-ctx.Done(): // A slow reader must not keep the volume from being unmounted.
		}
	}
	r.result.Undone.UndoResult, err = r.restore(ctx, records, options)
	return err
}

// restore is Storage.Undo for journals that are known to be of this volume. If none of their entries is here,
// Storage.Undo takes them for another volume's. Unless they have changed the top, which would still be
// here, the entries were simply all deleted, as when a workspace is cleaned after a rescan.
func (r *Run) restore(ctx context.Context, records []perms.Record, options perms.UndoOptions) (perms.UndoResult, error) {
	result, err := r.storage.Undo(ctx, records, options)
	if !errors.Is(err, perms.ErrOtherTree) || slices.ContainsFunc(records, func(record perms.Record) bool { return len(record.Top) > 0 }) {
		return result, err
	}
	result = perms.UndoResult{Passes: len(records)}
	for _, record := range records {
		result.Left += record.Count
	}
	result.LeftBy = map[perms.UndoCause]int64{perms.UndoGone: result.Left}
	return result, nil
}

// undoneDir is the directory of the volume that the undo restores through this mount.
func (op *Operation) undoneDir() string { return record.Inner(op.Via.Key.SubPath, op.Undo.SubPath) }

func (r *Run) undoOptions() perms.UndoOptions {
	return perms.UndoOptions{
		DryRun: r.op.Undo.DryRun, Within: record.Relative(r.op.undoneDir(), r.op.Via.Key.SubPath),
		ActAsOwner: policy.TargetFor(r.op.Via.Request, nil).ActAsOwner,
	}
}

// passesToUndo returns the passes that can be undone through this mount now, newest first.
func (r *Run) passesToUndo(ctx context.Context) (ready history.Passes, err error) {
	key, keeper := r.op.Via.Key, r.executor.History
	site := history.Site{Node: r.executor.Node, Mounts: []string{key.SubPath}}
	var passes history.Passes
	err = r.askAPI(ErrNoHistory, func() (err error) {
		if passes, err = keeper.Overlapping(ctx, key); err == nil {
			site.GoneNodes, err = keeper.GoneNodes(ctx, passes)
		}
		return err
	})
	for _, step := range passes.Plan(r.op.undoneDir(), site) {
		if step.Obstacle == history.NoObstacle {
			ready = append(ready, step.Pass)
		}
	}
	return ready, err
}

func (r *Run) undoUnderLease(ctx context.Context) error {
	defer r.storage.Close()
	passes, err := r.passesToUndo(ctx)
	if err != nil || len(passes) == 0 {
		return err
	}
	announce := sync.OnceValue(func() error { return r.announceUndo(ctx, passes) })
	var failed []string // The scopes of passes that are still to be undone. The older ones there must wait.
	var errs []error
	for _, pass := range passes {
		if slices.ContainsFunc(failed, func(newer string) bool { return record.Overlap(newer, pass.Path()) }) {
			failed = append(failed, pass.Path())
			continue
		}
		done, err := r.undoPass(ctx, pass, announce)
		if ctx.Err() != nil || isAny(err, ErrNoHistory, ErrNoRecord) {
			return err
		}
		errs = append(errs, err)
		if !done {
			failed = append(failed, pass.Path())
		}
	}
	if restoredNothing := r.writing.Load() && r.result.Undone.Passes == 0 && len(failed) == len(passes); restoredNothing {
		// Its holds are taken back, as after a misspelt subPath, so no later claim may join them.
		asBeforeThisUndo := func(pass history.Pass) []history.Claim { return pass.Undo.Held }
		errs = append(errs, r.noteHeld(ctx, passes, asBeforeThisUndo))
	}
	return errors.Join(errs...)
}

// announceUndo comes just before the first change, so that an undo on a stale mount, or of a damaged journal, leaves no trace.
// The passes get their list of held claims now: a rescan through one claim must also end an undo that was killed on another.
func (r *Run) announceUndo(ctx context.Context, passes history.Passes) error {
	if err := r.askAPI(ErrNoRecord, func() error { return r.forgetPasses(ctx, passes) }); err != nil {
		return err
	}
	return r.noteHeld(ctx, passes, func(history.Pass) []history.Claim { return r.op.Undo.Held })
}

// noteHeld sets the list of held claims in those passes that did not have this undo's list already.
func (r *Run) noteHeld(ctx context.Context, passes history.Passes, heldFor func(history.Pass) []history.Claim) error {
	return r.askAPI(ErrNoHistory, func() error {
		for _, pass := range passes {
			if slices.Equal(pass.Undo.Held, r.op.Undo.Held) {
				continue
			}
			if err := r.executor.History.Update(ctx, pass, func(s *history.Status) { s.Undo.Held = heldFor(pass) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// forgetPasses tells the records of the scopes that the undo restores, for each claim.
func (r *Run) forgetPasses(ctx context.Context, passes history.Passes) error {
	store, dir := r.executor.Records, r.op.undoneDir()
	for _, claim := range r.op.Undo.Claims {
		ref := record.RefOf(claim.Ref().Claim, dir)
		records, err := store.Overlapping(ctx, ref)
		if err != nil {
			return err
		}
		records = slices.DeleteFunc(records, func(s record.Status) bool {
			isRestored := func(p history.Pass) bool { return record.Within(s.SubPath, record.Name(record.Inner(p.Path(), dir))) }
			return !slices.ContainsFunc(passes, isRestored)
		})
		if err := store.UpdateEach(ctx, ref.Claim, records, func(record.Status) record.Edit { return record.ForgetPasses() }); err != nil {
			return err
		}
	}
	return nil
}

// undoPass takes one pass back, and reports whether it is now marked as undone. It is not if any entry has failed, so that the next undo tries again.
func (r *Run) undoPass(ctx context.Context, pass history.Pass, announce func() error) (done bool, err error) {
	keeper := r.executor.History
	resume := r.watchdog.pause() // A large journal takes a while to open, through no fault of the volume.
	source, err := keeper.Open(ctx, pass, r.op.Via.Key.SubPath)
	resume()
	if err != nil {
		return false, err
	}
	defer source.Close()
	undone := history.Undone{Dir: r.op.undoneDir(), Shortfall: source.Gap, Held: r.op.Undo.Held}
	top, err := r.storage.Probe(ctx, perms.Target{})
	if err != nil {
		return false, err
	}
	hasNoKnownLength := pass.Journal.Legacy != nil
	if hasNoKnownLength && pass.Path() == r.op.Via.Key.SubPath && source.EndsBeforeItsPass(top.Attrs) {
		undone.Shortfall = journal.CutOff
	}
	if err := announce(); err != nil {
		return false, err
	}

	r.writing.Store(true)
	result, err := r.restore(ctx, source.Records, r.undoOptions())
	r.result.Undone.Add(result)
	r.result.Undone.Unended += source.Unended()
	r.result.Undone.Lacks(undone.Shortfall)
	if err != nil {
		return false, fmt.Errorf("pass %s: %w", pass.Name, err)
	}
	if result.Failed > 0 {
		return false, nil
	}
	if count := journal.NotWhole(result); count > 0 && undone.Shortfall == "" {
		undone.Shortfall = fmt.Sprintf("%d of its entries lack their old privileges, owner or group", count)
	}
	err = r.askAPI(ErrNoHistory, func() error { return keeper.MarkUndone(ctx, pass, source, undone) })
	return err == nil, err
}
