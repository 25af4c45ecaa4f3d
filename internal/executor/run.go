//go:build linux

package executor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// watchPeriod is how often the watchdog checks that the storage answers.
const watchPeriod = time.Second

// Run is an operation that has been started. Its goroutine may never come back.
type Run struct {
	executor *Executor
	op       *Operation
	storage  Storage
	stop     context.CancelCauseFunc
	// A walk has a share of the budget, and an operation at the top its volume's.
	share         *share
	volume        *volumeBudget
	leaseReleased func()

	writing, askingAPI atomic.Bool
	// waits counts the checks that found it waiting for the budget or the API, and not for the storage.
	waits atomic.Int64
	// result is the goroutine's until done is closed.
	result Report
	done   chan struct{}

	mu         sync.Mutex
	watchdog   *time.Timer
	lastBeats  int64
	lastAnswer time.Time
	silence    time.Duration
	// lastAnswers is the storage's count at the last check. unanswered is the pass's time between checks that found it the same.
	lastAnswers int64
	unanswered  time.Duration
}

// Stop asks the operation to end, with cause as its error.
func (r *Run) Stop(cause error) { r.stop(cause) }

// Operation returns what was started.
func (r *Run) Operation() *Operation { return r.op }

// Done is closed when the operation has ended.
func (r *Run) Done() <-chan struct{} { return r.done }

// Report says how the operation stands.
func (r *Run) Report() Report {
	var report Report
	select {
	case <-r.done:
		report = r.result
	default:
		r.mu.Lock()
		report.Silence = r.silence
		r.mu.Unlock()
	}
	report.Progress, _ = r.storage.Progress()
	report.Writing = r.writing.Load()
	return report
}

func (r *Run) end(err error) {
	r.result.Ended, r.result.Err = true, err
	r.stop(nil)
	r.leaseReleased()
	r.mu.Lock()
	r.watchdog.Stop()
	close(r.done)
	r.mu.Unlock()
	r.executor.Changed(r.op.Via.Key)
}

// askAPI marks requests, so that the watchdog does not take the wait for the storage's silence.
func (r *Run) askAPI(requests func() error) error {
	r.askingAPI.Store(true)
	defer r.askingAPI.Store(false)
	return requests()
}

// heartbeats rises for as long as the operation is not stuck in the storage.
func (r *Run) heartbeats() int64 {
	_, answers := r.storage.Progress()
	return answers + r.waits.Load()
}

// cost is the part of a pass's time in which the storage worked for it. An hour in which the server was down is no reason for a pause.
func (r *Run) cost(took time.Duration) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(0, took-r.unanswered)
}

func (r *Run) watch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watchdog = time.AfterFunc(watchPeriod, r.check)
}

// check is the watchdog. It takes a walk that hangs out of the others' way.
func (r *Run) check() {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.done:
		return
	default:
	}
	if r.askingAPI.Load() || r.share != nil && r.share.queued() || r.volume != nil && r.volume.queuedBehindProgress() {
		r.waits.Add(1)
	}
	_, answers := r.storage.Progress()
	if r.writing.Load() && answers == r.lastAnswers {
		r.unanswered += watchPeriod
	}
	r.lastAnswers = answers
	now := time.Now()
	if beats := r.heartbeats(); beats != r.lastBeats {
		r.lastBeats, r.lastAnswer = beats, now
	}
	r.silence = now.Sub(r.lastAnswer)
	switch {
	case r.share != nil:
		r.share.setSilence(r.silence)
	case r.volume != nil:
		r.volume.setSilence(r.silence)
	}
	r.watchdog.Reset(watchPeriod)
	r.executor.Changed(r.op.Via.Key)
}
