//go:build linux

package scope

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

func (r *reconciler) decideFromAPI(m *podMount) {
	m.decision = policy.Decision{Verdict: policy.Verdict{State: policy.Pending}}
	if m.Request.Volume != nil {
		m.decision = policy.Decide(m.Request, nil)
	}
	m.needsTop = m.is(policy.Pending) && m.Unresolved == nil
	m.checksAccess = m.Request.Volume != nil && m.Request.MayBeDenied(m.decision.State)
	m.follows = m.needsTop && (m.Request.Pod.Helper || m.Request.Pod.FSGroup == nil && m.decision.Pin() == nil && m.decision.Target.Owner == nil)
	if m.is(policy.Pending) && m.Unresolved != nil {
		// Kubelet may be a little ahead of the cache, or be writing its record.
		const grace = 2 * time.Second
		m.decision.Verdict = unresolvedVerdict(m.Unresolved, r.waitsUntil(m.Since.Add(grace)))
	}
}

// needsNoPass is for a pod that runs as root, on a scope that holds data.
func (r *reconciler) needsNoPass(m *podMount) bool {
	request := m.Request
	request.PassBegun, request.RescanRequested = r.passBegunFor(m), r.awaitsAnswer(m)
	return r.top.observation != nil && r.top.observation.HoldsData && request.NeedsNoPass()
}

func (r *reconciler) awaitsAnswer(m *podMount) bool {
	return r.view(m.Request.Claim).Loaded && r.rescanRequested(m)
}

// passBegunFor reports whether a walk for the mount's group is unfinished, on any node.
func (r *reconciler) passBegunFor(m *podMount) bool {
	group, unfinished := m.decision.Target.Group, r.entry(m.Request.Claim).Unfinished
	walksHere := r.operation != nil && r.operation.Kind == Walk && r.Report.Writing && r.operation.Target.Group == group
	return walksHere || unfinished != nil && unfinished.Group == group
}

// decide settles each mount for which the top has been seen since it was mounted.
func (r *reconciler) decide() {
	if !r.anyMount(r.observesTop) {
		r.top, r.shortfalls, r.neighbours, r.sample = top{}, nil, neighbours{}, sample{}
	}
	if r.top.observation == nil {
		return
	}
	for i := range r.mounts {
		m := &r.mounts[i]
		m.follows = m.follows || m.needsTop && r.needsNoPass(m)
	}
	// No probe runs beside a walk, whose own view of the top stands in.
	walking := r.operation != nil && r.operation.Kind.Walks()
	if op := r.operation; walking && r.Report.Progress.Changed > 0 && !op.Via.Request.Rescan && !op.basis.KeepsMode(op.Target) {
		r.top.observation = new(op.basis.Opened(op.Target.Group))
	}
	r.followStarts(walking)
	r.starting = map[uint32]bool{}
	for _, m := range r.mounts {
		if m.hasGroup() && !m.served {
			r.starting[m.decision.Target.Group] = true
		}
	}

	inTheWay := false
	for i := range r.mounts {
		if m := &r.mounts[i]; m.needsTop && (m.greeted || walking || !r.top.at.Before(m.Since)) {
			inTheWay = r.decideWithTop(m) || inTheWay
		}
	}
	if !inTheWay {
		r.neighbours = neighbours{}
	}
}

// decideWithTop reports whether the scope's neighbours stand in the way of the mount's pass.
func (r *reconciler) decideWithTop(m *podMount) (inTheWay bool) {
	if view := r.view(m.Request.Claim); view.ServedFor(r.name()).NoACLs {
		r.top.learnLackOfACLs()
	}
	request := r.requestOf(m)
	m.decision = policy.Decide(request, r.top.observation)
	r.releaseHolds(m)
	if held, isHeld := r.held(m); isHeld {
		m.decision.Verdict = held
	} else if request.Neighbours = r.neighbours.known; request.Neighbours != nil && m.is(policy.Fixing) {
		m.decision.Verdict = policy.Decide(request, r.top.observation).Verdict
		inTheWay = !m.is(policy.Fixing)
	}
	if !m.greeted {
		r.greet(m)
	}
	return inTheWay
}
