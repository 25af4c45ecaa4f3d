//go:build linux

package scope

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// PassEnd is a pass that has ended, for the log, the metrics and Events.
type PassEnd struct {
	Pass   *Operation
	Report Report
	Result report.PassResult
	// Message, if set, is an Event for the Node and for the pods of these requests.
	Message string
	Reason  report.Reason
	For     []policy.Request
	// Overruled are the bystanders who have lost access, on whichever node.
	Overruled cluster.Mounters
	// Writable holds how long each new pod waited for its empty scope.
	Writable []time.Duration
}

// stoppedError ends a pass whose scope has come into a state that allows none.
type stoppedError struct{ policy.Verdict }

func (e stoppedError) Error() string {
	return fmt.Sprintf("its state changed to %s: %s", e.State, e.Cause)
}

// objectionToPass returns why the running pass must stop, if it must. It asks about
// the top as it was, since the pass itself has changed it.
func (r *reconciler) objectionToPass(via *podMount) error {
	pass, request, decided := r.operation, via.Request, r.operation.Via.Request
	request.Rescan, request.Served, request.FoundUntouched = decided.Rescan, decided.Served, decided.FoundUntouched
	request.PassBegun, request.RescanRequested = decided.PassBegun || r.Report.Writing, decided.RescanRequested
	decision := policy.Decide(request, &pass.basis)
	switch held, isHeld := r.held(via); {
	case !pass.allowedIn(decision.State):
		return stoppedError{decision.Verdict}
	case isHeld:
		return stoppedError{held}
	case !reflect.DeepEqual(decision.Target, pass.Target), !reflect.DeepEqual(r.leftBy(request.Claim, via.decision), pass.leave):
		return errNewTarget
	case !r.Report.Writing && !pass.StillOwed(r.view(request.Claim)):
		return ErrNeedless
	case pass.Kind == Preview && r.anyMount(r.awaitsFirstPass):
		return ErrNeedless
	case pass.IsPeriodic() && !r.rescansPeriodically(via), pass.IsUpkeep() && (r.anyMount(r.awaitsOwedRescan) || r.anyMount(r.awaitsPreview)):
		return ErrNeedless
	default:
		return nil
	}
}

func (r *reconciler) countProgress() {
	counts := r.Report.Progress.Counts
	if r.Report.Ended {
		counts = r.Report.Pass.Counts
	}
	r.out.CountedFrom, r.out.CountedTo, r.counted = r.counted, counts, counts
}

// passEnded is for every operation but a probe and an undo.
func (r *reconciler) passEnded(pass *Operation) {
	err := r.Report.Err
	if errors.Is(err, ErrNoLease) || errors.Is(err, ErrNoNeighbours) {
		r.apiMissed(pass)
		return
	}
	r.lease = leaseWait{}
	if pass.Kind == Walk && err != nil && r.Report.Ended && r.Report.Pass.Changed == 0 {
		r.change(pass.Via.Request.Claim, record.Withdraw(pass.journal))
	}
	switch calledOff := interrupted(err) && !r.Report.Writing; {
	case !calledOff && pass.Kind == Preview:
		r.concludePreview(pass)
	case !calledOff:
		r.conclude(pass)
	case errors.Is(err, ErrNeedless):
	case pass.asksAPI() || r.Report.Top == nil: // It still cost requests, or did not find its mount.
		r.backoffFor(pass).count(r.Now, false)
	}
	if pass.ListsPods && !r.Report.Writing {
		r.neighbours.learn(pass, r.Report.Neighbours, r.Now)
	}
	if !pass.Kind.Walks() {
		r.topFixEnded(pass)
	}
	r.learnTop(pass)
}

func (r *reconciler) apiMissed(pass *Operation) {
	r.lease.missed(r.Report.Err, r.Now, r.Jitter)
	if r.lease.held != nil { // Another node may do better.
		maps.DeleteFunc(r.shortfalls, func(_ uint32, s shortfall) bool { return s.State == policy.Failed })
	} else if pass.Kind != Preview {
		r.fallShort(pass, apiVerdict(r.Report.Err))
	}
}

func (r Report) result() report.PassResult {
	switch {
	case interrupted(r.Err):
		return report.PassInterrupted
	case errors.Is(r.Err, perms.ErrRefused), errors.Is(r.Err, perms.ErrIgnored):
		return report.PassRefused
	case r.Err != nil:
		return report.PassFailed
	case r.Pass.Failed > 0:
		return report.PassPartial
	default:
		return report.PassFixed
	}
}

// conclude draws the consequences of a pass that got to work.
func (r *reconciler) conclude(pass *Operation) {
	end := &PassEnd{Pass: pass, Report: r.Report, Result: r.Report.result(), Overruled: r.overruled(pass)}
	r.out.PassEnded = end
	if pass.Kind == Walk || pass.Kind == FixEmpty || r.shortfalls[pass.Target.Group].State != policy.Partial {
		delete(r.shortfalls, pass.Target.Group)
	}
	switch changed := r.Report.Pass.Changed > 0; end.Result {
	case report.PassInterrupted:
		if changed && !pass.Via.Request.Rescan && r.givenUp(pass) {
			end.Reason, end.Message, end.For = report.Failed, givenUpMessage(r.Report), []policy.Request{pass.Via.Request}
		}
	case report.PassRefused:
		r.blame(pass) // So that another group gets its try, and its Warning.
		r.fallShort(pass, refusedVerdict(pass, r.Report.Err))
	case report.PassFailed:
		r.blame(pass)
		r.fallShort(pass, failedVerdict(r.Report))
	case report.PassPartial:
		r.fallShort(pass, partialVerdict(pass, r.Report, r.undoAdvice(pass)))
	case report.PassFixed:
		if changed && !pass.IsUpkeep() {
			end.Reason, end.For = report.Fixed, r.waitingFor(pass)
			end.Message = describePass(pass, r.Report) + "." + r.undoAdvice(pass) + pass.Via.Request.ShareAdvice(pass.Target, r.Report.Pass) + explainAdvice(pass, r.Report.Pass)
		}
	}
	if pass.Kind == Walk || pass.Kind == FixEmpty {
		r.recordPass(pass)
	}
	r.pauseAfter(pass)
}

func (r *reconciler) pauseAfter(pass *Operation) {
	checkpoint := r.Report.Progress.Checkpoint
	cutShort := isAny(r.Report.Err, errPodGone, cluster.ErrLeaseLost, perms.ErrMountChanged)
	switch {
	case cutShort && pass.Kind == Walk && checkpoint != "" && checkpoint != pass.Resume: // It gets nearer its end each time.
	case pass.IsPeriodic() && r.Report.Err == nil: // The admin's interval paces it.
	case pass.hurried && r.Report.Err == nil: // Kubelet paces the starts of pods.
	case interrupted(r.Report.Err): // Timed from its start, so that going on through another mount seldom waits.
		r.backoffFor(pass).count(pass.Began, pass.Kind.Walks())
	default:
		r.backoffFor(pass).count(r.Now, pass.Kind.Walks())
	}
}

// recordPass notes what a pass has done, and what it leaves owing.
func (r *reconciler) recordPass(pass *Operation) {
	claim, result := pass.Via.Request.Claim, r.Report.Pass
	r.recordOutcome(pass)
	switch {
	case r.Report.Err == nil:
		if pass.Kind == FixEmpty && result.After.HoldsData { // Entries came between the probe and the change.
			r.owe(claim, record.Work{Kind: record.Rescan, ID: pass.Via.PodUID})
		}
		r.upkeep.since, r.sample.outdated = r.Now, true
		for i := range r.mounts {
			m := &r.mounts[i]
			m.awaitsRescan = m.awaitsRescan && r.owes(claim, record.Rescan)
		}
	case r.Report.result() == report.PassRefused && !pass.Via.Request.Rescan && result.Changed == 0 && r.entry(claim).Unfinished == nil:
		r.dropFirstPass(claim, firstPassFor(pass.Target.Group)) // A Warning says so, if a pod is denied.
	case pass.Kind == Walk && !r.underHold(claim):
		r.noteProgress(pass, true)
	}
}

// recordOutcome leaves out a walk that has completed, which has done so under its Lease.
func (r *reconciler) recordOutcome(pass *Operation) {
	if !pass.Kind.Walks() || r.Report.Err != nil {
		for _, change := range pass.Outcome(r.Report, r.Now) {
			r.change(pass.Via.Request.Claim, change)
		}
	}
}

func (r *reconciler) concludePreview(preview *Operation) {
	r.pauseAfter(preview)
	if !interrupted(r.Report.Err) {
		r.recordOutcome(preview)
		r.out.PassEnded = &PassEnd{Pass: preview, Report: r.Report, Result: r.Report.result()}
	}
}

// learnTop takes what a pass that has ended knows of the top.
func (r *reconciler) learnTop(pass *Operation) {
	found, result := r.Report.Top, r.Report.Pass
	switch {
	case found == nil:
	case !r.Report.Writing:
		r.top.observe(*found, r.Now, r.Now)
	case pass.Kind != Preview && result.After.IsDir:
		after := *found
		after.Top = result.After
		if r.top.observe(after, r.Now, r.Now); result.ACLUnsupported {
			r.top.learnLackOfACLs()
		}
	}
	if r.Report.Err != nil || pass.Kind == Preview {
		r.top.probeAt(r.Now)
	}
}

// interrupted reports whether a pass ended through no fault of the storage.
func interrupted(err error) bool {
	_, stopped := errors.AsType[stoppedError](err)
	return stopped || isAny(err, errPodGone, errNewTarget, ErrNeedless, context.Canceled, cluster.ErrLeaseLost,
		perms.ErrTopChanged, perms.ErrMountChanged)
}

func isAny(err error, causes ...error) bool {
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// givenUp reports whether a pass was stopped with no pod on this node to carry it on.
func (r *reconciler) givenUp(pass *Operation) bool {
	_, stopped := errors.AsType[stoppedError](r.Report.Err)
	carriesOn := func(m *podMount) bool {
		return m.Serial != pass.Via.Serial && m.hasGroup() && m.decision.Target.Group == pass.Target.Group &&
			policy.Decide(m.Request, &pass.basis).State == policy.Fixing
	}
	return (stopped || errors.Is(r.Report.Err, errPodGone)) && !r.underHold(pass.Via.Request.Claim) && !r.anyMount(carriesOn)
}

// waitingFor returns the requests that a pass was for: those of the pods that
// needed it, or else its own.
func (r *reconciler) waitingFor(pass *Operation) (requests []policy.Request) {
	for _, m := range r.mounts {
		needed := !m.served
		if pass.Via.Request.Rescan {
			needed = m.awaitsRescan
		} else if pass.Kind == Walk || m.PodUID == pass.Via.PodUID && pass.Kind == FixEmpty {
			needed = true
		}
		if needed && m.hasGroup() && m.decision.Target.Group == pass.Target.Group {
			requests = append(requests, m.Request)
		}
	}
	if requests == nil {
		return []policy.Request{pass.Via.Request}
	}
	return requests
}

func (r *reconciler) overruled(pass *Operation) cluster.Mounters {
	request := pass.Via.Request
	request.Neighbours = r.Report.Neighbours
	return request.Losers(r.Report.Top, pass.Target, r.Report.Pass)
}
