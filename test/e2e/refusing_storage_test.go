//go:build linux && e2e

package e2e

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// As in kubernetes-csi/csi-driver-nfs#894.
func TestRootSquashIsRefusedOnceAndRetriedSlowly(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.FaultFS()
	data := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{"/ 0755 0:0", "file 0644 0:0"}})
	c.Must(server.Set(faultfs.RootSquash()))
	began := time.Now()

	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})

	var stats faultfs.Stats
	c.Eventually("two retries", func() (err error) {
		stats, err = server.Stats()
		c.Must(err)
		return harness.Unless(stats.Calls[faultfs.Chown] >= 3, "the calls are %v", stats.Calls)
	})
	// Pauses that double from a second allow no more than this; a slow machine only makes fewer.
	if tries, most := stats.Calls[faultfs.Chown], 1+math.Log2(1+time.Since(began).Seconds()); float64(tries) > most {
		t.Errorf("%d tries within %s", tries, time.Since(began))
	}
	if chmods := stats.Calls[faultfs.Chmod]; chmods > 0 {
		t.Errorf("%d chmod calls, which would open the data to the wrong group", chmods)
	}
	pod.AwaitState(data, policy.Refused)
	pod.AwaitEvent("Refused")
	data.WantTree("/ 0755 0:0", "file 0644 0:0")
	if events := pod.Events(); len(events) != 1 || len(events.Warnings().Containing("squash")) != 1 {
		t.Errorf("want one Warning that names root squash; got %s", events)
	}
}

// As in kubernetes-csi/csi-driver-smb#835.
func TestStorageThatIgnoresChangesIsNeverCalledFixed(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	var volumes []*harness.Volume
	for _, faults := range []faultfs.Faults{{IgnoreChown: true}, {IgnoreChmod: true}} {
		for _, tree := range [][]string{nil, {"file 0644 0:0"}} {
			server := c.FaultFS()
			c.Must(server.Set(faults))
			volumes = append(volumes, c.Volume(harness.VolumeSpec{FaultFS: server, Tree: tree}))
		}
	}

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: harness.MountAll(volumes...)})

	for _, v := range volumes {
		pod.AwaitState(v, policy.Refused)
		c.AwaitEvent("that names mount options", func() harness.Events {
			return pod.Events().Warnings().Reason("Refused").About(v).Containing("mount options")
		})
	}
	if fixed := pod.Events().Reason("Fixed"); len(fixed) > 0 {
		t.Errorf("reported as fixed: %s", fixed)
	}
}

func TestEachGroupHearsThatTheStorageRefuses(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.FaultFS()
	data := c.Volume(harness.VolumeSpec{FaultFS: server})
	c.Must(server.Set(faultfs.RootSquash()))

	first := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	second := c.Run(harness.PodSpec{Node: "node2", FSGroup: 200, Mounts: []harness.Mount{data.At("/data")}})

	for group, pod := range map[string]*harness.Pod{"group 100": first, "group 200": second} {
		pod.AwaitEvent("Refused")
		wantText(t, "what to set on the server", fmt.Sprint(pod.AwaitState(data, policy.Refused).OtherRemedies), group)
	}
}
