//go:build linux

package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// A walk's checkpoint is written after firstCheckpoint, and then in each checkpointPeriod.
	// That bounds both the writes of a long walk, and the work that a kill loses.
	firstCheckpoint, checkpointPeriod = time.Second, 30 * time.Second
	// endTimeout is how long a walk that has ended keeps its Lease for the sake of the record.
	endTimeout = 3 * time.Second
)

// walk is a Walk or a Preview.
func (r *Run) walk(ctx context.Context) error {
	defer r.share.leave()
	// A walk that waits its turn must not keep other nodes out.
	release, err := r.share.acquire(ctx)
	if err != nil {
		return err
	}
	release()
	if r.op.WasBlocked { // The wait for another pod may last for weeks, and must cost no write.
		if err := r.listOtherUsers(ctx); err != nil {
			return err
		}
		if !r.op.Kind.AllowedIn(r.decide(&r.op.Top).State) {
			return ErrOutdated
		}
	}
	return r.underLease(ctx, r.walkUnderLease)
}

func (r *Run) walkUnderLease(ctx context.Context) error {
	defer r.storage.Close()
	records, err := r.readRecords(ctx)
	if err != nil {
		return err
	}
	if r.op.isOvertaken(records) {
		return ErrOutdated
	}
	if err := r.confirmAnnotations(ctx); err != nil {
		return err
	}
	if err := r.listOtherUsers(ctx); err != nil {
		return err
	}
	target, err := r.confirm(ctx)
	if err != nil {
		return err
	}
	options := r.walkOptions(r.op.leaveAmong(records))
	if r.op.Kind == Preview {
		return r.preview(ctx, target, options)
	}
	return r.fix(ctx, target, options, records)
}

func (r *Run) walkOptions(leave Leave) perms.Options {
	return perms.Options{
		Workers: min(r.op.Via.Request.Settings.Workers, maxMovingCalls), Limiter: r.executor.pace, Acquire: r.share.acquire,
		Leave: leave.Below(r.op.Via.Key.SubPath), CreatorGroups: r.op.Via.Request.PrimaryGroups(),
	}
}

func (r *Run) readRecords(ctx context.Context) (records record.Records, err error) {
	err = r.askAPI(ErrNoRecord, func() (err error) {
		records, err = r.executor.Records.Overlapping(ctx, r.op.Ref())
		return err
	})
	return records, err
}

// confirmAnnotations returns ErrOutdated if the claim's or the volume's annotations have changed. It asks
// the API itself, since after an outage the node's watches may take a minute to bring an enabled: "false".
func (r *Run) confirmAnnotations(ctx context.Context) error {
	request, changed := r.op.Via.Request, false
	err := r.askAPI(ErrNoClaim, func() (err error) {
		changed, err = r.executor.Client.AnnotationsChanged(ctx, request.Claim, request.Volume)
		return err
	})
	if err == nil && changed {
		return ErrOutdated
	}
	return err
}

// isOvertaken reports whether the records have news that the node's watch had not brought
// when the walk was decided on: another node has done the work, or an undo has begun.
func (op *Operation) isOvertaken(records record.Records) bool {
	own := records.Of(op.Ref().SubPath)
	if op.Kind == Preview {
		return own.ObservedPreview == op.PreviewRequest
	}
	completed := own.CompletedAt()
	return !completed.Equal(&op.LastCompleted) || op.hasNewHold(records)
}

func (op *Operation) hasNewHold(records record.Records) bool {
	return slices.ContainsFunc(records.Of("").Holds, func(hold record.Hold) bool {
		known := slices.ContainsFunc(op.Holds, func(h record.Hold) bool { return h.SubPath == hold.SubPath })
		return record.Overlap(hold.SubPath, op.Ref().SubPath) && !known
	})
}

// leaveAmong adds the subPaths that another group's pass has yet to finish. Their tops do not show it.
func (op *Operation) leaveAmong(records record.Records) Leave {
	leave := op.Leave
	if op.Target.Pinned || op.Target.Rule == perms.Kubelet {
		return leave
	}
	for _, other := range records {
		if other.InProgress != nil && other.InProgress.Group != op.Target.Group {
			leave.Named = append(slices.Clip(leave.Named), other.SubPath)
		}
	}
	return leave
}

func (r *Run) preview(ctx context.Context, target perms.Target, options perms.Options) error {
	if err := r.updateRecord(ctx, r.op.Ref(), record.BeginPreview(r.op.PreviewRequest)); err != nil {
		return err
	}
	options.DryRun = true
	options.BeforeChange = func(batch []perms.Change) error {
		r.result.Changes = append(r.result.Changes, batch[:min(len(batch), record.MaxExamples-len(r.result.Changes))]...)
		return nil
	}
	r.change(ctx, func() (perms.Result, error) { return r.storage.Walk(ctx, target, options) })
	r.storage.Close()
	if now := time.Now(); !r.result.Interrupted() {
		ctx, cancel := contextForEnd(ctx)
		defer cancel()
		r.recordEnd(ctx, record.EndPreview(r.result.summary(r.op, r.executor.Node, now), record.PauseAfter(now, r.watchdog.cost(r.result.Took))))
	}
	return r.result.Err
}

// fix makes a pass over data, between the record's writes for its beginning and its end.
func (r *Run) fix(ctx context.Context, target perms.Target, options perms.Options, records record.Records) error {
	earlier, err := r.syncHolds(ctx, records)
	if err != nil {
		return err
	}
	before := records.Of(r.op.Ref().SubPath)
	progress := r.op.Plan.Progress(before, r.executor.Node, time.Now())
	if err := r.askAPI(ErrNoRecord, func() error { return r.recordBeginning(ctx, records, progress) }); err != nil {
		return err
	}

	options.Resume = perms.Checkpoint(progress.Checkpoint)
	recording := r.beginRecording(earlier, records)
	walking, walkEnded := context.WithCancel(ctx)
	go r.keepCheckpoints(walking, progress)
	r.changeRecorded(ctx, recording, options, func(options perms.Options) (perms.Result, error) { return r.storage.Walk(ctx, target, options) })
	walkEnded()
	if r.result.Err == nil && !r.op.Plan.TopFinished {
		r.executor.TopChanged(r.op.Via.Key) // The containers need not wait for the API.
	}

	last := r.advanced(progress, r.result.Took)
	r.result.Advanced = last.Checkpoint != progress.Checkpoint
	ctx, cancel := contextForEnd(ctx)
	defer cancel()
	r.endRecording(ctx, recording) // First, so that a claim which is Ready can be undone without this node.
	r.recordEnd(ctx, record.End(r.result.outcome(r.op, last, time.Now())))
	return r.result.Err
}

// recordBeginning writes the pass to its scope's record, after telling the records of the scopes around it and inside it.
func (r *Run) recordBeginning(ctx context.Context, records record.Records, progress record.InProgress) error {
	store, ref := r.executor.Records, r.op.Ref()
	leave := r.op.leaveAmong(records)
	dropUndos := record.DropUndos(func(undone string) bool {
		return record.Overlap(undone, ref.SubPath) && !leave.covers(ref.SubPath, undone)
	})
	others := slices.DeleteFunc(slices.Clone(records), func(other record.Status) bool {
		return other.SubPath == ref.SubPath || leave.covers(ref.SubPath, other.SubPath)
	})
	err := store.UpdateEach(ctx, ref.Claim, others, func(other record.Status) record.Edit {
		isInside := record.Within(other.SubPath, ref.SubPath)
		edit := record.TakeFrom(progress.Group, isInside).Then(dropUndos)
		for _, undo := range other.IncompleteUndos {
			// An undo of more than the scope is still not whole. It is not resumed, which would take this pass back.
			if isWider := undo.SubPath != ref.SubPath && record.Within(ref.SubPath, undo.SubPath); isWider && !isInside {
				undo.Shortfall = cmp.Or(undo.Shortfall, "a pass over one of its subPaths began before it had ended")
				edit = edit.Then(record.NoteUndo(undo))
			}
		}
		return edit
	})
	if err == nil {
		_, err = store.Update(ctx, ref, record.Begin(r.op.Plan, progress), dropUndos)
	}
	return err
}

// advanced returns a walk's progress with the storage's latest checkpoint, and the time that this part has taken.
func (r *Run) advanced(progress record.InProgress, took time.Duration) record.InProgress {
	now, _ := r.storage.Progress()
	progress.Entries = now.Entries()
	progress.Took.Duration += r.watchdog.cost(took)
	if now.Checkpoint != "" {
		progress.Checkpoint = string(now.Checkpoint)
	}
	return progress
}

// keepCheckpoints keeps the record such that any node could resume the walk, until ctx ends.
func (r *Run) keepCheckpoints(ctx context.Context, progress record.InProgress) {
	began := time.Now()
	for pause := firstCheckpoint; ; pause = checkpointPeriod {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			// A write that fails costs the next node some entries, and the next one is soon.
			_, _ = r.executor.Records.Update(ctx, r.op.Ref(), record.Advance(r.advanced(progress, time.Since(began))))
		}
	}
}

// contextForEnd is for writing the end of a walk, also of one that was stopped.
func contextForEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
}

// recordEnd writes a walk's end before its Lease is free, or the next node would find the pass still
// due. If the API is slow, the Store goes on trying.
func (r *Run) recordEnd(ctx context.Context, end record.Edit) {
	if err := r.updateRecord(ctx, r.op.Ref(), end); err != nil {
		r.executor.Records.Queue(r.op.Ref(), end)
	}
}

// underLease runs work as the scope's only writer in the cluster, or returns ErrNoLease.
func (r *Run) underLease(ctx context.Context, work func(context.Context) error) error {
	via := r.op.Via
	leased := cluster.LeaseScope{Name: "scope-" + via.Key.ID(), Volume: via.Key.Volume.ID(), SubPath: via.Key.SubPath}
	lease, err := r.executor.Leases.Take(ctx, leased, via.Request.Volume, r.op.LeaseHeld)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoLease, err)
	}
	return lease.Hold(ctx, r.watchdog.heartbeats, r.leaseReleased, work)
}
