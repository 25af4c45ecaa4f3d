//go:build linux

package scope

import (
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A finished top says nothing of what was added below it since. A check reads entries to find that.
// At a pod's start it runs at once, beside any pass, and cures what denies the pod. At other
// times it only reports, and makes way for every pass.

const (
	// The pause between routine checks doubles while they keep being due.
	firstCheckPause, longestCheckPause = time.Second, 15 * time.Minute
	// urgentCheckPause bounds it for a drift that a pass may have cured.
	urgentCheckPause = 30 * time.Second
	// maxKept is how many of a check's findings are remembered.
	maxKept = 300
)

// check is a scope's latest.
type check struct {
	// denying holds the findings that deny some pod.
	denying []perms.Finding
	// began is when it did, and group and modified are how the top stood then.
	began, modified time.Time
	group           uint32
	// foundLarge is when a start's check last stopped short of the scope's end.
	foundLarge time.Time
	// recent counts those that have come soon after each other. Its error is the latest one's.
	recent streak
}

func (c check) pause() time.Duration { return c.recent.pause(firstCheckPause, longestCheckPause) }

func wantsChecks(s *state, p *pod) bool {
	return p.is(policy.UpToDate) && !p.Request.Pod.Helper && s.top.err() == nil
}

// mayCure reports whether a pod's start may cause a pass over a finished scope.
func (p *pod) mayCure() bool {
	return p.hasGroup() && p.rescan.State == policy.Fixing && !p.Request.NeedsNoCure() && !p.awaitsUser
}

// awaitsCheck reports whether no check has read the scope since the pod's latest start.
func awaitsCheck(s *state, p *pod) bool { return wantsChecks(s, p) && p.latestStart().After(p.checked) }

// dueStartCheck returns one check for all the pods that have started since the last.
func dueStartCheck(s *state) *executor.Operation {
	starting := slices.DeleteFunc(byPreference(s.pods), func(p *pod) bool {
		return !awaitsCheck(s, p) || !p.record.Loaded || s.top.seenAt.Before(p.latestStart())
	})
	if len(starting) == 0 || !s.top.HoldsData || s.top.isOutdated(s.Now) {
		return nil
	}
	curing := slices.DeleteFunc(slices.Clone(starting), func(p *pod) bool { return !p.mayCure() })
	op := checkVia(s, slices.Concat(curing, starting)[0])
	op.Check.Starts, op.Check.Thorough = map[string]time.Time{}, true
	for _, p := range starting {
		op.Check.Starts[p.PodUID] = p.latestStart()
		if p.awaitsUser {
			op.Check.WithoutUser = append(op.Check.WithoutUser, p.PodUID)
		}
	}
	var cures []func(perms.Finding) bool
	for _, p := range curing {
		cures = append(cures, p.Request.IsCured())
	}
	if cures != nil {
		op.Check.Cures = anyOf(cures)
	}
	return op
}

func anyOf(tests []func(perms.Finding) bool) func(perms.Finding) bool {
	return func(finding perms.Finding) bool {
		return slices.ContainsFunc(tests, func(test func(perms.Finding) bool) bool { return test(finding) })
	}
}

func checkVia(s *state, via *pod) *executor.Operation {
	op := &executor.Operation{
		Kind: executor.Check, Via: via.PodMount, Top: s.top.Observation, Target: via.decision.RepairTarget(), Leave: leave(s, via), Began: s.Now,
		Override: via.decision.Override, Holds: via.record.Root.Holds, Check: executor.CheckRequest{Matters: mattersToAnyPod(s)},
		Plan: record.Plan{Group: via.group(), Cause: record.CauseStart, TopFinished: true, Values: valuesOf(via.decision.Annotated)},
	}
	op.Via.Request.Rescan = true
	return op
}

// mattersToAnyPod picks the entries that may deny a pod and, under maintain, all that may be wrong.
func mattersToAnyPod(s *state) func(fs.FileMode, perms.Attrs) bool {
	var tests []func(fs.FileMode, perms.Attrs) bool
	for _, p := range s.pods {
		if !wantsChecks(s, p) {
			continue
		}
		tests = append(tests, p.Request.MayNeedCure())
		if group := p.group(); p.decision.Maintain {
			tests = append(tests, func(_ fs.FileMode, entry perms.Attrs) bool {
				ownerBits, groupBits := entry.Mode>>6&0o7, entry.Mode>>3&0o7
				return entry.GID != group || ownerBits&^groupBits != 0
			})
		}
	}
	return func(kind fs.FileMode, entry perms.Attrs) bool {
		return slices.ContainsFunc(tests, func(matters func(fs.FileMode, perms.Attrs) bool) bool { return matters(kind, entry) })
	}
}

// worthChecking leaves out a scope for which a pass is due.
func worthChecking(s *state, p *pod) bool {
	return wantsChecks(s, p) && s.top.HoldsData && p.due == notDue && !p.record.IsPending()
}

// checkIsOutdated reports whether a pass has put right all that it could since the check, or the pod's group is another.
func checkIsOutdated(s *state, p *pod) bool {
	return p.record.CompletedAt().After(s.check.began) || s.check.group != p.group()
}

func routineCheckVia(s *state) *pod {
	return pickPod(s.pods, func(p *pod) bool { return worthChecking(s, p) && p.record.Loaded && hasSettled(s, p) })
}

// nextRoutineCheck returns when one is due, or zero.
func nextRoutineCheck(s *state) time.Time {
	via, last := routineCheckVia(s), s.check
	if via == nil {
		return time.Time{}
	}
	drifted := len(last.denying) > 0
	afterPause := last.recent.at.Add(last.pause())
	switch {
	case last.recent.count == 0:
		return s.Now
	case last.recent.err != nil:
		return afterPause
	case drifted && checkIsOutdated(s, via):
		return earliest(afterPause, last.recent.at.Add(urgentCheckPause))
	case !s.top.modified.Equal(last.modified) && !via.decision.Maintain: // Under maintain, it would only race with the repairs.
		return afterPause
	case drifted && s.top.seenAt.After(last.recent.at): // A cure by hand gives no sign.
		return afterPause
	default:
		return time.Time{}
	}
}

// dueCheck returns the check that should run now, if any.
func dueCheck(s *state) *executor.Operation {
	if s.Undo != nil || s.Below.is(executor.Undo) {
		return nil
	}
	if op := dueStartCheck(s); op != nil {
		return op
	}
	at := nextRoutineCheck(s)
	if at.IsZero() || s.Now.Before(at) || s.AtTop != nil || routineCheckMustWait(s) {
		return nil
	}
	op := checkVia(s, routineCheckVia(s))
	// A Warning must not end only because its entries lie deeper than a routine check reads.
	op.Check.Thorough = slices.ContainsFunc(s.pods, func(p *pod) bool { return wantsChecks(s, p) && judge(p, s.check).Warns() })
	return op
}

func routineCheckMustWait(s *state) bool {
	return s.Below != nil || len(duePasses(s)) > 0 || slices.ContainsFunc(s.pods, func(p *pod) bool { return awaitsCheck(s, p) })
}

func reasonToStopCheck(s *state, run *Running, via *pod) error {
	isRoutine := len(run.Check.Starts) == 0
	switch {
	case s.Undo != nil, isRoutine && (!wantsChecks(s, via) || routineCheckMustWait(s)):
		return errMakesWay
	case run.Check.Cures == nil:
		return nil
	case via.rescan.State != policy.Fixing:
		return stoppedByState(via.rescan)
	case !reflect.DeepEqual(via.decision.RepairTarget(), run.Target), !reflect.DeepEqual(leave(s, via), run.Leave):
		return errNewTarget
	default:
		return nil
	}
}

// learnCheck returns the memory after a check. Whatever else has become of it, the
// starts that it was for are over: a container is held for one such pass at most.
func learnCheck(s *state, run *Running) Memory {
	m := s.Memory
	if run.Interrupted() && !errors.Is(run.Err, executor.ErrOutdated) {
		m.top = m.top.probeAt(s.Now)
		return m
	}
	m.pods = make(map[string]podMemory, len(s.pods))
	for _, p := range s.pods {
		memory := s.Memory.pods[p.PodUID]
		if start, wasForPod := run.Check.Starts[p.PodUID]; wasForPod {
			memory.checked = start
			lackedUser := slices.Contains(run.Check.WithoutUser, p.PodUID)
			memory.checkAtRequest = lackedUser && run.Findings != nil && slices.ContainsFunc(run.Findings.Entries, p.Request.IsCured())
		}
		m.pods[p.PodUID] = memory
	}
	m.check = s.check.after(s, run)
	return m
}

func (c check) after(s *state, run *Running) check {
	if quietSpell := max(2*c.pause(), 2*time.Minute); s.Now.Sub(c.recent.at) > quietSpell {
		c.recent = streak{}
	}
	c.recent = c.recent.plus(run.Err, s.Now)
	if run.Findings == nil {
		return c
	}
	c.began, c.modified, c.group, c.denying = run.Began, run.Modified, run.Target.Group, nil
	if len(run.Check.Starts) > 0 && !run.Findings.Complete {
		c.foundLarge = run.Began
	}
	if rescanCures(s, run) != nil {
		return c
	}
	var denies []func(perms.Finding) bool
	for _, p := range s.pods {
		if wantsChecks(s, p) {
			denies = append(denies, p.Request.IsCured())
		}
	}
	for _, finding := range run.Findings.Entries {
		if len(c.denying) < maxKept && anyOf(denies)(finding) {
			c.denying = append(c.denying, finding)
		}
	}
	return c
}

// rescanCures returns a pod under whose maintain a rescan is to cure what a check has left, in place of an Event. It may be nil.
func rescanCures(s *state, run *Running) *pod {
	curable := run.Findings != nil && slices.ContainsFunc(run.Findings.Entries, func(entry perms.Finding) bool { return entry.Want != entry.Attrs })
	return pickPod(s.pods, func(p *pod) bool {
		refusedLastPass := p.record.LastPass != nil && p.record.LastPass.Failed > 0 // It would refuse the next too.
		return curable && p.decision.Maintain && wantsChecks(s, p) && p.rescan.State == policy.Fixing && !refusedLastPass
	})
}

// drift returns the notice for a pod that some of the check's findings deny. Its start, or its init containers, may yet cure them.
func drift(s *state, p *pod) Notice {
	if len(s.check.denying) == 0 || checkIsOutdated(s, p) || awaitsCheck(s, p) || !hasSettled(s, p) {
		return Notice{}
	}
	return judge(p, s.check)
}

func judge(p *pod, c check) Notice {
	verdict, warning, found := policy.Drift(p.Request, c.denying)
	return Notice{Verdict: verdict, Mild: found && !warning}
}
