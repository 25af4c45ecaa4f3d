//go:build linux

package scope

import (
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// A Job's pod that is denied fails, often before it can be told why. Its Warning lasts
// until the pod is deleted, or a later check for the same user and groups finds nothing.

// failedPod is what a node remembers of a pod that has failed.
type failedPod struct {
	// status has no Notice if nothing denied the pod.
	status MountStatus
	// identity is its Request.IdentityDigest.
	identity string
	// onRecord says that the record has been seen to hold a Warning for that identity.
	onRecord bool
	// cured says that this Warning has left the record since, as when another node's check has found nothing.
	cured bool
}

func (f failedPod) lasts() bool { return f.status.Notice.Warns() && !f.cured }

func (f failedPod) ref(s *state) record.Ref {
	return record.RefOf(f.status.Request.Claim, s.Key.SubPath)
}

// updateFailedPods judges the pods that have just failed, and forgets those that are deleted.
func updateFailedPods(s *state) map[string]failedPod {
	failed := map[string]failedPod{}
	for _, mount := range s.Departed {
		if !mount.Request.Pod.Failed {
			continue
		}
		f, known := s.failed[mount.PodUID]
		if !known {
			f = judgeFailure(s, newPod(s, mount))
		}
		if view := s.Records[mount.Request.Claim.UID]; view.Loaded {
			listed := view.FailedPods(f.identity)
			if listed == nil {
				f.cured = f.cured || f.onRecord
			} else {
				f.cured = f.cured && !slices.Contains(listed, mount.Request.Pod.Name)
				f.onRecord = true
			}
		}
		failed[mount.PodUID] = f
	}
	return failed
}

// judgeFailure decides whether a pod that has failed was denied. It uses only what is already
// known of the scope, since the pod's mount is on its way out.
func judgeFailure(s *state, p *pod) failedPod {
	if p.isDecided() {
		withPod := *s // Its start may still have been pending.
		withPod.pods = append(slices.Clip(s.pods), p)
		decideWithTop(&withPod, p)
	}
	judgeAccess(s, []*pod{p})
	status := MountStatus{PodMount: p.PodMount, Verdict: p.decision.Verdict, Override: p.decision.Override, TopGroup: new(s.top.GID)}
	switch {
	case p.access.Warns():
		status.Notice = p.access.Notice
	case p.blocked && !p.Request.HasAccess(s.top.Top):
		status.Notice.Verdict = withOtherUsers(s, p)
	}
	return failedPod{status: status, identity: p.Request.IdentityDigest()}
}

// lastingFailures returns those of the failed pods whose Warning lasts, in the order of the facts.
func lastingFailures(s *state) (lasting []failedPod) {
	for _, mount := range s.Departed {
		if f := s.failedPods[mount.PodUID]; f.lasts() {
			lasting = append(lasting, f)
		}
	}
	return lasting
}

// failedPodEdits keeps one Warning of this node's in the record for each identity that has failed.
func failedPodEdits(s *state) (edits []Edit) {
	lasting := lastingFailures(s)
	for uid, deleted := range s.failed {
		if _, stays := s.failedPods[uid]; stays || !deleted.status.Notice.Warns() {
			continue
		}
		// Another pod of the same Job takes the place of one that is deleted.
		var successor *record.Warning
		isAlike := func(f failedPod) bool {
			return f.status.Request.Claim.UID == deleted.status.Request.Claim.UID && f.identity == deleted.identity
		}
		if at := slices.IndexFunc(lasting, isAlike); at >= 0 {
			successor = new(failedWarning(s, lasting[at]))
		}
		edits = append(edits, Edit{deleted.ref(s), record.ReplaceFailedPod(deleted.status.Request.Pod.Name, successor)})
	}
	for _, f := range lasting {
		claim := f.status.Request.Claim.UID
		view := s.Records[claim]
		// A record that is full has room only once another Warning has ended.
		if _, known := s.failed[f.status.PodUID]; !known || view.Loaded && !f.onRecord {
			edits = append(edits, Edit{f.ref(s), record.WarnOfFailedPod(failedWarning(s, f))})
		}
		usesClaim := func(p *pod) bool { return p.Unresolved == nil && p.Request.Claim.UID == claim }
		if view.WarningOf(s.Node) != nil && !s.anyPod(usesClaim) { // It is from when the pod ran.
			edits = append(edits, Edit{f.ref(s), record.Warn(s.Node, nil)})
		}
	}
	for _, p := range s.pods {
		if provesCure(s, p) {
			edits = append(edits, Edit{p.ref(), record.EndFailedPodWarning(p.Request.IdentityDigest())})
		}
	}
	return edits
}

// failedPeers are the pods that the record lists as failed with a running pod's identity.
type failedPeers struct {
	names []string
	// since is when this node first saw the last of them there. An earlier check may have come before their denial.
	since time.Time
}

// noteFailedPeers updates a running pod's failedPeers from the record.
func noteFailedPeers(s *state, p *pod) {
	if !p.record.Loaded {
		return
	}
	var names []string
	if len(p.record.Warnings) > 0 {
		names = p.record.FailedPods(p.Request.IdentityDigest())
	}
	if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(p.failedPeers.names, name) }) {
		p.failedPeers.since = s.Now
	}
	p.failedPeers.names = names
}

// hasUncheckedPeers reports whether no thorough check has begun since a pod of the same identity was seen to have failed.
func hasUncheckedPeers(s *state, p *pod) bool {
	return p.failedPeers.names != nil && (s.check.began.Before(p.failedPeers.since) || !s.check.wasThorough)
}

// provesCure reports whether pods have failed with this one's identity, and a later check has found nothing that denies it.
func provesCure(s *state, p *pod) bool {
	if p.failedPeers.names == nil {
		return false
	}
	isKnownAtGate := !p.Requested.IsZero() && !awaitsCheck(s, p) // A short Job may succeed before it is seen running.
	isClean := p.mayBeDenied() && !needsNewCheck(s, p) && !p.access.Warns()
	return isClean && (isKnownAtGate || canJudgeAccess(s, p))
}

func failedWarning(s *state, f failedPod) record.Warning {
	warning := warningOf(s, f.status, f.status.Notice.Verdict, f.status.State)
	warning.FailedAs = f.identity
	warning.Remedy += " Then delete the failed pod, or run another like it."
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
