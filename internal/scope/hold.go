//go:build linux

package scope

import (
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// An undo sets a hold, which keeps what it has restored from being fixed again.

// isHeld reports whether the scope itself is under a hold, or lies in a directory whose hold is for the pod's group.
func isHeld(s *state, p *pod) bool {
	name := record.Name(s.Key.SubPath)
	return slices.ContainsFunc(p.record.Root.Holds, func(hold record.Hold) bool {
		return hold.SubPath == name || record.Within(name, hold.SubPath) && isForGroup(hold, p.group())
	})
}

// isUnderAnyHold is isHeld for work that is for no pod's own group, such as repairs.
func isUnderAnyHold(s *state, p *pod) bool {
	name := record.Name(s.Key.SubPath)
	return slices.ContainsFunc(p.record.Root.Holds, func(hold record.Hold) bool { return record.Within(name, hold.SubPath) })
}

func isForGroup(hold record.Hold, group uint32) bool {
	return len(hold.Groups) == 0 || slices.Contains(hold.Groups, group)
}

// isOverruled reports whether a hold is to end, because someone has asked for a pass: with a new
// value of rescan, a changed pin or owner, or the start of a pod of another group.
func isOverruled(s *state, p *pod, hold record.Hold) bool {
	name := record.Name(s.Key.SubPath)
	if !record.Overlap(hold.SubPath, name) {
		return false
	}
	annotated := p.decision.Annotated
	if hold.SubPath != name {
		annotated = p.Request.AnnotatedFor(hold.SubPath)
	}
	newRescan := annotated.Rescan != "" && annotated.Rescan != hold.Rescan
	newValues := annotated.Group != hold.Pin || annotated.Owner != hold.Owner
	// The hold's time is in whole seconds.
	startedSince := p.PodStart && (hold.At == nil || p.Since.After(hold.At.Add(time.Second)))
	otherGroup := hold.SubPath == name && p.hasGroup() && !isForGroup(hold, p.group())
	otherGroupStarted := otherGroup && startedSince
	return newRescan || newValues || otherGroupStarted
}

// undoToResume returns an undo that this node has begun and not ended, if a mount reaches it and nobody has overruled it since.
func undoToResume(s *state) *executor.UndoRequest {
	for _, p := range s.pods {
		overruled := slices.ContainsFunc(p.record.Root.Holds, func(hold record.Hold) bool { return isOverruled(s, p, hold) })
		for _, undo := range p.record.Root.IncompleteUndos {
			request := &executor.UndoRequest{Namespace: p.Request.Claim.Namespace, Claim: p.Request.Claim.Name, SubPath: undo.Path()}
			isUnended := undo.Node == s.Node && undo.Shortfall == ""
			if isUnended && !overruled && request.Reaches(p.PodMount) {
				return request
			}
		}
	}
	return nil
}

func heldVerdict(p *pod) policy.Verdict {
	isInScope := func(undo record.IncompleteUndo) bool { return record.Overlap(undo.SubPath, p.ref().SubPath) }
	cause := "its changes were undone, so the agent leaves it alone"
	if slices.ContainsFunc(p.record.Root.IncompleteUndos, isInScope) {
		cause = "an undo has begun and is not complete, so the agent leaves it alone"
	}
	return policy.Verdict{
		State:  policy.Disabled,
		Cause:  cause,
		Remedy: "To apply the group again, run `" + p.Request.RescanCommand() + "`.",
	}
}

// subPathsToLeave returns the subPaths below the scope that have annotations of their own, or are under a hold.
func subPathsToLeave(s *state, p *pod) executor.Leave {
	left, name := executor.Leave{Annotated: p.decision.Leave}, record.Name(s.Key.SubPath)
	for _, hold := range p.record.Root.Holds {
		if hold.SubPath != name && record.Within(hold.SubPath, name) {
			left.Named = append(left.Named, hold.SubPath)
		}
	}
	return left
}
