package perms

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestAnOwnerOpensNothingAndTakesOnlyWhatItMay(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		target.Rule, target.Owner = Safe, drawOwner(t)
		tree := drawTree(t).withoutLinks(target)
		ours, groupOnly := tree.plant(t, dir), tree.plant(t, dir)
		was := snapshot(t, ours)
		mustDrawFix(t, ours, target, Options{})
		mustDrawFix(t, groupOnly, with(target, func(t *Target) { t.Owner, t.KeepGroup = nil, false }), Options{})

		after, most := snapshot(t, ours), snapshot(t, groupOnly)
		for _, s := range tree {
			old, now := was[s.path], after[s.path]
			harmed := s.kind != unix.S_IFDIR && old.Mode&privileges != 0 || s.kind == unix.S_IFCHR || s.kind == unix.S_IFBLK
			kept := now.GID == old.GID && now.Mode == old.Mode
			switch {
			case now.UID != old.UID && (now.UID != target.Owner.UID || old.UID != 0 && !target.Owner.All || harmed):
				t.Fatalf("%q was taken: from %v to %v", s.path, old, now)
			case !kept && (target.KeepGroup || now.GID != most[s.path].GID || now.Mode != most[s.path].Mode):
				t.Fatalf("%q went from %v to %v, and with no owner to %v", s.path, old, now, most[s.path])
			}
		}
	})
}

func TestPredictAndCheckAgreeWithThePass(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		tree := slices.DeleteFunc(drawTree(t), func(s sprout) bool { return s.linkTo != "" || s.kind == unix.S_IFLNK })
		root := tree.plant(t, dir)
		whole, err := Open(t.Context(), root)
		must(t, err)
		defer func() { must(t, whole.Close()) }()
		top, err := whole.Look(t.Context(), target)
		must(t, err)
		was, times := snapshot(t, root), ctimes(t, root)
		found, err := whole.Check(t.Context(), target, CheckOptions{Size: 300, Matters: func(fs.FileMode, Attrs) bool { return true }})
		if err != nil || !found.Complete || descriptorsUnder(t, root) != 1 {
			t.Fatalf("got %+v and %v, with %d descriptors open", found, err, descriptorsUnder(t, root))
		}
		expectSame(t, "ctime after a check", ctimes(t, root), times)
		checked := map[string]Attrs{}
		for path, s := range was {
			checked[path] = s.Attrs
		}
		for _, e := range found.Entries {
			checked[e.Path] = e.Want
		}

		entries, foreseen := map[string][]Entry{}, map[string]Attrs{}
		for _, s := range tree[1:] {
			one, err := Open(t.Context(), filepath.Join(root, s.path))
			must(t, err)
			e, err := one.Entry(t.Context())
			must(t, err)
			must(t, one.Close())
			e.Name = filepath.Base(s.path)
			entries[s.path] = append(slices.Clone(entries[filepath.Dir(s.path)]), e)
			foreseen[s.path] = target.Predict(top, entries[s.path])[strings.Count(s.path, "/")].Want
		}

		mustDrawFix(t, root, target, Options{})
		for path, now := range snapshot(t, root) {
			if path != "." && (now.Attrs != checked[path] || now.Attrs != foreseen[path]) {
				t.Fatalf("%q went from %v to %v; the check said %v, and Predict %v", path, was[path], now, checked[path], foreseen[path])
			}
		}
	})
}
