//go:build linux && soak

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/starts"
)

// It takes an hour, unless PERIOD shortens the minute between two pods.
func TestSoakFirstInstruction(t *testing.T) {
	period, err := time.ParseDuration(cmp.Or(os.Getenv("PERIOD"), "1m"))
	if err != nil {
		t.Fatal(err)
	}
	playSideBySide(t,
		startScenario{"SuccessiveJobs", onCephFS, func(s *starts.Site) { s.SuccessiveJobs(60, period) }},
		startScenario{"JobOnExistingData", withLatency, func(s *starts.Site) { s.JobOnExistingData(20_000) }},
		startScenario{"DeepFilesInALargeTree", withLatency, func(s *starts.Site) { s.DeepFilesInALargeTree(200_000) }},
		startScenario{"TeammatesFilesInALargeTree", withLatency, func(s *starts.Site) { s.TeammatesFilesInALargeTree(1_000_000, 10, period) }},
	)
}

// The test bed's CephFS keeps everything in memory, so its trees are only just large.
func TestSoakLargeTreesOnCephFS(t *testing.T) {
	playSideBySide(t,
		startScenario{"DeepFiles", onCephFS, func(s *starts.Site) { s.DeepFilesInALargeTree(starts.JustOverACheck) }},
		startScenario{"TeammatesFiles", onCephFS, func(s *starts.Site) { s.TeammatesFilesInALargeTree(starts.JustOverACheck, 2, 0) }},
	)
}

// The node's processors are kept busy by pods, and its agent by two passes that do not end.
func TestSoakHundredStartsInARowOnABusyNode(t *testing.T) {
	const count, files = 100, 100
	c := harness.New(t)
	for range 2 {
		c.Run(harness.PodSpec{Script: "while :; do :; done &"})
		busy := c.SlowVolume(harness.VolumeSpec{})
		busy.Fill("bulk", 50_000)
		mountOn(c, "node1", busy.Volume)
		busy.AwaitWalk(100)
	}
	used := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ " + finishedTop}})
	homes := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 0755 0:0"}})
	// Each prepares a mount, and returns it with a file that the pod cannot write to yet.
	kinds := []func(name string) (harness.Mount, string){
		func(string) (harness.Mount, string) {
			return c.Volume(harness.VolumeSpec{Store: harness.CephFS}).At("/data"), "new"
		},
		func(string) (harness.Mount, string) {
			restored := c.Volume(harness.VolumeSpec{Store: harness.CephFS})
			restored.Fill("", files)
			return restored.At("/data"), "d0000/f99"
		},
		func(name string) (harness.Mount, string) {
			used.Fill(name, files)
			return used.At("/data"), name + "/d0000/f99"
		},
		func(name string) (harness.Mount, string) { return homes.SubPathAt(name, "/data"), "new" },
	}

	wrote, held := 0, 0
	for i := range count {
		mount, file := kinds[i%len(kinds)](fmt.Sprint("start", i))
		pod := c.Start(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{mount}, Script: "echo row >>/data/" + file, Exit: true})
		if pod.AwaitEnd() {
			wrote++
		} else {
			t.Errorf("start %d could not write with its first instruction: %s%s", i, pod.Logs(), pod.Events())
		}
		if pod.WasHeld() {
			held++
		}
		pod.StartDelete()
	}
	t.Logf("%d of %d starts wrote, and %d were held", wrote, count, held)
}
