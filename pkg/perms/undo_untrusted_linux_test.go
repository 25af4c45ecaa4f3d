package perms

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// forge returns an untrusted record by which each path, from at, was as given before a pass.
func forge(t *testing.T, root, at string, before map[string]Attrs) Record {
	t.Helper()
	var changes []Change
	for path, attrs := range before {
		full := filepath.Join(root, at, path)
		info, err := os.Lstat(full)
		must(t, err)
		changes = append(changes, Change{Path: path, Inode: inodeNumber(t, full), Type: info.Mode().Type(), Before: attrs, After: stateOf(t, full).Attrs})
	}
	record := recordOf(changes)
	record.At, record.Untrusted, record.Unended = at, true, true
	return record
}

func TestUntrustedRecordGivesPrivilegesOnlyToDirectories(t *testing.T) {
	for _, within := range []string{"", "d"} {
		root := newVolume(t)
		build(t, root, "d/ 2770 0:7", "d/e/ 2770 0:7", "d/suid 6755 0:7", "d/capable 0755 0:7", "d/fifo| 4644 0:7")
		giveCapability(t, root+"/d/capable")
		record := mustRecord(t, root, Target{Group: team, Rule: Kubelet})
		record.Untrusted = true
		for _, dry := range []bool{true, false} {
			r, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{DryRun: dry, Within: within})
			must(t, err)
			expectUndoLeft(t, r, map[UndoCause]int64{UndoPrivileges: 3})
		}
		expect(t, root, "d/ 2770 0:7", "d/e/ 2770 0:7", "d/suid 0755 0:7", "d/capable 0755 0:7", "d/fifo| 0644 0:7")
		expectCapability(t, root+"/d/capable", false)
	}
}

func TestForgedRecordLeavesNoFileWithMorePrivileges(t *testing.T) {
	root := newVolume(t)
	build(t, root, "plain 0755 1000:7", "mine 6755 1000:7", "roots 4700 0:0", "capable 0700 0:0", "dormant 0600 0:0")
	giveCapability(t, root+"/capable")
	giveCapability(t, root+"/dormant")
	capability := make([]byte, 20)
	_, err := unix.Getxattr(root+"/capable", fd.XattrCapabilities, capability)
	must(t, err)
	record := edited(forge(t, root, "", map[string]Attrs{
		"plain": {Mode: 0o4755}, "mine": {Mode: 0o6755}, "roots": {Mode: 0o4777}, "capable": {Mode: 0o777}, "dormant": {Mode: 0o755},
	}), func(c *Change) {
		if c.Path == "capable" {
			c.Seal = &Seal{Capabilities: capability}
		}
	})
	record.Untrusted = true
	mustUndo(t, root, record)
	expect(t, root, "plain 0755 0:0", "mine 0755 0:0", "roots 0777 0:0", "capable 0777 0:0", "dormant 0600 0:0")
	expectCapability(t, root+"/capable", false)
}

func TestForgedRecordChangesNothingOutsideItsDirectory(t *testing.T) {
	onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
		root := newVolume(t)
		build(t, root, "mine/ 0755 0:0", "mine/d/ 0755 0:0", "mine/twice 0600 0:0", "mine/null% 0600 0:0", "theirs/ 0700 0:0", "theirs/linked 0600 0:0", "theirs/target 0600 0:0")
		must(t, errors.Join(
			os.Link(root+"/theirs/linked", root+"/mine/linked"), os.Link(root+"/mine/twice", root+"/mine/d/twice"),
			os.Symlink("../theirs/target", root+"/mine/symlink"), os.Symlink("../theirs", root+"/mine/through"),
		))
		tree, was := openTreeAt(t, root), snapshot(t, root+"/theirs")
		tree.top = tree.top.WithKernel(k)
		open := Attrs{UID: 1000, Mode: 0o666}
		for path, failure := range map[string]string{
			"linked": "hard link outside", "null": "a device", "../theirs/target": "not a path below", "through/target": "", "symlink": "", "twice": "",
		} {
			record := forge(t, root, "mine", map[string]Attrs{".": {Mode: 0o755}, path: open})
			r, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{})
			if !strings.Contains(fmt.Sprint(r.Failures, err), failure) {
				t.Errorf("%s: got %+v, %v; want the failure %q", path, r, err, failure)
			}
		}
		expect(t, root, "mine/null% 0600 0:0", "mine/twice 0666 1000:0")

		record := forge(t, root, "theirs", map[string]Attrs{".": open, "target": open})
		for _, record.At = range []string{"mine", "missing"} {
			if r, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{}); err != nil || r.Failed != 1 {
				t.Errorf("another directory's inode at %s: got %+v, %v", record.At, r, err)
			}
		}
		expectSame(t, "outside", snapshot(t, root+"/theirs"), was)
	})
}
