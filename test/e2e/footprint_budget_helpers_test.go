//go:build linux && (e2e || soak)

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The node's budget, as docs/internals/footprint.md states it.
const (
	maxThreads     = 800
	maxResidentMiB = 96
	// maxMovingCalls is for all walks that get answers: 128, and 2 for each of 16.
	maxMovingCalls = 160
)

// strainedNode is a node whose agent is new, and may use any number of workers.
type strainedNode struct {
	t       *testing.T
	c       *harness.Cluster
	node    harness.Node
	process harness.Process
}

func newStrainedNode(t *testing.T) strainedNode {
	c := harness.New(t)
	c.Install(harness.Install{Config: "workers: 1024\n"})
	node := c.Node("node1")
	return strainedNode{t, c, node, node.Agent().Process()}
}

// wantWithinBudget judges all of the agent's life so far, since a Go program keeps its threads.
func (n strainedNode) wantWithinBudget(when string) {
	n.t.Helper()
	if pid := n.node.Agent().PID(); pid != n.process.PID {
		n.t.Fatalf("%s: the agent has been restarted: %+v", when, n.node.Agent().Pod().Status.ContainerStatuses)
	}
	threads, peak := n.process.Status("Threads"), n.process.Status("VmHWM")/1024
	n.t.Logf("%s: %d threads, and %d MiB at the peak", when, threads, peak)
	if threads > maxThreads || peak >= maxResidentMiB {
		n.t.Fatalf("want at most %d threads, and less than %d MiB", maxThreads, maxResidentMiB)
	}
}

// slowServer is a file server that takes 150 ms for a call, and so rewards any number of workers.
type slowServer struct {
	*faultfs.FS
	volumes []*harness.Volume
}

func (n strainedNode) newSlowServer(volumes int) slowServer {
	server := n.c.FaultFS()
	return slowServer{server, volumesOnOneServer(n.c, server, volumes, 400)}
}

// walkAndHang mounts the server's volumes, and hangs it once it has that many calls in flight.
func (n strainedNode) walkAndHang(server slowServer, calls int) {
	n.c.Must(server.Set(faultfs.Faults{Latency: 150 * time.Millisecond}))
	mountOn(n.c, n.node.Name, server.volumes...)
	n.c.Eventually("the walks to reach full speed", func() error {
		stats := n.statsOf(server)
		return harness.Unless(stats.MaxInFlight >= calls && stats.Changes() >= 10*calls, "the server has seen %+v", stats)
	})
	n.c.Must(server.Hang())
}

func (n strainedNode) statsOf(server slowServer) faultfs.Stats {
	stats, err := server.Stats()
	n.c.Must(err)
	return stats
}

// resume lets a server answer again, as slowly as before, and wants the budget to hold again.
func (n strainedNode) resume(server slowServer) {
	n.t.Helper()
	awaitCalls := func() faultfs.Stats {
		n.c.Must(server.ResetStats())
		n.c.Eventually("the walks to go on", func() error {
			calls := n.statsOf(server).Total()
			return harness.Unless(calls >= 2000, "they have made %d calls", calls)
		})
		return n.statsOf(server)
	}
	n.c.Must(server.Resume())
	awaitCalls() // Each worker that hung first ends the task that it had.
	// The server also counts probes, and the last calls of a walk that has lost its place, so one peak can be higher.
	calls := min(awaitCalls().MaxInFlight, awaitCalls().MaxInFlight, awaitCalls().MaxInFlight)
	if calls > maxMovingCalls {
		n.t.Errorf("the server that has returned has %d calls in flight, want at most %d", calls, maxMovingCalls)
	}
}

// finish makes servers quick, all first since their walks wait for each other, and waits for their volumes.
func (n strainedNode) finish(servers ...slowServer) {
	for _, server := range servers {
		n.c.Must(server.Set(faultfs.Faults{}))
		n.c.Must(server.Resume())
	}
	for _, server := range servers {
		for _, v := range server.volumes {
			awaitWholeTree(n.t, v)
		}
	}
}

// newLinkedVolumes makes local volumes of the shape that costs a walk the most
// memory: large directories, whose files all have a second name. Only the rule Kubelet changes those.
func (n strainedNode) newLinkedVolumes(count, files int) []*harness.Volume {
	volumes := n.c.Volumes(make([]harness.VolumeSpec, count)...)
	var filling errgroup.Group
	for _, v := range volumes {
		v.AnnotatePV(policy.AnnotationRule, "Kubelet")
		v.Seed("files/ 0755 0:0", "links/ 0755 0:0")
		filling.Go(func() (err error) {
			for i := 0; i < files && err == nil; i++ {
				file := filepath.Join(v.Dir, "files", fmt.Sprint(i))
				if err = os.WriteFile(file, nil, 0o644); err == nil {
					err = os.Link(file, filepath.Join(v.Dir, "links", fmt.Sprint(i)))
				}
			}
			return err
		})
	}
	n.c.Must(filling.Wait())
	return volumes
}

// walk mounts healthy volumes, and waits until they are finished.
func (n strainedNode) walk(volumes []*harness.Volume) {
	mountOn(n.c, n.node.Name, volumes...)
	for _, v := range volumes {
		awaitWholeTree(n.t, v)
	}
}

// wantServedBesideHung waits until that many scopes are stalled, and then starts a pod on a new volume.
func (n strainedNode) wantServedBesideHung(stalled int) {
	n.t.Helper()
	awaitScopeCount(n.c, n.node.Agent(), policy.Stalled, stalled)
	data := n.c.Volume(harness.VolumeSpec{})
	// It has no second try: the volume must be ready before the first instruction.
	n.c.Run(harness.PodSpec{Node: n.node.Name, FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: "touch /data/note"})
	wantProbesAnswer(n.c, n.node.Agent())
}
