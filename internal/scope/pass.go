//go:build linux

package scope

import (
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// duePass is a pass or a preview that is due, through one pod's mount.
type duePass struct {
	via   *pod
	kind  executor.Kind
	cause record.Cause
}

// passFor returns the pass that is due through a pod's mount.
func passFor(s *state, p *pod) duePass { return duePass{p, kindOfPass(s, p), p.due} }

// duePasses returns the passes and previews that are due through any mount, the most urgent first.
func duePasses(s *state) (due []duePass) {
	if s.top.err() != nil {
		return nil
	}
	for _, p := range byPreference(s.pods) {
		if p.due != notDue {
			due = append(due, passFor(s, p))
		}
		if p.hasNewPreview() && p.mayPreview() {
			due = append(due, duePass{p, executor.Preview, record.CauseRequested})
		}
	}
	slices.SortStableFunc(due, func(a, b duePass) int { return a.rank() - b.rank() })
	return due
}

func (d duePass) rank() int { return rank(d.kind, d.cause, d.via.is(policy.Fixing)) }

// rank orders passes by who waits for them. The lowest goes first.
func rank(kind executor.Kind, cause record.Cause, topIsUnfinished bool) int {
	const podsAreDenied, requested, podHasStarted, preview, missedRepairs, periodic = 0, 1, 2, 3, 4, 5
	switch {
	case kind == executor.Preview:
		return preview
	case topIsUnfinished, cause == record.CauseFirstPass:
		return podsAreDenied
	case cause == record.CauseRequested:
		return requested
	case cause == record.CauseMissedRepairs:
		return missedRepairs
	case cause == record.CausePeriodic:
		return periodic
	default:
		return podHasStarted
	}
}

// nextPasses returns the most urgent fix of the top, and the most urgent walk, that may begin now.
func nextPasses(s *state) (topFix, walk *executor.Operation) {
	for _, d := range duePasses(s) {
		switch {
		case !d.mayBegin(s):
		case d.kind.AtTop() && topFix == nil:
			topFix = d.operation(s)
		case d.kind.Walks() && walk == nil:
			walk = d.operation(s)
		}
	}
	return topFix, walk
}

// mayBegin reports whether nothing holds the pass back: no undo, no missing facts and no pause.
func (d duePass) mayBegin(s *state) bool {
	switch {
	case s.Undo != nil, s.Below.is(executor.Undo):
		return false
	case s.top.isOutdated(s.Now): // Another node, or this one's last pass, may have done the work.
		return false
	case d.kind == executor.FixEmpty && s.Below.is(executor.Walk):
		return false
	case d.needsRecord() && !d.via.record.Loaded:
		return false
	default:
		return !s.Now.Before(d.notBefore(s))
	}
}

// needsRecord reports whether the pass waits for the record, which may say that the scope
// was undone or closed on purpose. Only a new pod's empty scope cannot wait for the API.
func (d duePass) needsRecord() bool { return d.kind != executor.FixEmpty || !d.via.isStart() }

// notBefore returns when the last of the pass's pauses ends.
func (d duePass) notBefore(s *state) time.Time {
	at := latest(d.pauseEnds(s), s.obstacle.retryAt(s, d))
	if d.kind == executor.Preview {
		return at
	}
	return latest(at, s.failure.retryAt())
}

// pauseEnds returns when the pause after the last pass ends. Its length follows that pass's cost: see record.PauseAfter.
func (d duePass) pauseEnds(s *state) time.Time {
	if d.kind.AtTop() {
		// A starting pod needs only a few calls at the top, and needs them now. Kubelet paces starts.
		if d.via.is(policy.Fixing) && !d.via.Request.StartIsOver {
			return time.Time{}
		}
		return s.lastTopFix.Add(record.ShortestPause)
	}
	recorded := d.via.record.NotBefore.Automatic
	if d.kind == executor.Preview {
		recorded = d.via.record.NotBefore.Preview
	} else if d.cause == record.CauseRequested {
		recorded = d.via.record.NotBefore.Requested
	}
	return latest(recorded.Time, s.lastWalk.Add(record.ShortestPause))
}

func (d duePass) operation(s *state) *executor.Operation {
	p := d.via
	op := &executor.Operation{
		Kind: d.kind, Via: p.PodMount, Top: s.top.Observation, Target: p.decision.Target, Leave: subPathsToLeave(s, p), Began: s.Now,
		Override: p.decision.Override, LastCompleted: p.record.CompletedAt(), Holds: p.record.Root.Holds,
		WasBlocked: p.blocked, LeaseHeld: s.obstacle.leaseHeld(),
	}
	topIsFinished := p.is(policy.UpToDate)
	op.Via.Request.Rescan = topIsFinished || d.kind == executor.Preview
	op.Plan = record.Plan{
		Group: p.group(), Cause: d.cause, TopFinished: topIsFinished,
		Values: valuesOf(p.decision.Annotated), Rescan: p.decision.Annotated.Rescan,
	}
	if d.kind == executor.Preview {
		op.PreviewRequest = p.decision.Annotated.Preview
	}
	return op
}
