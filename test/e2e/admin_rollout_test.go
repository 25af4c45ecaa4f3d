//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestCautiousAdminGetsFromAuditToFix(t *testing.T) {
	harness.Long(t)
	a := newAdmin(t)
	a.getsNodeagent()
	a.Uninstall()
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "shared", Store: harness.CephFS, Tree: []string{"notes 0644 0:0"}},
		harness.VolumeSpec{Name: "archive", Static: true, Tree: []string{"report 0644 0:0"}},
		harness.VolumeSpec{Name: "fresh"})
	shared, archive, fresh := volumes[0], volumes[1], volumes[2]
	pod := a.starts(harness.PodSpec{Name: "notebook", FSGroup: 100, Script: "if touch /shared/x; then exit 1; fi"}, shared, archive)
	before := shared.ChangeTimes()

	t.Log("Audit, with nothing installed")
	class := a.Kubectl("get", "pv", shared.PV, "-o", "jsonpath={.spec.storageClassName}")
	a.sees(a.types("nodeagent audit -n "+a.Namespace), "without their fsGroup: 1 of 1",
		"notebook shared - 100 "+class+" test.csi.example not ReadWriteOnce WouldFix",
		"notebook archive - 100 - test.csi.example not ReadWriteOnce NeedsConsent")

	t.Log("Install in the mode Audit, which a second make deploy does not end")
	const deploy = "make deploy IMAGE=localhost/rwx-fsgroup:dev"
	a.types(deploy + " MODE=Audit")
	prometheus := a.startsPrometheus()
	a.types(deploy)
	a.sees(a.types(`kubectl -n rwx-fsgroup get configmap rwx-fsgroup -o jsonpath='{.data.config\.yaml}' | nodeagent config -`), "mode: Audit")
	if _, err := a.try(deploy + " MODE=Fix"); err == nil {
		t.Error("make deploy took a MODE that it would not apply")
	}

	t.Log("Read what the agent would do")
	pod.AwaitEvent("WouldFix")
	a.sees(a.types("kubectl get events -A --field-selector reason=VolumeOwnershipWouldFix"), a.Namespace+"/shared: the volume (0750 0:0) holds data")
	warning := a.awaitsWarning(pod, archive, "NeedsConsent")
	table, err := pod.Node.Agent().Exec("status")
	a.Must(err)
	a.sees(table, "mode Audit", "NAMESPACE POD CLAIM", "notebook shared - 100 WouldFix", "notebook archive - 100 NeedsConsent", "kubectl annotate pv "+archive.PV)
	const nodeAlert = `ALERTS{alertname="RwxFsgroupNodeHasWarnings", alertstate="firing", node="node1", state="NeedsConsent"}`
	prometheus.awaitData(nodeAlert + " and on() absent(rwx_fsgroup_claim_warning)")
	if !maps.Equal(before, shared.ChangeTimes()) {
		t.Fatalf("the mode Audit wrote: %q", shared.Tree())
	}

	t.Log("Switch to Fix, live")
	agents := a.agentProcesses()
	a.SetConfig("mode: Fix\nclaimMetrics: true\n")
	shared.AwaitTree("/ 2770 0:100", "notes 0664 0:100")
	pod.AwaitState(archive, policy.NeedsConsent)
	archive.WantTree("/ 0750 0:0", "report 0644 0:0")

	t.Log("Watch")
	a.starts(harness.PodSpec{FSGroup: 100}, fresh)
	firing := func(name, claim, reason string) string {
		return fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing", namespace=%q, persistentvolumeclaim=%q, reason=%q}`, name, a.Namespace, claim, reason)
	}
	alert := firing("RwxFsgroupVolumeNeedsDecision", "archive", "NeedsConsent")
	prometheus.awaitData(alert + " and on() absent(" + nodeAlert + ")")
	a.Run(harness.PodSpec{Node: "node2", User: 2000, Mounts: []harness.Mount{{Volume: fresh, Path: "/fresh", ReadOnly: true}}}).Cannot("ls /fresh")
	prometheus.awaitData(firing("RwxFsgroupPodDenied", "fresh", "NoAccess"))
	prometheus.awaitWholeDashboard()
	prometheus.awaitAlertMetrics()
	_, metrics, err := pod.Node.Agent().Get("/metrics")
	a.Must(err)
	a.sees(metrics, fmt.Sprintf(`rwx_fsgroup_claim_warning{namespace=%q,persistentvolumeclaim="archive",reason="NeedsConsent"} 1`, a.Namespace))
	a.types("promtool check metrics <" + a.writes("metrics", metrics))

	t.Log("Consent, and see the alert clear")
	a.pastes(warning)
	archive.AwaitTree("/ 2770 0:100", "report 0664 0:100")
	// A missed scrape would clear the alert too.
	prometheus.awaitData(`rwx_fsgroup_scopes{node="node1", state="NeedsConsent"} == 0 and on() absent(` + alert + ")")
	_, err = pod.Exec("touch /shared/x; echo more >>/archive/report")
	a.Must(errors.Join(err, harness.Unless(agents == a.agentProcesses(), "an agent was restarted")))
}
