package kubeletway_test

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestApplyAddsKubeletsBits(t *testing.T) {
	testenv.NeedRoot(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	must(os.WriteFile(outside, nil, 0o600))
	entries := []struct {
		name                string
		kind, before, after uint32
	}{
		{"dir", unix.S_IFDIR, 0o755, 0o2775},
		{"dir/sticky", unix.S_IFDIR, 0o1777, 0o3777},
		{"dir/key", unix.S_IFREG, 0o600, 0o660},
		{"script", unix.S_IFREG, 0o700, 0o760},
		{"setid", unix.S_IFREG, 0o6755, 0o6775},
		{"fifo", unix.S_IFIFO, 0o404, 0o664},
		{"link", unix.S_IFLNK, 0o777, 0o777},
	}
	for _, e := range entries {
		path := filepath.Join(root, e.name)
		switch e.kind {
		case unix.S_IFLNK:
			must(os.Symlink(outside, path))
			continue
		case unix.S_IFDIR:
			must(os.Mkdir(path, 0))
		default:
			must(unix.Mknod(path, e.kind, 0))
		}
		must(unix.Chmod(path, e.before))
	}

	result, err := kubeletway.Apply(t.Context(), root, 3000)
	must(err)
	if want := (kubeletway.Result{Entries: len(entries) + 1}); result != want {
		t.Errorf("result %+v, want %+v", result, want)
	}
	var st unix.Stat_t
	for _, e := range entries {
		must(unix.Lstat(filepath.Join(root, e.name), &st))
		if st.Mode&0o7777 != e.after || st.Gid != 3000 || st.Uid != 0 {
			t.Errorf("%s is %04o %d:%d, want %04o 0:3000", e.name, st.Mode&0o7777, st.Uid, st.Gid, e.after)
		}
	}
	must(unix.Stat(outside, &st))
	if st.Mode&0o7777 != 0o600 || st.Gid == 3000 {
		t.Errorf("the link's target became %04o, group %d", st.Mode&0o7777, st.Gid)
	}
}
