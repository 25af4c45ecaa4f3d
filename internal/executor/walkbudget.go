//go:build linux

package executor

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Each call in flight takes a thread. With the probes' budget, these keep a node
// of 110 volumes under 800, whichever of them hang.
const (
	// maxMovingWalks get calls at a time. Walks that hang do not count.
	maxMovingWalks = 16
	// ownCalls is how many calls in flight each moving walk gets, however many hang elsewhere.
	ownCalls = 2
	// Moving walks get more while fewer than maxMovingCalls are in flight among them, and
	// fewer than maxCalls with those that hang.
	maxMovingCalls, maxCalls = 128, 256
	// maxBegunWalks bounds the walks that hold memory and threads, hung or not.
	maxBegunWalks = 120
)

type priority uint8

// The most urgent comes first: a walk with a smaller value gets its calls earlier.
const (
	starts priority = iota
	firstPasses
	repairs
	rescans
	routineChecks
	periodicRescans
)

// walkBudget shares out the calls that all walks on the node may have in flight.
// A walk that hangs keeps those that it has, and gets no more. When its storage
// answers again it has its old place back, and the last of the others pauses.
type walkBudget struct {
	mu     sync.Mutex
	shares []*share // By priority, and then oldest first.
}

// share is one walk's part in the budget.
type share struct {
	budget   *walkBudget
	priority priority
	begun    bool
	// silence is how long its storage has not answered, as the watchdog last found.
	silence  time.Duration
	inFlight int
	waiters  []chan struct{}
}

func (b *walkBudget) join(p priority) *share {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &share{budget: b, priority: p}
	at := len(b.shares)
	for at > 0 && b.shares[at-1].priority > p {
		at--
	}
	b.shares = slices.Insert(b.shares, at, s)
	return s
}

// update makes a change, and hands out whatever calls that sets free.
func (b *walkBudget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	for s := b.next(); s != nil; s = b.next() {
		s.begun, s.inFlight = true, s.inFlight+1
		close(s.waiters[0])
		s.waiters = s.waiters[1:]
	}
}

// next returns the share that gets the next call, or nil if none may have one.
func (b *walkBudget) next() *share {
	var begun, calls, movingCalls int
	for _, s := range b.shares {
		if s.begun {
			begun++
		}
		calls += s.inFlight
		if !s.hung() {
			movingCalls += s.inFlight
		}
	}
	var neediest *share
	moving := 0
	for _, s := range b.shares {
		if s.hung() || !s.begun && begun >= maxBegunWalks {
			continue
		}
		moving++
		switch {
		case moving > maxMovingWalks, len(s.waiters) == 0:
		case s.inFlight < ownCalls:
			return s
		case s.silence > 0: // It may be about to hang, and would keep what other hung walks set free.
		case neediest == nil, s.priority == neediest.priority && s.inFlight < neediest.inFlight:
			neediest = s
		}
	}
	if movingCalls >= maxMovingCalls || calls >= maxCalls {
		return nil
	}
	return neediest
}

// acquire waits until the walk may have one more call in flight.
func (s *share) acquire(ctx context.Context) (release func(), err error) {
	granted := make(chan struct{})
	s.budget.update(func() {
		s.waiters = append(s.waiters, granted)
		if s.inFlight == 0 {
			s.silence = 0 // Its last call was on the top, and has been answered.
		}
	})
	select {
	case <-granted:
		return s.release, nil
	case <-ctx.Done():
	}
	s.budget.update(func() {
		if at := slices.Index(s.waiters, granted); at >= 0 {
			s.waiters = slices.Delete(s.waiters, at, at+1)
		} else {
			s.inFlight--
		}
	})
	return nil, context.Cause(ctx)
}

func (s *share) release() { s.budget.update(func() { s.inFlight, s.silence = s.inFlight-1, 0 }) }

func (s *share) setSilence(silence time.Duration) { s.budget.update(func() { s.silence = silence }) }

func (s *share) hung() bool { return s.silence >= HungAfter }

func (s *share) leave() {
	b := s.budget
	b.update(func() { b.shares = slices.DeleteFunc(b.shares, func(other *share) bool { return other == s }) })
}

// queued reports whether the walk waits for the budget alone.
func (s *share) queued() bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	return s.inFlight == 0 && len(s.waiters) > 0
}
