//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestHelmInstallsOverClaimsInUseUpgradesAndUninstallsWithoutATrace(t *testing.T) {
	harness.Long(t)
	a := newAdmin(t)
	testenv.NeedProgram(t, "helm")
	a.Uninstall()
	helm := func(args string) string {
		t.Helper()
		return a.types("helm --namespace kube-system " + args)
	}
	const rollout = "kubectl -n rwx-fsgroup rollout status daemonset/rwx-fsgroup"
	t.Cleanup(func() {
		if t.Failed() {
			helm("uninstall rwx-fsgroup --ignore-not-found --wait")
		}
	})

	installOverTenClaims(a, func() {
		helm("install rwx-fsgroup deploy/chart")
		a.types(rollout)
		for _, node := range a.Nodes() {
			awaitGateConnected(a.Cluster, node, true)
		}
	})
	_, err := a.try("make deploy IMAGE=localhost/rwx-fsgroup:dev")
	a.sees(fmt.Sprint(err), "use helm upgrade")

	t.Log("An upgrade of the pods keeps the settings. Without the gate, the right to release a pod goes too")
	a.sees(helm("upgrade rwx-fsgroup deploy/chart --set config.mode=Audit,config.maxEntriesPerSecond=10,dashboard.enabled=true,maxUnavailable=100%"), "mode Audit")
	volumes := a.Volumes(harness.VolumeSpec{}, harness.VolumeSpec{})
	empty, large := volumes[0], volumes[1]
	large.Fill("data", 5000)
	helm("upgrade rwx-fsgroup deploy/chart --reset-then-reuse-values --set gate.enabled=false")
	a.types(rollout)
	pod := a.starts(harness.PodSpec{FSGroup: 100}, empty, large)
	pod.AwaitEvent("WouldFix")
	wantGateState(a.Cluster, pod.Node, control.GateOff)
	answer, _ := a.try("kubectl auth can-i patch pods --subresource=status --as=system:serviceaccount:rwx-fsgroup:rwx-fsgroup")
	a.Must(harness.Unless(answer == "no\n", "may the agent patch a pod's status? %s", answer))
	empty.WantTree("/ 0750 0:0")

	t.Log("An upgrade of the settings keeps the pods")
	agents := a.agentProcesses()
	helm("upgrade rwx-fsgroup deploy/chart --reuse-values --set config.mode=Fix")
	a.Eventually("the mode Fix", func() error {
		a.types("kubectl -n rwx-fsgroup annotate pods --all --overwrite refresh=$(date +%s)")
		return harness.Unless(empty.Stat("/") == "2770 0:100", "the volume is %s", empty.Stat("/"))
	})
	a.Must(harness.Unless(agents == a.agentProcesses(), "an agent was restarted"))

	t.Log("Uninstalling in mid-pass leaves nothing")
	a.Eventually("the pass's Lease", func() error {
		return harness.Unless(a.types("kubectl -n rwx-fsgroup get leases -o name") != "", "there is none")
	})
	helm("uninstall rwx-fsgroup --wait")
	a.types("kubectl delete events,leases -A -l app.kubernetes.io/managed-by=rwx-fsgroup --wait=false")
	a.Eventually("the last object to go", func() error {
		all, err := a.try(`kubectl get -A --show-kind --show-labels --no-headers "$(kubectl api-resources --verbs=list -o name | grep -v '^events\|^componentstatuses' | paste -sd,)"
			kubectl get events -A -o name`)
		for line := range strings.Lines(all) {
			err = errors.Join(err, harness.Unless(!strings.Contains(line, "rwx-fsgroup"), "%s", line))
		}
		return errors.Join(err, harness.Unless(strings.Contains(all, "namespace/kube-system"), "the listing is incomplete:\n%s", all))
	})
}

func TestTheWaitExampleRunsUnderTheRestrictedStandard(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	a.Kubectl("label", "namespace", a.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	shared := a.Volume(harness.VolumeSpec{Name: "shared", Tree: []string{"notes 0644 0:0"}})
	a.Apply(a.types(`sed 's|busybox:.*|` + harness.Image + `|; s|^spec:|&\n  terminationGracePeriodSeconds: 1|' deploy/examples/wait.yaml`))
	a.Eventually("the notebook's file", func() error {
		return harness.Unless(len(shared.Tree()) == 3, "the volume holds %q", shared.Tree())
	})
	shared.WantTree("/ 2770 0:100", "notes 0664 0:100", "hello 0644 1000:100")
}
