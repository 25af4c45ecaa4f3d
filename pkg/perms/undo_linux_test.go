package perms

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/undo"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func recordOf(changes []Change) Record {
	var record Record
	var below []Change
	for _, c := range changes {
		if c.Path == "." {
			record.Top = append(record.Top, c)
		} else {
			below = append(below, c)
		}
	}
	record.Entries = func(yield func(Change, error) bool) {
		for _, c := range below {
			if !yield(c, nil) {
				return
			}
		}
	}
	return record
}

func recordPass(ctx context.Context, tree *Tree, target Target) (Record, error) {
	var changes []Change
	_, err := tree.Fix(ctx, target, Options{BeforeChange: func(batch []Change) error {
		changes = append(changes, batch...)
		return nil
	}})
	return recordOf(changes), err
}

func mustRecord(t *testing.T, root string, target Target) Record {
	t.Helper()
	record, err := recordPass(t.Context(), openTreeAt(t, root), target)
	must(t, err)
	return record
}

func mustUndo(t *testing.T, root string, passes ...Record) UndoResult {
	t.Helper()
	result, err := openTreeAt(t, root).Undo(t.Context(), passes, UndoOptions{})
	must(t, err)
	if result.Failed > 0 {
		t.Fatalf("failures: %v", result.Failures)
	}
	return result
}

func expectUndoLeft(t *testing.T, result UndoResult, want map[UndoCause]int64) {
	t.Helper()
	if !maps.Equal(result.LeftBy, want) {
		t.Errorf("left %v (%v), want %v", result.LeftBy, result.Examples, want)
	}
}

func TestUndoLeavesWhatUsersChangedSince(t *testing.T) {
	root := newVolume(t)
	at := func(name string) string { return filepath.Join(root, name) }
	build(t, root, "same 0644 1000:7", "edited 0644 1000:7", "chmod 0644 1000:7", "chgrp 0644 1000:7", "chown 0644 1000:7",
		"deleted 0644 1000:7", "replaced 0644 1000:7", "moved/ 0755 1000:7", "moved/file 0644 1000:7", "acl/ 0755 1000:7")
	record := mustRecord(t, root, Target{Group: team, ACL: true})

	build(t, root, "chmod 0600 1000:100", "chgrp 0664 1000:8", "chown 0664 1001:100", "new 0664 1000:100")
	must(t, errors.Join(
		os.WriteFile(at("edited"), []byte("more"), 0), os.Remove(at("deleted")),
		os.Rename(at("new"), at("replaced")), os.Rename(at("moved"), at("elsewhere")),
		unix.Setxattr(at("acl"), fd.XattrDefaultACL, fd.DefaultACLFor(0), 0),
	))
	expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{UndoChanged: 4, UndoReplaced: 1, UndoGone: 1})
	expect(t, root, "./ 0755 0:0", "same 0644 1000:7", "edited 0644 1000:7", "chmod 0600 1000:100", "chgrp 0664 1000:8",
		"chown 0664 1001:100", "replaced 0664 1000:100", "elsewhere/file 0644 1000:7", "acl/ 2775 1000:100")
	if stateOf(t, at("acl")).defaultACL == "" || stateOf(t, root).defaultACL != "" {
		t.Error("want the user's default ACL kept, and the pass's removed")
	}
}

// Storage cannot be made to use a number again, so the record is made older.
func TestUndoLeavesANewFileWithAnOldInodeNumber(t *testing.T) {
	root := newVolume(t)
	build(t, root, "file 0644 1000:7")
	record := mustRecord(t, root, Target{Group: team})
	changes := record.Top
	for c := range record.Entries {
		if c.Born.IsZero() {
			t.Skip("this kernel's tmpfs keeps no birth times")
		}
		c.Born = c.Born.Add(-time.Nanosecond)
		changes = append(changes, c)
	}
	expectUndoLeft(t, mustUndo(t, root, recordOf(changes)), map[UndoCause]int64{UndoReplaced: 1})
	expect(t, root, "file 0664 1000:100")
}

func TestUndoGivesPrivilegesOnlyToTheSameContents(t *testing.T) {
	root := newVolume(t)
	at := func(name string) string { return filepath.Join(root, name) }
	for _, name := range []string{"same", "forged", "open", "huge", "capable", "forgedcapable"} {
		must(t, os.WriteFile(at(name), []byte("good"), 0o755))
	}
	must(t, os.Truncate(at("huge"), fd.MaxDigested+1))
	build(t, root, "same 6755 1000:7", "forged 2755 1000:7", "open 4755 0:0", "huge 4755 0:0", "capable 0755 0:0",
		"forgedcapable 0755 0:0", "capablesince 0755 0:0")
	giveCapability(t, at("capable"))
	giveCapability(t, at("forgedcapable"))
	record := mustRecord(t, root, Target{Group: team, Rule: Kubelet})

	for _, name := range []string{"forged", "forgedcapable"} {
		info, err := os.Stat(at(name))
		must(t, err)
		must(t, errors.Join(os.WriteFile(at(name), []byte("evil"), 0), os.Chmod(at(name), info.Mode()), os.Chtimes(at(name), info.ModTime(), info.ModTime())))
	}
	giveCapability(t, at("capablesince"))
	writer, err := os.OpenFile(at("open"), os.O_WRONLY, 0)
	must(t, err)
	defer func() { must(t, writer.Close()) }()

	want := map[UndoCause]int64{UndoPrivileges: 4, UndoChanged: 1}
	dry, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{DryRun: true})
	must(t, err)
	expectUndoLeft(t, dry, want)
	expectUndoLeft(t, mustUndo(t, root, record), want)
	expect(t, root, "same 6755 1000:7", "forged 0755 1000:7", "open 0755 0:0", "huge 0755 0:0", "forgedcapable 0755 0:0")
	for name, want := range map[string]bool{"capable": true, "capablesince": true, "forgedcapable": false} {
		expectCapability(t, at(name), want)
	}
}

func TestUndoAfterAStopBetweenAnyTwoCalls(t *testing.T) {
	for _, op := range []faultfs.Op{faultfs.Chmod, faultfs.Chown, faultfs.Setxattr} {
		for _, name := range []string{".", "dir", "suid"} {
			t.Run(string(op)+" of "+name, func(t *testing.T) {
				fs := faultfs.New(t)
				build(t, fs.Backing, "./ 0750 0:7", "dir/ 0750 1000:7", "dir/file 0640 1000:7", "suid 4755 0:7")
				before, tree := snapshot(t, fs.Backing), openTreeAt(t, fs.Dir)
				faults := failing(unix.EIO, name, op)

				// The pass is stopped, taken up again, and followed by one for another group.
				target, other := Target{Group: team, Rule: Kubelet, ACL: true}, Target{Group: team + 1, Rule: Kubelet, ACL: true}
				must(t, fs.Set(faults))
				first, _ := recordPass(t.Context(), tree, target)
				must(t, fs.Set(faultfs.Faults{}))
				passes := []Record{first, mustRecord(t, fs.Dir, target), mustRecord(t, fs.Dir, other)}

				must(t, fs.Set(faults))
				stopped, err := tree.Undo(t.Context(), passes, UndoOptions{})
				if hasCall := op != faultfs.Setxattr || name != "suid"; hasCall && err == nil && stopped.Failed == 0 {
					t.Error("the fault went unreported")
				}
				must(t, fs.Set(faultfs.Faults{}))
				mustUndo(t, fs.Dir, passes...)
				expectSame(t, "after the second undo", snapshot(t, fs.Backing), before)
			})
		}
	}
}

func TestTopIsNeverFinishedOverAHalfUndoneTree(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:7", "stuck 0660 0:7")
	fill(t, fs.Backing, 20)
	record := mustRecord(t, fs.Dir, Target{Group: team, Pinned: true})

	must(t, fs.Set(failing(unix.EIO, "stuck", faultfs.Chown)))
	result, err := openTreeAt(t, fs.Dir).Undo(t.Context(), []Record{record}, UndoOptions{OnRestore: func(Change) {
		if top := stateOf(t, fs.Backing); top.Mode.Has(setgid) {
			t.Errorf("the top is %s in mid-undo", top)
		}
	}})
	if err != nil || result.Restored != 21 || result.Failed != 1 {
		t.Fatalf("got %+v, %v", result, err)
	}
	must(t, fs.Set(faultfs.Faults{}))
	mustUndo(t, fs.Dir, record)
	expect(t, fs.Backing, "./ 2770 0:7", "stuck 0660 0:7")
}

func TestTopThatWasChangedSinceLosesOnlyTheMark(t *testing.T) {
	root := newVolume(t)
	build(t, root, "file 0644 0:0")
	record := mustRecord(t, root, Target{Group: team})
	build(t, root, "./ 2777 0:100")
	expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{UndoChanged: 1})
	expect(t, root, "./ 0777 0:100", "file 0644 0:0")
}

func TestUndoDoesNotTrustStorageThatIgnoresIt(t *testing.T) {
	fs := faultfs.New(t)
	fill(t, fs.Backing, 2*maxErrors)
	record := mustRecord(t, fs.Dir, Target{Group: team})
	must(t, fs.Set(faultfs.Faults{IgnoreChown: true}))
	result, err := openTreeAt(t, fs.Dir).Undo(t.Context(), []Record{record}, UndoOptions{})
	if !errors.Is(err, ErrIgnored) || result.Restored != 0 || result.Failed == 2*maxErrors {
		t.Errorf("got %+v and %v, want an early ErrIgnored", result, err)
	}
}

func TestUndoKnowsItsVolumeThroughAnyMount(t *testing.T) {
	fs, twin := faultfs.New(t), faultfs.New(t)
	for _, root := range []string{fs.Backing, twin.Backing} {
		build(t, root, "dir/ 0755 0:0", "dir/file 0644 0:0")
	}
	if twinInode, inode := inodeNumber(t, twin.Dir+"/dir/file"), inodeNumber(t, fs.Dir+"/dir/file"); twinInode == inode {
		// Without birth times, nothing tells such twins apart.
		must(t, os.Rename(twin.Backing+"/dir/file", twin.Backing+"/dir/oldfile"))
		must(t, os.Rename(twin.Backing+"/dir", twin.Backing+"/old"))
		build(t, twin.Backing, "dir/ 0755 0:0", "dir/file 0644 0:0")
	}
	record := mustRecord(t, fs.Dir, Target{Group: team})
	twinRecord := mustRecord(t, twin.Dir, Target{Group: team})
	for _, other := range []string{twin.Dir, fs.Dir + "/dir", newVolume(t)} {
		before := snapshot(t, other)
		if _, err := openTreeAt(t, other).Undo(t.Context(), []Record{record}, UndoOptions{}); !errors.Is(err, undo.ErrOtherTree) {
			t.Errorf("%s: got %v, want undo.ErrOtherTree", other, err)
		}
		expectSame(t, "another tree", snapshot(t, other), before)
	}

	again, err := faultfs.Mount(t.Context(), faultfs.Options{Backing: fs.Backing, Dir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, again.Close()) })
	if r := mustUndo(t, again.Dir, record, twinRecord); r.Restored != 3 || r.Passes != 1 || r.OtherPasses != 1 {
		t.Errorf("through another mount: %+v", r)
	}
}

func inodeNumber(t *testing.T, path string) uint64 {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Lstat(path, &st))
	return st.Ino
}

func TestUndoAtAnyDepth(t *testing.T) {
	const levels = 5000
	root := newVolume(t)
	at, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	for range levels {
		must(t, errors.Join(unix.Mkdirat(at, "d", 0o755), unix.Mknodat(at, "f", unix.S_IFREG|0o644, 0)))
		next, err := unix.Openat(at, "d", unix.O_PATH|unix.O_CLOEXEC, 0)
		must(t, errors.Join(err, unix.Close(at)))
		at = next
	}
	defer func() { must(t, unix.Close(at)) }()
	record := mustRecord(t, root, Target{Group: team})

	tree, held := openTreeAt(t, root), descriptorsUnder(t, root)
	result, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{OnRestore: func(c Change) {
		if strings.Count(c.Path, "/")%1000 == 0 {
			if n := descriptorsUnder(t, root) - held; n > 3*undo.Workers {
				t.Errorf("%d descriptors are open", n)
			}
		}
	}})
	var deepest unix.Stat_t
	must(t, errors.Join(err, unix.Fstat(at, &deepest)))
	if result.Restored != 2*levels+1 || deepest.Gid != 0 || descriptorsUnder(t, root) != held {
		t.Errorf("restored %d; the deepest has group %d; %d descriptors stay open", result.Restored, deepest.Gid, descriptorsUnder(t, root)-held)
	}
}
