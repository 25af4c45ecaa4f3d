//go:build linux && e2e

package hardened

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func noHostUsers(pod *corev1.Pod) { pod.Spec.HostUsers = new(false) }

// onDisk is for user namespaces, since the kernel idmaps neither ceph-fuse nor NFS.
func onDisk(c *harness.Cluster, tree ...string) *harness.Volume {
	return c.Provision(harness.VolumeSpec{Tree: tree, EditPV: harness.OnlyOn("node1")})
}

func TestUserNamespaceWithoutTheFSGroup(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := onDisk(c, "notes 0644 0:0")
	original := data.Tree()
	spec := harness.PodSpec{FSGroup: 100000, Mounts: []harness.Mount{data.At("/data")}, Script: "echo 1 >>/data/notes", Edit: func(pod *corev1.Pod) {
		noHostUsers(pod)
		pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure // So that it stays, however slow the agent is.
	}}

	pod := c.Start(spec)

	wantText(t, "the Warning", pod.AwaitEvent("NoAccess").Message, "hostUsers: false", "100000", "Use IDs below 65536")
	c.Eventually("the runtime to refuse the pod", func() error {
		return harness.Unless(strings.Contains(c.Kubectl("get", "events"), "setgroups: invalid argument"), "it has not")
	})
	data.AwaitRecord("not to be ready", func(s record.Status) bool { return len(s.Warnings) > 0 && !harness.IsReady(s) })
	pod.Delete()
	data.WantTree(original...)

	spec.FSGroup = 100
	c.Run(spec)
	data.AwaitReady()
}

func TestUserNamespaceWithoutAFilesOwner(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := onDisk(c, "/ 2770 0:100", "ours 0664 1001:100", "theirs 0664 70000:100")
	original := data.Tree()
	spec := harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: "echo 1 >>/data/ours; cat /data/theirs", Edit: noHostUsers}

	pod := c.Run(spec)

	pod.Cannot("echo 1 >>/data/theirs")
	wantText(t, "the Warning", pod.AwaitEvent("NoAccess").Message, `"theirs" (0664 70000:100)`, "Remove hostUsers: false")
	wantText(t, "the answer", c.TenantShell().Plugin("explain", pod.Name), `may not write "/data/theirs"`, "user namespace does not map")
	data.WantTree(original...)

	pod.Delete()
	spec.Edit, spec.Script = nil, "echo 1 >>/data/theirs"
	c.Run(spec)
	data.AwaitReady()
}
