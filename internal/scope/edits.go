//go:build linux

package scope

import (
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// This file has the changes that a node makes to the records outside a pass. Most of them are
// worked out again at each Sync, for as long as the record does not show them.

// previewWait is how long a node that may not make a preview leaves it to one that may.
const previewWait = 3 * time.Second

// recordsToFollow returns the records to watch: one for each claim that leads to the scope, unless the agent has nothing to say of it.
func recordsToFollow(s *state, action Action) (refs []record.Ref) {
	// No API request may come between the mount of an empty scope and its chown, so no new watch begins then.
	runsAtTop := s.AtTop != nil && !s.AtTop.Hung()
	startsAtTop := action.Start != nil && action.Start.Kind.AtTop()
	noNewWatch := !s.top.HoldsData && (runsAtTop || startsAtTop)
	for _, p := range s.pods {
		if !p.usesRecord() {
			continue
		}
		_, followed := s.Records[p.Request.Claim.UID]
		listed := slices.ContainsFunc(refs, func(ref record.Ref) bool { return ref.Claim.UID == p.Request.Claim.UID })
		if !listed && (followed || !noNewWatch) {
			refs = append(refs, p.ref())
		}
	}
	for _, m := range s.Departed {
		// Another node may find a failure's cause cured. Until the API tells how a pod has ended, its Warning stays.
		if _, followed := s.Records[m.Request.Claim.UID]; s.failedPods[m.PodUID].lasts() || followed && !m.Request.Pod.Failed {
			refs = append(refs, record.RefOf(m.Request.Claim, s.Key.SubPath))
		}
	}
	return refs
}

// usesRecord reports whether the agent may have anything to read or write in the scope's record for the pod.
func (p *pod) usesRecord() bool {
	if p.Unresolved != nil {
		return false
	}
	mayGetWarning := p.mayBeDenied() || p.Request.Shared() || p.caveat.State != ""
	return p.needsTop || p.Request.Pod.Helper || mayGetWarning
}

func markStale(s *state, cause record.Cause) record.Edit {
	return record.MarkStale(record.Stale{Token: record.NewToken(s.Node, s.Now), Cause: cause})
}

// editsAfter returns what an operation that has just ended has found out.
func editsAfter(s *state, run *Running) []Edit {
	if run.Err != nil {
		return nil
	}
	switch run.Kind {
	case executor.Probe:
		if resetter := pickPod(s.pods, func(p *pod) bool { return p.PodUID == s.top.resetBy }); resetter != nil {
			return []Edit{{resetter.ref().Root(), record.NoteTopReset(resetter.PodUID)}}
		}
	case executor.Check:
		if p := rescanCures(s, run); p != nil && !s.repairs.gap {
			return []Edit{{p.ref(), markStale(s, record.CauseMissedRepairs)}}
		}
	default:
	}
	return nil
}

// edits returns where the records differ from what this node knows.
func edits(s *state, status Status, allowed *Maintenance) []Edit {
	all := append(repairEdits(s, allowed), failedPodEdits(s)...)
	warned := map[record.Ref]bool{}
	for _, p := range s.pods {
		if !p.record.Loaded {
			continue
		}
		for _, edit := range podEdits(s, p) {
			all = append(all, Edit{p.ref(), edit})
		}
		for _, hold := range p.record.Root.Holds {
			if p.isDecided() && s.Undo == nil && isOverruled(s, p, hold) {
				all = append(all, Edit{p.ref().Root(), record.Release(hold)})
			}
		}
		if !warned[p.ref()] {
			warned[p.ref()] = true
			all = append(all, warningEdits(s, p, status)...)
		}
	}
	return all
}

// podEdits returns what one pod's mount adds to the record of its scope.
func podEdits(s *state, p *pod) (edits []record.Edit) {
	if p.isDecided() && !s.top.IsDir {
		return answersForSingleFile(s, p)
	}
	if p.answersRequests() && refusesPreview(s, p) {
		edits = append(edits, record.SkipPreview(refusedPreview(s, p)))
	}
	if !p.isDecided() {
		return edits
	}
	if startAsksForRescan(s, p) {
		edits = append(edits, markStale(s, record.CauseStale))
	}
	if waitsForPause(s, p) {
		edits = append(edits, record.MarkPending(record.NewToken(s.Node, s.Now), p.record.CompletedAt()))
	}
	if resetIsOver(s, p) {
		edits = append(edits, record.EndTopReset(p.record.TopResetBy))
	}
	isClosed := s.top.GID == p.group() && !s.top.OpenTo(p.group())
	closedOnPurpose := isClosed && p.sawOpen && p.is(policy.Private)
	if closedOnPurpose && !p.record.CompletedFor(p.group()) && !p.record.TopClosed {
		edits = append(edits, record.NoteTopClosed())
	}
	return edits
}

// answersForSingleFile answers the requests for a subPath that is a file, such as app.conf.
// It gets no pass, but the kubectl plugin waits for an answer from each scope.
func answersForSingleFile(s *state, p *pod) (edits []record.Edit) {
	nothingToDo := skippedPass(s, p, report.PassFixed)
	if p.hasNewRescan() {
		edits = append(edits, record.SkipRescan(p.decision.Annotated.Rescan, nothingToDo))
	}
	if p.hasNewPreview() {
		nothingToDo.Request = p.decision.Annotated.Preview
		edits = append(edits, record.SkipPreview(nothingToDo))
	}
	return edits
}

// skippedPass is the summary of a pass that ends before it begins.
func skippedPass(s *state, p *pod, result report.PassResult) record.Pass {
	now := metav1.NewTime(s.Now)
	return record.Pass{Node: s.Node, SubPath: p.ref().SubPath, Group: p.group(), Started: now, Ended: now, Result: string(result)}
}

// startAsksForRescan reports whether a new pod with fsGroupChangePolicy: Always must mark the record
// stale. It need not if a first pass has yet to begin, since that will see all that a rescan would.
func startAsksForRescan(s *state, p *pod) bool {
	isNewStart := p.isStart() && !p.startNoted && !p.awaitsUser
	asksAlways := p.hasGroup() && p.Request.Pod.ChangeAlways
	if !isNewStart || !asksAlways || !s.top.HoldsData {
		return false
	}
	progress := p.record.InProgress
	passBeganEarlier := progress != nil && progress.Started.Before(new(record.Micro(p.Since)))
	passCameFirst := p.is(policy.UpToDate) || wasOnlyReset(s, p) || passBeganEarlier
	return passCameFirst && p.mayRescan()
}

// waitsForPause reports whether a walk is due that the record does not show yet, and must wait for the pause after the last one.
func waitsForPause(s *state, p *pod) bool {
	switch {
	case p.due == notDue, p.due == record.CausePeriodic, p.blocked:
		return false
	case p.record.IsPending(), p.record.Completed == nil:
		return false
	case s.Below != nil, !topIsCurrent(s):
		return false
	}
	pass := passFor(s, p)
	return pass.kind == executor.Walk && s.Now.Before(pass.pauseEnds(s))
}

// topIsCurrent reports whether the top has been read since the last change of anything else, the record included.
func topIsCurrent(s *state) bool {
	needsProbe := s.Probe == Prompt || s.top.isOutdated(s.Now) || s.top.failures.count > 0
	return !needsProbe && s.AtTop == nil
}

// resetIsOver reports whether a top that another pod's mount has reset is finished again, or may not be opened.
func resetIsOver(s *state, p *pod) bool {
	if p.record.TopResetBy == "" || !topIsCurrent(s) {
		return false
	}
	mayNotOpen := p.hasGroup() && p.group() == s.top.GID && !anythingIsDue(s)
	return s.top.Marked() || mayNotOpen
}

// answersRequests reports whether a requested rescan or preview gets an answer for this pod, if only a refusal.
// The kubectl plugin waits for one from the pod that it has started, whatever the state of the scope.
func (p *pod) answersRequests() bool {
	isAwaited := p.Unresolved == nil && p.Request.Pod.Helper && !p.Request.Pod.OnlyLooks
	return p.isDecided() || isAwaited && !p.needsTop
}

// refusesPreview reports whether a preview was asked for that no mount on this node allows, and that no other node has begun in time.
func refusesPreview(s *state, p *pod) bool {
	unanswered := p.hasNewPreview() && p.record.BegunPreview != p.decision.Annotated.Preview
	possibleHere := s.anyPod(func(other *pod) bool { return other.mayPreview() && !other.blocked })
	return unanswered && !possibleHere && !s.Now.Before(s.ChangedAt.Add(previewWait))
}

func refusedPreview(s *state, p *pod) record.Pass {
	verdict := p.rescan
	if p.blocked {
		verdict = withOtherUsers(s, p)
	}
	refusal := skippedPass(s, p, report.PassRefused)
	refusal.Request = p.decision.Annotated.Preview
	refusal.Message = "nothing would change, as the state is " + string(verdict.State) + ": " + verdict.Cause
	return refusal
}

// warningEdits keeps this node's Warning up to date in the record of a pod's claim.
func warningEdits(s *state, of *pod, status Status) []Edit {
	var warnings []record.Warning
	recorded, mayStillHold := of.record.WarningOf(s.Node), false
	for i, p := range s.pods {
		if p.Unresolved != nil || p.Request.Claim.UID != of.Request.Claim.UID {
			continue
		}
		if warning, warns := warningFor(s, p, status.Mounts[i]); warns {
			warnings = append(warnings, warning.Cleaned())
		}
		// After a restart, and during a retry, it takes a while to know whether the pod's Warning is over.
		isRecorded := recorded != nil && recorded.Pod == p.Request.Pod.Name
		mayStillHold = mayStillHold || isRecorded && isTooEarlyToSay(s, p, status.Mounts[i].State)
	}
	wanted := record.Worst(warnings)
	isWorse := wanted != nil && (recorded == nil || wanted.Severity() > recorded.Severity())
	if reflect.DeepEqual(wanted, recorded) || mayStillHold && !isWorse {
		return nil
	}
	return []Edit{{of.ref(), record.Warn(s.Node, wanted)}}
}

// isTooEarlyToSay reports whether a pod in that state has no Warning only because the agent has not finished looking.
func isTooEarlyToSay(s *state, p *pod, state policy.State) bool {
	switch {
	case state == policy.Pending, state == policy.Fixing:
		return true
	case state == policy.LeftToKubelet && !p.Request.KubeletDone:
		return true
	default:
		return s.top.err() != nil || awaitsAnswer(s, p)
	}
}

func warningFor(s *state, p *pod, m MountStatus) (record.Warning, bool) {
	switch {
	case m.Notice.Warns():
		return warningOf(s, m, m.Notice.Verdict, p.decision.State), true
	case refusesRescan(s, p):
		warning := warningOf(s, m, p.rescan, p.decision.State)
		warning.Cause, warning.RescanRefused = "the requested rescan cannot run: "+warning.Cause, true
		return warning, true
	default:
		return record.Warning{}, false
	}
}

// refusesRescan reports whether a rescan was asked for that no mount on this node allows, and that no other node has taken on.
func refusesRescan(s *state, p *pod) bool {
	if !p.answersRequests() {
		return false
	}
	switchedOff := p.is(policy.Disabled) && !p.Request.Pod.Helper
	unanswered := p.hasNewRescan() && !p.record.IsPending()
	return unanswered && !switchedOff && !s.anyPod((*pod).mayRescan)
}
