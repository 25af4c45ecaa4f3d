//go:build linux && e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestTheChangelogsStepsCloseWhatTheLastReleaseOpened(t *testing.T) {
	harness.Long(t)
	a := newAdmin(t)
	shell := a.AdminShell()
	changelog, err := os.ReadFile(a.Checkout + "/CHANGELOG.md")
	a.Must(err)
	follow := func(step string) {
		t.Helper()
		wantText(t, "the changelog", string(changelog), step)
		shell.Run(strings.ReplaceAll(step, "-n team", "-n "+a.Namespace))
	}

	t.Log("The release opens a key and a home to two teammates, who keep running")
	a.LoadRelease()
	a.Purge()
	a.types(`sed 's|:dev$|:` + harness.ReleasedTag + `|' ` + a.ReleaseDir() + `/deploy/daemonset.yaml | kubectl apply -f -`)
	closed := []string{"tls.key 0640 0:0", "dan 0755 1003:1003", "dan/.bashrc 0644 1003:1003"}
	shared := a.Volume(harness.VolumeSpec{Name: "shared", Store: harness.CephFS, Tree: append([]string{"/ 0755 0:0", "notes 0644 0:0"}, closed...)})
	ann := a.starts(harness.PodSpec{Node: "node1", User: 1001, FSGroup: 100}, shared)
	ann.AwaitEvent("Fixed")
	bob := a.starts(harness.PodSpec{Node: "node2", User: 1002, FSGroup: 100}, shared)
	team := []*harness.Pod{ann, bob}
	const readKey, editHome, work = "cat /shared/tls.key", ": >>/shared/dan/.bashrc", ": >>/shared/notes; touch /shared/new; rm /shared/new"
	for _, pod := range team {
		eventuallyCan(a.Cluster, pod, readKey+"; "+editHome+"; "+work)
	}

	t.Log("The upgrade takes nobody's access away")
	a.types("make deploy IMAGE=localhost/rwx-fsgroup:dev")
	follow("kubectl -n rwx-fsgroup rollout status daemonset/rwx-fsgroup")
	for _, pod := range team {
		pod.AwaitState(shared, policy.UpToDate)
		pod.Can(readKey + "; " + editHome + "; " + work)
	}

	t.Log("An undo and a rescan close both again, and the teammates can still work")
	follow("kubectl rwx-fsgroup undo shared -n team")
	follow("kubectl rwx-fsgroup rescan shared -n team")
	shared.WantTree(append([]string{"/ 2775 0:100", "notes 0664 0:100"}, closed...)...)
	for _, pod := range team {
		eventuallyCan(a.Cluster, pod, work)
		pod.Cannot(readKey)
		pod.Cannot(editHome)
	}
}
