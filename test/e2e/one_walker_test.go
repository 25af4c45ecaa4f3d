//go:build linux && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestTwentyPodsOnThreeNodesCauseOneWalk(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})

	var pods []*harness.Pod
	for i := range 20 {
		pods = append(pods, c.Start(harness.PodSpec{Node: fmt.Sprint("node", i%3+1), FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}}))
	}
	onEachNode := pods[:3]
	data.AwaitWalk(100)
	for _, pod := range onEachNode {
		pod.AwaitState(data.Volume, policy.Fixing)
	}
	data.SpeedUp()
	for _, pod := range pods {
		pod.AwaitSuccess()
	}
	for _, pod := range onEachNode {
		pod.AwaitState(data.Volume, policy.UpToDate)
	}

	data.WantTree(data.Finished(100)...)
	data.AwaitWalkers()
	data.AwaitPasses(1)
	stats, err := data.FS.Stats()
	c.Must(err)
	if got, entries := stats.Calls[faultfs.Chown], len(data.Tree()); got != entries {
		t.Errorf("the storage got %d chown calls for %d entries", got, entries)
	}
}

func TestAnotherNodeCarriesOnWhenTheWalkersPodEnds(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	first := c.Start(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	data.AwaitWalk(100)
	second := c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	awaitStandingBy(c, second, "node1")

	first.Delete()

	data.AwaitWalkers("node2")
	data.WantUnfinished()
	data.SpeedUp()
	second.AwaitEvent("Fixed")
	data.WantTree(data.Finished(100)...)
	data.AwaitWalkers()
}

func TestAnotherNodeCarriesOnWhenTheWalkerDies(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	shared, lonely := c.SlowVolume(harness.VolumeSpec{}), c.SlowVolume(harness.VolumeSpec{Static: true})
	lonely.AnnotatePV(policy.AnnotationEnabled, "true")
	doomed := c.Start(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{shared.At("/shared"), lonely.At("/lonely")}})
	shared.AwaitWalkers("node3")
	survivor := c.Start(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: []harness.Mount{shared.At("/shared")}})
	shared.AwaitWalk(100)
	lonely.AwaitWalk(100)
	awaitStandingBy(c, survivor, "node3")

	doomed.Node.PowerOff()
	shared.WantUnfinished()
	shared.SpeedUp()

	// No other node wants this volume, so its Lease stays until the PV goes.
	lonely.AwaitWalkers("node3")
	c.Kubectl("delete", "pod", doomed.Name, "--force", "--grace-period=0")
	c.Kubectl("delete", "pvc/"+lonely.Claim, "pv/"+lonely.PV, "--wait=false")
	lonely.AwaitWalkers()

	survivor.AwaitEvent("Fixed")
	shared.WantTree(shared.Finished(100)...)
	shared.AwaitWalkers()
}

// awaitStandingBy waits until the pod's agent says that it leaves the pass to the walker.
func awaitStandingBy(c *harness.Cluster, pod *harness.Pod, walker string) {
	c.Eventually(pod.Node.Name+" to wait for "+walker, func() error {
		scopes, err := pod.Scopes()
		if err != nil {
			return err
		}
		return harness.Unless(len(scopes) == 1 && scopes[0].State == policy.Fixing && strings.Contains(scopes[0].Cause, walker), "its scopes are %+v", scopes)
	})
}

// As in kubernetes-sigs/azurelustre-csi-driver#227.
func TestWalkStopsWhenTheDriverTurnsToFile(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	driver := c.AddDriver(harness.DriverSpec{})
	data := c.SlowVolume(harness.VolumeSpec{Driver: driver})
	pod := startBeforePass(c, harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	data.AwaitWalk(100)

	c.SetPolicy(driver, "File")

	pod.AwaitState(data.Volume, policy.LeftToKubelet)
	c.AwaitEvent("that the tree is unfinished", func() harness.Events { return pod.Events().Warnings().Containing("unfinished") })
	data.AwaitWalkers()
	data.SpeedUp()
	data.WantNoMorePasses(1)
	data.WantUnfinished()
}
