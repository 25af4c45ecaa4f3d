//go:build linux && e2e

package hardened

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func atLevel(level string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Level: level} }
}

func onNFS(c *harness.Cluster, tree ...string) *harness.Volume {
	return c.Provision(harness.VolumeSpec{Store: harness.NFS42, Tree: tree, EditPV: harness.OnlyOn(harness.Guest)})
}

// withLabels returns a volume that the runtime relabels.
func withLabels(c *harness.Cluster, tree ...string) *harness.Volume {
	return c.MountedInGuest("-t tmpfs tmpfs", tree...)
}

func TestSELinuxShutsOutAnotherLevel(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := withLabels(c)
	run := func(level string) *harness.Pod {
		return c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: "echo 1 >>/data/log", Edit: atLevel(level)})
	}
	first := run("s0:c11,c12")
	second := run("s0:c13,c14")

	first.Cannot("echo 2 >>/data/log")
	first.Cannot("touch /data") // The policy keeps quiet about a denied search, but not about this.
	denials, err := first.Node.Exec("dmesg | grep 'avc: *denied.*scontext=system_u:system_r:container_t:s0:c11,c12 tcontext=.*:s0:c13,c14 '")
	c.Must(err)
	t.Log(denials)
	wantText(t, "the kernel's log", denials, "permissive=0")

	said := c.TenantShell().Plugin("explain", first.Name, "/data/log", "--timeout=6m")
	wantText(t, "the answer", said, " may not ", "SELinux keeps", "level s0:c13,c14", "the same securityContext.seLinuxOptions.level")
	second.Can("echo 2 >>/data/log")
}

func TestSELinuxDeniesAnUnlabelledCephFS(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Store: harness.KernelCephFS})
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	data.AwaitStat("/", "2770 0:100")
	pod.Cannot("touch /data/new")

	said := c.TenantShell().Plugin("explain", pod.Name, "--timeout=6m")

	const option = `context="system_u:object_r:container_file_t:s0"`
	wantText(t, "the answer", said, " may not ", "Reason:   SELinux does not let", option)

	t.Log("The same storage, mounted as the remedy says")
	source := "10.200.0.254:3300:" + strings.TrimPrefix(data.Handle, "cephfs")
	labelled := c.MountedInGuest("--internal-only -t ceph -o 'name=admin,ms_mode=crc,noshare," + option + "' " + source)
	c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{labelled.At("/data")}, Script: "touch /data/new"})
}

func TestSELinuxDeniesAConfinedAgentItsStateDirectory(t *testing.T) {
	c := harness.New(t)
	c.Install(harness.Install{NotReady: true, Edit: func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].SecurityContext.SELinuxOptions = nil
	}})
	c.Eventually("the agent to name SELinux", func() error {
		logs := c.Node(harness.Guest).Agent().Logs()
		for line := range strings.Lines(logs) {
			if strings.Contains(line, "SELinux may deny it to system_u:system_r:container_t:") && strings.Contains(line, "/var/lib/rwx-fsgroup") {
				t.Log(line)
				return nil
			}
		}
		return harness.Unless(false, "its log is:\n%s", logs)
	})
}
