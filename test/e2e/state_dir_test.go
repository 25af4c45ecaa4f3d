//go:build linux && e2e

package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestJournalsOnANodeThatFails(t *testing.T) {
	harness.Long(t)
	harness.New(t).UseBareAgents()
	tellSideBySide(t,
		story{"ReadOnlyStateDiskStopsPassesOverData", readOnlyStateDiskStopsPassesOverData},
		story{"FullStateDiskStopsAPassUntilThereIsRoom", fullStateDiskStopsAPassUntilThereIsRoom},
		story{"KilledUndoIsNotReadyAndResumes", killedUndoIsNotReadyAndResumes},
	)
}

func mountStateDisk(t *testing.T, c *harness.Cluster, node harness.Node, options string) string {
	const disk = "/run/state-disk"
	_, err := node.Exec(fmt.Sprintf("mkdir %[1]s; mount -t tmpfs -o %[2]s tmpfs %[1]s", disk, options))
	c.Must(err)
	t.Cleanup(func() {
		_, err := node.Exec(fmt.Sprintf("umount --lazy %[1]s; rmdir %[1]s", disk))
		c.Must(err)
	})
	return disk
}

// wantStoppedBeforeAnyChange mounts a volume with data, and wants a Warning that names the cause.
func wantStoppedBeforeAnyChange(t *testing.T, c *harness.Cluster, node harness.Node, cause string) (*harness.Volume, *harness.Pod) {
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"notes 0644 0:0"}})
	before := data.ChangeTimes()

	pod := mountOn(c, node.Name, data)

	warning := c.AwaitEvent("of the pass that stopped", func() harness.Events { return pod.Events().Warnings().Reason("Failed") })
	wantText(t, "the Warning", warning.Message, "journal cannot be written", cause, "state directory on node "+node.Name)
	if !maps.Equal(data.ChangeTimes(), before) {
		t.Errorf("the volume was changed without a journal: %q", data.Tree())
	}
	return data, pod
}

func readOnlyStateDiskStopsPassesOverData(t *testing.T, c *harness.Cluster, node harness.Node) {
	disk := mountStateDisk(t, c, node, "ro")
	agent := node.StartAgent("", "--state-dir", disk)
	agent.AwaitReady()

	data, _ := wantStoppedBeforeAnyChange(t, c, node, "read-only file system")

	wantNewPodServed(c, node.Name)
	if n := strings.Count(agent.Logs(), "Cannot make the control socket"); n != 1 {
		t.Errorf("%d Warnings about the socket, want 1", n)
	}

	t.Log("An admin chooses to go without undo")
	agent.Kill()
	node.StartAgent("journalMaxSize: 0", "--state-dir", disk)
	awaitWholeTree(t, data)
	if got := data.AwaitHistory(node.Name)[0].Journal.Location; got != history.None {
		t.Errorf("the pass's journal has the location %s", got)
	}
}

func fullStateDiskStopsAPassUntilThereIsRoom(t *testing.T, c *harness.Cluster, node harness.Node) {
	disk := mountStateDisk(t, c, node, "size=16k")
	_, err := node.Exec("head -c 16384 /dev/zero >" + disk + "/ballast")
	c.Must(err)
	node.StartAgent("", "--state-dir", disk)

	data, pod := wantStoppedBeforeAnyChange(t, c, node, "no space left")

	_, err = node.Exec("rm " + disk + "/ballast")
	c.Must(err)
	pod.AwaitEvent("Fixed")
	awaitWholeTree(t, data)
}

func killedUndoIsNotReadyAndResumes(t *testing.T, c *harness.Cluster, node harness.Node) {
	first := node.StartAgent("")
	data := c.SlowVolume(harness.VolumeSpec{})
	original := data.Tree()
	data.SpeedUp()
	mountOn(c, node.Name, data.Volume).AwaitEvent("Fixed")
	c.Must(data.FS.Set(faultfs.Faults{Latency: 100 * time.Millisecond}))
	ended := make(chan error, 1)
	go func() {
		_, err := node.Exec(fmt.Sprintf("%s/nodeagent undo %s/%s", c.State, c.Namespace, data.Claim))
		ended <- err
	}()
	data.AwaitStat("/", "0770 0:100") // An undo takes the top's setgid first.

	first.Kill()

	if err := <-ended; err == nil {
		t.Error("the undo that was killed exited with status 0")
	}
	status, err := data.Record()
	c.Must(err)
	if ready := meta.FindStatusCondition(status.Conditions, record.Ready); harness.IsReady(status) || ready.Reason != record.ReasonUndoIncomplete {
		t.Errorf("after the kill, Ready is %+v", ready)
	}

	data.SpeedUp()
	node.StartAgent("")
	data.AwaitRecord("to be undone", func(s record.Status) bool { return s.Undone && harness.IsReady(s) })
	data.WantTree(original...)
}
