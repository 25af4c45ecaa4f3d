package perms

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestLook(t *testing.T) {
	for _, c := range []struct {
		tree               string
		holdsData, private bool
		marker             string
	}{
		{"./ 0755 0:0", false, false, ""},
		{"./ 0755 0:0, lost+found/ 0700 0:0, .snapshot/ 0755 0:0", false, false, ""},
		{"./ 0700 0:0, lost+found/ 0700 0:0, .hidden 0644 0:0", true, false, ""},
		{"./ 0700 7:7", false, false, ""},
		{"./ 0700 7:7, a/ 0755 7:7", true, true, ""},
		{"./ 0750 26:26, PG_VERSION 0640 26:26", true, true, "PG_VERSION"},
		{"./ 0755 7:7, .ssh/ 0700 7:7", true, true, ".ssh"},
		{"./ 0755 0:0, .ssh/ 0700 7:7", true, false, ""},
	} {
		root := newVolume(t)
		build(t, root, lines(c.tree)...)
		got, err := openTreeAt(t, root).Look(t.Context(), Target{Exclude: DefaultExclude()})
		if want := (Top{Attrs: stateOf(t, root).Attrs, IsDir: true, HoldsData: c.holdsData, Private: c.private, PrivateMarker: c.marker}); err != nil || got != want {
			t.Errorf("%s: holds data %v, private %v, as %v, %v", c.tree, got.HoldsData, got.Private, got, err)
		}
	}
}

func TestLookSeesAnACLAndAPrivateNameBehindASymlink(t *testing.T) {
	root := newVolume(t)
	build(t, root, ".ssh/ 0755 0:0", ".ssh/id 0600 0:0")
	must(t, os.Symlink(".ssh", filepath.Join(root, "e")))
	withXattr(fd.XattrAccessACL, namedACL())(t, root)
	top, err := openTreeAt(t, filepath.Join(root, "e")).Look(t.Context(), Target{})
	if err != nil || !top.Private || !top.ExtendedACL {
		t.Errorf("private %v, extended ACL %v, %v", top.Private, top.ExtendedACL, err)
	}
}

func TestLookReadsLittleOfALargeDirectory(t *testing.T) {
	fs := faultfs.New(t)
	fill(t, fs.Backing, 1000)
	_, err := openTreeAt(t, fs.Dir).Look(t.Context(), Target{})
	must(t, err)
	if stats := statsOf(t, fs); stats.Calls[faultfs.Readdir] != 1 {
		t.Errorf("the calls were %v", stats.Calls)
	}
}

// asUser runs f on a thread that has no more right to files than the user has.
func asUser(uid int, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so that the thread ends with the goroutine.
		_ = unix.Setfsgid(team)
		_ = unix.Setfsuid(uid)
		f()
	}()
	<-done
}

func TestATopThatMayNotBeListed(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 0700 0:5")
	tree := openTreeAt(t, root)
	asUser(7, func() {
		if attrs, err := tree.Stat(t.Context()); err != nil || attrs.String() != "0700 0:5" {
			t.Errorf("Stat gives %v, %v", attrs, err)
		}
		if top, err := tree.Look(t.Context(), Target{}); err != nil || !top.HoldsData {
			t.Errorf("Look takes it for empty, or fails: %v", err)
		}
		if _, err := tree.Fix(t.Context(), Target{Group: team}, Options{}); !errors.Is(err, ErrRefused) {
			t.Errorf("Fix gives %v", err)
		}
	})
}

func TestAUserCanFixWhatIsTheirOwn(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 0755 7:7", "theirs/ 0755 8:8", "theirs/mine 0644 7:7")
	tree := openTreeAt(t, root)
	asUser(7, func() {
		// One worker is the calling goroutine, on its thread.
		if r, err := tree.Fix(t.Context(), Target{Group: team}, Options{Workers: 1}); err != nil || r.Counts != (Counts{Changed: 2, Failed: 1}) {
			t.Errorf("Fix counts %+v, and gives %v", r.Counts, err)
		}
	})
	expect(t, root, "./ 2775 7:100", "theirs 0755 8:8", "theirs/mine 0664 7:100")
}

func mountIDOf(t *testing.T, dir string) int {
	t.Helper()
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	must(t, err)
	return mounts[len(mounts)-1].ID
}

func TestOpenMountOpensOnlyTheMountDecidedOn(t *testing.T) {
	root := newVolume(t)
	build(t, root, "point/ 0750 0:0", "file 0644 0:0", "single 0644 0:0")
	point, single := filepath.Join(root, "point"), filepath.Join(root, "single")
	try := func(what, path string, id int, want error) {
		t.Helper()
		tree, err := OpenMount(t.Context(), path, id, "tmpfs")
		if !errors.Is(err, want) {
			t.Fatalf("%s: %v, want %v", what, err, want)
		}
		if err == nil {
			if top, err := tree.Look(t.Context(), Target{}); err != nil || top.IsDir != (path == point) {
				t.Errorf("%s: directory %v, %v", what, top.IsDir, err)
			}
			must(t, tree.Close())
		}
	}
	try("not yet mounted", point, mountIDOf(t, root), ErrMountChanged)
	try("gone", point+"s", mountIDOf(t, root), ErrMountChanged)

	mountAt(t, point, "tmpfs", "tmpfs", 0, "")
	id := mountIDOf(t, point)
	try("mounted", point, id, nil)
	must(t, os.Symlink(point, filepath.Join(root, "link")))
	try("through a symlink", filepath.Join(root, "link"), id, ErrMountChanged)

	mountAt(t, point, "tmpfs", "tmpfs", 0, "")
	try("mounted over", point, id, ErrMountChanged)

	mountAt(t, single, filepath.Join(root, "file"), "", unix.MS_BIND, "")
	try("a single file", single, mountIDOf(t, single), nil)

	if n := descriptorsUnder(t, root); n != 0 {
		t.Errorf("%d descriptors are still open", n)
	}
}

func TestBadCallsNameTheirCause(t *testing.T) {
	root := newVolume(t)
	build(t, root, "file 0644 0:0")
	if _, err := Open(t.Context(), filepath.Join(root, "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing path gives %v", err)
	}
	if _, err := openTreeAt(t, filepath.Join(root, "file")).Fix(t.Context(), Target{Group: team}, Options{}); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("a file gives %v", err)
	}
	tree := openTreeAt(t, root)
	if _, err := tree.Fix(t.Context(), Target{Group: team, Exclude: []string{"["}}, Options{}); err == nil {
		t.Error("a bad glob is accepted")
	}
	if _, err := tree.Fix(t.Context(), Target{Group: team}, Options{Workers: -1}); err == nil {
		t.Error("-1 workers are accepted")
	}
	must(t, tree.Close())
	if _, err := tree.Fix(t.Context(), Target{Group: team}, Options{}); !errors.Is(err, unix.EBADF) {
		t.Errorf("a closed tree gives %v", err)
	}
	expect(t, root, "./ 0755 0:0", "file 0644 0:0")
}
