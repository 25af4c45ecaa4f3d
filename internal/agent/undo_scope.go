//go:build linux

package agent

import (
	"context"
	"errors"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file hands an undo to one scope, which runs it when its own operations have made way.

const (
	// undoWait is how long an undo waits for the scope's running pass to stop.
	undoWait = 5 * time.Second
	// leaseWait is long enough for a dead node's Lease to lapse.
	leaseWait = cluster.LeaseDuration + 5*time.Second
)

// undoScope has one scope undone. While another node has its Lease, it tries again for up to leaseWait.
func (u *undoing) undoScope(ctx context.Context, mount inventory.PodMount) executor.Report {
	request := u.request
	for deadline := time.Now().Add(leaseWait); ; {
		ended := u.relay(ctx, mount, request)
		held, isHeld := errors.AsType[*cluster.HeldError](ended.Err)
		if !isHeld || time.Now().After(deadline) {
			return ended
		}
		request.LeaseHeld = held
		select {
		case <-ctx.Done():
			return executor.Report{Err: context.Cause(ctx)}
		case <-time.After(time.Second / 2):
		}
	}
}

// relay makes one try: it hands the request to the scope, and passes on the progress until the answer comes.
func (u *undoing) relay(ctx context.Context, mount inventory.PodMount, request executor.UndoRequest) executor.Report {
	a, restored := u.agent, make(chan perms.Change)
	request.Restored = restored
	answer, withdraw, err := a.requests.askUndo(mount.Key, &request)
	if err != nil {
		return executor.Report{Err: err}
	}
	a.queue.Add(mount.Key)
	defer a.queue.Add(mount.Key)
	defer withdraw()
	ticker := time.NewTicker(time.Second / 2)
	defer ticker.Stop()
	for asked := time.Now(); ; {
		select {
		case ended := <-answer:
			return ended
		case change := <-restored:
			u.observer.Restore(change)
		case <-ctx.Done(): // One that has begun may have restored something, so its hold must stay.
			return executor.Report{Writing: a.requests.undoBegan(mount.Key), Err: context.Canceled}
		case <-ticker.C:
			switch {
			case a.requests.undoBegan(mount.Key):
				u.observer.Progress(a.board.Get(mount.Key).Progress.Counts)
			case time.Since(asked) < undoWait:
			case a.mountsFor(&request) == nil:
				return executor.Report{Err: request.NotMounted(a.Node)}
			default:
				return executor.Report{Err: errors.New("the agent is still changing it, or its storage does not respond; try again later")}
			}
		}
	}
}
