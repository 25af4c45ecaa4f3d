//go:build linux && e2e

package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestConfigChangesTakeEffectWithoutARestart(t *testing.T) {
	a := newAdmin(t)
	agent, agents := a.Node("node1").Agent(), a.agentProcesses()
	start := agent.Metrics()
	awaitMetric := func(series string, rise float64) {
		t.Helper()
		a.Eventually(series, func() error {
			got := agent.Metrics()[series] - start[series]
			return harness.Unless(got == rise, "it has moved by %v, want %v", got, rise)
		})
	}
	const (
		// At this pace the pass outlasts the test.
		slow        = "maxEntriesPerSecond: 10\n"
		good        = `config_reloads_total{result="success"}`
		interrupted = `passes_total{result="interrupted"}`
	)
	a.SetConfig(slow)
	awaitMetric(good, 1)
	large := a.Volume(harness.VolumeSpec{})
	large.Fill("data", 5000)
	pod := mountOn(a.Cluster, "node1", large)
	awaitProgress := func() {
		t.Helper()
		var first int64
		a.Eventually("the pass to move", func() error {
			progress := pod.AwaitState(large, policy.Fixing).Progress
			if progress != nil && first == 0 {
				first = progress.Changed
			}
			return harness.Unless(progress != nil && progress.Changed > first, "it is at %+v", progress)
		})
	}
	awaitProgress()

	t.Log("A change that does not concern the pass leaves it, and the caches, alone")
	since := time.Now()
	a.SetConfig("\ufeff" + slow + "ignoreNamespaces: [another]\r\nrule: SAFE\r\n")
	awaitMetric(good, 2)
	awaitProgress()
	for _, request := range a.Requests(since) {
		if request.Verb == "list" && request.Node() == "node1" {
			t.Errorf("after the reload: %s", request)
		}
	}

	t.Log("Nothing of a broken file is taken")
	warnings := func() harness.Events { return pod.Node.Events().Warnings().Reason("InvalidConfig") }
	earlier := len(warnings())
	a.SetConfig("mode: Audit\nworker: 4\n")
	awaitMetric(`config_reloads_total{result="failure"}`, 1)
	awaitMetric("config_last_reload_successful", -1)
	warning := a.AwaitEvent("InvalidConfig", func() harness.Events { return warnings()[earlier:] })
	a.sees(warning.Message, "The agent's log names it")
	if strings.Contains(warning.Message, "worker") {
		t.Errorf("the Node's Event quotes the file: %s", warning.Message)
	}
	awaitProgress()
	awaitMetric(interrupted, 0)

	t.Log("Once it is corrected, Audit stops the pass")
	a.SetConfig(slow + "mode: Audit\nworkers: 4\n")
	awaitMetric("config_last_reload_successful", 0)
	awaitMetric(interrupted, 1)
	paused := large.ChangeTimes()
	pod.AwaitState(large, policy.WouldFix)
	a.awaitsWarning(pod, large, "Failed")
	if top := large.Stat("/"); top != "0770 0:100" || !maps.Equal(paused, large.ChangeTimes()) {
		t.Errorf("the pass went on; the top is %s", top)
	}

	t.Log("Fix takes it up again")
	a.SetConfig("mode: Fix\n")
	large.AwaitStat("/", "2770 0:100")
	if slices.ContainsFunc(large.Tree(), func(entry string) bool { return !strings.HasSuffix(entry, ":100") }) {
		t.Error("some entries lack the group")
	}
	if got := warnings()[earlier:]; len(got) != 1 {
		t.Errorf("want one Event for the broken file, got %s", got)
	}
	a.Must(harness.Unless(agents == a.agentProcesses(), "an agent was restarted"))
}
