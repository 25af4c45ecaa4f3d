//go:build linux

package status

import (
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Handler serves /metrics, /healthz and /readyz, and nothing else. A probe
// whose check returns an error answers 503 with that error.
func (m *Metrics) Handler(healthy, ready func() error) http.Handler {
	mux := http.NewServeMux()
	// A compressor would take more memory than all the metrics.
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.Handle("GET /healthz", probeHandler(healthy))
	mux.Handle("GET /readyz", probeHandler(ready))
	return mux
}

func probeHandler(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, text.PrintableLines(err.Error()), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // Only a caller that has left can miss it.
	}
}
