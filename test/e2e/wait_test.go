//go:build linux && e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func waitHoldsARestrictedPodUntilThePassEnds(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Name: "shared"})

	pod := startWaitExample(c, "")

	data.AwaitWalk(100)
	awaitWaiting(c, pod, "0770 0:100")
	data.WantUnfinished()
	data.SpeedUp()
	data.AwaitTree(data.Finished(100, "hello 0644 1000:100")...)
}

func TestWaitSeesTheChangeOfAnotherCephFSClient(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Name: "shared", Store: harness.CephFS, Annotations: switchedOff()})
	pod := startWaitExample(c, "")
	awaitWaiting(c, pod, "0750 0:0")

	data.Seed("/ 2770 0:100")

	data.AwaitTree("/ 2770 0:100", "hello 0644 1000:100")
}

func TestWaitOnASubPathWidensNoScope(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Name: "shared", Tree: []string{"/ 0755 0:0", "ann 0755 0:0", "ann/notes 0644 0:0", "bob/ 0755 0:0"}})

	startWaitExample(c, "ann")

	data.AwaitTree("/ 0755 0:0", "ann 2775 0:100", "ann/notes 0664 0:100", "ann/hello 0644 1000:100", "bob 0755 0:0")
}

// startWaitExample applies deploy/examples/wait.yaml where the restricted standard is enforced.
func startWaitExample(c *harness.Cluster, subPath string) *harness.Pod {
	c.Kubectl("label", "namespace", c.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	c.Eventually("the standard to be enforced", func() error {
		_, err := c.TryKubectl("run", "unrestricted", "--image", harness.Image, "--dry-run=server")
		return harness.Unless(err != nil && strings.Contains(err.Error(), "violates PodSecurity"), "an unrestricted pod gets %v", err)
	})

	example, err := os.ReadFile(filepath.Join(c.Checkout, "deploy", "examples", "wait.yaml"))
	c.Must(err)
	var pod corev1.Pod
	c.Must(yaml.UnmarshalStrict(example, &pod))
	pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = "node1", new(int64(1))
	pod.Spec.Containers[0].Image = harness.Image // None can be pulled.
	pod.Spec.InitContainers[0].VolumeMounts[0].SubPath, pod.Spec.Containers[0].VolumeMounts[0].SubPath = subPath, subPath
	example, err = yaml.Marshal(pod)
	c.Must(err)
	c.Apply(string(example))
	return c.Pods("")[0]
}

// awaitWaiting waits until the init container says what it waits for, and what it sees.
func awaitWaiting(c *harness.Cluster, pod *harness.Pod, attributes string) {
	c.Eventually("wait to see "+attributes, func() error {
		said, err := c.TryKubectl("logs", pod.Name, "-c", "wait-for-volume")
		return harness.Unless(strings.Contains(said, "Waiting for") && strings.Contains(said, "/shared") && strings.Contains(said, attributes), "it says %q (%v)", said, err)
	})
	phase := pod.Get().Status.Phase
	c.Must(harness.Unless(phase == corev1.PodPending, "the pod is %s already", phase))
}
