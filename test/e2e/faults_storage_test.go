//go:build linux && (e2e || soak)

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// A driver cannot mount a broken storage, so the volumes are switched on once they are mounted and broken.
func TestHungAndStaleVolumesLeaveTheHealthyOneServed(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	hungFS, staleFS := c.FaultFS(), c.FaultFS()
	hung := c.Volume(harness.VolumeSpec{FaultFS: hungFS, Annotations: switchedOff(), Tree: []string{"notes 0644 0:0"}})
	stale := c.Volume(harness.VolumeSpec{FaultFS: staleFS, Annotations: switchedOff(), Tree: []string{"notes 0644 0:0"}})
	healthy := c.SlowVolume(harness.VolumeSpec{})
	sufferer := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: harness.MountAll(hung, stale)})

	c.Must(errors.Join(hungFS.Hang(), staleFS.Set(faultfs.Faults{Failures: []faultfs.Failure{{Errno: syscall.ESTALE}}})))
	hung.AnnotateClaim(policy.AnnotationEnabled, "")
	stale.AnnotateClaim(policy.AnnotationEnabled, "")
	c.Must(hungFS.WaitHeld(t.Context()))

	deleteInMidWalk(t, c, healthy, "node3")
	if told := sufferer.AwaitEvent("Stalled").Message; !strings.Contains(told, hung.Claim) {
		t.Errorf("Stalled is about another volume: %s", told)
	}
	if told := sufferer.AwaitEvent("Failed").Message; !strings.Contains(told, stale.Claim) || !strings.Contains(told, "stale") {
		t.Errorf("Failed does not name the volume and the cause: %s", told)
	}
	wantProbesAnswer(c, sufferer.Node.Agent())

	c.Must(errors.Join(hungFS.Resume(), staleFS.Set(faultfs.Faults{})))
	awaitWholeTree(t, hung)
	awaitWholeTree(t, stale)
}

// deleteInMidWalk has a pod take its time to end, as most do, so that the order
// does not hang on the machine's load: the agent lets go, then kubelet unmounts.
func deleteInMidWalk(t *testing.T, c *harness.Cluster, v harness.SlowVolume, node string) {
	t.Helper()
	pod := startBeforePass(c, harness.PodSpec{Node: node, FSGroup: 100, Mounts: harness.MountAll(v.Volume), Exit: true,
		Script: "echo started; until [ -e /dev/shm/end ]; do sleep 0.2; done",
		Edit:   func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(600)) },
	})
	end := func() {
		_, _ = pod.Exec("touch /dev/shm/end") // The container may end before kubectl does.
	}
	defer func() {
		if t.Failed() {
			end()
		}
	}()
	v.AwaitWalk(100)

	pod.StartDelete()
	v.AwaitWalkers()
	agent := pod.Node.Agent().Process()
	c.Eventually("the agent to let go", func() error {
		held := fmt.Sprint(agent.Descriptors())
		return harness.Unless(!strings.Contains(held, string(pod.UID)), "it holds %s", held)
	})
	end()
	pod.Delete()

	v.WantUnfinished()
	if busy := pod.BusyUnmounts(); busy > 0 {
		t.Errorf("%d unmounts found the volume busy", busy)
	}
}

func TestPodThatCompletesInMidWalkIsUnmounted(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})

	pod := startBeforePass(c, harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Exit: true,
		Script: "until [ -w /data/d ]; do sleep 0.2; done"})
	pod.AwaitSuccess()

	c.Eventually("the unmount", func() error { return harness.Unless(!pod.Mounted(), "the volume is mounted") })
	data.WantUnfinished()
	if told := pod.AwaitEvent("Failed").Message; !strings.Contains(told, "unfinished") {
		t.Errorf("the Warning does not say that the tree is unfinished: %s", told)
	}
	data.SpeedUp()
	mountOn(c, "node3", data.Volume)
	awaitWholeTree(t, data.Volume)
}

func TestStorageThatBreaksInMidWalkIsFinishedOnceMended(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	breakages := []struct {
		faultfs.Failure
		state policy.State
	}{
		{faultfs.Failure{Name: "f?2", Errno: syscall.EIO}, policy.Failed},
		{faultfs.Failure{Name: "d000?", Errno: syscall.ESTALE}, policy.Failed},
		{faultfs.Failure{Ops: faultfs.Writes(), Errno: syscall.ENOSPC}, policy.Failed},
		{faultfs.Failure{Ops: faultfs.Writes(), Errno: syscall.EROFS}, policy.Refused},
	}
	var servers []*faultfs.FS
	var volumes []*harness.Volume
	for range breakages {
		fs := c.FaultFS()
		v := c.Volume(harness.VolumeSpec{FaultFS: fs})
		v.Fill("", 300)
		c.Must(fs.HoldAfter(40))
		servers, volumes = append(servers, fs), append(volumes, v)
	}
	pod := mountOn(c, "node3", volumes...)

	for i, breakage := range breakages {
		fs := servers[i]
		c.Must(errors.Join(fs.WaitHeld(t.Context()), fs.Set(faultfs.Faults{Failures: []faultfs.Failure{breakage.Failure}}), fs.Resume()))
	}

	for i, breakage := range breakages {
		c.AwaitEvent(fmt.Sprint(breakage.state, " that names ", breakage.Errno), func() harness.Events {
			return pod.Events().Reason(string(breakage.state)).About(volumes[i]).Containing(breakage.Errno.Error())
		})
		wantTopUnfinished(t, volumes[i])
		c.Must(servers[i].Set(faultfs.Faults{}))
	}
	for _, v := range volumes {
		awaitWholeTree(t, v)
		v.AwaitWalkers()
	}
}

func TestImmutableFileIsNamedAndHoldsNothingBack(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"ledger 0644 0:0", "notes 0644 0:0"}})
	chattr := func(change string) {
		if out, err := exec.CommandContext(context.WithoutCancel(t.Context()), "chattr", change, filepath.Join(data.Dir, "ledger")).CombinedOutput(); err != nil {
			t.Fatalf("chattr %s: %v: %s", change, err, out)
		}
	}
	chattr("+i")
	defer chattr("-i")

	pod := mountOn(c, "node3", data)

	if told := pod.AwaitEvent("Partial").Message; !strings.Contains(told, "ledger") {
		t.Errorf("the Warning does not name the file: %s", told)
	}
	data.WantTree("/ "+finishedTop, "ledger 0644 0:0", "notes 0664 0:100")
}

// Twenty is more than the walks that a node makes at once.
func twentyHungVolumesHoldUpNoOther(t *testing.T, c *harness.Cluster, node harness.Node) {
	const count, mostCallsOfAPass = 20, 64
	agent, server := node.Agent(), c.FaultFS()
	volumes := volumesOnOneServer(c, server, count, 200)
	threadsBefore := agent.Process().Status("Threads")
	c.Must(server.HoldAfter(300)) // Too few changes for any one volume.
	mountOn(c, node.Name, volumes...)
	hungCalls := func() int {
		stats, err := server.Stats()
		c.Must(err)
		return stats.Held
	}
	awaitScopeCount(c, agent, policy.Stalled, count)
	atFirst := hungCalls()

	newcomer := c.Volume(harness.VolumeSpec{})
	newcomer.Fill("", 100)
	mountOn(c, node.Name, newcomer)
	awaitWholeTree(t, newcomer)
	wantNewPodServed(c, node.Name)
	wantProbesAnswer(c, agent)
	for _, v := range volumes {
		v.AwaitWalkers() // Other nodes may try.
		wantTopUnfinished(t, v)
	}
	calls, threads := hungCalls(), agent.Process().Status("Threads")
	if calls != atFirst || calls > count*mostCallsOfAPass || threads > threadsBefore+count*mostCallsOfAPass {
		t.Errorf("calls that hang went from %d to %d, and threads from %d to %d", atFirst, calls, threadsBefore, threads)
	}

	c.Must(server.Resume())
	for _, v := range volumes {
		awaitWholeTree(t, v)
	}
}

func stoppedCephMDSStallsOnlyItsVolume(t *testing.T, c *harness.Cluster, node harness.Node) {
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Annotations: switchedOff()})
	data.Fill("", 50)
	pod := mountOn(c, node.Name, data)

	resume := c.Pause(harness.CephMDS)
	data.AnnotateClaim(policy.AnnotationEnabled, "")

	wantNewPodServed(c, node.Name)
	pod.AwaitEvent("Stalled")
	wantProbesAnswer(c, node.Agent())
	resume()
	awaitWholeTree(t, data)
}
