//go:build linux

package scope

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A finished top says nothing of what was added below it since. A sample looks for
// that, and changes nothing. It makes way for every other operation.

const (
	// The pause between samples doubles while they keep being due.
	firstSamplePause, longestSamplePause = time.Second, 15 * time.Minute
	// urgentSamplePause bounds it for a pod that has started, and for a drift that may have been cured.
	urgentSamplePause = 30 * time.Second
)

// sample is the latest of a scope, and when the next may begin.
type sample struct {
	// taken says that one has ended, and failed that the latest did so with an error.
	taken, failed bool
	wrong         []perms.WrongEntry
	sampleBasis
	// outdated says that a pass has completed since, which has put right all that it could.
	outdated bool

	ended  time.Time
	pause  time.Duration
	pauses wait.Backoff
}

// sampleBasis is how the scope stood when a sample began.
type sampleBasis struct {
	group uint32
	// modified is the top's time, and completed the end of the last pass.
	modified, completed time.Time
}

// startSample is how far a pod's start has been sampled.
type startSample uint8

const (
	notSampled startSample = iota
	sampledDuringInit
	sampledAfterInit
)

func (m *podMount) sampleStage() startSample {
	if m.Request.Pod.Starting {
		return sampledDuringInit
	}
	return sampledAfterInit
}

func (r *reconciler) wantsSamples(m *podMount) bool {
	return m.is(policy.UpToDate) && !m.Request.Pod.Helper && r.top.err == nil
}

// worthSampling leaves out a scope that is owed a pass, which some node may be making.
func (r *reconciler) worthSampling(m *podMount) bool {
	return r.wantsSamples(m) && r.top.observation.HoldsData && len(r.entry(m.Request.Claim).Owed) == 0
}

// lastCompleted returns when the scope's last pass ended, on any node, or zero.
func (r *reconciler) lastCompleted(m *podMount) time.Time {
	view := r.view(m.Request.Claim)
	if at := view.ServedFor(r.name()).At; at != nil {
		return at.Time
	}
	return time.Time{}
}

func (r *reconciler) sampleIsOutdated(m *podMount) bool {
	return r.sample.outdated || r.lastCompleted(m).After(r.sample.completed) || r.sample.group != m.decision.Target.Group
}

// dueSample returns the sample that should run now, if any.
func (r *reconciler) dueSample() *Operation {
	via := r.pickMount(func(m *podMount) bool { return r.worthSampling(m) && r.view(m.Request.Claim).Loaded && r.hasSettled(m) })
	if via == nil || r.Undo != nil {
		return nil
	}
	started := r.anyMount(func(m *podMount) bool { return r.wantsSamples(m) && m.sampled < m.sampleStage() && r.hasSettled(m) })
	pause, drifted := r.sample.pause, len(r.sample.wrong) > 0
	switch {
	case r.sample.failed:
	case started, !r.sample.taken, drifted && r.sampleIsOutdated(via):
		pause = min(pause, urgentSamplePause)
	case !r.top.modified.Equal(r.sample.modified) && !via.decision.Maintain: // That would only race with the repairs.
	case drifted && r.top.at.After(r.sample.ended): // A cure by hand gives no sign.
	default:
		return nil
	}
	if r.waitsUntil(r.sample.ended.Add(pause)) {
		return nil
	}
	sample := &Operation{Kind: Sample, Via: via.PodMount, Target: via.decision.RepairTarget(), basis: *r.top.observation}
	sample.Via.Request, sample.leave = r.requestOf(via), r.leftBy(via.Request.Claim, via.decision)
	sample.sampled = sampleBasis{sample.Target.Group, r.top.modified, r.lastCompleted(via)}
	for _, m := range r.mounts {
		if r.wantsSamples(&m) {
			sample.sampledFor = append(sample.sampledFor, m.Request)
		}
	}
	return sample
}

// Matters reports whether anything would come of a sample's findings. On most
// volumes nothing does: a user's own files are wrong under the usual umask.
func (op *Operation) Matters(wrong []perms.WrongEntry) bool {
	return slices.ContainsFunc(op.sampledFor, func(request policy.Request) bool {
		_, _, denied := policy.Drift(request, wrong)
		return denied || policy.Decide(request, nil).Maintain && slices.ContainsFunc(wrong, curable)
	})
}

func curable(entry perms.WrongEntry) bool { return !entry.NeedsOwner }

// sampleBegan notes the starts that it will count for.
func (r *reconciler) sampleBegan() {
	for i := range r.mounts {
		if m := &r.mounts[i]; r.hasSettled(m) {
			m.sampling = m.sampleStage()
		}
	}
}

// objectionToSample returns why the running sample must stop, if it must.
func (r *reconciler) objectionToSample(via *podMount) error {
	if !r.wantsSamples(via) || r.Undo != nil || r.startCheckDue() || r.nextPass() != nil {
		return ErrNeedless
	}
	return nil
}

func (r *reconciler) sampleEnded(op *Operation) {
	if isAny(r.Report.Err, errPodGone, ErrNeedless) {
		return
	}
	s := &r.sample
	if r.Now.Sub(s.ended) > max(2*s.pause, 2*time.Minute) {
		s.pauses = doubling(firstSamplePause, longestSamplePause)
	}
	s.taken, s.ended, s.pause = true, r.Now, s.pauses.Step()
	if s.failed = r.Report.Err != nil; s.failed { // A probe finds out what is the matter, and says so.
		r.blame(op)
		r.top.probeAt(r.Now)
		return
	}
	s.outdated, s.wrong, s.sampleBasis = false, r.Report.Wrong, op.sampled
	for i := range r.mounts {
		r.mounts[i].sampled = r.mounts[i].sampling
	}
}

// cureDrift has maintenance rescan for what a sample has found, instead of telling.
func (r *reconciler) cureDrift(m *podMount) {
	if !m.decision.Maintain || r.upkeep.gap || !r.wantsSamples(m) || !slices.ContainsFunc(r.sample.wrong, curable) || r.sampleIsOutdated(m) {
		return
	}
	// What refused the last pass would refuse the next.
	if lastPass := r.view(m.Request.Claim).LastPass; (lastPass == nil || lastPass.Failed == 0) && r.mayRescan(m) {
		if !r.owes(m.Request.Claim, record.MissedRepairs) {
			r.oweMissedRepairs(m.Request.Claim)
		}
		r.sample.wrong = slices.DeleteFunc(slices.Clone(r.sample.wrong), curable)
	}
}

// drift returns the notice for a pod that some of the sample's entries deny.
func (r *reconciler) drift(m *podMount) Notice {
	recorded := r.entry(m.Request.Claim).WarningOf(r.Node)
	refusedEarlier := recorded != nil && recorded.State == policy.Partial // That Warning says more.
	if len(r.sample.wrong) == 0 || r.sampleIsOutdated(m) || refusedEarlier {
		return Notice{}
	}
	verdict, warning, found := policy.Drift(m.Request, r.sample.wrong)
	return Notice{Verdict: verdict, Mild: found && !warning}
}
