//go:build linux && e2e

package stocknode

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestFirstInstructionWritesToANewVolume(t *testing.T) {
	onEach(t, allStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := c.Volume(harness.VolumeSpec{Store: store})

		pod := runOn(c, data, "echo 1 >/data/first; cat /proc/self/cgroup /proc/self/mounts")

		data.WantTree("/ 2770 0:100", "first 0644 1000:100")
		client := map[harness.Store]string{
			harness.NFS3: " /data nfs rw,relatime,vers=3,", harness.NFS42: " /data nfs4 rw,relatime,vers=4.2,",
			harness.Ganesha: " /data nfs4 rw,relatime,vers=4.1,", harness.KernelCephFS: " /data ceph ",
		}[store]
		if seen := pod.Logs(); !strings.HasPrefix(seen, "0::") || !strings.Contains(seen, client) {
			t.Errorf("want cgroup v2 alone, and a mount with %q; the pod has:\n%s", client, seen)
		}
	})
}

func TestDataIsFixedAndUndone(t *testing.T) {
	onEach(t, allStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		longExceptOn(t, store, harness.NFS42, harness.KernelCephFS)
		data := c.Volume(harness.VolumeSpec{Store: store, EditPV: consent, Tree: []string{
			"notes 0644 0:0", "my paper 0755 7:7", "my paper/draft 0644 7:7", "latest -> notes 0:0",
			"home 0700 1001:1001", "home/key 0600 1001:1001", "setuid 4755 0:0", "tls.key 0640 0:0",
		}})
		original := data.Tree()

		pod := runOn(c, data, "")

		pod.AwaitEvent("Fixed")
		data.WantTree("/ 2770 0:100", "notes 0664 0:100", "my paper 2775 7:100", "my paper/draft 0664 7:100", "latest -> notes 0:100",
			"home 0700 1001:1001", "home/key 0600 1001:1001", "setuid 4755 0:0", "tls.key 0640 0:0")
		wantAllowed(t, pod, "echo more >>/data/latest; echo more >>'/data/my paper/draft'")
		wantDenied(t, pod, "cat /data/home/key")
		wantDenied(t, pod, "cat /data/tls.key")

		_, err := undo(c, pod, data)

		c.Must(err)
		data.WantTree(original...)
		wantDenied(t, pod, "touch /data/new")
	})
}

func TestSubPathIsFixedAndTheRestLeft(t *testing.T) {
	harness.Long(t)
	onEach(t, allStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := c.Volume(harness.VolumeSpec{Store: store, EditPV: consent, Tree: []string{
			"ann 0755 0:0", "ann/notes 0644 0:0", "bob 0755 0:0", "bob/notes 0644 0:0",
		}})

		// Kubelet creates the second one.
		pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.SubPathAt("ann", "/home"), data.SubPathAt("logs/today", "/logs")}})

		data.AwaitTree("/ 0750 0:0", "ann 2775 0:100", "ann/notes 0664 0:100", "bob 0755 0:0", "bob/notes 0644 0:0",
			"logs 0750 0:0", "logs/today 2770 0:100")
		wantAllowed(t, pod, "echo more >>/home/notes; touch /logs/new")
	})
}
