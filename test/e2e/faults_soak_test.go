//go:build linux && soak

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestSoakWalksOutliveFiftyKills(t *testing.T) {
	c := harness.New(t)
	c.UseBareAgents()
	walkKilledAtRandomIsFinished(50)(t, c, c.Node("node1"))
}

func TestSoakWalksOutliveTwoMinutesWithoutTheAPIServer(t *testing.T) {
	walksOutliveTheAPIServer(t, 2*time.Minute)
}

func TestSoakThousandPodsLeaveNothingBehind(t *testing.T) {
	c := harness.New(t)
	podsLeaveNothingBehind(1000)(t, c, c.Node("node1"))
}

// Half of the pods mount their new volume whole, and half a subPath of it.
func TestSoakTwoHundredStartsWriteAtOnceWithoutTheGate(t *testing.T) {
	const starts, atOnce = 200, 10
	c := harness.New(t)
	c.Install(harness.Install{Gate: harness.GateOff})
	failed := 0
	for range starts / atOnce {
		var pods []*harness.Pod
		for i, v := range c.Volumes(make([]harness.VolumeSpec, atOnce)...) {
			mount := v.At("/data")
			if i%2 == 1 {
				mount = v.SubPathAt(fmt.Sprint("runs/", i), "/data")
			}
			pods = append(pods, c.Start(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{mount}, Script: ": >/data/note", Exit: true}))
		}
		for _, pod := range pods {
			if !pod.AwaitEnd() {
				failed++
				t.Errorf("%s could not write from its first instruction: %s", pod.Name, pod.Logs())
			}
			pod.StartDelete()
		}
	}
	t.Logf("%d of %d starts failed", failed, starts)
}
