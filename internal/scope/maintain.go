//go:build linux

package scope

import (
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A maintained scope is kept right in three ways. Each node repairs what its own pods write.
// Whatever those repairs may have missed makes the record stale. And one rescan in each
// rescanInterval finds what was written from outside the cluster.

// Maintenance allows repairs of what a node's own pods write to a scope. Nothing changes it afterwards.
type Maintenance struct {
	// Mounts are those of the pods that write, the one that is likely to last longest first.
	Mounts []inventory.PodMount
	// Request is what the repairs were decided on.
	Request policy.Request
	Target  perms.Target

	leave executor.Leave
}

// Leave returns perms.Options.Leave for repairs.
func (m *Maintenance) Leave() func(relative string) bool { return m.leave.Below(m.Request.SubPath) }

// Same reports whether two allow the same repairs through the same mounts. Either may be nil.
func (m *Maintenance) Same(other *Maintenance) bool { return reflect.DeepEqual(m, other) }

// Repairs is how a scope's maintenance stands.
type Repairs struct {
	// Watching says that the watches are set up, as far as they will be.
	Watching bool
	// Missed rises whenever writes may have gone unrepaired. It may fall back to 0.
	Missed uint64
	// Changed counts the entries that were repaired.
	Changed int64
}

// maintenance returns the repairs that are allowed now, or nil.
func maintenance(s *state) *Maintenance {
	if s.top.err() != nil || isUndoing(s) {
		return nil
	}
	var allowed *Maintenance
	var mounts []inventory.PodMount
	for _, p := range byPreference(s.pods) {
		if !p.needsTop || !p.decision.Maintain || p.Request.Pod.Helper || p.Request.ReadOnly() {
			continue
		}
		mount := p.PodMount // Without what changes from one Sync to the next, which would look like other repairs.
		mount.Request.Served, mount.Request.FoundUntouched = false, false
		mount.Request.PassBegun, mount.Request.RescanRequested = false, false
		mount.Requested, mount.RequestedAfterInit = time.Time{}, time.Time{}
		mounts = append(mounts, mount)
		if allowed == nil {
			allowed = maintenanceFor(s, p, mount.Request)
		}
	}
	if allowed != nil {
		allowed.Mounts = mounts
	}
	return allowed
}

// maintenanceFor goes by the finished top, whatever group the pod would like it to have.
func maintenanceFor(s *state, p *pod, request policy.Request) *Maintenance {
	if !p.isDecided() || !p.record.Loaded || isUnderAnyHold(s, p) {
		return nil
	}
	top := s.top.Observation
	if p.is(policy.Fixing) && wasOnlyReset(s, p) { // Or each mount by a driver that resets it would cost a rescan.
		top.Mode |= 0o2770
	}
	request.Served, request.Rescan = true, true
	if p.is(policy.GroupConflict) || p.is(policy.RunsAsRoot) {
		groupless := *request.Pod
		groupless.FSGroup = nil
		request.Pod = &groupless
	}
	decision := policy.Decide(request, &top)
	if decision.State != policy.Fixing || !top.Finished(decision.Target) {
		return nil
	}
	return &Maintenance{Request: request, Target: decision.RepairTarget(), leave: leave(s, p)}
}

func isUndoing(s *state) bool {
	return s.Undo != nil && !s.Undo.DryRun || s.Below.is(executor.Undo) && !s.Below.Undo.DryRun
}

// lateMiss is how long after their end repairs may still report that they have missed something.
const lateMiss = time.Minute

// repairs is what a node remembers of a scope's maintenance.
type repairs struct {
	// last is the latest that was allowed, and ended is zero for as long as it still is.
	last  *Maintenance
	ended time.Time
	// missed is Repairs.Missed as last seen.
	missed uint64
	// gap says that some pod could write before the watches were there, as after the agent's restart.
	gap bool
}

// hasGap reports whether a pod has had its containers before repairs were allowed through its mount.
func (r repairs) hasGap(allowed *Maintenance) bool {
	wasWatched := func(mount inventory.PodMount) bool {
		return r.last != nil && r.ended.IsZero() && slices.ContainsFunc(r.last.Mounts, func(m inventory.PodMount) bool { return m.PodUID == mount.PodUID })
	}
	wroteUnwatched := func(mount inventory.PodMount) bool { return !mount.ContainersSince.IsZero() && !wasWatched(mount) }
	return r.gap || allowed != nil && slices.ContainsFunc(allowed.Mounts, wroteUnwatched)
}

// gapIsClosed waits for the watches, since a rescan that began before them would leave a gap of its own.
func (r repairs) gapIsClosed(s *state, allowed *Maintenance) bool {
	return r.hasGap(allowed) && (s.Repairs.Watching || allowed == nil)
}

func (r repairs) after(s *state, allowed *Maintenance) repairs {
	next := repairs{last: r.last, ended: r.ended, missed: s.Repairs.Missed, gap: r.hasGap(allowed) && !r.gapIsClosed(s, allowed)}
	switch {
	case allowed != nil:
		next.last, next.ended = allowed, time.Time{}
	case r.last != nil && r.ended.IsZero():
		next.ended = s.Now
	}
	return next
}

// forgetAt is for a scope with no pod.
func (r repairs) forgetAt(now time.Time) time.Time {
	switch {
	case r.last == nil:
		return time.Time{}
	case r.ended.IsZero():
		return now.Add(lateMiss)
	default:
		return r.ended.Add(lateMiss)
	}
}

// repairEdits makes the record stale for the writes that get no repair, and notes that there were repairs.
func repairEdits(s *state, allowed *Maintenance) (edits []Edit) {
	latest := allowed
	if latest == nil {
		latest = s.repairs.last
	}
	if latest == nil {
		return nil
	}
	ref := record.RefOf(latest.Request.Claim, s.Key.SubPath)
	missedMore := s.Repairs.Missed != 0 && s.Repairs.Missed != s.repairs.missed
	missed := missedMore || s.repairs.gapIsClosed(s, allowed)
	switchedOff := slices.ContainsFunc(s.pods, func(p *pod) bool {
		return p.Unresolved == nil && (!p.decision.Maintain || p.is(policy.Disabled) || isUnderAnyHold(s, p))
	})
	if missed && !switchedOff && !isUndoing(s) {
		edits = append(edits, Edit{ref, markStale(s, record.CauseMissedRepairs)})
	}
	if view := s.Records[ref.Claim.UID]; s.Repairs.Changed > 0 && view.Loaded && !view.Repaired {
		edits = append(edits, Edit{ref, record.NoteRepairs()})
	}
	return edits
}
