package walk

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
)

const (
	// usualTaskTime is about how long a task's files should take: long enough that the
	// walker's lock is seldom wanted, and short enough that the work is shared evenly.
	usualTaskTime = time.Millisecond
	// minBatch is the least size of a task that costs the journal a frame and a write.
	// To spare those is worth some unevenness, while few workers are idle.
	minBatch = 4
	// MaxTaskSize is how many names a task may have.
	MaxTaskSize = 64
	// MaxTaskTime is the time after which a worker gives up its slot before the
	// next name, so that slots turn over on slow storage.
	MaxTaskTime = 50 * time.Millisecond
	// maxWaiting is how many workers of one walk may wait for a slot.
	maxWaiting = FirstWidth
)

// taskSize returns how many files a worker should take at once.
func (w *Walker) taskSize() int {
	n := min(int(usualTaskTime/max(w.entryTime, 1)), MaxTaskSize)
	fewAreIdle := w.busy >= w.throttle.width*3/4
	if w.Batches && w.throttle.settled && fewAreIdle {
		n = max(n, min(minBatch, int(MaxTaskTime/max(w.entryTime, 1))))
	}
	n = min(n, maxNamesInTasks/w.throttle.width)
	if limiter := w.Limiter; limiter != nil {
		n = int(min(float64(n), float64(limiter.Limit())*usualTaskTime.Seconds()))
	}
	return max(n, 1)
}

func (w *Walker) paced() bool { return w.Limiter != nil && w.Limiter.Limit() != rate.Inf }

// pace waits until the limiter allows n more entries.
func (w *Walker) pace(ctx context.Context, n int) {
	limiter := w.Limiter
	for limiter != nil && n > 0 && limiter.Limit() != rate.Inf {
		// Limiter.Wait would fail at once before a deadline, with an error that is not the context's.
		tokens := max(min(n, limiter.Burst()), 1)
		reservation := limiter.ReserveN(time.Now(), tokens)
		if !reservation.OK() {
			if tokens > 1 {
				continue // The burst was lowered just now.
			}
			w.stop(errors.New("the rate limiter has no burst, and would never allow an entry"))
			return
		}
		if !w.sleep(ctx, reservation.Delay()) {
			reservation.Cancel()
			return
		}
		n -= tokens
	}
}

// sleep waits for the limiter, and reports whether it did so to the end. While
// that is all the pass does, it counts calls, so as not to seem stalled.
func (w *Walker) sleep(ctx context.Context, delay time.Duration) bool {
	const heartbeat = 250 * time.Millisecond
	w.sleeping.Add(1)
	defer w.sleeping.Add(-1)
	for end := time.Now().Add(delay); delay > 0; delay = time.Until(end) {
		select {
		case <-time.After(min(delay, heartbeat)):
		case <-ctx.Done():
			return false
		}
		w.mu.Lock()
		noneCallsStorage := int(w.sleeping.Load())+w.waiting == w.busy
		if delay > heartbeat && noneCallsStorage {
			w.Top.CountCall()
		}
		w.mu.Unlock()
	}
	return true
}

// acquire waits for a slot. If there is none to be had, the walk is stopped.
func (w *Walker) acquire(ctx context.Context) (release func()) {
	if w.Acquire == nil || ctx.Err() != nil {
		return func() {}
	}
	w.mu.Lock()
	w.observe()
	w.waiting++
	w.mu.Unlock()

	release, err := w.Acquire(ctx)
	if err != nil {
		w.stop(err)
		release = func() {}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.observe()
	w.waiting--
	w.wakeWorker(ctx)
	return release
}

// observe comes before each change to busy or waiting. To the throttle a worker
// without a slot is idle, as its wait says nothing of the storage.
func (w *Walker) observe() {
	w.throttle.observe(time.Now(), w.Calls(), w.busy-w.waiting)
}
