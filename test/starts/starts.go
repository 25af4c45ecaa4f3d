//go:build linux

// Package starts holds scenarios in which a container must find its volume ready, for the
// tests of each storage to share. None sets an annotation, and no script tries twice.
package starts

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

const (
	group       = 100
	finishedTop = "/ 2770 0:100"
	// longestWait is for a pass, or a script, over a tree of any size.
	longestWait = 30 * time.Minute
)

// Site is where a scenario plays.
type Site struct {
	*harness.Cluster
	T *testing.T
	// NewVolume provisions a volume dynamically.
	NewVolume func(tree ...string) *harness.Volume
	// NodeNames take the pods in turn.
	NodeNames []string

	pods int
}

// pod returns the spec of the next pod, which has the fsGroup and works in the volume under umask 022.
func (s *Site) pod(v *harness.Volume, user int64, script string) harness.PodSpec {
	s.pods++
	return harness.PodSpec{
		Node: s.NodeNames[s.pods%len(s.NodeNames)], User: user, FSGroup: group,
		Mounts: []harness.Mount{v.At("/data")}, Script: "umask 022; cd /data\n" + script,
	}
}

// runRootJob is for a restore or a migration, which has no fsGroup.
func (s *Site) runRootJob(v *harness.Volume, script string) {
	s.T.Helper()
	spec := s.pod(v, 0, script)
	spec.FSGroup, spec.Edit = 0, harness.AsRoot
	s.RunJob(spec)
}

// JobOnExistingData has a Job append to each of root's files, in an order that no pass follows.
func (s *Site) JobOnExistingData(files int) {
	data := s.NewVolume()
	data.Fill("", files)

	const primeStride = 7919
	job := s.StartJob(s.pod(data, 1000, fmt.Sprintf(`i=0
		while [ $i -lt %[1]d ]; do
			i=$((i + 1)); n=$((i * %[2]d %% %[1]d)); dir=$((10000 + n / 100)); file=$((100 + n %% 100))
			echo row >>d${dir#1}/f${file#1}
		done`, files, primeStride)))

	s.EventuallyWithin(longestWait, "the Job to end", func() error {
		phase := job.Get().Status.Phase
		return harness.Unless(phase == corev1.PodSucceeded || phase == corev1.PodFailed, "it is %s", phase)
	})
	job.AwaitSuccess()
	job.WantNoWarning()
	if empty := data.Shell("find . -type f -empty"); empty != "" {
		s.T.Errorf("the Job did not append to:\n%s", empty)
	}
}

// SuccessiveJobs runs the tasks of a pipeline, each as another user. A task writes to all that the earlier ones made.
func (s *Site) SuccessiveJobs(jobs int, period time.Duration) {
	workspace := s.NewVolume()
	for i := range jobs {
		began := time.Now()
		s.RunJob(s.pod(workspace, int64(1001+i), fmt.Sprintf(`for task in $(seq %[1]d); do
				echo more >>task$task/log; : >task$task/from%[2]d
			done
			mkdir task%[2]d; echo first >task%[2]d/log`, i, i+1))).WantNoWarning()
		if i < jobs-1 {
			time.Sleep(time.Until(began.Add(period)))
		}
	}
}

const writeToApps = ": >apps/plugin; echo more >>apps/settings"

const addApps = "umask 022; mkdir /data/apps; echo old >/data/apps/settings"

// AfterRootInitContainer has one add a directory: to a new volume, and to one with data.
func (s *Site) AfterRootInitContainer() {
	volumes := []*harness.Volume{s.NewVolume(), s.NewVolume(finishedTop, "config 0664 0:100")}
	spec := s.pod(volumes[0], 1000, writeToApps+"; cd /used; "+writeToApps)
	spec.Mounts = append(spec.Mounts, volumes[1].At("/used"))
	spec.Edit = func(pod *corev1.Pod) {
		pod.Spec.InitContainers = []corev1.Container{{
			Name: "restore", Image: harness.Image, Command: []string{"sh", "-ec", addApps + "; cp -r /data/apps /used/"},
			VolumeMounts:    pod.Spec.Containers[0].VolumeMounts,
			SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0))},
		}}
	}

	pod := s.Run(spec)

	for _, v := range volumes {
		pod.AwaitEventAbout("Fixed", v)
	}
	pod.WantNoWarning()
}

// AfterRootJob has one add a directory to a finished volume.
func (s *Site) AfterRootJob() {
	data := s.NewVolume(finishedTop, "config 0664 0:100")
	s.runRootJob(data, addApps)

	pod := s.Run(s.pod(data, 1000, writeToApps))

	pod.AwaitEvent("Fixed")
	pod.WantNoWarning()
}

const (
	// deepDir lies below every other entry of its volume, so a check comes to it last.
	deepDir = "deep/a/b/c"
	// eachDeepFile is followed by a command, and by the end of the loop.
	eachDeepFile = "for i in $(seq 500); do file=" + deepDir + "/restored$i; "
	addDeepFiles = eachDeepFile + ": >$file; done"
	// The files are only opened, since CephFS is slow to write 500 of them.
	writeToDeepFiles = eachDeepFile + ": >>$file; done"
)

// DeepFilesInASmallTree has a root Job add 500 files deep in a tree of 400 directories.
func (s *Site) DeepFilesInASmallTree() {
	data := s.NewVolume(finishedTop)
	data.Shell("umask 002; mkdir -p project{1..20}/run{1..19} " + deepDir)
	s.runRootJob(data, addDeepFiles)

	s.RunJob(s.pod(data, 1000, writeToDeepFiles)).WantNoWarning()
}
