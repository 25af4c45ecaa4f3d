//go:build linux

// Package executor runs the scopes' operations on the storage. It owns the stall
// watchdog, the Leases and the node's budget of calls. What a walk or an undo has
// to say in the record it writes under its Lease, where no other node can come between.
//
// # How the nodes share the work
//
// A scope has one Lease, named for its driver, volume handle and subPath, since two nodes that
// walk together are slower than one. Its holder stops writing 12 s after its last renewal, and
// another node takes over after 15 s. Passes over nested scopes exclude each other, but do not
// queue: one over a volume's root waits for a moment when none of its subPaths is being walked.
//
// An empty scope takes no Lease, which would put an API request before its chown. If two groups
// race for it, the later chown wins. Both nodes probe it again, and the loser's pod gets a
// GroupConflict.
//
// A pass closes its descriptors as soon as its pod is deleted or has ended, so that kubelet can
// unmount. The API tells of that too late if kubelet itself evicts the pod, or if a container has
// restartPolicyRules. Kubelet's first unmount may then fail, and it tries again.
//
// # How a node's operations share its threads
//
// Any call into a volume may hang, and then keeps a thread. Operations at a top directory are
// bounded for each volume (probebudget.go), and walks, checks and repairs for the node as a whole
// (walkbudget.go). Besides, maxEntriesPerSecond paces all passes together.
package executor

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Config is what an Executor needs.
type Config struct {
	Node string
	// Storage returns the way into a mount, and makes no call there yet.
	Storage func(inventory.PodMount) Storage
	Client  *cluster.Client
	Leases  *cluster.Leases
	Records *record.Store
	History *history.Keeper
	// Changed gets a scope's key when its operation has ended, and each second
	// until then. It must not block.
	Changed func(inventory.Key)
	// TopChanged gets the key as soon as a first pass has finished the top, while its end has yet to be written. It must not block either.
	TopChanged func(inventory.Key)
}

// Executor runs the operations of one node.
type Executor struct {
	Config
	pace    *rate.Limiter // Of all passes together.
	walks   walkBudget
	probes  probeBudget
	repairs repairShares
	leasing sync.WaitGroup
}

// New returns an Executor with no limit on its pace.
func New(config Config) *Executor {
	return &Executor{Config: config, pace: rate.NewLimiter(rate.Inf, 0), probes: newProbeBudget()}
}

// SetPace limits the entries that all passes together meet in a second. 0 is no limit.
func (e *Executor) SetPace(perSecond int) {
	if perSecond == 0 {
		e.pace.SetLimit(rate.Inf)
		return
	}
	e.pace.SetBurst(max(1, perSecond/10))
	e.pace.SetLimit(rate.Limit(perSecond))
}

// Start runs an operation until it ends, it is stopped, or ctx ends.
func (e *Executor) Start(ctx context.Context, op *Operation) *Run {
	ctx, stop := context.WithCancelCause(ctx)
	r := &Run{executor: e, op: op, storage: e.Storage(op.Via), stop: stop, done: make(chan struct{})}
	work := r.atTop
	switch op.Kind {
	case Walk, Preview:
		r.share, work = e.walks.join(priorityOf(op)), r.walk
	case Check:
		r.share, work = e.walks.join(priorityOf(op)), r.check
	case Undo:
		work = r.undo
	default:
		r.volume = e.probes.join(op.Via.Key.Volume)
	}
	// Counted here, so that AwaitLeases cannot miss it.
	r.leaseReleased = sync.OnceFunc(e.leasing.Done)
	e.leasing.Add(1)
	r.watchdog = startWatchdog(r)
	go func() {
		err := work(ctx)
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		r.end(err)
	}()
	return r
}

func priorityOf(walk *Operation) priority {
	switch {
	case walk.Kind == Check && len(walk.Check.Starts) > 0:
		return starts
	case walk.Kind == Check:
		return routineChecks
	case walk.Plan.Cause == record.CausePeriodic:
		return periodicRescans
	case walk.Via.Request.Rescan:
		return rescans
	default:
		return firstPasses
	}
}

// AwaitLeases waits until every Lease has been released, or ctx ends. It is for
// the exit, when all operations have been stopped and no more will start.
func (e *Executor) AwaitLeases(ctx context.Context) error {
	released := make(chan struct{})
	go func() {
		e.leasing.Wait()
		close(released)
	}()
	select {
	case <-released:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
