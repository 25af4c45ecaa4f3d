//go:build linux && e2e

package e2e

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// As in kserve/kserve#1607.
func TestDeniedReaderIsToldHowToGetIn(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	tree := []string{"/ 0750 0:0", "weights 0640 0:0"}
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "whole", Tree: tree},
		harness.VolumeSpec{Name: "static", Tree: tree, Static: true},
		harness.VolumeSpec{Name: "part", Tree: []string{"/ 0755 0:0", "model/ 0750 0:0", "model/weights 0640 0:0", "other 0640 0:0"}},
		harness.VolumeSpec{Name: "open", Tree: []string{"/ 0755 0:0", "weights 0644 0:0"}})
	denying, part, open := volumes[:3], volumes[2], volumes[3]
	mounts := harness.MountAll(volumes...)
	for i := range mounts {
		mounts[i].ReadOnly = true
	}
	mounts[2].SubPath = "model"
	pod := a.Run(harness.PodSpec{Node: "node2", FSGroup: 1000, Mounts: mounts})

	for i, v := range denying {
		read := "cat /" + v.Claim + "/weights"
		pod.Cannot(read)
		a.AwaitEvent("NoAccess for "+v.Claim, func() harness.Events {
			return pod.Events().Warnings().Reason("NoAccess").Containing("Claim " + a.Namespace + "/" + v.Claim)
		})
		a.types(commandIn(t, v.AwaitSubPathRemedy(mounts[i].SubPath, "pin group 1000")))
		pod.AwaitState(v, policy.UpToDate)
		pod.Can(read)
	}

	part.WantTree("/ 0755 0:0", "model 2770 0:1000", "model/weights 0660 0:1000", "other 0640 0:0")
	pod.AwaitState(open, policy.ReadOnly)
	if events := pod.Events().About(open); len(events) > 0 {
		t.Errorf("a reader that can read was told: %s", events)
	}
}

// As in red-hat-storage/odf-operator#324.
func TestDeniedPodWithOnlyARunAsUserIsToldHowToGetIn(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	a.getsNodeagent()
	tree := []string{"/ 0755 0:0", "file 0644 0:0"}
	volumes := a.Volumes(
		harness.VolumeSpec{Name: "plain", Tree: tree},
		harness.VolumeSpec{Name: "static", Tree: tree, NFS: true},
		harness.VolumeSpec{Name: "file", Tree: tree, Driver: harness.FileDriver},
		harness.VolumeSpec{Name: "none", Tree: tree, Driver: harness.NoneDriver})
	pod := a.starts(harness.PodSpec{Name: "app", Node: "node3", Edit: harness.NoRunAsGroup}, volumes...)

	a.sees(a.types("nodeagent audit -n "+a.Namespace), "have no fsGroup: 1.", "app plain - -", "no fsGroup NoGroup")
	for _, v := range volumes {
		write := "touch /" + v.Claim + "/new && echo more >>/" + v.Claim + "/file"
		pod.Cannot(write)
		a.awaitsWarning(pod, v, "NoAccess")
		a.pastesRemedy(v, "give user 1000 all that root owns")
		v.AwaitReady()
		pod.AwaitState(v, policy.UpToDate)
		pod.Can(write)
	}
}
