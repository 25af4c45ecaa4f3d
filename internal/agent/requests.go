//go:build linux

package agent

import (
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
)

// requests holds what other goroutines ask of the scopes.
type requests struct {
	mu sync.Mutex
	// changes has the time of each scope's latest change, until its next sync.
	changes map[inventory.Key]time.Time
	// A scope gets a routine probe unless it has had any since probeBefore.
	probeBefore time.Time
	undos       map[inventory.Key]*pendingUndo
	// lockedClaims are those that an undo is at work on.
	lockedClaims sets.Set[types.NamespacedName]
}

var errUndoAtWork = errors.New("another undo is at work on it")

func newRequests() *requests {
	return &requests{
		changes:      map[inventory.Key]time.Time{},
		undos:        map[inventory.Key]*pendingUndo{},
		lockedClaims: sets.New[types.NamespacedName](),
	}
}

type pendingUndo struct {
	request *executor.UndoRequest
	began   bool
	answer  chan<- executor.Report
}

// asked is what has been asked of one scope.
type asked struct {
	// changedAt is zero if nothing has changed since its last sync.
	changedAt, probeBefore time.Time
	undo                   *executor.UndoRequest
}

func (r *requests) take(key inventory.Key) asked {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := asked{changedAt: r.changes[key], probeBefore: r.probeBefore}
	delete(r.changes, key)
	if pending := r.undos[key]; pending != nil {
		a.undo = pending.request
	}
	return a
}

func (r *requests) askProbesBefore(at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.probeBefore = at
}

func (r *requests) askProbe(key inventory.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes[key] = time.Now()
}

// lockClaim lets one undo at a time work on a claim.
func (r *requests) lockClaim(namespace, name string) (unlock func(), locked bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	claim := types.NamespacedName{Namespace: namespace, Name: name}
	if r.lockedClaims.Has(claim) {
		return nil, false
	}
	r.lockedClaims.Insert(claim)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lockedClaims.Delete(claim)
	}, true
}

// askUndo returns where the undo's result will come, and a function that withdraws the request if it still stands.
func (r *requests) askUndo(key inventory.Key, request *executor.UndoRequest) (_ <-chan executor.Report, withdraw func(), _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.undos[key] != nil {
		return nil, nil, errUndoAtWork
	}
	answer := make(chan executor.Report, 1)
	r.undos[key] = &pendingUndo{request: request, answer: answer}
	return answer, func() { r.endUndo(key, request, executor.Report{}) }, nil
}

// beginUndo reports whether the request still stands.
func (r *requests) beginUndo(key inventory.Key, request *executor.UndoRequest) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := r.undos[key]
	if pending == nil || pending.request != request {
		return false
	}
	pending.began = true
	return true
}

func (r *requests) undoBegan(key inventory.Key) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.undos[key] == nil || r.undos[key].began // Without a request, its answer is waiting.
}

// endUndo answers a request, unless it has been ended already.
func (r *requests) endUndo(key inventory.Key, request *executor.UndoRequest, ended executor.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if pending := r.undos[key]; pending != nil && pending.request == request {
		delete(r.undos, key)
		pending.answer <- ended
	}
}
