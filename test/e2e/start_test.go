//go:build linux && e2e

package e2e

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/starts"
)

func TestFirstInstruction(t *testing.T) {
	t.Parallel()
	playSideBySide(t,
		startScenario{"JobOnExistingData", onCephFS, func(s *starts.Site) { s.JobOnExistingData(500) }},
		startScenario{"SuccessiveJobs", onCephFS, func(s *starts.Site) { s.SuccessiveJobs(4, 0) }},
		startScenario{"AfterRootInitContainer", onCephFS, (*starts.Site).AfterRootInitContainer},
		startScenario{"AfterRootJob", onCephFS, (*starts.Site).AfterRootJob},
		startScenario{"DeepFilesInASmallTree", onCephFS, (*starts.Site).DeepFilesInASmallTree},
	)
}

// CephFS is slow to fill, so its large trees are left to the soak tests.
func TestFirstInstructionInLargeTrees(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	playSideBySide(t,
		startScenario{"DeepFilesInALargeTree", withLatency, func(s *starts.Site) { s.DeepFilesInALargeTree(starts.JustOverACheck) }},
		startScenario{"TeammatesFilesInALargeTree", withLatency, func(s *starts.Site) { s.TeammatesFilesInALargeTree(starts.JustOverACheck, 2, 0) }},
	)
}

func TestImagesUserDecidesOnAPassWhereThePodNamesNone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"/ 0755 0:0", "notes 0644 0:0"}})
	run := func(image, script string) *harness.Pod {
		return c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: script, Edit: func(pod *corev1.Pod) {
			pod.Spec.SecurityContext.RunAsUser, pod.Spec.SecurityContext.RunAsGroup = nil, nil
			pod.Spec.Containers[0].Image = image
		}})
	}
	before := data.ChangeTimes()

	root := run(harness.Image, "test $(id -u) = 0")

	root.AwaitState(data, policy.RunsAsRoot)
	if !maps.Equal(before, data.ChangeTimes()) {
		t.Errorf("the volume was changed for root: %q", data.Tree())
	}
	root.Delete()

	nonRoot := c.LoadNonRootImage()
	run(nonRoot, "echo more >>/data/notes; test $(id -u) = 1000").AwaitEvent("Fixed")
	data.WantTree("/ 2775 0:100", "notes 0664 0:100")

	t.Log("The same holds for what is added later")
	data.Seed("later 0644 0:0")
	run(harness.Image, "").AwaitState(data, policy.UpToDate)
	if got := data.Stat("later"); got != "0644 0:0" {
		t.Errorf("the file was changed for root, to %s", got)
	}
	run(nonRoot, "echo more >>/data/later")
}

// It runs alone, since a check that is slowed down holds the pod, and the release is a write.
func TestStartOnASmallVolumeThatIsRightWritesNothing(t *testing.T) {
	const files = 100
	c := harness.New(t)
	server := c.FaultFS()
	data := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{"/ " + finishedTop}})
	data.FillFinished("", files)
	began := time.Now()

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Script: ": >>/data/d0000/f99"})

	pod.AwaitState(data, policy.UpToDate)
	c.Eventually("the check to read each file", func() error {
		stats, err := server.Stats()
		c.Must(err)
		return harness.Unless(stats.Calls[faultfs.Readdir] > 0 && stats.Total() > files, "the calls are %v", stats.Calls)
	})
	if pod.WasHeld() {
		t.Error("the pod was held")
	}
	if events := append(pod.Events(), pod.Node.Events().Containing(data.PV)...); len(events) > 0 {
		t.Errorf("got Events: %s", events)
	}
	pod.Delete()
	if stats, err := server.Stats(); err != nil || stats.Changes() > 0 {
		t.Errorf("the volume was changed: %v (%v)", stats.Calls, err)
	}
	for _, request := range c.Requests(began) {
		if request.IsWrite() && request.ObjectRef.Namespace == c.Namespace {
			t.Errorf("the agent wrote: %s", request)
		}
	}
	data.AwaitHistory()
}
