//go:build linux

package scope

import (
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// confirmAfter is when a top that has changed is probed once more. That is how
// the loser of a race with another node finds out.
const confirmAfter = time.Second

// top is what is known of a scope's top directory, and when to probe it again.
type top struct {
	policy.Observation
	// seenAt is when the call began that brought the Observation, and is zero without one.
	seenAt time.Time
	// modified is the top's modification time then.
	modified time.Time
	// resetBy is a pod whose mount, by that call, has reset the whole volume's top. See resetterOf.
	resetBy string
	// refused is as perms.Result.TopRefused, of this node's last pass. An empty subPath has no record to say so.
	refused bool

	// triedAt is when the last probe began, however it ended, and nextAt when another is due, or zero.
	triedAt, nextAt time.Time
	failures        backoff
}

// err returns why the top cannot be read. A single failure does not count, since a mount that is being unmounted gives one.
func (t top) err() error {
	if t.failures.count < 2 {
		return nil
	}
	return t.failures.err
}

// isOutdated reports whether the top must be probed before anything else is decided by it.
func (t top) isOutdated(now time.Time) bool { return hasCome(t.nextAt, now) }

// probeAt returns the same top, with a probe due no later than that.
func (t top) probeAt(at time.Time) top {
	t.nextAt = earliest(t.nextAt, at)
	return t
}

// seen returns the top after an operation has read it.
func (t top) seen(seen policy.Observation, began, now time.Time) top {
	// Some storage shows that it has no ACLs only when one is set.
	if t.DefaultACL == perms.ACLUnsupported && seen.DefaultACL == perms.ACLAbsent {
		seen.DefaultACL = perms.ACLUnsupported
	}
	if !t.seenAt.IsZero() && seen != t.Observation {
		t = t.probeAt(now.Add(confirmAfter))
	}
	t.Observation, t.seenAt, t.failures = seen, began, backoff{}
	return t
}

// withoutACLs returns the top of a storage that has rejected a default ACL.
func (t top) withoutACLs() top {
	if t.DefaultACL == perms.ACLAbsent {
		t.DefaultACL = perms.ACLUnsupported
	}
	return t
}

// probesTop reports whether the top is watched for a pod's sake.
func probesTop(s *state, p *pod) bool {
	mayResetNow := p.mayResetVolumeTop() && isStarting(s, p)
	return p.needsTop || p.mayBeDenied() || mayResetNow
}

// nextProbe returns when a probe that someone waits for is due, or zero.
func nextProbe(s *state) time.Time {
	at := s.top.nextAt
	for _, p := range s.pods {
		if probesTop(s, p) {
			at = earliest(at, nextStartProbe(s, p))
		}
	}
	return at
}

// dueProbe returns the probe that should run now, if any.
func dueProbe(s *state) *executor.Operation {
	awaited := s.Probe == Prompt || hasCome(nextProbe(s), s.Now)
	if !awaited && s.Probe != Routine {
		return nil
	}
	candidates := filter(writersFirst(byPreference(s.pods)), func(p *pod) bool { return probesTop(s, p) })
	if len(candidates) == 0 {
		return nil
	}
	// Any mount shows the top, so one that may be dead goes last.
	via := slices.MinFunc(candidates, func(a, b *pod) int { return a.failedAt.Compare(b.failedAt) })
	probe := &executor.Operation{Kind: executor.Probe, Via: via.PodMount, Target: via.decision.Target, Began: s.Now, Routine: !awaited}
	// It must read all that any pod's decision will ask about.
	probe.Target.ACL = s.anyPod(func(p *pod) bool { return p.decision.Annotated.ACL == "true" })
	probe.Target.RemoveACL = s.anyPod(func(p *pod) bool { return p.decision.Target.RemoveACL })
	if s.anyPod(func(p *pod) bool { return p.decision.Annotated.Owner != "" }) {
		probe.Target.Owner = &perms.Owner{} // Who that is may turn on the top. A probe asks only whether there is one.
	}
	return probe
}
