//go:build linux && nfs

package nfs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestKernelLacksFchmodat2(t *testing.T) {
	if _, _, errno := unix.Syscall6(unix.SYS_FCHMODAT2, 0, 0, 0, 0, 0, 0); errno != unix.ENOSYS {
		t.Fatalf("fchmodat2 answered %q, so these tests do not reach the fallback; they need Linux 6.5 or older", errno)
	}
}

func mixedTree() listing {
	return listing{
		"./":                "0755 0:0",
		"report":            "0644 0:0",
		"tls.key":           "0640 0:0",
		"readme":            "0444 1000:1000",
		"site/":             "0755 1000:1000",
		"site/run":          "0755 1000:1000",
		"site/up -> ../key": "0777 1000:1000",
		"key":               "0600 1000:1000",
		"setuid":            "4755 0:0",
		"ann/":              "0755 1000:1000",
		"ann/.ssh/":         "0700 1000:1000",
		"ann/.ssh/id":       "0600 1000:1000",
		"finance/":          "2770 0:500",
		"finance/plan":      "0660 0:500",
		".snapshot/":        "0755 0:0",
		".snapshot/old":     "0644 0:0",
	}
}

func TestFixAndUndo(t *testing.T) {
	safe := mixedTree().with(listing{
		"./": "2775 0:100", "report": "0664 0:100", "readme": "0444 1000:100",
		"site/": "2775 1000:100", "site/run": "0775 1000:100", "site/up -> ../key": "0777 1000:100",
	})
	kubelet := safe.with(listing{
		"readme": "0664 1000:100", "key": "0660 1000:100", "tls.key": "0660 0:100", "setuid": "4775 0:100",
		"ann/": "2775 1000:100", "ann/.ssh/": "2770 1000:100", "ann/.ssh/id": "0660 1000:100",
		"finance/": "2770 0:100", "finance/plan": "0660 0:100",
	})
	eachVersion(t, func(t *testing.T, version string) {
		for rule, want := range map[string]listing{"safe": safe, "kubelet": kubelet} {
			t.Run(rule, func(t *testing.T) {
				s := newShare(t, version, trusting, mixedTree())
				journal := filepath.Join(t.TempDir(), "journal")
				nodeagent(t, 0, "fix", s.client, "--group", "100", "--rule", rule, "--journal", journal)
				want.expect(t, s.server)
				// A new mount has a new device number, as after a node's restart.
				nodeagent(t, 0, "undo", s.mountAgain(t).client, "--journal", journal)
				mixedTree().expect(t, s.server)
			})
		}
	})
}

func TestEmptyVolumeBecomesWritable(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		s := newShare(t, version, trusting, listing{"./": "0755 0:0"})
		if touchAsUser(t, s.client+"/new") == nil {
			t.Fatal("the volume was writable from the start")
		}
		nodeagent(t, 0, "fix", s.client, "--group", "100")
		must(t, touchAsUser(t, s.client+"/new"))
		listing{"./": "2775 0:100", "new": "0644 1000:100"}.expect(t, s.server)
	})
}

func touchAsUser(t *testing.T, path string) error {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `umask 022; touch "$0"`, path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000, Groups: []uint32{100}}}
	return cmd.Run()
}

// NFSv3 carries POSIX ACLs in a side protocol. NFSv4 has none, and the pass must complete without.
func TestACL(t *testing.T) {
	before := listing{"./": "0755 0:0", "dir/": "0755 1000:1000"}
	eachVersion(t, func(t *testing.T, version string) {
		s := newShare(t, version, trusting, before)
		journal := filepath.Join(t.TempDir(), "journal")
		out := nodeagent(t, 0, "fix", s.client, "--group", "100", "--acl", "--journal", journal)
		must(t, touchAsUser(t, s.client+"/dir/new"))
		after := listing{"./": "2775 0:100", "dir/": "2775 1000:100", "dir/new": "0664 1000:100"}
		if version != "3" {
			after["dir/new"] = "0644 1000:100"
			if !strings.Contains(out, "umask") {
				t.Errorf("the message does not name the alternative to ACLs:\n%s", out)
			}
		}
		after.expect(t, s.server)

		must(t, os.Remove(s.client+"/dir/new"))
		rpcs := s.rpcs(t, func() { nodeagent(t, 0, "fix", s.client, "--group", "100", "--acl") })
		if rpcs["SETATTR"] != 0 {
			t.Errorf("a second pass wrote: %v", rpcs)
		}
		nodeagent(t, 0, "undo", s.client, "--journal", journal)
		before.expect(t, s.server)
		if _, err := unix.Getxattr(s.server+"/dir", "system.posix_acl_default", nil); !errors.Is(err, unix.ENODATA) {
			t.Errorf("after undo, reading the default ACL gives %v, want none", err)
		}
	})
}

// The server's own chmod would move the mask, and give the named user write access.
func TestExtendedACLIsLeft(t *testing.T) {
	const acl = "\x02\x00\x00\x00" + // u::rw-, u:1234:rw-, g::r--, m::r--, o::r--
		"\x01\x00\x06\x00\xff\xff\xff\xff\x02\x00\x06\x00\xd2\x04\x00\x00\x04\x00\x04\x00\xff\xff\xff\xff" +
		"\x10\x00\x04\x00\xff\xff\xff\xff\x20\x00\x04\x00\xff\xff\xff\xff"
	before := listing{"./": "0755 0:0", "file": "0644 1000:1000"}
	eachVersion(t, func(t *testing.T, version string) {
		s := newShare(t, version, trusting, before)
		must(t, unix.Setxattr(s.server+"/file", "system.posix_acl_access", []byte(acl), 0))
		nodeagent(t, 0, "fix", s.client, "--group", "100")
		before.with(listing{"./": "2775 0:100"}).expect(t, s.server)
	})
}

func TestSubPathLeavesTheRestAlone(t *testing.T) {
	before := listing{"./": "0755 0:0", "logs/": "0755 0:0", "logs/test/": "0755 0:0", "logs/test/a": "0644 0:0", "other/": "0755 0:0"}
	eachVersion(t, func(t *testing.T, version string) {
		s, bound := newShare(t, version, trusting, before), t.TempDir()
		must(t, unix.Mount(s.client+"/logs/test", bound, "", unix.MS_BIND, ""))
		defer func() { must(t, unix.Unmount(bound, 0)) }()
		nodeagent(t, 0, "fix", bound, "--group", "100")
		before.with(listing{"logs/test/": "2775 0:100", "logs/test/a": "0664 0:100"}).expect(t, s.server)
	})
}
