package report

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// State is a scope's state, as a label.
type State string

// PassResult is how a pass ended.
type PassResult string

// The ways in which a pass ends.
const (
	PassFixed       PassResult = "fixed"
	PassPartial     PassResult = "partial"
	PassRefused     PassResult = "refused"
	PassFailed      PassResult = "failed"
	PassInterrupted PassResult = "interrupted"
)

// GateResult is what the gate did with a container that mounts a volume.
type GateResult string

// The gate's answers.
const (
	GatePassed  GateResult = "passed"
	GateHeld    GateResult = "held"
	GateExpired GateResult = "expired"
)

type eventResult string

const eventSent, eventLimited, eventDropped eventResult = "sent", "limited", "dropped"

// Census is the agent's present state, in numbers.
type Census struct {
	// Scopes and Warned must have each of their states, at zero too.
	Scopes, Warned                            map[State]int
	PassesRunning, CachedObjects, WaitingPods int
}

// Metrics is the agent's metrics. Every series exists from the start, and no
// label holds a tenant's words, so their number never changes.
type Metrics struct {
	registry *prometheus.Registry

	scopes, warned                                        *prometheus.GaugeVec
	passes, entries, cache, events, reloads, gateRequests *prometheus.CounterVec
	passDuration, mountToWritable                         prometheus.Histogram
	apiErrors                                             prometheus.Counter

	passesRunning, cachedObjects, waitingPods, gateConnected, configGood prometheus.Gauge
}

// NewMetrics returns the metrics, in a registry of their own.
func NewMetrics(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("rwx_fsgroup_", registry))
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}

	m := &Metrics{
		registry: registry,
		scopes: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "scopes", Help: "Scopes on this node by state, counted once for each pod that mounts them.",
		}, []string{"state"}),
		warned: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "scopes_warned", Help: "Scopes that need someone, by the state that their pod is warned of.",
		}, []string{"state"}),
		passes:       byResult(factory, "passes_total", "Passes that have ended.", PassFixed, PassPartial, PassRefused, PassFailed, PassInterrupted),
		entries:      byResult(factory, "entries_total", "Entries that passes have met.", "changed", "already_right", "left", "failed"),
		cache:        byResult(factory, "cache_requests_total", "New mounts, by whether their claim and volume were already known.", "hit", "miss"),
		events:       byResult(factory, "events_total", "Events, by what became of them.", eventSent, eventLimited, eventDropped),
		reloads:      byResult(factory, "config_reloads_total", "Changes of the config file.", "success", "failure"),
		gateRequests: byResult(factory, "gate_requests_total", "Containers with a writable volume that reached the gate.", GatePassed, GateHeld, GateExpired),
		passDuration: histogram("pass_duration_seconds", "Time that a pass took.",
			[]float64{0.01, 0.1, 1, 10, 60, 300, 1800, 7200, 43200}),
		mountToWritable: histogram("mount_to_writable_seconds", "Time from the signal of a new mount to its empty scope being fixed.",
			[]float64{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5}),
		apiErrors:     factory.NewCounter(prometheus.CounterOpts{Name: "api_errors_total", Help: "Requests to the API server that failed."}),
		passesRunning: gauge("passes_running", "Passes under way on this node."),
		cachedObjects: gauge("cached_objects", "API objects that the agent holds or follows."),
		waitingPods:   gauge("gate_waiting_pods", "Pods that the gate has turned back, and whose volume is not ready yet."),
		gateConnected: gauge("gate_connected", "1 while the gate is connected to the container runtime."),
		configGood:    gauge("config_last_reload_successful", "0 while the config file is broken and older settings are in force."),
	}
	m.configGood.Set(1)
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return m
}

func byResult[R ~string](factory promauto.Factory, name, help string, results ...R) *prometheus.CounterVec {
	counters := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"result"})
	for _, result := range results {
		counters.WithLabelValues(string(result))
	}
	return counters
}

// SetCensus records the agent's present state.
func (m *Metrics) SetCensus(census Census) {
	for state, count := range census.Scopes {
		m.scopes.WithLabelValues(string(state)).Set(float64(count))
	}
	for state, count := range census.Warned {
		m.warned.WithLabelValues(string(state)).Set(float64(count))
	}
	m.passesRunning.Set(float64(census.PassesRunning))
	m.cachedObjects.Set(float64(census.CachedObjects))
	m.waitingPods.Set(float64(census.WaitingPods))
}

// PassEnded records the end of a pass.
func (m *Metrics) PassEnded(result PassResult, took time.Duration) {
	m.passes.WithLabelValues(string(result)).Inc()
	m.passDuration.Observe(took.Seconds())
}

// PassAdvanced records the entries that a pass met between two counts.
func (m *Metrics) PassAdvanced(from, to perms.Counts) {
	add := func(result string, from, to int64) { m.entries.WithLabelValues(result).Add(float64(max(0, to-from))) }
	add("changed", from.Changed, to.Changed)
	add("already_right", from.AlreadyRight, to.AlreadyRight)
	add("left", from.Left, to.Left)
	add("failed", from.Failed, to.Failed)
}

// MountWritable records how long a new, empty scope waited for its group.
func (m *Metrics) MountWritable(after time.Duration) { m.mountToWritable.Observe(after.Seconds()) }

// CacheRequest records whether a new mount found its claim and volume known.
func (m *Metrics) CacheRequest(hit bool) {
	m.cache.WithLabelValues(pick(hit, "hit", "miss")).Inc()
}

// ConfigReloaded records a change of the config file.
func (m *Metrics) ConfigReloaded(good bool) {
	m.reloads.WithLabelValues(pick(good, "success", "failure")).Inc()
	m.configGood.Set(pick(good, 1.0, 0.0))
}

// GateConnected records whether the gate is connected to the runtime.
func (m *Metrics) GateConnected(connected bool) { m.gateConnected.Set(pick(connected, 1.0, 0.0)) }

// GateAnswered records one answer of the gate.
func (m *Metrics) GateAnswered(result GateResult) {
	m.gateRequests.WithLabelValues(string(result)).Inc()
}

// APIError records a failed request.
func (m *Metrics) APIError() { m.apiErrors.Inc() }

func pick[T string | float64](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
