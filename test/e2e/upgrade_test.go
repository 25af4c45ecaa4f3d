//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// Both installations exclude the name "kept". They run on one node, since each further one only lengthens the rollout.
func TestTheLastReleaseIsUpgradedInMidPass(t *testing.T) {
	testenv.NeedProgram(t, "helm")
	a := newAdmin(t)
	a.LoadRelease()
	released := a.ReleaseDir() + "/deploy"

	t.Log("By manifest")
	a.Purge()
	a.types(`sed 's|:dev$|:` + harness.ReleasedTag + `|; s|exclude: \[\]|exclude: [kept]|' ` + released + `/daemonset.yaml | kubectl apply -f -
		kubectl -n rwx-fsgroup patch daemonset rwx-fsgroup -p '{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node1"}}}}}'`)
	upgradeInMidPass(a, "make deploy IMAGE=localhost/rwx-fsgroup:dev")

	t.Log("By Helm")
	a.Purge()
	const helm = "helm --namespace kube-system "
	t.Cleanup(func() {
		a.types(helm + "uninstall rwx-fsgroup --ignore-not-found --wait")
		a.Purge() // Helm does not wait for the pod, which would remove the next agent's socket as it ends.
	})
	a.types(helm + "install rwx-fsgroup " + released + "/chart --set image.tag=" + harness.ReleasedTag +
		` --set 'config.exclude={kept},namespace.create=false,nodeSelector.kubernetes\.io/hostname=node1'`)
	// This flag hides the defaults of all values that are new.
	a.types(helm + "upgrade rwx-fsgroup deploy/chart --reuse-values --dry-run")
	upgradeInMidPass(a, helm+"upgrade rwx-fsgroup deploy/chart --reset-then-reuse-values --set image.tag=dev")
}

// upgradeInMidPass has the released agent finish one volume, warn of another and begin a third, and then runs the command.
func upgradeInMidPass(a admin, command string) {
	const kept = "kept 0644 0:0"
	slow := a.SlowVolume(harness.VolumeSpec{Tree: []string{kept}})
	volumes := a.Volumes(
		harness.VolumeSpec{Tree: []string{"docs/ 0755 0:0", "docs/notes 0644 1001:1001"}},
		harness.VolumeSpec{Static: true, Tree: []string{"report 0640 0:0"}})
	finished, archive := volumes[0], volumes[1]
	originals := map[*harness.Volume][]string{finished: finished.Tree(), slow.Volume: slow.Tree()}
	pod := a.starts(harness.PodSpec{FSGroup: 100}, finished, archive, slow.Volume)
	agent := pod.Node.Agent()
	awaitEvent := func(v *harness.Volume, reason string) {
		a.AwaitEvent(reason+" for "+v.Claim, func() harness.Events { return pod.Events().Reason(reason).About(v) })
	}
	awaitEvent(finished, "Fixed")
	awaitEvent(archive, "NeedsConsent")
	slow.AwaitWalk(100)

	a.types(command)

	awaitNewAgent(a, agent)
	pod.AwaitState(finished, policy.UpToDate)
	pod.AwaitState(archive, policy.NeedsConsent)
	awaitUnfinished(a.t, slow.Volume, record.CauseFirstPass)
	slow.WantUnfinished()
	slow.SpeedUp()
	awaitEvent(slow.Volume, "Fixed")
	slow.WantTree(slow.Finished(100, kept)...)
	pod.Can("echo more >>/" + finished.Claim + "/docs/notes; cd /" + slow.Claim + "/d/d; touch new; rm new")

	a.t.Log("Only an active Warning is repeated, once, since the old agent gave its Events random names")
	a.AwaitEvent("from the new agent", func() harness.Events { return pod.Events().Reason("NeedsConsent").About(archive)[1:] })
	for v, want := range map[*harness.Volume]struct {
		reason string
		count  int
	}{finished: {"Fixed", 1}, archive: {"NeedsConsent", 2}, slow.Volume: {"Fixed", 1}} {
		events := pod.Events().About(v)
		progress := events.Reason("Fixing") // Whether each agent sends one depends on the machine's speed.
		if len(events.Reason(want.reason)) != want.count || len(events) != want.count+len(progress) || len(progress) > 2 {
			a.t.Errorf("want %d %s for %s; got%s", want.count, want.reason, v.Claim, events)
		}
	}

	a.t.Log("The old journals undo, alone and together with a new one")
	for v, original := range originals {
		_, err := agent.Exec("undo", a.Namespace+"/"+v.Claim)
		a.Must(err)
		v.WantTree(original...)
	}
	pod.StartDelete()
}

func awaitNewAgent(a admin, agent *harness.Agent) {
	a.Eventually("the new agent", func() error {
		image := agent.Pod().Spec.Containers[0].Image
		return harness.Unless(strings.HasSuffix(image, ":dev"), "its image is %s", image)
	})
	agent.AwaitReady()
}

// Under OnDelete, the rollout stands still for as long as the test needs.
func TestOldAndNewAgentsShareAClaimDuringARollout(t *testing.T) {
	harness.Long(t)
	a := newAdmin(t)
	a.LoadRelease()
	a.Purge()
	const applyOnDelete = ` | sed 's|type: RollingUpdate|type: OnDelete|; /rollingUpdate:/,/maxSurge/d' | kubectl apply -f -`
	a.types(`sed 's|:dev$|:` + harness.ReleasedTag + `|' ` + a.ReleaseDir() + `/deploy/daemonset.yaml` + applyOnDelete)
	upgrade := func(node string) {
		agent := a.Node(node).Agent()
		a.Kubectl("--namespace", harness.AgentNamespace, "delete", "pod", agent.Pod().Name, "--wait=false")
		awaitNewAgent(a, agent)
	}
	homes := a.Volume(harness.VolumeSpec{Name: "homes", Tree: []string{
		"notes 0644 0:0", "ann 0755 7:0", "ann/notes 0644 7:0", "bob 0755 8:0", "bob/notes 0644 8:0",
	}})
	original := homes.Tree()
	start := func(node, subPath string) *harness.Pod {
		return a.Start(harness.PodSpec{Node: node, FSGroup: 100, ChangePolicy: onRootMismatch, Mounts: []harness.Mount{homes.SubPathAt(subPath, "/data")}})
	}

	t.Log("The release leaves a hold, and on each of two nodes a journal: one of each version")
	pods := []*harness.Pod{start("node1", "ann")}
	pods[0].AwaitEvent("Fixed")
	rewriteJournalInVersion1(a, pods[0].Node)
	pods = append(pods, start("node2", ""))
	pods[1].AwaitEvent("Fixed")
	homes.AwaitRecord("to list both passes", func(s record.Status) bool { return len(s.Journals) == 2 && harness.IsReady(s) })
	_, err := a.Node("node2").Agent().Exec("undo", a.Namespace+"/homes", "--subpath", "bob")
	a.Must(err)
	const witness = "ann/witness 0644 0:0" // Any walk would change it. It also gives both kinds of agent Warnings to write.
	homes.Seed(witness)

	t.Log("node2 has the new agent, and node1 the old")
	a.types("cat deploy/daemonset.yaml" + applyOnDelete)
	upgrade("node2")
	held := start("node2", "bob")
	pods = append(pods, start("node1", ""), start("node2", "ann"))
	pods[2].AwaitEvent("Drifted")
	pods[3].AwaitEvent("Drifted")
	wantAllAsItWas := func() {
		t.Helper()
		for _, pod := range pods {
			pod.AwaitSuccess()
			pod.AwaitState(homes, policy.UpToDate)
			pod.Can("echo more >>/data/notes")
		}
		held.AwaitState(homes, policy.Disabled)
		homes.WantTree("/ "+finishedTop, "notes 0664 0:100", "ann 2775 7:100", "ann/notes 0664 7:100", witness, "bob 0755 8:0", "bob/notes 0644 8:0")
	}
	began := time.Now()
	wantAllAsItWas()
	// The old agent writes a record every 2 s at most. Agents that wrote in turn would never be silent for so long.
	const silence = 5 * time.Second
	a.Eventually("the agents to stop writing", func() error {
		writes := homes.RecordWrites(time.Now().Add(-silence), "ann", "bob")
		return harness.Unless(len(writes) == 0 && time.Since(began) > silence, "the last writes are %v", writes)
	})
	t.Logf("the agents wrote %d times in %s", len(homes.RecordWrites(began, "ann", "bob")), time.Since(began))
	wantAllAsItWas()

	t.Log("Both have the new agent, which undoes the release's passes")
	upgrade("node1")
	wantAllAsItWas()
	homes.AwaitRecord("to be migrated", func(s record.Status) bool {
		return s.Root == nil && s.SubPaths == nil && s.CompletedFor(100)
	})
	homes.AwaitSubPathRecord("ann", "to be migrated", func(s record.Status) bool { return s.CompletedFor(100) })
	wantText(t, "the undo", a.AdminShell().Run("kubectl rwx-fsgroup undo homes -n "+a.Namespace), "Undone.")
	homes.WantTree(append(original, witness)...)
	for _, pass := range homes.AwaitHistory("node1", "node2") {
		if !pass.Undo.Done || pass.Undo.Node != pass.Node {
			t.Errorf("want the release's pass on %s undone there; got %+v", pass.Node, pass.Undo)
		}
	}
}
