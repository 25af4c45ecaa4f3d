//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func maintainedVolume(c *harness.Cluster, store harness.Store) *harness.Volume {
	return c.Volume(harness.VolumeSpec{
		Store: store, Tree: []string{"/ 2770 0:100"}, Annotations: map[string]string{policy.AnnotationMaintain: "true"},
	})
}

// eventuallyCan waits until a script succeeds in a pod.
func eventuallyCan(c *harness.Cluster, pod *harness.Pod, script string) {
	c.Eventually(pod.Name+" can "+script, func() error {
		_, err := pod.Exec(script)
		return err
	})
}

// As in vmware-tanzu/velero#9398 and tektoncd/catalog#1154.
func TestMaintainRepairsWhatOtherNodesPodsWrite(t *testing.T) {
	t.Parallel()
	for _, store := range []harness.Store{harness.Local, harness.CephFS} {
		t.Run(string(store), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			data := maintainedVolume(c, store)
			mounts := []harness.Mount{data.At("/data")}
			app := c.Run(harness.PodSpec{Node: "node1", User: 1001, FSGroup: 100, Mounts: mounts})

			// A restore runs as root with no fsGroup, and a task as another user. Both write at once, and leave.
			c.Run(harness.PodSpec{Node: "node2", Edit: harness.AsRoot, Exit: true, Mounts: mounts,
				Script: "mkdir -p /data/apps/blog; echo old >/data/apps/blog/post; (umask 077; echo key >/data/key)"})
			c.Run(harness.PodSpec{Node: "node3", User: 1000, FSGroup: 100, Exit: true, Mounts: mounts,
				Script: "mkdir /data/src; echo one >/data/src/main"})

			eventuallyCan(c, app, "echo new >>/data/apps/blog/post; touch /data/apps/new; echo two >>/data/src/main; touch /data/src/new")
			// On CephFS, node1 gets no event for the directories that the others made. It finds them once a pod lists them.
			app.Can("ls /data/apps /data/src")
			data.AwaitTree("/ 2770 0:100", "key 0600 0:100",
				"apps 2775 0:100", "apps/blog 2775 0:100", "apps/blog/post 0664 0:100", "apps/new 0664 1001:100",
				"src 2775 1000:100", "src/main 0664 1000:100", "src/new 0664 1001:100")
			app.Cannot("cat /data/key")
			data.AwaitRecord("that repairs did it, and no rescan alone", func(s record.Status) bool { return s.Repaired })
			app.Delete()
			if busy := app.BusyUnmounts(); busy > 0 {
				t.Errorf("%d unmounts failed", busy)
			}
		})
	}
}

func TestMaintainRescansAfterARestartAndPeriodically(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	c.UseBareAgents()
	rescansFindWhatNoWatchSaw(t, c, c.Node("node1"))
}

func rescansFindWhatNoWatchSaw(t *testing.T, c *harness.Cluster, node harness.Node) {
	// Only a pass gets there: it is too deep for a watch, and behind too many files for a sample.
	deep := strings.Repeat("d/", 70)
	data := c.Volume(harness.VolumeSpec{Tree: []string{deep + "first 0644 0:0"}, Annotations: map[string]string{policy.AnnotationMaintain: "true"}})
	data.Fill("", 1000)
	agent := node.StartAgent("rescanInterval: 0")
	pod := c.Run(harness.PodSpec{Node: node.Name, FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	wantReadyAndWhole(t, data)

	agent.Kill()
	pod.Can("touch /data/" + deep + "unseen")
	agent = node.StartAgent("rescanInterval: 0")
	data.AwaitStat(deep+"unseen", "0664 1000:100")
	agent.AwaitLog("background=true")
	data.AwaitReady()

	agent.Kill()
	agent = node.StartAgent("rescanInterval: 1s")
	agent.AwaitLog("background=true")
	data.Seed(deep + "outside 0644 0:0")
	data.AwaitStat(deep+"outside", "0664 0:100")
}

func TestSSHAndPostgreSQLWorkInAMaintainedVolume(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := maintainedVolume(c, harness.Local)
	mounts := []harness.Mount{data.At("/data")}
	owner := c.Run(harness.PodSpec{Node: "node1", User: 999, FSGroup: 100, Mounts: mounts, Edit: c.WithPrograms()})
	owner.AwaitState(data, policy.UpToDate)
	owner.Can("mkdir /data/home /data/db; touch /data/first")
	data.AwaitStat("first", "0664 999:100")

	owner.Can(`mkdir /data/home/.ssh
		ssh-keygen -q -t ed25519 -N '' -f /data/home/.ssh/id; ssh-keygen -q -t ed25519 -N '' -f /data/deploy-key
		initdb --no-sync -D /data/db; touch /data/last`)
	data.AwaitStat("last", "0664 999:100")
	data.AwaitStat("deploy-key.pub", "0664 999:100")

	// Each refuses what a group can get at.
	owner.Can("ssh-keygen -y -f /data/home/.ssh/id; ssh-keygen -y -f /data/deploy-key; echo 'select 1' | postgres --single -D /data/db")
	owner.Can(`test -z "$(find /data/db /data/home/.ssh -perm -020)"`)
}
