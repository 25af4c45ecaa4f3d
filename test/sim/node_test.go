//go:build linux

package sim

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/agent"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const (
	agentStartup = 100 * time.Millisecond
	// apiRecovery is how long an agent may take to catch up after a fault of the API.
	// An informer pauses for up to a minute.
	apiRecovery = 75 * time.Second
	// resync is how long it may take to notice what gives no signal.
	resync = 30 * time.Second
)

// node is a kubelet's mounts, and the agent beside it.
type node struct {
	world  *world
	name   string
	mounts map[int]*mount // By the kernel's ID.
	// withContainers holds pod UIDs. The agent reads it under a lock of its own, so the world's would deadlock.
	withContainers sync.Map
	// agent is nil while none runs. The rest outlives it.
	agent          *process
	stateDir       string
	undos          []*undoRequest
	probes, checks int
	questions      int // Calls of AccessAs.
	// asking counts the calls of AccessAs that are under way, and mostAsking is its peak.
	asking, mostAsking int
	checked            map[*entry]time.Time // When each top was last.
	runtime            containerRuntime

	// lacksJournals says that no journal can be written on it.
	lacksJournals bool

	// gone is when its Node was deleted, or zero.
	gone time.Time

	apiFaults []apiFault
	// From staleFrom until caughtUp, the agent's view of the API may be out of date.
	staleFrom, caughtUp time.Time
	// Until deafUntil, the kernel's signals of mounts are lost.
	deafUntil time.Time
	// Until overflowsUntil, inotify says only that it has lost events.
	overflowsUntil time.Time
}

// mount is an entry of the mount table.
type mount struct {
	kubeletdir.Mount
	pod    *pod
	top    *entry
	open   int       // Descriptors, each of which makes an unmount fail.
	probed time.Time // When a probe through it last succeeded.
}

// process is one run of the agent.
type process struct {
	*agent.Agent
	node *node
	// stopped is when it was killed or told to exit, or zero.
	started, stopped time.Time
	ctx              context.Context
	cancel           context.CancelFunc
	exited           chan struct{}
	dead             bool // It makes no more calls.

	conn       *fakeapi.Conn
	reloads    chan config.Reload
	maintainer *maintainer
	hooks      *inventory.Hooks // Nil until the agent watches.
	gatedSince time.Time        // Zero while its gate is not connected.
}

// apiFault is a fault between one node and the API server.
type apiFault struct {
	unreachable bool
	fakeapi.Fault
	until time.Time
}

func (w *world) addNode() {
	n := &node{world: w, name: "node" + strconv.Itoa(len(w.nodes)+1), mounts: map[int]*mount{}, checked: map[*entry]time.Time{}}
	w.nodes = append(w.nodes, n)
	w.api.Put(n.object())
	n.moveStateDir()
	n.startAgent()
}

func (n *node) object() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.name}}
}

// remove is an autoscaler's work: the machine goes, with its disk and its pods.
func (n *node) remove() {
	if !n.gone.IsZero() {
		return
	}
	n.killAgent()
	n.gone = time.Now()
	for _, p := range n.world.pods {
		if p.host == n {
			p.end()
		}
	}
	n.world.api.Delete(n.object())
}

func (w *world) node(number int) *node { return w.nodes[number-1] }

func (w *world) isGone(node string) bool { return fakeapi.Get[*corev1.Node](w.api, "", node) == nil }

func (n *node) must(err error) {
	if err != nil {
		n.world.t.Errorf("%s: %v", n.name, err)
	}
}

// moveStateDir copies the state directory, out of the reach of an agent that is meant to be dead.
func (n *node) moveStateDir() {
	old := n.stateDir
	n.stateDir = filepath.Join(n.world.dir, strconv.Itoa(n.world.newID()))
	if old == "" {
		n.must(os.Mkdir(n.stateDir, 0o700))
	} else if !n.world.over {
		n.must(os.CopyFS(n.stateDir, os.DirFS(old)))
		journals, _ := os.ReadDir(n.journalDir())
		for _, file := range journals { // An undo refuses a journal that the umask has left writable to the group.
			n.must(os.Chmod(filepath.Join(n.journalDir(), file.Name()), 0o600))
		}
	}
}

func (n *node) journalDir() string { return filepath.Join(n.stateDir, "journals") }

func (n *node) startAgent() {
	if n.agent != nil || !n.gone.IsZero() {
		return
	}
	w := n.world
	p := &process{
		node: n, started: time.Now(), exited: make(chan struct{}), conn: w.api.Connect(), reloads: make(chan config.Reload, 1),
	}
	n.agent = p
	for _, fault := range n.apiFaults {
		p.suffer(fault)
	}
	connection := p.conn.Config()
	connection.Transport = meter{connection.Transport, &w.bytesSent}
	client, err := cluster.NewClient(connection, "sim")
	n.must(err)
	journals, err := journal.OpenStore(n.journalDir(), w.settings.now().JournalMaxSize)
	n.must(err)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.Agent = agent.New(p.ctx, agent.Config{
		Node: n.name, Namespace: cluster.AgentName, StateDir: n.stateDir,
		InitialSettings: w.settings.now(), Reloads: p.reloads, Journals: journals,
		Kubelet: p, Client: client, Metrics: status.NewMetrics("sim"), Log: slog.New(slog.DiscardHandler),
		Maintainer: p.newMaintainer,
		Storage: func(via inventory.PodMount) executor.Storage {
			return &operation{world: w, process: p, via: via, created: time.Now(), answers: new(int64)}
		},
	})
	go func() {
		p.Run(p.ctx)
		close(p.exited)
	}()
	if n.runtime.hasSocket {
		w.after(connectAfter, p.updateGate)
	}
}

// killAgent is SIGKILL: nothing more of the process reaches the API or the storage.
func (n *node) killAgent() {
	if p := n.agent; p != nil {
		n.agent, p.dead, p.stopped = nil, true, cmp.Or(p.stopped, time.Now())
		p.conn.SetUnreachable(true)
		n.moveStateDir()
		p.cancel()
	}
}

// stopAgent is SIGTERM, and SIGKILL after the grace period.
func (n *node) stopAgent() {
	p := n.agent
	if p == nil || p.ctx.Err() != nil {
		return
	}
	p.stopped = time.Now()
	p.cancel()
	n.world.after(exitGrace, func() {
		if n.agent == p {
			n.world.checkExit(p)
			n.killAgent()
		}
	})
}

// running returns the agent, or nil if there is none or it is on its way out.
func (n *node) running() *process {
	if n.agent == nil || n.agent.ctx.Err() != nil {
		return nil
	}
	return n.agent
}

func (n *node) failAPI(fault apiFault) {
	if time.Now().After(n.caughtUp) {
		n.staleFrom = time.Now()
	}
	n.apiFaults, n.caughtUp = append(n.apiFaults, fault), later(n.caughtUp, fault.until.Add(apiRecovery))
	if n.agent != nil {
		n.agent.suffer(fault)
	}
}

func (p *process) suffer(fault apiFault) {
	left, cure := time.Until(fault.until), p.updateLink
	switch {
	case left <= 0:
		return
	case fault.unreachable:
		p.updateLink()
	default:
		cure = p.conn.Inject(fault.Fault)
	}
	p.node.world.after(left, cure)
}

func (p *process) updateLink() {
	cuts := func(f apiFault) bool { return f.unreachable && time.Now().Before(f.until) }
	p.conn.SetUnreachable(p.dead || slices.ContainsFunc(p.node.apiFaults, cuts))
}

// knownFrom returns the oldest time whose objects the agent may still go by.
func (n *node) knownFrom() time.Time {
	if time.Now().Before(n.caughtUp) {
		return n.staleFrom
	}
	return time.Now()
}

// wellSince reports whether one agent has run from a time on, and has heard of everything at once.
func (n *node) wellSince(from time.Time) bool {
	p := n.running()
	hadStarted := p != nil && !from.Before(p.started.Add(agentStartup))
	return hadStarted && from.After(n.caughtUp) && from.After(n.deafUntil.Add(resync))
}

// mount mounts a pod's volume or, given that mount, a directory of it.
func (n *node) mount(p *pod, top *entry, whole *mount) *mount {
	id := n.world.newID()
	m := &mount{pod: p, top: top}
	m.Place = kubeletdir.Place{Kind: kubeletdir.CSI, PodUID: p.uid, Volume: p.volume.pvName()}
	m.Mount.Mount = mounts.Mount{ID: id, Point: fmt.Sprintf("/pods/%s/%d", p.uid, id), Root: top.String(), Source: p.volume.driver() + ":" + p.volume.handle()}
	if p.volume.managesGIDs {
		m.FSType = "nfs4"
	}
	m.Whole, m.Plugin = m.Mount.Mount, kubeletdir.CSI
	if whole != nil {
		m.Kind, m.Container, m.Whole = kubeletdir.SubPath, container, whole.Whole
	}
	n.mounts[id] = m
	n.signal()
	return m
}

func (n *node) unmount(m *mount) {
	delete(n.mounts, m.ID)
	n.signal()
}

func (n *node) signal() {
	if hooks := n.hooks(); hooks != nil {
		hooks.MountsChanged()
	}
}

func (n *node) beginContainers(p *pod) {
	n.withContainers.Store(p.uid, true)
	if hooks := n.hooks(); hooks != nil {
		hooks.ContainersBegan(p.uid)
	}
}

// hooks returns nil if a signal would be lost.
func (n *node) hooks() *inventory.Hooks {
	if n.agent == nil || time.Now().Before(n.deafUntil) {
		return nil
	}
	return n.agent.hooks
}

// A process is its agent's inventory.Kubelet.

func (p *process) Mounts() (map[kubeletdir.Place]kubeletdir.Mount, error) {
	p.node.world.Lock()
	defer p.node.world.Unlock()
	table := map[kubeletdir.Place]kubeletdir.Mount{}
	for _, m := range p.node.mounts {
		table[m.Place] = m.Mount
	}
	return table, nil
}

func (*process) VolumeData(m kubeletdir.Mount) (kubeletdir.VolumeData, error) {
	driver, handle, _ := strings.Cut(m.Source, ":")
	return kubeletdir.VolumeData{Driver: driver, Handle: handle}, nil
}

func (p *process) Watch(_ context.Context, hooks inventory.Hooks) {
	p.node.world.Lock()
	defer p.node.world.Unlock()
	p.hooks = &hooks
	hooks.MountsChanged()
}

func (p *process) HasContainers(podUID string) bool {
	_, has := p.node.withContainers.Load(podUID)
	return has
}

func (*process) Check([]*cluster.Pod) error { return nil }

func (*process) MappedIDs(string) uint32 { return 0 }
