//go:build linux

package agent

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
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
	standing, open, starting := map[notice]bool{}, map[scopeID]bool{}, false
	for _, s := range a.scopes {
		for _, u := range s.uses {
			// A retry is no change of state; nor is a spell without a sight of the top, or a restart of the agent.
			verdict := s.verdict(u, now)
			state := verdict.State
			open[s.id] = open[s.id] || state == policy.Pending || state == policy.Fixing || state == policy.Stalled || s.top.err != nil
			starting = starting || u.foundAtStart && cluster.Unanswered(u.unknown)

			news, round := s.news(u, verdict, now)
			reason, worthTelling := reasonFor(news.State)
			if !worthTelling {
				continue
			}
			for _, pod := range []report.Pod{podOf(u.request), {}} {
				n := notice{Scope: s.id, Reason: reason, Pod: pod.UID, Round: round}
				if standing[n] = true; a.told.add(n) {
					a.tell(n, pod, u, news)
				}
			}
		}
	}
	a.told.keepOnly(func(n notice) bool { return standing[n] || open[n.Scope] || starting })
}

func (a *Agent) tell(n notice, pod report.Pod, u *use, verdict policy.Verdict) {
	queued := a.events.Send(report.Event{
		Pod: pod, Topic: string(n.Scope), Reason: n.Reason,
		Message: subject(u.request) + ": " + sentence(verdict),
		Done:    func(delivered bool) { a.told.settle(n, delivered) },
	})
	if queued && pod != (report.Pod{}) {
		a.Log.Info("A scope changed state", "state", verdict.State, "namespace", pod.Namespace, "pod", pod.Name,
			"volume", u.mount.Volume, "subPath", u.request.SubPath, "cause", verdict.Cause)
	}
}

// news returns what there is to tell of a use's verdict, which may be nothing.
func (s *scope) news(u *use, verdict policy.Verdict, now time.Time) (_ policy.Verdict, round int) {
	switch verdict.State {
	case policy.GroupConflict, policy.Private, policy.NeedsConsent:
		if u.request.CanWrite(s.top.sight.Top) {
			return policy.Verdict{}, 0
		}
	case policy.UpToDate:
		verdict, _ = policy.Caveat(u.request, u.decision.Target, s.top.sight.Top)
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
	reason, worthTelling := map[policy.State]report.Reason{
		policy.Fixing:            report.Fixing,
		policy.WouldFix:          report.WouldFix,
		policy.Partial:           report.Partial,
		policy.Refused:           report.Refused,
		policy.Failed:            report.Failed,
		policy.Stalled:           report.Stalled,
		policy.GroupConflict:     report.GroupConflict,
		policy.Private:           report.Private,
		policy.NeedsConsent:      report.NeedsConsent,
		policy.InvalidAnnotation: report.InvalidAnnotation,
	}[state]
	return reason, worthTelling
}

func warns(state policy.State) bool {
	reason, worthTelling := reasonFor(state)
	return worthTelling && reason.IsWarning()
}

func podOf(r policy.Request) report.Pod {
	return report.Pod{Namespace: r.Pod.Namespace, Name: r.Pod.Name, UID: r.Pod.UID}
}
