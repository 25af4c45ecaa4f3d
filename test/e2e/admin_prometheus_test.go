//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// adminPrometheus is a real Prometheus that scrapes the agents.
type adminPrometheus struct {
	admin
	address string
}

func (a admin) chartFile(name string) string {
	a.t.Helper()
	content, err := os.ReadFile(a.Checkout + "/deploy/chart/files/" + name)
	a.Must(err)
	return string(content)
}

// startsPrometheus labels its targets as the chart's PodMonitor does, and loads
// the chart's alerts without their waiting times.
func (a admin) startsPrometheus() adminPrometheus {
	a.t.Helper()
	rules := a.writes("alerts.yaml", regexp.MustCompile(`for: \w+`).ReplaceAllString(a.chartFile("alerts.yaml"), "for: 0s"))
	config := fmt.Sprintf(`global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
- job_name: rwx-fsgroup
  static_configs:
`, rules)
	for _, node := range a.Nodes() {
		config += fmt.Sprintf("  - {targets: ['%s:8080'], labels: {node: %s}}\n", node.Agent().Pod().Status.PodIP, node.Name)
	}
	free, err := new(net.ListenConfig).Listen(a.t.Context(), "tcp", "127.0.0.1:0")
	a.Must(err)
	a.Must(free.Close())

	var log strings.Builder
	server := exec.CommandContext(a.t.Context(), testenv.NeedProgram(a.t, "prometheus"), "--config.file", a.writes("prometheus.yaml", config),
		"--storage.tsdb.path", a.home+"/tsdb", "--web.listen-address", free.Addr().String(), "--log.level", "warn")
	server.Stderr = &log
	a.Must(server.Start())
	a.t.Cleanup(func() {
		if _ = server.Wait(); a.t.Failed() { // The test's context has ended it.
			a.t.Logf("Prometheus:\n%s", &log)
		}
	})
	return adminPrometheus{a, free.Addr().String()}
}

func (p adminPrometheus) query(expression string) (values []string, err error) {
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet,
		"http://"+p.address+"/api/v1/query?query="+url.QueryEscape(expression), http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	for _, series := range answer.Data.Result {
		values = append(values, strings.Trim(string(series.Value[1]), `"`))
	}
	return values, errors.Join(err, harness.Unless(answer.Error == "", "%s", answer.Error))
}

// awaitData waits until the expression returns numbers.
func (p adminPrometheus) awaitData(expression string) {
	p.t.Helper()
	p.Eventually(expression, func() error {
		values, err := p.query(expression)
		return errors.Join(err, harness.Unless(len(values) > 0 && !slices.Contains(values, "NaN"), "it returns %q", values))
	})
}

func (p adminPrometheus) awaitWholeDashboard() {
	p.t.Helper()
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	p.Must(json.Unmarshal([]byte(p.chartFile("dashboard.json")), &dashboard))
	p.Must(harness.Unless(len(dashboard.Panels) > 0, "the dashboard is empty"))
	variables := strings.NewReplacer("$node", ".*", "$__rate_interval", "10m")
	for _, panel := range dashboard.Panels {
		p.Must(harness.Unless(panel.Type == "row" || len(panel.Targets) > 0, "the panel %q has no query", panel.Title))
		for _, target := range panel.Targets {
			p.awaitData(variables.Replace(target.Expr))
		}
	}
}

// awaitAlertMetrics catches an alert on a metric that the agent does not have, which would never fire.
func (p adminPrometheus) awaitAlertMetrics() {
	p.t.Helper()
	for _, selector := range regexp.MustCompile(`rwx_fsgroup_\w+(\{[^}]*\})?`).FindAllString(p.chartFile("alerts.yaml")+p.chartFile("gate-alerts.yaml"), -1) {
		// A series of claim_warning exists only while its Warning does.
		p.awaitData(regexp.MustCompile(`reason[=!]~"[^"]*"`).ReplaceAllString(selector, `reason!=""`))
	}
}
