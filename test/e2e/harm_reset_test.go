//go:build linux && e2e

package e2e

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestDriversChmodIsCorrectedBeforeTheFirstInstruction(t *testing.T) {
	t.Parallel()
	wantStartsOnResetTopsToWrite(t, harness.New(t), 2, 3)
}

func TestDriversChmodForAPodThatClaimsNothingLocksNoWriterOut(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Name: "data", Habits: resetAtEachMount(), Tree: []string{"notes 0644 0:0"}})
	writer := c.Run(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: harness.MountAll(data)})
	c.Kubectl("wait", "--for=create", "--timeout="+harness.Patience.String(), "volumeownership/data")
	c.Kubectl("wait", "--for=condition=Ready", "--timeout="+harness.Patience.String(), "volumeownership/data")
	data.Seed("canary " + walkWitness)

	// However many resets came before, the next must not have to wait.
	var earlier []*harness.Pod
	for range 9 {
		earlier = append(earlier, mountOn(c, "node1", data))
		data.AwaitStat("/", finishedTop)
	}
	for _, pod := range earlier {
		pod.StartDelete()
	}
	for _, pod := range earlier {
		pod.Delete()
	}
	for _, visitor := range []harness.PodSpec{
		{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{{Volume: data, Path: "/data", ReadOnly: true}}},
		{Node: "node3", Mounts: harness.MountAll(data)},
		{Node: "node1", Mounts: harness.MountAll(data)},
	} {
		c.Run(visitor)
		data.AwaitStat("/", finishedTop)
		writer.Can("touch /data/new; rm /data/new")
	}
	data.WantTree("/ "+finishedTop, "notes 0664 0:100", "canary "+walkWitness)
}

// On storage this slow no correction comes before the first instruction, so the pods try again.
func driversChmodInMidPassIsCorrectedBeforeThePassEnds(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Name: "data", Habits: resetAtEachMount()})
	walker := mountOn(c, "node2", data.Volume)
	data.AwaitWalk(100)

	for _, node := range []string{"node2", "node3"} {
		c.Run(harness.PodSpec{Node: node, FSGroup: 100, Mounts: harness.MountAll(data.Volume), Script: "until touch /data/new; do sleep 0.5; done; rm /data/new"})
		data.WantUnfinished()
	}

	data.SpeedUp()
	walker.AwaitEvent("Fixed")
	data.AwaitTree(data.Finished(100)...)
}
