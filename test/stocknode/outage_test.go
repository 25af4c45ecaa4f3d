//go:build linux && e2e

package stocknode

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// switchedOff keeps the agent away until the storage is broken, since kubelet could not mount it then.
func switchedOff(store harness.Store) harness.VolumeSpec {
	return harness.VolumeSpec{
		Store: store, EditPV: consent, Tree: []string{"notes 0644 0:0"}, Annotations: map[string]string{policy.AnnotationEnabled: "false"},
	}
}

func TestStoppedServerStallsOnlyItsVolumes(t *testing.T) {
	harness.Long(t)
	c := harness.New(t)
	volumes := c.Volumes(switchedOff(harness.NFS3), switchedOff(harness.NFS42), switchedOff(harness.Ganesha))
	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: harness.MountAll(volumes...)})

	startKernel, startGanesha := c.StopNFSServer(harness.NFS42), c.StopNFSServer(harness.Ganesha)
	for _, v := range volumes {
		v.AnnotateClaim(policy.AnnotationEnabled, "")
	}

	for _, v := range volumes {
		c.AwaitEvent("Stalled for "+v.Claim, func() harness.Events { return pod.Events().Reason("Stalled").About(v) })
	}
	runOn(c, c.Volume(harness.VolumeSpec{Store: harness.KernelCephFS}), "touch /data/first")
	pod.Node.Agent().AwaitReady()

	startKernel()
	startGanesha()
	for _, v := range volumes {
		v.AwaitTree("/ 2770 0:100", "notes 0664 0:100")
		wantAllowed(t, pod, "echo more >>/"+v.Claim+"/notes")
	}
}

func TestStaleHandleIsNamedAndTheNextMountServed(t *testing.T) {
	harness.Long(t)
	onEach(t, nfsStores(), func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := c.Volume(switchedOff(store))
		stale := runOn(c, data, "")

		// As a restore from backup does.
		data.Shell(`cp -a . "$PWD.restored"; rm -r "$PWD"; mv "$PWD.restored" "$PWD"`)
		data.AnnotateClaim(policy.AnnotationEnabled, "")

		if message := stale.AwaitEvent("Failed").Message; !strings.Contains(message, "stale") {
			t.Errorf("the Warning does not name the cause: %s", message)
		}
		stale.Delete()
		next := runOn(c, data, "")
		data.AwaitTree("/ 2770 0:100", "notes 0664 0:100")
		wantAllowed(t, next, "echo more >>/data/notes")
	})
}
