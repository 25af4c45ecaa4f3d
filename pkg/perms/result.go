package perms

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/undo"
)

var (
	// ErrRefused means that the storage refuses changes, as it does when it
	// squashes root or is read-only. The error also wraps the errno.
	ErrRefused = fd.ErrRefused
	// ErrIgnored means that the storage reports success, and keeps the old group or mode.
	ErrIgnored = fd.ErrIgnored
	// ErrCannotAsk means that a thread could not take on an identity, as without the
	// capabilities SETUID and SETGID, or that the kernel lacks faccessat2. It says nothing of the storage.
	ErrCannotAsk = fd.ErrCannotAsk
	// ErrTopChanged means that the top is no longer what was decided on: someone
	// gave it another group or closed it, or it was taken for empty and is not.
	ErrTopChanged = errors.New("the top directory was changed meanwhile")
	// ErrMountChanged means that a path no longer leads to the mount that was decided on.
	ErrMountChanged = errors.New("the mount was changed meanwhile")
)

// DefaultWorkers is the upper bound on a pass's calls in flight, unless Options sets one.
const DefaultWorkers = 64

// Options says how a pass runs. The zero value is ready for use.
type Options struct {
	// Workers is an upper bound on the calls in flight; 0 means DefaultWorkers.
	// A pass starts with a few, and adds more only while that makes it faster.
	Workers int
	// Limiter, if set, is asked for one token an entry. Passes may share it, and
	// it may be changed while they run. A burst of a tenth of the rate suits it.
	Limiter *rate.Limiter
	// Acquire, if set, lets the caller bound the calls in flight across passes.
	// A worker holds one slot for each short task, and none while it waits for the
	// Limiter. Acquire is called concurrently, and may block until its context
	// ends; Progress.Calls stands still meanwhile. An error stops the pass. The
	// few calls on the top itself are made one at a time, without a slot.
	Acquire func(context.Context) (release func(), err error)
	// DryRun counts and lists the changes, and makes none.
	DryRun bool
	// Resume, if set, is where an earlier pass stopped. The pass goes on from
	// there. It starts from the beginning if Resume is nonsense, or is from another
	// target or tree, and in a dry run. No value makes it enter or change anything
	// that it otherwise would not. After an Undo, the caller must drop its checkpoint.
	//
	// Each part of a pass counts only its own entries, but the one that completes adds
	// the earlier ones' refusals to Failed. One that two parts met may count twice.
	//
	// A resumed pass leaves the top's mark if its context ends at any time after it
	// has set it, which may be a search of the whole tree before the end. Entries
	// may then still be wrong: the work is done only once Fix returns nil.
	Resume Checkpoint
	// Leave, if set, is asked about each directory below the top, by its path from
	// there. True leaves it unentered, under any rule. It is called concurrently,
	// and may be asked more than once.
	Leave func(path string) bool
	// CreatorGroups are the primary groups of those who work in the tree meanwhile. What is created
	// while the pass withholds setgid still gets the group: always if others can read
	// it, as under umask 002, and else only if a user has made it with one of these groups.
	CreatorGroups []uint32
	// Progress, if set, is kept up to date during the pass.
	Progress *Progress
	// BeforeChange, if set, is given each batch of changes before any of them is
	// made, the top's first. It is never called concurrently, and must not keep
	// the slice. An error stops the pass.
	BeforeChange func([]Change) error
}

// Change is what a pass is about to do to one entry. A pass that is killed may
// leave the entry halfway, with the new group and the old mode; and a
// directory without setgid, which it gets after all that is in it.
type Change = undo.Change

// Counts is how many entries, the top among them, met each end. What lies in a
// directory that was not entered is not counted.
type Counts struct {
	Changed, AlreadyRight, Left, Failed int64
}

// Entries returns how many entries were met in all.
func (c Counts) Entries() int64 { return c.Changed + c.AlreadyRight + c.Left + c.Failed }

// Progress is a running pass as other goroutines see it. The zero value is ready for use.
type Progress struct {
	changed, alreadyRight, left, failed atomic.Int64
	calls, total                        atomic.Int64
	checkpoint                          atomic.Pointer[func() Checkpoint]
}

// Checkpoint returns how far the latest Fix has come, during it or after its end.
// It is empty if there is nothing to resume: before any progress, after a pass
// that completed, and in a dry run. A pass that has got no further returns
// [Options.Resume] as it was.
func (p *Progress) Checkpoint() Checkpoint {
	if get := p.checkpoint.Load(); get != nil {
		return (*get)()
	}
	return ""
}

func (p *Progress) setCheckpoint(get func() Checkpoint) { p.checkpoint.Store(&get) }

// Counts returns the counts so far.
func (p *Progress) Counts() Counts {
	return Counts{
		Changed:      p.changed.Load(),
		AlreadyRight: p.alreadyRight.Load(),
		Left:         p.left.Load(),
		Failed:       p.failed.Load(),
	}
}

// Calls rises whenever the storage answers, and while the pass waits for nothing
// but its Limiter. While it stands still, the pass is stalled, or waits in
// [Options.Acquire].
func (p *Progress) Calls() int64 { return p.calls.Load() }

// Total estimates the number of entries, or is 0. Only CephFS tells.
func (p *Progress) Total() int64 { return p.total.Load() }

// Result is what a pass did, however it ended.
type Result struct {
	// After is the top as last seen; in a dry run, as it would become.
	Before, After Top
	// TopChange is set by FixEmpty if it changed the top. As a [Record]'s Top, it undoes that.
	TopChange *Change
	Counts
	LeftBy map[Cause]int64
	// Examples holds the first few paths that were left for each cause.
	Examples map[Cause][]string
	// Failures holds the first few entries that failed.
	Failures []Failure
	// ACLUnsupported is set if the Target asks for ACLs and the storage has none.
	// Some storage shows that only when one is set, and not in After.
	ACLUnsupported bool
	// TopRefused is set if the top was left as it is, under Target.KeepTop or because an NFS server has refused to change it.
	TopRefused bool
	// Losses holds the changes below the top that took access from anyone, in no order; in
	// a dry run, that would. Of a tree with thousands of owners, some may be missing.
	Losses []Loss
}

// Failure is an entry that a pass could not read or change.
type Failure struct { //nolint:errname // A record in a Result first, and an error second.
	// Path is relative to the top.
	Path string
	Err  error
}

func (f Failure) Error() string { return text.Quote(f.Path) + ": " + f.Err.Error() }

func (f Failure) Unwrap() error { return f.Err }
