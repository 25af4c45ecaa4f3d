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

// This file is what a node says in the records outside a pass. Most of it is worked out again
// at each Sync, for as long as the record does not show it.

// previewWait is how long a node that may not make a preview leaves it to one that may.
const previewWait = 3 * time.Second

// recordsToFollow has one Ref for each claim that leads to the scope, unless the agent has nothing to say of it.
func recordsToFollow(s *state, action Action) (refs []record.Ref) {
	// No request may come between the mount of an empty scope and its chown.
	isBusyAtTop := s.AtTop != nil && !s.AtTop.Hung() || action.Start != nil && action.Start.Kind.AtTop()
	isEarly := func(p *pod) bool {
		_, followed := s.Records[p.Request.Claim.UID]
		return !followed && isBusyAtTop && !s.top.HoldsData
	}
	for _, p := range s.pods {
		if p.Unresolved != nil || isEarly(p) || slices.ContainsFunc(refs, func(ref record.Ref) bool { return ref.Claim.UID == p.Request.Claim.UID }) {
			continue
		}
		if p.needsTop || p.mayBeDenied() || p.Request.Pod.Helper || p.Request.Shared() || p.caveat.State != "" {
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
	if resetIsDealtWith(s, p) {
		edits = append(edits, record.EndTopReset(p.record.TopResetBy))
	}
	closedOnPurpose := p.is(policy.Private) && p.sawOpen && s.top.GID == p.group() && !s.top.OpenTo(p.group())
	if closedOnPurpose && !p.record.CompletedFor(p.group()) && !p.record.TopClosed {
		edits = append(edits, record.NoteTopClosed())
	}
	return edits
}

// answersForSingleFile is for a subPath such as app.conf. It gets no pass, but the kubectl plugin waits for each scope's answer.
func answersForSingleFile(s *state, p *pod) (edits []record.Edit) {
	nothingToDo := unmadePass(s, p, report.PassFixed)
	if p.hasNewRescan() {
		edits = append(edits, record.SkipRescan(p.decision.Annotated.Rescan, nothingToDo))
	}
	if p.hasNewPreview() {
		nothingToDo.Request = p.decision.Annotated.Preview
		edits = append(edits, record.SkipPreview(nothingToDo))
	}
	return edits
}

// unmadePass is the summary of a pass that ends before it begins.
func unmadePass(s *state, p *pod, result report.PassResult) record.Pass {
	now := metav1.NewTime(s.Now)
	return record.Pass{Node: s.Node, SubPath: p.ref().SubPath, Group: p.group(), Started: now, Ended: now, Result: string(result)}
}

// startAsksForRescan is for a new pod under fsGroupChangePolicy: Always. A first pass that has yet to begin will do for it.
func startAsksForRescan(s *state, p *pod) bool {
	if p.startNoted || p.awaitsUser || !p.isStart() || !p.hasGroup() || !p.Request.Pod.ChangeAlways || !s.top.HoldsData {
		return false
	}
	progress := p.record.InProgress
	passCameFirst := p.is(policy.UpToDate) || wasOnlyReset(s, p) || progress != nil && progress.Started.Before(new(record.Micro(p.Since)))
	return passCameFirst && p.rescan.State == policy.Fixing
}

// waitsForPause reports whether a walk is due that the record does not show yet, and must wait for the pause after the last one.
func waitsForPause(s *state, p *pod) bool {
	if p.due == notDue || p.due == record.CausePeriodic || p.blocked || p.record.IsPending() || !topIsCurrent(s) {
		return false
	}
	pass := duePass{p, kindOfPass(s, p), p.due}
	return pass.kind == executor.Walk && s.Below == nil && p.record.Completed != nil && s.Now.Before(pass.pauseEnds(s))
}

// topIsCurrent reports whether the top has been read since the last change of anything else, the record included.
func topIsCurrent(s *state) bool {
	return s.Probe != Prompt && s.AtTop == nil && !s.top.isOutdated(s.Now) && s.top.failures.count == 0
}

// resetIsDealtWith reports whether a top that another pod's mount has reset is finished again, or may not be opened.
func resetIsDealtWith(s *state, p *pod) bool {
	if p.record.TopResetBy == "" || !topIsCurrent(s) {
		return false
	}
	mayNotOpen := p.hasGroup() && p.group() == s.top.GID && !anythingIsDue(s)
	return s.top.Marked() || mayNotOpen
}

// answersRequests reports whether the pod's mount either serves a request, or is a reason to say why it does
// not. Whoever has started a pod of the plugin waits for that answer, whatever the state.
func (p *pod) answersRequests() bool {
	isAwaited := p.Unresolved == nil && p.Request.Pod.Helper && !p.Request.Pod.OnlyLooks
	return p.isDecided() || isAwaited && !p.needsTop
}

func refusesPreview(s *state, p *pod) bool {
	unanswered := p.hasNewPreview() && p.record.BegunPreview != p.decision.Annotated.Preview
	possibleHere := slices.ContainsFunc(s.pods, func(other *pod) bool { return other.mayPreview() && !other.blocked })
	return unanswered && !possibleHere && !s.Now.Before(s.ChangedAt.Add(previewWait))
}

func refusedPreview(s *state, p *pod) record.Pass {
	verdict := p.rescan
	if p.blocked {
		verdict = withNeighbours(s, p)
	}
	refusal := unmadePass(s, p, report.PassRefused)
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

func isTooEarlyToSay(s *state, p *pod, state policy.State) bool {
	awaitsKubelet := state == policy.LeftToKubelet && !p.Request.KubeletDone
	return state == policy.Pending || state == policy.Fixing || s.top.err() != nil || awaitsAnswer(s, p) || awaitsKubelet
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
	switchedOff := p.is(policy.Disabled) && !p.Request.Pod.Helper
	possibleHere := slices.ContainsFunc(s.pods, func(other *pod) bool { return other.rescan.State == policy.Fixing })
	return p.answersRequests() && !switchedOff && p.hasNewRescan() && !possibleHere && !p.record.IsPending()
}
