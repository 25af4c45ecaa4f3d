package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// expectTrueMarks checks that each directory that has come to look finished
// since was has all below it as in final.
func expectTrueMarks(t failer, was, now, final map[string]state, group uint32) {
	t.Helper()
	for path, want := range final {
		for dir := path; now[path] != want && dir != "."; {
			if dir = filepath.Dir(dir); now[dir].SharedWith(group) && !was[dir].SharedWith(group) {
				t.Fatalf("%q is %v, while %q is %v and not yet %v", dir, now[dir], path, now[path], want)
			}
		}
	}
}

// The storage fails from one change on, which leaves the tree as a kill would.
func TestAKillAtAnyChangeLeavesTrueMarksAndCanBeFinishedOrUndone(t *testing.T) {
	target := Target{Group: team, Pinned: true, ACL: true}
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 0750 0:0", "plain/ 0755 7:0", "plain/in/ 2755 7:0", "plain/in/f 0644 7:0", "theirs/ 2770 7:200", "theirs/f 0660 7:200",
		"narrow/ 2755 7:100", "narrow/f 0644 7:100", "bare/ 0775 7:100", "bare/f 0644 7:7")
	was, tree := snapshot(t, fs.Backing), openTreeAt(t, fs.Dir)
	whole := mustRecord(t, fs.Dir, target)
	final, changes := snapshot(t, fs.Backing), statsOf(t, fs).Changes()
	mustUndo(t, fs.Dir, whole)

	for n := range changes {
		for _, finish := range []bool{false, true} {
			var killed Record
			must(t, fs.HoldAfter(n))
			wait := start(t, fs, func() (_ Result, err error) {
				killed, err = recordPass(t.Context(), tree, target)
				return Result{}, err
			})
			must(t, errors.Join(fs.Set(failing(unix.EIO, "", faultfs.Writes()...)), fs.Resume()))
			if _, err := wait(); !errors.Is(err, unix.EIO) {
				t.Fatalf("after %d changes: %v", n, err)
			}
			must(t, fs.Set(faultfs.Faults{}))
			expectTrueMarks(t, was, snapshot(t, fs.Backing), final, team)
			passes := []Record{killed}
			if finish {
				passes = append(passes, mustRecord(t, fs.Dir, target))
				expectSame(t, fmt.Sprint("finished after ", n), snapshot(t, fs.Backing), final)
			}
			expectUndoLeft(t, mustUndo(t, fs.Dir, passes...), map[UndoCause]int64{})
			expectSame(t, fmt.Sprint("undone after ", n), snapshot(t, fs.Backing), was)
		}
	}
}

func TestADirectoryIsOpenedFirstAndMarkedLast(t *testing.T) {
	for dir, meanwhile := range map[string]string{
		"a/ 0755 7:0": "a 0775 7:100", "a/ 2755 7:0": "a 0775 7:100", "a/ 2775 7:200": "a 0775 7:100", "a/ 2755 7:100": "a 2755 7:100",
	} {
		root := newVolume(t)
		build(t, root, dir, "a/b/ 2775 7:100", "a/b/f 0644 7:0")
		mustFix(t, root, Target{Group: team, Pinned: true}, before("a/b/f", func() { expect(t, root, meanwhile) }))
		expect(t, root, "a 2775 7:100")
	}
}

func TestAFaultKeepsEveryDirectoryAboveItUnmarked(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "a/ 0755 7:0", "a/b/ 0755 7:0", "a/b/bad 0644 7:0", "a/good/ 0755 7:0")
	must(t, fs.Set(failing(unix.EIO, "bad", faultfs.Chown)))
	if _, err := openTreeAt(t, fs.Dir).Fix(t.Context(), Target{Group: team}, Options{}); !errors.Is(err, unix.EIO) {
		t.Errorf("Fix gives %v", err)
	}
	expect(t, fs.Backing, "a 0775 7:100", "a/b 0775 7:100", "a/good 2775 7:100")
}

func TestADirectoryThatItsOwnerChangesBeforeItsMarkIsJudgedAgain(t *testing.T) {
	for _, c := range []struct{ from, meanwhile, want string }{
		{"a/ 0755 7:0", "a/ 0700 7:100", "a 0700 7:100"},
		{"a/ 0755 7:0", "a/ 0750 7:100", "a 2770 7:100"},
		{"a/ 2755 7:100", "a/.ssh/ 0700 7:7", "a 2755 7:100"},
	} {
		root := newVolume(t)
		build(t, root, "./ 2770 0:100", c.from, "a/f 0644 7:0")
		mustFix(t, root, Target{Group: team}, before("a/f", func() {
			build(t, root, c.meanwhile)
			time.Sleep(oldDecision)
		}))
		expect(t, root, c.want)
	}
}

func TestADirectoryThatItsOwnerClosesWhileItsMarkIsAnnouncedStaysClosed(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2770 0:100", "a/ 0755 7:0", "a/f 0644 7:0")
	mustFix(t, root, Target{Group: team}, Options{BeforeChange: func(batch []Change) error {
		switch change := batch[0]; {
		case change.Path == "a/f":
			build(t, root, "a/ 0750 7:100")
		case change.Before.Mode == 0o750:
			build(t, root, "a/ 0700 7:100")
		}
		return nil
	}})
	expect(t, root, "a 0700 7:100")
}

func TestASnapshotThatHasTheGroupIsNotEntered(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "~snapshot/ 2755 0:100", "~snapshot/~old 0644 0:100")
	must(t, fs.Set(failing(unix.EROFS, "~*", faultfs.Writes()...)))
	if r := mustFix(t, fs.Dir, Target{Group: team}, Options{}); r.Counts != (Counts{Changed: 1, Failed: 1}) {
		t.Errorf("counts are %+v", r.Counts)
	}
}

func TestWhatIsCreatedJustBeforeADirectorysMarkEndsRight(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:100", "a/ 0755 7:0")
	must(t, os.Chtimes(filepath.Join(fs.Backing, "a"), longAgo(), longAgo()))
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(2))
	wait := start(t, fs, func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) })
	build(t, fs.Backing, "a/late 0644 7:7")
	must(t, fs.Resume())
	_, err := wait()
	must(t, err)
	expect(t, fs.Backing, "a 2775 7:100", "a/late 0664 7:100")
}

// The writer acts before every task of the walk. In the directory that it is moved to, a file
// cannot be told from an old one, so one made under umask 007 gets the group only by a pin.
func TestWhatIsCreatedWithoutTheGroupAndMovedAwayEndsRight(t *testing.T) {
	for _, c := range []struct {
		top, from string
		mode      os.FileMode
		pinned    bool
	}{
		{"./ 0755 0:0", ".", 0o644, false},
		{"./ 0755 0:0", "tmp", 0o660, true},
		{"./ 2770 0:100", "tmp", 0o644, false},
	} {
		root := newVolume(t)
		build(t, root, c.top, "out1/ 2775 7:100", "tmp/ 0755 7:0", "out2/ 2775 7:100")
		fill(t, filepath.Join(root, "tmp"), 5)
		written, temporary := 0, filepath.Join(root, c.from, ".tmp")
		mustFix(t, root, Target{Group: team, Pinned: c.pinned}, Options{Workers: 1, Acquire: func(context.Context) (func(), error) {
			if written++; written > 60 {
				return func() {}, nil
			}
			time.Sleep(5 * time.Millisecond) // The kernel's clock for files is coarser than ours.
			return func() {}, errors.Join(os.WriteFile(temporary, nil, 0o600), os.Chmod(temporary, c.mode),
				os.Rename(temporary, filepath.Join(root, fmt.Sprint("out", 1+written%2), fmt.Sprint(written))))
		}})
		for path, now := range snapshot(t, root) {
			if now.GID != team {
				t.Errorf("written in %q under %q: %q is %v", c.from, c.top, path, now)
			}
		}
	}
}

func TestADirectoryWaitsForAFileThatIsChangedUnderAnotherName(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:100", "a/ 0775 7:100", "b/ 0775 7:100", "a/f 0644 7:0")
	must(t, os.Link(filepath.Join(fs.Backing, "a/f"), filepath.Join(fs.Backing, "b/f")))
	mustFix(t, fs.Dir, Target{Group: team, Rule: Kubelet}, Options{BeforeChange: func(batch []Change) error {
		if filepath.Base(batch[0].Path) == "f" {
			time.Sleep(oldDecision) // Time for the other directory to be marked, if it were to.
			expect(t, fs.Backing, "a 0775 7:100", "b 0775 7:100")
		}
		return nil
	}})
	expect(t, fs.Backing, "a 2775 7:100", "b 2775 7:100", "a/f 0664 7:100")
}

func TestALinkThatWasChangedSinceItWasReadIsNotLocked(t *testing.T) {
	var locks linkLocks
	file := func(number uint64) *entry { return &entry{inode: inode{links: 2}, status: fd.Status{Number: number}} }
	if !locks.acquire(file(1), 0) || locks.acquire(file(1), 0) {
		t.Fatal("want a file locked once")
	}
	locks.release(file(1))
	if locks.acquire(file(1), 0) || !locks.acquire(file(2), 0) || !locks.acquire(file(1), 1) {
		t.Error("want only the reading from before the release refused")
	}
}

func TestRestoreTop(t *testing.T) {
	for _, c := range []struct {
		from, to  string
		announced int
		want      error
	}{
		{"./ 0777 0:100", "./ 2777 0:100", 1, nil},
		{"./ 2750 7:100", "./ 2770 7:100", 1, nil},
		{"./ 2770 0:100", "./ 2770 0:100", 0, nil},
		{"./ 0750 0:200", "./ 0750 0:200", 0, ErrTopChanged},
	} {
		root := newVolume(t)
		build(t, root, c.from, "f 0644 7:0")
		tree := openTreeAt(t, root)
		for _, dry := range []bool{true, false} {
			var announced []Change
			r, err := tree.RestoreTop(t.Context(), Target{Group: team}, Options{DryRun: dry, BeforeChange: func(batch []Change) error {
				expect(t, root, c.from)
				announced = append(announced, batch...)
				return nil
			}})
			if !errors.Is(err, c.want) || len(announced) != c.announced || r.Changed != int64(c.announced) || "./ "+r.After.String() != c.to {
				t.Errorf("from %s: %+v after announcing %v, and %v", c.from, r, announced, err)
			}
			if !dry {
				expect(t, root, c.to, "f 0644 7:0")
				mustUndo(t, root, recordOf(announced))
			}
			expect(t, root, c.from)
		}
	}
}
