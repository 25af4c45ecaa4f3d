//go:build linux

package agent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// look is an errand that reads a scope's top directory.
type look struct {
	errand
	sight policy.Sight
	err   error
}

// startLook sends a look if a pod or a setting is new, or one is due.
func (a *Agent) startLook(ctx context.Context, s *scope, now time.Time) {
	var via *use
	var requests []policy.Request
	for _, u := range s.uses {
		if u.needsTop() {
			via, requests = u, append(requests, u.request) // The newest mount is the likeliest to stay.
		}
	}
	if via == nil {
		return
	}
	called := !slices.Equal(requests, s.sightFor) || s.lookErr == nil && s.sightAt.Before(via.since) && s.lookAt.IsZero() ||
		!s.lookAt.IsZero() && !now.Before(s.lookAt)
	if !called && !s.routineLookDue {
		return
	}
	s.sightFor, s.lookAt, s.routineLookDue = requests, time.Time{}, false

	l, mount, target, last := &look{}, via.mount, via.screened.Target, s.sight
	target.ACL = slices.ContainsFunc(s.uses, func(u *use) bool { return u.screened.Target.ACL })
	s.look = l
	l.start(ctx, via, a.wake, func(ctx context.Context) bool {
		if !called {
			defer a.awaitTurn()()
		}
		l.err = inScope(ctx, mount, target, func(_ *perms.Tree, sight policy.Sight) error {
			l.sight = sight
			return nil
		})
		return called || l.err != nil || last == nil || l.sight != *last
	})
}

// awaitTurn lines up the looks of a resync, which would else take a thread
// each. One that is slow to end gives up its place to the next.
func (a *Agent) awaitTurn() (done func()) {
	a.routineLooks <- struct{}{}
	makeWay := sync.OnceFunc(func() { <-a.routineLooks })
	patience := time.AfterFunc(20*time.Millisecond, makeWay)
	return func() {
		patience.Stop()
		makeWay()
	}
}

// inScope opens a scope, looks at its top, and keeps it open only while work runs.
func inScope(ctx context.Context, mount kubeletdir.Mount, target perms.Target, work func(*perms.Tree, policy.Sight) error) error {
	tree, err := perms.OpenMount(ctx, mount.Point, mount.ID)
	if err != nil {
		return err
	}
	defer func() { _ = tree.Close() }()
	var sight policy.Sight
	if sight.Top, err = tree.Look(ctx, target); err != nil {
		return err
	}
	if mount.Kind == kubeletdir.SubPath && sight.IsDir && !sight.HoldsData {
		if sight.VolumeGroup, err = volumeGroup(ctx, mount); err != nil {
			return err
		}
	}
	return work(tree, sight)
}

func volumeGroup(ctx context.Context, mount kubeletdir.Mount) (uint32, error) {
	root, err := perms.OpenMount(ctx, mount.Whole.Point, mount.Whole.ID)
	if err != nil {
		return 0, err
	}
	defer func() { _ = root.Close() }()
	attrs, err := root.Stat(ctx)
	return attrs.GID, err
}

func (a *Agent) collectLook(s *scope, now time.Time) {
	l := s.look
	if l == nil || !l.ended() {
		return
	}
	s.look = nil
	switch {
	case errors.Is(l.err, context.Canceled) || errors.Is(l.err, errPodGone):
		s.lookAt = now
	case l.err != nil:
		// The mount may be on its way out, so one failure is no verdict.
		a.rereadMounts()
		if s.lookFailures++; s.lookFailures > 1 {
			s.lookErr = l.err
		}
		s.lookAt = now.Add(min(100*time.Millisecond<<min(s.lookFailures, 10), resyncPeriod/3))
	case l.began.Before(s.sightAt): // A pass has ended since, and knows better.
		s.lookAt = now
	default:
		s.lookErr, s.lookFailures = nil, 0
		s.see(l.sight, l.began, now)
	}
}

// see takes a new sight. While the top is changing, or a pass may change it,
// another look follows soon: that is how the loser of a race finds out.
func (s *scope) see(sight policy.Sight, at, now time.Time) {
	if s.lacksACLs && sight.DefaultACL == perms.ACLAbsent {
		sight.DefaultACL = perms.ACLUnsupported
	}
	if s.sight != nil && sight != *s.sight || s.pass != nil || s.heldBy != nil {
		s.lookAt = now.Add(tick)
	}
	s.sight, s.sightAt = &sight, at
	if s.outcome != nil && !s.outcome.standsFor(sight.Attrs) {
		s.outcome = nil
	}
}
