//go:build linux

package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// scope is one directory of one storage, and this node's dealings with it. It
// outlives its pods for as long as an errand is out or its back-off counts.
type scope struct {
	id   scopeID
	uses []*use

	look *look
	pass *pass
	undo *undo
	// abandoned are errands that hang in a mount which is gone.
	abandoned []*errand

	top      lookout
	outcomes map[uint32]*outcome // By the group that the pass was for.
	// owedSince is when a further pass was asked for, which a finished top would not call for.
	owedSince time.Time
	backoff   backoff
	lease     leaseWait
	// adminWishes holds the annotations of each PersistentVolume that leads here.
	adminWishes map[string]map[string]string
}

func newScope(id scopeID) *scope {
	return &scope{id: id, outcomes: map[uint32]*outcome{}, adminWishes: map[string]map[string]string{}}
}

// tend is one turn of one scope.
func (a *Agent) tend(ctx context.Context, s *scope, now time.Time) {
	s.takeReadings(now)
	a.collectLook(s, now)
	a.collectPass(s, now)
	s.collectUndo(now)

	s.heedAdmin()
	s.decide(now)
	s.stopUnwanted()
	a.abandonHung(s)

	if !s.busy() {
		a.startPass(ctx, s, now)
	}
	// A look would catch an empty scope between its chown and its chmod.
	if s.pass == nil || s.pass.walks && s.pass.moving() {
		a.startLook(ctx, s, now)
	}
}

func (s *scope) takeReadings(now time.Time) {
	for _, e := range s.errands() {
		e.takeReading(now)
	}
}

// heedAdmin clears what guards against tenants when a PersistentVolume's
// annotations change, so that an admin does not have to wait.
func (s *scope) heedAdmin() {
	for _, u := range s.uses {
		if volume := u.request.Volume; u.unknown == nil {
			if before, known := s.adminWishes[volume.Name]; known && !maps.Equal(before, volume.Annotations) {
				s.wipeSlate()
			}
			s.adminWishes[volume.Name] = volume.Annotations
		}
	}
}

func (s *scope) wipeSlate() {
	clear(s.outcomes)
	s.backoff = backoff{}
}

// decide settles each use for which the top has been looked at since it was mounted.
func (s *scope) decide(now time.Time) {
	if !slices.ContainsFunc(s.uses, (*use).needsTop) {
		s.top, s.owedSince, s.lease = lookout{}, time.Time{}, leaseWait{}
		clear(s.outcomes)
	}
	for _, u := range s.uses {
		if !u.needsTop() || !s.top.seenSince(u.since) {
			continue
		}
		u.decision = policy.Decide(u.request, s.top.sight)
		if !u.greeted {
			u.greeted = true
			s.greet(u, now)
		}
	}
}

// greet does what the start of a pod calls for.
func (s *scope) greet(u *use, now time.Time) {
	fixing := u.decision.State == policy.Fixing
	missedByPass := fixing && s.pass != nil && s.pass.began.Before(u.since)
	switch {
	case u.foundAtStart:
	case !s.top.sight.HoldsData:
		u.racing = fixing
	case u.request.Pod.ChangeAlways && (u.decision.State == policy.UpToDate || missedByPass):
		s.owedSince, u.asksAgain = now, true
	}
}

// stopUnwanted ends the errands whose pod has ended, which is what lets kubelet
// unmount, and those that the settings no longer allow.
func (s *scope) stopUnwanted() {
	for _, e := range s.errands() {
		if !slices.Contains(s.uses, e.via) {
			e.stop(errPodGone)
		}
	}
	if s.pass != nil && slices.Contains(s.uses, s.pass.via) {
		if reason := s.pass.unwanted(); reason != nil {
			s.pass.stop(reason)
		}
	}
	if s.undo != nil && !s.undo.dryRun {
		if reason := s.forbidsUndo(); reason != nil {
			s.undo.stop(reason)
		}
	}
}

// abandonHung gives a new mount its chance when an errand hangs in one that is
// gone. It does so only a few times, to bound the threads of a dead storage.
func (a *Agent) abandonHung(s *scope) {
	const maxAbandoned = 2
	s.abandoned = slices.DeleteFunc(s.abandoned, (*errand).ended)
	abandon := func(e *errand) bool {
		if len(s.abandoned) >= maxAbandoned || a.uses[e.via.mount.Place] == e.via || e.moving() {
			return false
		}
		s.abandoned = append(s.abandoned, e)
		return true
	}
	if s.look != nil && abandon(&s.look.errand) {
		s.look = nil
	}
	if s.pass != nil && abandon(&s.pass.errand) {
		s.pass = nil
	}
	if s.undo != nil && abandon(&s.undo.errand) {
		s.undo = nil
	}
}

func (s *scope) errands() (out []*errand) {
	if s.look != nil {
		out = append(out, &s.look.errand)
	}
	if s.pass != nil {
		out = append(out, &s.pass.errand)
	}
	if s.undo != nil {
		out = append(out, &s.undo.errand)
	}
	return out
}

func (s *scope) busy() bool { return s.errands() != nil }

func (s *scope) stalled() bool {
	return s.look != nil && s.look.stalled() || s.pass != nil && s.pass.stalled()
}

// bestWay picks a mount for an errand. It passes over those that have failed,
// since one pod's mount may be dead while another's is well.
func (s *scope) bestWay(suits func(*use) bool) (best *use) {
	for _, u := range s.uses {
		if suits(u) && (best == nil || u.failedAt.Before(best.failedAt)) {
			best = u
		}
	}
	return best
}

// due returns when the scope needs a turn that no signal will bring, or zero.
func (s *scope) due(now time.Time) time.Time {
	switch {
	case s.busy():
		return now.Add(tick)
	case slices.ContainsFunc(s.uses, (*use).undecided):
		return earlier(s.top.next, now.Add(tick))
	case s.wantsPass() != nil:
		// One that is overdue is waiting for room among the node's walks.
		return earlier(s.top.next, later(later(s.backoff.until, s.lease.next), now.Add(tick/4)))
	default:
		return s.top.next
	}
}

func (s *scope) forgettable(now time.Time) bool {
	return len(s.uses) == 0 && !s.busy() && len(s.abandoned) == 0 && (!s.backoff.walked || s.backoff.forgotten(now))
}
