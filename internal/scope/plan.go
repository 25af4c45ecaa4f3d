//go:build linux

package scope

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// decideRescan is the decision for a pass that does not care whether the top is finished.
func (r *reconciler) decideRescan(m *podMount) policy.Verdict {
	if !m.needsTop || !m.is(policy.UpToDate) {
		return m.decision.Verdict
	}
	request := r.requestOf(m)
	request.Rescan = true
	return policy.Decide(request, r.top.observation).Verdict
}

func (r *reconciler) mayRescan(m *podMount) bool { return r.decideRescan(m).State == policy.Fixing }

func (r *reconciler) mayPreview(m *podMount) bool {
	return allowsPreview(r.decideRescan(m).State)
}

func (r *reconciler) awaitsPreview(m *podMount) bool {
	return m.needsTop && r.owes(m.Request.Claim, record.Preview) && r.mayPreview(m)
}

func allowsPreview(state policy.State) bool {
	return state == policy.Fixing || state == policy.WouldFix || state == policy.NeedsConsent
}

// nextPass returns the operation for the most urgent work that is owed, and that
// a mount on this node allows.
func (r *reconciler) nextPass() *Operation {
	if r.top.err != nil {
		return nil
	}
	previewer := r.pickForOwner(r.awaitsPreview)
	if via := r.pickMount(func(m *podMount) bool { return m.is(policy.Fixing) }); via != nil && (previewer == nil || r.anyMount(r.awaitsFirstPass)) {
		return r.newPass(r.firstPassKind(via), via)
	}
	if via := r.pickForOwner(r.awaitsOwedRescan); via != nil {
		return r.newRescan(via)
	}
	if previewer != nil {
		return r.newPass(Preview, previewer)
	}
	if via := r.pickMount(r.awaitsUpkeep); via != nil {
		return r.newRescan(via)
	}
	return nil
}

// awaitsOwedRescan is for the rescans that someone waits for.
func (r *reconciler) awaitsOwedRescan(m *podMount) bool {
	if !m.is(policy.UpToDate) {
		return false
	}
	claim := m.Request.Claim
	unasked := r.owes(claim, record.Rescan) || r.stoppedAfterMark(claim, m.decision.Target.Group)
	return (r.owes(claim, record.RequestedRescan) || unasked && !m.Request.Pod.Helper) && r.mayRescan(m)
}

func (r *reconciler) newRescan(via *podMount) *Operation {
	if r.top.observation.HoldsData {
		return r.newPass(Walk, via)
	}
	return r.newPass(FixEmpty, via)
}

// stoppedAfterMark is for a finished top. A first pass ends with a search for what was moved meanwhile, and may stop there.
func (r *reconciler) stoppedAfterMark(claim *cluster.Claim, group uint32) bool {
	entry := r.entry(claim)
	return slices.Contains(entry.Owed, firstPassFor(group)) && entry.Unfinished != nil && entry.Unfinished.Group == group &&
		entry.Unfinished.Checkpoint != "" && slices.Contains(entry.Unfinished.Serves, firstPassFor(group))
}

// awaitsFirstPass leaves out a pass that has fallen short, and may do so for ever.
func (r *reconciler) awaitsFirstPass(m *podMount) bool {
	_, retry := r.shortfallFor(m)
	return m.is(policy.Fixing) && !retry
}

// firstPassKind chooses the least that will finish an unfinished top.
func (r *reconciler) firstPassKind(via *podMount) Kind {
	top, group := r.top.observation, via.decision.Target.Group
	switch unfinished := r.entry(via.Request.Claim).Unfinished; {
	case !top.HoldsData:
		return FixEmpty
	case r.wasOnlyReset(via):
		return RestoreTop
	case unfinished != nil && unfinished.Group == group && top.GID == group && !top.OpenTo(group) && via.mayHurry() &&
		!top.KeepsMode(via.decision.Target):
		return OpenTop // The walk may be another node's, and the pod cannot wait for its end.
	default:
		return Walk
	}
}

// wasOnlyReset reports whether a pass has completed, and the top would be finished but for its mode.
func (r *reconciler) wasOnlyReset(via *podMount) bool {
	claim, target := via.Request.Claim, via.decision.Target
	view := r.view(claim)
	completed := view.ServedFor(r.name()).Group
	restored := r.top.observation.Top
	restored.Mode = ^perms.Mode(0)
	inMidPass := r.owes(claim, record.FirstPass) || slices.ContainsFunc(view.Scopes(), func(around record.Scope) bool {
		_, first := around.Owes(record.FirstPass)
		return around.SubPath != r.name() && record.Within(r.name(), around.SubPath) && (first || around.Unfinished != nil)
	})
	return completed != nil && *completed == target.Group && !inMidPass && restored.Finished(target)
}

func (r *reconciler) newPass(kind Kind, via *podMount) *Operation {
	pass := &Operation{Kind: kind, Via: via.PodMount, Target: via.decision.Target, basis: *r.top.observation}
	pass.leave, pass.override = r.leftBy(via.Request.Claim, via.decision), via.decision.Override
	pass.Via.Request = r.requestOf(via)
	pass.Via.Request.Rescan = via.is(policy.UpToDate) || kind == Preview

	repins := pass.basis.GID != pass.Target.Group && via.decision.Pin() != nil && pass.basis.OpenTo(pass.basis.GID)
	pass.ListsPods = kind.Walks() && needsNeighbours(pass.basis, pass.Target) || kind == FixEmpty && takesFromSomeone(pass.basis, pass.Target)
	pass.ListsVolumes = pass.ListsPods && (repins || takesFromUser(pass.basis, pass.Target))

	entry := r.entry(via.Request.Claim)
	pass.serves = slices.DeleteFunc(slices.Clone(entry.Owed), func(w record.Work) bool {
		return w.Kind == record.FirstPass || w.Kind == record.Reopen || (w.Kind == record.Preview) != (kind == Preview)
	})
	if periodic, due := r.duePeriodicRescan(via); due && kind != Preview {
		pass.serves = append(pass.serves, periodic)
	}
	if kind == Walk {
		r.planWalk(pass, entry.Unfinished)
	}
	return pass
}

// needsNeighbours reports whether a walk can take access from another pod. Below the top it cannot, unless it is asked to.
func needsNeighbours(top policy.Observation, target perms.Target) bool {
	return top.GID != target.Group || policy.AsksForMore(target)
}

// takesFromSomeone is for an empty top. One of root's without setgid is nobody's, and must not wait for the API.
func takesFromSomeone(top policy.Observation, target perms.Target) bool {
	return top.GID != target.Group && top.HasSetgid() || takesFromUser(top, target)
}

func takesFromUser(top policy.Observation, target perms.Target) bool {
	return top.UID != 0 && target.Owner.Takes(top.UID)
}

// planWalk resumes an unfinished walk if it is the same one. What was asked for
// since that first began then needs another, from the start.
func (r *reconciler) planWalk(walk *Operation, unfinished *record.Unfinished) {
	first, isFirst := firstPassFor(walk.Target.Group), !walk.Via.Request.Rescan
	if isFirst {
		walk.serves = append(walk.serves, first)
	}
	stillOwed := func(work record.Work) bool {
		// Someone who waits for a rescan is not kept waiting for the rest of upkeep first.
		worthResuming := work.Kind != record.Preview && (walk.IsUpkeep() || !work.Kind.IsUpkeep())
		return work == first && isFirst || r.owes(walk.Via.Request.Claim, work.Kind) && worthResuming
	}
	if unfinished != nil && unfinished.Checkpoint != "" && unfinished.Group == walk.Target.Group && slices.ContainsFunc(unfinished.Serves, stillOwed) {
		// A rescan's checkpoint is from before the top was unfinished.
		if wasFirst := slices.Contains(unfinished.Serves, first); wasFirst || !isFirst {
			walk.serves, walk.Resume = unfinished.Serves, perms.Checkpoint(unfinished.Checkpoint)
		}
	}
	walk.journal = record.Journal{Node: r.Node, SubPath: r.name(), Since: new(metav1.NewMicroTime(r.Now.Truncate(time.Microsecond)))}
	walk.journal.Upkeep = walk.IsUpkeep()
	walk.Announce = []record.Change{record.Walking(r.name(), walk.Target.Group, walk.Resume != ""), record.Journaled(walk.journal)}
}
