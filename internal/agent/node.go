//go:build linux

package agent

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
)

// nodeView is one reading of the mounts under the pods directory.
type nodeView struct {
	signalled, read time.Time
	podsDir         string
	mounts          map[kubeletdir.Place]kubeletdir.Mount
	propagates      bool
	unreadableLines int
	err             error
}

// viewNode reads the mount table if it may have changed, and else returns nil.
func (a *Agent) viewNode() *nodeView {
	signalled := a.mountsChanged.Swap(nil)
	if signalled == nil {
		return nil
	}
	view := &nodeView{signalled: *signalled, read: time.Now()}
	table, err := mounts.Read()
	if err == nil {
		if view.podsDir, err = kubeletdir.Resolve(a.PodsDir); err != nil {
			err = fmt.Errorf("--pods-dir %s: %w", a.PodsDir, err)
		}
	}
	if view.err = err; err != nil {
		a.mountsChanged.CompareAndSwap(nil, new(time.Now())) // The next turn tries again.
		return view
	}
	holder, _ := table.Holding(view.podsDir)
	view.mounts, view.propagates, view.unreadableLines = kubeletdir.Scan(view.podsDir, table), holder.Receives, table.Unreadable
	return view
}

// takeView makes a use of each new mount, and drops those that are gone or replaced.
func (a *Agent) takeView(view *nodeView) {
	switch {
	case view == nil:
		return
	case view.err != nil:
		a.node.err = view.err
		return
	case view.unreadableLines > a.node.unreadableLines:
		a.Log.Warn("The mount table has lines that cannot be read; those mounts are left alone", "lines", view.unreadableLines)
	}
	uses := make(map[kubeletdir.Place]*use, len(view.mounts))
	for place, mount := range view.mounts {
		u := a.uses[place]
		if u == nil || u.mount != mount {
			// A mount that changes in place is no start of a pod.
			known := cmp.Or(u, &use{foundAtStart: a.uses == nil})
			u = &use{
				mount: mount, signalled: view.signalled, since: time.Now(),
				foundAtStart: known.foundAtStart, greeted: known.greeted, scope: known.scope,
			}
		}
		uses[place] = u
	}
	a.uses, a.node = uses, *view
}

// followKubelet watches the pods directory, and each record that is not readable yet.
func (a *Agent) followKubelet() {
	if a.node.podsDir == "" {
		return
	}
	dirs := []string{a.node.podsDir}
	for _, u := range a.uses {
		if errors.Is(u.unknown, errRecord) {
			dirs = append(dirs, u.mount.DataDir())
		}
	}
	if err := a.watcher.Follow(dirs); err != nil {
		a.Log.Debug("Only the resync will notice what kubelet writes", "error", err)
	}
}
