package perms

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func mustRecordAt(t *testing.T, root, at string, target Target) Record {
	t.Helper()
	record := mustRecord(t, filepath.Join(root, at), target)
	record.At = at
	return record
}

func TestUndoAtTreatsThatDirectoryAsItsTop(t *testing.T) {
	root := newVolume(t)
	build(t, root, "homes/ 0755 0:0", "homes/a/ 2770 7:200", "homes/a/f 0660 7:200", "homes/a/gone 0660 7:200")
	record := mustRecordAt(t, root, "homes/a", Target{Group: team, Pinned: true})
	must(t, os.Remove(filepath.Join(root, "homes/a/gone")))
	var order []string
	r, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{OnRestore: func(c Change) {
		order = append(order, c.Path+" "+stateOf(t, filepath.Join(root, "homes/a")).String())
	}})
	must(t, err)
	if want := []string{"homes/a/f 0770 7:100", "homes/a 2770 7:200"}; !slices.Equal(order, want) || !slices.Equal(r.Examples[UndoGone], []string{"homes/a/gone"}) {
		t.Errorf("restored %q, want %q; left %v", order, want, r.Examples)
	}
}

func TestUndoAtWithinAndExcept(t *testing.T) {
	all := []string{"h/a", "h/a/d", "h/a/d/f", "h/a/dd", "h/ab", "h/ab/f"}
	for name, c := range map[string]struct {
		within       string
		except, want []string
	}{
		"within above":      {within: "h", want: all},
		"within at":         {within: "h/a", want: all[:4]},
		"within below":      {within: "h/a/d", want: all[1:3]},
		"within beside":     {within: "other"},
		"except above":      {except: []string{"h"}},
		"except at":         {except: []string{"h/a"}, want: all[4:]},
		"except below":      {except: []string{"other", "h/a/d"}, want: []string{"h/a", "h/a/dd", "h/ab", "h/ab/f"}},
		"within and except": {within: "h/a/d", except: []string{"h/a/d"}},
	} {
		t.Run(name, func(t *testing.T) {
			root := newVolume(t)
			build(t, root, "other/ 0755 0:0", "h/ 0755 0:0", "h/a/ 0755 0:0", "h/a/d/ 0755 0:0", "h/a/d/f 0644 0:0", "h/a/dd 0644 0:0", "h/ab/ 0755 0:0", "h/ab/f 0644 0:0")
			original := snapshot(t, root)
			passes := []Record{mustRecordAt(t, root, "h/a", Target{Group: team}), mustRecordAt(t, root, "h/ab", Target{Group: team})}
			for i := range passes {
				passes[i].Except, passes[i].Count = c.except, int64(len(changesIn(passes[i])))
			}
			want, progress := snapshot(t, root), new(Progress)
			for _, path := range c.want {
				want[path] = original[path]
			}
			r, err := openTreeAt(t, root).Undo(t.Context(), passes, UndoOptions{Within: c.within, Progress: progress})
			must(t, err)
			expectSame(t, "after the undo", snapshot(t, root), want)
			if n := int64(len(c.want)); r.Restored != n || progress.Counts().Entries() != n || progress.Total() != n {
				t.Errorf("got %+v of %d, want %d restored", r, progress.Total(), n)
			}
		})
	}
}

func TestUndoFollowsARenamedAt(t *testing.T) {
	for name, c := range map[string]struct {
		top string
		as  func(Record) Record
	}{
		"with births":          {"0755 0:0", func(r Record) Record { return r }},
		"without":              {"0755 0:0", withoutBirths},
		"that was not changed": {"2775 0:100", withoutBirths},
	} {
		t.Run(name, func(t *testing.T) {
			root := newVolume(t)
			build(t, root, "old/ 0755 0:0", "a/ "+c.top, "a/f 0644 0:0", "a/d/ 0755 0:0", "a/d/f 0644 0:0", "a/out/ 0755 0:0", "a/out/f 0644 0:0")
			record := c.as(mustRecordAt(t, root, "a", Target{Group: team}))
			rename(t, root, "a/out", "out")
			rename(t, root, "a/d", "a/e")
			rename(t, root, "a", "old/b")
			build(t, root, "a/ 2775 0:100", "a/f 0664 0:100")

			was := snapshot(t, root)
			r, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{Within: "a"})
			must(t, err)
			expectSame(t, "after an undo within the old name", snapshot(t, root), was)
			if r.Failed == 0 {
				t.Errorf("an undo within the old name takes the directory for deleted: %+v", r)
			}

			expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{UndoGone: 2})
			expect(t, root, "old/b/ "+c.top, "old/b/f 0644 0:0", "old/b/e/f 0644 0:0", "a/ 2775 0:100", "a/f 0664 0:100", "out/f 0664 0:100")
		})
	}
}

func TestAnAtThatIsGoneIsNoError(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 0:0", "a/f 0644 0:0")
	record := mustRecordAt(t, root, "a", Target{Group: team})
	must(t, os.RemoveAll(filepath.Join(root, "a")))
	expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{UndoGone: 2})

	build(t, root, "reused/ 2775 0:100")
	reused := edited(withoutBirths(record), func(c *Change) {
		if c.Path == "." {
			c.Inode = inodeNumber(t, filepath.Join(root, "reused"))
		}
	})
	expectUndoLeft(t, mustUndo(t, root, reused), map[UndoCause]int64{UndoGone: 2})
	expect(t, root, "reused/ 2775 0:100")
}

func TestAtLeadsThroughNoLinkOrMountAndNotUp(t *testing.T) {
	root, outside := newVolume(t), newVolume(t)
	build(t, outside, "a/ 0755 0:0", "a/f 0644 0:0")
	build(t, root, "mount/ 0755 0:0")
	record := mustRecordAt(t, outside, "a", Target{Group: team})
	mountAt(t, filepath.Join(root, "mount"), outside, "", unix.MS_BIND, "")
	must(t, errors.Join(os.Symlink(outside, root+"/link"), os.Symlink(outside+"/a", root+"/last")))
	was := snapshot(t, outside)
	for _, record.At = range []string{"mount/a", "link/a", "last"} {
		expectUndoLeft(t, mustUndo(t, root, record), map[UndoCause]int64{UndoGone: 2})
	}
	for _, record.At = range []string{"../" + filepath.Base(outside) + "/a", outside + "/a", "."} {
		if _, err := openTreeAt(t, root).Undo(t.Context(), []Record{record}, UndoOptions{}); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%s: got %v", record.At, err)
		}
	}
	expectSame(t, "outside", snapshot(t, outside), was)
}

// recordInterrupted makes a pass that is stopped after some batches, and then resumed.
func recordInterrupted(t *rapid.T, path string) (records []Record) {
	tree, err := Open(t.Context(), path)
	must(t, err)
	defer func() { must(t, tree.Close()) }()
	target, progress := drawTarget(t), new(Progress)
	for _, batches := range []int{rapid.IntRange(1, 6).Draw(t, "batches"), -1} {
		var changes []Change
		ctx, cancel := context.WithCancel(t.Context())
		_, err = tree.Fix(ctx, target, Options{Workers: 1, Progress: progress, Resume: progress.Checkpoint(), BeforeChange: func(batch []Change) error {
			changes = append(changes, batch...)
			if batches--; batches == 0 {
				cancel()
			}
			return nil
		}})
		cancel()
		if len(changes) > 0 {
			records = append(records, recordOf(changes))
		}
	}
	must(t, err)
	return records
}

func TestOneUndoForEachPassDoesWhatOneForAllDoes(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		drawn := drawTree(t)
		root := drawn.plant(t, dir)
		dirs := slices.DeleteFunc(slices.Clone(drawn), func(s sprout) bool { return s.kind != unix.S_IFDIR || s.linkTo != "" })
		original := snapshot(t, root)
		var passes []Record
		for range rapid.IntRange(1, 3).Draw(t, "passes") {
			at := rapid.SampledFrom(dirs).Draw(t, "at").path
			for _, record := range recordInterrupted(t, filepath.Join(root, at)) {
				if at != "." {
					record.At = at
				}
				passes = append(passes, record)
			}
		}
		tree, err := Open(t.Context(), root)
		must(t, err)
		defer func() { must(t, tree.Close()) }()

		foreseen := snapshot(t, root)
		dry, err := tree.Undo(t.Context(), passes, UndoOptions{DryRun: true, OnRestore: func(c Change) {
			foreseen[c.Path] = state{Attrs: c.After}
		}})
		if err != nil || dry.Left+dry.Failed > 0 {
			t.Fatalf("the dry run gives %+v, %v", dry, err)
		}
		for _, s := range dirs {
			if foreseen[s.path].Attrs != original[s.path].Attrs {
				t.Fatalf("the dry run leaves %q as %v, want %v", s.path, foreseen[s.path], original[s.path])
			}
		}

		size := 1
		if rapid.Bool().Draw(t, "in one call") {
			size = max(1, len(passes))
		}
		for _, some := range slices.Backward(slices.Collect(slices.Chunk(passes, size))) {
			_, err := tree.Undo(t.Context(), some, UndoOptions{})
			must(t, err)
		}
		expectSame(t, "after the undo", snapshot(t, root), original)
	})
}

func TestOneUndoForEachPassGivesBackWhatAFailedPassDropped(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 0750 0:7", "suid 4755 0:7")
	original, target := snapshot(t, fs.Backing), Target{Group: team, Rule: Kubelet, ACL: true}
	must(t, fs.Set(failing(unix.EIO, "suid", faultfs.Chmod)))
	first, _ := recordPass(t.Context(), openTreeAt(t, fs.Dir), target)
	expect(t, fs.Backing, "suid 0755 0:100")
	must(t, fs.Set(faultfs.Faults{}))
	mustUndo(t, fs.Dir, mustRecord(t, fs.Dir, target))
	mustUndo(t, fs.Dir, first)
	expectSame(t, "after both undos", snapshot(t, fs.Backing), original)
}

func TestAFailureBelowKeepsSetgidOffTheTopOfAnOlderPass(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 7:200", "a/ 2770 7:200")
	older := mustRecord(t, fs.Dir, Target{Group: team, Pinned: true})
	build(t, fs.Backing, "a/stuck 0660 7:200")
	newer := mustRecordAt(t, fs.Dir, "a", Target{Group: team, Pinned: true})
	must(t, fs.Set(failing(unix.EIO, "stuck", faultfs.Chown)))
	if r, err := openTreeAt(t, fs.Dir).Undo(t.Context(), []Record{older, newer}, UndoOptions{}); err != nil || r.Failed != 1 {
		t.Fatalf("got %+v, %v", r, err)
	}
	expect(t, fs.Backing, "./ 0770 7:200", "a/ 0770 7:200")
}

func TestTopChangeUndoesFixEmpty(t *testing.T) {
	for name, target := range map[string]Target{"plain": {Group: team}, "with an ACL": {Group: team, ACL: true}} {
		for _, since := range [][]string{nil, {"new 0664 1000:100"}} {
			t.Run(name, func(t *testing.T) {
				root := newVolume(t)
				build(t, root, "./ 0700 33:33")
				original, tree := stateOf(t, root), openTreeAt(t, root)
				fixed, err := tree.FixEmpty(t.Context(), target)
				must(t, err)
				expect(t, root, "./ 2770 33:100")
				if again, err := tree.FixEmpty(t.Context(), target); err != nil || again.TopChange != nil {
					t.Errorf("a finished top gives %+v, %v", again.TopChange, err)
				}
				build(t, root, since...)
				want := snapshot(t, root)
				want["."] = original
				r := mustUndo(t, root, Record{Top: []Change{*fixed.TopChange}})
				if got := snapshot(t, root); !maps.Equal(got, want) || r.Restored != 1 {
					t.Errorf("got %v and %+v, want %v", got, r, want)
				}
			})
		}
	}
}
