//go:build linux && e2e

package e2e

import (
	"fmt"
	"maps"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestOnlyPersistentVolumesAreTouched(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Kubectl("create", "secret", "generic", "token", "--from-literal", "token=t")
	export := c.Volume(harness.VolumeSpec{Tree: []string{"file 0640 0:0"}})
	others := map[string]corev1.VolumeSource{
		"inline-csi": {CSI: &corev1.CSIVolumeSource{Driver: harness.DefaultDriver}},
		"inline-nfs": {NFS: &corev1.NFSVolumeSource{Server: "nfs.example", Path: "/" + export.Handle}},
		"secret":     {Secret: &corev1.SecretVolumeSource{SecretName: "token"}},
		"empty":      {EmptyDir: &corev1.EmptyDirVolumeSource{}},
		"memory":     {EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}},
	}
	data := c.Volume(harness.VolumeSpec{})

	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Edit: func(pod *corev1.Pod) {
		for name, source := range others {
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
			pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
		}
	}})

	pod.AwaitEvent("Fixed")
	scopes, err := pod.Scopes()
	c.Must(err)
	if len(scopes) != 1 || scopes[0].Claim != data.Claim {
		t.Errorf("want the claim as the only scope; got %+v", scopes)
	}
	got, err := pod.Exec("stat -c '%n %a %u:%g' /inline-csi /inline-nfs /secret /empty /memory /data")
	c.Must(err)
	const asKubeletLeavesThem = "/inline-csi 750 0:0\n/inline-nfs 750 0:0\n/secret 3777 0:100\n/empty 2777 0:100\n/memory 3777 0:100\n"
	if want := asKubeletLeavesThem + "/data 2770 0:100\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	export.WantTree("/ 0750 0:0", "file 0640 0:0")
	if events := pod.Events(); len(events) != 1 {
		t.Errorf("want one Event, for the claim; got %s", events)
	}
}

func TestMountDirectoryIsLeftAloneUntilItIsMounted(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	late, marker := c.Volume(harness.VolumeSpec{}), c.Volume(harness.VolumeSpec{})
	mountLate, mountMarker := late.HoldMount(), marker.HoldMount()
	pod := c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{late.At("/late"), marker.At("/marker")}})
	pod.AwaitHeld(late)
	// The test sees the directory itself, never what the node mounts on it.
	bare := func() string {
		var stat syscall.Stat_t
		c.Must(syscall.Lstat(filepath.Join(pod.VolumeDir(late), "mount"), &stat))
		return fmt.Sprintf("%o %d:%d, changed at %v", stat.Mode, stat.Uid, stat.Gid, stat.Ctim)
	}
	before := bare()

	mountMarker()
	pod.AwaitState(marker, policy.UpToDate) // So the agent has looked at this pod.
	late.WantTree("/ 0750 0:0")
	mountLate()

	late.AwaitTree("/ 2770 0:100")
	if after := bare(); after != before || before[:9] != "40750 0:0" {
		t.Errorf("the bare directory was %s, and is %s", before, after)
	}
}

func TestVolumesWithoutAGroupOrSwitchedOffAreLeftAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	v := c.Volumes(
		harness.VolumeSpec{},
		harness.VolumeSpec{Annotations: map[string]string{policy.AnnotationEnabled: "false", policy.AnnotationGroup: "100"}},
		harness.VolumeSpec{Annotations: map[string]string{policy.AnnotationGroup: "staff"}},
	)
	before := []map[string]time.Time{v[0].ChangeTimes(), v[1].ChangeTimes(), v[2].ChangeTimes()}

	pod := c.Run(harness.PodSpec{Node: "node3", Mounts: []harness.Mount{v[0].At("/a"), v[1].At("/b"), v[2].At("/c")}})

	for i, want := range []policy.State{policy.NoGroup, policy.Disabled, policy.InvalidAnnotation} {
		pod.AwaitState(v[i], want)
		if !maps.Equal(before[i], v[i].ChangeTimes()) {
			t.Errorf("the volume that is %s was written: %v", want, v[i].Tree())
		}
	}
}
