//go:build linux && (e2e || soak)

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// These count all that an agent does, or disturb its node.
func TestAgentWithANodeToItself(t *testing.T) {
	harness.Long(t)
	tellSideBySide(t,
		story{"IdleAndRestartedAgentWritesNothing", idleAndRestartedAgentWritesNothing},
		story{"TwentyHungVolumesHoldUpNoOther", twentyHungVolumesHoldUpNoOther},
		story{"PodsLeaveNothingBehind", podsLeaveNothingBehind(10)},
		story{"StoppedCephMDSStallsOnlyItsVolume", stoppedCephMDSStallsOnlyItsVolume},
		story{"VolumeCostsAFewRequests", volumeCostsAFewRequests},
		story{"WalkOutlivesKubeletAndContainerd", walkOutlivesKubeletAndContainerd},
	)
}

func walkOutlivesKubeletAndContainerd(t *testing.T, c *harness.Cluster, node harness.Node) {
	data := c.SlowVolume(harness.VolumeSpec{})
	startBeforePass(c, harness.PodSpec{Node: node.Name, FSGroup: 100, Mounts: harness.MountAll(data.Volume)})
	data.AwaitWalk(100)
	before := node.Agent().PID()

	node.Restart(harness.Containerd)
	node.Restart(harness.Kubelet)

	wantNewPodServed(c, node.Name)
	data.WantUnfinished()
	data.SpeedUp()
	awaitWholeTree(t, data.Volume)
	data.AwaitWalkers()
	if after := node.Agent().PID(); after != before {
		t.Error("the agent was restarted too")
	}
}

func TestRollingUpdateHandsAWalkToTheNextAgent(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	pod := mountOn(c, "node1", data.Volume)
	data.AwaitWalk(100)
	before := pod.Node.Agent().Pod().UID

	c.Kubectl("--namespace", harness.AgentNamespace, "rollout", "restart", "daemonset/rwx-fsgroup")
	c.Kubectl("--namespace", harness.AgentNamespace, "rollout", "status", "daemonset/rwx-fsgroup")

	if pod.Node.Agent().Pod().UID == before {
		t.Fatal("the agent was not replaced")
	}
	data.WantUnfinished()
	data.SpeedUp()
	awaitWholeTree(t, data.Volume)
	pod.AwaitEvent("Fixed")
	data.AwaitWalkers()
	if warnings := pod.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("an update is no reason to warn: %v", warnings)
	}
}

func TestWalksOutliveARestartOfTheAPIServer(t *testing.T) {
	harness.Long(t)
	walksOutliveTheAPIServer(t, 0)
}

func walksOutliveTheAPIServer(t *testing.T, atLeast time.Duration) {
	c := harness.New(t)
	quick, slow := c.SlowVolume(harness.VolumeSpec{}), c.SlowVolume(harness.VolumeSpec{})
	pod := mountOn(c, "node1", quick.Volume, slow.Volume)
	quick.AwaitWalk(100)
	slow.AwaitWalk(100)
	agent := pod.Node.Agent()
	before := agent.PID()
	agent.Pod() // So that its address is known while the API server is away.

	start, stopped := c.StopAPIServer(), time.Now()
	quick.SpeedUp() // This pass ends with nobody to tell, and no way to give its Lease back.
	wantProbesAnswer(c, agent)
	for time.Since(stopped) < atLeast {
		time.Sleep(5 * time.Second)
		wantProbesAnswer(c, agent)
	}
	if atLeast > 0 && agent.Metrics()["passes_running"] > 0 {
		t.Error("a pass goes on, long after its Lease has lapsed")
	}
	slow.WantUnfinished()
	start()

	slow.SpeedUp()
	for _, v := range []harness.SlowVolume{quick, slow} {
		awaitWholeTree(t, v.Volume)
		v.AwaitReady()
		pod.AwaitEventAbout("Fixed", v.Volume)
		v.AwaitWalkers()
	}
	for _, node := range c.Nodes() { // Which also leaves no node asleep in its back-off for the next test.
		wantNewPodServed(c, node.Name)
	}
	if agent.PID() != before {
		t.Error("the agent was restarted")
	}
}

func busyAPIServerIsGivenTime(t *testing.T, c *harness.Cluster, node harness.Node) {
	api := c.BusyAPI()
	data := c.Volume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}})
	agent := node.StartAgent("", "--kubeconfig", api.Kubeconfig)
	agent.AwaitReady()
	api.Busy.Store(true)
	began := time.Now()

	pod := mountOn(c, node.Name, data)

	c.Eventually("the agent to be rejected again and again", func() error {
		return harness.Unless(api.Rejected.Load() >= 5, "it was %d times", api.Rejected.Load())
	})
	// The claim's look-up, and at most the four requests that an agent starts with.
	if rejected, seconds := api.Rejected.Load(), int64(time.Since(began)/time.Second); rejected > 5*(1+seconds) {
		t.Errorf("the agent does not heed Retry-After: %d requests in %d s", rejected, seconds)
	}
	agent.AwaitReady()
	data.WantTree("/ 0750 0:0", "notes 0644 0:0")

	api.Busy.Store(false)
	awaitWholeTree(t, data)
	pod.AwaitEvent("Fixed")
}

func TestEachMissingRightIsNamed(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}})
	missing := []struct { // In the order in which the agent needs them.
		rule  string
		allow func()
	}{
		{"list persistentvolumes:", c.DenyAgents("", "persistentvolumes", "list")},
		{"list persistentvolumeclaims:", c.DenyAgents("", "persistentvolumeclaims", "list")},
		{"create leases in namespace", c.DenyAgents("coordination.k8s.io", "leases", "create")},
		{"list pods", c.DenyAgents("", "pods", "list")},
		{"create volumeownershippasses", c.DenyAgents("rwx-fsgroup.github.io", "volumeownershippasses", "create")},
	}

	pod := mountOn(c, "node1", data)

	c.AwaitEvent("that names a rule", func() harness.Events { return pod.Events().Reason("Failed").Containing("RBAC rule to") })
	c.DenyAgents("", "events", "create")
	for _, right := range missing {
		c.Eventually("the status to name the rule to "+right.rule, func() error {
			scopes, err := pod.Scopes()
			named := len(scopes) == 1 && scopes[0].State == policy.Failed && strings.Contains(scopes[0].Cause, "RBAC rule to "+right.rule)
			return errors.Join(err, harness.Unless(named, "it says %+v", scopes))
		})
		data.WantTree("/ 0750 0:0", "notes 0644 0:0")
		right.allow()
	}

	awaitWholeTree(t, data)
	c.Eventually("the log to name the rule for Events", func() error {
		return harness.Unless(strings.Contains(pod.Node.Agent().Logs(), "RBAC rule to create events"), "it does not")
	})
}
