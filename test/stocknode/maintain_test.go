//go:build linux && e2e

package stocknode

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// NFSv4 has no default ACL that could do this.
func TestMaintainRepairsNewEntries(t *testing.T) {
	harness.Long(t)
	onEach(t, []harness.Store{harness.NFS42, harness.KernelCephFS}, func(t *testing.T, c *harness.Cluster, store harness.Store) {
		data := c.Volume(harness.VolumeSpec{Store: store, EditPV: consent, Tree: []string{"/ 2770 0:100"}})
		data.AnnotatePV(policy.AnnotationMaintain, "true")
		mounts := []harness.Mount{data.At("/data")}
		bob := c.Run(harness.PodSpec{User: 1001, FSGroup: 100, Mounts: mounts})
		ann := c.Run(harness.PodSpec{User: 1000, FSGroup: 100, Mounts: mounts, Script: "touch /data/first"})
		data.AwaitStat("first", "0664 1000:100")
		ann.AwaitState(data, policy.UpToDate)

		wantAllowed(t, ann, "mkdir -p /data/src/app; echo one >/data/src/app/main; (umask 077; touch /data/key)")

		data.AwaitTree("/ 2770 0:100", "first 0664 1000:100", "key 0600 1000:100",
			"src 2775 1000:100", "src/app 2775 1000:100", "src/app/main 0664 1000:100")
		wantAllowed(t, bob, "echo two >>/data/src/app/main; touch /data/src/new")
		wantDenied(t, bob, "cat /data/key")
		data.AwaitRecord("that repairs did it, and no rescan alone", func(s record.Status) bool { return s.Repaired })

		c.Run(harness.PodSpec{Edit: harness.AsRoot, Exit: true, Mounts: mounts, Script: "mkdir /data/apps"})
		data.AwaitStat("apps", "2775 0:100")
		wantAllowed(t, bob, "touch /data/apps/new")
	})
}
