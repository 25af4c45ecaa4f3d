//go:build linux

package scope

import (
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A hold keeps what was undone from being fixed again.

// annotatedFor returns the annotations that count for another subPath of a mount's claim.
func annotatedFor(m *podMount, subPath string) policy.Annotated {
	request := m.Request
	request.SubPath = subPath
	return policy.Decide(request, nil).Annotated
}

func (r *reconciler) newHold(via *podMount, subPath string) *record.Hold {
	annotated, view := annotatedFor(via, subPath), r.view(via.Request.Claim)
	hold := &record.Hold{SubPath: record.Name(subPath), Pin: annotated.Group, Owner: annotated.Owner, Rescan: annotated.Rescan, At: new(metav1.NewTime(r.Now).Rfc3339Copy())}
	for _, earlier := range view.Holds {
		if earlier.SubPath == hold.SubPath {
			hold.Groups = slices.Clone(earlier.Groups)
		}
	}
	if completed := view.ServedFor(r.name()).Group; completed != nil {
		hold.Groups = append(hold.Groups, *completed)
	}
	if unfinished := view.Scope(r.name()).Unfinished; unfinished != nil {
		hold.Groups = append(hold.Groups, unfinished.Group)
	}
	for _, m := range r.mounts {
		if m.hasGroup() {
			hold.Groups = append(hold.Groups, m.decision.Target.Group)
		}
	}
	slices.Sort(hold.Groups)
	hold.Groups = slices.Compact(hold.Groups)
	return hold
}

// releaseHolds ends those that someone has overruled: with a new rescan value,
// a changed pin or owner, or the start of a pod of another group.
func (r *reconciler) releaseHolds(m *podMount) {
	claim := m.Request.Claim
	for _, hold := range r.view(claim).Holds {
		if r.Undo != nil || !record.Overlap(hold.SubPath, r.name()) {
			continue
		}
		subPath := hold.SubPath
		if subPath == r.name() {
			subPath = r.Key.SubPath
		}
		annotated := annotatedFor(m, subPath)
		newRescan := annotated.Rescan != hold.Rescan && annotated.Rescan != ""
		newcomer := hold.SubPath == r.name() && !covers(hold, m) && m.hasGroup() && m.PodStart && (hold.At == nil || m.Since.After(hold.At.Add(time.Second)))
		if newRescan || annotated.Group != hold.Pin || annotated.Owner != hold.Owner || newcomer {
			r.change(claim, record.Release(hold.SubPath))
		}
	}
}

func covers(hold record.Hold, m *podMount) bool {
	return len(hold.Groups) == 0 || slices.Contains(hold.Groups, m.decision.Target.Group)
}

func (r *reconciler) underHold(claim *cluster.Claim) bool {
	return slices.ContainsFunc(r.view(claim).Holds, func(hold record.Hold) bool { return record.Within(r.name(), hold.SubPath) })
}

// held returns the verdict on a mount whose scope is under a hold, if it is.
func (r *reconciler) held(m *podMount) (policy.Verdict, bool) {
	isHeld := slices.ContainsFunc(r.view(m.Request.Claim).Holds, func(hold record.Hold) bool {
		return hold.SubPath == r.name() || record.Within(r.name(), hold.SubPath) && covers(hold, m)
	})
	if !isHeld {
		return policy.Verdict{}, false
	}
	return policy.Verdict{
		State:  policy.Disabled,
		Cause:  "its changes were undone, so the agent leaves it alone",
		Remedy: "To apply the group again, run " + rescanAdvice(m.Request),
	}, true
}

// leave is the subPaths below a scope that a pass over it does not enter.
type leave struct {
	annotated policy.Suffixes
	// recorded are those under a hold, and those that another group's pass has yet to finish.
	recorded []string
}

func (r *reconciler) leftBy(claim *cluster.Claim, decision policy.Decision) leave {
	left := leave{annotated: decision.Leave}
	view, target := r.view(claim), decision.Target
	for _, hold := range view.Holds {
		left.recorded = append(left.recorded, hold.SubPath)
	}
	for _, other := range view.SubPaths {
		if other.Unfinished != nil && other.Unfinished.Group != target.Group && !target.Pinned && target.Rule == perms.Safe {
			left.recorded = append(left.recorded, other.SubPath)
		}
	}
	left.recorded = slices.DeleteFunc(left.recorded, func(name string) bool { return name == r.name() || !record.Within(name, r.name()) })
	if len(left.recorded) == 0 {
		left.recorded = nil
	}
	return left
}

// Leave returns perms.Options.Leave for a walk.
func (op *Operation) Leave() func(relative string) bool { return op.leave.below(op.Via.Key.SubPath) }

func (l leave) below(top string) func(relative string) bool {
	if len(l.annotated)+len(l.recorded) == 0 {
		return nil
	}
	return func(relative string) bool {
		subPath := path.Join(top, relative)
		return l.annotated.Name(subPath) || slices.Contains(l.recorded, record.Name(subPath))
	}
}
