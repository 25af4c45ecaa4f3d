//go:build linux

package starts

import (
	"fmt"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// JustOverACheck is the fewest files for a tree that a start's check does not read to its end.
const JustOverACheck = 10_100

// largeVolume returns one that is right, once the background rescan that its first pod causes is on record.
// That pod may be held for its check, since nothing tells yet that the volume is large.
func (s *Site) largeVolume(files int) *harness.Volume {
	s.T.Helper()
	data := s.NewVolume(finishedTop)
	data.FillFinished("bulk", files)
	data.Shell("umask 002; mkdir -p " + deepDir)
	began := time.Now()
	first := s.Run(s.pod(data, 1000, ": >>bulk/d0000/f00"))
	s.awaitRescan(data, began)
	first.Delete()
	return data
}

func (s *Site) awaitRescan(v *harness.Volume, since time.Time) {
	s.T.Helper()
	s.EventuallyWithin(longestWait, "a background rescan", func() error {
		status, err := v.Record()
		if err != nil {
			return err
		}
		return harness.Unless(status.CompletedAt().After(since) && status.InProgress == nil, "the record is %+v", status)
	})
}

// ageLastPass makes the next background rescan due, however long the last one took.
func (s *Site) ageLastPass(v *harness.Volume) {
	s.T.Helper()
	s.Kubectl("patch", "vown", v.Claim, "--type=merge", "-p",
		fmt.Sprintf(`{"status": {"completed": {"at": %[1]q}, "notBefore": {"automatic": %[1]q}}}`, "2001-01-01T00:00:00.000000Z"))
	v.AwaitRecord("to be aged", func(status record.Status) bool { return status.CompletedAt().Year() == 2001 })
}

func (s *Site) wantNotHeld(pod *harness.Pod) {
	s.T.Helper()
	if pod.WasHeldForAPass() {
		s.T.Errorf("%s was held for a pass, though a check could find nothing for it", pod.Name)
	}
}

// DeepFilesInALargeTree has a root Job add 500 files where no check reads.
func (s *Site) DeepFilesInALargeTree(files int) {
	data := s.largeVolume(files)
	s.runRootJob(data, addDeepFiles)

	s.T.Log("Soon after a whole pass, a start brings no other")
	s.Run(s.pod(data, 1000, "test ! -w "+deepDir+"/restored1")).Delete()

	s.T.Log("Later it does")
	s.ageLastPass(data)
	began := time.Now()
	pod := s.Run(s.pod(data, 1000, ""))
	s.awaitRescan(data, began)
	s.RunJob(s.pod(data, 1000, writeToDeepFiles))
	s.wantNotHeld(pod)
	data.AwaitPasses(2)
}

// TeammatesFilesInALargeTree has a teammate add two files at the top and one where no check reads. Then pods start, one in each period.
func (s *Site) TeammatesFilesInALargeTree(files, pods int, period time.Duration) {
	data := s.largeVolume(files)
	stopWatch := data.WatchReady()
	s.RunJob(s.pod(data, 1001, fmt.Sprintf(": >notes; : >plan; : >%s/result", deepDir)))

	const writeAtTheTop = "echo more >>notes; echo more >>plan"
	s.RunJob(s.pod(data, 1000, writeAtTheTop))

	s.T.Log("The pods that start during a background rescan do not wait for it")
	s.ageLastPass(data)
	aged := time.Now()
	for i := range pods {
		began := time.Now()
		s.wantNotHeld(s.Run(s.pod(data, 1000, writeAtTheTop)))
		if i < pods-1 {
			time.Sleep(time.Until(began.Add(period)))
		}
	}
	s.awaitRescan(data, aged)
	s.RunJob(s.pod(data, 1000, "echo more >>"+deepDir+"/result"))

	if notReady := stopWatch(); len(notReady) > 0 {
		s.T.Errorf("the record was not Ready %d times, first as %+v", len(notReady), notReady[0])
	}
	if warnings := s.Events().Warnings(); len(warnings) > 0 {
		s.T.Errorf("got Warnings: %s", warnings)
	}
}
