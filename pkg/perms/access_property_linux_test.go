package perms

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// everyone is whom the kernel is asked about. The first is in the group, and owns nothing.
func everyone() []Identity {
	return []Identity{
		user(stranger, team), user(stranger, 0, team), user(stranger, 500, team), user(stranger, 1000, team),
		user(stranger, 600), user(stranger, 0), user(stranger, 500), user(stranger, 1000), user(stranger, 1001, 0, 500),
		user(1000, 1000), user(1000, 0, team), user(1001, 1001, team), user(1001, 500), user(alice, alice),
		user(4242, 600), // namedACL names this user.
	}
}

func drawUsedAttrs(t *rapid.T) Attrs {
	usual := rapid.SampledFrom([]int{0o755, 0o775, 0o750, 0o644, 0o664, 0o640, 0o2775, 0o711, 0o604, 0o700})
	return Attrs{
		UID:  rapid.SampledFrom([]uint32{1000, 0, 1001}).Draw(t, "owner"),
		GID:  rapid.SampledFrom([]uint32{1000, 0, team, 500, 1001}).Draw(t, "group"),
		Mode: Mode(rapid.OneOf(usual, usual, rapid.IntRange(0, 0o777), rapid.IntRange(0, 0o7777)).Draw(t, "mode")),
	}
}

// drawUsedTree is drawTree with more owners and groups, and with enough entries that a pass is sure to reach.
func drawUsedTree(t *rapid.T) randomTree {
	tree := drawTree(t)
	for i := range tree {
		tree[i].attrs = drawUsedAttrs(t)
	}
	const open = "a directory that is open"
	tree = append(tree, sprout{path: open, kind: unix.S_IFDIR, attrs: Attrs{Mode: 0o755}})
	for i := range 12 {
		dir := filepath.Join(open, fmt.Sprint(i))
		tree = append(tree, sprout{path: dir, kind: unix.S_IFDIR, attrs: drawUsedAttrs(t), namedACL: i == 0})
		for j, parent := range []string{dir, open, open, open} {
			path := filepath.Join(parent, fmt.Sprintf("file %d.%d", i, j))
			tree = append(tree, sprout{path: path, kind: unix.S_IFREG, attrs: drawUsedAttrs(t), namedACL: i == 1})
		}
	}
	return tree
}

// linkOutside gives some files of the tree a name beside it.
func (tree randomTree) linkOutside(t *rapid.T, root string) {
	outside := randomTree{}.plant(t, filepath.Dir(root))
	for i, s := range tree {
		if s.kind == unix.S_IFREG && rapid.IntRange(0, 9).Draw(t, "link outside") == 5 {
			must(t, os.Link(filepath.Join(root, s.path), filepath.Join(outside, fmt.Sprint(i))))
		}
	}
}

// tableRow says which row of the rule's table takes an entry for team, or is 0. It is
// written from the rule's description, and shares no code with the product.
func tableRow(a Attrs, kind uint32) int {
	group, others, read := a.Mode>>3&7, a.Mode&7, Mode(unix.R_OK)
	switch kind {
	case unix.S_IFDIR:
		read |= unix.X_OK
	case unix.S_IFSOCK: // To read from it is to connect, which takes the write bit.
		read = unix.W_OK
	}
	switch {
	case a.GID == team && group&read == read:
		return 1
	case a.GID == team || others&read != read:
		return 0
	case group == others:
		return 2
	case a.GID == a.UID && a.GID != 0 && group&others == others:
		return 3
	}
	return 0
}

// takenByTheTable returns the row for each entry that a default pass is to share, and 0 for all others.
func takenByTheTable(t failer, root string) map[string]int {
	rows := map[string]int{}
	return survey(t, root, func(t failer, path string) int {
		var st unix.Stat_t
		must(t, unix.Lstat(path, &st))
		a, kind := stateOf(t, path).Attrs, st.Mode&unix.S_IFMT
		holds := func(name string) bool { return unix.Lstat(filepath.Join(path, name), new(unix.Stat_t)) == nil }
		_, noACL := unix.Lgetxattr(path, "system.posix_acl_access", nil)

		left := noACL == nil || slices.Contains([]string{".ssh", ".gnupg", ".snapshot"}, filepath.Base(path))
		if kind == unix.S_IFDIR {
			home := a.UID != 0 && slices.ContainsFunc([]string{".ssh", ".bashrc", ".profile", "PG_VERSION"}, holds)
			left = left || home || a.Mode&0o2000 != 0 && a.GID != 0 && a.GID != team
		} else {
			left = left || st.Nlink > 1 || a.Mode&0o6000 != 0 || kind == unix.S_IFCHR || kind == unix.S_IFBLK
		}
		if parent := filepath.Dir(path); !left && path != root && (parent == root || rows[parent] != 0) {
			rows[path] = tableRow(a, kind)
		}
		return rows[path]
	})
}

// expectSafe runs change, and holds the kernel's answers below the top against the promises
// of Safe. It counts, by the table's row, the entries that the group could not write to before.
func expectSafe(t failer, root string, madeWritable map[int]int, change func()) {
	t.Helper()
	ids := everyone()
	isDir := survey(t, root, func(t failer, path string) bool {
		info, err := os.Lstat(path)
		must(t, err)
		return info.IsDir()
	})
	rows, was, before := takenByTheTable(t, root), snapshot(t, root), kernelGrants(t, root, ids...)
	change()
	now, after := snapshot(t, root), kernelGrants(t, root, ids...)
	delete(was, ".")
	for path, old := range was {
		fail := func(what string) {
			t.Helper()
			t.Fatalf("%q went from %v to %v: %s", path, old.Attrs, now[path].Attrs, what)
		}
		reading := Mode(unix.R_OK)
		if isDir[path] {
			reading |= unix.X_OK
		}
		for i, id := range ids {
			gained, lost := after[i][path]&^before[i][path], before[i][path]&^after[i][path]
			throughAnothersOwnGroup := old.GID == old.UID && old.GID != 0 && id.InGroup(old.GID) && *id.UID != old.UID
			switch {
			case gained&reading != 0:
				fail(describe(id) + " gains a read")
			case gained != 0 && !id.InGroup(team):
				fail(describe(id) + " gains access, and is not in the group")
			case lost != 0 && !throughAnothersOwnGroup:
				fail(describe(id) + " loses access")
			}
		}
		ownerWrites, groupWrites := old.Mode&0o200 != 0, after[0][path]&unix.W_OK != 0
		switch {
		case rows[path] == 0 && now[path].Attrs != old.Attrs:
			fail("the table does not take it")
		case rows[path] != 0 && (now[path].GID != team || ownerWrites && !groupWrites):
			fail("the table takes it, and the group cannot write to it")
		case groupWrites && before[0][path]&unix.W_OK == 0:
			madeWritable[rows[path]]++
		}
	}
}

// sharers are the two ways in which the rule is applied.
func sharers(t *testing.T) map[string]func(f failer, root string, target Target) {
	return map[string]func(failer, string, Target){
		"a pass": func(f failer, root string, target Target) {
			tree, err := Open(t.Context(), root)
			must(f, err)
			defer func() { must(f, tree.Close()) }()
			_, err = tree.Fix(t.Context(), target, Options{})
			must(f, err)
		},
		"repairs": func(f failer, root string, target Target) {
			build(f, root, "./ 2770 0:100")
			tree, err := Open(t.Context(), root)
			must(f, err)
			defer func() { must(f, tree.Close()) }()
			top, err := tree.Enter(t.Context(), target, Options{})
			must(f, err)
			repairAll(t.Context(), top)
		},
	}
}

func expectEveryRowUsed(t *testing.T, madeWritable map[int]int) {
	t.Helper()
	if t.Logf("made writable, by row: %v", madeWritable); madeWritable[1] == 0 || madeWritable[2] == 0 || madeWritable[3] == 0 {
		t.Error("a row of the table made nothing writable")
	}
}

func TestSafeOpensNothingAndTakesNothingInRandomTrees(t *testing.T) {
	for name, share := range sharers(t) {
		t.Run(name, func(t *testing.T) {
			madeWritable := map[int]int{}
			checkProperty(t, func(t *rapid.T, dir string) {
				tree, target := drawUsedTree(t), drawTarget(t)
				target.Group, target.Rule, target.Pinned = team, Safe, false
				root := tree.plant(t, dir)
				tree.linkOutside(t, root)
				for _, s := range tree {
					if s.namedACL { // This moves the ACL's mask.
						must(t, unix.Chmod(filepath.Join(root, s.path), uint32(s.attrs.Mode)))
					}
				}
				expectSafe(t, root, madeWritable, func() { share(t, root, target) })
			})
			expectEveryRowUsed(t, madeWritable)
		})
	}
}

// The owner's bits decide only what the group gains, so two sets of them stand for all.
func TestSafeOpensNothingAndTakesNothingAtAnyGroupAndOtherBits(t *testing.T) {
	for name, share := range sharers(t) {
		t.Run(name, func(t *testing.T) {
			madeWritable := map[int]int{}
			for _, ids := range []string{"0:0", "1000:0", "1000:100", "1000:500", "1000:1000", "1001:1000"} {
				root := newVolume(t)
				for bits := range 0o100 {
					for _, mode := range []int{0o700 | bits, 0o500 | bits} {
						build(t, root, fmt.Sprintf("f%o %[1]o %s", mode, ids), fmt.Sprintf("d%o/ %[1]o %s", mode, ids))
					}
				}
				expectSafe(t, root, madeWritable, func() { share(t, root, Target{Group: team}) })
			}
			expectEveryRowUsed(t, madeWritable)
		})
	}
}

func TestAccessIsWhatTheKernelGrants(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		tree, ids := randomTree{{path: ".", kind: unix.S_IFDIR, attrs: drawUsedAttrs(t)}}, append(everyone(), user(0, 0))
		for i, granted := range kernelGrants(t, tree.plant(t, dir), ids...) {
			if got := ids[i].Access(tree[0].attrs); got != granted["."] {
				t.Fatalf("the access of %s to %v is %v, and the kernel grants %v", describe(ids[i]), tree[0].attrs, got, granted["."])
			}
		}
	})
}

func TestNoPinOpensAnOwnerOnlyEntry(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		root, target := drawUsedTree(t).plant(t, dir), drawTarget(t)
		target.Rule, target.Pinned = Safe, true
		was := snapshot(t, root)
		mustDrawFix(t, root, target, Options{})
		for path, now := range snapshot(t, root) {
			if path != "." && was[path].Mode&0o077 == 0 && now.Attrs != was[path].Attrs {
				t.Fatalf("%q went from %v to %v", path, was[path], now)
			}
		}
	})
}
