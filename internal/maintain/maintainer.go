//go:build linux

package maintain

import (
	"context"
	"log/slog"
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// Config is what a Maintainer needs.
type Config struct {
	// Changed is told when a scope's Repairs have news, and TopChanged when its top
	// may need a probe. Neither may block, or call the Maintainer.
	Changed, TopChanged func(inventory.Key)
	// Acquire waits for a slot in the node's budget of calls, for one short task.
	Acquire    func(context.Context, inventory.Key) (release func(), err error)
	Registerer prometheus.Registerer
	Log        *slog.Logger
}

// Maintainer repairs the maintained scopes of one node. None of its methods blocks or touches a volume.
type Maintainer struct {
	Config
	ctx              context.Context
	limits           limits
	watches, backlog pool
	instances        instances
	metrics          metrics

	scopesMu sync.Mutex
	scopes   map[inventory.Key]*maintained
	// ending holds the watchers that were stopped, and may still hang in their storage.
	ending map[superblock]*watcher
}

// superblock is one scope in one instance of its file system. A watch sees what
// is written through any mount of that instance, and through no other.
type superblock struct {
	key    inventory.Key
	device uint64
}

// maintained is one scope.
type maintained struct {
	// allowed is what Set was last given.
	allowed  *scope.Maintenance
	reporter reporter
	watchers map[uint64]*watcher // By device.
}

// New returns a Maintainer that works until ctx ends. It costs nothing until a scope is maintained.
func New(ctx context.Context, config Config) *Maintainer {
	return newMaintainer(ctx, config, nodeLimits())
}

func newMaintainer(ctx context.Context, config Config, l limits) *Maintainer {
	m := &Maintainer{
		Config: config, ctx: ctx, limits: l,
		watches: pool{limits: l.watches}, backlog: pool{limits: l.backlog}, instances: instances{limit: l.instances},
		scopes: map[inventory.Key]*maintained{}, ending: map[superblock]*watcher{},
	}
	m.registerMetrics()
	return m
}

// Set says which repairs are allowed in a scope from now on. With nil they
// stop, and its watches are removed. A call that is in flight still ends.
func (m *Maintainer) Set(key inventory.Key, allowed *scope.Maintenance) {
	m.scopesMu.Lock()
	defer m.scopesMu.Unlock()
	if allowed == nil {
		m.assign(key, job{})
		return
	}
	if s := m.scopes[key]; s != nil && allowed.Same(s.allowed) {
		return
	}
	m.assign(key, job{mounts: allowed.Mounts, leave: allowed.Leave(), target: allowed.Target, maxEntriesPerSecond: allowed.MaxEntriesPerSecond})
	if s := m.scopes[key]; s != nil {
		s.allowed = allowed
	}
}

// assign gives each superblock among the job's mounts a watcher, and stops the scope's others.
func (m *Maintainer) assign(key inventory.Key, whole job) {
	s := m.scopes[key]
	if s == nil && len(whole.mounts) == 0 {
		return
	}
	if s == nil {
		s = &maintained{reporter: reporter{notify: func() { m.Changed(key) }}, watchers: map[uint64]*watcher{}}
		m.scopes[key] = s
	}
	s.allowed = nil
	byDevice := map[uint64][]scope.WriterMount{}
	for _, mount := range whole.mounts {
		byDevice[mount.Device] = append(byDevice[mount.Device], mount)
	}
	for device, w := range s.watchers {
		if byDevice[device] == nil {
			w.stop()
			m.ending[superblock{key, device}] = w
			delete(s.watchers, device)
		}
	}
	for device, mounts := range byDevice {
		part := whole
		part.mounts = mounts
		if w := s.watchers[device]; w != nil {
			w.setJob(&part)
			continue
		}
		var predecessor <-chan struct{}
		if w := m.ending[superblock{key, device}]; w != nil {
			predecessor = w.ended
		}
		s.watchers[device] = m.startWatcher(key, &s.reporter, &part, predecessor)
	}
	if len(s.watchers) == 0 && !s.reporter.hasUnread() {
		delete(m.scopes, key)
	}
}

func (m *Maintainer) watcherEnded(w *watcher) {
	m.scopesMu.Lock()
	defer m.scopesMu.Unlock()
	maps.DeleteFunc(m.ending, func(_ superblock, ending *watcher) bool { return ending == w })
}

// Repairs says how a scope's maintenance stands. After Set with nil, a miss is kept until it has been read.
func (m *Maintainer) Repairs(key inventory.Key) scope.Repairs {
	m.scopesMu.Lock()
	defer m.scopesMu.Unlock()
	s := m.scopes[key]
	if s == nil {
		return scope.Repairs{}
	}
	repairs := s.reporter.read()
	repairs.Watching = len(s.watchers) > 0
	for _, w := range s.watchers {
		w.mu.Lock()
		repairs.Watching = repairs.Watching && w.watching
		w.mu.Unlock()
	}
	return repairs
}

// pending counts the items of all scopes.
func (m *Maintainer) pending() (items int) {
	m.scopesMu.Lock()
	defer m.scopesMu.Unlock()
	for _, s := range m.scopes {
		for _, w := range s.watchers {
			w.mu.Lock()
			items += w.backlog.len() + len(w.inRound)
			w.mu.Unlock()
		}
	}
	return items
}
