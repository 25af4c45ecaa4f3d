package record

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// sweepPeriod may be doubled by jitter.
const sweepPeriod = 10 * time.Minute

// tidy takes up what the node's last agent has left, and then sweeps until the Store's context ends.
func (s *Store) tidy() {
	retries := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 7} // Then it stays at about 13 s.
	files := migrateSaved(s, readSavedFiles(s.StateDir, s.Log))
	own, started := s.start()
	// A file whose record stays unreadable is left to the sweeps, which it must not hold up.
	for (!started || len(files) > 0 && retries.Steps > 0) && sleep(s.ctx, retries.Step()) {
		files = migrateSaved(s, files)
		own, started = s.start()
	}
	sweep, hasWarningsFromBefore := sweeper{s}, len(own) > 0
	for sleep(s.ctx, wait.Jitter(sweepPeriod, 1)) {
		files = migrateSaved(s, files)
		sweep.sweepUnfollowed(own)
		if hasWarningsFromBefore { // No scope of this agent's hears when an earlier agent's failed pod is deleted.
			kept, err := sweep.sweepOwn()
			hasWarningsFromBefore = err != nil || len(kept) > 0
		}
		own = nil
		sweep.sweepOthers()
		sweep.sweepOtherSubPaths()
	}
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// start returns the records that keep a Warning of this node. Its list also shows whether the CRD and the right to it are there.
func (s *Store) start() (own []Ref, succeeded bool) {
	own, err := sweeper{s}.sweepOwn()
	if err != nil && s.ctx.Err() == nil {
		s.Failed()
	}
	s.mu.Lock()
	s.startErr = nil
	if err != nil {
		s.startErr = fmt.Errorf("VolumeOwnerships cannot be read: %w", err)
	}
	s.mu.Unlock()
	s.ReadyChanged()
	return own, err == nil
}
