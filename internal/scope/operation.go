//go:build linux

package scope

import (
	"errors"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// HungAfter is how long a storage may be silent before others go ahead of it.
	HungAfter = 2 * time.Second
	// StalledAfter is how long it may be silent before its scope is Stalled.
	StalledAfter = 10 * time.Second
)

// These end an operation before it has changed anything, for want of the API.
var (
	ErrNoLease      = errors.New("this node could not take the Lease that keeps two nodes from changing it at once")
	ErrNoNeighbours = errors.New("nothing was changed, because the agent cannot tell who else uses the volume")
)

// ErrNeedless ends a rescan, a preview or a sample that is no longer owed, or must make way for more urgent work.
var ErrNeedless = errors.New("other work has taken its place")

// Kind is a kind of operation.
type Kind uint8

const (
	// Probe reads the top directory.
	Probe Kind = iota
	// Sample looks for wrong entries among the first few hundred below a finished top.
	Sample
	// FixEmpty is the pass over a scope that holds no data.
	FixEmpty
	// RestoreTop finishes a top whose mode was reset after a pass had completed.
	RestoreTop
	// OpenTop opens a top whose mode was reset in mid-pass, and leaves it unfinished.
	OpenTop
	// Walk is the pass over a scope that holds data.
	Walk
	// Preview is a Walk that changes nothing.
	Preview
	// Undo takes this node's passes back.
	Undo
)

// Walks reports whether an operation goes through the tree as a pass does, under the Lease.
func (k Kind) Walks() bool { return k == Walk || k == Preview }

// Operation is work on the storage, where any call may hang for ever.
type Operation struct {
	Kind Kind
	// Via is the mount to go through. Its Request is what a pass was decided on.
	Via    inventory.PodMount
	Target perms.Target
	Began  time.Time
	// Routine marks a probe that nobody is waiting for.
	Routine bool
	// ListsPods and ListsVolumes say which of the scope's neighbours to look up first.
	ListsPods, ListsVolumes bool
	// LeaseHeld is the last answer to a try for the Lease.
	LeaseHeld *cluster.HeldError
	// Resume is where an earlier walk stopped.
	Resume perms.Checkpoint
	Undo   *UndoRequest
	// Turn is the passes that an undo takes back. A dry run has none, and goes through all.
	Turn record.Turn
	// Hold, if set, names the subPath whose hold must be on record before an undo begins.
	Hold *string

	// Announce is for the record, once the operation has its Lease and before it changes anything.
	Announce []record.Change

	journal  record.Journal // A walk's entry in the record.
	node     string
	hurried  bool               // It did not wait for the back-off.
	override string             // As in policy.Decision.
	basis    policy.Observation // The top as it was when a pass was decided on.
	serves   []record.Work
	leave    leave

	// A sample has these: how the scope stood, and the pods that it is for.
	sampled    sampleBasis
	sampledFor []policy.Request
}

// asksAPI reports whether a pass begins with requests: for the Lease, or for the scope's neighbours.
func (op *Operation) asksAPI() bool { return op.Kind.Walks() || op.ListsPods }

// IsUpkeep reports whether the operation is a rescan that only maintenance asks for.
func (op *Operation) IsUpkeep() bool { return op.servesOnly(record.WorkKind.IsUpkeep) }

// IsPeriodic reports whether it is nothing but the periodic rescan.
func (op *Operation) IsPeriodic() bool {
	return op.servesOnly(func(kind record.WorkKind) bool { return kind == record.PeriodicRescan })
}

func (op *Operation) servesOnly(such func(record.WorkKind) bool) bool {
	return op.Via.Request.Rescan && len(op.serves) > 0 && !slices.ContainsFunc(op.serves, func(w record.Work) bool { return !such(w.Kind) })
}

// Confirm decides on a pass again, with the top and the neighbours as the pass finds
// them: another node may have been quicker. It returns the target to fix the tree for.
func (op *Operation) Confirm(top policy.Observation, neighbours *policy.Neighbours) (perms.Target, bool) {
	request := op.Via.Request
	request.Neighbours = neighbours
	decision := policy.Decide(request, &top)
	hasGroup := top.GID == op.Target.Group
	suits := true
	switch op.Kind {
	case FixEmpty:
		suits = !top.HoldsData && (op.ListsPods || !takesFromSomeone(top, decision.Target))
	case Walk, Preview:
		suits = op.ListsPods || !needsNeighbours(top, decision.Target)
	case RestoreTop:
		suits = hasGroup && !decision.Target.Owner.Takes(top.UID)
	case OpenTop:
		suits = hasGroup && !top.OpenTo(top.GID)
	default:
	}
	return decision.Target, suits && op.allowedIn(decision.State)
}

func (op *Operation) allowedIn(state policy.State) bool {
	return state == policy.Fixing || op.Kind == Preview && allowsPreview(state)
}

// Progress is how far an operation has come.
type Progress struct {
	perms.Counts
	// Total is an estimate of the entries, or 0.
	Total      int64
	Checkpoint perms.Checkpoint
}

// Report is how an operation stands.
type Report struct {
	Progress Progress
	// Silence is how long the operation has waited for the storage to answer.
	Silence time.Duration
	// Writing says that a pass or an undo has all that it needs, and has begun.
	Writing bool

	// Completed says that a walk has only to put its Outcome on record.
	Completed bool

	// Ended says that the operation is over, and that the rest is filled in.
	Ended bool
	Err   error
	// Top and Neighbours are as the operation found them, or nil.
	Top        *policy.Observation
	Neighbours *policy.Neighbours
	// Modified is the top's modification time, and Wrong what a sample found.
	Modified time.Time
	Wrong    []perms.WrongEntry
	Pass     perms.Result
	// Changes are the first few that a preview would make.
	Changes    []perms.Change
	Took       time.Duration
	JournalErr error
	Undone     journal.UndoResult
}

// Hung reports whether the storage has been silent for HungAfter.
func (r Report) Hung() bool { return r.Silence >= HungAfter }
