//go:build linux

package scope

import (
	"errors"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// PassEnd is a pass or a preview that has ended, for the log, the metrics and Events.
type PassEnd struct {
	Pass   *executor.Operation
	Report executor.Report
	// Reason, if set, is that of an Event for the pods of these requests, which Message words. The Node gets one too.
	Reason  report.Reason
	Message policy.Verdict
	For     []policy.Request
	// Overruled are the other pods that have lost access, on whichever node.
	Overruled cluster.Consumers
	// Writable holds how long each new pod waited for its empty scope.
	Writable []time.Duration
}

// passEnds returns one PassEnd, or none for an operation that was no pass or was called off before it began.
func passEnds(s *state, run *Running) []PassEnd {
	if run.Kind == executor.Check {
		return cureEnds(s, run)
	}
	began := run.Writing || storageFailed(run)
	if !began || !run.Kind.IsPass() && run.Kind != executor.Preview {
		return nil
	}
	end := PassEnd{Pass: run.Operation, Report: run.Report}
	if run.Kind == executor.Preview {
		return []PassEnd{end}
	}
	end.Overruled, end.Writable = overruledBy(run), waitsForWritable(s, run)

	switch result := run.Result(); {
	case run.Pass.Changed == 0:
	case result == report.PassFixed && !run.Plan.Cause.IsBackground():
		end.Reason, end.Message, end.For = report.Fixed, fixedVerdict(s, run), waitingFor(s, run)
	case result == report.PassInterrupted && isGivenUp(s, run):
		end.Reason, end.Message, end.For = report.Failed, givenUpVerdict(run.Report), []policy.Request{run.Via.Request}
	}
	return []PassEnd{end}
}

func overruledBy(run *Running) cluster.Consumers {
	request := run.Via.Request
	request.OtherUsers = run.OtherUsers
	return request.Losers(run.Report.Top, run.Target, run.Pass)
}

// cureEnds is passEnds for a check. No later pass is due in its place, so a failure is told at once.
func cureEnds(s *state, run *Running) []PassEnd {
	isGivenUp := run.Curing && failedTransiently(run) && s.check.tries == 0
	if !run.Writing && !isGivenUp {
		return nil
	}
	end := PassEnd{Pass: run.Operation, Report: run.Report, Overruled: overruledBy(run)}
	for _, p := range s.pods {
		if _, wasForPod := run.Check.Starts[p.PodUID]; wasForPod && p.hasGroup() {
			end.For = append(end.For, p.Request)
		}
	}
	switch {
	case storageFailed(run), isGivenUp:
		end.Reason, end.Message = report.Failed, cureFailedVerdict(run)
	case run.Err == nil && run.Pass.Changed > 0:
		end.Reason, end.Message = report.Fixed, fixedVerdict(s, run)
	}
	return []PassEnd{end}
}

// waitsForWritable returns how long each new pod has waited for the first fix of an empty scope.
func waitsForWritable(s *state, run *Running) (waits []time.Duration) {
	isFirstFix := run.Kind == executor.FixEmpty && run.Err == nil && run.Pass.Before.GID != run.Target.Group
	if !isFirstFix {
		return nil
	}
	for _, p := range s.pods {
		if p.PodStart && p.wantsGroup(run.Target.Group) && !p.sawOpenBefore(s) {
			waits = append(waits, s.Now.Sub(p.Signalled))
		}
	}
	return waits
}

// isGivenUp reports whether a first pass was stopped half done, with no pod on this node to carry it on.
func isGivenUp(s *state, run *Running) bool {
	_, stopped := errors.AsType[executor.StoppedError](run.Err)
	startsAfresh := errors.Is(run.Err, errNewTarget) || errors.Is(run.Err, errPreempted)
	topWasFinished := run.Via.Request.Rescan
	if !stopped || startsAfresh || topWasFinished {
		return false
	}
	wasUndone := s.anyPod(func(p *pod) bool { return p.Unresolved == nil && isUnderAnyHold(s, p) })
	anotherCarriesOn := s.anyPod(func(p *pod) bool {
		return p.Serial != run.Via.Serial && p.is(policy.Fixing) && p.group() == run.Target.Group
	})
	return !wasUndone && !anotherCarriesOn
}

// waitingFor returns the requests that a pass was for: those of the pods that needed it, or else its own.
func waitingFor(s *state, run *Running) (requests []policy.Request) {
	for _, p := range s.pods {
		var needed bool
		switch {
		case run.Via.Request.Rescan:
			needed = p.Request.Pod.ChangeAlways && p.PodStart && p.Since.After(run.LastCompleted.Time)
		case run.Kind == executor.Walk:
			needed = true
		default:
			needed = !p.sawOpenBefore(s) || run.Kind == executor.FixEmpty && p.PodUID == run.Via.PodUID
		}
		if needed && p.wantsGroup(run.Target.Group) {
			requests = append(requests, p.Request)
		}
	}
	if requests == nil {
		return []policy.Request{run.Via.Request}
	}
	return requests
}

// sawOpenBefore is sawOpen as it was before this Sync, which may have brought the open top.
func (p *pod) sawOpenBefore(s *state) bool { return s.Memory.pods[p.PodUID].sawOpen }
