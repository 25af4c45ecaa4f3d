//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// rollOutOverrides is for TestSettings. It leaves the other subtests' volumes alone.
const rollOutOverrides = `overrides:
  - match: {storageClasses: [homes]}
    owner: runAsUser
    staticVolumes: Fix
  - match: {storageClasses: [shared], namespaceSelector: {matchLabels: {pilot: "true"}}}
    staticVolumes: Fix
  - match: {storageClasses: [shared]}
    staticVolumes: Fix
    mode: Audit
`

func rollOutByClassAndLabel(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	tree := []string{"file 0644 0:0"}
	volumes := a.Volumes(harness.VolumeSpec{Name: "homes", Static: true, Tree: tree}, harness.VolumeSpec{Name: "shared", Static: true, Tree: tree})
	for _, v := range volumes { // The test bed's own classes have no fixed names.
		v.AnnotatePV(corev1.BetaStorageClassAnnotation, v.Claim)
	}
	homes, shared := volumes[0], volumes[1]
	pod := a.starts(harness.PodSpec{Node: "node2", FSGroup: 100}, volumes...)
	awaitEntry := func(v *harness.Volume, state policy.State, entry string) {
		pod.AwaitScope(entry, func(s control.Scope) bool { return s.Claim == v.Claim && s.State == state && s.Override == entry })
	}

	awaitEntry(homes, policy.UpToDate, "overrides[0]")
	pod.Can("chmod 600 /homes/file")
	awaitEntry(shared, policy.WouldFix, "overrides[2]")
	pod.Cannot("echo more >>/shared/file")
	agents := a.agentProcesses()

	a.types("kubectl label namespace " + a.Namespace + " pilot=true")

	awaitEntry(shared, policy.UpToDate, "overrides[1]")
	pod.Can("echo more >>/shared/file")
	shared.AwaitRecord("the entry", func(status record.Status) bool { return status.Override == "overrides[1]" })
	if a.agentProcesses() != agents {
		t.Error("an agent was restarted")
	}
	a.getsNodeagent()
	table := a.types("nodeagent audit -n " + a.Namespace + " --config " + a.writes("config.yaml", rollOutOverrides))
	if !strings.Contains(table, "overrides[0] (Fix)") || !strings.Contains(table, "overrides[1] (Fix)") {
		t.Errorf("audit does not name the entries:\n%s", table)
	}

	t.Log("Back under Audit, an undo sets no hold and promises none")
	a.types("kubectl label namespace " + a.Namespace + " pilot-")
	pod.AwaitScope("overrides[2]", func(s control.Scope) bool { return s.Claim == shared.Claim && s.Override == "overrides[2]" })
	said := a.AdminShell().Run("kubectl rwx-fsgroup undo shared -n " + a.Namespace)
	awaitEntry(shared, policy.WouldFix, "overrides[2]")
	pod.Cannot("echo more >>/shared/file")
	if status, err := shared.Record(); err != nil || len(status.Holds) > 0 {
		t.Errorf("the record has the holds %+v (%v)", status.Holds, err)
	}
	if !strings.Contains(said, "No hold is set") || strings.Contains(said, "rwx-fsgroup rescan") {
		t.Errorf("the undo does not say that the claim has no hold:\n%s", said)
	}
}

func TestOverrideByLabelChangesNothingWhileNamespacesCannotBeRead(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	c.UseBareAgents()
	const rule = "RBAC rule to list namespaces"
	allow := c.DenyAgents("", "namespaces", "list")
	data := c.Volume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}})
	pod := mountOn(c, "node1", data)

	agent := c.Node("node1").StartAgent("overrides: [{match: {namespaceSelector: {matchLabels: {paused: 'true'}}}, mode: Audit}]")

	wantText(t, "the Warning", pod.AwaitEvent("Failed").Message, "nothing was changed", rule)
	c.Eventually("the agent to say why it is not ready", func() error {
		logs := agent.Logs()
		_, reason, _ := strings.Cut(logs, "Not ready")
		return harness.Unless(strings.Contains(reason, rule), "its log is:\n%s", logs)
	})
	data.WantTree("/ 0750 0:0", "notes 0644 0:0")
	allow()
	data.AwaitTree("/ 2770 0:100", "notes 0664 0:100")
	agent.AwaitReady()
}
