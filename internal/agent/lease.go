//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

var errNoLease = errors.New("no pass may run without the Lease")

// leaseWait paces the tries for a Lease that cannot be had.
type leaseWait struct {
	heldBy *cluster.HeldError // Nil if no other node is known to have it.
	pause  time.Duration
	next   time.Time
}

func (w *leaseWait) missed(err error, now time.Time) {
	const longestPause = 8 * time.Second // Before jitter, which can double it.
	w.heldBy, _ = errors.AsType[*cluster.HeldError](err)
	w.pause = min(max(tick/2, 2*w.pause), longestPause)
	w.next = now.Add(wait.Jitter(w.pause, 1))
}

// leaseTry is one try for a scope's Lease, which the exit waits for.
type leaseTry struct {
	leases   *cluster.Leases
	name     string
	volume   *cluster.Volume
	last     *cluster.HeldError
	released func()
}

func (a *Agent) newLeaseTry(s *scope, via *use, last *cluster.HeldError) leaseTry {
	a.leasesHeld.Add(1)
	return leaseTry{a.leases, "scope-" + string(s.id), via.request.Volume, last, sync.OnceFunc(a.leasesHeld.Done)}
}

// run runs work as the scope's only writer in the cluster, or returns errNoLease.
func (t leaseTry) run(ctx context.Context, progress *perms.Progress, work func(context.Context) error) error {
	defer t.released()
	lease, err := t.leases.Take(ctx, t.name, t.volume, t.last)
	switch {
	case err == nil:
		return lease.Hold(ctx, progress.Calls, t.released, work)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return fmt.Errorf("%w: %w", errNoLease, err)
	}
}
