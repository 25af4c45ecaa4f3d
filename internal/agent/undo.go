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
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// resumePause is the least time between two tries at resuming an undo.
	resumePause = 5 * time.Second
	// maxNamed is how many of the passes that are left an error names.
	maxNamed = 5
)

// undoing is one undo of a claim, through all of its mounts on this node.
type undoing struct {
	agent    *Agent
	request  executor.UndoRequest
	observer control.UndoObserver
	// resumed says that nobody waits for it: it was found on record, and had not ended.
	resumed bool
	// mounts has one for each scope that the undo reaches.
	mounts []inventory.PodMount
	claims []undoneClaim
}

// undoneClaim is one of the claims that lead to the storage, and its records as they were before the undo.
type undoneClaim struct {
	policy.Request
	records record.Records
	holds   []record.Hold
}

// Undo takes back the passes over a claim, whichever node has made them. The error names those that are left.
func (a *Agent) Undo(ctx context.Context, asked control.UndoRequest, observer control.UndoObserver) ([]control.UndoneScope, error) {
	u := &undoing{agent: a, observer: observer}
	u.request = executor.UndoRequest{Namespace: asked.Namespace, Claim: asked.Claim, SubPath: asked.SubPath, DryRun: asked.DryRun}
	unlock, locked := a.requests.lockClaim(asked.Namespace, asked.Claim)
	if !locked {
		return nil, errUndoAtWork
	}
	defer unlock()
	return u.run(ctx)
}

// resumeUndo goes on with an undo that this node had begun, unless that is still running.
func (a *Agent) resumeUndo(ctx context.Context, key inventory.Key, request executor.UndoRequest) {
	unlock, locked := a.requests.lockClaim(request.Namespace, request.Claim)
	if !locked {
		return
	}
	go func() {
		ignore := control.UndoObserver{Progress: func(perms.Counts) {}, Restore: func(perms.Change) {}}
		u := &undoing{agent: a, request: request, observer: ignore, resumed: true}
		if _, err := u.run(ctx); err != nil { // The log and the record have it.
			select {
			case <-ctx.Done():
			case <-time.After(resumePause):
			}
		}
		unlock()
		a.queue.Add(key)
	}()
}

func (u *undoing) run(ctx context.Context) (reports []control.UndoneScope, err error) {
	defer func() {
		u.agent.Log.Info("An undo ended", "namespace", u.request.Namespace, "claim", u.request.Claim, "subPath", u.request.SubPath,
			"dryRun", u.request.DryRun, "resumed", u.resumed, "error", err)
	}()
	u.mounts = u.agent.mountsFor(&u.request)
	if u.mounts == nil {
		return nil, u.request.NotMounted(u.agent.Node)
	}
	passes, steps, err := u.prepare(ctx)
	if err != nil {
		return nil, fmt.Errorf("nothing was undone, since the claim's passes cannot be read: %w", err)
	}
	if len(passes) == 0 && !u.isOnRecord() {
		return nil, fmt.Errorf("no pass over claim %s/%s is on record: the agent has changed nothing there but empty subPaths, "+
			"or its %ses were deleted", u.request.Namespace, u.request.Claim, cluster.PassKind)
	}
	if why := u.whyNotResumed(steps); u.resumed && why != "" {
		return nil, errors.Join(errors.New(why), u.end(ctx, false, why))
	}
	groupsByDir := u.dirsToHold(steps)
	if !u.resumed && !u.request.DryRun && len(groupsByDir) > 0 {
		u.writeMarker(passes)
	}
	if err := u.begin(ctx, groupsByDir); err != nil {
		err = fmt.Errorf("nothing was undone, since the undo cannot be put on record: %w", err)
		return nil, errors.Join(err, u.end(ctx, false, err.Error()))
	}

	changed, interrupted := false, false
	for _, mount := range u.outermostMounts() {
		var ended executor.Report
		if len(groupsByDir) > 0 { // An undo that is refused must not stop a running pass.
			ended = u.undoScope(ctx, mount)
		}
		report := control.UndoneScope{Name: mount.Request.Subject(), UndoResult: ended.Undone}
		report.Note = u.note(passes, mount)
		if ended.Err != nil {
			report.Error = ended.Err.Error()
		}
		reports = append(reports, report)
		changed = changed || mayHaveRestored(ended)
		interrupted = interrupted || ended.Interrupted() || ended.LackedAPI()
	}
	for i := range reports {
		reports[i].Held = u.isHeld(changed)
	}
	return reports, u.conclude(ctx, changed, interrupted)
}

// mayHaveRestored is false for an undo that has failed before it found any pass's directory, as with another volume's journal.
func mayHaveRestored(undo executor.Report) bool {
	failedAtOnce := undo.Err != nil && !undo.Interrupted() && undo.Undone.Passes == 0
	return undo.Writing && !failedAtOnce
}

// conclude finds out what is left, puts that on record, and returns it.
func (u *undoing) conclude(ctx context.Context, changed, interrupted bool) error {
	isCancelled := ctx.Err() != nil && u.agent.alive.Err() == nil
	isResumable := interrupted && !u.request.DryRun
	switch {
	case isCancelled:
		return errors.Join(context.Cause(ctx), u.end(ctx, changed, "it was cancelled"))
	case isResumable && (changed || u.isOnRecord()):
		return errors.New("the undo was interrupted, and goes on by itself when a pod on this node mounts the claim")
	}
	_, steps, err := u.plan(ctx)
	if err != nil {
		return fmt.Errorf("whether any pass is left is not known: %w", err)
	}
	if u.request.DryRun {
		steps = slices.DeleteFunc(steps, func(step history.Step) bool { return step.Obstacle == history.NoObstacle })
	}
	if len(steps) == 0 {
		return u.end(ctx, changed, "")
	}
	left := describeLeft(steps)
	return errors.Join(errors.New(left+u.advice(steps)), u.end(ctx, changed, left))
}

// mountsFor returns one mount of each scope that an undo reaches, each after those around it.
func (a *Agent) mountsFor(request *executor.UndoRequest) (mounts []inventory.PodMount) {
	for _, status := range a.board.All() {
		if i := slices.IndexFunc(status.Mounts, func(m scope.MountStatus) bool { return request.Reaches(m.PodMount) }); i >= 0 {
			mounts = append(mounts, status.Mounts[i].PodMount)
		}
	}
	slices.SortFunc(mounts, func(x, y inventory.PodMount) int { return cmp.Compare(x.Key.SubPath, y.Key.SubPath) })
	return mounts
}

func (u *undoing) outermostMounts() (outermost []inventory.PodMount) {
	for _, mount := range u.mounts {
		if !slices.ContainsFunc(outermost, func(outer inventory.PodMount) bool { return record.Within(mount.Key.SubPath, outer.Key.SubPath) }) {
			outermost = append(outermost, mount)
		}
	}
	return outermost
}

func (u *undoing) mountedSubPaths() (subPaths []string) {
	for _, mount := range u.mounts {
		subPaths = append(subPaths, mount.Key.SubPath)
	}
	return subPaths
}

// prepare finds the storage's claims, gives every pass its object, and returns the plan.
func (u *undoing) prepare(ctx context.Context) (history.Passes, []history.Step, error) {
	a, via := u.agent, u.mounts[0]
	bindings, err := a.Client.VolumesWithHandle(ctx, via.Request.Volume)
	if err == nil && via.Request.Settings.SelectsNamespaces() {
		err = a.Client.ReadNamespaces(ctx, bindings)
	}
	if err != nil {
		return nil, nil, err
	}
	storageOf := func(r policy.Request) history.Storage {
		return history.Storage{Claim: r.Claim, Volume: r.Volume, Key: via.Key.Volume, Handle: via.Handle}
	}
	for _, request := range append([]policy.Request{via.Request}, via.Request.ThroughOthers(bindings)...) {
		records, err := a.records.Overlapping(ctx, record.Ref{Claim: request.Claim})
		if err == nil {
			err = a.history.Adopt(ctx, storageOf(request), a.records, records, u.mountedSubPaths())
		}
		if err != nil {
			return nil, nil, err
		}
		u.claims = append(u.claims, undoneClaim{Request: request, records: records})
		u.request.Claims = append(u.request.Claims, history.ClaimOf(request.Claim))
	}
	known, err := a.history.Overlapping(ctx, inventory.Key{Volume: via.Key.Volume})
	for _, subPath := range u.mountedSubPaths() {
		if err == nil {
			err = a.history.AdoptUnlisted(ctx, storageOf(via.Request), subPath, known)
		}
	}
	if err = errors.Join(err, a.history.Sync(ctx)); err != nil {
		return nil, nil, err
	}
	return u.plan(ctx)
}

func (u *undoing) plan(ctx context.Context) (history.Passes, []history.Step, error) {
	keeper, site := u.agent.history, history.Site{Node: u.agent.Node, Mounts: u.mountedSubPaths()}
	passes, err := keeper.Overlapping(ctx, inventory.Key{Volume: u.mounts[0].Key.Volume, SubPath: u.request.SubPath})
	if err == nil {
		site.GoneNodes, err = keeper.GoneNodes(ctx, passes)
	}
	return passes, passes.Plan(u.request.SubPath, site), err
}

func describeLeft(steps []history.Step) string {
	var named []string
	for _, step := range steps[:min(len(steps), maxNamed)] {
		named = append(named, step.String())
	}
	if more := len(steps) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, "; ")
}

// advice says what to do about the passes that are left, if anything can be done.
func (u *undoing) advice(steps []history.Step) string {
	if at := slices.IndexFunc(steps, func(step history.Step) bool { return step.Obstacle == history.NeedsNode }); at >= 0 {
		return fmt.Sprintf(". Run the same command on node %s first. `kubectl rwx-fsgroup undo` goes to each node by itself", steps[at].Node)
	}
	isForGood := func(step history.Step) bool {
		return step.Obstacle == history.NoJournal || step.Obstacle == history.FellShort
	}
	if at := slices.IndexFunc(steps, isForGood); at >= 0 {
		return fmt.Sprintf(". To accept that its changes stay, run `kubectl -n %s delete volumeownershippass %s`, and the undo again", u.agent.Namespace, steps[at].Name)
	}
	return ""
}

// note says what is not undone in a mount's scope, and fails no undo.
func (u *undoing) note(passes history.Passes, mount inventory.PodMount) string {
	var dropped int
	var repaired, unlisted bool
	for _, status := range u.claims[0].records {
		if record.Overlap(status.SubPath, record.Name(mount.Key.SubPath)) {
			repaired = repaired || status.Repaired
			unlisted = unlisted || status.JournalsIncomplete
		}
	}
	for subPath, sum := range passes.DroppedByScope() {
		if record.Within(subPath, mount.Key.SubPath) {
			dropped += sum.Passes
		}
	}
	var notes []string
	if dropped > 0 {
		notes = append(notes, fmt.Sprintf("Passes that are no longer kept, and were not undone: %d. `kubectl rwx-fsgroup history` has their times.", dropped))
	}
	if unlisted {
		notes = append(notes, "An earlier release did not list its oldest passes, so those of other nodes were not undone.")
	}
	if repaired {
		notes = append(notes, "The repairs that maintain made have no journal, and were not undone.")
	}
	return strings.Join(notes, " ")
}
