//go:build linux

// Package scope is the state machine of one scope: a directory of a volume that
// pods can write to. It is pure: it reads no clock, starts nothing and reaches
// nothing. This file is a scope's whole life; the others work out single steps.
//
//	           a mount, a change, a retry, the resync
//	       ┌─────────────────────────────► Probing ─────┐
//	       │  a pass is owed, and may start             │
//	Idle ──┼─────────────────────────────► Fixing ──────┤              ┌► Idle         nothing can be done
//	       │  a preview is owed                         ├─► chooseNext ┼► BackingOff   passes were frequent
//	       ├─────────────────────────────► Previewing ──┤              └► AwaitingAPI  for the Lease or the record
//	       │  a pod has started, or the top is modified │
//	       ├─────────────────────────────► Sampling ────┤
//	       │  someone asks for an undo                  │
//	       └─────────────────────────────► Undoing ─────┘
//
// BackingOff and AwaitingAPI are left by the same five ways as Idle. A scope
// runs one operation at a time, through the mount of one pod. The list of what it
// is owed is in its claim's record, where every node sees it: see owed.go.
package scope

import (
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Phase is what a scope is doing.
type Phase uint8

// The phases. In the last five, an operation runs.
const (
	Idle Phase = iota
	BackingOff
	AwaitingAPI
	Probing
	Sampling
	Fixing
	Previewing
	Undoing
)

// HasOperation reports whether an operation runs in this phase.
func (p Phase) HasOperation() bool { return p >= Probing }

func (p Phase) String() string {
	return [...]string{"Idle", "BackingOff", "AwaitingAPI", "Probing", "Sampling", "Fixing", "Previewing", "Undoing"}[p]
}

// State is all that a node remembers of a scope. The zero value is a new scope.
type State struct {
	phase Phase
	running

	mounts     []podMount
	top        top
	neighbours neighbours
	shortfalls map[uint32]shortfall // By the group that the pass was for.

	sample sample
	upkeep upkeep

	backoffs
	lease leaseWait
	admin adminInput // As it was when they were last reset.

	following   []*cluster.Claim
	owed        []record.Work // As last seen in their records,
	owedChanged time.Time     // and when another node last changed that.
	promised    *promise
	reopened    string // The ID of the last Reopen that was hurried.
	warned      *record.Warning
	holding     *UndoRequest  // The undo whose hold has been put on record,
	unusedHold  *RecordChange // and what takes it off again, until that undo begins.
}

// running is the operation of a phase that has one, and what has been put out of its progress.
type running struct {
	operation *Operation
	counted   perms.Counts
	noted     time.Time // When its checkpoint was last put on record.
}

// Input is the world as it is now.
type Input struct {
	Now time.Time
	// Jitter is a random number from 0 to 1.
	Jitter float64
	// Node and Namespace say where the agent runs, for the commands in messages.
	Node, Namespace string
	Settings        *config.Settings

	Key inventory.Key
	// Mounts leaves out those of pods that are being deleted, or have run their course.
	Mounts []inventory.PodMount
	// Records holds those of the claims that State.Following names.
	Records map[types.UID]record.View
	// ServedPods holds the UIDs of the pods whose start this node has served, before a restart
	// too. RemembersStarts is false if an earlier agent left no such list.
	ServedPods      sets.Set[string]
	RemembersStarts bool
	// Report is how the running operation stands, if one runs.
	Report Report
	// ProbeBefore asks for a probe, unless one has begun since then.
	ProbeBefore time.Time
	// Undo is the undo that someone is waiting for, if any.
	Undo *UndoRequest
	// Repairs answers the last Output.Maintain.
	Repairs Repairs
}

// Output is what is to be done and reported.
type Output struct {
	// Stop, if set, is the reason to stop the operation that was running.
	Stop error
	// Start is an operation to run. Any earlier one is no longer waited for.
	Start *Operation
	// Beside is a short operation to run beside a walk. Nobody waits for it.
	Beside *Operation
	// Maintain says which repairs are allowed from now on. Nil is none.
	Maintain *Maintenance
	// Changes are for the records.
	Changes []RecordChange
	// RereadMounts says that a mount may be gone.
	RereadMounts bool
	// Wake is when to reconcile again if nothing changes, or zero.
	Wake time.Time
	// Forget says that the state is as good as a new one.
	Forget bool

	Status Status
	// CountedFrom and CountedTo say how far a pass has come since the last output.
	CountedFrom, CountedTo perms.Counts
	// PassEnded and UndoEnded are set once for each.
	PassEnded *PassEnd
	UndoEnded *UndoEnd
}

// reconciler is one call of Reconcile.
type reconciler struct {
	State
	Input
	starting  map[uint32]bool // The groups that have a pod whose start is not served.
	notBefore time.Time       // When the pass that is owed may begin.
	out       Output
}

// Reconcile takes a scope one step further. It does not change its arguments.
func Reconcile(state State, in Input) (State, Output) {
	r := &reconciler{State: state, Input: in}
	r.shortfalls, r.Records = maps.Clone(state.shortfalls), map[types.UID]record.View{}
	maps.Copy(r.Records, in.Records)

	r.trackMounts()
	r.resetOnAdminChange()
	r.watchOwed()
	if r.operation != nil {
		r.collect()
	}
	r.holdForUndo()
	r.decide()
	r.maintain()
	r.updateOwed()
	if r.operation != nil {
		r.supervise()
	} else {
		r.chooseNext()
	}
	r.out.Status = r.status()
	r.followRecords(r.out.Status)

	if r.phase == Idle && len(r.mounts) == 0 && r.Undo == nil {
		// The back-off outlives the pods, or a CronJob could keep the agent walking.
		r.out.Forget = !r.waitsUntil(r.keptUntil()) && !r.waitsUntil(r.upkeep.until)
	}
	return r.State, r.out
}

// collect takes in the running operation's progress and, once it has ended, its result.
func (r *reconciler) collect() {
	op := r.operation
	if r.phase == Fixing {
		r.countProgress()
	}
	switch {
	case r.Report.Ended:
	case r.mountOf(op) == nil && r.Report.Hung():
		// It hangs in a mount that is gone, and must not hold up the scope's other mounts.
		r.out.Stop, r.Report.Err, r.Report.Pass.Counts = errPodGone, errPodGone, r.Report.Progress.Counts
	default:
		return
	}

	switch r.phase {
	case Probing:
		r.probeEnded(op)
	case Sampling:
		r.sampleEnded(op)
	case Fixing, Previewing:
		r.passEnded(op)
	case Undoing:
		r.undoEnded(op)
	default:
	}
	r.phase, r.running = Idle, running{}
}

var (
	errPodGone   = errors.New("its pod ended, or its mount went away")
	errNewTarget = errors.New("its annotations or the agent's settings changed")
)

// supervise stops an operation that is no longer wanted. Its phase lasts until it has
// ended, and what it has not done stays owed: chooseNext resumes it through another
// pod's mount if there is one, and else another node or a later pod does.
func (r *reconciler) supervise() {
	r.refuseUndoWhileBusy()
	switch via := r.mountOf(r.operation); {
	case via == nil:
		// The operation's descriptors would make kubelet's unmount fail.
		r.out.Stop = errPodGone
	case r.phase == Undoing:
		r.out.Stop = r.objectionToUndo(r.operation.Undo)
	case r.phase == Sampling:
		r.out.Stop = r.objectionToSample(via)
	case r.phase != Probing:
		r.out.Stop = r.objectionToPass(via)
	}
	if r.out.Stop == nil && r.operation.Kind == Walk {
		r.noteProgress(r.operation, false)
	}
	if r.out.Stop == nil && r.operation.Kind.Walks() {
		r.keepOpenBesideWalk()
	}
}

// chooseNext moves a scope with no operation into its next phase.
func (r *reconciler) chooseNext() {
	pass := r.nextPass()
	mayStart := pass != nil && r.mayStart(pass)
	if pass != nil {
		r.promise(pass, mayStart)
	} else if r.Undo == nil {
		r.lease = leaseWait{}
		r.dropShortfallsOfRescans()
	}
	switch undo, probe, sample := r.dueUndo(), r.dueProbe(), r.dueSample(); {
	case undo != nil:
		r.start(Undoing, undo)
	case mayStart && pass.Kind == Preview:
		r.start(Previewing, pass)
	case mayStart:
		r.start(Fixing, pass)
	case probe != nil:
		r.start(Probing, probe)
	case pass == nil && sample != nil:
		r.start(Sampling, sample)
	case pass == nil:
		r.phase = Idle
	case r.waitsUntil(r.notBefore):
		r.phase = BackingOff
	default:
		r.phase = AwaitingAPI
	}
}

// mayStart reports whether nothing holds up a pass that is owed.
func (r *reconciler) mayStart(pass *Operation) bool {
	if pass.hurried = r.hurries(pass); !pass.hurried {
		r.notBefore = r.backoffFor(pass).until
	}
	switch {
	case r.Now.Before(r.notBefore), r.Undo != nil:
		return false
	case pass.Kind.Walks() && !r.view(pass.Via.Request.Claim).Loaded: // It may hold a hold, or a checkpoint.
		return false
	default:
		// After a wait for the Lease, a probe first tells whether its holder has done the work.
		return !pass.asksAPI() || !r.top.at.Before(r.lease.retryAt)
	}
}

func (r *reconciler) start(phase Phase, op *Operation) {
	op.Began, op.LeaseHeld, op.node = r.Now, r.lease.held, r.Node
	switch phase {
	case Probing:
		r.top.probeBegan(r.Now)
		r.startCheckBegan()
	case Sampling:
		r.sampleBegan()
	default:
	}
	r.phase, r.running, r.out.Start, r.Report = phase, running{operation: op}, op, Report{}
}

// waitsUntil reports whether a time is still to come and, if so, has the scope reconciled then.
func (r *reconciler) waitsUntil(at time.Time) bool {
	if !at.After(r.Now) {
		return false
	}
	r.out.Wake = earlier(r.out.Wake, at)
	return true
}

// earlier takes a zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
