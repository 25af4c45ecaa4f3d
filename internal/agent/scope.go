//go:build linux

package agent

import (
	"context"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// scope is one directory of one storage, and this node's dealings with it. It
// outlives its pods for as long as an errand is out or its back-off counts.
type scope struct {
	id   scopeID
	uses []*use

	look *look
	pass *pass
	undo *errand
	// undoWrites is false for a dry run.
	undoWrites bool
	// abandoned are errands that hang in a mount which is gone.
	abandoned []*errand

	sight          *policy.Sight // Nil while nobody needs it.
	sightAt        time.Time     // When the call that brought it began.
	sightFor       []policy.Request
	lookAt         time.Time // When to look again before the next resync, if at all.
	routineLookDue bool
	lookFailures   int
	lookErr        error

	outcome *outcome
	// owed is a further pass, which a finished top would not call for.
	owed    bool
	backoff backoff
	// lacksACLs is for a storage that shows it only when one is set.
	lacksACLs bool

	// While the Lease cannot be had:
	heldBy     *cluster.HeldError
	leasePause time.Duration
	leaseAt    time.Time
}

// tend is one turn of one scope.
func (a *Agent) tend(ctx context.Context, s *scope, now time.Time) {
	a.collectLook(s, now)
	a.collectPass(s, now)
	s.decide()
	s.stopUnwanted()
	a.abandonHung(s, now)

	if s.look == nil && s.pass == nil && s.undo == nil {
		a.startPass(ctx, s, now)
	}
	// A look would catch an empty scope between its chown and its chmod.
	if s.look == nil && (s.pass == nil || s.pass.walks && s.pass.silence(now) < 2*tick) {
		a.startLook(ctx, s, now)
	}
}

// decide settles each use for which the top has been looked at since it was mounted.
func (s *scope) decide() {
	if !slices.ContainsFunc(s.uses, (*use).needsTop) {
		s.sight, s.sightAt, s.sightFor, s.lookAt, s.lookErr, s.lookFailures = nil, time.Time{}, nil, time.Time{}, nil, 0
		s.outcome, s.owed, s.heldBy = nil, false, nil
	}
	for _, u := range s.uses {
		if !u.needsTop() || s.sight == nil || s.sightAt.Before(u.since) {
			continue
		}
		u.decision = policy.Decide(u.request, s.sight)
		if !u.greeted {
			u.greeted = true
			s.greet(u)
		}
	}
}

// greet does what the start of a pod calls for.
func (s *scope) greet(u *use) {
	if !s.sight.HoldsData {
		s.backoff = backoff{} // It is against walks, and this pod needs only two calls.
		u.timed = u.decision.State == policy.Fixing && !u.foundAtStart
		return
	}
	missedByPass := u.decision.State == policy.Fixing && s.pass != nil && s.pass.began.Before(u.since)
	if u.request.Pod.ChangeAlways && !u.foundAtStart && (u.decision.State == policy.UpToDate || missedByPass) {
		s.owed = true
	}
}

// stopUnwanted ends the errands whose pod has ended, which is what lets kubelet
// unmount, and those that the settings no longer allow.
func (s *scope) stopUnwanted() {
	if s.look != nil && !slices.Contains(s.uses, s.look.via) {
		s.look.stop(errPodGone)
	}
	if s.pass != nil {
		if reason := s.pass.unwanted(s); reason != nil {
			s.pass.stop(reason)
		}
	}
	if s.undo != nil && s.undo.ended() {
		s.undo, s.outcome, s.backoff, s.lookAt = nil, nil, backoff{}, time.Now()
	}
	if s.undo != nil {
		if reason := s.forbidsUndo(); reason != nil && s.undoWrites {
			s.undo.stop(reason)
		} else if !slices.Contains(s.uses, s.undo.via) {
			s.undo.stop(errPodGone)
		}
	}
}

// abandonHung gives a new mount its chance when an errand hangs in one that is
// gone. It does so only a few times, to bound the threads of a dead storage.
func (a *Agent) abandonHung(s *scope, now time.Time) {
	const maxAbandoned = 2
	s.abandoned = slices.DeleteFunc(s.abandoned, (*errand).ended)
	abandon := func(e *errand) bool {
		if len(s.abandoned) >= maxAbandoned || a.uses[e.via.mount.Place] == e.via || e.silence(now) < 2*tick {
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
	if s.undo != nil && abandon(s.undo) {
		s.undo = nil
	}
}

func (s *scope) busy() bool { return s.look != nil || s.pass != nil || s.undo != nil }

func (s *scope) stalled(now time.Time) bool {
	return s.look != nil && s.look.silence(now) > stallAfter || s.pass != nil && s.pass.silence(now) > stallAfter
}

// due returns when the scope needs a turn that no signal will bring, or zero.
func (s *scope) due(now time.Time) time.Time {
	undecided := func(u *use) bool { return u.decision.State == policy.Pending }
	due := s.lookAt
	if s.busy() || slices.ContainsFunc(s.uses, undecided) {
		due = now.Add(tick)
	} else if s.wantsPass() != nil {
		// One that is overdue is waiting for room among the node's walks.
		due = earlier(due, later(later(s.backoff.until, s.leaseAt), now.Add(tick/4)))
	}
	return due
}

func (s *scope) forgettable(now time.Time) bool {
	return len(s.uses) == 0 && !s.busy() && len(s.abandoned) == 0 && (!s.backoff.walked || s.backoff.forgotten(now))
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
