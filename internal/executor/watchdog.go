//go:build linux

package executor

import (
	"sync"
	"sync/atomic"
	"time"
)

// watchPeriod is how often the watchdog checks that the storage answers.
const watchPeriod = time.Second

// watchdog measures how long the storage has left a Run without an answer. It tells the
// budgets, so that a run which hangs does not hold up the others, and the scope, which reports Stalled.
type watchdog struct {
	run       *Run
	askingAPI atomic.Bool
	// waits counts the checks that found the run waiting for the budget or the API, and not for the storage.
	waits atomic.Int64

	mu sync.Mutex
	// timer is nil once the run has ended.
	timer *time.Timer
	// lastBeats and lastAnswers are as the last check found them, and lastBeat is when the former last rose.
	lastBeats, lastAnswers int64
	lastBeat               time.Time
	silence                time.Duration
	// unanswered is the pass's time between checks that found no new answer.
	unanswered time.Duration
}

func startWatchdog(run *Run) *watchdog {
	w := &watchdog{run: run, lastBeat: time.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(watchPeriod, w.check)
	return w
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
}

// pause keeps a wait for the API from being taken for the storage's silence, until resume is called.
func (w *watchdog) pause() (resume func()) {
	w.askingAPI.Store(true)
	return func() { w.askingAPI.Store(false) }
}

// heartbeats rises for as long as the operation is not stuck in the storage.
func (w *watchdog) heartbeats() int64 {
	_, answers := w.run.storage.Progress()
	return answers + w.waits.Load()
}

func (w *watchdog) lastSilence() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.silence
}

// cost is the part of a pass's time in which the storage worked for it. An hour in which the server was down is no reason for a pause.
func (w *watchdog) cost(took time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(0, took-w.unanswered)
}

func (w *watchdog) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	r := w.run
	if r.isQueued() || w.askingAPI.Load() {
		w.waits.Add(1)
	}
	_, answers := r.storage.Progress()
	if r.writing.Load() && answers == w.lastAnswers {
		w.unanswered += watchPeriod
	}
	w.lastAnswers = answers
	now := time.Now()
	if beats := answers + w.waits.Load(); beats != w.lastBeats {
		w.lastBeats, w.lastBeat = beats, now
	}
	w.silence = now.Sub(w.lastBeat)
	switch {
	case r.share != nil:
		r.share.setSilence(w.silence)
	case r.volume != nil:
		r.volume.setSilence(w.silence)
	}
	w.timer.Reset(watchPeriod)
	r.executor.Changed(r.op.Via.Key)
}

// isQueued reports whether the run waits for its budget, and not for the storage. An undo has no budget.
func (r *Run) isQueued() bool {
	if r.share != nil {
		return r.share.queued()
	}
	return r.volume != nil && r.volume.queuedBehindProgress()
}
