//go:build linux

package maintain

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// missCause is why writes may have gone unrepaired.
type missCause string

const (
	missOverflow   missCause = "overflow"    // The kernel's queue of events was full.
	missBacklog    missCause = "backlog"     // The backlog was full.
	missWatches    missCause = "watches"     // A pod wrote, or may have, where there was no watch.
	missWriterLeft missCause = "writer_left" // The last writer left with work waiting.
	missMoved      missCause = "moved"       // The top, or a directory with work waiting, was not where it had been.
	missError      missCause = "error"       // The storage or the API kept failing.
)

type metrics struct {
	changed, left, failed prometheus.Counter
	missed                map[missCause]prometheus.Counter
}

func (m *Maintainer) registerMetrics() {
	factory := promauto.With(m.Registerer)
	repairs := factory.NewCounterVec(prometheus.CounterOpts{Name: "repairs_total", Help: "Entries that maintain changed, left or failed to change."}, []string{"result"})
	m.metrics = metrics{
		changed: repairs.WithLabelValues("changed"), left: repairs.WithLabelValues("left"), failed: repairs.WithLabelValues("failed"),
		missed: map[missCause]prometheus.Counter{},
	}
	missed := factory.NewCounterVec(prometheus.CounterOpts{Name: "repairs_missed_total", Help: "Times that maintain fell short, and asked for a rescan."}, []string{"cause"})
	for _, cause := range []missCause{missOverflow, missBacklog, missWatches, missWriterLeft, missMoved, missError} {
		m.metrics.missed[cause] = missed.WithLabelValues(string(cause))
	}
	gauge := func(name, help string, value func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("repairs_pending", "Entries and directories that maintain has yet to look at.", m.pending)
	gauge("watches", "Directories that maintain watches.", func() int { return int(m.watches.used.Load()) })
	gauge("watches_limit", "Directories that maintain may watch on this node.", func() int { return m.watches.limits.node })
}
