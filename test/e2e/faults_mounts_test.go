//go:build linux && (e2e || soak)

package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The kernel loses no signal, so the test does: while the agent is stopped, it
// takes them from the agent's own descriptors.
func mountsAreFoundThoughEverySignalIsLost(_ *testing.T, c *harness.Cluster, node harness.Node) {
	volumes := c.Volumes(harness.VolumeSpec{}, harness.VolumeSpec{})
	remounted, unseen := volumes[0], volumes[1]
	agent := node.StartAgent("")
	first := mountOn(c, node.Name, remounted)
	first.AwaitEvent("Fixed")

	thaw := freezeOutsideVolumes(c, agent.Process)
	mountOn(c, node.Name, unseen)
	// The kernel hands out the lowest free ID, so as a rule the table reads as before.
	remounted.Seed("/ 0750 0:0")
	node.Inside(func() error {
		return errors.Join(unix.Unmount(first.MountPoint(remounted), 0), bindMount(remounted.Dir, first.MountPoint(remounted)))
	})
	swallowMountSignal(c, agent.Process)
	thaw()

	unseen.AwaitStat("/", finishedTop)
	remounted.AwaitStat("/", finishedTop)
}

// freezeOutsideVolumes stops the agent at a moment when it keeps no mount busy.
func freezeOutsideVolumes(c *harness.Cluster, agent harness.Process) (thaw func()) {
	c.Eventually("the agent to be stopped outside the volumes", func() error {
		thaw = agent.Freeze()
		for _, target := range agent.Descriptors() {
			if strings.HasPrefix(target, harness.PodsDir) {
				thaw()
				return errors.New("it is looking at " + target)
			}
		}
		return nil
	})
	return thaw
}

// The first poll after a change gets the signal, and no later one does.
func swallowMountSignal(c *harness.Cluster, agent harness.Process) {
	var tables []unix.PollFd
	for descriptor, target := range agent.Descriptors() {
		if strings.HasSuffix(target, "/mountinfo") {
			tables = append(tables, unix.PollFd{Fd: int32(agent.Borrow(descriptor)), Events: unix.POLLPRI})
		}
	}
	c.EventuallyWithin(10*time.Second, "the signal of a new mount", func() error {
		signals, err := unix.Poll(tables, 0)
		return errors.Join(err, harness.Unless(signals > 0, "there is none"))
	})
}

// Two pods' mounts are made anew in the other order, so that they trade IDs, and
// show new directories: as when a driver restarts, and mounts a restored share.
func replacedMountsGetTheirOwnPodsGroups(_ *testing.T, c *harness.Cluster, node harness.Node) {
	volumes := c.Volumes(make([]harness.VolumeSpec, 4)...)
	ann, bob, annRestored, bobRestored := volumes[0], volumes[1], volumes[2], volumes[3]
	agent := node.StartAgent("")
	annPoint := mountOn(c, node.Name, ann).MountPoint(ann)
	bobPoint := c.Start(harness.PodSpec{Node: node.Name, FSGroup: 200, Mounts: harness.MountAll(bob), Edit: harness.NeverStart}).MountPoint(bob)
	agent.AwaitReady()
	awaitScopeCount(c, agent, policy.UpToDate, 2)

	thaw := freezeOutsideVolumes(c, agent.Process)
	node.Inside(func() error {
		return errors.Join(unix.Unmount(annPoint, 0), unix.Unmount(bobPoint, 0),
			bindMount(bobRestored.Dir, bobPoint), bindMount(annRestored.Dir, annPoint))
	})
	thaw()

	annRestored.AwaitTree("/ 2770 0:100")
	bobRestored.AwaitTree("/ 2770 0:200")
	ann.WantTree("/ 2770 0:100")
	bob.WantTree("/ 2770 0:200")
}

func latePodsDirectoryIsWaitedFor(_ *testing.T, c *harness.Cluster, node harness.Node) {
	late := "/run/" + c.Namespace
	data := c.Volume(harness.VolumeSpec{})
	mountOn(c, node.Name, data)
	agent := node.StartAgent("", "--pods-dir", late)
	agent.AwaitLog("--pods-dir " + late + ": ")
	data.WantTree("/ 0750 0:0")

	node.Inside(func() error { return os.Symlink(harness.PodsDir, late) })

	agent.AwaitReady()
	data.AwaitTree("/ " + finishedTop)
}
