//go:build linux && e2e

package e2e

import (
	"errors"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// With those settings ceph-fuse checks permissions itself, and looks up each caller's groups
// in /proc. It lists an entry's ACL, and answers a request for it with EOPNOTSUPP.
func TestCephFuseWithTheSettingsOfCephCSI(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	store := c.CephFSWithoutACLs()
	volumes := c.Volumes(
		harness.VolumeSpec{Store: store, Tree: []string{"/ 0755 0:0"}},
		harness.VolumeSpec{Store: store, Tree: []string{"/ 0755 0:0", "docs 0755 0:0", "docs/plain 0644 0:0", "ledger 0644 0:0"}},
	)
	empty, data := volumes[0], volumes[1]
	withACLs := filepath.Join(c.State, "volumes", string(harness.CephFS), filepath.Base(data.Dir), "ledger")
	_, err := c.Paste("setfacl -m u:2000:rw,m::r " + withACLs) // A chmod would raise the mask, and let that user write.
	c.Must(err)
	if _, err := unix.Getxattr(filepath.Join(data.Dir, "ledger"), "system.posix_acl_access", nil); !errors.Is(err, unix.EOPNOTSUPP) {
		t.Fatalf("reading the ACL gives %v, so this shows nothing", err)
	}

	pod := c.Run(harness.PodSpec{
		Node: "node2", User: 1000, FSGroup: 100, Mounts: []harness.Mount{empty.At("/empty"), data.At("/data")},
		Script: "umask 002; echo 42 >/empty/result",
	})

	pod.AwaitState(empty, policy.UpToDate)
	empty.WantTree("/ 2775 0:100", "result 0664 1000:100")
	wantText(t, "the Event", pod.AwaitEventAbout("Fixed", data).Message, "1 skipped")
	data.AwaitLeft("ACL", "ledger")
	data.WantTree("/ 2775 0:100", "docs 2775 0:100", "docs/plain 0664 0:100", "ledger 0644 0:0")
	pod.Can("echo more >>/data/docs/plain; touch /data/docs/new")
	pod.Cannot("echo more >>/data/ledger")
	pod.WantNoWarning()
}
