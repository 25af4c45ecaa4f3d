//go:build linux

package agent

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// A pass is told of once it has taken longPass, and again at each progressPeriod.
const (
	longPass       = 5 * time.Second
	progressPeriod = 15 * time.Minute
)

// announce tells the Node and the pods of something that has just happened.
func (a *Agent) announce(s *scope, reason report.Reason, message string, to ...policy.Request) {
	for _, request := range to {
		a.events.Send(report.Event{Pod: podOf(request), Topic: string(s.id), Reason: reason, Message: subject(request) + ": " + message})
	}
	a.events.Send(report.Event{Topic: string(s.id), Reason: reason, Message: subject(to[0]) + ": " + message})
}

// announceStates tells each pod, and the Node, of the states that they have
// not been told of, and forgets those that no longer hold.
func (a *Agent) announceStates(now time.Time) {
	standing, settled := map[notice]bool{}, true
	for _, s := range a.scopes {
		for _, u := range s.uses {
			settled = settled && s.verdict(u, now).State != policy.Pending
			if s.outcome.concerns(u) { // A retry is no change of state.
				reason, _ := reasonFor(s.outcome.State)
				standing[notice{Scope: s.id, Reason: reason}] = true
				standing[notice{Scope: s.id, Reason: reason, Pod: u.request.Pod.UID}] = true
			}
			verdict, round := s.news(u, now)
			reason, worthTelling := reasonFor(verdict.State)
			if !worthTelling {
				continue
			}
			for _, pod := range []report.Pod{podOf(u.request), {}} {
				n := notice{Scope: s.id, Reason: reason, Pod: pod.UID, Round: round}
				if standing[n] = true; a.told.add(n) {
					a.tell(n, pod, u, verdict)
				}
			}
		}
	}
	// After a restart, a state that is not decided yet is probably the one that was told.
	if settled {
		a.told.keepOnly(standing)
	}
}

func (a *Agent) tell(n notice, pod report.Pod, u *use, verdict policy.Verdict) {
	if pod != (report.Pod{}) {
		a.Log.Info("A scope changed state", "state", verdict.State, "namespace", pod.Namespace, "pod", pod.Name,
			"volume", u.mount.Volume, "subPath", u.request.SubPath, "cause", verdict.Cause)
	}
	a.events.Send(report.Event{
		Pod: pod, Topic: string(n.Scope), Reason: n.Reason,
		Message:   subject(u.request) + ": " + sentence(verdict),
		Delivered: func() { a.told.delivered(n) },
	})
}

// news returns what there is to tell of a use, which may be nothing.
func (s *scope) news(u *use, now time.Time) (verdict policy.Verdict, round int) {
	verdict = s.verdict(u, now)
	switch verdict.State {
	case policy.GroupConflict, policy.Private, policy.NeedsConsent:
		if u.request.CanWrite(s.sight.Top) {
			return policy.Verdict{}, 0
		}
	case policy.UpToDate:
		verdict, _ = policy.Caveat(u.request, u.decision.Target, s.sight.Top)
	case policy.Fixing:
		if !s.pass.worksFor(u) || now.Sub(s.pass.began) < longPass || s.pass.progress.Counts().Changed == 0 {
			return policy.Verdict{}, 0
		}
		round = int(now.Sub(s.pass.began) / progressPeriod)
	default:
	}
	return verdict, round
}

func reasonFor(state policy.State) (report.Reason, bool) {
	switch state {
	case policy.Fixing, policy.WouldFix, policy.Partial, policy.Refused, policy.Failed, policy.Stalled,
		policy.GroupConflict, policy.Private, policy.NeedsConsent, policy.InvalidAnnotation:
		return report.Reason("VolumeOwnership" + state), true
	default:
		return "", false
	}
}

func podOf(r policy.Request) report.Pod {
	return report.Pod{Namespace: r.Pod.Namespace, Name: r.Pod.Name, UID: r.Pod.UID}
}
