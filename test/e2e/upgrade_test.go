//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/testenv"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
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

	a.Eventually("the new agent", func() error {
		image := agent.Pod().Spec.Containers[0].Image
		return harness.Unless(strings.HasSuffix(image, ":dev"), "its image is %s", image)
	})
	agent.AwaitReady()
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
