//go:build linux && e2e

package e2e

import (
	"maps"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// As in seaweedfs/seaweedfs-csi-driver#312.
func TestStaticVolumeWithDataWaitsForConsent(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	share := c.Volume(harness.VolumeSpec{Static: true, FaultFS: c.FaultFS(), Tree: []string{"report.txt 0644 0:0"}})
	pod := c.Run(harness.PodSpec{FSGroup: 2000, Mounts: []harness.Mount{share.At("/share")}})

	pod.AwaitEvent("NeedsConsent")
	share.WantTree("/ 0750 0:0", "report.txt 0644 0:0")

	share.AnnotatePV(policy.AnnotationEnabled, "true")

	pod.AwaitEvent("Fixed")
	share.WantTree("/ 2770 0:2000", "report.txt 0664 0:2000")
	_, err := pod.Exec("echo more >>/share/report.txt")
	c.Must(err)
}

// As in longhorn/longhorn#3661.
func TestResetTopIsTheOnlyEntryWrittenAgain(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	site := c.Volume(harness.VolumeSpec{Tree: []string{"/ 0777 0:0", "content/ 0755 1001:0", "index.php 0644 1001:0"}})
	web := harness.PodSpec{User: 1001, FSGroup: 1001, Mounts: []harness.Mount{site.At("/site")}}
	fixed := []string{"/ 2777 0:1001", "content 2775 1001:1001", "index.php 0664 1001:1001"}
	c.Run(web).AwaitEvent("Fixed")
	site.WantTree(fixed...)
	before := site.ChangeTimes()

	site.Seed("/ 0777 0:1001")
	c.Run(web)

	site.AwaitTree(fixed...)
	after := site.ChangeTimes()
	after["/"] = before["/"]
	if !maps.Equal(before, after) {
		t.Errorf("entries below the top were written: ctimes were %v, and are %v", before, after)
	}
	site.WantNoMorePasses(1)
}

// As in kubernetes/kubernetes#93802.
func TestTenantCannotConsentForACompanyShare(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	share := c.Volume(harness.VolumeSpec{
		Static: true,
		Tree:   []string{"/ 0755 0:0", "finance/ 2770 0:500", "eng/ 2770 0:600"},
		Annotations: map[string]string{
			policy.AnnotationEnabled: "true", policy.AnnotationGroup: "65534",
			policy.AnnotationACL: "true", policy.AnnotationRule: "Kubelet",
		},
	})
	before := share.ChangeTimes()

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 65534, Mounts: []harness.Mount{share.At("/share")}})

	pod.AwaitEvent("NeedsConsent")
	share.WantTree("/ 0755 0:0", "finance 2770 0:500", "eng 2770 0:600")
	if after := share.ChangeTimes(); !maps.Equal(before, after) {
		t.Errorf("the share was written: ctimes were %v, and are %v", before, after)
	}
}

// As in nebius/soperator#2066.
func TestHomeWithSSHKeysIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	home := []string{"ann 0755 1000:1000", "ann/.ssh 0700 1000:1000", "ann/.ssh/id 0600 1000:1000", "ann/notes 0644 1000:1000"}
	homes := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: append(home, "motd 0644 0:0")})

	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{homes.At("/home")}})

	wantText(t, "the Event", pod.AwaitEvent("Fixed").Message, "1 skipped")
	homes.AwaitLeft("private", "ann")
	homes.WantTree(append(home, "/ 2770 0:100", "motd 0664 0:100")...)
}

// As in zalando/postgres-operator#834.
func TestPostgreSQLDataKeepsTheModesItInsistsOn(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	closedTree := []string{"pg 0700 26:26", "pg/PG_VERSION 0600 26:26"}
	readableTree := []string{"pg 0750 26:26", "pg/PG_VERSION 0640 26:26"}
	volumes := c.Volumes(harness.VolumeSpec{Tree: closedTree}, harness.VolumeSpec{Tree: readableTree})
	closed, readable := volumes[0], volumes[1]

	pod := c.Run(harness.PodSpec{Node: "node3", User: 26, FSGroup: 26, Mounts: []harness.Mount{closed.At("/a"), readable.At("/b")}})

	pod.AwaitState(closed, policy.UpToDate)
	pod.AwaitState(readable, policy.UpToDate)
	closed.WantTree(append(closedTree, "/ 2770 0:26")...)
	readable.WantTree(append(readableTree, "/ 2770 0:26")...)
}

// As in kubesphere/ks-installer#61.
func TestSnapshotDirectoryIsNotEntered(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	filer := c.FaultFS()
	snapshots := []string{".snapshot 0755 0:0", ".snapshot/hourly.1 0755 0:0", ".snapshot/hourly.1/file 0644 0:0"}
	data := c.Volume(harness.VolumeSpec{FaultFS: filer, Tree: append(snapshots, "file 0644 0:0")})
	// An I/O error would fail the pass, so its success shows that it stayed out.
	c.Must(filer.Set(faultfs.Faults{Failures: []faultfs.Failure{
		{Name: ".snapshot", Ops: faultfs.Writes(), Errno: syscall.EROFS},
		{Name: ".snapshot", Ops: []faultfs.Op{faultfs.Opendir}, Errno: syscall.EIO},
	}}))

	pod := c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})

	pod.AwaitEvent("Fixed")
	data.WantTree(append(snapshots, "/ 2770 0:100", "file 0664 0:100")...)
	if warnings := pod.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("want no Warning; got %s", warnings)
	}
}
