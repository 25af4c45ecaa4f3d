//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The tops are finished all along, so only the record knows that work is left.
func TestRescanThatLosesItsPodOrFailsIsFinishedOnAnotherNode(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.FaultFS()
	slow, broken := rootPodsSlowVolume(c), c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{"/ " + finishedTop}, Annotations: pinned()})
	broken.Fill("", 200)
	c.Must(server.Set(faultfs.Faults{Failures: []faultfs.Failure{{Name: "f42", Errno: syscall.EIO}}}))
	first := startAlwaysAsRoot(c, "node1", slow.Volume, broken)
	slow.AwaitWalk(100)
	broken.AwaitRecord("to say Failed", func(s record.Status) bool { return s.State == policy.Failed && !harness.IsReady(s) })

	first.Delete()

	broken.AwaitRecord("to lose the Warning with its pod", func(s record.Status) bool { return s.State == policy.Fixing })
	slow.SpeedUp()
	c.Must(server.Set(faultfs.Faults{}))
	for _, v := range []*harness.Volume{slow.Volume, broken} {
		awaitUnfinished(t, v, record.CauseStale)
		c.Must(harness.Unless(len(entriesLeftWrong(v)) > 0, "nothing is left to do in %s", v.Claim))
	}
	second := c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, ChangePolicy: onRootMismatch, Mounts: harness.MountAll(slow.Volume, broken)})
	wantReadyAndWhole(t, slow.Volume)
	wantReadyAndWhole(t, broken)
	wantWritable(t, second, broken)
}

func waitOnASubPathHoldsUntilItIsDoneThoughTheRootsPassHasReachedIt(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Name: "shared"})
	root := mountOn(c, "node2", data.Volume)
	data.AwaitWalk(100)

	app := startWaitExample(c, "d")

	awaitWaiting(c, app, "0775 0:100")
	awaitStandingBy(c, app, "node2")
	data.AwaitWalkers("node2")
	root.Delete()
	data.AwaitWalkers("node1")
	awaitWaiting(c, app, "0775 0:100")

	data.SpeedUp()
	data.AwaitStat("d/hello", "0644 1000:100")
	if wrong := entriesLeftWrong(data.Volume); len(wrong) != 1 {
		t.Errorf("wait returned while more than the pod's own file was unlike the rest: %q", wrong)
	}
	data.AwaitSubPathRecord("d", "to be Ready", harness.IsReady)
	awaitUnfinished(t, data.Volume, record.CauseFirstPass)
	wantTopUnfinished(t, data.Volume)
}

// Passes that each began anew would meet more entries a second time than the volume has.
func TestShortPodsFinishASlowVolumeWithoutGoingOverItAgain(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	const files, shortPods = 2000, 3
	c := harness.New(t)
	server := c.FaultFS()
	data := c.Volume(harness.VolumeSpec{FaultFS: server})
	data.Fill("", files)

	for i := range shortPods {
		c.Must(errors.Join(server.Set(faultfs.Faults{Latency: 50 * time.Millisecond}), server.ResetStats()))
		pod := mountOn(c, fmt.Sprint("node", i%2+1), data)
		c.Eventually("another part of the pass", func() error {
			stats, err := server.Stats()
			return errors.Join(err, harness.Unless(stats.Calls[faultfs.Chown] >= files/(shortPods+2), "the calls are %v", stats.Calls))
		})
		c.Must(server.Set(faultfs.Faults{Latency: 300 * time.Millisecond})) // So that it gets little further, however late the pod goes.
		pod.Delete()
		awaitUnfinished(t, data, record.CauseFirstPass)
	}
	wantTopUnfinished(t, data)
	c.Must(server.Set(faultfs.Faults{}))
	mountOn(c, "node3", data)

	wantReadyAndWhole(t, data)
	data.AwaitPasses(shortPods + 1)
	passes, again := strings.Join(logged(c, data, "A pass ended"), "\n"), 0
	for _, match := range regexp.MustCompile(`(\d+) already right`).FindAllStringSubmatch(passes, -1) {
		count, err := strconv.Atoi(match[1])
		c.Must(err)
		again += count
	}
	if t.Logf("%d of %d entries were met again", again, files); again > files {
		t.Errorf("the passes did not resume:\n%s", passes)
	}
}

func TestPassAmongOverlappingPodsMovesToTheYoungest(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	var pods []*harness.Pod
	for range 4 {
		pod := mountOn(c, "node1", data.Volume)
		pod.AwaitState(data.Volume, policy.Fixing)
		data.AwaitWalk(100)
		pods = append(pods, pod)
	}
	youngest := pods[3]

	pods[0].Delete()
	agent := youngest.Node.Agent().Process()
	c.Eventually("the pass to go through the youngest pod's mount", func() error {
		held := fmt.Sprint(agent.Descriptors())
		return harness.Unless(strings.Contains(held, youngest.MountPoint(data.Volume)+"/d"), "the agent holds %s", held)
	})
	pods[1].StartDelete()
	pods[2].Delete()
	pods[1].Delete()

	data.SpeedUp()
	wantReadyAndWhole(t, data.Volume)
	data.AwaitPasses(2)
}

func TestFilesRenamedFromTheTopDuringAFirstPassAllGetTheGroup(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Tree: []string{"out/ 0755 0:0"}})
	writer := startBeforePass(c, harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: `umask 007; i=0
		until [ -g /data ]; do
			if touch /data/.tmp && mv /data/.tmp /data/out/$i; then i=$((i + 1)); fi
			sleep 0.02
		done`})
	c.Eventually("files that are made in mid-pass", func() error {
		made, err := os.ReadDir(filepath.Join(data.Dir, "out"))
		return errors.Join(err, harness.Unless(len(made) >= 4, "there are %d", len(made)))
	})
	data.WantUnfinished()

	data.SpeedUp()

	writer.AwaitSuccess()
	data.AwaitReady()
	if wrong := slices.DeleteFunc(entriesLeftWrong(data.Volume), func(line string) bool { return strings.HasSuffix(line, " 0660 1000:100") }); len(wrong) > 0 {
		t.Errorf("a teammate cannot use %q", wrong)
	}
}

// Without runAsGroup the pod is in group 0, so its files look like old ones that are meant for that group.
func TestWhatAPodWithOnlyARunAsUserCreatesInMidPassIsItsTeams(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Name: "data", Tree: []string{"d/old 0664 1000:0"}})
	mounts := harness.MountAll(data.Volume)
	writer := startBeforePass(c, harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: mounts, Edit: harness.NoRunAsGroup})
	teammate := c.Start(harness.PodSpec{Node: "node1", User: 1001, FSGroup: 100, Mounts: mounts})
	data.AwaitStat("d/d/d", "0775 0:100")

	writer.Can("umask 002; cd /data; touch notes d/notes; mkdir d/run; touch d/run/log")
	if got := data.Stat("d/notes"); got != "0664 1000:0" {
		t.Fatalf("the new file is %s, so this shows nothing", got)
	}
	data.SpeedUp()
	data.AwaitStat("/", finishedTop)
	data.AwaitPasses(1)

	teammate.AwaitSuccess()
	teammate.Can("cd /data; for file in notes d/notes d/run/log; do echo more >>$file; done; touch d/run/new")
	teammate.Cannot("echo more >>/data/d/old")
}

func TestPinThatIsRemovedInMidPassStrandsNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}, Annotations: map[string]string{policy.AnnotationGroup: "200"}})
	pod := c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: harness.MountAll(data.Volume)})
	data.AwaitWalk(200)
	data.AwaitStat("notes", "0664 0:200")

	data.AnnotateClaim(policy.AnnotationGroup, "")

	c.Eventually("the pinned pass to stop", func() error { return harness.Unless(len(data.Passes()) > 0, "it has not") })
	data.SpeedUp()
	settled := data.AwaitRecord("to be Ready, or to warn", func(s record.Status) bool { return harness.IsReady(s) || s.State.NeedsSomeone() })
	if !harness.IsReady(settled) {
		_, err := c.Paste(commandIn(t, data.AwaitRemedy("Pin group 100")))
		c.Must(err)
	}
	wantReadyAndWhole(t, data.Volume)
	pod.AwaitSuccess()
	_, err := pod.Exec(fmt.Sprintf("cd /%s; echo more >>notes; touch new d/new", data.Claim))
	c.Must(err)
}

// The drivers are csi-driver-nfs with mountPermissions, and Longhorn.
func TestDriversResetOfTheTopCostsNoWalk(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	tree := []string{"notes 0644 0:0"}
	volumes := c.Volumes(
		harness.VolumeSpec{Name: "nfs", Tree: tree, Habits: harness.Habits{MountPermissions: "0750"}},
		harness.VolumeSpec{Name: "longhorn", Tree: tree, Habits: harness.Habits{AttachPermissions: "0777"}})
	nfs, longhorn := volumes[0], volumes[1]
	first := mountOn(c, "node1", volumes...)
	reopenings := map[*harness.Volume]int{}
	for _, v := range volumes {
		v.AwaitReady()
	}
	first.Delete()
	for _, v := range volumes {
		c.Eventually(v.Claim+" to leave its node", func() error {
			return harness.Unless(!strings.Contains(first.Node.MountTable(), v.Handle), "it is staged")
		})
		v.Seed("witness " + walkWitness)
		reopenings[v] = len(logged(c, v, reopenedMessage))
	}
	awaitReopened := func(v *harness.Volume, top string) {
		t.Helper()
		c.Eventually("the top of "+v.Claim+" to be reopened", func() error {
			return harness.Unless(len(logged(c, v, reopenedMessage)) > reopenings[v], "it is %s, and the log says nothing", v.Stat("/"))
		})
		v.AwaitStat("/", top)
		reopenings[v] = len(logged(c, v, reopenedMessage))
	}

	second := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: harness.MountAll(volumes...)})
	awaitReopened(nfs, finishedTop)
	awaitReopened(longhorn, "2777 0:100")
	second.Can("touch /nfs/new /longhorn/new")

	t.Log("A pod without a group closes the top for the one that runs, on another node")
	c.Start(harness.PodSpec{Node: "node3", Mounts: harness.MountAll(nfs), Edit: harness.NeverStart})
	awaitReopened(nfs, finishedTop)
	_, err := second.Exec("rm /nfs/new; touch /nfs/new")
	c.Must(err)

	for _, v := range volumes {
		v.AwaitRecord("to have no pass pending", func(s record.Status) bool { return !s.IsPending() && s.TopResetBy == "" })
		v.WantTree("/ "+v.Stat("/"), "notes 0664 0:100", "witness "+walkWitness, "new 0644 1000:100")
	}
}
