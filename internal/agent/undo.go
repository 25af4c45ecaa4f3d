//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// undoWait is how long an undo waits for the scope's running pass to stop.
	undoWait = 3 * time.Second
	// leaseWait is long enough for a dead node's Lease to lapse.
	leaseWait = cluster.LeaseDuration + 5*time.Second
	// holdTimeout is how long an undo tries to put its hold on record. Then it fails.
	holdTimeout = 15 * time.Second
)

// Undo takes back this node's passes over each mounted scope of a claim, and says
// which other passes the claim's records know of.
func (a *Agent) Undo(ctx context.Context, asked control.UndoRequest, observer control.UndoObserver) ([]control.UndoReport, error) {
	request := executor.UndoRequest{Namespace: asked.Namespace, Claim: asked.Claim, SubPath: asked.SubPath, DryRun: asked.DryRun}
	mounts := a.mountsFor(&request)
	if mounts == nil {
		return nil, request.NotMounted(a.Node)
	}
	root := record.Ref{Claim: mounts[0].Request.Claim}
	before, err := a.records.Overlapping(ctx, root)
	if err != nil {
		return nil, fmt.Errorf("nothing was undone, since the claim's records cannot be read: %w", err)
	}

	// The newest first, as within one scope.
	journals := before.Journals()
	newest := func(m inventory.PodMount) int { return journals.Newest(a.Node, record.Name(m.Key.SubPath)) }
	slices.SortStableFunc(mounts, func(x, y inventory.PodMount) int { return cmp.Compare(newest(y), newest(x)) })
	var reports []control.UndoReport
	for _, mount := range mounts {
		if !a.Storage(mount).HasJournal() { // Or the wrong node would be left with a hold.
			continue
		}
		ended, refusal := a.undoScope(ctx, mount, request, before, observer)
		if refusal != nil {
			return reports, refusal
		}
		subject := mount.Request.Subject()
		a.Log.Info("An undo ended", "scope", subject, "dryRun", request.DryRun, "restored", ended.Undone.Restored, "error", ended.Err)
		if ended.Err == journal.ErrNoJournal { //nolint:errorlint // If it is wrapped, it comes with a reason to show.
			continue
		}
		report := control.UndoReport{Scope: subject, Result: ended.Undone}
		report.Result.Note = undoNote(before, record.Name(mount.Key.SubPath))
		if ended.Err != nil {
			report.Error = ended.Err.Error()
		}
		reports = append(reports, report)
	}
	err = a.whatIsLacking(ctx, root, request, mounts, len(reports) > 0)
	if err != nil {
		a.Log.Info("An undo is not complete", "namespace", request.Namespace, "claim", request.Claim, "error", err)
	}
	return reports, err
}

// undoNote says what the records show that an undo of a scope cannot do.
func undoNote(records record.Records, subPath string) string {
	var notes []string
	own := records.Of(subPath)
	unlisted := own.JournalsIncomplete || records.Of("").JournalsIncomplete
	if unlisted || len(records.Journals()) == 0 && own.LastPass == nil {
		notes = append(notes, "No VolumeOwnership lists all of the claim's passes, so this node cannot know whether other nodes made any.")
	}
	if own.Repaired {
		notes = append(notes, "The repairs that maintain made have no journal, and were not undone.")
	}
	return strings.Join(notes, " ")
}

// mountsFor returns one mount of each scope that an undo reaches.
func (a *Agent) mountsFor(request *executor.UndoRequest) (mounts []inventory.PodMount) {
	for _, status := range a.board.All() {
		if i := slices.IndexFunc(status.Mounts, func(m scope.MountStatus) bool { return request.Reaches(m.PodMount) }); i >= 0 {
			mounts = append(mounts, status.Mounts[i].PodMount)
		}
	}
	slices.SortFunc(mounts, func(x, y inventory.PodMount) int { return cmp.Compare(x.Key.SubPath, y.Key.SubPath) })
	return mounts
}

// whatIsLacking returns an error that names the passes which are still not undone, if there are any.
func (a *Agent) whatIsLacking(ctx context.Context, root record.Ref, request executor.UndoRequest, mounts []inventory.PodMount, undidAny bool) error {
	records, err := a.records.Overlapping(ctx, root)
	if err != nil {
		return fmt.Errorf("whether other passes are left is not known, since the claim's records cannot be read: %w", err)
	}
	journals, subPath := records.Journals(), record.Name(request.SubPath)
	for _, mount := range mounts {
		if request.DryRun && a.Storage(mount).HasJournal() {
			turn := journals.NextTurn(record.Journal{Node: a.Node, SubPath: record.Name(mount.Key.SubPath)}, subPath)
			journals = journals.Undone(turn.Entry, subPath)
		}
	}
	var lacking []string
	for _, j := range journals.NotUndone(subPath) {
		lacking = append(lacking, describeJournal(j))
	}
	switch {
	case lacking != nil && (undidAny || len(lacking) > 1):
		return fmt.Errorf("these passes are not undone yet. Run the same command on each node in this order, with the claim mounted as it was: %s",
			strings.Join(lacking, "; "))
	case undidAny:
		return nil
	case lacking != nil:
		return fmt.Errorf("node %s has no journal of the claim as it is mounted there. Its record lists %s", a.Node, lacking[0])
	default:
		return fmt.Errorf("node %s has no journal of claim %s/%s as it is mounted there: the pass was another node's, "+
			"found the volume empty, or made way for newer journals", a.Node, request.Namespace, request.Claim)
	}
}

func describeJournal(j record.Journal) string {
	described := "node " + text.Printable(j.Node)
	if j.SubPath != "" {
		described += ", subPath " + text.Quote(j.SubPath)
	}
	if j.Lost {
		described += ", whose pass is not on record in full"
	}
	return described
}

// undoScope sets a hold, which stops the passes of every node, and undoes one scope. It takes
// the hold off again if the undo never begins. The error is why it was refused.
func (a *Agent) undoScope(ctx context.Context, mount inventory.PodMount, request executor.UndoRequest, records record.Records,
	observer control.UndoObserver,
) (ended executor.Report, refusal error) {
	root := record.Ref{Claim: mount.Request.Claim}
	if hold, needed := a.holdFor(mount, request, records); needed {
		wasHeld := slices.ContainsFunc(records.Of("").Holds, func(h record.Hold) bool { return h.SubPath == hold.SubPath })
		defer func() {
			if !ended.Writing && !wasHeld {
				a.records.Queue(root, record.Release(hold))
			}
		}()
		if err := a.putHold(ctx, root, hold); err != nil {
			return ended, fmt.Errorf("%s: nothing was undone, since the hold that keeps it from being fixed again cannot be put on record: %w", mount.Request.Subject(), err)
		}
	}
	for deadline := time.Now().Add(leaseWait); ; {
		ended, refusal = a.runUndo(ctx, mount, request, observer)
		held, isHeld := errors.AsType[*cluster.HeldError](ended.Err)
		if !isHeld || time.Now().After(deadline) {
			return ended, refusal
		}
		request.LeaseHeld = held
		select {
		case <-ctx.Done():
			return ended, context.Cause(ctx)
		case <-time.After(time.Second / 2):
		}
	}
}

// runUndo hands a request to a scope, and relays its progress until it is answered.
func (a *Agent) runUndo(ctx context.Context, mount inventory.PodMount, request executor.UndoRequest, observer control.UndoObserver) (executor.Report, error) {
	restored := make(chan perms.Change)
	request.Restored = restored
	answer, withdraw, err := a.requests.askUndo(mount.Key, &request)
	if err != nil {
		return executor.Report{}, err
	}
	a.queue.Add(mount.Key)
	defer a.queue.Add(mount.Key)
	defer withdraw()
	ticker := time.NewTicker(time.Second / 2)
	defer ticker.Stop()
	for asked := time.Now(); ; {
		select {
		case ended := <-answer:
			return ended, nil
		case change := <-restored:
			observer.Restore(change)
		case <-ctx.Done(): // One that has begun may have restored something, so its hold must stay.
			return executor.Report{Writing: a.requests.undoBegan(mount.Key)}, context.Cause(ctx)
		case <-ticker.C:
			switch {
			case a.requests.undoBegan(mount.Key):
				observer.Progress(a.board.Get(mount.Key).Progress.Counts)
			case time.Since(asked) < undoWait:
			case a.mountsFor(&request) == nil:
				return executor.Report{}, request.NotMounted(a.Node)
			default:
				return executor.Report{}, errors.New(mount.Request.Subject() + ": the agent is still changing it, or its storage does not respond; try again later")
			}
		}
	}
}
