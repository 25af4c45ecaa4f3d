//go:build linux

package scope

import (
	"cmp"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// podMount is a pod's mount of the scope, and what is remembered of it.
type podMount struct {
	inventory.PodMount
	podStart
	decision     policy.Decision
	needsTop     bool      // The API alone does not settle the decision.
	follows      bool      // It brings no group or owner, or runs as root, and lends its mount for work on a finished top.
	checksAccess bool      // The agent leaves the scope alone, but can tell whether it denies the pod.
	failedAt     time.Time // When an operation through it last failed.

	// awaitsRescan says that its start under fsGroupChangePolicy: Always has yet to get its Event.
	awaitsRescan bool
	// sampled is how far its start has been sampled, and sampling how far once the running sample has ended.
	sampled, sampling startSample
	watched           bool // It is among the mounts of the latest Maintenance.
	// The annotations as they were at its first decision, and since annotatedAt.
	firstAnnotated, annotated policy.Annotated
	annotatedAt               time.Time
}

// trackMounts takes over the present mounts, and decides as far as the API can tell.
func (r *reconciler) trackMounts() {
	before := make(map[string]*podMount, len(r.mounts))
	for i := range r.mounts {
		before[r.mounts[i].PodUID] = &r.mounts[i]
	}
	r.mounts = make([]podMount, len(r.Mounts))
	for i, mount := range r.Mounts {
		m := &r.mounts[i]
		if last := before[mount.PodUID]; last != nil {
			*m = *last
		} else if r.ServedPods.Has(mount.PodUID) {
			m.served, m.over = true, true
		} else if r.top.at.Before(mount.Since) {
			m.topBefore = r.top.observation
		}
		if m.Serial != mount.Serial {
			m.failedAt = time.Time{}
			r.neighbours.outdate(r.Now)
		}
		if m.Serial != mount.Serial || m.Request != mount.Request {
			r.top.probeAt(r.Now)
		}
		m.PodMount = mount
		r.decideFromAPI(m)
	}
}

// hasGroup reports whether the pod wants the scope for a group, or an owner, of its own.
func (m *podMount) hasGroup() bool { return m.needsTop && !m.follows }

func (m *podMount) is(state policy.State) bool { return m.decision.State == state }

func (r *reconciler) anyMount(suits func(*podMount) bool) bool {
	for i := range r.mounts {
		if suits(&r.mounts[i]) {
			return true
		}
	}
	return false
}

// pickMount chooses a mount for an operation.
func (r *reconciler) pickMount(suits func(*podMount) bool) (best *podMount) {
	for i := range r.mounts {
		if m := &r.mounts[i]; (best == nil || m.betterThan(best)) && suits(m) {
			best = m
		}
	}
	return best
}

// pickForOwner prefers the pod that the scope is given to. Under runAsUser, a pass
// through another user's mount gives no owner, and would leave that work owed for ever.
func (r *reconciler) pickForOwner(suits func(*podMount) bool) *podMount {
	return cmp.Or(r.pickMount(func(m *podMount) bool { return m.decision.Target.Owner != nil && suits(m) }), r.pickMount(suits))
}

// betterThan compares a mount with an older one. One pod's mount may be dead while
// another's is well. Beyond that the one wins that is likely to last longest: a
// pod that runs on, or else the youngest of those that run to their end.
func (m *podMount) betterThan(older *podMount) bool {
	if !m.failedAt.Equal(older.failedAt) {
		return m.failedAt.Before(older.failedAt)
	}
	return !older.Request.Pod.RunsOn
}

// mountOf returns the mount that an operation goes through, or nil if its pod
// has ended or it is no longer mounted.
func (r *reconciler) mountOf(op *Operation) *podMount {
	if i := slices.IndexFunc(r.mounts, func(m podMount) bool { return m.Serial == op.Via.Serial }); i >= 0 {
		return &r.mounts[i]
	}
	return nil
}

// blame has the next operation prefer another mount than this one's.
func (r *reconciler) blame(op *Operation) {
	if m := r.mountOf(op); m != nil {
		m.failedAt = r.Now
	}
}
