//go:build linux && soak

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// settling keeps the last Events, and the probe that follows each pass, out of a measurement.
const settling = 3 * time.Second

// The budgets on a node with 110 pods. The manifest's request of memory covers the first.
const (
	maxIdleMiB        = 40
	maxIdleMillicores = 2
	// maxMountToWritable is for the 99th percentile.
	maxMountToWritable = 15 * time.Millisecond
)

// BenchmarkAgentOnFullNode fills a node with 110 pods, each with a shared volume of its own.
func BenchmarkAgentOnFullNode(b *testing.B) {
	const pods = 110
	c := harness.New(b)
	node := c.Node("node1")
	agent := node.Agent()
	agent.Restart(unix.SIGTERM)
	footprints := []string{footprintRow(b, agent, "No pods", 0)}

	volumes := c.Volumes(make([]harness.VolumeSpec, pods)...)
	for batch := range slices.Chunk(volumes, 10) {
		var started []*harness.Pod
		for _, v := range batch {
			started = append(started, c.Start(harness.PodSpec{FSGroup: 100, Mounts: harness.MountAll(v), Edit: func(pod *corev1.Pod) {
				pod.Spec.AutomountServiceAccountToken = nil // As most pods have it: one more mount.
			}}))
		}
		for _, pod := range started {
			pod.AwaitSuccess()
		}
	}
	awaitScopeCount(c, agent, policy.UpToDate, pods)
	footprints = append(footprints, footprintRow(b, agent, "110 pods, idle", time.Minute))
	printTable("Node | Resident MiB | Anonymous | Program | Heap in use | Stacks | Goroutines | Threads | Millicores", footprints...)
	// Its pod has yet to start, as at any real mount, so the agent has looked its claim up already.
	probe := c.Volume(harness.VolumeSpec{})
	prober := mountOn(c, node.Name, probe)
	awaitScopeCount(c, agent, policy.UpToDate, pods+1)
	times := remountTimes(c, prober, probe, 500)
	printTable("From the mount to a writable empty volume | Median | p99 | Slowest", "500 mounts among 110 pods | "+percentiles(times))
	if slow := p99(times); slow > maxMountToWritable {
		b.Errorf("from the mount to a writable volume takes %s at p99, over the budget of %s", millis(slow), millis(maxMountToWritable))
	}
}

// footprintRow gives the agent's memory, after measuring its CPU for that long.
// It fails the benchmark if either is over its budget.
func footprintRow(b *testing.B, agent *harness.Agent, name string, idle time.Duration) string {
	process, millicores := agent.Process(), "not measured"
	if idle > 0 {
		time.Sleep(settling)
		before := process.CPU()
		time.Sleep(idle)
		used := 1000 * float64(process.CPU()-before) / float64(idle)
		if used > maxIdleMillicores {
			b.Errorf("%s: %.2f millicores, over the budget of %d", name, used, maxIdleMillicores)
		}
		millicores = fmt.Sprintf("%.2f", used)
	}
	metrics := agent.Metrics() // First, since a scrape takes memory too.
	resident, anonymous := float64(process.Status("VmRSS"))/1024, float64(process.Status("RssAnon"))/1024
	if resident > maxIdleMiB {
		b.Errorf("%s: %.1f MiB resident, over the budget of %d", name, resident, maxIdleMiB)
	}
	return fmt.Sprintf("%s | %.1f | %.1f | %.1f | %.1f | %.1f | %.0f | %d | %s", name, resident, anonymous, resident-anonymous,
		metrics["go_memstats_heap_inuse_bytes"]/(1<<20), metrics["go_memstats_stack_inuse_bytes"]/(1<<20),
		metrics["go_goroutines"], process.Status("Threads"), millicores)
}

// remountTimes takes the driver's place, and mounts the pod's volume again and
// again. Each time runs from before the call that mounts until inotify has told
// of the chmod, so it rests on no clock of the agent's.
func remountTimes(c *harness.Cluster, pod *harness.Pod, v *harness.Volume, count int) (times []time.Duration) {
	const pause = 10 * time.Millisecond
	changes, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	c.Must(err)
	defer unix.Close(changes)
	_, err = unix.InotifyAddWatch(changes, v.Dir, unix.IN_ATTRIB)
	c.Must(err)
	agent, point := pod.Node.Agent(), pod.MountPoint(v)
	scopes := int(agent.Metrics()[`scopes{state="UpToDate"}`])
	for range count {
		awaitScopeCount(c, agent, policy.UpToDate, scopes)
		c.Eventually("the unmount", func() error {
			return pod.Node.Process().InMounts(func() error { return unix.Unmount(point, 0) })
		})
		awaitScopeCount(c, agent, policy.UpToDate, scopes-1)
		v.Seed("/ 0750 0:0")
		time.Sleep(pause)
		pod.Node.Inside(func() error {
			began := time.Now()
			err := bindMount(v.Dir, point)
			for stat := new(unix.Stat_t); err == nil && stat.Mode&0o2770 != 0o2770; {
				_, err = unix.Read(changes, make([]byte, 4096))
				err = errors.Join(err, unix.Stat(v.Dir, stat))
			}
			times = append(times, time.Since(began))
			return err
		})
	}
	return times
}
