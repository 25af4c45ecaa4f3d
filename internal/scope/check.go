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
	// A start's check is made up to maxTries times, retryPause apart, if the API fails or the top changes under it.
	maxTries, retryPause = 3, 300 * time.Millisecond
	// maxKept is how many findings are remembered. With more, a pod that changes needs another check.
	maxKept = 300
)

// check is what a node remembers of a scope's latest check.
type check struct {
	// findings is nil once the pods have been judged by them, if they are too many to keep.
	findings *perms.Findings
	// pickedFor is as in its request: the findings say nothing of any other container.
	pickedFor sets.Set[policy.FindingsKey]
	// asked are the identities that the storage was to be asked about, and topAccess its answers.
	asked     sets.Set[policy.IdentityKey]
	topAccess map[policy.IdentityKey]perms.Mode
	// began is when the check began. top and modified are the top's attributes and modification time then.
	began, modified time.Time
	top             perms.Attrs
	// wasThorough is as in its request, and rescanCures says that maintain's rescan is to cure what it has found.
	wasThorough, rescanCures bool
	// needsThorough says that a start has had only a short check, which did not reach the end.
	needsThorough bool
	// curable has the entries that a pass would change, as known after the last check, which began at
	// triedAt. Unlike the fields above, these two are also set by a check that has failed.
	curable []perms.Finding
	triedAt time.Time
	// tries counts the checks in a row that have failed transiently.
	tries int
	// foundLarge is when a start's check last stopped short of the scope's end.
	foundLarge time.Time
	// recent counts the checks that have come soon after each other, for the pause between routine ones.
	recent backoff
}

func (c check) pause() time.Duration { return c.recent.pause(firstCheckPause, longestCheckPause) }

// toRemember drops findings that would take too much memory.
func (c check) toRemember() check {
	if c.findings != nil && len(c.findings.Entries) > maxKept {
		c.findings = nil
	}
	return c
}

// wantsChecks reports whether the scope is checked for a pod: one whose top is finished, or any other that it may deny, such as a reader.
func wantsChecks(s *state, p *pod) bool {
	isFinished := p.is(policy.UpToDate) && !p.Request.Pod.Helper
	isReadableDir := s.top.err() == nil && s.top.IsDir
	return isReadableDir && (isFinished || p.mayBeDenied())
}

// mayCure reports whether a pod's start may cause a pass over a finished scope.
func (p *pod) mayCure() bool {
	if !p.hasGroup() || p.awaitsUser {
		return false
	}
	return p.is(policy.UpToDate) && p.mayRescan() && !p.Request.NeedsNoCure()
}

// awaitsCheck reports whether no check has read the scope since the pod's latest start.
func awaitsCheck(s *state, p *pod) bool { return wantsChecks(s, p) && p.start.After(p.checked) }

// startCheckIsDue reports whether the check for a pod's start may begin. It waits for a probe of the top, and for
// the record, which may have a hold. If the record cannot be read, only a pod that gets no cure is checked.
func startCheckIsDue(s *state, p *pod) bool {
	recordIsReady := p.record.Loaded || p.record.Err != nil && !p.mayCure()
	return awaitsCheck(s, p) && recordIsReady && !s.top.seenAt.Before(p.start)
}

// hasJustHadPass reports whether a whole pass has ended since the pod's start, or is ending.
func (p *pod) hasJustHadPass() bool {
	firstPassIsEnding := p.record.Completed == nil && p.record.InProgress != nil
	return firstPassIsEnding || p.record.CompletedAt().After(p.start)
}

// foundCurable reports whether a check since the pod's mount has found an entry that denies it, and that is not cured yet.
func foundCurable(s *state, p *pod) bool {
	var found []perms.Finding
	if s.Check != nil {
		found = s.Check.Curable
	}
	isCuredSince := s.Check != nil && s.Check.Writing || p.record.CompletedAt().After(s.check.triedAt)
	if !isCuredSince && !s.check.triedAt.Before(p.Since) {
		found = slices.Concat(found, s.check.curable)
	}
	return len(found) > 0 && slices.ContainsFunc(found, p.Request.IsCured())
}

// retryAt returns when the next start's check may begin.
func (c check) retryAt() time.Time {
	if c.tries == 0 {
		return time.Time{}
	}
	return c.recent.at.Add(retryPause)
}

// dueStartCheck returns one check for all the pods that have started since the last, or nil.
func dueStartCheck(s *state) *executor.Operation {
	starting := filter(byPreference(s.pods), func(p *pod) bool { return startCheckIsDue(s, p) })
	if len(starting) == 0 || s.top.isOutdated(s.Now) || s.Now.Before(s.check.retryAt()) {
		return nil
	}
	curing := filter(starting, (*pod).mayCure)
	op := checkVia(s, slices.Concat(curing, writersFirst(starting))[0], starting)
	// A container that has waited for a pass waits only for a short look at what was added behind that. The rest is read once it runs.
	op.Check.Thorough = slices.ContainsFunc(starting, func(p *pod) bool { return !p.hasJustHadPass() })
	op.Check.Starts = map[string]time.Time{}
	for _, p := range starting {
		op.Check.Starts[p.PodUID] = p.start
		if p.awaitsUser {
			op.Check.WithoutUser = append(op.Check.WithoutUser, p.PodUID)
		}
	}
	op.Check.Cures = curedForAny(curing)
	return op
}

// curedForAny picks the findings that are to be cured for any of the pods. It is nil if there is no pod.
func curedForAny(pods []*pod) func(perms.Finding) bool {
	if len(pods) == 0 {
		return nil
	}
	var tests []func(perms.Finding) bool
	for _, p := range pods {
		tests = append(tests, p.Request.IsCured())
	}
	return func(finding perms.Finding) bool {
		return slices.ContainsFunc(tests, func(isCured func(perms.Finding) bool) bool { return isCured(finding) })
	}
}

// cureTarget is what a check through a pod's mount gives to the entries that it cures.
func cureTarget(s *state, via *pod) perms.Target {
	target := via.decision.RepairTarget()
	// Some storage shows that it has no ACLs only when one is set, and its top would look unfinished.
	target.ACL = target.ACL && s.top.DefaultACL != perms.ACLUnsupported
	return target
}

// writersFirst orders pods for the choice of a mount to ask the storage through. One that is read-only would deny a writer.
func writersFirst(pods []*pod) []*pod {
	return slices.SortedStableFunc(slices.Values(pods), func(a, b *pod) int {
		return trueFirst(!a.Request.MountReadOnly, !b.Request.MountReadOnly)
	})
}

// checkVia returns a check through one pod's mount, which asks the storage about the users of askedAbout.
func checkVia(s *state, via *pod, askedAbout []*pod) *executor.Operation {
	target := cureTarget(s, via)
	if !via.is(policy.UpToDate) {
		target, _ = policy.CheckTarget(via.Request, s.top.Observation)
	}
	checked := filter(s.pods, func(p *pod) bool { return wantsChecks(s, p) })
	op := &executor.Operation{
		Kind: executor.Check, Via: via.PodMount, Top: s.top.Observation, Target: target, Leave: subPathsToLeave(s, via), Began: s.Now,
		Override: via.decision.Override, Holds: via.record.Root.Holds,
		Check: executor.CheckRequest{
			Matters: mattersToAny(checked), Enters: enteredByAnyPod(s), PickedFor: containersOf(checked), Identities: identitiesOf(s, askedAbout),
		},
		Plan: record.Plan{Group: via.group(), Cause: record.CauseStart, TopFinished: true, Values: valuesOf(via.decision.Annotated)},
	}
	op.Via.Request.Rescan = true
	return op
}

// mattersToAny picks the entries that may deny any of the pods and, under maintain, all that may be wrong.
func mattersToAny(pods []*pod) func(fs.FileMode, perms.Attrs) bool {
	var tests []func(fs.FileMode, perms.Attrs) bool
	seen := sets.New[string]()
	for _, p := range pods {
		if seen.Has(p.Request.AccessDigest()) {
			continue
		}
		seen.Insert(p.Request.AccessDigest())
		tests = append(tests, p.Request.MayNeedCure(), p.Request.MayDeny)
		if group := p.group(); p.decision.Maintain {
			tests = append(tests, func(_ fs.FileMode, entry perms.Attrs) bool {
				return entry.GID != group || !entry.Mode.OfGroup().Has(entry.Mode.OfOwner())
			})
		}
	}
	return func(kind fs.FileMode, entry perms.Attrs) bool {
		return slices.ContainsFunc(tests, func(matters func(fs.FileMode, perms.Attrs) bool) bool { return matters(kind, entry) })
	}
}

// containersOf returns those of the pods' containers that can be denied.
func containersOf(pods []*pod) sets.Set[policy.FindingsKey] {
	keys := sets.New[policy.FindingsKey]()
	for _, p := range pods {
		keys.Insert(p.Request.FindingsKeys()...)
	}
	return keys
}

// enteredByAnyPod picks the directories that a pod which may be denied can enter.
func enteredByAnyPod(s *state) func(perms.Attrs) bool {
	identities := slices.Collect(maps.Values(identitiesOf(s, s.pods)))
	return func(dir perms.Attrs) bool {
		const search = 0o1
		return slices.ContainsFunc(identities, func(id perms.Identity) bool { return id.Access(dir)&search != 0 })
	}
}

// worthChecking is wantsChecks, unless a pass is due, which would outdate the check.
func worthChecking(s *state, p *pod) bool {
	return wantsChecks(s, p) && p.due == notDue && !p.record.IsPending()
}

// routinelyChecked returns the pods that a routine check asks about, the one whose mount suits it best first.
// Its answers replace all earlier ones, so it includes the pods that are still starting.
func routinelyChecked(s *state) []*pod {
	return writersFirst(filter(byPreference(s.pods), func(p *pod) bool { return worthChecking(s, p) && !p.awaitsRecord() }))
}

// nextRoutineCheck returns when one is due, or zero. A pod that is still starting causes
// one only if the gate has named a user for it that the last check did not cover.
func nextRoutineCheck(s *state) time.Time {
	pods := filter(routinelyChecked(s), func(p *pod) bool { return hasSettled(s, p) || gateUserIsUnchecked(s, p) })
	last := s.check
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
	case slices.ContainsFunc(pods, func(p *pod) bool { return gateUserIsUnchecked(s, p) }):
		return s.Now
	case last.needsThorough, slices.ContainsFunc(pods, func(p *pod) bool { return needsNewCheck(s, p) }):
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
	if !hasCome(at, s.Now) || s.AtTop != nil || routineCheckMustWait(s) {
		return nil
	}
	pods := routinelyChecked(s)
	op := checkVia(s, pods[0], pods)
	// A Warning must neither end nor be missed only because its entries lie deeper than a routine check reads.
	// Its findings replace those of all pods, so that holds also for one that is starting, and whose user may not be known yet.
	isWarned := s.anyPod(func(p *pod) bool { return p.access.Warns() || len(p.record.Warnings) > 0 })
	isUnjudged := func(p *pod) bool { return needsNewCheck(s, p) || wantsChecks(s, p) && !hasSettled(s, p) }
	op.Check.Thorough = s.check.needsThorough || isWarned || s.check.wasThorough && s.anyPod(isUnjudged)
	return op
}

func routineCheckMustWait(s *state) bool {
	return s.Below != nil || len(duePasses(s)) > 0 || s.anyPod(func(p *pod) bool { return awaitsCheck(s, p) })
}

// reasonToStopCheck returns why a running check must stop, or nil.
func reasonToStopCheck(s *state, run *Running, via *pod) error {
	isRoutine := len(run.Check.Starts) == 0
	// The gate waits only 150 ms, which must not go on entries that were read before the container's start.
	isLeftOut := func(p *pod) bool {
		isAtGate := waitsForCheck(s, p) && !p.Requested.IsZero()
		return isAtGate && startCheckIsDue(s, p) && !run.Check.Starts[p.PodUID].Equal(p.start)
	}
	switch {
	case !run.Curing && !run.Writing && s.anyPod(isLeftOut):
		return errPreempted
	case s.Undo != nil:
		return errPreempted
	case isRoutine && (!wantsChecks(s, via) || routineCheckMustWait(s)):
		return errPreempted
	case run.Check.Cures == nil:
		return nil
	case !via.mayRescan():
		return stoppedByState(via.rescan)
	case !reflect.DeepEqual(cureTarget(s, via), run.Target), !reflect.DeepEqual(subPathsToLeave(s, via), run.Leave):
		return errNewTarget
	default:
		return nil
	}
}

// failedTransiently reports whether a check has failed for a cause that may be gone in a moment.
func failedTransiently(run *Running) bool {
	_, wasStopped := errors.AsType[executor.StoppedError](run.Err)
	return run.LackedAPI() || run.Interrupted() && !wasStopped
}

// learnCheck returns the memory after a check. Unless the check is to be tried again, the starts that it was
// for count as checked even if its cure has failed, so that a container is held for one cure at most.
func learnCheck(s *state, run *Running) Memory {
	m := s.Memory
	m.check.curable, m.check.triedAt = m.check.curableAfter(run), run.Began
	switch {
	case failedTransiently(run) && m.check.tries+1 < maxTries:
		m.check.tries++
		m.check.recent = m.check.recent.plus(run.Err, s.Now)
		m.top = m.top.probeAt(s.Now)
		return m
	case run.Interrupted() && !failedTransiently(run):
		return m
	}
	m.pods = map[string]podMemory{}
	maps.Copy(m.pods, s.Memory.pods)
	for _, p := range s.pods {
		start, wasForPod := run.Check.Starts[p.PodUID]
		userCameSince := slices.Contains(run.Check.WithoutUser, p.PodUID) && p.mayCure()
		needsAnother := userCameSince && slices.ContainsFunc(run.Curable, p.Request.IsCured())
		if memory := m.pods[p.PodUID]; wasForPod && !needsAnother {
			memory.checked = start
			m.pods[p.PodUID] = memory
		}
	}
	m.check.tries = 0
	m.check = m.check.after(s, run)
	if run.Report.Top != nil && run.Report.Top.Attrs != s.top.Attrs {
		m.top = m.top.probeAt(s.Now)
	}
	return m
}

// curableAfter returns what run has found curable. If it was cut short, as when its pod left, it says
// nothing of the entries that it did not reach, so the earlier findings stay too.
func (c check) curableAfter(run *Running) []perms.Finding {
	if run.Findings != nil {
		return run.Curable
	}
	all := slices.Concat(run.Curable, c.curable)
	return all[:min(len(all), maxKept)]
}

// after returns what is remembered once run has ended.
func (c check) after(s *state, run *Running) check {
	if quietSpell := max(2*c.pause(), 2*time.Minute); s.Now.Sub(c.recent.at) > quietSpell {
		c.recent = backoff{}
	}
	c.recent = c.recent.plus(run.Err, s.Now)
	if run.Findings == nil {
		return c
	}
	if len(run.Check.Starts) == 0 || c.top != run.Report.Top.Attrs { // A start's check asks only about the pods that start.
		c.asked, c.topAccess = nil, nil
	}
	c.asked = c.asked.Union(sets.KeySet(run.Check.Identities))
	answers := map[policy.IdentityKey]perms.Mode{}
	maps.Copy(answers, c.topAccess)
	maps.Copy(answers, run.TopAccess)
	c.findings, c.pickedFor, c.topAccess = run.Findings, run.Check.PickedFor, answers
	c.began, c.modified, c.top = run.Began, run.Modified, run.Report.Top.Attrs
	c.wasThorough, c.rescanCures = run.Check.Thorough, rescanCures(s, run) != nil
	stoppedShort := len(run.Check.Starts) > 0 && !run.Findings.Complete
	c.needsThorough = stoppedShort && !run.Check.Thorough
	if stoppedShort && run.Check.Thorough {
		c.foundLarge = run.Began
	}
	return c
}

// rescanCures returns a pod under maintain for which a rescan will correct the entries that a check has
// left wrong, or nil. Such entries get that rescan in place of a Drifted Event.
func rescanCures(s *state, run *Running) *pod {
	isWrong := func(entry perms.Finding) bool { return entry.Want != entry.Attrs }
	if run.Findings == nil || !slices.ContainsFunc(run.Findings.Entries, isWrong) {
		return nil
	}
	return pickPod(s.pods, func(p *pod) bool {
		isMaintained := p.decision.Maintain && p.is(policy.UpToDate) && p.mayRescan()
		return isMaintained && wantsChecks(s, p) && !hadRefusals(p.record.LastPass)
	})
}

// hadRefusals reports whether the storage refused some of a pass's changes, as it would those of the next.
func hadRefusals(pass *record.Pass) bool {
	isSquashed := func(left record.Left) bool { return left.Cause == perms.CauseSquashed.String() }
	return pass != nil && (pass.Failed > 0 || slices.ContainsFunc(pass.LeftBy, isSquashed))
}
