//go:build linux

// Package agent wires the parts together, around a work queue of scope keys:
//
//	inventory ─► queue ─► scope.Sync ─► executor, maintain
//	                           └─► status ─► Events, metrics, gate; record
//
// A key only says which scope to sync, so a lost one costs only time. No
// sync touches a volume, since any call into one can hang for ever.
package agent

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/maintain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/status"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

const (
	// resyncPeriod bounds the cost of a lost signal.
	resyncPeriod = 30 * time.Second
	// probesPerResync keeps an idle agent's cost from growing with the node's scopes.
	probesPerResync = 40
	// exitGrace is how long the exit waits for the API.
	exitGrace = 1500 * time.Millisecond
)

// Config is what an Agent needs.
type Config struct {
	Node, Namespace, StateDir string
	InitialSettings           config.Settings
	// Reloads, if set, brings new settings.
	Reloads  <-chan config.Reload
	Journals *journal.Store

	Kubelet inventory.Kubelet
	Storage func(inventory.PodMount) executor.Storage
	// Maintainer, if set, makes the simulator's model of one, in place of maintain.New.
	Maintainer func(context.Context, maintain.Config) Maintainer
	Client     *cluster.Client
	// HasGate says that the process tries to connect to the runtime.
	HasGate bool
	// Incapable, if set, is why the process cannot change volumes. See CheckCapabilities.
	Incapable error
	Metrics   *status.Metrics
	Log       *slog.Logger
}

// Maintainer makes the repairs that the scopes allow. See [maintain.Maintainer].
type Maintainer interface {
	Set(inventory.Key, *scope.Maintenance)
	Repairs(inventory.Key) scope.Repairs
}

// Agent looks after the volumes of one node's pods.
type Agent struct {
	Config
	// alive ends with the agent.
	alive      context.Context
	queue      workqueue.TypedDelayingInterface[inventory.Key]
	inventory  *inventory.Inventory
	executor   *executor.Executor
	maintainer Maintainer
	records    *record.Store
	history    *history.Keeper
	board      status.Board
	announcer  status.Announcer
	gate       status.Gate
	requests   *requests
	readiness  readiness

	scopes   map[inventory.Key]*tracked // The worker's alone.
	lastSync atomic.Pointer[time.Time]
}

// New returns an Agent, which follows the API until ctx ends.
func New(ctx context.Context, cfg Config) *Agent {
	a := &Agent{
		Config: cfg, alive: ctx, queue: workqueue.NewTypedDelayingQueue[inventory.Key](),
		requests: newRequests(), scopes: map[inventory.Key]*tracked{},
	}
	a.lastSync.Store(new(time.Now()))
	a.readiness.err = cluster.ErrLoading
	apiFailed := a.Metrics.APIErrors.Inc
	a.inventory = inventory.New(ctx, inventory.Config{
		Kubelet: a.Kubelet, Changed: a.probe, LookedUp: a.Metrics.LookedUp,
		Cache: cluster.CacheConfig{Client: a.Client, Node: a.Node, Log: a.Log, Failed: apiFailed},
	})
	a.records = record.NewStore(ctx, record.StoreConfig{
		Client: a.Client, Node: a.Node, StateDir: a.StateDir, Log: a.Log, Failed: apiFailed, ReadyChanged: a.checkReadiness,
	})
	for _, cache := range []string{"announced.json", "served.json"} { // An earlier release's, which nothing reads.
		_ = os.Remove(filepath.Join(a.StateDir, cache))
	}
	a.history = history.NewKeeper(history.KeeperConfig{
		Store: history.Store{Client: a.Client, Namespace: a.Namespace}, Node: a.Node, Journals: a.Journals, Log: a.Log, Failed: apiFailed,
	})
	a.executor = executor.New(executor.Config{
		Node: a.Node, Storage: a.Storage, Client: a.Client, Records: a.records, History: a.history,
		Changed: a.queue.Add, TopChanged: a.probe,
		Leases: cluster.StartLeases(ctx, cluster.LeasesConfig{Client: a.Client, Namespace: a.Namespace, Node: a.Node, Log: a.Log, Failed: apiFailed}),
	})
	a.announcer = status.Announcer{
		Events: report.NewEvents(report.EventsConfig{
			Node: a.Node, Create: a.Client.CreateEvent, Metrics: a.Metrics.Events, Log: a.Log, Failed: apiFailed,
		}),
		Log: a.Log,
	}
	if a.Maintainer == nil {
		a.Maintainer = func(ctx context.Context, config maintain.Config) Maintainer { return maintain.New(ctx, config) }
	}
	a.maintainer = a.Maintainer(ctx, maintain.Config{
		Changed: a.queue.Add, TopChanged: a.probe, Acquire: a.executor.AcquireForRepair,
		Registerer: a.Metrics.Registerer(), Log: a.Log,
	})
	a.gate = status.Gate{Inventory: a.inventory, Board: &a.board, Metrics: a.Metrics, Announcer: &a.announcer, Probe: a.probe, Release: a.release}
	a.Metrics.Observe(&a.board, &a.gate, a.inventory.Cache.Size, a.inventory.Settings)
	a.apply(cfg.InitialSettings)
	return a
}

// Run works until ctx ends. It then releases the Leases and sends the last
// Events and records, and does not wait for calls that hang.
func (a *Agent) Run(ctx context.Context) {
	// The last requests need a context that outlasts ctx, by exitGrace.
	exit, endExit := context.WithCancel(context.WithoutCancel(ctx))
	defer endExit()
	var workers, senders sync.WaitGroup
	senders.Go(func() { a.announcer.Events.Run(exit) })
	a.records.Start()
	go a.history.Run(ctx, a.checkReadiness)
	go a.inventory.Run(ctx, a.checkReadinessIfInDoubt)
	workers.Go(func() { a.work(ctx) })

	resync := time.NewTicker(resyncPeriod)
	defer resync.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-resync.C:
			a.resync()
		case reload, open := <-a.Reloads:
			if open {
				a.reload(reload)
			}
		}
	}

	defer time.AfterFunc(exitGrace, endExit).Stop()
	a.queue.ShutDown()
	workers.Wait()
	if a.executor.AwaitLeases(exit) != nil {
		a.Log.Warn("A Lease could not be released in time, and will lapse")
	}
	a.collectLastResults(ctx)
	a.announcer.Events.Close()
	a.records.Close(exit)
	senders.Wait()
}

// probe has a scope synced, and its top read again: something that bears on it has changed.
func (a *Agent) probe(key inventory.Key) {
	a.requests.askProbe(key)
	a.queue.Add(key)
}

// resync makes up for lost signals, and for changes of a top, which give none.
func (a *Agent) resync() {
	a.inventory.MountsChanged()
	a.checkReadiness()
	scopes, probed := a.board.All(), 0
	for _, status := range scopes {
		if !status.Observed.IsZero() {
			probed++
		}
	}
	// With many scopes, each skips some resyncs.
	skipped := max(0, probed-1) / probesPerResync
	a.requests.askProbesBefore(time.Now().Add(-time.Duration(skipped) * resyncPeriod))
	for key := range scopes {
		a.queue.Add(key)
	}
	a.queue.Add(inventory.Key{}) // No scope, but a sign of life for Healthy.
}

// reload takes a change of the config file. The scopes stop whichever passes the
// new settings no longer ask for, and leave the others alone.
func (a *Agent) reload(reload config.Reload) {
	a.Metrics.Reloaded(reload.Err == nil)
	if reload.Err == nil {
		a.apply(reload.Settings)
		return
	}
	a.Log.Error("The config file is broken; the last good settings stay in force", "error", reload.Err)
	a.announcer.Events.Send(report.Event{
		Reason: report.InvalidConfig,
		Cause:  time.Now().String(), // Each broken edit gets an Event, also if it repeats an earlier fault.
		// The fault itself may quote a tenant's namespace, and a Node's Events are no secret.
		Message: "The agent's settings file has a fault, so the last good settings stay in force. The agent's log names it, and so does `nodeagent config FILE`.",
	})
}

func (a *Agent) apply(settings config.Settings) {
	a.Log.Info("Settings in force", "settings", settings)
	a.Journals.SetMaxSize(settings.JournalMaxSize)
	a.executor.SetPace(settings.MaxEntriesPerSecond)
	a.inventory.SetSettings(&settings)
}

// Status returns every scope on the node, once for each pod that mounts it.
func (a *Agent) Status() control.Status {
	status := control.Status{Node: a.Node, Mode: a.inventory.Settings().Mode, Gate: a.gateState(), Scopes: a.board.List()}
	if err := a.Ready(); err != nil {
		status.NotReady = err.Error()
	}
	return status
}
