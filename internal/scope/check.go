//go:build linux

package scope

import (
	"errors"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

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
	// urgentCheckPause bounds it where a pod, the top or a pass has outdated the last check.
	urgentCheckPause = 5 * time.Second
	// maxKept is how many findings are remembered. With more, a pod that changes needs another check.
	maxKept = 300
)

// check is a scope's latest.
type check struct {
	// findings is nil once the pods have been judged by them, if they are too many to keep.
	findings *perms.Findings
	// asked are the identities that the storage was to be asked about, and topAccess its answers.
	asked     []policy.IdentityKey
	topAccess map[policy.IdentityKey]perms.Mode
	// began is when it did, and top and modified are how the top stood then.
	began, modified time.Time
	top             perms.Attrs
	// wasThorough is as in its request, and rescanCures says that maintain's rescan is to cure what it has found.
	wasThorough, rescanCures bool
	// foundLarge is when a start's check last stopped short of the scope's end.
	foundLarge time.Time
	// recent counts those that have come soon after each other. Its error is the latest one's.
	recent streak
}

func (c check) pause() time.Duration { return c.recent.pause(firstCheckPause, longestCheckPause) }

// toRemember drops findings that would take too much memory.
func (c check) toRemember() check {
	if c.findings != nil && len(c.findings.Entries) > maxKept {
		c.findings = nil
	}
	return c
}

// wantsChecks is for a pod of a finished scope, and for any other that the scope may deny, such as a reader.
func wantsChecks(s *state, p *pod) bool {
	isFinished := p.is(policy.UpToDate) && !p.Request.Pod.Helper
	return (isFinished || p.mayBeDenied()) && s.top.err() == nil && s.top.IsDir
}

// mayCure reports whether a pod's start may cause a pass over a finished scope.
func (p *pod) mayCure() bool {
	return p.hasGroup() && p.is(policy.UpToDate) && p.rescan.State == policy.Fixing && !p.Request.NeedsNoCure() && !p.awaitsUser
}

// awaitsCheck reports whether no check has read the scope since the pod's latest start.
func awaitsCheck(s *state, p *pod) bool { return wantsChecks(s, p) && p.latestStart().After(p.checked) }

// dueStartCheck returns one check for all the pods that have started since the last.
func dueStartCheck(s *state) *executor.Operation {
	starting := slices.DeleteFunc(byPreference(s.pods), func(p *pod) bool {
		return !awaitsCheck(s, p) || !p.record.Loaded || s.top.seenAt.Before(p.latestStart())
	})
	if len(starting) == 0 || s.top.isOutdated(s.Now) {
		return nil
	}
	curing := slices.DeleteFunc(slices.Clone(starting), func(p *pod) bool { return !p.mayCure() })
	op := checkVia(s, slices.Concat(curing, writersFirst(starting))[0], starting)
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

// writersFirst is for choosing a check's mount. Through one that is read-only, the storage would deny a writer.
func writersFirst(pods []*pod) []*pod {
	isReadOnly := func(p *pod) bool { return p.Request.MountReadOnly }
	return slices.Concat(slices.DeleteFunc(slices.Clone(pods), isReadOnly), pods)
}

func checkVia(s *state, via *pod, askedAbout []*pod) *executor.Operation {
	target := via.decision.RepairTarget()
	if !via.is(policy.UpToDate) {
		target, _ = policy.CheckTarget(via.Request, s.top.Observation)
	}
	op := &executor.Operation{
		Kind: executor.Check, Via: via.PodMount, Top: s.top.Observation, Target: target, Leave: leave(s, via), Began: s.Now,
		Override: via.decision.Override, Holds: via.record.Root.Holds,
		Check: executor.CheckRequest{Matters: mattersToAnyPod(s), Identities: identitiesOf(askedAbout)},
		Plan:  record.Plan{Group: via.group(), Cause: record.CauseStart, TopFinished: true, Values: valuesOf(via.decision.Annotated)},
	}
	op.Via.Request.Rescan = true
	return op
}

// mattersToAnyPod picks the entries that may deny a pod and, under maintain, all that may be wrong.
func mattersToAnyPod(s *state) func(fs.FileMode, perms.Attrs) bool {
	var tests []func(fs.FileMode, perms.Attrs) bool
	seen := sets.New[string]()
	for _, p := range s.pods {
		if !wantsChecks(s, p) || seen.Has(p.Request.AccessDigest()) {
			continue
		}
		seen.Insert(p.Request.AccessDigest())
		tests = append(tests, p.Request.MayNeedCure(), p.Request.MayDeny)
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
	return wantsChecks(s, p) && p.due == notDue && !p.record.IsPending()
}

// routinelyChecked returns the pods that a routine check is for, the one whose mount suits it best first.
func routinelyChecked(s *state) []*pod {
	return writersFirst(slices.DeleteFunc(byPreference(s.pods), func(p *pod) bool {
		return !worthChecking(s, p) || !p.record.Loaded || !hasSettled(s, p)
	}))
}

// nextRoutineCheck returns when one is due, or zero.
func nextRoutineCheck(s *state) time.Time {
	pods, last := routinelyChecked(s), s.check
	if len(pods) == 0 {
		return time.Time{}
	}
	isDenied := slices.ContainsFunc(pods, func(p *pod) bool { return p.access.State != "" })
	afterPause := last.recent.at.Add(last.pause())
	switch {
	case last.recent.count == 0:
		return s.Now
	case last.recent.err != nil:
		return afterPause
	case slices.ContainsFunc(pods, func(p *pod) bool { return needsNewCheck(s, p) }):
		return earliest(afterPause, last.recent.at.Add(urgentCheckPause))
	case !s.top.modified.Equal(last.modified) && !pods[0].decision.Maintain: // Under maintain, it would only race with the repairs.
		return afterPause
	case isDenied && s.top.seenAt.After(last.recent.at): // A cure by hand gives no sign.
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
	pods := routinelyChecked(s)
	op := checkVia(s, pods[0], pods)
	// A Warning must neither end nor be missed only because its entries lie deeper than a routine check reads.
	op.Check.Thorough = slices.ContainsFunc(pods, func(p *pod) bool {
		lostFindings := s.check.wasThorough && needsNewCheck(s, p)
		return p.access.Warns() || len(p.record.Warnings) > 0 || lostFindings
	})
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
	m.pods = map[string]podMemory{}
	maps.Copy(m.pods, s.Memory.pods)
	for _, p := range s.pods {
		memory := m.pods[p.PodUID]
		if start, wasForPod := run.Check.Starts[p.PodUID]; wasForPod {
			memory.checked = start
			lackedUser := slices.Contains(run.Check.WithoutUser, p.PodUID)
			memory.checkAtRequest = lackedUser && run.Findings != nil && slices.ContainsFunc(run.Findings.Entries, p.Request.IsCured())
		}
		m.pods[p.PodUID] = memory
	}
	m.check = s.check.after(s, run)
	if run.Report.Top != nil && run.Report.Top.Attrs != s.top.Attrs {
		m.top = m.top.probeAt(s.Now)
	}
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
	if len(run.Check.Starts) == 0 || c.top != run.Report.Top.Attrs { // A start's check asks only about the pods that start.
		c.asked, c.topAccess = nil, nil
	}
	c.asked = slices.Collect(maps.Keys(sets.KeySet(run.Check.Identities).Insert(c.asked...)))
	answers := map[policy.IdentityKey]perms.Mode{}
	maps.Copy(answers, c.topAccess)
	maps.Copy(answers, run.TopAccess)
	c.began, c.modified, c.top, c.findings, c.topAccess = run.Began, run.Modified, run.Report.Top.Attrs, run.Findings, answers
	c.wasThorough, c.rescanCures = run.Check.Thorough, rescanCures(s, run) != nil
	if len(run.Check.Starts) > 0 && !run.Findings.Complete {
		c.foundLarge = run.Began
	}
	return c
}

// rescanCures returns a pod under whose maintain a rescan is to cure what a check has left, in place of an Event. It may be nil.
func rescanCures(s *state, run *Running) *pod {
	curable := run.Findings != nil && slices.ContainsFunc(run.Findings.Entries, func(entry perms.Finding) bool { return entry.Want != entry.Attrs })
	return pickPod(s.pods, func(p *pod) bool {
		refusedLastPass := p.record.LastPass != nil && p.record.LastPass.Failed > 0 // It would refuse the next too.
		return curable && p.decision.Maintain && p.is(policy.UpToDate) && wantsChecks(s, p) && p.rescan.State == policy.Fixing && !refusedLastPass
	})
}
