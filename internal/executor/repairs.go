//go:build linux

package executor

import (
	"context"
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
)

// repairShares gives the repairs of each scope one share of the walks' budget, while they have calls to make.
type repairShares struct {
	mu      sync.Mutex
	byScope map[inventory.Key]*repairShare
}

type repairShare struct {
	*share
	tasks    int       // Those that have a slot, or wait for one.
	answered time.Time // When one last got or gave back its slot.
	watchdog *time.Timer
}

// AcquireForRepair waits until a scope's repairs may have one more call in flight.
// A slot is for one short task: one that is kept for long counts as hung.
func (e *Executor) AcquireForRepair(ctx context.Context, key inventory.Key) (release func(), err error) {
	s := e.repairs.join(key, &e.walks)
	giveBack, err := s.acquire(ctx)
	if err != nil {
		e.repairs.leave(key)
		return nil, err
	}
	e.repairs.noteAnswer(s)
	return func() {
		e.repairs.noteAnswer(s)
		giveBack()
		e.repairs.leave(key)
	}, nil
}

func (r *repairShares) join(key inventory.Key, budget *walkBudget) *repairShare {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byScope == nil {
		r.byScope = map[inventory.Key]*repairShare{}
	}
	s := r.byScope[key]
	if s == nil {
		s = &repairShare{share: budget.join(repairs), answered: time.Now()}
		s.watchdog, r.byScope[key] = time.AfterFunc(watchPeriod, func() { r.check(s) }), s
	}
	s.tasks++
	return s
}

func (r *repairShares) leave(key inventory.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.byScope[key]
	s.tasks--
	if s.tasks == 0 {
		s.watchdog.Stop()
		s.leave()
		delete(r.byScope, key)
	}
}

func (r *repairShares) noteAnswer(s *repairShare) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.answered = time.Now()
}

// check tells the budget how long the repairs have had no answer, so that those which hang do not hold up other scopes.
func (r *repairShares) check(s *repairShare) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.tasks == 0 {
		return
	}
	if !s.queued() {
		s.setSilence(time.Since(s.answered).Truncate(watchPeriod))
	}
	s.watchdog.Reset(watchPeriod)
}
