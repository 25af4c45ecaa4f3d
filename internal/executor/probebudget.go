//go:build linux

package executor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
)

const (
	// maxProbesPerVolume bounds the threads that a volume which hangs can take, however
	// many subPaths and mounts it has. The second is for a new mount beside a dead one.
	maxProbesPerVolume = 2
	// maxProbes is for a node with more volumes than the budget was made for. It
	// takes 128 that hang to reach it.
	maxProbes = 256
	// routineWait is how long a routine probe waits for the one before it, which may hang.
	routineWait = 20 * time.Millisecond
)

// probeBudget bounds the operations that stay at the top: probes, and passes over
// empty scopes. Each volume has its own, so that none can hold up another.
type probeBudget struct {
	// routine lines up the probes of a resync, which would else take a thread each.
	routine *semaphore.Weighted
	node    *semaphore.Weighted

	mu      sync.Mutex
	volumes map[inventory.Volume]*volumeSlots
}

type volumeSlots struct {
	slots *semaphore.Weighted
	users int
	// answered is when a holder of a slot was last known to have had an answer.
	answered atomic.Pointer[time.Time]
}

// volumeBudget is one operation's part in its volume's budget.
type volumeBudget struct {
	*volumeSlots
	budget  *probeBudget
	volume  inventory.Volume
	holding atomic.Bool
}

func newProbeBudget() probeBudget {
	return probeBudget{
		routine: semaphore.NewWeighted(1), node: semaphore.NewWeighted(maxProbes), volumes: map[inventory.Volume]*volumeSlots{},
	}
}

func (b *probeBudget) join(volume inventory.Volume) *volumeBudget {
	b.mu.Lock()
	defer b.mu.Unlock()
	slots := b.volumes[volume]
	if slots == nil {
		slots = &volumeSlots{slots: semaphore.NewWeighted(maxProbesPerVolume)}
		slots.answered.Store(new(time.Now()))
		b.volumes[volume] = slots
	}
	slots.users++
	return &volumeBudget{volumeSlots: slots, budget: b, volume: volume}
}

func (v *volumeBudget) leave() {
	v.budget.mu.Lock()
	defer v.budget.mu.Unlock()
	v.users--
	if v.users == 0 {
		delete(v.budget.volumes, v.volume)
	}
}

// acquire waits for a slot.
func (v *volumeBudget) acquire(ctx context.Context, routine bool) (release func(), err error) {
	endTurn := func() {}
	if routine {
		if endTurn, err = v.budget.lineUp(ctx); err != nil {
			return nil, err
		}
	}
	if err := v.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := v.budget.node.Acquire(ctx, 1); err != nil {
		v.slots.Release(1)
		return nil, err
	}
	v.holding.Store(true)
	return func() {
		v.answered.Store(new(time.Now()))
		v.budget.node.Release(1)
		v.slots.Release(1)
		endTurn()
	}, nil
}

// lineUp waits for a routine probe's turn, which ends with endTurn or after routineWait.
func (b *probeBudget) lineUp(ctx context.Context) (endTurn func(), err error) {
	if err := b.routine.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(routineWait, func() { b.routine.Release(1) })
	return func() {
		if timeout.Stop() {
			b.routine.Release(1)
		}
	}, nil
}

// setSilence says how long the operation has waited for an answer.
func (v *volumeBudget) setSilence(silence time.Duration) {
	if v.holding.Load() && silence == 0 {
		v.answered.Store(new(time.Now()))
	}
}

// queuedBehindProgress reports whether the operation waits for others that are getting answers.
func (v *volumeBudget) queuedBehindProgress() bool {
	return !v.holding.Load() && time.Since(*v.answered.Load()) < HungAfter
}
