//go:build linux && e2e

package e2e

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestPastingAWarningsCommandFixesTheVolume(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	taken := []string{"/ 2770 0:500", "file 0660 0:500"}
	annotated := func(key, value string) harness.VolumeSpec {
		return harness.VolumeSpec{Tree: []string{"file 0644 0:0"}, Annotations: map[string]string{key: value}}
	}
	volumes := a.Volumes(harness.VolumeSpec{Static: true, Tree: taken}, annotated("rwx-fsgroup/group", "staff"), annotated("rwx-fsgroup/Enable", "no"))
	static, invalid := volumes[0], volumes[1:]
	pod := a.starts(harness.PodSpec{Node: "node2", FSGroup: 100}, volumes...)

	for _, volume := range invalid {
		write := "echo more >>/" + volume.Claim + "/file"
		pod.Cannot(write)
		a.pastes(a.awaitsWarning(pod, volume, "InvalidAnnotation"))
		pod.AwaitState(volume, policy.UpToDate)
		pod.Can(write)
		volume.WantTree("/ "+finishedTop, "file 0664 0:100")
	}

	t.Log("For a static volume of another group, one command pins and consents, and one more takes it all back")
	a.awaitsWarning(pod, static, "GroupConflict")
	a.pastesRemedy(static, "As an admin, pin group 100")
	fixed := pod.AwaitEventAbout("Fixed", static)
	write := "echo more >>/" + static.Claim + "/file"
	pod.Can(write)
	a.pastes(fixed)
	static.WantTree(taken...)

	t.Log("What was undone stays so, until its remedy is pasted too")
	held := pod.AwaitState(static, policy.Disabled)
	pod.Cannot(write)
	a.pastes(corev1.Event{Message: held.Remedy})
	pod.AwaitState(static, policy.UpToDate)
	pod.Can(write)
}

func TestPodThatFollowsTheRemediesIsNotWarned(t *testing.T) {
	a := newAdmin(t)
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "taken", Tree: []string{"/ 2770 0:500"}},
		harness.VolumeSpec{Name: "pinned", Annotations: map[string]string{"rwx-fsgroup/group": "500"}},
		harness.VolumeSpec{Name: "private", Tree: []string{"/ 0700 26:0", "file 0600 26:0"}})
	taken, pinned, private := volumes[0], volumes[1], volumes[2]
	stranger := a.starts(harness.PodSpec{Node: "node3", FSGroup: 100}, volumes...)
	a.sees(a.awaitsWarning(stranger, taken, "GroupConflict").Message, "500 to the pod's securityContext.supplementalGroups")
	a.sees(a.awaitsWarning(stranger, pinned, "GroupConflict").Message, "500 to the pod's securityContext.supplementalGroups")
	a.sees(a.awaitsWarning(stranger, private, "Private").Message, "Run the pod as its owner")

	member := a.starts(harness.PodSpec{
		Node: "node3", FSGroup: 100, User: 26, Script: "touch /taken/x /pinned/x /private/x",
		Edit: harness.InGroups(500),
	}, volumes...)
	member.AwaitState(private, policy.Private)
	for volume, state := range map[*harness.Volume]policy.State{taken: policy.GroupConflict, pinned: policy.UpToDate} {
		if advice := member.AwaitState(volume, state).Remedy; advice != "" {
			t.Errorf("the advice for %s stays, though it has been followed: %s", volume.Claim, advice)
		}
	}
	stranger.Delete()
	a.Eventually("nobody to be warned", func() error {
		metrics := member.Node.Agent().Metrics()
		warned := metrics[`scopes_warned{state="GroupConflict"}`] + metrics[`scopes_warned{state="Private"}`]
		return harness.Unless(warned == 0 && metrics[`scopes{state="Private"}`] == 1, "%v scopes are", warned)
	})
	if warnings := member.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("a pod that followed the remedies is still warned: %s", warnings)
	}
}

func TestRemediesForWhatTheSettingsLeaveWork(t *testing.T) {
	a := newAdmin(t)
	a.SetConfig("mode: OptIn\n")
	tree := []string{"file 0644 0:0"}
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "left", Tree: tree, Driver: harness.NoneDriver},
		harness.VolumeSpec{Name: "plain", Tree: tree})
	left, plain := volumes[0], volumes[1]
	a.Eventually("the mode OptIn", func() error {
		status, err := a.Node("node1").Agent().Exec("status")
		return errors.Join(err, harness.Unless(strings.Contains(status, "OptIn"), "the status is %s", status))
	})
	pod := a.starts(harness.PodSpec{Node: "node1", FSGroup: 100}, volumes...)

	for _, v := range volumes {
		a.pastes(corev1.Event{Message: pod.AwaitState(v, policy.Disabled).Remedy})
	}
	plain.AwaitStat("/", finishedTop)
	pod.Can("echo more >>/plain/file")

	pod.AwaitState(left, policy.LeftToDriver)
	left.AwaitRemedy("As an admin, add " + harness.NoneDriver + " to the agent's setting takeOverDrivers")
	pod.Cannot("echo more >>/left/file")
	a.SetConfig("mode: OptIn\ntakeOverDrivers: [" + harness.NoneDriver + "]\n")
	left.AwaitStat("/", finishedTop)
	pod.Can("echo more >>/left/file")
}

func TestRemediesForStorageFaultsWork(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	chownFails := func(errno syscall.Errno) faultfs.Faults {
		return faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Chown}, Name: "stuck", Errno: errno}}}
	}
	repair := func(s storageTrouble) {
		s.Must(s.storage.Set(faultfs.Faults{}))
		s.volume.AwaitStat("stuck", "0664 0:100")
	}

	t.Run("no_root_squash", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Refused", faultfs.RootSquash(), nil)
		repair(s)
		s.awaitCured()
	})
	t.Run("an I/O error", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Failed", chownFails(syscall.EIO), nil)
		repair(s)
		s.awaitCured()
	})
	t.Run("read-only storage", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Refused", faultfs.Faults{Failures: []faultfs.Failure{{Ops: faultfs.Writes(), Errno: syscall.EROFS}}}, nil)
		s.sees(s.warning.Message, "make it writable")
		repair(s)
		s.awaitCured()
	})
	t.Run("giving up", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Refused", faultfs.Faults{IgnoreChown: true}, nil)
		s.pastesRemedy(s.volume, "To stop the agent")
		s.pod.AwaitState(s.volume, policy.Disabled)
	})
	t.Run("on the server", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Refused", faultfs.RootSquash(), nil)
		s.volume.AwaitRemedy("group 100 on everything, with g+rwX, and g+s on directories")
		s.volume.Shell("chgrp -R 100 . && chmod -R g+rwX . && find . -type d -exec chmod g+s {} +")
		askForProbe(s.volume)
		s.awaitCured()
	})
	t.Run("an immutable file", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Partial", chownFails(syscall.EPERM), nil)
		s.Must(s.storage.Set(faultfs.Faults{}))
		s.pastes(s.warning)
		s.volume.AwaitStat("stuck", "0664 0:100")
		s.awaitCured()
	})
	t.Run("no ACLs", func(t *testing.T) {
		t.Parallel()
		s := warnedOf(t, "Partial", faultfs.Faults{NoACLs: true}, map[string]string{"rwx-fsgroup/acl": "true"})
		s.pastes(s.warning)
		s.pod.Can("umask 022; touch /" + s.volume.Claim + "/new")
		s.volume.AwaitStat("new", "0664 1000:100")
		s.volume.AwaitReady()
		s.awaitCured()
	})
	t.Run("a server that does not answer", func(t *testing.T) {
		t.Parallel()
		a := newAdmin(t)
		storage := a.FaultFS()
		volume := a.Volume(harness.VolumeSpec{FaultFS: storage, Static: true, Tree: []string{"stuck 0644 0:0"}})
		pod := a.starts(harness.PodSpec{Node: "node3", FSGroup: 100}, volume)
		consent := a.awaitsWarning(pod, volume, "NeedsConsent")
		a.Must(storage.Hang())
		a.pastes(consent)
		a.awaitsWarning(pod, volume, "Stalled")
		a.Must(storage.Resume())
		volume.AwaitTree("/ 2770 0:100", "stuck 0664 0:100")
		pod.Can("echo more >>/" + volume.Claim + "/stuck")
	})
}

// storageTrouble is a pod with the fsGroup 100, on a volume that holds the file "stuck".
type storageTrouble struct {
	admin
	storage *faultfs.FS
	volume  *harness.Volume
	pod     *harness.Pod
	warning corev1.Event
}

// warnedOf starts the pod on a storage with these faults, and waits for a Warning with the reason.
func warnedOf(t *testing.T, reason string, faults faultfs.Faults, annotations map[string]string) storageTrouble {
	t.Helper()
	s := storageTrouble{admin: newAdmin(t)}
	s.storage = s.FaultFS()
	s.volume = s.Volume(harness.VolumeSpec{FaultFS: s.storage, Annotations: annotations, Tree: []string{"stuck 0644 0:0"}})
	s.Must(s.storage.Set(faults))
	s.pod = s.starts(harness.PodSpec{Node: "node3", FSGroup: 100}, s.volume)
	s.warning = s.awaitsWarning(s.pod, s.volume, reason)
	return s
}

func (s storageTrouble) awaitCured() {
	s.t.Helper()
	s.pod.AwaitState(s.volume, policy.UpToDate)
	s.pod.Can("echo more >>/" + s.volume.Claim + "/stuck")
}
