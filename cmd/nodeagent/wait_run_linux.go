package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// No storage reports another client's changes, so wait has to ask: often
	// while a quick end is likely, then less so.
	minProbeInterval = 20 * time.Millisecond
	maxProbeInterval = time.Second
	remindEvery      = 30 * time.Second
)

// waitGoal is who a path is to be ready for.
type waitGoal interface {
	fmt.Stringer
	// lacks says how a top falls short, or is empty if it is ready.
	lacks(top perms.Top) string
}

type userID uint32

func (u userID) String() string { return fmt.Sprintf("user %d", uint32(u)) }

func (u userID) lacks(top perms.Top) string {
	if top.UID != uint32(u) {
		return "of another user"
	}
	return ""
}

type groupList []uint32

func (g groupList) lacks(top perms.Top) string {
	switch {
	case !slices.Contains(g, top.GID):
		return "of another group"
	case !top.Finished(perms.Target{Group: top.GID}):
		return "and lacks some of the mode 2770"
	}
	return ""
}

func callerGroups() (groupList, error) {
	gids, err := os.Getgroups()
	if err != nil {
		return nil, fmt.Errorf("reading the caller's groups: %w", err)
	}
	var groups groupList
	for _, gid := range append(gids, os.Getegid()) {
		groups = append(groups, uint32(gid))
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

func (g groupList) String() string {
	names := make([]string, len(g))
	for i, gid := range g {
		names[i] = fmt.Sprint(gid)
	}
	return "group " + strings.Join(names, " or ")
}

type waiter struct {
	goal waitGoal
	out  io.Writer
}

// observation is what one stat of a path shows.
type observation struct {
	finished bool
	// state is the path's attributes and what they lack, or what hides them.
	state string
}

func (w waiter) waitForAll(ctx context.Context, paths []string, timeout time.Duration) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	states := make([]pathState, len(paths))
	for i, path := range paths {
		states[i].path = path
	}
	for pause := minProbeInterval; ; pause = min(pause*3/2, maxProbeInterval) {
		for i := range states {
			if err := w.update(ctx, &states[i]); err != nil {
				return err
			}
		}
		if states = slices.DeleteFunc(states, func(s pathState) bool { return s.finished }); len(states) == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		switch first := states[0]; {
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			return fmt.Errorf("%s is not ready for %s after %s: %s\nThe pod's Events (kubectl describe pod) tell what the agent is doing, or why it does nothing",
				text.Quote(first.path), w.goal, timeout, first.state)
		case ctx.Err() != nil:
			return fmt.Errorf("interrupted while waiting for %s: %s", text.Quote(first.path), first.state)
		}
	}
}

// pathState is what was last seen and said of a path.
type pathState struct {
	observation
	path   string
	saidAt time.Time
}

// update probes a path. It says what it is waiting for whenever that changes,
// and now and then besides.
func (w waiter) update(ctx context.Context, s *pathState) error {
	say := func(state string) {
		_, _ = fmt.Fprintf(w.out, "Waiting for %s to be ready for %s: %s\n", text.Quote(s.path), w.goal, state)
	}
	said := make(chan struct{})
	slow := time.AfterFunc(stalledAfter, func() {
		say(errNoAnswer.Error())
		close(said)
	})
	// The deadline does not cut a probe short, so each path gets at least one.
	path := s.path
	seen, err := await(ctx, func() (observation, error) { return w.probe(context.WithoutCancel(ctx), path) })
	if !slow.Stop() {
		<-said
	}
	switch {
	case errors.Is(err, errNoAnswer):
		seen.state = err.Error()
	case err != nil:
		return err
	case seen.finished:
		_, _ = fmt.Fprintf(w.out, "%s is ready: %s\n", text.Quote(path), seen.state)
	case seen != s.observation || time.Since(s.saidAt) >= remindEvery:
		s.saidAt = time.Now()
		say(seen.state)
	}
	s.observation = seen
	return nil
}

// probe holds nothing open afterwards, and so keeps no volume from being
// unmounted. An error is one that no waiting will cure.
func (w waiter) probe(ctx context.Context, path string) (observation, error) {
	top, err := statTop(ctx, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return observation{}, fmt.Errorf("%s does not exist: is the volume mounted there?", text.Quote(path))
	case errors.Is(err, syscall.ENOTDIR):
		return observation{}, fmt.Errorf("%s is not a directory, and the agent leaves single files alone", text.Quote(path))
	case err != nil:
		// The storage may recover, and a volume that path lies in may yet be opened.
		return observation{state: text.Printable(err.Error())}, nil
	}
	if lacks := w.goal.lacks(top); lacks != "" {
		return observation{state: fmt.Sprintf("it is %s, %s", top.Attrs, lacks)}, nil
	}
	return observation{finished: true, state: top.String()}, nil
}

func statTop(ctx context.Context, path string) (perms.Top, error) {
	tree, err := perms.Open(ctx, path+"/") // The slash demands a directory.
	if err != nil {
		return perms.Top{}, err
	}
	defer func() { _ = tree.Close() }()
	attrs, err := tree.Stat(ctx)
	return perms.Top{Attrs: attrs, IsDir: true}, err
}
