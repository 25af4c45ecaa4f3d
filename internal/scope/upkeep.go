//go:build linux

package scope

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// A maintained scope is kept right in three ways. Each node repairs what its own pods
// write. Whatever those repairs may have missed makes a rescan owed. And one rescan
// in each rescanInterval finds what was written from outside the cluster.

// upkeep is what a node remembers of a scope's maintenance.
type upkeep struct {
	// claim is that of the latest Maintenance, and until is how long its last repairs may take to be reported as missed.
	claim *cluster.Claim
	until time.Time
	// missed is Repairs.Missed as last seen, and gap says that some pod wrote before the watches were there.
	missed uint64
	gap    bool
	// since is the end of the last pass that this node knows of, or else when it first
	// found the scope maintained. It stands in for a record that does not list the scope.
	since time.Time
}

// maintain says which repairs are allowed, and has a rescan owed for the writes that get none.
func (r *reconciler) maintain() {
	r.out.Maintain = r.maintenance()
	for i := range r.mounts {
		m := &r.mounts[i]
		watched := r.out.Maintain != nil && m.writesToMaintained()
		r.upkeep.gap = r.upkeep.gap || watched && !m.watched && m.HasContainers
		m.watched = watched
	}
	if r.out.Maintain != nil {
		r.upkeep.claim, r.upkeep.until = r.out.Maintain.Request.Claim, time.Time{}
	} else if r.upkeep.claim != nil && r.upkeep.until.IsZero() {
		r.upkeep.until = r.Now.Add(time.Minute)
	}
	r.noteLastPass()
	if r.upkeep.claim == nil {
		return
	}

	claim, missed := r.upkeep.claim, r.Repairs.Missed > r.upkeep.missed
	r.upkeep.missed = r.Repairs.Missed
	// A rescan that began before the watches were set up would leave a gap of its own.
	if r.upkeep.gap && (r.Repairs.Watching || r.out.Maintain == nil) {
		r.upkeep.gap, missed = false, true
	}
	switchedOff := r.anyMount(func(m *podMount) bool { return m.Unresolved == nil && (!m.decision.Maintain || m.is(policy.Disabled)) })
	if missed && !switchedOff && !r.undoes() && !r.underHold(claim) {
		r.oweMissedRepairs(claim)
	}
	if view := r.view(claim); r.Repairs.Changed > 0 && view.Loaded && !view.ServedFor(r.name()).Repaired {
		r.change(claim, record.Repaired(r.name()))
	}
}

func (r *reconciler) noteLastPass() {
	for i := range r.mounts {
		m := &r.mounts[i]
		if !m.decision.Maintain {
			continue
		}
		r.upkeep.since = cmp.Or(r.upkeep.since, r.Now)
		if completed := r.lastCompleted(m); completed.After(r.upkeep.since) && !completed.After(r.Now) {
			r.upkeep.since = completed
		}
	}
}

// oweMissedRepairs gives the work a new ID, so that a rescan which has begun does not strike it off.
func (r *reconciler) oweMissedRepairs(claim *cluster.Claim) {
	r.owe(claim, record.Work{Kind: record.MissedRepairs, ID: fmt.Sprint(r.Node, " ", r.Now.UTC().Format(time.RFC3339Nano))})
}

// dropPeriodicRescan strikes off an unfinished one that is no longer wanted.
func (r *reconciler) dropPeriodicRescan(m *podMount) {
	if work, owed := r.entry(m.Request.Claim).Owes(record.PeriodicRescan); owed && !r.rescansPeriodically(m) {
		r.change(m.Request.Claim, record.Drop(r.name(), work))
	}
}

func (r *reconciler) rescansPeriodically(m *podMount) bool {
	return m.decision.Maintain && r.Settings.RescanInterval > 0
}

// undoes reports whether an undo that changes the scope is wanted, or at work.
func (r *reconciler) undoes() bool {
	return r.Undo != nil && !r.Undo.DryRun || r.phase == Undoing && !r.operation.Undo.DryRun
}

func (m *podMount) writesToMaintained() bool {
	return m.needsTop && m.decision.Maintain && !m.Request.Pod.Helper && !m.Request.ReadOnly()
}

// maintenance returns the repairs that are allowed now, or nil.
func (r *reconciler) maintenance() *Maintenance {
	if r.top.observation == nil || r.top.err != nil || r.undoes() {
		return nil
	}
	var allowed *Maintenance
	var mounts []inventory.PodMount
	for i := range r.mounts {
		if m := &r.mounts[i]; m.writesToMaintained() {
			if mounts = append(mounts, m.PodMount); allowed == nil {
				allowed = r.maintenanceFor(m)
			}
		}
	}
	if allowed != nil {
		best := r.pickMount((*podMount).writesToMaintained)
		at := slices.IndexFunc(mounts, func(m inventory.PodMount) bool { return m.Serial == best.Serial })
		mounts[0], mounts[at] = mounts[at], mounts[0]
		allowed.Mounts = mounts
	}
	return allowed
}

// maintenanceFor goes by the finished top, whatever group the pod would like it to have.
func (r *reconciler) maintenanceFor(m *podMount) *Maintenance {
	claim, top := m.Request.Claim, *r.top.observation
	if m.is(policy.Pending) || !r.view(claim).Loaded || r.underHold(claim) {
		return nil
	}
	if m.is(policy.Fixing) && r.wasOnlyReset(m) { // Or each mount by a driver that resets it would cost a rescan.
		top.Mode |= 0o2770
	}
	request := m.Request
	if request.Served, request.Rescan = true, true; m.is(policy.GroupConflict) || m.is(policy.RunsAsRoot) {
		groupless := *request.Pod
		groupless.FSGroup = nil
		request.Pod = &groupless
	}
	decision := policy.Decide(request, &top)
	if decision.State != policy.Fixing || !top.Finished(decision.Target) {
		return nil
	}
	return &Maintenance{Request: request, Target: decision.RepairTarget(), leave: r.leftBy(claim, decision)}
}

// awaitsUpkeep reports whether one of maintenance's rescans is due, and can go through a mount.
func (r *reconciler) awaitsUpkeep(m *podMount) bool {
	if !m.is(policy.UpToDate) || m.Request.Pod.Helper {
		return false
	}
	_, due := r.duePeriodicRescan(m)
	owed := slices.ContainsFunc(r.entry(m.Request.Claim).Owed, func(w record.Work) bool { return w.Kind.IsUpkeep() })
	return (due || owed) && r.mayRescan(m)
}

// duePeriodicRescan returns the periodic rescan if it is due, and not on the list yet.
func (r *reconciler) duePeriodicRescan(m *podMount) (record.Work, bool) {
	view := r.view(m.Request.Claim)
	if !r.rescansPeriodically(m) || !view.Loaded || !r.top.observation.HoldsData || r.owes(m.Request.Claim, record.PeriodicRescan) {
		return record.Work{}, false
	}
	last := cmp.Or(r.lastCompleted(m), r.upkeep.since)
	due := nextRescanAfter(last, r.Settings.RescanInterval, r.Key)
	return record.PeriodicRescanAt(due), !last.IsZero() && !r.waitsUntil(due)
}

// nextRescanAfter gives each scope its own second of the interval, on which all nodes agree.
func nextRescanAfter(last time.Time, interval time.Duration, key inventory.Key) time.Time {
	hash := fnv.New32a()
	hash.Write([]byte(key.ID()))
	period := max(1, int64(interval/time.Second))
	offset := int64(hash.Sum32()) % period
	return time.Unix(last.Unix()+period-(last.Unix()-offset)%period, 0)
}
