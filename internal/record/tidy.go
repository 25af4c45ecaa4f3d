package record

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// sweepPeriod may be doubled by jitter.
const sweepPeriod = 10 * time.Minute

// tidy migrates the files of the node's last agent and removes its outdated Warnings, and then sweeps until the Store's context ends.
func (s *Store) tidy() {
	retries := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 7} // Then it stays at about 13 s.
	files := s.migrateSaved(readSavedFiles(s.StateDir, s.Log))
	own, swept := s.firstSweep()
	// A file whose record stays unreadable is left to the periodic sweeps, which it must not hold up.
	for !swept || len(files) > 0 && retries.Steps > 0 {
		if !sleep(s.ctx, retries.Step()) {
			return
		}
		files = s.migrateSaved(files)
		own, swept = s.firstSweep()
	}
	hasWarningsFromBefore := len(own) > 0
	for sleep(s.ctx, wait.Jitter(sweepPeriod, 1)) {
		files = s.migrateSaved(files)
		s.sweepUnfollowed(own)
		own = nil
		if hasWarningsFromBefore { // No scope of this agent's hears when an earlier agent's failed pod is deleted.
			kept, err := s.sweepOwn()
			hasWarningsFromBefore = err != nil || len(kept) > 0
		}
		s.sweepOthers()
		s.sweepOtherSubPaths()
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

// firstSweep is sweepOwn at the agent's start. Its list also shows whether the CRD and the right to it are there, for Ready.
func (s *Store) firstSweep() (own []Ref, succeeded bool) {
	own, err := s.sweepOwn()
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
