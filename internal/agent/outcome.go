//go:build linux

package agent

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// outcome is how a pass fell short. It stands until the top or the settings change.
type outcome struct {
	policy.Verdict
	target            perms.Target
	volumeAnnotations map[string]string
	top               *perms.Attrs // Nil until the first look after the pass.
}

func (o *outcome) standsFor(top perms.Attrs) bool {
	if o.top == nil {
		o.top = &top
	}
	return *o.top == top
}

func (o *outcome) concerns(u *use) bool {
	return o != nil && (u.decision.State == policy.Fixing || u.decision.State == policy.UpToDate) &&
		reflect.DeepEqual(o.target, u.decision.Target)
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
		s.awaitLease(p, now)
		return
	}
	s.heldBy, s.leasePause, s.lookAt = nil, 0, now
	if p.writing.Load() {
		a.conclude(s, p, now)
		return
	}

	s.owed = s.owed || p.request.FurtherPass
	if p.sight != nil {
		s.see(*p.sight, now, now)
	}
	if p.walks || p.sight == nil && !interrupted(p.err) { // It cost a Lease, or could not even look.
		s.backoff.count(now, false)
	}
}

func (s *scope) awaitLease(p *pass, now time.Time) {
	const longestLeasePause = 8 * time.Second // Before jitter, which can double it.
	s.owed = s.owed || p.request.FurtherPass
	s.leasePause = min(max(tick/2, 2*s.leasePause), longestLeasePause)
	s.leaseAt = now.Add(wait.Jitter(s.leasePause, 1))
	if held, elsewhere := errors.AsType[*cluster.HeldError](p.err); elsewhere {
		s.heldBy = held
		if s.outcome != nil && s.outcome.State == policy.Failed {
			s.outcome = nil
		}
	} else {
		s.fallShort(p, leaseVerdict(p.err))
	}
}

// conclude takes the end of a pass that was cleared to write.
func (a *Agent) conclude(s *scope, p *pass, now time.Time) {
	s.outcome = nil
	s.lacksACLs = s.lacksACLs || p.result.ACLUnsupported
	result, pauseFrom := report.PassFixed, now
	switch {
	case interrupted(p.err):
		// Timed from its start, so that going on through another mount seldom waits.
		result, pauseFrom = report.PassInterrupted, p.began
	case errors.Is(p.err, perms.ErrRefused) || errors.Is(p.err, perms.ErrIgnored):
		result = report.PassRefused
		s.fallShort(p, refusedVerdict(p))
	case p.err != nil:
		result = report.PassFailed
		s.fallShort(p, failedVerdict(p))
	case p.result.Failed > 0:
		result = report.PassPartial
		s.fallShort(p, a.partialVerdict(p))
	}
	s.backoff.count(pauseFrom, p.walks)
	a.Metrics.PassEnded(result, p.took)
	a.logPass(p, result)

	if p.err != nil {
		s.owed = s.owed || p.request.FurtherPass
		s.sightAt = now // What was seen during the pass is history.
		if !p.request.FurtherPass && p.result.Changed > 0 && givenUp(p, s) {
			a.announce(s, report.Failed, givenUpMessage(p), p.request)
		}
		return
	}
	if result == report.PassFixed && p.result.Changed > 0 {
		a.announce(s, report.Fixed, a.fixedMessage(p), s.waitingFor(p)...)
	}
	if !p.walks {
		s.owed = p.result.After.HoldsData // Entries came between the look and the change.
		if p.via.timed {
			p.via.timed = false
			a.Metrics.MountWritable(now.Sub(p.via.signalled))
		}
	}
	s.see(policy.Sight{Top: p.result.After, VolumeGroup: p.sight.VolumeGroup}, now, now)
	s.lookAt = now.Add(tick)
}

func (s *scope) fallShort(p *pass, verdict policy.Verdict) {
	s.outcome = &outcome{Verdict: verdict, target: p.target, volumeAnnotations: p.request.Volume.Annotations}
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
		if u != p.via && u.needsTop() && u.screened.Target.Group == p.target.Group && !p.request.FurtherPass {
			requests = append(requests, u.request)
		}
	}
	return requests
}
