//go:build linux

// Package scope decides what a node does next for one scope: a directory of a volume that pods mount.
//
// It keeps no list of work. [Sync] is given the facts as they are now, compares what is wanted
// with what the record says was last done, and returns one action. It reads no clock, starts
// nothing and reaches nothing. To follow it, read next in this file, and then due.go.
//
// A scope runs at most three operations, each through the mount of one pod: one at the top directory,
// one walk or undo below it, and one check. So a pod that starts need not wait for a long rescan.
package scope

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Facts are gathered afresh for each Sync.
type Facts struct {
	Now time.Time
	// Node and Namespace say where the agent runs.
	Node, Namespace string
	Settings        *config.Settings

	Key inventory.Key
	// Mounts has one for each pod, oldest first. A pod leaves it as soon as it is deleted or has ended.
	Mounts []inventory.PodMount
	// Departed has the last mounts of the pods that have failed, or whose end the API has yet to tell.
	Departed []inventory.PodMount
	// Stopping has the Serials of the mounts that have left Mounts, and are not unmounted yet.
	Stopping []uint64
	// Records has the scope's record for each claim that leads to it, once Output.Follow has named that.
	Records map[types.UID]record.View
	// ChangedAt is when a mount, its pod, claim or volume, or a record last changed.
	ChangedAt time.Time
	// Probe says whether anything has called for a look at the top since the last probe began.
	Probe Urgency

	// These are the running operations, or nil. One that has ended is given once, with its result.
	AtTop, Below, Check *Running
	// Undo is the undo that someone is waiting for, if any.
	Undo *executor.UndoRequest
	// Repairs answers the last Output.Maintain.
	Repairs Repairs
}

// Urgency is how soon a probe is wanted.
type Urgency uint8

// A Routine probe is the periodic resync's, which nobody waits for. A Prompt one follows a change of a mount, pod, claim or record.
const (
	NotWanted Urgency = iota
	Routine
	Prompt
)

// Running is an operation that has been started.
type Running struct {
	*executor.Operation
	executor.Report
	// Stopped says that it has been told to stop.
	Stopped bool
}

// Memory is all that a node keeps of a scope. The zero value is a new scope, and to lose it costs only a retry.
type Memory struct {
	top    top
	pods   map[string]podMemory // By UID.
	failed map[string]failedPod // By UID.
	// failure is of the last pass that the storage failed, and obstacle what kept the last one from beginning.
	failure  *failure
	obstacle *obstacle
	// lastWalk and lastTopFix are when this node's last ones ended, unless the next may follow at once.
	lastWalk, lastTopFix time.Time
	check                check
	repairs              repairs
}

// Renamed returns the memory of the scope that this one becomes when a tenant renames its subPath. That ends no pause.
func (m Memory) Renamed() Memory {
	return Memory{failure: m.failure, lastWalk: m.lastWalk, lastTopFix: m.lastTopFix}
}

// Action is what to do next. The zero value is to wait.
type Action struct {
	Start *executor.Operation
	// Stop is a running operation, and Because the error that it is to end with.
	Stop    *executor.Operation
	Because error
}

// Output is the action, and all that follows from the facts besides.
type Output struct {
	Action
	// Wake is when to call Sync again if nothing changes, or zero.
	Wake time.Time
	// Forget says that the memory is as good as a new one.
	Forget bool

	Status Status
	// PassEnds has the passes and previews that have just ended.
	PassEnds []PassEnd
	// Follow names the records that the next Facts should have, and Edits what to change in them.
	Follow []record.Ref
	Edits  []Edit
	// Maintain says which repairs are allowed from now on. Nil is none.
	Maintain *Maintenance
	// ResumeUndo, if set, is on record as begun by this node, and not as ended.
	ResumeUndo *executor.UndoRequest
	// RereadMounts says that a mount may be gone.
	RereadMounts bool
}

// Edit is a change of one record.
type Edit struct {
	record.Ref
	record.Edit
}

// state is a scope at one moment: the facts, the memory, and the decision for each pod. Nothing changes it.
type state struct {
	Facts
	Memory
	// pods is in the order of the mounts.
	pods []*pod
	// failedPods is what the next Sync is to remember of those that have failed.
	failedPods map[string]failedPod
}

// Sync takes a scope one step further. It does not change its arguments. After an action, the caller calls it again.
func Sync(facts Facts, memory Memory) (Memory, Output) {
	var out Output
	ended := facts.takeEnded()
	for _, run := range ended {
		memory = learn(facts, memory, run)
	}
	s := decide(facts, memory)
	judgeAccess(s, s.pods)
	for _, run := range ended {
		out.PassEnds = append(out.PassEnds, passEnds(s, run)...)
		out.Edits = append(out.Edits, editsAfter(s, run)...)
		if run.Kind == executor.Probe && run.Err != nil {
			out.RereadMounts = true
		}
	}

	out.Action, out.Wake = next(s), nextWake(s)
	out.Status, out.Maintain, out.Follow = status(s), maintenance(s), recordsToFollow(s, out.Action)
	out.Edits = append(out.Edits, edits(s, out.Status, out.Maintain)...)
	out.ResumeUndo = undoToResume(s)
	out.Forget = len(s.pods)+len(s.Departed) == 0 && cmp.Or(s.AtTop, s.Below, s.Check) == nil && out.Wake.IsZero()
	return remember(s, out.Maintain), out
}

// takeEnded removes the operations that have ended, and returns them.
func (f *Facts) takeEnded() (ended []*Running) {
	for _, slot := range []**Running{&f.AtTop, &f.Below, &f.Check} {
		if run := *slot; run != nil && run.Ended {
			ended = append(ended, run)
			*slot = nil
		}
	}
	return ended
}

// next chooses the one action to take now. The first case that matches wins.
func next(s *state) Action {
	stopAtTop, stopBelow, stopCheck := reasonToStop(s, s.AtTop), reasonToStop(s, s.Below), reasonToStop(s, s.Check)
	topFix, walk := nextPasses(s)
	undo, probe, check := dueUndo(s), dueProbe(s), dueCheck(s)
	topIsFree := s.AtTop == nil
	treeIsFree := s.Below == nil && !s.AtTop.isPass()

	switch {
	case stopAtTop != nil:
		return Action{Stop: s.AtTop.Operation, Because: stopAtTop}
	case stopBelow != nil:
		return Action{Stop: s.Below.Operation, Because: stopBelow}
	case stopCheck != nil:
		return Action{Stop: s.Check.Operation, Because: stopCheck}
	case undo != nil && treeIsFree && s.Check == nil:
		return Action{Start: undo}
	case topFix != nil && topIsFree:
		return Action{Start: topFix}
	case walk != nil && topFix == nil && treeIsFree:
		return Action{Start: walk}
	case probe != nil && topIsFree:
		return Action{Start: probe}
	case check != nil && s.Check == nil && !s.AtTop.isPass():
		return Action{Start: check}
	default:
		return Action{}
	}
}

// dueUndo returns the undo that someone waits for, if a mount reaches it.
func dueUndo(s *state) *executor.Operation {
	if s.Undo == nil {
		return nil
	}
	via := pickPod(s.pods, func(p *pod) bool { return s.Undo.Reaches(p.PodMount) })
	if via == nil {
		return nil
	}
	return &executor.Operation{Kind: executor.Undo, Via: via.PodMount, Began: s.Now, Undo: s.Undo, LeaseHeld: s.Undo.LeaseHeld}
}

// is reports whether an operation of that kind runs.
func (r *Running) is(kind executor.Kind) bool { return r != nil && r.Kind == kind }

func (r *Running) isPass() bool { return r != nil && r.Kind.IsPass() }

// changes reports whether a pass has begun to give the scope to a group.
func (r *Running) changes(group uint32) bool {
	return r.isPass() && r.Writing && r.Target.Group == group
}
