package perms

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// sprout is an entry of a random tree. With a linkTo, it is another name of that file.
type sprout struct {
	path, linkTo string
	kind         uint32
	attrs        Attrs
	namedACL     bool
	// ownACL gives a directory the default ACL of an earlier pass.
	ownACL bool
}

type randomTree []sprout

// drawTree draws entries of every type and mode, with any bytes in their names.
func drawTree(t *rapid.T) randomTree {
	names := rapid.OneOf(
		rapid.Map(rapid.SliceOfN(rapid.ByteRange(1, 255), 1, 12), func(b []byte) string { return strings.ReplaceAll(string(b), "/", "_") }),
		rapid.StringMatching(`[a-c.]{1,3}`),
		rapid.SampledFrom([]string{".ssh", ".gnupg", "PG_VERSION", ".bashrc", ".snapshot", "-rf", strings.Repeat("n", 255)}),
	)
	kinds := rapid.SampledFrom([]uint32{
		unix.S_IFDIR, unix.S_IFREG, unix.S_IFDIR, unix.S_IFREG, unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK,
	})
	attrs := rapid.Custom(func(t *rapid.T) Attrs {
		return Attrs{
			UID:  rapid.SampledFrom([]uint32{0, 1000}).Draw(t, "owner"),
			GID:  rapid.SampledFrom([]uint32{0, team, 500}).Draw(t, "group"),
			Mode: Mode(rapid.OneOf(rapid.SampledFrom([]int{0o755, 0o644, 0o2775, 0o600}), rapid.IntRange(0, 0o7777)).Draw(t, "mode")),
		}
	})
	tree := randomTree{{path: ".", kind: unix.S_IFDIR, attrs: attrs.Draw(t, "top")}}
	dirs, taken := []string{"."}, map[string]bool{}
	var files []string
	for range rapid.IntRange(0, 60).Draw(t, "entries") {
		name := names.Draw(t, "name")
		s := sprout{path: filepath.Join(rapid.SampledFrom(dirs).Draw(t, "parent"), name), kind: kinds.Draw(t, "kind"), attrs: attrs.Draw(t, "attrs")}
		if name == "." || name == ".." || taken[s.path] || len(s.path) > 3000 {
			continue
		}
		switch odd := rapid.IntRange(0, 9).Draw(t, "oddity"); {
		case odd == 9 && len(files) > 0:
			s.linkTo = rapid.SampledFrom(files).Draw(t, "link")
		case s.kind == unix.S_IFDIR:
			dirs, s.namedACL, s.ownACL = append(dirs, s.path), odd == 8, odd == 6 || odd == 7
		case s.kind == unix.S_IFREG:
			files, s.namedACL = append(files, s.path), odd == 8
		}
		tree, taken[s.path] = append(tree, s), true
	}
	return tree
}

// plant builds the tree in a new directory under dir, and returns that.
func (tree randomTree) plant(t *rapid.T, dir string) string {
	root, err := os.MkdirTemp(dir, "")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(root)) })
	for _, s := range tree {
		path := filepath.Join(root, s.path)
		if s.linkTo != "" {
			must(t, os.Link(filepath.Join(root, s.linkTo), path))
			continue
		}
		create(t, path, s.kind, s.attrs)
		if s.namedACL {
			must(t, unix.Setxattr(path, fd.XattrAccessACL, namedACL(), 0))
		}
		if s.ownACL {
			must(t, unix.Setxattr(path, fd.XattrDefaultACL, fd.DefaultACLFor(0o755), 0))
		}
	}
	return root
}

func drawTarget(t *rapid.T) Target {
	return Target{
		Group:   rapid.SampledFrom([]uint32{team, 0}).Draw(t, "target group"),
		Rule:    rapid.SampledFrom([]Rule{Safe, Kubelet}).Draw(t, "rule"),
		Pinned:  rapid.Bool().Draw(t, "pinned"),
		ACL:     rapid.Bool().Draw(t, "ACL"),
		SubPath: rapid.Bool().Draw(t, "subPath"),
		Exclude: DefaultExclude(),
	}
}

// drawAnyTarget is drawTarget, perhaps with an owner to give or ACLs to remove.
func drawAnyTarget(t *rapid.T) Target {
	target := drawTarget(t)
	target.RemoveACL = !target.ACL && rapid.Bool().Draw(t, "remove ACL")
	if rapid.Bool().Draw(t, "with owner") {
		target.Owner = drawOwner(t)
		target.KeepGroup = rapid.IntRange(0, 3).Draw(t, "keep group") == 3
	}
	return target
}

func drawOwner(t *rapid.T) *Owner {
	return &Owner{UID: rapid.SampledFrom([]uint32{alice, 1000}).Draw(t, "new owner"), All: rapid.Bool().Draw(t, "all")}
}

// withoutLinks is for what depends on which of a file's names is met first: it
// gets its owner under a private one, and its group under any other.
func (tree randomTree) withoutLinks(target Target) randomTree {
	return slices.DeleteFunc(tree, func(s sprout) bool { return target.Owner != nil && s.linkTo != "" })
}

// withNoPrivateTopOfAnother is for what takes two passes. It is for the caller to keep
// Fix from opening such a top, and a second pass would no longer find it private.
func (tree randomTree) withNoPrivateTopOfAnother(target Target) randomTree {
	if top := &tree[0].attrs; target.Owner != nil && !target.Owner.is(target.Owner.of(top.UID)) {
		top.Mode |= 0o040
	}
	return tree
}

// drawOpen opens a tree on a drawn kernel, with a drawn number of workers and open directories.
func drawOpen(ctx context.Context, t *rapid.T, root string) (tree *Tree, workers int) {
	tree, err := Open(ctx, root)
	must(t, err)
	if rapid.Bool().Draw(t, "fallbacks") {
		tree.top = tree.top.WithKernel(fd.Kernel{})
	}
	tree.openDirs = rapid.SampledFrom([]int{walk.MaxOpenDirs, 1, 2}).Draw(t, "open directories")
	return tree, rapid.IntRange(0, 2).Draw(t, "workers")
}

func drawFix(ctx context.Context, t *rapid.T, root string, target Target, opts Options) (Result, error) {
	tree, workers := drawOpen(ctx, t, root)
	defer func() { must(t, tree.Close()) }()
	opts.Workers = workers
	return tree.Fix(ctx, target, opts)
}

func mustDrawFix(t *rapid.T, root string, target Target, opts Options) Result {
	r, err := drawFix(t.Context(), t, root, target, opts)
	if err != nil || r.Failed != 0 {
		t.Fatalf("%v, with failures %v", err, r.Failures)
	}
	return r
}

func checkProperty(t *testing.T, property func(t *rapid.T, dir string)) {
	t.Helper()
	dir := newVolume(t)
	testenv.SeedRapid(t)
	rapid.Check(t, func(t *rapid.T) { property(t, dir) })
}

func TestRuleKubeletEqualsKubelet(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		tree := drawTree(t)
		ours, theirs := tree.plant(t, dir), tree.plant(t, dir)
		mustDrawFix(t, ours, Target{Group: team, Rule: Kubelet}, Options{})
		_, err := kubeletway.Apply(t.Context(), theirs, team)
		must(t, err)
		expectSame(t, "against kubelet's way", snapshot(t, ours), snapshot(t, theirs))
	})
}

func TestSafeAddsNoBitBeyondKubeletAndRemovesNone(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		tree, target := drawTree(t), drawTarget(t)
		ours, theirs := tree.plant(t, dir), tree.plant(t, dir)
		was := snapshot(t, ours)
		target.Rule = Safe
		mustDrawFix(t, ours, target, Options{})
		_, err := kubeletway.Apply(t.Context(), theirs, target.Group)
		must(t, err)
		most := snapshot(t, theirs)
		for path, now := range snapshot(t, ours) {
			old := was[path]
			if !now.Mode.Has(old.Mode) || !most[path].Mode.Has(now.Mode) || now.UID != old.UID || now.GID != target.Group && now.Attrs != old.Attrs {
				t.Fatalf("%q went from %v to %v, and kubelet's way to %v", path, old, now, most[path])
			}
		}
	})
}

func TestASecondPassChangesNoCtime(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		root := drawTree(t).withNoPrivateTopOfAnother(target).plant(t, dir)
		if r := mustDrawFix(t, root, target, Options{}); !r.After.Finished(target) {
			t.Fatalf("the top is %v", r.After)
		}
		was := ctimes(t, root)
		// The clock may not have ticked, so the pass must not announce a change either.
		mustDrawFix(t, root, target, Options{BeforeChange: func(batch []Change) error { return Failure{batch[0].Path, errors.New("changed again")} }})
		expectSame(t, "ctime", ctimes(t, root), was)
	})
}

func TestAPassStoppedAnywhereAndRunAgainEndsLikeAnUnbrokenOne(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		tree := drawTree(t).withoutLinks(target).withNoPrivateTopOfAnother(target)
		broken, whole := tree.plant(t, dir), tree.plant(t, dir)
		changes := mustDrawFix(t, whole, target, Options{}).Changed

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		left := rapid.Int64Range(0, changes).Draw(t, "changes before the stop")
		r, err := drawFix(ctx, t, broken, target, Options{BeforeChange: func(batch []Change) error {
			if left -= int64(len(batch)); left < 0 {
				cancel()
			}
			return nil
		}})
		if ctx.Err() != nil && (!errors.Is(err, context.Canceled) || r.After.Finished(target) != r.Before.Finished(target)) {
			t.Fatalf("a stopped pass takes the top from %v to %v, and gives %v", r.Before, r.After, err)
		}
		if n := descriptorsUnder(t, broken); n != 0 {
			t.Fatalf("%d descriptors are still open", n)
		}
		mustDrawFix(t, broken, target, Options{})
		expectSame(t, "against an unbroken pass", snapshot(t, broken), snapshot(t, whole))
	})
}

func TestADryRunForetellsThePass(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		target := drawAnyTarget(t)
		root := drawTree(t).withoutLinks(target).plant(t, dir)
		was := snapshot(t, root)
		var listed []Change
		dry := mustDrawFix(t, root, target, Options{DryRun: true, BeforeChange: func(batch []Change) error {
			listed = append(listed, batch...)
			return nil
		}})
		expectSame(t, "after a dry run", snapshot(t, root), was)

		r := mustDrawFix(t, root, target, Options{})
		// A file with a private name and a public one is left or right by which is met first.
		if dry.Changed != r.Changed || dry.Left+dry.AlreadyRight != r.Left+r.AlreadyRight || dry.After != r.After || int64(len(listed)) != r.Changed {
			t.Fatalf("the dry run lists %d, counts %+v and ends with %v; the pass %+v and %v", len(listed), dry.Counts, dry.After, r.Counts, r.After)
		}
		now := snapshot(t, root)
		for _, c := range listed {
			if old, now := was[c.Path], now[c.Path]; c.Before != old.Attrs || c.After != now.Attrs || (c.AddedACL || c.RemovedACL != 0) != (now.defaultACL != old.defaultACL) {
				t.Fatalf("%+v was foretold, and it went from %v to %v", c, old, now)
			}
		}
	})
}
