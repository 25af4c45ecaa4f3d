package perms

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func mustFixEntries(t *testing.T, root string, target Target, opts Options, paths ...string) Result {
	t.Helper()
	r, err := openTreeAt(t, root).FixEntries(t.Context(), target, paths, opts)
	if err != nil || r.Failed > 0 {
		t.Fatalf("%v, with failures %v", err, r.Failures)
	}
	return r
}

func TestFixEntriesChangesThoseAndWhatIsBelowThemAlone(t *testing.T) {
	root := newVolume(t)
	untouched := []string{"./ 2775 0:100", "sibling 0644 0:0", "way/ 0755 0:0", "way/sibling 0644 0:0", "lost+found/ 0700 0:0"}
	build(t, root, untouched...)
	build(t, root, "way/f 0644 0:0", "apps/ 0755 0:0", "apps/sub/ 0755 0:0", "apps/sub/f 0644 0:0", "apps/key 0600 0:0")
	was := snapshot(t, root)
	var (
		progress Progress
		changes  []Change
	)
	r := mustFixEntries(t, root, Target{Group: team, Exclude: DefaultExclude()}, Options{Progress: &progress, BeforeChange: func(batch []Change) error {
		if changes = append(changes, batch...); progress.Checkpoint() != "" {
			return errors.New("it has taken a checkpoint")
		}
		return nil
	}}, "apps/sub/f", "apps", "apps/key", "way/f", "way/f", "way/gone", "gone/f", "sibling/f", "lost+found/f")
	expect(t, root, untouched...)
	expect(t, root, "way/f 0664 0:100", "apps/ 2775 0:100", "apps/sub/ 2775 0:100", "apps/sub/f 0664 0:100", "apps/key 0600 0:0")
	if r.Counts != (Counts{Changed: 4, Left: 2}) || len(changes) != 4 {
		t.Errorf("counts %+v, and announces %v", r.Counts, changes)
	}

	mustUndo(t, root, recordOf(changes))
	expectSame(t, "after the undo", snapshot(t, root), was)
}

func TestFixEntriesPassesNoDirectoryThatAPassWouldNotEnter(t *testing.T) {
	root, outside := newVolume(t), newVolume(t)
	build(t, root, "./ 2775 0:100", "private/ 0700 7:7", "closed/ 0750 0:0", "theirs/ 2775 0:500", "home/ 2775 7:100", "home/.bashrc 0664 7:100",
		".snap/ 0755 0:0", "own/ 0755 0:0", "mount/ 0755 0:0")
	mountAt(t, filepath.Join(root, "mount"), "tmpfs", "tmpfs", 0, "mode=0755")
	must(t, os.Symlink(outside, filepath.Join(root, "link")))
	var paths, files []string
	for dir := range strings.FieldsSeq("private closed theirs home .snap own mount link") {
		paths, files = append(paths, dir+"/f"), append(files, dir+"/f 0644 0:0")
	}
	build(t, root, files...)
	r := mustFixEntries(t, root, Target{Group: team, Exclude: DefaultExclude()}, Options{Leave: func(path string) bool { return path == "own" }}, paths...)
	expect(t, root, files...)
	want := map[Cause]int64{CausePrivate: 2, CauseClosed: 1, CauseOtherGroup: 1, CauseExcluded: 1, CauseOwnScope: 1, CauseOtherMount: 1}
	if !maps.Equal(r.LeftBy, want) {
		t.Errorf("left %v", r.Examples)
	}
}

func TestFixEntriesRefusesBadPathsAndAnUnfinishedTop(t *testing.T) {
	parent := newVolume(t)
	build(t, parent, "f 0644 0:0", "top/ 2775 0:100", "top/d/ 2775 0:100", "top/f 0644 0:0")
	root := filepath.Join(parent, "top")
	tree := openTreeAt(t, root)
	for _, path := range []string{"", ".", "..", "../f", "d/../../f", "/f", "d/", "d//f", "./f", "f\x00"} {
		if _, err := tree.FixEntries(t.Context(), Target{Group: team}, []string{"f", path}, Options{}); err == nil {
			t.Errorf("%q is taken", path)
		}
	}
	mustFixEntries(t, root, Target{Group: team}, Options{})
	for _, top := range []string{"./ 0775 0:100", "./ 2755 0:100", "./ 2775 0:500"} {
		build(t, root, top)
		if _, err := tree.FixEntries(t.Context(), Target{Group: team}, []string{"f"}, Options{}); !errors.Is(err, ErrTopChanged) {
			t.Errorf("%s gives %v", top, err)
		}
		expect(t, root, top)
	}
	expect(t, parent, "f 0644 0:0", "top/f 0644 0:0")
}

func TestFixEntriesListsNoDirectoryOnTheWay(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2775 0:100", "way/ 2775 7:100", "other/ 2775 7:100")
	fill(t, filepath.Join(fs.Backing, "way"), 300)
	must(t, fs.Set(faultfs.Faults{Failures: []faultfs.Failure{
		{Ops: []faultfs.Op{faultfs.Readdir}, Name: "way", Errno: unix.EIO}, {Ops: []faultfs.Op{faultfs.Opendir}, Name: "other", Errno: unix.EIO},
	}}))
	// A change in it would have a whole pass list it again.
	r := mustFixEntries(t, fs.Dir, Target{Group: team}, whileIn("way", func() { build(t, fs.Backing, "way/new 0644 0:0") }), "way/file7")
	expect(t, fs.Backing, "way/file7 0664 1000:100", "way/new 0644 0:0")
	if calls := statsOf(t, fs).Total(); r.Changed != 1 || calls > 60 {
		t.Errorf("%d calls for %+v", calls, r.Counts)
	}
}

func TestWhatIsCreatedWhileFixEntriesWithholdsSetgidGetsTheGroup(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2775 0:100", "way/ 2775 0:100", "way/sibling 0644 0:0", "way/a/ 0755 0:0", "way/0done/ 2775 0:100")
	fill(t, filepath.Join(root, "way/a"), 3)
	makeOld(t, root)
	mustFixEntries(t, root, Target{Group: team}, whileIn("way/a", func() {
		must(t, work(filepath.Join(root, "way/a"), user(1000, 0, team), 0o002, func() error {
			return errors.Join(os.WriteFile("new", nil, 0o666), os.Mkdir("d", 0o777), os.WriteFile("d/f", nil, 0o666),
				os.WriteFile("tmp", nil, 0o666), os.Rename("tmp", "../0done/moved"))
		}))
		expect(t, root, "way/a/new 0664 1000:0")
	}), "way/a", "way/0done")
	expect(t, root, "way/a/new 0664 1000:100", "way/a/d/ 2775 1000:100", "way/a/d/f 0664 1000:100", "way/0done/moved 0664 1000:100", "way/sibling 0644 0:0")
}

func TestFixEntriesRunsBesideOtherPasses(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2775 0:100")
	var paths []string
	for i := range 12 {
		dir := fmt.Sprint("d", i)
		build(t, fs.Backing, dir+"/ 0755 0:0", dir+"/sub/ 0775 7:7", dir+"/sub/f 0664 7:7")
		fill(t, filepath.Join(fs.Backing, dir), 8)
		paths = append(paths, dir)
	}
	must(t, fs.Set(faultfs.Faults{Latency: 200 * time.Microsecond}))
	var passes sync.WaitGroup
	for i := range 3 {
		tree := openTreeAt(t, fs.Dir)
		run := func() (Result, error) { return tree.FixEntries(t.Context(), Target{Group: team}, paths, Options{}) }
		if i == 0 {
			run = func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) }
		}
		passes.Go(func() {
			if r, err := run(); err != nil || r.Failed > 0 {
				t.Errorf("%v, with failures %v", err, r.Failures)
			}
		})
	}
	passes.Wait()
	for path, now := range snapshot(t, fs.Backing) {
		if now.GID != team || now.Mode != 0o2775 && now.Mode != 0o664 {
			t.Errorf("%s is %v", path, now)
		}
	}
}

// withFinishedTop gives the top all the marks of a pass for target.
func (tree randomTree) withFinishedTop(target Target) randomTree {
	top := &tree[0]
	top.attrs, top.ownACL = Attrs{UID: target.Owner.of(top.attrs.UID), GID: target.Group, Mode: 0o2775}, target.ACL
	return tree
}

// withoutLinksUnless is for what judges one name of a file. Only Safe with no Owner leaves it under all of them.
func (tree randomTree) withoutLinksUnless(leavesThem bool) randomTree {
	return slices.DeleteFunc(tree, func(s sprout) bool { return !leavesThem && s.linkTo != "" })
}

func leavesLinks(target Target) bool { return target.Rule == Safe && target.Owner == nil }

func TestFixEntriesIsAWholePassForItsEntriesAndNoneForOthers(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		tree := drawTree(t).withoutLinksUnless(leavesLinks(target)).withFinishedTop(target)
		part, whole := tree.plant(t, dir), tree.plant(t, dir)
		want := snapshot(t, part)
		var paths []string
		for _, s := range tree[1:] {
			if rapid.IntRange(0, 2).Draw(t, "selected") == 0 {
				paths = append(paths, s.path)
			}
		}
		mustDrawFix(t, whole, target, Options{})
		for path, fixed := range snapshot(t, whole) {
			if slices.ContainsFunc(paths, func(selected string) bool { return strings.HasPrefix(path+"/", selected+"/") }) {
				want[path] = fixed
			}
		}

		opened, workers := drawOpen(t.Context(), t, part)
		r, err := opened.FixEntries(t.Context(), target, paths, Options{Workers: workers})
		if err = errors.Join(err, opened.Close()); err != nil || r.Failed > 0 {
			t.Fatalf("%v, with failures %v", err, r.Failures)
		}
		expectSame(t, "against a whole pass", snapshot(t, part), want)
		if n := descriptorsUnder(t, part); n != 0 {
			t.Fatalf("%d descriptors are still open", n)
		}
	})
}
