//go:build linux

package status

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// Metrics adds the agent's own state to the outcomes that are reported. But for
// claim_warning, every series exists from the start, and no label holds a tenant's words.
type Metrics struct {
	*report.Metrics
	APIErrors prometheus.Counter

	cacheHits, cacheMisses            prometheus.Counter
	goodReloads, badReloads           prometheus.Counter
	gatePassed, gateHeld, gateExpired prometheus.Counter
	configGood, gateConnected         prometheus.Gauge
}

// NewMetrics returns the counters. See Observe for the rest.
func NewMetrics(version string) *Metrics {
	m := &Metrics{Metrics: report.NewMetrics(version)}
	factory := promauto.With(m.Registerer())
	gauge := func(name, help string) prometheus.Gauge {
		return factory.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	byResult := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"result"})
	}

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

// Observe adds the gauges that are worked out at each scrape.
func (m *Metrics) Observe(board *Board, gate *Gate, cachedObjects func() int, settings func() *config.Settings) {
	gauge := func(name, help string, value func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	byState := []string{"state"}
	m.Registerer().MustRegister(
		gauge("cached_objects", "API objects that the agent holds or follows.", cachedObjects),
		gauge("gate_waiting_pods", "Pods that the gate is holding back until their volume is ready.", gate.waitingPods),
		claimWarnings{board, settings, prometheus.NewDesc("claim_warning", "1 while a claim has a Warning, with the setting claimMetrics.",
			[]string{"namespace", "persistentvolumeclaim", "reason"}, nil)},
		census{
			board:   board,
			scopes:  prometheus.NewDesc("scopes", "Scopes on this node by state, counted once for each pod that mounts them.", byState, nil),
			warned:  prometheus.NewDesc("scopes_warned", "Scopes whose pod has an active Warning, by the state that it names.", byState, nil),
			running: prometheus.NewDesc("passes_running", "Passes under way on this node.", nil, nil),
		},
	)
}

// claimWarnings is the one metric that names tenants' objects, and so has a setting.
type claimWarnings struct {
	board    *Board
	settings func() *config.Settings
	desc     *prometheus.Desc
}

func (c claimWarnings) Describe(descs chan<- *prometheus.Desc) { descs <- c.desc }

func (c claimWarnings) Collect(metrics chan<- prometheus.Metric) {
	if !c.settings().ClaimMetrics {
		return
	}
	series := sets.New[[3]string]()
	for _, status := range c.board.All() {
		for _, m := range slices.Concat(status.Mounts, status.Failed) {
			claim := m.Request.Claim
			if claim != nil && m.Notice.Warns() {
				series.Insert([3]string{claim.Namespace, claim.Name, string(m.Notice.State)})
			}
			if claim != nil && m.UndoIncomplete {
				series.Insert([3]string{claim.Namespace, claim.Name, record.ReasonUndoIncomplete})
			}
		}
	}
	for labels := range series {
		metrics <- prometheus.MustNewConstMetric(c.desc, prometheus.GaugeValue, 1, labels[:]...)
	}
}

// census counts the board's scopes.
type census struct {
	board                   *Board
	scopes, warned, running *prometheus.Desc
}

func (c census) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, descs) }

func (c census) Collect(metrics chan<- prometheus.Metric) {
	scopes, warned, running := map[policy.State]float64{}, map[policy.State]float64{}, 0.0
	for _, status := range c.board.All() {
		for _, m := range status.Mounts {
			if scopes[m.State]++; m.Notice.Warns() {
				warned[m.Notice.State]++
			}
		}
		if status.Writing {
			running++
		}
	}
	metrics <- prometheus.MustNewConstMetric(c.running, prometheus.GaugeValue, running)
	for _, state := range policy.States() {
		metrics <- prometheus.MustNewConstMetric(c.scopes, prometheus.GaugeValue, scopes[state], string(state))
	}
	for _, state := range append(policy.States(), policy.Drifted, policy.NoAccess) {
		if state.NeedsSomeone() {
			metrics <- prometheus.MustNewConstMetric(c.warned, prometheus.GaugeValue, warned[state], string(state))
		}
	}
}

// Count records a pass or a preview that has ended.
func (m *Metrics) Count(end scope.PassEnd) {
	if end.Pass.Kind == executor.Walk || end.Pass.Kind == executor.Check || end.Pass.Kind == executor.FixEmpty {
		m.PassEnded(end.Report.Result(), end.Report.Took)
	}
	for _, after := range end.Writable {
		m.MountWritable(after)
	}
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
