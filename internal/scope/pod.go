//go:build linux

package scope

import (
	"cmp"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// unresolvedGrace is how long a mount may lack its claim or volume without a Warning. Kubelet
// may be a little ahead of the agent's cache, or still be writing its vol_data.json.
const unresolvedGrace = 2 * time.Second

// pod is one pod's mount of the scope, and what has been decided for it.
type pod struct {
	inventory.PodMount
	podMemory
	record record.View

	// needsTop says that the decision depends on the top directory, and not only on the pod, the claim and the volume.
	needsTop bool
	// onlyLendsMount says that the pod causes no first pass: it is the plugin's, has no group or owner
	// to apply, or runs as root on data. Its mount may still be used for work on a finished top.
	onlyLendsMount bool
	// awaitsUser says that no data is changed for the pod until the runtime has named its user, who may be root.
	awaitsUser bool

	decision policy.Decision
	// rescan is the verdict on a pass that does not care whether the top is finished.
	rescan policy.Verdict
	due    record.Cause
	// caveat has no state unless an annotation cannot act.
	caveat policy.Verdict
	// blocked says that a pass is due, and that other pods stood in its way at the last try.
	blocked bool
}

// podMemory is what a node remembers of one pod.
type podMemory struct {
	// found is nil until the top has been seen since the pod's mount.
	found *found
	// sawOpen says that the top has been open to the pod since its first container began.
	sawOpen bool
	// startNoted says that what the pod's start asks for has been put on record.
	startNoted bool
	// initEnded is when the init containers that write to the scope were first seen done, and failedAt when an operation through its mount last failed.
	initEnded, failedAt time.Time
	// start is when the pod last started: see latestStart. It never goes back. checked is the latest
	// start that has had its check, so another check is due while the two differ.
	start, checked time.Time
	// lastRequest is the PodMount's Requested as last seen.
	lastRequest time.Time
	access      access
	failedPeers failedPeers
}

func (p *pod) is(state policy.State) bool { return p.decision.State == state }

func (p *pod) group() uint32 { return p.decision.Target.Group }

// hasGroup reports whether the pod wants the scope for a group, or an owner, of its own.
func (p *pod) hasGroup() bool { return p.needsTop && !p.onlyLendsMount }

func (p *pod) wantsGroup(group uint32) bool { return p.hasGroup() && p.group() == group }

// awaitsRecord reports whether the first request for the scope's record has had no answer yet.
func (p *pod) awaitsRecord() bool { return !p.record.Loaded && p.record.Err == nil }

// isDecided reports whether the decision takes the top into account.
func (p *pod) isDecided() bool { return p.needsTop && p.found != nil }

func (p *pod) ref() record.Ref { return record.RefOf(p.Request.Claim, p.Key.SubPath) }

// decide builds a scope's state, by asking package policy about each pod.
func decide(facts Facts, memory Memory) *state {
	s := &state{Facts: facts, Memory: memory}
	for _, mount := range facts.Mounts {
		s.pods = append(s.pods, newPod(s, mount))
	}
	s.failedPods = updateFailedPods(s)
	// What is known of a top that nobody probes any more would be out of date for the next pod that needs it.
	// A pod that has left keeps it until the API tells whether that pod has failed.
	awaitsJudgement := slices.ContainsFunc(s.Departed, func(m inventory.PodMount) bool {
		_, judged := memory.failed[m.PodUID]
		return !judged
	})
	if !awaitsJudgement && !s.anyPod(func(p *pod) bool { return probesTop(s, p) || p.mayResetVolumeTop() }) {
		s.top, s.check = top{}, check{}
	}
	if s.anyPod(func(p *pod) bool { return p.record.Completed != nil && p.record.Completed.NoACLs }) {
		s.top = s.top.withoutACLs()
	}
	// One pod's start counts for all of its group, so these steps each need the last to be done for all pods.
	for _, p := range s.pods {
		noteStartProgress(s, p)
	}
	for _, p := range s.pods {
		if p.isDecided() {
			decideWithTop(s, p)
		}
		if p.Unresolved == nil {
			noteLatestStart(s, p)
			noteFailedPeers(s, p)
		}
		p.caveat = caveatOf(s, p)
	}
	s.failure, s.obstacle = s.failure.unlessOver(s), s.obstacle.unlessOver(s)
	return s
}

// newPod makes as much of the decision as is possible without the top directory.
func newPod(s *state, mount inventory.PodMount) *pod {
	mount.Request.KubeletDone = !mount.ContainersSince.IsZero()
	p := &pod{PodMount: mount, podMemory: s.Memory.pods[mount.PodUID]}
	p.decision.State = policy.Pending
	if mount.Request.Volume != nil {
		p.decision = policy.Decide(mount.Request, nil)
	}
	if mount.Unresolved != nil {
		if p.is(policy.Pending) {
			p.decision.Verdict = unresolvedVerdict(mount.Unresolved, s.Now.Before(mount.Since.Add(unresolvedGrace)))
		}
		return p
	}
	p.record = s.Records[mount.Request.Claim.UID]
	p.needsTop, p.rescan = p.is(policy.Pending), p.decision.Verdict
	p.Request.PassBegun = p.record.InProgressFor(p.group()) || s.Below.changes(p.group())
	p.Request.TopRefused = s.top.refused || p.record.Completed != nil && p.record.Completed.TopRefused
	p.Request.RescanRequested = p.record.Loaded && p.hasNewRescan()

	bringsNothing := mount.Request.Pod.FSGroup == nil && p.decision.Pin() == nil && p.decision.Target.Owner == nil
	rootOnData := s.top.HoldsData && p.Request.NeedsNoPass()
	if p.needsTop {
		p.onlyLendsMount = mount.Request.Pod.Helper || bringsNothing || rootOnData
	}
	gateWillNameUser := p.Gated && p.Request.Pod.Starting
	if p.hasGroup() && gateWillNameUser {
		p.awaitsUser = s.top.HoldsData && p.Request.MayTurnOutRoot()
	}
	return p
}

// decideWithTop completes the decision for a pod, once the top has been read since its mount.
func decideWithTop(s *state, p *pod) {
	top := &s.top.Observation
	p.Request.StartIsOver = p.onlyLendsMount || !startIsPending(s, p.group())
	p.Request.FoundUntouched = p.found.untouched && !p.sawOpen
	p.decision = policy.Decide(p.Request, top)
	if isHeld(s, p) {
		p.decision.Verdict = heldVerdict(p)
	}

	p.rescan = p.decision.Verdict
	if p.is(policy.UpToDate) {
		request := p.Request
		request.Rescan = true
		p.rescan = policy.Decide(request, top).Verdict
	}
	p.due = whyDue(s, p)
	p.blocked = p.is(policy.Fixing) && withOtherUsers(s, p).State != policy.Fixing
}

// withOtherUsers is the verdict on a pod with the other pods that the last try at a pass has found, if they stood in its way.
func withOtherUsers(s *state, p *pod) policy.Verdict {
	if s.obstacle == nil || s.obstacle.otherUsers == nil {
		return p.decision.Verdict
	}
	request := p.Request
	request.OtherUsers = s.obstacle.otherUsers
	return policy.Decide(request, &s.top.Observation).Verdict
}

// byPreference orders pods by how well their mounts suit an operation, the best first.
func byPreference(pods []*pod) []*pod {
	return slices.SortedStableFunc(slices.Values(pods), func(a, b *pod) int {
		// Under owner: runAsUser, a pass through another user's mount gives no owner.
		byOwner := trueFirst(a.decision.Target.Owner != nil, b.decision.Target.Owner != nil)
		// One pod's mount may be dead while another's is well.
		if order := cmp.Or(byOwner, a.failedAt.Compare(b.failedAt)); order != 0 {
			return order
		}
		if a.Request.Pod.RunsOn || b.Request.Pod.RunsOn {
			return trueFirst(a.Request.Pod.RunsOn, b.Request.Pod.RunsOn)
		}
		return b.Since.Compare(a.Since) // Of two Jobs' pods, the younger is likely to last longer.
	})
}

// trueFirst is a comparison that sorts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// filter returns a new list of the pods that match.
func filter(pods []*pod, match func(*pod) bool) []*pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !match(p) })
}

func (s *state) anyPod(match func(*pod) bool) bool { return slices.ContainsFunc(s.pods, match) }

// pickPod returns the best of the pods that suit an operation, or nil.
func pickPod(pods []*pod, suits func(*pod) bool) *pod {
	for _, p := range byPreference(pods) {
		if suits(p) {
			return p
		}
	}
	return nil
}
