//go:build linux

package executor

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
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
	ErrNoOtherUsers = errors.New("nothing was changed, because the agent cannot tell who else uses the volume")
	ErrNoClaim      = errors.New("nothing was changed, because its claim or PersistentVolume cannot be read")
	ErrNoRecord     = errors.New("nothing was changed, because its VolumeOwnership cannot be read or written")
	ErrNoHistory    = errors.New("its VolumeOwnershipPasses cannot be read or written")
)

// ErrOutdated ends a pass before it has changed anything, because the top, the
// record or the scope's other pods are not as they were when it was decided on.
var ErrOutdated = errors.New("what it was decided on has changed")

// StoppedError is the cause with which an operation is stopped through no fault of the storage.
type StoppedError struct {
	// Because finishes the sentence "it was interrupted because".
	Because string
}

func (e StoppedError) Error() string { return e.Because }

// Kind is a kind of operation.
type Kind uint8

const (
	// Probe reads the top directory.
	Probe Kind = iota
	// FixEmpty is the pass over a scope that holds no data.
	FixEmpty
	// RestoreTop finishes a top whose mode was reset after a pass had completed.
	RestoreTop
	// OpenTop opens a top whose mode was reset in mid-pass, and leaves it unfinished.
	OpenTop
	// Check reads the first entries below a finished top. At a pod's start it also cures those that deny the pod.
	Check
	// Walk is the pass over a scope that holds data.
	Walk
	// Preview is a Walk that changes nothing.
	Preview
	// Undo takes passes back.
	Undo
)

// AtTop reports whether an operation makes only a few calls, at the top directory. It needs no Lease.
func (k Kind) AtTop() bool { return k <= OpenTop }

// Walks reports whether an operation goes through the tree as a pass does.
func (k Kind) Walks() bool { return k == Walk || k == Preview }

// IsPass reports whether an operation applies a group to the scope, or to its top alone.
func (k Kind) IsPass() bool { return k == Walk || k != Probe && k.AtTop() }

// Operation is work on the storage, where any call may hang for ever.
type Operation struct {
	Kind Kind
	// Via is the mount to go through. A pass was decided on its Request, with Top.
	Via    inventory.PodMount
	Top    policy.Observation
	Target perms.Target
	Leave  Leave
	Began  time.Time
	// Routine marks a probe that nobody is waiting for.
	Routine bool

	// Plan is for the record of a pass, and Override as in policy.Decision.
	Plan     record.Plan
	Override string
	// PreviewRequest is the value of the annotation that a Preview answers.
	PreviewRequest string
	// LastCompleted and Holds are from the records that the pass was decided on.
	LastCompleted metav1.MicroTime
	Holds         []record.Hold
	// WasBlocked says that other pods stood in the way of the last try. They are then listed before the Lease is taken.
	WasBlocked bool
	// LeaseHeld is the last answer to a try for the Lease.
	LeaseHeld *cluster.HeldError

	Check CheckRequest
	Undo  *UndoRequest
}

// Ref names the scope's record.
func (op *Operation) Ref() record.Ref { return record.RefOf(op.Via.Request.Claim, op.Via.Key.SubPath) }

// AllowedIn reports whether a pass or a preview may run in a state.
func (k Kind) AllowedIn(state policy.State) bool {
	onlyLacksConsent := state == policy.WouldFix || state == policy.NeedsConsent
	return state == policy.Fixing || k == Preview && onlyLacksConsent
}

// ownerName spells a target's owner as the annotation does.
func ownerName(target perms.Target) string {
	switch {
	case target.Owner == nil:
		return ""
	case target.Owner.All:
		return fmt.Sprint(target.Owner.UID)
	default:
		return "runAsUser"
	}
}

// Leave is the subPaths below a scope that a pass over it does not enter.
type Leave struct {
	// Annotated have annotations of their own.
	Annotated policy.Suffixes
	// Named are spelled as in the record.
	Named []string
}

// Below returns perms.Options.Leave for the scope of a subPath.
func (l Leave) Below(top string) func(relative string) bool {
	if len(l.Annotated)+len(l.Named) == 0 {
		return nil
	}
	return func(relative string) bool { return l.names(path.Join(top, relative)) }
}

func (l Leave) names(subPath string) bool {
	return l.Annotated.Name(subPath) || slices.Contains(l.Named, record.Name(subPath))
}

// covers reports whether a pass over top stays out of a subPath, as out of a/b if it leaves a.
func (l Leave) covers(top, subPath string) bool {
	for dir := subPath; dir != top && dir != path.Dir(dir) && record.Within(dir, top); dir = path.Dir(dir) {
		if l.names(dir) {
			return true
		}
	}
	return false
}
