//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// As in adampetrovic/home-ops#3289.
func TestBackupPodTakesNoFileFromTheApplication(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	tree := []string{"/ 0777 0:0", "settings.php 0640 0:33", "index.php 0644 0:0"}
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "running", Tree: append([]string{"licence 0640 0:0"}, tree...)},
		harness.VolumeSpec{Name: "stopped", Tree: tree})
	running, stopped := volumes[0], volumes[1]
	application := a.starts(harness.PodSpec{Node: "node1", User: 33, Edit: harness.InGroups(0)}, running)

	backup := a.Start(harness.PodSpec{Node: "node2", User: 568, FSGroup: 568, Mounts: harness.MountAll(volumes...), Edit: harness.NeverStart})

	fixed := backup.AwaitEventAbout("Fixed", running)
	a.sees(fixed.Message, "2 skipped")
	running.AwaitLeft("closed", "settings.php", "licence")
	stopped.AwaitTree("/ 2777 0:568", "settings.php 0640 0:33", "index.php 0664 0:568")
	application.Can("cd /running; cat settings.php index.php licence; touch upload")
	a.starts(harness.PodSpec{Node: "node3", User: 33, Exit: true, Script: "cd /stopped; cat settings.php index.php; touch upload"}, stopped)
}

// standoff is a volume that a reader on node1 reaches through group 0, and a
// newcomer on node2 that has been warned of it.
type standoff struct {
	admin
	data             *harness.Volume
	reader, newcomer *harness.Pod
	warning          corev1.Event
}

const (
	readModel  = "cat /data/model"
	writeModel = "touch /data/new; echo more >>/data/model"
)

func newStandoff(t *testing.T) standoff {
	t.Helper()
	t.Parallel()
	s := standoff{admin: newAdmin(t)}
	s.data = s.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"/ 0750 0:0", "model 0644 0:0"}})
	s.reader = s.startsReader("reader")
	s.newcomer = s.starts(harness.PodSpec{Node: "node2", User: 2000, FSGroup: 65533}, s.data)
	s.warning = s.awaitsWarning(s.newcomer, s.data, "GroupConflict")
	s.sees(s.warning.Message, "pod "+s.Namespace+"/reader")
	s.data.WantTree("/ 0750 0:0", "model 0644 0:0")
	s.reader.Can(readModel)
	return s
}

func (s standoff) startsReader(name string, groups ...int64) *harness.Pod {
	s.t.Helper()
	return s.Run(harness.PodSpec{
		Name: name, Node: "node1", Script: readModel, Mounts: []harness.Mount{{Volume: s.data, Path: "/data", ReadOnly: true}},
		Edit: func(pod *corev1.Pod) {
			pod.Spec.SecurityContext.FSGroup, pod.Spec.SecurityContext.SupplementalGroups = new(int64(0)), groups
		},
	})
}

func (s standoff) awaitNewcomerServed() {
	s.t.Helper()
	s.data.AwaitStat("/", "2770 0:65533")
	s.newcomer.Can(writeModel)
}

func TestNewcomerWaitsUntilABystanderHasEnded(t *testing.T) {
	s := newStandoff(t)
	s.sees(s.warning.Message, "only once that pod has ended", "continues by itself")
	s.newcomer.Cannot(writeModel)

	s.reader.Delete()

	s.awaitNewcomerServed()
}

func TestNewcomerWaitsUntilABystanderHasJoinedTheGroup(t *testing.T) {
	s := newStandoff(t)
	s.sees(s.warning.Message, "65533 in its supplementalGroups")

	member := s.startsReader("member", 65533)
	s.reader.Delete()

	s.awaitNewcomerServed()
	member.Can(readModel)
	member.WantNoWarning()
}

func TestBystanderThatAPinOverrulesIsWarned(t *testing.T) {
	s := newStandoff(t)

	s.pastesRemedy(s.data, "Pin group 65533")

	s.awaitNewcomerServed()
	lost := s.AwaitEvent("the loss", func() harness.Events {
		return s.reader.Events().Warnings().Reason("GroupConflict").Containing("lost access")
	})
	s.sees(lost.Message, "add 65533 to the pod's securityContext.supplementalGroups")
	s.reader.Cannot(readModel)
	s.startsReader("member", 65533)
}

func TestNothingIsChangedWhileThePodsCannotBeListed(t *testing.T) {
	a := newAdmin(t)
	volumes := a.Volumes(harness.VolumeSpec{Name: "data", Tree: []string{"notes 0644 0:0"}}, harness.VolumeSpec{Name: "new"})
	data := volumes[0]
	allow := a.DenyAgents("", "pods", "list")

	// A new volume needs no list.
	pod := a.starts(harness.PodSpec{Node: "node2", FSGroup: 100, Script: ": >/new/first"}, volumes...)

	a.sees(a.awaitsWarning(pod, data, "Failed").Message, "nothing was changed", "who else uses the volume", "forbidden", "RBAC")
	pod.AwaitScope("the state to say why", func(scope control.Scope) bool {
		return scope.State == policy.Failed && strings.Contains(scope.Cause, "who else uses the volume")
	})
	data.WantTree("/ 0750 0:0", "notes 0644 0:0")

	allow()
	data.AwaitStat("/", finishedTop)
	pod.Can("echo more >>/data/notes")
}

// The nfs-ganesha provisioner makes such tops, and csi-driver-nfs in a setgid share.
func TestNewSetgidTopIsNobodysUnlessAPodWouldLoseIt(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "in-use", Tree: []string{"/ 2770 0:0"}},
		harness.VolumeSpec{Name: "open-in-use", Tree: []string{"/ 2777 0:0"}},
		harness.VolumeSpec{Name: "open", Tree: []string{"/ 2777 0:0"}},
		harness.VolumeSpec{Name: "closed", Tree: []string{"/ 2770 0:0"}},
		harness.VolumeSpec{Name: "inherited", Tree: []string{"/ 2755 0:50"}})
	inUse := volumes[0]
	bystander := a.starts(harness.PodSpec{Name: "bystander", Node: "node1", Edit: harness.NoRunAsGroup}, volumes[:2]...)

	pod := a.starts(harness.PodSpec{Node: "node3", User: 2000, FSGroup: 100}, volumes...)

	// A setgid top waits for the list of pods, which the first instruction may overtake.
	for _, v := range volumes[1:] {
		pod.AwaitEventAbout("Fixed", v)
	}
	pod.Can("touch /open-in-use/a /open/a /closed/a /inherited/a")
	for i, top := range []string{"2777", "2777", "2770", "2775"} {
		volumes[1+i].AwaitTree("/ "+top+" 0:100", "a 0644 2000:100")
	}
	a.sees(a.awaitsWarning(pod, inUse, "GroupConflict").Message, "pod "+a.Namespace+"/bystander")
	bystander.Can("touch /in-use/b /open-in-use/b; rm /in-use/b")
	if warnings := a.Events().Warnings(); len(warnings) != 1 {
		t.Errorf("want only that Warning; got %s", warnings)
	}

	bystander.Delete()
	inUse.AwaitStat("/", finishedTop)
	pod.Can("touch /in-use/a")
}

// As in red-hat-storage/odf-operator#324.
func TestPodWithoutRunAsGroupCountsAsInGroupZero(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	data := a.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"/ 0755 0:0"}, Annotations: map[string]string{policy.AnnotationGroup: "0"}})

	pod := a.starts(harness.PodSpec{Node: "node2", Edit: harness.NoRunAsGroup, Script: ": >/data/first"}, data)
	outsider := a.starts(harness.PodSpec{Node: "node2"}, data)

	a.sees(a.awaitsWarning(outsider, data, "GroupConflict").Message, "sets its group to 0")
	outsider.Cannot("touch /data/second")
	pod.WantNoWarning()
	if scope := pod.AwaitState(data, policy.UpToDate); scope.Remedy != "" {
		t.Errorf("a pod that can write is advised: %s", scope.Remedy)
	}
}

func TestRootBackupPodClaimsNothing(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	tree := []string{"/ 0755 0:0", "notes 0644 0:0"}
	data := a.Volume(harness.VolumeSpec{Name: "data", Tree: tree})

	backup := a.starts(harness.PodSpec{Node: "node3", FSGroup: 568, Edit: harness.AsRoot, Script: "tar cf /dev/shm/backup /data"}, data)
	backup.AwaitState(data, policy.RunsAsRoot)
	data.WantTree(tree...)

	application := a.starts(harness.PodSpec{Node: "node1", FSGroup: 100}, data)
	application.AwaitEvent("Fixed")
	application.Can("echo more >>/data/notes; touch /data/new")
	backup.Can("tar cf /dev/shm/backup /data")
	if warnings := a.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("got Warnings: %s", warnings)
	}
}

// No list of pods shows a CronJob between its runs, or a pod that starts after the list was made.
func TestPodInGroupZeroThatStartsInMidPassKeepsItsAccess(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	deep := strings.Repeat("d/", 150) + "model"
	data := c.SlowVolume(harness.VolumeSpec{Name: "data", Tree: []string{"/ 0755 0:0", "model 0640 0:0", deep + " 0640 0:0", "out/ 0775 0:0"}})
	walker := mountOn(c, "node2", data.Volume)
	data.AwaitWalk(100)

	job := c.Run(harness.PodSpec{Node: "node3", User: 2000, Mounts: harness.MountAll(data.Volume), Edit: harness.NoRunAsGroup})
	data.WantUnfinished()
	data.SpeedUp()
	walker.AwaitEvent("Fixed")

	job.Can("cd /data; cat model " + deep + "; touch out/report")
}
