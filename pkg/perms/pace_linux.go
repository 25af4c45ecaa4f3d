package perms

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
)

// A worker takes about claimTime's worth of files at once: enough that the lock
// is seldom wanted, and few enough that the work is shared evenly.
// Each batch costs a journal a frame and a write, so that is worth some unevenness.
const claimTime, largestClaim, smallestBatch = time.Millisecond, 64, 4

// claim returns how many files a worker should take at once.
func (w *walk) claim() int {
	n := min(int(claimTime/max(w.entryTime, 1)), largestClaim)
	if w.opts.BeforeChange != nil && w.throttle.settled {
		n = max(n, smallestBatch)
	}
	n = min(n, mostHeld/w.throttle.width)
	if limiter := w.opts.Limiter; limiter != nil {
		n = int(min(float64(n), float64(limiter.Limit())*claimTime.Seconds()))
	}
	return max(n, 1)
}

// pace waits until the limiter allows n more entries.
func (w *walk) pace(ctx context.Context, n int) {
	limiter := w.opts.Limiter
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
func (w *walk) sleep(ctx context.Context, delay time.Duration) bool {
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
		if delay > heartbeat && int(w.sleeping.Load()) == w.busy {
			w.opts.Progress.calls.Add(1)
		}
		w.mu.Unlock()
	}
	return true
}
