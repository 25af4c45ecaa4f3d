//go:build linux

package executor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// UndoRequest asks for this node's passes over a scope to be taken back.
type UndoRequest struct {
	Namespace, Claim string
	// SubPath, if set, limits the undo to that directory of the volume.
	SubPath string
	DryRun  bool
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

// Restores returns the directory of the volume that the undo restores in a scope: the inner of the two.
func (u *UndoRequest) Restores(key inventory.Key) string {
	if record.Within(key.SubPath, u.SubPath) {
		return key.SubPath
	}
	return u.SubPath
}

// NotMounted is the error for an undo that no mount on the node reaches.
func (u *UndoRequest) NotMounted(node string) error {
	return fmt.Errorf("no running pod on node %s mounts claim %s/%s writable: start one there, and try again", node, u.Namespace, u.Claim)
}

func (r *Run) undo(ctx context.Context) error {
	request, key := r.op.Undo, r.op.Via.Key
	var options journal.UndoOptions
	options.DryRun = request.DryRun
	options.Within = strings.TrimPrefix(strings.TrimPrefix(request.Restores(key), key.SubPath), "/")
	if !request.DryRun {
		return r.underLease(ctx, func(ctx context.Context) error { return r.undoUnderLease(ctx, options) })
	}
	r.leaseReleased()
	defer r.storage.Close()
	options.OnRestore = func(change perms.Change) {
		select {
		case request.Restored <- change:
		case <-ctx.Done(): // A slow reader must not keep the volume from being unmounted.
		}
	}
	var err error
	r.result.Undone, err = r.storage.Undo(ctx, options)
	return err
}

// undoUnderLease takes back the passes of the node's newest entry among the journals, and strikes that off.
func (r *Run) undoUnderLease(ctx context.Context, options journal.UndoOptions) error {
	defer r.storage.Close()
	store, ref, restored := r.executor.Records, r.op.Ref(), record.Name(r.op.Undo.Restores(r.op.Via.Key))
	records, err := r.readRecords(ctx)
	if err != nil {
		return err
	}
	journals := records.Journals()
	turn := journals.NextTurn(record.Journal{Node: r.executor.Node, SubPath: ref.SubPath}, restored)
	options.From, options.Until, options.DropLater = turn.From, turn.Until, turn.LaterAreUndone

	inside := slices.DeleteFunc(slices.Clone(records), func(s record.Status) bool { return !record.Within(s.SubPath, restored) })
	err = r.askRecords(func() error {
		return store.UpdateEach(ctx, ref.Claim, inside, func(record.Status) record.Edit { return record.BeginUndo() })
	})
	if err != nil {
		return err
	}

	r.writing.Store(true)
	r.result.Undone, err = r.storage.Undo(ctx, options)
	if err != nil || r.result.Undone.Failed > 0 {
		return err
	}
	r.storage.Close()
	turn.Entry.Lost = r.result.Undone.Incomplete != ""
	struckOff := record.ReplaceJournals(journals, journals.Undone(turn.Entry, restored))
	err = r.watchdog.askAPI(func() error {
		return store.UpdateEach(ctx, ref.Claim, records, func(record.Status) record.Edit { return struckOff })
	})
	if err != nil { // The files are restored, so the undo has not failed.
		for _, status := range records {
			store.Queue(record.Ref{Claim: ref.Claim, SubPath: status.SubPath}, struckOff)
		}
	}
	return nil
}
