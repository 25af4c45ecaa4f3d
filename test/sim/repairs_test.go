//go:build linux

package sim

import (
	"context"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/agent"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/maintain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// watchSetup is how long the watches of a scope take to set up, and quietFor how long a new entry waits for its repair.
	watchSetup = 40 * time.Millisecond
	quietFor   = 200 * time.Millisecond
)

// maintainer is an agent.Maintainer. Like the real one, it sees only what its own
// node's pods write while it watches, and repairs whatever it is allowed to.
type maintainer struct {
	maintain.Config
	process *process
	scopes  map[inventory.Key]*maintained
}

type maintained struct {
	allowed *scope.Maintenance
	scope.Repairs
}

func (p *process) newMaintainer(_ context.Context, config maintain.Config) agent.Maintainer {
	p.maintainer = &maintainer{Config: config, process: p, scopes: map[inventory.Key]*maintained{}}
	return p.maintainer
}

func (m *maintainer) Set(key inventory.Key, allowed *scope.Maintenance) {
	w := m.process.node.world
	w.Lock()
	defer w.Unlock()
	s := m.scopes[key]
	if s == nil {
		s = &maintained{}
		m.scopes[key] = s
	}
	if s.allowed == nil && allowed != nil {
		w.note("%s watches %s/%s", m.process.node.name, key.Volume.Handle, key.SubPath)
		w.after(watchSetup, func() {
			s.Watching = s.allowed != nil
			m.Changed(key)
		})
	}
	s.allowed, s.Watching = allowed, s.Watching && allowed != nil
}

func (m *maintainer) Repairs(key inventory.Key) scope.Repairs {
	w := m.process.node.world
	w.Lock()
	defer w.Unlock()
	if s := m.scopes[key]; s != nil {
		return s.Repairs
	}
	return scope.Repairs{}
}

// mountOf returns the pod's mount, if it is being watched.
func (s *maintained) mountOf(p *pod) (scope.WriterMount, bool) {
	if s.allowed != nil {
		if i := slices.IndexFunc(s.allowed.Mounts, func(m scope.WriterMount) bool { return m.PodUID == p.uid }); i >= 0 {
			return s.allowed.Mounts[i], true
		}
	}
	return scope.WriterMount{}, false
}

// notice is inotify's event for an entry that a pod has made.
func (m *maintainer) notice(p *pod, e *entry) {
	for key, s := range m.scopes {
		if _, watched := s.mountOf(p); !watched {
			continue
		}
		lost := !s.Watching || time.Now().Before(p.host.overflowsUntil)
		p.host.world.after(quietFor, func() {
			if lost || !m.repair(s, p, e) {
				s.Missed++
			}
			m.Changed(key)
		})
	}
}

func (m *maintainer) repair(s *maintained, p *pod, e *entry) (done bool) {
	w, ctx, allowed := p.host.world, m.process.ctx, s.allowed
	mount, watched := s.mountOf(p)
	if !watched || mount.Stopping {
		return false
	}
	via := inventory.PodMount{Mount: mount.Mount}
	o := &operation{world: w, process: m.process, via: via, created: time.Now(), answers: new(int64), kind: executor.Walk, repair: true, target: allowed.Target}
	if o.open() != nil {
		return false
	}
	defer func() { o.mount.open-- }()
	if o.found = observe(p.volume, o.top()); !o.found.Finished(o.target) {
		return false
	}
	if o.isLeft(e, perms.Options{Leave: allowed.Leave()}) {
		return true
	}
	if o.want(e) != e.Attrs {
		s.Changed++
	}
	err := o.fix(ctx, e, o.want(e).Mode)
	if err == nil {
		e.visitor = o
	}
	return err == nil
}
