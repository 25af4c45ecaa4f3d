package perms

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func rename(t failer, root, from, to string) {
	t.Helper()
	must(t, os.Rename(filepath.Join(root, from), filepath.Join(root, to)))
}

func changesIn(record Record) []Change {
	changes := slices.Clone(record.Top)
	for c := range record.Entries {
		changes = append(changes, c)
	}
	return changes
}

func edited(record Record, edit func(*Change)) Record {
	changes := changesIn(record)
	for i := range changes {
		edit(&changes[i])
	}
	result := recordOf(changes)
	result.At = record.At
	return result
}

// withoutBirths returns the record as it would be from NFS.
func withoutBirths(record Record) Record {
	return edited(record, func(c *Change) { c.Born = time.Time{} })
}

func statesByInode(t failer, root string) map[string]state {
	states := map[string]state{}
	for path, s := range snapshot(t, root) {
		var st unix.Stat_t
		must(t, unix.Lstat(filepath.Join(root, path), &st))
		states[fmt.Sprint("inode ", st.Ino)] = s
	}
	return states
}

func TestUndoFollowsAnyRenamesOfDirectories(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		root := drawTree(t).plant(t, dir)
		tree, err := Open(t.Context(), root)
		must(t, err)
		defer func() { must(t, tree.Close()) }()
		original := statesByInode(t, root)
		record, err := recordPass(t.Context(), tree, drawTarget(t))
		must(t, err)

		// A directory that is not on record is missed only if a newer one, or none, has its name.
		recorded := func(path string) bool {
			var st unix.Stat_t
			must(t, unix.Lstat(path, &st))
			return slices.ContainsFunc(changesIn(record), func(c Change) bool { return c.Inode == st.Ino })
		}
		for i := range rapid.IntRange(1, 4).Draw(t, "renames") {
			var dirs []string
			must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() && !strings.Contains(path, "/.snapshot") {
					dirs = append(dirs, path)
				}
				return err
			}))
			from, to := rapid.SampledFrom(dirs).Draw(t, "from"), rapid.SampledFrom(dirs).Draw(t, "to")
			switch {
			case from == root, strings.HasPrefix(to+"/", from+"/"):
			case !strings.HasPrefix(from, to+"/") && recorded(from) && recorded(to) && rapid.Bool().Draw(t, "swap"):
				must(t, unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_EXCHANGE))
			default:
				must(t, os.Rename(from, filepath.Join(to, fmt.Sprint("moved", i))))
			}
		}
		dry, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{DryRun: true})
		must(t, err)
		result, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{})
		must(t, err)
		expectSame(t, "after the undo", statesByInode(t, root), original)
		if result.Failed+result.Left > 0 || dry.Restored != result.Restored || descriptorsUnder(t, root) != 1 {
			t.Fatalf("got %+v after the dry run %+v, and %d descriptors", result, dry, descriptorsUnder(t, root))
		}
	})
}

func TestUndoFollowsNestedRenamesWithoutBirthTimes(t *testing.T) {
	onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
		root := newVolume(t)
		build(t, root, "a/ 2770 7:200", "a/f 0660 7:200", "a/plain 0660 7:200", "a/b/ 2770 7:200", "a/b/c/ 0755 7:7", "a/b/c/g 0644 7:7", "wide/ 0755 0:0")
		record := withoutBirths(mustRecord(t, root, Target{Group: team, Pinned: true}))
		for i := range 3000 {
			build(t, root, fmt.Sprintf("wide/%d/ 0755 0:0", i))
		}
		rename(t, root, "a/plain", "a/other")
		rename(t, root, "a/b", "wide/0/y")
		rename(t, root, "a", "wide/2999/x")
		build(t, root, "a/ 2770 7:100", "a/f 0660 7:100")

		tree := openTreeAt(t, root)
		tree.top = tree.top.WithKernel(k)
		var restored []string
		result, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{OnRestore: func(c Change) { restored = append(restored, c.Path) }})
		must(t, err)
		expect(t, root, "wide/2999/x/ 2770 7:200", "wide/2999/x/f 0660 7:200", "wide/2999/x/other 0660 7:100",
			"wide/0/y/ 2770 7:200", "wide/0/y/c/ 0755 7:7", "wide/0/y/c/g 0644 7:7", "a/ 2770 7:100", "a/f 0660 7:100")
		if !maps.EqualFunc(result.Examples, map[UndoCause][]string{UndoGone: {"a/plain"}}, slices.Equal) || !slices.Contains(restored, "wide/0/y/c/g") {
			t.Errorf("restored %q, and left %v", restored, result.Examples)
		}
	})
}

func TestARenamedDirectoryIsProvenByARenamedOneInIt(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 0:0", "a/b/ 0755 0:0", "a/b/c/ 0755 0:0", "a/b/c/f 0644 0:0")
	record := withoutBirths(mustRecord(t, root, Target{Group: team}))
	rename(t, root, "a/b/c", "a/b/z")
	rename(t, root, "a", "x")
	expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{})
	expect(t, root, "x/ 0755 0:0", "x/b/ 0755 0:0", "x/b/z/ 0755 0:0", "x/b/z/f 0644 0:0")
}

// Storage cannot be made to use a number again, so the record is given the new directory's.
func TestUndoLeavesANewDirectoryWithAnOldInodeNumber(t *testing.T) {
	for name, as := range map[string]func(Record) Record{"with births": func(r Record) Record { return r }, "without": withoutBirths} {
		for _, mode := range []string{"2770 7:100", "0770 7:200"} {
			t.Run(name+" "+mode, func(t *testing.T) {
				root := newVolume(t)
				build(t, root, "old/ 2770 7:200", "old/f 0660 7:200", "marked/ 2770 7:200")
				record := mustRecord(t, root, Target{Group: team, Pinned: true})
				must(t, os.RemoveAll(filepath.Join(root, "old")))
				build(t, root, "new/ "+mode, "new/f 0660 7:100")
				record = edited(record, func(c *Change) {
					if c.Path == "old" {
						c.Inode, c.Born = inodeNumber(t, filepath.Join(root, "new")), c.Born.Add(-time.Nanosecond)
					}
				})
				if left := mustUndo(t, root, as(record)).Left; left != 2 {
					t.Errorf("%d entries are left, want 2", left)
				}
				expect(t, root, "new/ "+mode, "new/f 0660 7:100")
			})
		}
	}
}

func TestUndoFindsARenamedDirectoryThatThePassDidNotChange(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2775 0:100", "logs/ 2775 0:100", "logs/a 0644 0:0", "logs/b 0644 0:0", "logs/c 0644 0:0", "keep/ 2775 0:100")
	record := mustRecord(t, root, Target{Group: team})
	rename(t, root, "logs/a", "keep/a")
	rename(t, root, "logs", "logs.1")
	expectUndoLeft(t, mustUndo(t, root, withoutBirths(record)), map[UndoCause]int64{UndoGone: 1})
	expect(t, root, "logs.1/ 2775 0:100", "logs.1/b 0644 0:0", "logs.1/c 0644 0:0", "keep/a 0664 0:100")
}

func TestUndoSearchesNeitherSnapshotsNorMounts(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 0:0", "a/f 0644 0:0", "b/ 0755 0:0", "b/f 0644 0:0", "hidden/ 0755 0:0", "mount/ 0755 0:0")
	record := mustRecord(t, root, Target{Group: team})
	build(t, root, ".snapshot/ 0755 0:0")
	rename(t, root, "a", ".snapshot/a")
	outside := t.TempDir()
	rename(t, root, "b", "hidden/b")
	mountAt(t, outside, filepath.Join(root, "hidden"), "", unix.MS_BIND, "")
	mountAt(t, filepath.Join(root, "mount"), outside, "", unix.MS_BIND, "")
	mountAt(t, filepath.Join(root, "hidden"), "tmpfs", "tmpfs", 0, "")
	must(t, os.Symlink(outside, filepath.Join(root, "link")))
	mustUndo(t, root, record)
	expect(t, root, ".snapshot/a/f 0664 0:100", "mount/b/f 0664 0:100")
}

func TestUndoListsNothingWhileNoDirectoryIsMissing(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "a/ 0755 0:0", "a/deleted 0644 0:0", "a/f 0644 0:0")
	record := mustRecord(t, fs.Dir, Target{Group: team})
	must(t, os.Remove(filepath.Join(fs.Dir, "a/deleted")))
	must(t, fs.Set(failing(unix.EIO, "", faultfs.Opendir, faultfs.Readdir)))
	expectUndoLeft(t, mustUndo(t, fs.Dir, record), map[UndoCause]int64{UndoGone: 1})
}

func TestASearchThatCannotBeFinishedFailsAndMarksNothing(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 7:200", "a/ 2770 7:200", "a/f 0660 7:200", "into/ 2770 7:200")
	record := mustRecord(t, fs.Dir, Target{Group: team, Pinned: true})
	rename(t, fs.Dir, "a", "into/a")

	must(t, fs.Set(failing(unix.EIO, "into", faultfs.Opendir, faultfs.Readdir)))
	if r, err := openTreeAt(t, fs.Dir).Undo(t.Context(), []Record{record}, UndoOptions{}); err != nil || r.Failed != 1 {
		t.Fatalf("got %+v, %v", r, err)
	}
	expect(t, fs.Backing, "./ 0770 7:200", "into/ 0770 7:200", "into/a/f 0660 7:100")
	must(t, fs.Set(faultfs.Faults{}))
	mustUndo(t, fs.Dir, record)
	expect(t, fs.Backing, "./ 2770 7:200", "into/ 2770 7:200", "into/a/ 2770 7:200", "into/a/f 0660 7:200")
}

func TestAFailureInARenamedDirectoryKeepsSetgidOffItsNewParents(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "a/ 2770 7:200", "a/b/ 2770 7:200", "a/b/f 0660 7:200", "a/b/stuck 0660 7:200", "into/ 2770 7:200")
	record := mustRecord(t, fs.Dir, Target{Group: team, Pinned: true})
	rename(t, fs.Dir, "a/b", "into/c")
	must(t, fs.Set(failing(unix.EIO, "stuck", faultfs.Chown)))
	if r, err := openTreeAt(t, fs.Dir).Undo(t.Context(), []Record{record}, UndoOptions{}); err != nil || r.Failed != 1 {
		t.Fatalf("got %+v, %v", r, err)
	}
	expect(t, fs.Backing, "a/ 2770 7:200", "into/ 0770 7:200", "into/c/ 0770 7:200", "into/c/f 0660 7:200")
}

func TestTooManyMissingDirectoriesAreAFailure(t *testing.T) {
	root := newVolume(t)
	changes := changesIn(mustRecord(t, root, Target{Group: team}))
	for i := range 60_000 {
		changes = append(changes, Change{Path: fmt.Sprint(i), Inode: uint64(1000 + i), Type: fs.ModeDir})
	}
	r, err := openTreeAt(t, root).Undo(t.Context(), []Record{recordOf(changes)}, UndoOptions{DryRun: true})
	if err != nil || r.Failed != 1 || !strings.Contains(r.Failures[0], "too many directories") {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestADirectoryThatWasMovedOutOfWithinIsOutOfReach(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 0:0", "a/out/ 0755 0:0", "a/out/f 0644 0:0", "a/in/ 0755 0:0", "a/in/f 0644 0:0")
	record := mustRecord(t, root, Target{Group: team})
	rename(t, root, "a/out", "out")
	rename(t, root, "a/in", "a/renamed")
	r, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{Within: "a"})
	must(t, err)
	expectUndoLeft(t, r, map[UndoCause]int64{UndoGone: 2})
	expect(t, root, "out/ 2775 0:100", "out/f 0664 0:100", "a/renamed/ 0755 0:0", "a/renamed/f 0644 0:0")
}

// Without openat2, each name of a path is a call.
func TestUndoOfATreeTenTimesAsDeepTakesAboutTenTimesTheLookups(t *testing.T) {
	calls := func(levels int) int64 {
		root, path := newVolume(t), "d"
		var changes []Change
		for ; len(changes) < levels; path += "/d" {
			must(t, os.Mkdir(filepath.Join(root, path), 0o755))
			changes = append(changes, Change{Path: path, Inode: inodeNumber(t, filepath.Join(root, path)), Type: fs.ModeDir, After: Attrs{Mode: 0o755}})
		}
		slices.Reverse(changes)
		tree, progress := openTreeAt(t, root), new(Progress)
		tree.top = tree.top.WithKernel(fd.Kernel{})
		r, err := tree.Undo(t.Context(), []Record{recordOf(changes)}, UndoOptions{DryRun: true, Progress: progress})
		if err = errors.Join(err, tree.Close()); err != nil || r.Restored+r.Left != int64(levels) {
			t.Fatalf("got %+v, %v", r, err)
		}
		return progress.Calls()
	}
	if shallow, deep := calls(150), calls(1500); deep > 12*shallow {
		t.Errorf("%d calls against %d", deep, shallow)
	}
}
