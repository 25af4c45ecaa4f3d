//go:build linux && e2e

package hardened

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// site is a kind of hardened pod, and a kind of volume.
type site struct {
	volume func(c *harness.Cluster, tree ...string) *harness.Volume
	harden func(*corev1.Pod)
	// proof succeeds only in a pod that is hardened so, and has its volume at /data.
	proof string
	// onePod says that each pod which starts shuts the others out, with or without the agent.
	onePod bool
}

func onEachSite(t *testing.T, test func(*testing.T, *harness.Cluster, site)) {
	t.Parallel()
	const confined, labelled = "grep -q :container_t:s0:c /proc/self/attr/current; ", "grep ' /data ' /proc/self/mountinfo | grep -q seclabel"
	for name, s := range map[string]site{
		"UserNamespace": {
			volume: onDisk, harden: noHostUsers,
			proof: "grep -q ' 65536$' /proc/self/uid_map; grep ' /data ' /proc/self/mountinfo | grep -q idmapped",
		},
		"SELinuxOnNFS":         {volume: onNFS, proof: confined},
		"SELinuxAtOneLevel":    {volume: withLabels, harden: atLevel("s0:c1,c2"), proof: confined + labelled},
		"SELinuxAtRandomLevel": {volume: withLabels, proof: confined + labelled, onePod: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, harness.New(t), s)
		})
	}
}

func (s site) pod(user int64, mount harness.Mount, script string) harness.PodSpec {
	return harness.PodSpec{User: user, FSGroup: 100, Mounts: []harness.Mount{mount}, Script: script, Edit: s.harden}
}

func TestFirstWriteAndMaintain(t *testing.T) {
	onEachSite(t, func(_ *testing.T, c *harness.Cluster, s site) {
		data := s.volume(c)
		ann := c.Run(s.pod(1000, data.At("/data"), "echo 1 >/data/first; "+s.proof))
		data.WantTree("/ 2770 0:100", "first 0644 1000:100")

		data.AnnotateClaim(policy.AnnotationMaintain, "true")
		data.AwaitStat("first", "0664 1000:100")
		var bob *harness.Pod
		if !s.onePod { // Before the files are there, which its start would cure too.
			bob = c.Run(s.pod(1001, data.At("/data"), ""))
		}
		ann.Can("mkdir /data/src; echo 1 >/data/src/main; umask 077; touch /data/key")

		data.AwaitTree("/ 2770 0:100", "first 0664 1000:100", "src 2775 1000:100", "src/main 0664 1000:100", "key 0600 1000:100")
		if bob != nil {
			bob.Can("echo 2 >>/data/src/main; touch /data/src/new")
			bob.Cannot("cat /data/key")
		}
		ann.Can("echo 3 >>/data/src/main")
		ann.WantNoWarning()
	})
}

func TestGatePassAndPluginBesideARunningPod(t *testing.T) {
	onEachSite(t, func(t *testing.T, c *harness.Cluster, s site) {
		admin := c.AdminShell()
		tenant := c.TenantShellBeside(admin)
		data := s.volume(c, "ann 0755 1000:1000", "ann/own 0644 1000:1000", "ann/roots 0644 0:0", "ann/bobs 0600 1001:1001")
		original := data.Tree()

		pod := startHeld(t, c, data, s.pod(1000, data.At("/data"), "echo 1 >>/data/ann/roots; "+s.proof))
		pod.AwaitSuccess()
		data.AwaitReady()
		pod.Cannot("cat /data/ann/bobs")

		said := tenant.Plugin("explain", pod.Name, "/data/ann/roots", "--timeout=6m")
		if s.onePod {
			wantText(t, "the answer", said, "may or may not", "SELinux", "a random one")
		} else {
			wantText(t, "the answer", said, " may read and write ")
			wantText(t, "the answer", tenant.Plugin("explain", pod.Name, "/data/ann/bobs", "--timeout=6m"), " may not read or write ", "mode 0600")
		}
		pod.Can("echo 2 >>/data/ann/roots")
		pod.WantNoWarning()

		t.Log("A pod with only a subPath leaves rescan and undo to pods of their own")
		pod.Delete()
		spec := s.pod(1000, data.SubPathAt("ann", "/data"), "")
		spec.FSGroup = 0
		pod = c.Run(spec)
		wantText(t, "the rescan", tenant.Plugin("rescan", data.Claim), "Started pod", "Rescanned")
		pod.Can("echo 3 >>/data/own")
		wantText(t, "the undo", admin.Plugin("undo", data.Claim, "-n", c.Namespace), "Started pod", "Undone.")
		pod.Can("echo 4 >>/data/own")
		data.WantTree(original...)
	})
}
