package chart

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAlertsFireAndClear(t *testing.T) {
	mustRun(t, "promtool", "test", "rules", "testdata/alerts_test.yaml")

	cases := readFile(t, "testdata/alerts_test.yaml")
	rules := readFile(t, chartDir+"/files/alerts.yaml") + readFile(t, chartDir+"/files/gate-alerts.yaml")
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		if !strings.Contains(cases, alert[1]) {
			t.Errorf("%s has no test", alert[1])
		}
	}
}

func TestThePrometheusRuleHasTheGatesAlertsOnlyWithTheGate(t *testing.T) {
	for values, gate := range map[string]bool{everything: true, "alerts.enabled=true,gate.enabled=false": false} {
		rules, err := json.Marshal(render(t, "--set", values)["PrometheusRule/rwx-fsgroup"].Object["spec"])
		must(t, err)
		file := filepath.Join(t.TempDir(), "rules.json")
		must(t, os.WriteFile(file, rules, 0o600))
		mustRun(t, "promtool", "check", "rules", file)
		if !strings.Contains(string(rules), "{{ $labels.node }}") || strings.Contains(string(rules), "GateDisconnected") != gate {
			t.Errorf("--set %s gave %s", values, rules)
		}
	}
}

func TestTheAlertsTurnClaimMetricsOnUnlessItIsSet(t *testing.T) {
	for values, want := range map[string]bool{
		"alerts.enabled=true":                           true,
		"alerts.enabled=true,config.claimMetrics=false": false,
		"podMonitor.enabled=true":                       false,
	} {
		// An older agent refuses the key, whatever its value.
		if got, file := renderedSettings(t, "--set", values); got.ClaimMetrics != want || strings.Contains(file, "claimMetrics") != want {
			t.Errorf("--set %s gave\n%s", values, file)
		}
	}
}

func TestTheDashboardIsShippedWhole(t *testing.T) {
	shipped := typed[corev1.ConfigMap](t, render(t, "--set", everything), "ConfigMap/rwx-fsgroup-dashboard").Data["rwx-fsgroup.json"]
	if !json.Valid([]byte(shipped)) || shipped != readFile(t, chartDir+"/files/dashboard.json") {
		t.Errorf("the ConfigMap holds:\n%s", shipped)
	}
}
