//go:build linux && e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestAPassThatTwoNodesMadeIsUndoneOnOne(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	original := data.Tree()
	first := mountOn(c, "node1", data.Volume)
	data.AwaitWalk(100)
	first.Delete()
	data.SpeedUp()
	event := mountOn(c, "node2", data.Volume).AwaitEvent("Fixed")

	if passes := data.AwaitHistory("node1", "node2"); !passes[1].Resumes {
		t.Errorf("the second part does not resume the first: %+v", passes[1].Outcome)
	}

	_, err := c.Paste(commandOfEvent(t, event))

	c.Must(err)
	data.WantTree(original...)
}

func TestUndoOfASubPathOrOfAllStaysUndoneUntilItIsAskedForAgain(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Name: "homes", Tree: []string{"ann 0755 7:7", "ann/notes 0644 7:7", "bob 0755 8:8", "bob/notes 0644 8:8"}})
	original := data.Tree()
	// As a GitOps tool does, which also notes the revision that it applies.
	sync := func(revision int, rescan string) {
		c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "homes", "annotations": {
			"rwx-fsgroup/enabled": "true", "rwx-fsgroup/group": "100", "rwx-fsgroup/rescan": %q, "gitops.example/revision": "%d"}}}`, rescan, revision))
	}
	startAlways := func(node string, user int64) *harness.Pod {
		return c.Start(harness.PodSpec{Node: node, User: user, FSGroup: 100, ChangePolicy: corev1.FSGroupChangeAlways, Mounts: harness.MountAll(data)})
	}
	sync(1, "a")
	walker := mountOn(c, "node3", data)
	data.AwaitRecord("to have observed the rescan", func(s record.Status) bool { return s.ObservedRescan == "a" && harness.IsReady(s) })
	undo := func(flags ...string) {
		t.Helper()
		_, err := walker.Node.Agent().Exec(append([]string{"undo", c.Namespace + "/homes"}, flags...)...)
		c.Must(err)
	}

	undo("--subpath", "ann")

	partlyUndone := []string{"/ " + finishedTop, "ann 0755 7:7", "ann/notes 0644 7:7", "bob 2775 8:100", "bob/notes 0664 8:100"}
	data.WantTree(partlyUndone...)
	t.Log("A rescan of the root leaves the subPath")
	sync(2, "a")
	data.Seed("bob/notes 0644 8:100")
	startAlways("node3", 8).AwaitEvent("Fixed") // The file is this user's, so only the rescan changes it.
	data.WantTree(partlyUndone...)

	undo()

	data.WantTree(original...)
	sync(3, "a")
	newcomer := startAlways("node1", 1000)
	newcomer.AwaitSuccess()
	newcomer.AwaitState(data, policy.Disabled)
	walker.AwaitState(data, policy.Disabled)
	data.AwaitRecord("to say that it was undone", func(s record.Status) bool { return s.State == policy.Disabled && harness.IsReady(s) })
	data.WantTree(original...)

	sync(4, "b")
	data.AwaitRecord("to have observed the new rescan", func(s record.Status) bool { return s.ObservedRescan == "b" && harness.IsReady(s) })
	wantWritable(t, newcomer, data)
}
