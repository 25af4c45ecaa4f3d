//go:build linux

package status

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// Metrics is the agent's registry of metrics. Except for claim_warning,
// every series exists from the start, and no label holds a name that a tenant chose.
type Metrics struct {
	// Events has the counters of Events, for [report.EventsConfig].
	Events    *report.Metrics
	APIErrors prometheus.Counter

	registry                          *prometheus.Registry
	passes, entries                   *prometheus.CounterVec
	passDuration, mountToWritable     prometheus.Histogram
	cacheHits, cacheMisses            prometheus.Counter
	goodReloads, badReloads           prometheus.Counter
	gatePassed, gateHeld, gateExpired prometheus.Counter
	configGood, gateConnected         prometheus.Gauge
}

// NewMetrics returns the counters. See Observe for the rest.
func NewMetrics(version string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.Events = report.NewMetrics(m.Registerer())
	factory := promauto.With(m.Registerer())
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	byResult := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"result"})
	}
	histogram := func(name, help string, buckets ...float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	factory.NewGauge(prometheus.GaugeOpts{Name: "build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version}}).Set(1)

	m.passes = byResult("passes_total", "Passes that have ended.")
	for _, result := range []report.PassResult{report.PassFixed, report.PassPartial, report.PassRefused, report.PassFailed, report.PassInterrupted} {
		m.passes.WithLabelValues(string(result))
	}
	m.entries = byResult("entries_total", "Entries that passes have met.")
	m.PassAdvanced(perms.Counts{}, perms.Counts{}) // This creates each series.
	m.passDuration = histogram("pass_duration_seconds", "Time that a pass took.", 0.01, 0.1, 1, 10, 60, 300, 1800, 7200, 43200)
	m.mountToWritable = histogram("mount_to_writable_seconds", "Time from the signal of a new mount to its empty scope being fixed.",
		0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

	cache := byResult("cache_requests_total", "New mounts, by whether their claim and volume were already known.")
	m.cacheHits, m.cacheMisses = cache.WithLabelValues("hit"), cache.WithLabelValues("miss")
	m.APIErrors = factory.NewCounter(prometheus.CounterOpts{Name: "api_errors_total", Help: "Requests to the API server that failed."})

	reloads := byResult("config_reloads_total", "Changes of the config file.")
	m.goodReloads, m.badReloads = reloads.WithLabelValues("success"), reloads.WithLabelValues("failure")
	m.configGood = gauge("config_last_reload_successful", "0 while the config file is broken and older settings are in force.")
	m.configGood.Set(1)

	gate := byResult("gate_requests_total", "Containers with a writable volume that reached the gate.")
	m.gatePassed, m.gateHeld, m.gateExpired = gate.WithLabelValues("passed"), gate.WithLabelValues("held"), gate.WithLabelValues("expired")
	m.gateConnected = gauge("gate_connected", "1 while the gate is connected to the container runtime.")
	return m
}

// Registerer takes more metrics to serve, and puts rwx_fsgroup_ before their names.
func (m *Metrics) Registerer() prometheus.Registerer {
	return prometheus.WrapRegistererWithPrefix("rwx_fsgroup_", m.registry)
}

// Count records a pass or a preview that has ended.
func (m *Metrics) Count(end scope.PassEnd) {
	switch end.Pass.Kind {
	case executor.Walk, executor.Check, executor.FixEmpty:
		m.passes.WithLabelValues(string(end.Report.Result())).Inc()
		m.passDuration.Observe(end.Report.Took.Seconds())
	default:
	}
	for _, after := range end.Writable {
		m.mountToWritable.Observe(after.Seconds())
	}
}

// PassAdvanced records the entries that a pass met between two counts.
func (m *Metrics) PassAdvanced(from, to perms.Counts) {
	add := func(result string, from, to int64) { m.entries.WithLabelValues(result).Add(float64(max(0, to-from))) }
	add("changed", from.Changed, to.Changed)
	add("already_right", from.AlreadyRight, to.AlreadyRight)
	add("left", from.Left, to.Left)
	add("failed", from.Failed, to.Failed)
}

// LookedUp records whether a new mount's claim and volume were already known.
func (m *Metrics) LookedUp(hit bool) {
	if hit {
		m.cacheHits.Inc()
	} else {
		m.cacheMisses.Inc()
	}
}

// Reloaded records a change of the config file, and whether it could be taken.
func (m *Metrics) Reloaded(good bool) {
	if good {
		m.goodReloads.Inc()
		m.configGood.Set(1)
	} else {
		m.badReloads.Inc()
		m.configGood.Set(0)
	}
}

// GateConnected records whether the gate is connected to the runtime.
func (m *Metrics) GateConnected(connected bool) {
	if connected {
		m.gateConnected.Set(1)
	} else {
		m.gateConnected.Set(0)
	}
}
