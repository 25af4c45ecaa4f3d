//go:build linux

package status

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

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
		scopeCounts{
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

// scopeCounts counts the board's scopes.
type scopeCounts struct {
	board                   *Board
	scopes, warned, running *prometheus.Desc
}

func (c scopeCounts) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, descs) }

func (c scopeCounts) Collect(metrics chan<- prometheus.Metric) {
	scopes, warned, running := map[policy.State]float64{}, map[policy.State]float64{}, 0.0
	for _, status := range c.board.All() {
		for _, m := range status.Mounts {
			scopes[m.State]++
			if m.Notice.Warns() {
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
