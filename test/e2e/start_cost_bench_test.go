//go:build linux && soak

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// stampFile is what a pod's first instruction writes to. It exists already, so the top's ctime stays.
const stampFile = "stamp"

// timeFirstInstruction runs a pod, and takes the time from the file.
func timeFirstInstruction(c *harness.Cluster, v *harness.Volume) (pod *harness.Pod, created, wrote time.Time) {
	created = time.Now()
	pod = c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{v.At("/data")}, Script: "echo now >>/data/" + stampFile})
	info, err := os.Stat(filepath.Join(v.Dir, stampFile))
	c.Must(err)
	return pod, created, info.ModTime()
}

// BenchmarkStartOnAVolumeThatIsRight takes the gate's answer to the runtime for what the agent adds, since nothing else waits for it.
func BenchmarkStartOnAVolumeThatIsRight(b *testing.B) {
	c := harness.New(b)
	clock := installTimedGate(b, c, c.Node("node1"))
	newVolume := func(driver string, files int) *harness.Volume {
		spec := withLatency(c)
		spec.Driver, spec.Tree = driver, []string{"/ " + finishedTop, stampFile + " 0664 0:100"}
		v := c.Volume(spec)
		v.FillFinished("data", files)
		// As on most days, the last pass tells the volume's size, and no background rescan is due.
		now := time.Now().UTC()
		putRecord(c, v, fmt.Sprintf(`{completed: {group: 100, at: %q},
  lastPass: {node: node1, group: 100, started: %[2]q, ended: %[2]q, result: fixed, changed: 0, alreadyRight: %[3]d, left: 0, failed: 0}}`,
			now.Format(metav1.RFC3339Micro), now.Format(time.RFC3339), files))
		return v
	}
	var rows []string
	measure := func(way string, v *harness.Volume, starts int, mostAdded time.Duration) {
		var whole, added []time.Duration
		held := 0
		for range starts {
			clock.take()
			pod, created, wrote := timeFirstInstruction(c, v)
			whole, added = append(whole, wrote.Sub(created)), append(added, slices.Max(clock.take()))
			if pod.WasHeld() {
				held++
			}
			pod.Delete()
		}
		rows = append(rows, fmt.Sprintf("%s | %d | %.2f s | %s | %s | %d", way, starts, median(whole).Seconds(), millis(median(added)), millis(slices.Max(added)), held))
		if mostAdded > 0 && (median(added) > mostAdded || held > 0) {
			b.Errorf("%s: want at most %s added, and no container turned back", way, mostAdded)
		}
	}

	const starts = 11
	measure("The agent, 1 file", newVolume(harness.DefaultDriver, 0), starts, 20*time.Millisecond)
	measure("The agent, 1,000 files", newVolume(harness.DefaultDriver, 1000), starts, 20*time.Millisecond)
	measure("`fsGroupPolicy: File`, 1,000 files", newVolume(harness.FileDriver, 1000), 1, 0)
	measure("The agent, 1,000,000 files", newVolume(harness.DefaultDriver, 1_000_000), starts, 160*time.Millisecond)

	fmt.Printf("\nOn a volume that is right, at %s a call:\n", networkLatency)
	printTable("Way | Starts | From creating the pod to its first instruction | The gate's answer, median | Longest | Turned back", rows...)
}

// BenchmarkStartAfterAPass times from a pass's last change, which is the top's, to the first instruction of the pod that it held.
func BenchmarkStartAfterAPass(b *testing.B) {
	const starts, shortPass = 7, 2 * time.Second
	c := harness.New(b)
	var rows []string
	measure := func(files int) {
		var passes, releases, waits []time.Duration
		for range starts {
			server := c.FaultFS()
			data := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{stampFile + " 0644 0:0"}})
			data.Fill("data", files)
			c.Must(server.Set(faultfs.Faults{Latency: networkLatency}))
			pod, _, wrote := timeFirstInstruction(c, data)
			ended := data.ChangeTimes()["/"]
			passes, waits = append(passes, data.AwaitPasses(1)[0].Took), append(waits, wrote.Sub(ended))
			// A pod that kubelet's own retry has started has no annotation.
			if released, err := time.Parse(time.RFC3339Nano, pod.Get().Annotations[cluster.ReleasedAnnotation]); err == nil {
				releases = append(releases, released.Sub(ended))
			}
			pod.Delete()
		}
		// Kubelet goes over a pod at most once in a second or so, which a release soon after the first try must wait out.
		limit := 250 * time.Millisecond
		if median(passes) < shortPass {
			limit = time.Second
		}
		rows = append(rows, fmt.Sprintf("%d | %.1f s | %s | %s | %s | %s", files, median(passes).Seconds(), millis(median(releases)), millis(median(waits)), millis(slices.Max(waits)), limit))
		if median(waits) > limit {
			b.Errorf("%d files: want a median of at most %s", files, limit)
		}
	}

	measure(2_000)
	measure(15_000)

	fmt.Printf("\nFrom the end of a pass to the first instruction, in %d starts at %s a call:\n", starts, networkLatency)
	printTable("Files | The pass | Until the release | Median | Longest | Budget for the median", rows...)
}
