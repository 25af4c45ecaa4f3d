package perms

import (
	"context"
	"sync"
)

// announcer hands a pass's changes to [Options.BeforeChange], one call at a time.
//
// A journal waits for its disk in each call. So the batches that workers bring during
// one call all go into the next, as in a database's group commit: 64 workers then wait
// for two syncs, and not for 64.
type announcer struct {
	beforeChange func([]Change) error
	// calling is held during a call. Unlike a mutex, it can be given up on.
	calling chan struct{}

	mu   sync.Mutex
	next *announcement
}

// announcement is one call. Its err is valid once done is closed.
type announcement struct {
	changes []Change
	done    chan struct{}
	err     error
}

func newAnnouncer(beforeChange func([]Change) error) *announcer {
	return &announcer{beforeChange: beforeChange, calling: make(chan struct{}, 1)}
}

// announce returns the error of the call that had the batch. None of the batch may be changed unless that is nil.
// If ctx ends first, a later call may still have the batch, as a journal may after a kill.
func (a *announcer) announce(ctx context.Context, batch []Change) error {
	if a.beforeChange == nil {
		return nil
	}
	call := a.addToNext(batch)
	select {
	case <-call.done:
		return call.err
	case <-ctx.Done():
		return ctx.Err()
	case a.calling <- struct{}{}:
	}
	defer func() { <-a.calling }()
	if err := ctx.Err(); err != nil {
		return err
	}
	if a.take(call) {
		call.err = a.beforeChange(call.changes)
		close(call.done)
	}
	return call.err
}

func (a *announcer) addToNext(batch []Change) *announcement {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == nil {
		a.next = &announcement{done: make(chan struct{})}
	}
	a.next.changes = append(a.next.changes, batch...)
	return a.next
}

// take ends the adding to a call. It returns false if another worker has made that call already.
func (a *announcer) take(call *announcement) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next != call {
		return false
	}
	a.next = nil
	return true
}
