//go:build linux

package scope

import (
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A finished top says nothing of what was added below it since. A sample looks for
// that, and changes nothing. It makes way for every pass.

const (
	// The pause between samples doubles while they keep being due.
	firstSamplePause, longestSamplePause = time.Second, 15 * time.Minute
	// urgentSamplePause bounds it for a pod that has started, and for a drift that may have been cured.
	urgentSamplePause = 30 * time.Second
)

// sample is a scope's latest.
type sample struct {
	// wrong is empty unless it matters to a pod. A user's own files are wrong under the usual umask.
	wrong []perms.WrongEntry
	// began is when it did, and group and modified are how the top stood then.
	began, modified time.Time
	group           uint32
	// recent counts those that have come soon after each other. Its error is the latest one's.
	recent streak
}

func (s sample) pause() time.Duration { return s.recent.pause(firstSamplePause, longestSamplePause) }

func wantsSamples(s *state, p *pod) bool {
	return p.is(policy.UpToDate) && !p.Request.Pod.Helper && s.top.err() == nil
}

// worthSampling leaves out a scope for which a pass is due.
func worthSampling(s *state, p *pod) bool {
	return wantsSamples(s, p) && s.top.HoldsData && p.due == notDue && !p.record.IsPending()
}

// sampleIsOutdated reports whether a pass has put right all that it could since the sample, or the pod's group is another.
func sampleIsOutdated(s *state, p *pod) bool {
	return p.record.CompletedAt().After(s.sample.began) || s.sample.group != p.group()
}

func sampleVia(s *state) *pod {
	return pickPod(s.pods, func(p *pod) bool { return worthSampling(s, p) && p.record.Loaded && hasSettled(s, p) })
}

// nextSample returns when a sample is due, or zero.
func nextSample(s *state) time.Time {
	via, last := sampleVia(s), s.sample
	if via == nil {
		return time.Time{}
	}
	podIsNew := slices.ContainsFunc(s.pods, func(p *pod) bool {
		return wantsSamples(s, p) && hasSettled(s, p) && (!last.began.After(p.startEnds()) || last.began.Before(p.initEnded))
	})
	drifted := len(last.wrong) > 0
	afterPause := last.recent.at.Add(last.pause())
	switch {
	case last.recent.count == 0:
		return s.Now
	case last.recent.err != nil:
		return afterPause
	case podIsNew, drifted && sampleIsOutdated(s, via):
		return earliest(afterPause, last.recent.at.Add(urgentSamplePause))
	case !s.top.modified.Equal(last.modified) && !via.decision.Maintain: // Under maintain, it would only race with the repairs.
		return afterPause
	case drifted && s.top.seenAt.After(last.recent.at): // A cure by hand gives no sign.
		return afterPause
	default:
		return time.Time{}
	}
}

// dueSample returns the sample that should run now, if any.
func dueSample(s *state) *executor.Operation {
	at := nextSample(s)
	if at.IsZero() || s.Now.Before(at) || s.Undo != nil || len(duePasses(s)) > 0 {
		return nil
	}
	via := sampleVia(s)
	return &executor.Operation{Kind: executor.Sample, Via: via.PodMount, Target: via.decision.RepairTarget(), Leave: leave(s, via), Began: s.Now}
}

func reasonToStopSample(s *state, via *pod) error {
	if !wantsSamples(s, via) || s.Undo != nil || len(duePasses(s)) > 0 {
		return errMakesWay
	}
	return nil
}

func learnSample(s *state, run *Running) sample {
	last := s.sample
	if run.Interrupted() {
		return last
	}
	if quietSpell := max(2*last.pause(), 2*time.Minute); s.Now.Sub(last.recent.at) > quietSpell {
		last.recent = streak{}
	}
	last.recent = last.recent.plus(run.Err, s.Now)
	if run.Err != nil {
		return last
	}
	taken := sample{began: run.Began, modified: run.Modified, group: run.Target.Group, recent: last.recent}
	deniesPod := func(p *pod) bool {
		return wantsSamples(s, p) && judgeSample(s, p, run.Wrong).State != ""
	}
	if rescanCures(s, run) == nil && slices.ContainsFunc(s.pods, deniesPod) {
		taken.wrong = run.Wrong
	}
	return taken
}

// rescanCures returns a pod under whose maintain a rescan is to cure what a sample has found, in place of an Event. It may be nil.
func rescanCures(s *state, run *Running) *pod {
	curable := slices.ContainsFunc(run.Wrong, func(entry perms.WrongEntry) bool { return !entry.NeedsOwner })
	return pickPod(s.pods, func(p *pod) bool {
		refusedLastPass := p.record.LastPass != nil && p.record.LastPass.Failed > 0 // It would refuse the next too.
		return curable && p.decision.Maintain && wantsSamples(s, p) && p.rescan.State == policy.Fixing && !refusedLastPass
	})
}

// drift returns the notice for a pod that some of the sample's entries deny.
func drift(s *state, p *pod) Notice {
	if len(s.sample.wrong) == 0 || sampleIsOutdated(s, p) {
		return Notice{}
	}
	return judgeSample(s, p, s.sample.wrong)
}

// judgeSample keeps only Drifted, since a sample does not show all that denies a pod.
func judgeSample(s *state, p *pod, wrong []perms.WrongEntry) Notice {
	checked := policy.Checked{Top: s.top.Observation}
	for _, entry := range wrong {
		if !entry.NeedsOwner {
			checked.Findings.Entries = append(checked.Findings.Entries, perms.Finding{Path: entry.Path, Type: entry.Type, Attrs: entry.Attrs, Want: entry.Want})
		}
	}
	if verdict, warns := policy.Judge(p.Request, checked); verdict.State == policy.Drifted {
		return Notice{Verdict: verdict, Mild: !warns}
	}
	return Notice{}
}
