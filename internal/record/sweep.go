package record

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// A node removes its own Warning when the pod leaves. This file is for the Warnings whose
// pod has left while the agent was down, or whose node is gone for good.

// sweepPeriod may be doubled by jitter.
const sweepPeriod = 10 * time.Minute

// tidy takes up what the node's last agent has left, and then sweeps until the Store's context ends.
func (s *Store) tidy() {
	retries := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 7} // Then it stays at about 13 s.
	files := s.migrateSaved(s.readSavedFiles())
	own, started := s.start()
	// A file whose record stays unreadable is left to the sweeps, which it must not hold up.
	for (!started || len(files) > 0 && retries.Steps > 0) && sleep(s.ctx, retries.Step()) {
		files = s.migrateSaved(files)
		own, started = s.start()
	}
	for sleep(s.ctx, wait.Jitter(sweepPeriod, 1)) {
		files = s.migrateSaved(files)
		s.sweepUnfollowed(own)
		own = nil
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

// start returns the records that keep a Warning of this node. Its list also shows whether the CRD and the right to it are there.
func (s *Store) start() (own []Ref, succeeded bool) {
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

// sweepOwn removes this node's Warnings whose pods no longer run, and returns the records of the others.
func (s *Store) sweepOwn() (kept []Ref, err error) {
	err = s.Client.EachRecord(s.ctx, "", warnedLabel(s.Node), func(raw *cluster.RawRecord) error {
		claim := raw.Claim()
		if claim == nil {
			return nil
		}
		status := decode(Ref{Claim: claim}, raw).status
		ref, warning := Ref{claim, status.SubPath}, status.WarningOf(s.Node)
		if warning == nil {
			return nil
		}
		removed, err := s.removeIfEnded(ref, *warning)
		if !removed {
			kept = append(kept, ref)
		}
		return err
	})
	return kept, err
}

// sweepUnfollowed removes this node's Warnings from the records that none of its scopes has taken up
// since the start. A pod of that name did run, but it was another, such as a StatefulSet's with a new subPath.
func (s *Store) sweepUnfollowed(own []Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ref := range own {
		e := s.entry(ref)
		if !slices.ContainsFunc(e.followers, func(f *follower) bool { return f.scope == ref.key() }) {
			s.enqueue(e, Warn(s.Node, nil))
		}
	}
}

// sweepOthers goes through the other nodes' Warnings in each followed record, until it finds one
// whose pod runs. Ready is then rightly false, and a hundred nodes do not each ask about all.
func (s *Store) sweepOthers() {
	var all []warned
	s.mu.Lock()
	for _, e := range s.entries {
		if current, _ := e.current(); current.status.WarningOf(s.Node) == nil {
			all = append(all, warned{e.ref, current.status.Warnings})
		}
	}
	s.mu.Unlock()

	for _, record := range all {
		s.removeEnded(record)
	}
}

// sweepOtherSubPaths is for the subPaths that nobody mounts again, as under a subPathExpr. A node that has one
// of a claim's subPaths goes through the Warnings of the others, in random order, until it finds one whose pod runs.
func (s *Store) sweepOtherSubPaths() {
	claims := map[types.UID]*cluster.Claim{}
	s.mu.Lock()
	for key, e := range s.entries {
		if key.subPath != "" && len(e.followers) > 0 {
			claims[key.claim] = e.ref.Claim
		}
	}
	s.mu.Unlock()

	for _, claim := range claims {
		var all []warned
		// After an error, the next sweep lists them again.
		_ = s.Client.EachRecord(s.ctx, claim.Namespace, selectorOf(claim, anyWarningLabel), func(raw *cluster.RawRecord) error {
			status := decode(Ref{Claim: claim}, raw).status
			all = append(all, warned{Ref{claim, status.SubPath}, status.Warnings})
			return nil
		})
		rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		for _, record := range all {
			if !s.removeEnded(record) {
				break
			}
		}
	}
}

// warned is a record's Warnings.
type warned struct {
	ref      Ref
	warnings []Warning
}

// removeEnded stops at the first Warning whose pod runs, or at an error, after which the next sweep asks again.
func (s *Store) removeEnded(record warned) (removedAll bool) {
	for _, warning := range record.warnings {
		if removed, _ := s.removeIfEnded(record.ref, warning); !removed {
			return false
		}
	}
	return true
}

func (s *Store) removeIfEnded(ref Ref, warning Warning) (removed bool, err error) {
	runs, err := s.Client.PodRuns(s.ctx, ref.Claim.Namespace, warning.Pod, warning.Node)
	if runs || err != nil {
		return false, err
	}
	s.Queue(ref, Edit{"sweep " + warning.Node, func(status *Status) {
		status.Warnings = without(status.Warnings, func(w Warning) bool { return w.Node == warning.Node && w.Pod == warning.Pod })
	}})
	return true, nil
}
