//go:build linux

package scope

import (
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

	// needsTop says that the API alone does not settle the decision.
	needsTop bool
	// follows says that the pod brings no group or owner, or runs as root. It only lends its mount for work on a finished top.
	follows bool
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
	// start is its latest: a check must have read the scope since then. It never goes back. checked is the
	// latest start that a check has dealt with.
	start, checked time.Time
	// lastRequest is the PodMount's Requested as last seen.
	lastRequest time.Time
	access      access
	failedPeers failedPeers
}

func (p *pod) is(state policy.State) bool { return p.decision.State == state }

func (p *pod) group() uint32 { return p.decision.Target.Group }

// hasGroup reports whether the pod wants the scope for a group, or an owner, of its own.
func (p *pod) hasGroup() bool { return p.needsTop && !p.follows }

// isDecided reports whether the decision takes the top into account.
func (p *pod) isDecided() bool { return p.needsTop && p.found != nil }

func (p *pod) ref() record.Ref { return record.RefOf(p.Request.Claim, p.Key.SubPath) }

// decide asks the decision table about each pod.
func decide(facts Facts, memory Memory) *state {
	s := &state{Facts: facts, Memory: memory}
	for _, mount := range facts.Mounts {
		s.pods = append(s.pods, newPod(s, mount))
	}
	s.failedPods = followFailures(s)
	// What is known of a top that nobody probes any more would be out of date for the next pod that needs it.
	awaitsJudgement := slices.ContainsFunc(s.Departed, func(m inventory.PodMount) bool { _, judged := memory.failed[m.PodUID]; return !judged })
	if !awaitsJudgement && !slices.ContainsFunc(s.pods, func(p *pod) bool { return probesTop(s, p) || p.bringsNoStart() }) {
		s.top, s.check = top{}, check{}
	}
	if slices.ContainsFunc(s.pods, func(p *pod) bool { return p.record.Completed != nil && p.record.Completed.NoACLs }) {
		s.top = s.top.withoutACLs()
	}
	// One pod's start counts for all of its group, so these steps each need the last to be done for all pods.
	for _, p := range s.pods {
		followStart(s, p)
	}
	for _, p := range s.pods {
		if p.isDecided() {
			decideWithTop(s, p)
		}
		if p.Unresolved == nil {
			followChecks(s, p)
			followFailedPeers(s, p)
		}
		p.caveat = caveatOf(s, p)
	}
	s.failure, s.obstacle = s.failure.unlessOver(s), s.obstacle.unlessOver(s)
	return s
}

// newPod decides as far as the API can tell.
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
	p.follows = p.needsTop && (mount.Request.Pod.Helper || bringsNothing || rootOnData)
	p.awaitsUser = p.needsTop && !p.follows && p.Gated && p.Request.Pod.Starting && s.top.HoldsData && p.Request.MayTurnOutRoot()
	return p
}

func decideWithTop(s *state, p *pod) {
	top := &s.top.Observation
	p.Request.Served = p.follows || !startIsPending(s, p.group())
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
	p.blocked = p.is(policy.Fixing) && withNeighbours(s, p).State != policy.Fixing
}

// withNeighbours is the verdict on a pod with the other pods that the last try at a pass has found, if they stood in its way.
func withNeighbours(s *state, p *pod) policy.Verdict {
	if s.obstacle == nil || s.obstacle.neighbours == nil {
		return p.decision.Verdict
	}
	request := p.Request
	request.Neighbours = s.obstacle.neighbours
	return policy.Decide(request, &s.top.Observation).Verdict
}

// byPreference orders pods by how well their mounts suit an operation, the best first.
func byPreference(pods []*pod) []*pod {
	return slices.SortedStableFunc(slices.Values(pods), func(a, b *pod) int {
		switch aOwns, bOwns := a.decision.Target.Owner != nil, b.decision.Target.Owner != nil; {
		case aOwns != bOwns: // Under owner: runAsUser, a pass through another user's mount gives no owner.
			return first(aOwns)
		case !a.failedAt.Equal(b.failedAt): // One pod's mount may be dead while another's is well.
			return a.failedAt.Compare(b.failedAt)
		case a.Request.Pod.RunsOn != b.Request.Pod.RunsOn:
			return first(a.Request.Pod.RunsOn)
		case a.Request.Pod.RunsOn:
			return 0
		default: // Of two Jobs' pods, the younger is likely to last longer.
			return b.Since.Compare(a.Since)
		}
	})
}

// first is the result of a comparison in which the left one comes first if it is preferred.
func first(leftIsPreferred bool) int {
	if leftIsPreferred {
		return -1
	}
	return 1
}

// pickPod returns the best of the pods that suit an operation, or nil.
func pickPod(pods []*pod, suits func(*pod) bool) *pod {
	for _, p := range byPreference(pods) {
		if suits(p) {
			return p
		}
	}
	return nil
}
