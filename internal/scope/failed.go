//go:build linux

package scope

import (
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// A Job's pod that is denied fails, often before it can be told why. Its Warning lasts
// until the pod is deleted, or a later check for the same user and groups finds nothing.

// failedPod is what a node remembers of a pod that has failed.
type failedPod struct {
	// status has no Notice if nothing denied the pod, or that has been cured.
	status MountStatus
	// onRecord says that the record has been seen to hold its Warning.
	onRecord bool
}

// followFailures judges the pods that have just failed, by what is still known of the scope, and forgets those that are deleted.
func followFailures(s *state) map[string]failedPod {
	failed := map[string]failedPod{}
	for _, mount := range s.Departed {
		if !mount.Request.Pod.Failed {
			continue
		}
		f, known := s.Memory.failed[mount.PodUID]
		if !known {
			p := newPod(s, mount)
			if p.isDecided() {
				decideWithTop(s, p)
			}
			judgeAccess(s, []*pod{p})
			f.status = MountStatus{PodMount: mount, Verdict: p.decision.Verdict, Override: p.decision.Override}
			if p.access.Warns() {
				f.status.Notice, f.status.TopGroup = p.access.Notice, new(s.top.GID)
			}
		}
		view := s.Records[mount.Request.Claim.UID]
		isListed := view.FailedPodWarning(mount.Request.IdentityDigest()) != nil
		if wasCured := f.onRecord && view.Loaded && !isListed; wasCured {
			f.status.Notice = Notice{}
		}
		f.onRecord = f.onRecord || isListed
		failed[mount.PodUID] = f
	}
	return failed
}

// failedStatuses returns those of the failed pods whose Warning lasts, in the order of the facts.
func failedStatuses(s *state) (statuses []MountStatus) {
	for _, mount := range s.Departed {
		if f := s.failedPods[mount.PodUID]; f.status.Notice.Warns() {
			statuses = append(statuses, f.status)
		}
	}
	return statuses
}

// failedPodEdits keeps one Warning in the record for each identity that has failed.
func failedPodEdits(s *state) (edits []Edit) {
	lasting := failedStatuses(s)
	for uid, f := range s.Memory.failed {
		if _, stays := s.failedPods[uid]; stays || !f.status.Notice.Warns() {
			continue
		}
		// Another pod of the same Job takes the place of one that is deleted.
		var heir *record.Warning
		isAlike := func(m MountStatus) bool {
			return m.Request.Claim.UID == f.status.Request.Claim.UID && m.Request.IdentityDigest() == f.status.Request.IdentityDigest()
		}
		if at := slices.IndexFunc(lasting, isAlike); at >= 0 {
			heir = new(failedWarning(s, lasting[at]))
		}
		edits = append(edits, Edit{record.RefOf(f.status.Request.Claim, s.Key.SubPath), record.ReplaceFailedPod(f.status.Request.Pod.Name, heir)})
	}
	for _, m := range lasting {
		if _, known := s.Memory.failed[m.PodUID]; !known {
			edits = append(edits, Edit{record.RefOf(m.Request.Claim, s.Key.SubPath), record.WarnOfFailedPod(failedWarning(s, m))})
		}
	}
	for _, p := range s.pods {
		if len(p.record.Warnings) > 0 && provesCure(s, p) && p.record.FailedPodWarning(p.Request.IdentityDigest()) != nil {
			edits = append(edits, Edit{p.ref(), record.EndFailedPodWarning(p.Request.IdentityDigest())})
		}
	}
	return edits
}

// provesCure reports whether a check at the pod's own start has found nothing that denies it.
func provesCure(s *state, p *pod) bool {
	isClean := p.access.sawEntries && !p.access.Warns() && !needsNewCheck(s, p)
	return p.mayBeDenied() && s.check.wasThorough && isClean && canJudgeAccess(s, p)
}

func failedWarning(s *state, m MountStatus) record.Warning {
	warning := warningOf(s, m, m.Notice.Verdict, m.State)
	warning.FailedAs = m.Request.IdentityDigest()
	return warning
}

// warningOf words a verdict for the record. state is the pod's own, which a denial leaves as it is.
func warningOf(s *state, m MountStatus, verdict policy.Verdict, state policy.State) record.Warning {
	warning := record.Warning{Node: s.Node, Pod: m.Request.Pod.Name, Standing: record.StandingOf(verdict)}
	warning.Group, warning.Override = m.TopGroup, m.Override
	if verdict.State == policy.Drifted || verdict.State == policy.NoAccess {
		warning.State, warning.Reason = state, verdict.State
	}
	return warning
}
