//go:build linux

package scope

import (
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file answers "can this pod use this scope?", from the top and the latest check.

// access is the answer for one pod. It is cached, since trying out the remedies is expensive.
type access struct {
	Notice
	// cacheKey changes whenever an input of the answer does: the pod's identity, the top or the check.
	cacheKey string
	// sawEntries says that the answer rests on a check's findings, and not on the top alone.
	sawEntries bool
}

// mayBeDenied reports whether the scope is left as it is for the pod, and a check could prove that it is denied.
func (p *pod) mayBeDenied() bool {
	return p.Unresolved == nil && p.Request.MayBeDenied(p.decision.State)
}

// checkIsCurrent reports whether the last check still describes the scope: the top has not changed
// since, no pass has completed since, and none is pending.
func checkIsCurrent(s *state, p *pod) bool {
	if s.check.began.IsZero() || s.check.top != s.top.Attrs {
		return false
	}
	completed := p.record.CompletedAt()
	hadPassSince := completed.After(s.check.began) && !completed.After(s.Now) // Another node's clock may be hours ahead.
	return !hadPassSince && !p.record.IsPending()
}

// judgeAccess brings each pod's answer up to date. Pods that are alike share the work.
func judgeAccess(s *state, pods []*pod) {
	judged := map[string]Notice{}
	for _, p := range pods {
		if !p.mayBeDenied() || s.top.seenAt.IsZero() {
			p.access = access{}
			continue
		}
		isCurrent := checkIsCurrent(s, p)
		cacheKey := fmt.Sprint(p.Request.AccessDigest(), s.top.Observation, s.check.began, isCurrent)
		if cacheKey == p.access.cacheKey {
			continue
		}
		checked, sawEntries := policy.Checked{Top: s.top.Observation}, isCurrent && s.check.findings != nil
		if isCurrent {
			checked.TopAccess = s.check.topAccess
		}
		if sawEntries {
			checked.Findings = *s.check.findings
		}
		if _, known := judged[cacheKey]; !known {
			verdict, warns := policy.Judge(p.Request, checked)
			judged[cacheKey] = Notice{Verdict: verdict, Mild: verdict.State != "" && !warns}
		}
		// What an earlier check has found stands until another has looked.
		if judged[cacheKey].State != "" || sawEntries {
			p.access.Notice = judged[cacheKey]
		}
		p.access.cacheKey, p.access.sawEntries = cacheKey, sawEntries
	}
}

// needsNewCheck reports whether the last check is not enough to tell whether the pod is denied.
func needsNewCheck(s *state, p *pod) bool {
	return p.mayBeDenied() && (!checkCoversUsers(s, p) || !p.access.sawEntries || hasUncheckedPeers(s, p))
}

// checkCoversUsers reports whether the storage has been asked about the pod's users, as they are known
// now, and the last check has picked the entries that may deny them.
func checkCoversUsers(s *state, p *pod) bool {
	wasAsked := s.check.asked.IsSuperset(sets.KeySet(p.Request.Identities(s.top.Attrs)))
	return wasAsked && s.check.pickedFor.HasAll(p.Request.FindingsKeys()...)
}

// gateUserIsUnchecked reports whether the gate has named a user that the last check did not cover, as one from
// the pod's image. The next check must not wait until the pod is seen running, since a Job may have ended by then.
func gateUserIsUnchecked(s *state, p *pod) bool {
	return !p.Requested.IsZero() && p.mayBeDenied() && !checkCoversUsers(s, p)
}

// canJudgeAccess reports whether a denial would be final. It is not while the pod's driver or init
// containers may still change the scope, its start has had no check, or a pass is about to open the top.
func canJudgeAccess(s *state, p *pod) bool {
	mayOpenTop := func(other *pod) bool {
		return other.is(policy.Pending) || awaitsFirstPass(s, other) && !s.top.OpenTo(other.group())
	}
	return hasSettled(s, p) && !awaitsCheck(s, p) && !s.anyPod(mayOpenTop)
}

// awaitsAnswer reports whether the pod may yet be told that it is denied, as after the agent's restart.
func awaitsAnswer(s *state, p *pod) bool {
	awaitsFirstCheck := worthChecking(s, p) && s.check.recent.count == 0
	return p.mayBeDenied() && (awaitsFirstCheck || !canJudgeAccess(s, p))
}

// accessNotice returns the Event for a pod that gets no pass. A Warning about its access goes first,
// then one about an annotation that cannot act, and then a Normal Event.
func accessNotice(s *state, p *pod) Notice {
	var notice Notice
	if canJudgeAccess(s, p) {
		notice = p.access.Notice
	}
	// What a slow init container has added is cured at the pod's next start. Under maintain, a rescan cures it: see rescanCures.
	nextStartCures := p.Request.Pod != nil && p.Request.Pod.Starting && p.mayCure()
	if notice.State == policy.Drifted && (nextStartCures || s.check.rescanCures) {
		notice = Notice{}
	}
	if p.caveat.State != "" && !notice.Warns() && !awaitsAnswer(s, p) {
		return Notice{Verdict: p.caveat}
	}
	return notice
}

// caveatOf returns the Warning for an annotation that cannot act, if there is one.
func caveatOf(s *state, p *pod) policy.Verdict {
	if p.Unresolved != nil || p.is(policy.Disabled) || p.is(policy.Pending) {
		return policy.Verdict{}
	}
	var top *policy.Observation
	if p.isDecided() {
		top = &s.top.Observation
	}
	verdict, _ := policy.Caveat(p.Request, top)
	return verdict
}

// identitiesOf returns whom to ask the storage about.
func identitiesOf(s *state, pods []*pod) map[policy.IdentityKey]perms.Identity {
	identities := map[policy.IdentityKey]perms.Identity{}
	for _, p := range pods {
		if p.mayBeDenied() {
			maps.Copy(identities, p.Request.Identities(s.top.Attrs))
		}
	}
	return identities
}
