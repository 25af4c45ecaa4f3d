package perms

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func mustDrawCheck(t *rapid.T, root string, target Target) Findings {
	tree, workers := drawOpen(t.Context(), t, root)
	found, err := tree.Check(t.Context(), target, CheckOptions{Size: 10_000, Matters: everything, Options: Options{Workers: workers}})
	must(t, errors.Join(err, tree.Close()))
	return found
}

func TestACheckForetellsThePassAndMeetsWhatItMeets(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		tree := slices.DeleteFunc(drawTree(t).withoutLinksUnless(leavesLinks(target)), func(s sprout) bool { return len(s.path) > maxCheckedPath })
		for i := range tree {
			tree[i].ownACL = false // Only a pass enters a private directory to take that ACL off.
		}
		root := tree.plant(t, dir)
		was, times := snapshot(t, root), ctimes(t, root)
		found := mustDrawCheck(t, root, target)
		expectSame(t, "ctime", ctimes(t, root), times)

		r := mustDrawFix(t, root, target, Options{})
		if !found.Complete || int64(found.Read) != r.Entries()-1 {
			t.Fatalf("the check has read %d (complete: %t), and the pass counts %+v", found.Read, found.Complete, r.Counts)
		}
		now, reported := snapshot(t, root), map[string]bool{".": true}
		for _, f := range found.Entries {
			reported[f.Path] = true
			if f.Attrs != was[f.Path].Attrs || f.Want != now[f.Path].Attrs || f.After(target) != f.Want {
				t.Fatalf("%+v was found, and it went from %v to %v", f, was[f.Path], now[f.Path])
			}
			if f.Left != noCause && r.LeftBy[f.Left] == 0 {
				t.Fatalf("%+v was found, and the pass left %v", f, r.Examples)
			}
		}
		for _, s := range tree {
			if !reported[s.path] && s.kind != unix.S_IFLNK && was[s.path] != now[s.path] {
				t.Fatalf("%q was changed, and not found", s.path)
			}
		}
	})
}

func TestAfterForetellsAPassForAnotherTarget(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		checked, tried := drawAnyTarget(t), drawAnyTarget(t)
		tried.ExcludeData = rapid.SliceOfN(rapid.SampledFrom([]string{"a*", "b", "?"}), 0, 1).Draw(t, "more exclusions")
		root := drawTree(t).withoutLinksUnless(leavesLinks(tried)).plant(t, dir)
		found := mustDrawCheck(t, root, checked)
		mustDrawFix(t, root, tried, Options{})
		now := snapshot(t, root)
		for _, f := range found.Entries {
			if got := f.After(tried); got != now[f.Path].Attrs {
				t.Fatalf("%+v is to become %v, and became %v", f, got, now[f.Path])
			}
		}
	})
}
