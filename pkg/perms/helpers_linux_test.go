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

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// team is the group that the tests share with.
const team = 100

// failer is what *testing.T and *rapid.T have in common.
type failer interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// newVolume mounts an empty tmpfs, 0755 0:0, so that the tests do not depend on
// what the machine's temporary directory supports.
func newVolume(t testing.TB) string {
	t.Helper()
	testenv.NeedRoot(t)
	dir := t.TempDir()
	mountAt(t, dir, "tmpfs", "tmpfs", 0, "mode=0755,nr_inodes=0")
	return dir
}

func mountAt(t testing.TB, dir, source, fsType string, flags uintptr, data string) {
	t.Helper()
	must(t, unix.Mount(source, dir, fsType, flags, data))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

// build makes entries from lines such as "docs/ 0755 1000:0". As in ls -F, a
// name ends in / for a directory, @ for a symlink, | for a FIFO and = for a
// socket; and in % for a device. "./" is the root.
func build(t failer, root string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		var name string
		var a Attrs
		_, err := fmt.Sscanf(line, "%s %o %d:%d", &name, &a.Mode, &a.UID, &a.GID)
		must(t, err)
		kind := map[byte]uint32{'/': unix.S_IFDIR, '@': unix.S_IFLNK, '|': unix.S_IFIFO, '=': unix.S_IFSOCK, '%': unix.S_IFCHR}[name[len(name)-1]]
		create(t, filepath.Join(root, strings.TrimRight(name, "/@|=%")), kind, a)
	}
}

// create makes an entry of a kind such as unix.S_IFDIR, unless it is there, and sets its attributes.
func create(t failer, path string, kind uint32, a Attrs) {
	t.Helper()
	var err error
	switch kind {
	case unix.S_IFDIR:
		err = unix.Mkdir(path, 0o700)
	case unix.S_IFLNK:
		err = unix.Symlink("nowhere", path)
	default:
		err = unix.Mknod(path, kind|0o600, int(unix.Mkdev(1, 3)))
	}
	if !errors.Is(err, unix.EEXIST) {
		must(t, err)
	}
	must(t, unix.Lchown(path, int(a.UID), int(a.GID)))
	if kind != unix.S_IFLNK {
		must(t, unix.Chmod(path, uint32(a.Mode)))
	}
}

// fill makes n files in dir, 0644 1000:0.
func fill(t failer, dir string, n int) {
	t.Helper()
	for i := range n {
		create(t, filepath.Join(dir, fmt.Sprint("file", i)), unix.S_IFREG, Attrs{UID: 1000, Mode: 0o644})
	}
}

// state is all of an entry that a pass can change.
type state struct {
	Attrs
	defaultACL string
}

func stateOf(t failer, path string) state {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Lstat(path, &st))
	s := state{Attrs: Attrs{UID: st.Uid, GID: st.Gid, Mode: Mode(st.Mode & 0o7777)}}
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		var acl [256]byte
		if n, err := unix.Lgetxattr(path, fd.XattrDefaultACL, acl[:]); err == nil {
			s.defaultACL = string(acl[:n])
		}
	}
	return s
}

// survey returns what read says of each entry, by its path from root.
func survey[T any](t failer, root string, read func(t failer, path string) T) map[string]T {
	t.Helper()
	found := map[string]T{}
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		rel, err := filepath.Rel(root, path)
		found[rel] = read(t, path)
		return err
	}))
	return found
}

func snapshot(t failer, root string) map[string]state {
	t.Helper()
	return survey(t, root, stateOf)
}

func ctimes(t failer, root string) map[string]unix.Timespec {
	t.Helper()
	return survey(t, root, func(t failer, path string) unix.Timespec {
		var st unix.Stat_t
		must(t, unix.Lstat(path, &st))
		return st.Ctim
	})
}

func expectSame[T comparable](t failer, what string, got, want map[string]T) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(want)) {
		if got[path] != want[path] {
			t.Fatalf("%s: %q is %v, want %v", what, path, got[path], want[path])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d entries, want %d", what, len(got), len(want))
	}
}

// expect checks entries, given as for build.
func expect(t failer, root string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		name, want, _ := strings.Cut(line, " ")
		if got := stateOf(t, filepath.Join(root, strings.TrimRight(name, "/@|=%"))).String(); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func openTreeAt(t testing.TB, path string) *Tree {
	t.Helper()
	tree, err := Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { _ = tree.Close() })
	return tree
}

// mustFix makes a pass that must end without an error.
func mustFix(t testing.TB, root string, target Target, opts Options) Result {
	t.Helper()
	tree := openTreeAt(t, root)
	result, err := tree.Fix(t.Context(), target, opts)
	must(t, errors.Join(err, tree.Close()))
	return result
}

// onEveryKernel runs a test with the newest calls that this machine has, and with the fallbacks.
func onEveryKernel(t *testing.T, test func(t *testing.T, k fd.Kernel)) {
	t.Helper()
	t.Run("newest", func(t *testing.T) { test(t, fd.ProbeKernel()) })
	t.Run("fallbacks", func(t *testing.T) { test(t, fd.Kernel{}) })
}

// descriptorsUnder counts this process's open descriptors of root and all below it.
func descriptorsUnder(t failer, root string) int {
	t.Helper()
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	n := 0
	for _, link := range fds {
		path, err := os.Readlink("/proc/self/fd/" + link.Name())
		if errors.Is(err, unix.ENAMETOOLONG) || path == root || strings.HasPrefix(path, root+"/") {
			n++
		}
	}
	return n
}
