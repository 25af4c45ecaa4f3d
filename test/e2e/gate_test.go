//go:build linux && e2e

package e2e

import (
	"regexp"
	"slices"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// noAgentLabel keeps the DaemonSet off a node.
const noAgentLabel = "no-agent"

func avoidNoAgentLabel(ds *appsv1.DaemonSet) {
	ds.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: noAgentLabel, Operator: corev1.NodeSelectorOpDoesNotExist}},
		}}},
	}}
}

func TestGate(t *testing.T) {
	c := harness.New(t)
	c.Install(harness.Install{Edit: avoidNoAgentLabel})
	wantGateState(c, c.Node("node1"), control.GateConnected)

	// The last two disturb a node each, and the others share node1.
	t.Run("with the API", func(t *testing.T) {
		t.Run("holds a Job and nothing else", gateHoldsAJobAndNothingElse)
		t.Run("new subPaths", newSubPathsAreWritableFromTheFirstInstruction)
		t.Run("volume hangs", gateOpensWhenTheVolumeHangs)
		t.Run("containerd restarts", gateHoldsAgainAfterContainerdRestarts)
		t.Run("agent is killed", gateOpensWhenTheAgentIsKilled)
	})
	t.Run("API is down", gateOpensWhenTheAPIIsDown)
}

func gateHoldsAJobAndNothingElse(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Tree: []string{"input 0644 0:0"}})
	job := c.StartJob(harness.PodSpec{
		Name: "train", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")},
		Script: "find /data ! -group 100 -o ! -perm -060; echo done >>/data/input",
	})
	awaitTurnedBack(c, job)

	for _, bystander := range []*harness.Pod{
		c.Start(harness.PodSpec{Name: "no-volume"}),
		c.Start(harness.PodSpec{Name: "reader", FSGroup: 100, Mounts: []harness.Mount{{Volume: data.Volume, Path: "/data", ReadOnly: true}}}),
		c.Start(harness.PodSpec{Name: "like-the-agent", Exit: true, Edit: likeTheAgent(job.Node.Agent().Pod())}),
	} {
		bystander.AwaitSuccess()
	}
	progress := regexp.MustCompile(data.Claim + ` is not ready: .*group 100: checked \d+ files`)
	c.Eventually("kubectl describe to show the progress", func() error {
		description := c.Kubectl("describe", "pod", job.Name)
		return harness.Unless(progress.MatchString(description), "it shows:\n%s", description)
	})
	data.WantUnfinished()

	data.SpeedUp()
	if wrong := job.AwaitSuccess(); wrong != "" {
		t.Errorf("the Job started with wrong entries:\n%s", wrong)
	}
	// Kubelet tries again at any change of an annotation, and by itself only after 11 to 15 s.
	c.Eventually("the release", func() error {
		annotations := job.Get().Annotations
		return harness.Unless(annotations[cluster.ReleasedAnnotation] != "", "the pod has the annotations %v", annotations)
	})
	job.WantNoWarning()
	c.Kubectl("wait", "job/train", "--for=condition=Complete", "--timeout", harness.Patience.String())
	if pods, restarts := c.Pods("job-name=train"), job.Get().Status.ContainerStatuses[0].RestartCount; len(pods) != 1 || restarts != 0 {
		t.Errorf("the Job took %d pods and %d restarts", len(pods), restarts)
	}
}

// likeTheAgent gives a pod the agent's image and its view of the node, and so of
// every unfinished volume. The real one never meets the gate of another.
func likeTheAgent(agent *corev1.Pod) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Volumes = slices.DeleteFunc(agent.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath == nil })
		pod.Spec.Containers[0] = corev1.Container{
			Name: "main", Image: agent.Spec.Containers[0].Image, Args: []string{"version"},
			VolumeMounts: slices.DeleteFunc(agent.Spec.Containers[0].VolumeMounts, func(m corev1.VolumeMount) bool {
				return !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
			}),
		}
	}
}

func newSubPathsAreWritableFromTheFirstInstruction(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	homes := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 0755 0:0"}})
	logIn := func(name string, group int64) *harness.Pod {
		return c.Start(harness.PodSpec{FSGroup: group, Mounts: []harness.Mount{homes.SubPathAt(name, "/home")}, Script: ">/home/hello"})
	}

	for _, pod := range []*harness.Pod{logIn("a", 10000), logIn("b", 20000)} {
		pod.AwaitSuccess()
	}

	homes.WantTree("/ 0755 0:0", "a 2775 0:10000", "a/hello 0644 1000:10000", "b 2775 0:20000", "b/hello 0644 1000:20000")
}

func gateOpensWhenTheVolumeHangs(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data, pod := startHeldPod(c, "node1")

	// Only changes hang, and below the top: the runtime itself looks at each mount, gate or no gate.
	data.AwaitWalk(100)
	c.Must(data.FS.HoldAfter(0))

	pod.AwaitSuccess()
	pod.AwaitEvent("Stalled")
	data.WantUnfinished()
}

func gateHoldsAgainAfterContainerdRestarts(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	node := c.Node("node2")
	agent := node.Agent().PID()
	data, held := startHeldPod(c, node.Name)

	start := node.Stop(harness.Containerd)
	awaitGateConnected(c, node, false)
	start()

	awaitGateConnected(c, node, true)
	data.SpeedUp()
	held.AwaitSuccess()
	startHeldPod(c, node.Name)
	if now := node.Agent().PID(); now != agent {
		t.Errorf("the agent was process %d, and is now %d", agent, now)
	}
}

func gateOpensWhenTheAgentIsKilled(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data, pod := startHeldPod(c, "node3")

	pod.Node.Agent().Signal(syscall.SIGKILL)
	c.Kubectl("label", "node", pod.Node.Name, noAgentLabel+"=")
	t.Cleanup(func() { c.Kubectl("label", "node", pod.Node.Name, noAgentLabel+"-") })

	pod.AwaitSuccess()
	data.WantUnfinished()
}

func gateOpensWhenTheAPIIsDown(t *testing.T) {
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	pod := c.Start(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: "echo started"})
	awaitTurnedBack(c, pod)

	c.StopAPIServer()

	c.Eventually("the pod to start", func() error { return harness.Unless(pod.Logs() == "started\n", "it has not") })
	data.WantUnfinished()
}

// startHeldPod returns a pod that the gate has turned back, and would hold for minutes.
func startHeldPod(c *harness.Cluster, node string) (harness.SlowVolume, *harness.Pod) {
	data := c.SlowVolume(harness.VolumeSpec{})
	pod := c.Start(harness.PodSpec{Node: node, FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	awaitTurnedBack(c, pod)
	return data, pod
}
