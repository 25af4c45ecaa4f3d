//go:build linux

package scope

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file answers "can this pod use this scope?", from the top and the latest check.

// access is the answer for one pod. It is remembered, since to find a remedy takes a while.
type access struct {
	Notice
	// basis stands for all that it was worked out from.
	basis string
	// sawEntries says that a check's findings were among that.
	sawEntries bool
}

// mayBeDenied reports whether the scope is left as it is for the pod, and a check could prove that it is denied.
func (p *pod) mayBeDenied() bool {
	return p.Unresolved == nil && p.Request.MayBeDenied(p.decision.State)
}

// checkIsCurrent reports whether neither a pass nor a change of the top has come since the check, and no pass is pending.
func checkIsCurrent(s *state, p *pod) bool {
	completed := p.record.CompletedAt()
	hadPassSince := completed.After(s.check.began) && !completed.After(s.Now) // Another node's clock may be hours ahead.
	return !s.check.began.IsZero() && s.check.top == s.top.Attrs && !hadPassSince && !p.record.IsPending()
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
		basis := fmt.Sprint(p.Request.AccessDigest(), s.top.Observation, s.check.began, isCurrent)
		if basis == p.access.basis {
			continue
		}
		checked, sawEntries := policy.Checked{Top: s.top.Observation}, isCurrent && s.check.findings != nil
		if isCurrent {
			checked.TopAccess = s.check.topAccess
		}
		if sawEntries {
			checked.Findings = *s.check.findings
		}
		if _, known := judged[basis]; !known {
			verdict, warns := policy.Judge(p.Request, checked)
			judged[basis] = Notice{Verdict: verdict, Mild: verdict.State != "" && !warns}
		}
		// What an earlier check has found stands until another has looked.
		if judged[basis].State != "" || sawEntries {
			p.access.Notice = judged[basis]
		}
		p.access.basis, p.access.sawEntries = basis, sawEntries
	}
}

// needsNewCheck reports whether the pod's answer lacks the entries or the storage's word on one of its users, or is older than a peer's failure.
func needsNewCheck(s *state, p *pod) bool {
	wasNotAsked := func(id policy.IdentityKey) bool { return !slices.Contains(s.check.asked, id) }
	isOutdated := !p.access.sawEntries || hasUncheckedPeers(s, p)
	return p.mayBeDenied() && (isOutdated || slices.ContainsFunc(slices.Collect(maps.Keys(p.Request.Identities(s.top.Attrs))), wasNotAsked))
}

// canJudgeAccess waits for the pod's driver and init containers, for its start's cure, and for any pass that is about to open the top.
func canJudgeAccess(s *state, p *pod) bool {
	isAboutToOpen := func(other *pod) bool {
		return other.is(policy.Pending) || awaitsFirstPass(s, other) && !s.top.OpenTo(other.group())
	}
	return hasSettled(s, p) && !awaitsCheck(s, p) && !slices.ContainsFunc(s.pods, isAboutToOpen)
}

// awaitsAnswer reports whether the pod may yet be told that it is denied, as after the agent's restart.
func awaitsAnswer(s *state, p *pod) bool {
	return p.mayBeDenied() && (!canJudgeAccess(s, p) || worthChecking(s, p) && s.check.recent.count == 0)
}

// accessNotice is what a pod is told that the scope is left as it is for. A Warning goes before a Normal Event.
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
