package report

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics counts what became of Events.
type Metrics struct{ sent, limited, dropped prometheus.Counter }

// NewMetrics registers the counters, unless registerer is nil.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	opts := prometheus.CounterOpts{Name: "events_total", Help: "Events, by what became of them."}
	events := promauto.With(registerer).NewCounterVec(opts, []string{"result"})
	return &Metrics{sent: events.WithLabelValues("sent"), limited: events.WithLabelValues("limited"), dropped: events.WithLabelValues("dropped")}
}
