//go:build linux

package scope

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// The causes with which an operation is stopped, besides a change of its state.
var (
	// ErrPodGone is also the result of an operation that hangs in a mount which is gone, and is no longer waited for.
	ErrPodGone = executor.StoppedError{Because: "its pod ended, or its mount went away"}

	errNewTarget     = executor.StoppedError{Because: "its annotations or the agent's settings changed"}
	errPreempted     = executor.StoppedError{Because: "other work has taken its place"}
	errUndoCancelled = executor.StoppedError{Because: "the undo command was cancelled"}
)

// reasonToStop returns why a running operation must stop, if it must.
//
// When a pass is stopped, the executor writes its checkpoint to the record's InProgress, which
// keeps it due: see whyDue. The next pass for the same group and values begins at that checkpoint,
// through another pod's mount on this node, or on any node that mounts the scope, or when the next pod does.
func reasonToStop(s *state, run *Running) error {
	if run == nil || run.Stopped {
		return nil
	}
	via := podOf(s, run)
	switch {
	case via == nil: // The operation's descriptors would make kubelet's unmount fail.
		return ErrPodGone
	case run.Kind == executor.Probe:
		return nil
	case run.Kind == executor.Undo && run.Undo != s.Undo:
		return errUndoCancelled
	case run.Kind == executor.Undo:
		return nil
	case run.Kind == executor.Check:
		return reasonToStopCheck(s, run, via)
	default:
		return reasonToStopPass(s, run, via)
	}
}

// reasonToStopPass returns why a running pass must stop, or nil. It decides again with the present
// annotations and settings, but with the top as it was before, since the pass itself has changed that.
func reasonToStopPass(s *state, run *Running, via *pod) error {
	request, then := via.Request, run.Via.Request
	request.Rescan, request.StartIsOver, request.FoundUntouched = then.Rescan, then.StartIsOver, then.FoundUntouched
	request.PassBegun, request.RescanRequested = then.PassBegun || run.Writing, then.RescanRequested
	decision := policy.Decide(request, &run.Operation.Top)
	if isHeld(s, via) {
		decision.Verdict = heldVerdict(via)
	}
	switch {
	case !run.Kind.AllowedIn(decision.State):
		return stoppedByState(decision.Verdict)
	case !reflect.DeepEqual(decision.Target, run.Target), !reflect.DeepEqual(subPathsToLeave(s, via), run.Leave):
		return errNewTarget
	case s.Undo != nil && !s.Undo.DryRun:
		return errPreempted
	case run.Kind.Walks() && (isNoLongerDue(s, run, via) || moreUrgentWalkWaits(s, run)):
		return errPreempted
	default:
		return nil
	}
}

func stoppedByState(verdict policy.Verdict) error {
	return executor.StoppedError{Because: fmt.Sprintf("its state changed to %s: %s", verdict.State, verdict.Cause)}
}

// isNoLongerDue reports whether a walk has lost its cause: maintain was switched off, or another node has made it while this one waited for its turn.
func isNoLongerDue(s *state, run *Running, via *pod) bool {
	if run.Plan.Cause == record.CausePeriodic && !rescansPeriodically(s, via) && !rescansAfterStart(s, via) {
		return true
	}
	return run.Kind == executor.Walk && !run.Writing && via.due == notDue
}

// moreUrgentWalkWaits reports whether a running walk should yield to another. One that other pods block does not count, since it may never begin.
func moreUrgentWalkWaits(s *state, run *Running) bool {
	running := rank(run.Kind, run.Plan.Cause, !run.Via.Request.Rescan)
	return slices.ContainsFunc(duePasses(s), func(d duePass) bool {
		isMoreUrgent := d.kind.Walks() && d.rank() < running
		return isMoreUrgent && !d.via.blocked && d.mayBegin(s)
	})
}

// wasCutShort reports whether a pass has lost its mount or its Lease, and not been given up for a reason of its own.
func wasCutShort(err error) bool {
	return errors.Is(err, ErrPodGone) || errors.Is(err, cluster.ErrLeaseLost) || errors.Is(err, perms.ErrMountChanged)
}

// podOf returns the pod whose mount an operation goes through, or nil if that is gone.
func podOf(s *state, run *Running) *pod {
	if at := slices.IndexFunc(s.pods, func(p *pod) bool { return p.Serial == run.Via.Serial }); at >= 0 {
		return s.pods[at]
	}
	return nil
}
