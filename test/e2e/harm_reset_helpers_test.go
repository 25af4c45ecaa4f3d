//go:build linux && (e2e || soak)

package e2e

import (
	"fmt"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// resetAtEachMount is csi-driver-nfs with mountPermissions.
func resetAtEachMount() harness.Habits { return harness.Habits{MountPermissions: "0750"} }

// wantStartsOnResetTopsToWrite starts pods in rounds, one for each lane, that write
// with their first instruction. Each lane has an empty volume and one with data.
// Lanes share none, since a driver's chmod for one pod denies all others for a moment.
func wantStartsOnResetTopsToWrite(t *testing.T, c *harness.Cluster, lanes, rounds int) {
	t.Helper()
	var specs []harness.VolumeSpec
	for lane := range lanes {
		store := []harness.Store{harness.Local, harness.CephFS}[lane%2]
		specs = append(specs,
			harness.VolumeSpec{Store: store, Habits: resetAtEachMount()},
			harness.VolumeSpec{Store: store, Habits: resetAtEachMount(), Tree: []string{"notes 0644 0:0"}})
	}
	volumes := c.Volumes(specs...)
	mounts := func(lane int) []harness.Mount {
		return []harness.Mount{volumes[2*lane].At("/empty"), volumes[2*lane+1].At("/data")}
	}

	// Only a walk would find the canary, which comes after the first pass.
	first := mountOn(c, "node1", volumes...)
	for lane := range lanes {
		data := volumes[2*lane+1]
		first.AwaitEventAbout("Fixed", data)
		c.Kubectl("wait", "--for=condition=Ready", "--timeout="+harness.Patience.String(), "volumeownership/"+data.Claim)
		data.Seed("canary " + walkWitness)
	}
	first.Delete()

	denied := 0
	pods := make([]*harness.Pod, lanes)
	for round := range rounds + 1 {
		for lane, pod := range pods {
			if pod != nil {
				if !pod.AwaitEnd() {
					denied++
					t.Errorf("%s on %s, in round %d: %s", pod.Name, pod.Node.Name, round, pod.Logs())
				}
				pod.StartDelete()
			}
			if round < rounds {
				pods[lane] = c.Start(harness.PodSpec{
					Node: fmt.Sprint("node", 1+(lane+round)%3), FSGroup: 100, Mounts: mounts(lane), Exit: true,
					Script: ": >/empty/first; : >/data/first; rm /empty/first /data/first",
				})
			}
		}
	}
	t.Logf("%d of %d starts could write", lanes*rounds-denied, lanes*rounds)
	for lane := range lanes {
		volumes[2*lane+1].WantTree("/ "+finishedTop, "notes 0664 0:100", "canary "+walkWitness)
	}
}
