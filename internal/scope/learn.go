//go:build linux

package scope

import (
	"errors"
	"maps"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// learn returns the memory after an operation has ended.
func learn(facts Facts, m Memory, run *Running) Memory {
	switch run.Kind {
	case executor.Probe:
		m.top = learnProbe(decide(facts, m), run)
	case executor.Check:
		m = learnCheck(decide(facts, m), run)
	case executor.Undo:
		m.top, m.failure, m.lastWalk = m.top.probeAt(facts.Now), nil, time.Time{}
	default:
		m = learnPass(facts, m, run)
	}
	if !storageFailed(run) {
		return m
	}
	if p, known := m.pods[run.Via.PodUID]; known {
		p.failedAt = facts.Now
		m.pods = maps.Clone(m.pods)
		m.pods[run.Via.PodUID] = p
	}
	if run.Kind == executor.Check { // A failed check has no verdict of its own. A probe will find the fault, and report it.
		m.top = m.top.probeAt(facts.Now)
	}
	return m
}

// storageFailed reports whether an operation has ended with an error of the storage, and not of the API or by being stopped.
func storageFailed(run *Running) bool {
	return run.Err != nil && !run.Interrupted() && !run.LackedAPI()
}

func learnProbe(s *state, probe *Running) top {
	t := s.top
	if !probe.Began.Before(t.nextAt) {
		t.nextAt = time.Time{}
	}
	switch {
	case probe.Err == nil:
		t = t.seen(*probe.Report.Top, probe.Began, s.Now)
		t.modified, t.resetBy = probe.Modified, resetterOf(s, probe)
	case errors.Is(probe.Err, ErrPodGone):
		t = t.probeAt(s.Now)
	default:
		t.failures = t.failures.plus(probe.Err, s.Now)
		t = t.probeAt(t.failures.retryAt(200*time.Millisecond, 10*time.Second))
	}
	t.triedAt = probe.Began
	return t
}

// learnPass returns the memory after a preview, or after any operation that fixes the scope or its top.
func learnPass(facts Facts, m Memory, run *Running) Memory {
	m.top = topAfterPass(facts, m.top, run)
	switch {
	case run.LackedAPI(), wasBlocked(run):
		m.obstacle = m.obstacle.plus(run, facts.Now)
		return m
	case storageFailed(run) && run.Kind != executor.Preview:
		m.failure = m.failure.plus(run, facts)
	case run.Err == nil && run.Kind != executor.Preview && run.Kind != executor.OpenTop:
		m.failure = nil
	}
	m.obstacle = nil

	// A walk that has come further and then lost its pod gets nearer its end each time, so it goes on at once.
	goesOnAtOnce := wasCutShort(run.Err) && run.Advanced || errors.Is(run.Err, errPreempted)
	if run.Kind.AtTop() {
		m.lastTopFix = facts.Now
	} else if !goesOnAtOnce {
		m.lastWalk = facts.Now
	}
	return m
}

// topAfterPass takes what a fix of the top has read back. After anything else, the top is probed.
func topAfterPass(facts Facts, t top, run *Running) top {
	if run.Kind.AtTop() && run.Err == nil {
		after := *run.Report.Top
		after.Top = run.Pass.After
		t = t.seen(after, run.Began, facts.Now)
	} else {
		t = t.probeAt(facts.Now)
	}
	t.refused = run.Pass.TopRefused
	if run.Pass.ACLUnsupported {
		t = t.withoutACLs()
	}
	return t
}

// wasBlocked reports whether a pass was called off only because it would take access from the scope's other pods or volumes.
func wasBlocked(run *Running) bool {
	if !errors.Is(run.Err, executor.ErrOutdated) || run.OtherUsers == nil {
		return false
	}
	top, request := &run.Operation.Top, run.Via.Request
	if run.Report.Top != nil {
		top = run.Report.Top
	}
	allowedAlone := run.Kind.AllowedIn(policy.Decide(request, top).State)
	request.OtherUsers = run.OtherUsers
	return allowedAlone && !run.Kind.AllowedIn(policy.Decide(request, top).State)
}

// remember returns the memory for the next Sync.
func remember(s *state, allowed *Maintenance) Memory {
	m := s.Memory
	m.pods, m.repairs = make(map[string]podMemory, len(s.pods)), s.repairs.after(s, allowed)
	for _, p := range s.pods {
		memory := p.podMemory
		if p.isDecided() && p.record.Loaded && !p.awaitsUser {
			memory.startNoted = true
		}
		m.pods[p.PodUID] = memory
	}
	for _, mount := range s.Departed {
		if !mount.Request.Pod.Failed {
			m.pods[mount.PodUID] = s.Memory.pods[mount.PodUID]
		}
	}
	m.check, m.failed = s.check.toRemember(), s.failedPods
	return m
}
