//go:build linux

package scope

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A maintained scope is kept right in three ways. Each node repairs what its own pods write.
// Whatever those repairs may have missed makes the record stale. And one rescan in each
// rescanInterval finds what was written from outside the cluster.

// Maintenance allows repairs of what a node's own pods write to a scope. Nothing changes it afterwards.
type Maintenance struct {
	// Mounts are those of the pods that write, the one that is likely to last longest first, and the stopping ones last.
	Mounts              []WriterMount
	Target              perms.Target
	MaxEntriesPerSecond int

	subPath string
	leave   executor.Leave
	// record is where repairs, and those that were missed, are noted.
	record record.Ref
}

// WriterMount is the mount of a pod that writes to a maintained scope.
type WriterMount struct {
	kubeletdir.Mount
	// Serial is the PodMount's.
	Serial uint64
	// Stopping says that the pod has ended, and may still write. No repair goes through its
	// mount, since an open descriptor would make kubelet's unmount fail.
	Stopping bool
}

// Leave returns perms.Options.Leave for repairs.
func (m *Maintenance) Leave() func(relative string) bool { return m.leave.Below(m.subPath) }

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

// isMaintainedWriter reports whether the pod writes to the scope under maintain.
func (p *pod) isMaintainedWriter() bool {
	if !p.needsTop || !p.decision.Maintain {
		return false
	}
	return !p.Request.Pod.Helper && !p.Request.ReadOnly()
}

// maintenance returns the repairs that are allowed now, or nil.
func maintenance(s *state) *Maintenance {
	if s.top.err() != nil || isUndoing(s) {
		return nil
	}
	var allowed *Maintenance
	var mounts []WriterMount
	for _, p := range filter(byPreference(s.pods), (*pod).isMaintainedWriter) {
		mounts = append(mounts, WriterMount{Mount: p.Mount, Serial: p.Serial})
		if allowed == nil {
			allowed = maintenanceFor(s, p)
		}
	}
	switch stopping := stoppingMounts(s); {
	case allowed != nil:
		allowed.Mounts = slices.Concat(mounts, stopping)
	case stopping != nil: // The watches stay, to tell whether these pods leave anything to repair.
		allowed = new(*s.repairs.last)
		allowed.Mounts = stopping
	}
	return allowed
}

// stoppingMounts returns those of the watched mounts whose pods have ended.
func stoppingMounts(s *state) (stopping []WriterMount) {
	for _, mount := range s.repairs.watched() {
		if slices.Contains(s.Stopping, mount.Serial) {
			mount.Stopping = true
			stopping = append(stopping, mount)
		}
	}
	return stopping
}

// maintenanceFor returns the repairs that a pod allows, or nil. They are for the group that the finished top has, even if the pod has another.
func maintenanceFor(s *state, p *pod) *Maintenance {
	if !p.isDecided() || !p.record.Loaded || isUnderAnyHold(s, p) {
		return nil
	}
	top := s.top.Observation
	if p.is(policy.Fixing) && wasOnlyReset(s, p) { // Or each mount by a driver that resets it would cost a rescan.
		top.Mode |= 0o2770
	}
	request := p.Request
	request.StartIsOver, request.Rescan = true, true
	if p.is(policy.GroupConflict) || p.is(policy.RunsAsRoot) {
		groupless := *request.Pod
		groupless.FSGroup = nil
		request.Pod = &groupless
	}
	decision := policy.Decide(request, &top)
	if decision.State != policy.Fixing || !top.Finished(decision.Target) {
		return nil
	}
	return &Maintenance{
		Target: decision.RepairTarget(), MaxEntriesPerSecond: request.Settings.MaxEntriesPerSecond,
		subPath: request.SubPath, leave: subPathsToLeave(s, p), record: p.ref(),
	}
}

// isUndoing reports whether an undo that is no dry run waits or runs.
func isUndoing(s *state) bool {
	waits := s.Undo != nil && !s.Undo.DryRun
	runs := s.Below.is(executor.Undo) && !s.Below.Undo.DryRun
	return waits || runs
}

// lateMiss is how long after their end repairs may still report that they have missed something.
const lateMiss = time.Minute

// repairs is what a node remembers of a scope's maintenance.
type repairs struct {
	// last is the latest Maintenance that was allowed. ended is when that stopped, or zero while it lasts.
	last  *Maintenance
	ended time.Time
	// missed is Repairs.Missed as last seen.
	missed uint64
	// gap says that some pod could write before the watches were there, as after the agent's restart.
	gap bool
}

// watched returns the mounts that the last Sync allowed repairs for.
func (r repairs) watched() []WriterMount {
	if r.last == nil || !r.ended.IsZero() {
		return nil
	}
	return r.last.Mounts
}

// hasGap reports whether a pod has had its containers before repairs were allowed through its mount.
func (r repairs) hasGap(s *state, allowed *Maintenance) bool {
	wroteUnwatched := func(p *pod) bool {
		isOwn := func(mount WriterMount) bool { return mount.PodUID == p.PodUID }
		return !p.ContainersSince.IsZero() && slices.ContainsFunc(allowed.Mounts, isOwn) && !slices.ContainsFunc(r.watched(), isOwn)
	}
	return r.gap || allowed != nil && s.anyPod(wroteUnwatched)
}

// gapIsClosed reports whether the rescan for a gap can be asked for now. One that began before
// the watches were set up would leave a gap of its own.
func (r repairs) gapIsClosed(s *state, allowed *Maintenance) bool {
	return r.hasGap(s, allowed) && (s.Repairs.Watching || allowed == nil)
}

func (r repairs) after(s *state, allowed *Maintenance) repairs {
	next := repairs{last: r.last, ended: r.ended, missed: s.Repairs.Missed, gap: r.hasGap(s, allowed) && !r.gapIsClosed(s, allowed)}
	switch {
	case allowed != nil:
		next.last, next.ended = allowed, time.Time{}
	case r.last != nil && r.ended.IsZero():
		next.ended = s.Now
	}
	return next
}

// forgetAt returns when a scope with no pod may forget its repairs, or zero if it has had none.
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
	current := cmp.Or(allowed, s.repairs.last)
	if current == nil {
		return nil
	}
	ref := current.record
	missedMore := s.Repairs.Missed != 0 && s.Repairs.Missed != s.repairs.missed
	missed := missedMore || s.repairs.gapIsClosed(s, allowed)
	switchedOff := s.anyPod(func(p *pod) bool {
		if p.Unresolved != nil {
			return false
		}
		return !p.decision.Maintain || p.is(policy.Disabled) || isUnderAnyHold(s, p)
	})
	if missed && !switchedOff && !isUndoing(s) {
		edits = append(edits, Edit{ref, markStale(s, record.CauseMissedRepairs)})
	}
	if view := s.Records[ref.Claim.UID]; s.Repairs.Changed > 0 && view.Loaded && !view.Repaired {
		edits = append(edits, Edit{ref, record.NoteRepairs()})
	}
	return edits
}
