package journal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// newVolume is a tmpfs, whose ACLs and capabilities do not depend on the machine's disk.
func newVolume(t *testing.T) (string, *perms.Tree) {
	t.Helper()
	testenv.NeedRoot(t)
	root := t.TempDir()
	must(t, unix.Mount("tmpfs", root, "tmpfs", 0, "mode=0755"))
	tree, err := perms.Open(t.Context(), root)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(tree.Close(), unix.Unmount(root, unix.MNT_DETACH))) })
	return root, tree
}

const (
	xattrAccessACL    = "system.posix_acl_access"
	xattrDefaultACL   = "system.posix_acl_default"
	xattrCapabilities = "security.capability"
)

// grow fills root with entries of every type and mode, with any bytes in their
// names, and some with ACLs, capabilities or several links.
func grow(t *testing.T, random *rand.Rand, root string) {
	t.Helper()
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][3]uint64{{0x01, 7, 0xffffffff}, {0x02, 7, 2000}, {0x04, 4, 0xffffffff}, {0x10, 5, 0xffffffff}, {0x20, 0, 0xffffffff}} {
		acl = binary.LittleEndian.AppendUint64(acl, entry[0]|entry[1]<<16|entry[2]<<32)
	}
	capability := append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...)
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	adorn := func(path string, kind int) {
		must(t, unix.Lchown(path, pick(0, 1000), pick(0, 0, 7, 100)))
		if kind == unix.S_IFLNK {
			return
		}
		mode := pick(0o755, 0o644, 0o2770, random.IntN(0o1000), random.IntN(0o10000))
		must(t, unix.Chmod(path, uint32(mode)))
		switch extra := random.IntN(10); {
		case extra == 0:
			must(t, unix.Setxattr(path, xattrAccessACL, acl, 0))
		case extra == 1 && kind == unix.S_IFDIR:
			must(t, unix.Setxattr(path, xattrDefaultACL, acl, 0))
		case extra == 2 && kind == unix.S_IFREG && mode&0o111 != 0:
			must(t, unix.Setxattr(path, xattrCapabilities, capability, 0))
		}
	}
	adorn(root, unix.S_IFDIR)
	dirs, files := []string{root}, []string(nil)
	for i := range random.IntN(80) {
		name := fmt.Append(nil, i, "-")
		for range random.IntN(12) {
			name = append(name, byte(1+random.IntN(255)))
		}
		path := dirs[random.IntN(len(dirs))] + "/" + strings.ReplaceAll(string(name), "/", "_")
		kind := pick(unix.S_IFDIR, unix.S_IFDIR, unix.S_IFREG, unix.S_IFREG, unix.S_IFREG, unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFCHR, unix.S_IFBLK)
		switch {
		case len(files) > 0 && random.IntN(10) == 0:
			must(t, unix.Link(files[random.IntN(len(files))], path))
			continue
		case kind == unix.S_IFDIR:
			must(t, unix.Mkdir(path, 0o700))
			dirs = append(dirs, path)
		case kind == unix.S_IFREG:
			must(t, os.WriteFile(path, name, 0o600))
			files = append(files, path)
		case kind == unix.S_IFLNK:
			must(t, unix.Symlink("nowhere", path))
		default:
			must(t, unix.Mknod(path, uint32(kind), int(unix.Mkdev(1, 3))))
		}
		adorn(path, kind)
	}
}

// picture is a line for each entry, with all that a pass could change.
func picture(t *testing.T, root string, withCtime bool) []string {
	t.Helper()
	var lines []string
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		must(t, errors.Join(err, unix.Lstat(path, &st)))
		line := fmt.Sprintf("%q %o %d:%d %v", path[len(root):], st.Mode, st.Uid, st.Gid, st.Mtim)
		for _, name := range []string{xattrAccessACL, xattrDefaultACL, xattrCapabilities} {
			var value [128]byte
			n, _ := unix.Lgetxattr(path, name, value[:])
			line += fmt.Sprintf(" [%x]", value[:max(n, 0)])
		}
		if withCtime {
			line += fmt.Sprint(st.Ctim)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func wantPicture(t *testing.T, when string, got, want []string) {
	t.Helper()
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("%s:\n got %s\nwant %s", when, got[i], want[i])
		}
	}
}

// stopAfter returns a context that ends at the nth call of step, or never for 0.
func stopAfter(t *testing.T, n int) (ctx context.Context, step func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	return ctx, func() {
		if n--; n == 0 {
			cancel()
		}
	}
}

func fixInto(t *testing.T, store *Store, tree *perms.Tree, target perms.Target, batches int) {
	t.Helper()
	must(t, fixAs(t, store, fmt.Sprintf("pass%d", len(names(t, store))), tree, target, batches))
}

func fixAs(t *testing.T, store *Store, pass string, tree *perms.Tree, target perms.Target, batches int) error {
	t.Helper()
	ctx, step := stopAfter(t, batches)
	w := store.Begin(pass, 0)
	_, err := tree.Fix(ctx, target, perms.Options{BeforeChange: func(batch []perms.Change) error {
		defer step()
		return w.Append(batch)
	}})
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	return errors.Join(err, w.Close())
}

// undoAll takes back all of a store's passes, whose names give their order.
func undoAll(ctx context.Context, t *testing.T, store *Store, tree *perms.Tree, opts perms.UndoOptions) (perms.UndoResult, error) {
	t.Helper()
	var paths []string
	for _, name := range names(t, store) {
		paths = append(paths, store.path(name))
	}
	all, err := Open(t.Context(), paths...)
	must(t, err)
	defer all.Close()
	return tree.Undo(ctx, all.Records, opts)
}

func TestFixThenUndoGivesBackTheVeryTree(t *testing.T) {
	for seed := range uint64(96) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			root, tree := newVolume(t)
			grow(t, random, root)
			original := picture(t, root, false)
			inMemory, _ := newVolume(t)
			store, err := OpenStore(inMemory, 1<<20)
			must(t, err)

			for range 2 {
				// Passes that are stopped, taken up again, or made for another group or owner.
				target := perms.Target{Group: 100, Rule: perms.Rule(seed & 1), ACL: seed&2 != 0, Pinned: seed&4 != 0}
				for range 1 + random.IntN(3) {
					if seed >= 48 {
						target.Owner = &perms.Owner{UID: 2000 + uint32(random.IntN(2)), All: seed&8 != 0}
						target.KeepGroup, target.ACL = random.IntN(4) == 0, random.IntN(2) == 0
						target.RemoveACL = !target.ACL && random.IntN(2) == 0
					}
					fixInto(t, store, tree, target, random.IntN(2)*random.IntN(20))
					target.Group += uint32(random.IntN(2))
					store = reopen(t, store)
				}
				if len(names(t, store)) > 0 {
					undoTwice(t, store, tree, root, random.IntN(2)*random.IntN(30))
				}
				wantPicture(t, "after undo", picture(t, root, false), original)
				for _, name := range names(t, store) {
					store.Remove(strings.TrimSuffix(name, suffixPass))
				}
			}
		})
	}
}

// undoTwice makes a dry run, an undo that may be stopped, and one to the end.
func undoTwice(t *testing.T, store *Store, tree *perms.Tree, root string, entries int) {
	t.Helper()
	fixed := picture(t, root, true)
	dry, err := undoAll(t.Context(), t, store, tree, perms.UndoOptions{DryRun: true})
	must(t, err)
	wantPicture(t, "after a dry run", picture(t, root, true), fixed)

	ctx, step := stopAfter(t, entries)
	result, err := undoAll(ctx, t, store, tree, perms.UndoOptions{OnRestore: func(perms.Change) { step() }})
	if errors.Is(err, context.Canceled) {
		result, err = undoAll(t.Context(), t, store, tree, perms.UndoOptions{})
	} else if dry.Restored != result.Restored || dry.Left != result.Left {
		t.Errorf("the dry run said %+v, and the undo %+v", dry, result)
	}
	if err != nil || result.Failed > 0 {
		t.Fatalf("got %+v, %v", result, err)
	}
}

func TestDamagedJournalChangesNothing(t *testing.T) {
	root, tree := newVolume(t)
	grow(t, rand.New(rand.NewPCG(1, 1)), root)
	store := newStore(t, 1<<20)
	fixInto(t, store, tree, perms.Target{Group: 100, Rule: perms.Kubelet}, 0)
	fixed, path := picture(t, root, true), store.path("pass0.pass")
	data := contents(t, path)
	data[len(data)-1]++
	must(t, os.WriteFile(path, data, 0o600))
	_, err := UndoFile(t.Context(), path, tree, perms.UndoOptions{})
	wantError(t, err, errDamaged)
	wantPicture(t, "after the refusal", picture(t, root, true), fixed)
}

// The ordinary tree is the Go distribution's source, in batches as small as a
// pass makes them on slow storage.
func TestAnEntryTakesUnder16Bytes(t *testing.T) {
	goroot, err := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "go"), "env", "GOROOT").Output()
	must(t, err)
	tree, err := perms.Open(t.Context(), strings.TrimSpace(string(goroot))+"/src")
	must(t, err)
	defer func() { must(t, tree.Close()) }()
	var changes []perms.Change
	_, err = tree.Fix(t.Context(), perms.Target{Group: 4242, Pinned: true}, perms.Options{DryRun: true, BeforeChange: func(batch []perms.Change) error {
		changes = append(changes, batch...)
		return nil
	}})
	must(t, err)
	for _, size := range []int{4, 64} {
		path := filepath.Join(t.TempDir(), "journal")
		writeFile(t, path, slices.Collect(slices.Chunk(changes, size))...)
		each := float64(len(contents(t, path))) / float64(len(changes))
		t.Logf("%d entries in batches of %d: %.1f bytes each", len(changes), size, each)
		if len(changes) < 1000 || each >= 16 {
			t.Error("want under 16 bytes each, of 1,000 entries or more")
		}
	}
}
