//go:build linux && soak

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/programs"
)

func TestSoakProgramsEndAsTheyDoWithoutMaintain(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data, plain := maintainedVolume(c, harness.CephFS), c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 2770 0:100"}})
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data"), plain.At("/plain")}, Edit: c.WithPrograms()})
	pod.AwaitState(data, policy.UpToDate)
	pod.Can("touch /data/first")
	data.AwaitStat("first", "0664 1000:100")

	for i, program := range programs.All() {
		runIn := func(volume string) error {
			_, err := pod.Exec(fmt.Sprintf("cd %s; mkdir %d; cd %[2]d\n%s", volume, i, program.Script))
			return err
		}
		if err := runIn("/plain"); err != nil {
			t.Errorf("%s fails without maintain: %v", program.Name, err)
		} else if err := runIn("/data"); err != nil {
			t.Errorf("%s fails only with maintain: %v", program.Name, err)
		}
	}
	// A clone's objects are hard links, which are left.
	eventuallyCan(c, pod, `test -z "$(find /data -type f -links 1 -perm -204 ! -perm -020)"`)
}

func TestSoakMaintainRepairsWhatAPodWritesWhileItStops(t *testing.T) {
	t.Parallel()
	// The pause lets the agent hear of the pod's end first.
	const writesOnSIGTERM = "trap 'sleep 2; echo state >/data/old/last; exit 0' TERM; touch /data/ready; sleep inf & wait"
	for name, stop := range map[string]func(*harness.Cluster, *harness.Volume, harness.PodSpec) *harness.Pod{
		"on SIGTERM": func(c *harness.Cluster, data *harness.Volume, spec harness.PodSpec) *harness.Pod {
			spec.Script = writesOnSIGTERM
			spec.Edit = func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(120)) }
			pod := c.Start(spec)
			data.AwaitStat("ready", "0664 1000:100")
			pod.Delete()
			return pod
		},
		"from a sidecar": func(c *harness.Cluster, _ *harness.Volume, spec harness.PodSpec) *harness.Pod {
			spec.Script = "until [ $(stat -c %a /data/ready) = 664 ]; do sleep 0.1; done"
			spec.Edit = func(pod *corev1.Pod) {
				sidecar := pod.Spec.Containers[0]
				sidecar.Name, sidecar.Command = "sidecar", []string{"sh", "-ec", writesOnSIGTERM}
				sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
				pod.Spec.InitContainers, pod.Spec.TerminationGracePeriodSeconds = []corev1.Container{sidecar}, new(int64(120))
			}
			pod := c.Run(spec)
			pod.Delete()
			return pod
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			// On CephFS, the teammate's node gets no event for the file.
			data := maintainedVolume(c, harness.CephFS)
			data.Seed("old/ 2770 0:100")
			mounts := []harness.Mount{data.At("/data")}
			teammate := c.Run(harness.PodSpec{Node: "node1", User: 1001, FSGroup: 100, Mounts: mounts})
			writer := stop(c, data, harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: mounts, Exit: true})
			data.AwaitStat("old/last", "0664 1000:100")
			teammate.Can("echo edit >>/data/old/last")
			if busy := writer.BusyUnmounts(); busy > 0 {
				t.Errorf("%d unmounts failed", busy)
			}
		})
	}
}
