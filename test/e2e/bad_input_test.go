//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestDamagedVolDataAffectsThatVolumeAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	damages := []func(path string) error{
		func(path string) error { return os.Truncate(path, 0) },
		func(path string) error { return os.Truncate(path, 40) },
		os.Remove,
	}
	volumes := c.Volumes(make([]harness.VolumeSpec, len(damages)+1)...)
	damaged, healthy := volumes[:len(damages)], volumes[len(damages)]
	var releases []func()
	for _, v := range volumes {
		releases = append(releases, v.HoldMount())
	}
	pod := c.Start(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: harness.MountAll(volumes...)})
	records := map[string][]byte{}
	repair := func() {
		for path, record := range records {
			c.Must(os.WriteFile(path, record, 0o600))
		}
	}
	defer repair() // Kubelet cannot unmount without them.
	for i, v := range damaged {
		pod.AwaitHeld(v)
		path := filepath.Join(pod.VolumeDir(v), "vol_data.json")
		record, err := os.ReadFile(path)
		records[path] = record
		c.Must(errors.Join(err, damages[i](path)))
	}

	for _, release := range releases {
		release()
	}

	pod.AwaitSuccess()
	healthy.AwaitTree("/ 2770 0:100")
	for _, v := range damaged {
		pod.AwaitScope("the status to name the file", func(scope control.Scope) bool {
			return scope.Claim == v.Claim && strings.Contains(scope.Cause, "vol_data.json")
		})
		v.WantTree("/ 0750 0:0")
	}
	repair()
	for _, v := range damaged {
		v.AwaitTree("/ 2770 0:100")
	}
}

func TestDeletedClaimAffectsThatVolumeAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	orphan, healthy := c.Volume(harness.VolumeSpec{Static: true}), c.Volume(harness.VolumeSpec{})
	orphan.AnnotateClaim(policy.AnnotationEnabled, "false")
	healthy.AnnotateClaim(policy.AnnotationEnabled, "false")
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{orphan.At("/orphan"), healthy.At("/healthy")}})
	pod.AwaitState(orphan, policy.Disabled)

	c.Kubectl("delete", "pvc", orphan.Claim, "--wait=false")
	c.Kubectl("patch", "pvc", orphan.Claim, "-p", `{"metadata": {"finalizers": null}}`)
	pod.AwaitScope("the agent to miss the claim", func(scope control.Scope) bool {
		return scope.Volume == orphan.PV && scope.State != policy.Disabled && strings.Contains(scope.Cause, orphan.Claim)
	})
	healthy.AnnotateClaim(policy.AnnotationEnabled, "true")

	pod.AwaitState(healthy, policy.UpToDate)
	healthy.WantTree("/ 2770 0:100")
	orphan.WantTree("/ 0750 0:0") // The claim's "false" went with it, which is no consent.
}

func TestOddLinesInTheMountTableStopNothing(t *testing.T) {
	c := harness.New(t)
	agent := c.Node("node1").Agent()
	process := agent.Process()
	// Only the agent gets these mounts: kubelet and runc would choke on the long one.
	const top = "/dev/shm"
	c.Must(process.InMounts(func() error {
		err := errors.Join(unix.Mount("", top, "tmpfs", 0, ""), unix.Chdir(top))
		for _, name := range []string{"new\nline", "back\\040slash", "\xff\xfe - \t"} {
			err = errors.Join(err, unix.Mkdir(name, 0o700), unix.Mount(name, name, "tmpfs", 0, ""))
		}
		// The table spells a space with four bytes.
		name := strings.Repeat(" ", 250)
		for range 70 {
			err = errors.Join(err, unix.Mkdir(name, 0o700), unix.Chdir(name))
		}
		return errors.Join(err, unix.Mount("deep", ".", "tmpfs", 0, ""))
	}))
	defer func() { c.Must(process.InMounts(func() error { return unix.Unmount(top, unix.MNT_DETACH) })) }()
	table, err := os.ReadFile(process.Path("mountinfo"))
	if c.Must(err); !strings.Contains(string(table), strings.Repeat(`\040`, 250)+" rw") {
		t.Fatal("the agent's mount table lacks the long line")
	}

	wantNewPodServed(c, "node1")

	agent.AwaitReady()
	if agent.PID() != process.PID {
		t.Error("the agent was restarted")
	}
}

func TestBadFlagIsNamed(t *testing.T) {
	t.Parallel()
	agent := harness.New(t).Node("node2").Agent()
	for _, call := range []struct{ flag, want string }{
		{"--pod-dir=/x", "--pod-dir"},
		{"--log-level=loud", "loud"},
		{"--kubeconfig=/no/such/kubeconfig", "/no/such/kubeconfig"},
		{"--kubeconfig=/proc/version", "/proc/version"},
		{"--config=/no/such/config", "/no/such/config"},
	} {
		_, err := agent.Exec("run", "--listen=:0", "--state-dir=/dev/shm", call.flag)
		// The error begins with the command line, which names everything.
		if _, message, _ := strings.Cut(fmt.Sprint(err), "exit status"); !strings.Contains(message, call.want) {
			t.Errorf("%s: want a message that names %s; got %v", call.flag, call.want, err)
		}
	}
}

// As in hetznercloud/csi-driver#536.
func TestWrongPodsDirectoryIsNamedAndALinkedOneWorks(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{})
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	for _, node := range c.Nodes() {
		_, err := node.Exec(`mkdir -p /var/lib/k0s/no-pods
			ln -sfn /var/lib/kubelet/pods /var/lib/k0s/pods
			ln -sfn /var/lib/kubelet/pods /var/lib/rwx-fsgroup/pods-link`)
		c.Must(err)
	}
	hostPath := func(path string) func(*appsv1.DaemonSet) {
		return func(ds *appsv1.DaemonSet) {
			for _, volume := range ds.Spec.Template.Spec.Volumes {
				if volume.Name == "pods" {
					volume.HostPath.Path = path
				}
			}
		}
	}

	c.Install(harness.Install{NotReady: true, Edit: hostPath("/var/lib/k0s/no-pods")})
	data.Seed("/ 0750 0:0")

	c.Eventually("/readyz to name the setting", func() error {
		status, body, err := pod.Node.Agent().Get("/readyz")
		return errors.Join(err, harness.Unless(status == http.StatusServiceUnavailable && strings.Contains(body, "--pods-dir"), "%d %s", status, body))
	})
	data.WantTree("/ 0750 0:0")

	// A symlink on the node, and another in the container.
	c.Install(harness.Install{Edit: hostPath("/var/lib/k0s/pods"), Args: []string{"--pods-dir=/var/lib/rwx-fsgroup/pods-link"}})

	data.AwaitTree("/ 2770 0:100")
	wantNewPodServed(c, "node1")
}
