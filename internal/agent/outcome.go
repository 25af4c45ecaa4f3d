//go:build linux

package agent

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// outcome is how a pass fell short. It stands until the top or the settings change.
type outcome struct {
	policy.Verdict
	target perms.Target
	// topFinished tells a finished top that the outcome is about from one that someone has finished since.
	topFinished bool
	top         *perms.Attrs // Nil until the first look after the pass.
}

func (o *outcome) standsFor(top perms.Attrs) bool {
	if o.top == nil {
		o.top = &top
	}
	return *o.top == top
}

// outcomeFor returns the outcome that stands for a use, or nil.
func (s *scope) outcomeFor(u *use) *outcome {
	o, state := s.outcomes[u.decision.Target.Group], u.decision.State
	if o != nil && reflect.DeepEqual(o.target, u.decision.Target) && (state == policy.Fixing || state == policy.UpToDate && o.topFinished) {
		return o
	}
	return nil
}

// collectPass counts a pass's progress and, once it has ended, draws the conclusions.
func (a *Agent) collectPass(s *scope, now time.Time) {
	p := s.pass
	if p == nil {
		return
	}
	ended, counts := p.ended(), p.progress.Counts()
	if ended && !p.walks {
		counts = p.result.Counts
	}
	a.Metrics.PassAdvanced(p.counted, counts)
	if p.counted = counts; !ended {
		return
	}
	s.pass = nil
	if errors.Is(p.err, errNoLease) {
		s.missLease(p, now)
		return
	}
	s.lease = leaseWait{}
	if p.writing.Load() || !interrupted(p.err) {
		a.conclude(s, p, now)
	} else if p.walks || p.sight == nil { // It cost a Lease, or did not find its mount.
		s.backoff.count(now, false)
	}
	if !p.walks {
		a.endRaces(s, p, now)
	}

	switch {
	case p.err == nil:
		s.top.lacksACLs = s.top.lacksACLs || p.result.ACLUnsupported
		s.top.see(policy.Sight{Top: p.result.After, VolumeGroup: p.sight.VolumeGroup}, now, now)
	case p.sight != nil && !p.writing.Load():
		s.top.see(*p.sight, now, now)
	default:
		s.top.outdate(now)
	}
}

func (s *scope) missLease(p *pass, now time.Time) {
	if s.lease.missed(p.err, now); s.lease.heldBy == nil {
		s.fallShort(p, leaseVerdict(p.err))
	} else { // Another node may do better.
		maps.DeleteFunc(s.outcomes, func(_ uint32, o *outcome) bool { return o.State == policy.Failed })
	}
}

// conclude counts and tells the end of a pass.
func (a *Agent) conclude(s *scope, p *pass, now time.Time) {
	result, pauseFrom := report.PassFixed, now
	switch delete(s.outcomes, p.target.Group); {
	case interrupted(p.err):
		// Timed from its start, so that going on through another mount seldom waits.
		result, pauseFrom = report.PassInterrupted, p.began
		if !p.request.FurtherPass && p.result.Changed > 0 && givenUp(p, s) {
			a.announce(s, report.Failed, givenUpMessage(p), p.request)
		}
	case errors.Is(p.err, perms.ErrRefused) || errors.Is(p.err, perms.ErrIgnored):
		result, p.via.failedAt = report.PassRefused, now // So that another group gets its try, and its Warning.
		s.fallShort(p, refusedVerdict(p))
	case p.err != nil:
		result, p.via.failedAt = report.PassFailed, now
		s.fallShort(p, failedVerdict(p))
	case p.result.Failed > 0:
		result = report.PassPartial
		s.fallShort(p, a.partialVerdict(p))
	case p.result.Changed > 0:
		a.announce(s, report.Fixed, a.fixedMessage(p), s.waitingFor(p)...)
	}
	s.backoff.count(pauseFrom, p.walks)
	a.Metrics.PassEnded(result, p.took)
	a.logPass(p, result)

	if p.err == nil && !s.owedSince.After(p.began) {
		s.owedSince = time.Time{}
		for _, u := range s.uses {
			u.asksAgain = false
		}
	}
	if p.err == nil && !p.walks && p.result.After.HoldsData { // Entries came between the look and the change.
		s.owedSince = now
	}
}

// endRaces uses up the new pods' right to a pass without a pause.
func (a *Agent) endRaces(s *scope, p *pass, now time.Time) {
	for _, u := range s.uses {
		if u.racing && p.err == nil && u.screened.Target.Group == p.target.Group {
			a.Metrics.MountWritable(now.Sub(u.signalled))
		}
		u.racing = false
	}
}

func (s *scope) fallShort(p *pass, verdict policy.Verdict) {
	s.outcomes[p.target.Group] = &outcome{Verdict: verdict, target: p.target, topFinished: p.err == nil || p.request.FurtherPass}
}

func interrupted(err error) bool {
	_, stopped := errors.AsType[stoppedError](err)
	return stopped || slices.ContainsFunc([]error{
		errPodGone, errNewTarget, context.Canceled, cluster.ErrLeaseLost, perms.ErrTopChanged, perms.ErrMountChanged,
	}, func(cause error) bool { return errors.Is(err, cause) })
}

// givenUp reports whether a pass was stopped with nobody here to carry it on.
func givenUp(p *pass, s *scope) bool {
	_, stopped := errors.AsType[stoppedError](p.err)
	carriesOn := func(u *use) bool {
		return u != p.via && u.needsTop() && policy.Decide(u.request, &p.basis).State == policy.Fixing &&
			u.screened.Target.Group == p.target.Group
	}
	return (stopped || errors.Is(p.err, errPodGone)) && !slices.ContainsFunc(s.uses, carriesOn)
}

// waitingFor returns the requests that a pass was for: its own, and those of
// the other pods that needed it.
func (s *scope) waitingFor(p *pass) []policy.Request {
	requests := []policy.Request{p.request}
	for _, u := range s.uses {
		if u != p.via && u.needsTop() && u.screened.Target.Group == p.target.Group && (!p.request.FurtherPass || u.asksAgain) {
			requests = append(requests, u.request)
		}
	}
	return requests
}
