package record

import (
	"math/rand/v2"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// A node removes its own Warning when the pod leaves. The sweeps in this file remove those
// whose pod has left while the agent was down, or whose node is gone for good.

// sweepOwn removes this node's Warnings whose pods no longer run, and returns the records of the others.
func (s *Store) sweepOwn() (kept []Ref, err error) {
	err = s.Client.EachRecord(s.ctx, "", warnedLabel(s.Node), func(raw *cluster.RawRecord) error {
		claim := raw.Claim()
		if claim == nil {
			return nil
		}
		status := decode(Ref{Claim: claim}, raw).status
		ref := Ref{claim, status.SubPath}
		for _, warning := range without(status.Warnings, func(other Warning) bool { return other.Node != s.Node }) {
			removed, err := s.removeIfEnded(ref, warning)
			if err != nil {
				return err
			}
			if !removed {
				kept = append(kept, ref)
			}
		}
		return nil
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
	isThere := s.Client.PodRuns
	if warning.FailedAs != "" { // A pod of that name that runs is another.
		isThere = s.Client.PodHasFailed
	}
	if stays, err := isThere(s.ctx, ref.Claim.Namespace, warning.Pod, warning.Node); stays || err != nil {
		return false, err
	}
	s.Queue(ref, Edit{"sweep " + warning.Node + warning.FailedAs, func(status *Status) {
		status.Warnings = without(status.Warnings, func(other Warning) bool {
			return other.Node == warning.Node && other.Pod == warning.Pod && other.FailedAs == warning.FailedAs
		})
	}})
	return true, nil
}
