//go:build linux

package faultfs_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, path, want string) {
	t.Helper()
	var st unix.Stat_t
	must(t, unix.Lstat(path, &st))
	if got := fmt.Sprintf("%04o %d:%d", st.Mode&0o7777, st.Uid, st.Gid); got != want {
		t.Errorf("%s is %s, want %s", path, got, want)
	}
}

func stats(t *testing.T, fs *faultfs.FS) faultfs.Stats {
	t.Helper()
	s, err := fs.Stats()
	must(t, err)
	return s
}

func seed(t *testing.T, fs *faultfs.FS, files int) {
	t.Helper()
	for i := range files {
		must(t, os.WriteFile(fmt.Sprint(fs.Backing, "/f", i), nil, 0o600))
	}
}

func TestActsAsItsCaller(t *testing.T) {
	fs := faultfs.New(t)
	run := func(script string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Dir = fs.Dir
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000, Groups: []uint32{100}}}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if _, err := run("touch f"); err == nil {
		t.Fatal("a user wrote to root's directory")
	}
	must(t, errors.Join(os.Chown(fs.Dir, -1, 100), unix.Chmod(fs.Dir, 0o2775)))
	out, err := run(`umask 027; mkdir d; echo one >d/f; echo two >>d/f; ln d/f hard; mv d e; ln -s e/f soft
		cat soft; exec 3<hard; rm hard; chmod 604 e/f; cat <&3; ls`)
	if want := "one\ntwo\none\ntwo\ne\nsoft\n"; err != nil || out != want {
		t.Fatalf("got %q, %v; want %q", out, err, want)
	}
	expect(t, fs.Backing+"/e", "2750 1000:100")
	expect(t, fs.Backing+"/e/f", "0604 1000:100")
}

func TestShowsChangesToTheBackingDirectory(t *testing.T) {
	fs := faultfs.New(t)
	seed(t, fs, 1)
	expect(t, fs.Dir+"/f0", "0600 0:0")
	must(t, os.Chmod(fs.Backing+"/f0", 0o640))
	expect(t, fs.Dir+"/f0", "0640 0:0")
	must(t, errors.Join(os.Remove(fs.Backing+"/f0"), os.Mkdir(fs.Backing+"/f0", 0o700)))
	expect(t, fs.Dir+"/f0", "0700 0:0")
}

func TestFaults(t *testing.T) {
	failing := func(name string, errno syscall.Errno, ops ...faultfs.Op) faultfs.Faults {
		return faultfs.Faults{Failures: []faultfs.Failure{{Ops: ops, Name: name, Errno: errno}}}
	}
	for name, c := range map[string]struct {
		faults faultfs.Faults
		err    error
		want   string
	}{
		"none":             {want: "2770 0:100"},
		"root squash":      {faultfs.RootSquash(), unix.EPERM, "2770 0:0"},
		"ignore chown":     {faultfs.Faults{IgnoreChown: true}, nil, "2770 0:0"},
		"ignore chmod":     {faultfs.Faults{IgnoreChmod: true}, nil, "0700 0:100"},
		"drop setgid":      {faultfs.Faults{DropSetgid: true}, nil, "0770 0:100"},
		"mode after chown": {faultfs.Faults{IgnoreChmod: true, ModeAfterChown: map[string]uint32{"dir": 0o750}}, nil, "0750 0:100"},
		"read-only":        {failing("", unix.EROFS, faultfs.Writes()...), unix.EROFS, "0700 0:0"},
		"this name":        {failing("d*", unix.EIO), unix.EIO, "0700 0:0"},
		"another name":     {failing("x*", unix.EIO), nil, "2770 0:100"},
		"stale root":       {failing(".", unix.ESTALE), unix.ESTALE, "0700 0:0"},
	} {
		t.Run(name, func(t *testing.T) {
			fs := faultfs.New(t)
			dir := filepath.Join(fs.Dir, "dir")
			must(t, errors.Join(os.Mkdir(dir, 0o700), fs.Set(c.faults)))
			if err := errors.Join(os.Chown(dir, -1, 100), unix.Chmod(dir, 0o2770)); !errors.Is(err, c.err) {
				t.Errorf("error %v, want %v", err, c.err)
			}
			expect(t, fs.Backing+"/dir", c.want)
		})
	}
}

func TestDefaultACL(t *testing.T) {
	const name = "system.posix_acl_default"
	// u::rwx,g::rwx,o::r-x
	acl := []byte("\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x04\x00\x07\x00\xff\xff\xff\xff\x20\x00\x05\x00\xff\xff\xff\xff")
	fs := faultfs.New(t)
	must(t, errors.Join(unix.Setxattr(fs.Dir, name, acl, 0), os.WriteFile(fs.Dir+"/f", nil, 0o666)))
	expect(t, fs.Dir+"/f", "0664 0:0")
	must(t, fs.Set(faultfs.Faults{NoACLs: true}))
	_, err := unix.Getxattr(fs.Dir, name, nil)
	for _, err := range []error{err, unix.Setxattr(fs.Dir, name, acl, 0)} {
		if !errors.Is(err, unix.EOPNOTSUPP) {
			t.Errorf("error %v, want EOPNOTSUPP", err)
		}
	}
}

func TestLatency(t *testing.T) {
	const latency = 20 * time.Millisecond
	fs := faultfs.New(t)
	must(t, fs.Set(faultfs.Faults{Latency: latency}))
	start := time.Now()
	expect(t, fs.Dir, "0755 0:0")
	if took := time.Since(start); took < latency {
		t.Errorf("answered after %v, want at least %v", took, latency)
	}
}

func TestAServerThatServesFewMakesCallsQueue(t *testing.T) {
	const latency, serves, calls = 20 * time.Millisecond, 2, 8
	fs := faultfs.New(t)
	must(t, fs.Set(faultfs.Faults{Latency: latency, Serves: serves}))
	start := time.Now()
	var callers sync.WaitGroup
	for range calls {
		callers.Go(func() { expect(t, fs.Dir, "0755 0:0") })
	}
	callers.Wait()
	if took, least := time.Since(start), calls/serves*latency; took < least {
		t.Errorf("answered after %v, want at least %v", took, least)
	}
}

func TestHoldAfterStopsAWalk(t *testing.T) {
	const files = 300
	fs := faultfs.New(t)
	seed(t, fs, files)
	must(t, fs.HoldAfter(10))
	done := make(chan error)
	go func() {
		_, err := kubeletway.Apply(t.Context(), fs.Dir, 100)
		done <- err
	}()
	must(t, fs.WaitHeld(t.Context()))
	expect(t, fs.Dir, "0755 0:0")
	if got := stats(t, fs).Changes(); got != 11 {
		t.Errorf("%d changes arrived, want 10 and the held one", got)
	}
	must(t, fs.Resume())
	must(t, <-done)
	if got := stats(t, fs).Changes(); got != 2*(files+1) {
		t.Errorf("%d changes, want %d", got, 2*(files+1))
	}
}

func TestCloseFreesHungCallers(t *testing.T) {
	const callers = 100
	fs := faultfs.New(t)
	must(t, fs.Hang())
	done := make(chan error)
	for range callers {
		go func() { done <- unix.Stat(fs.Dir, &unix.Stat_t{}) }()
	}
	for stats(t, fs).MaxInFlight < callers {
		time.Sleep(time.Millisecond)
	}
	must(t, fs.Close())
	for range callers {
		if <-done == nil {
			t.Error("a held call succeeded")
		}
	}
	if _, err := os.ReadDir(fs.Dir); err != nil {
		t.Errorf("still mounted: %v", err)
	}
}

// A thread that is held keeps its process's descriptors open, the control socket too.
func TestAProcessHungOnItsOwnMountCanBeKilled(t *testing.T) {
	const variable = "FAULTFS_TEST_DIR"
	if dir := os.Getenv(variable); dir != "" {
		fs, err := faultfs.Mount(t.Context(), faultfs.Options{Backing: dir, Dir: dir})
		must(t, err)
		must(t, fs.Hang())
		go func() { _, _ = os.Stat(dir) }()
		must(t, fs.WaitHeld(t.Context()))
		must(t, unix.Kill(os.Getpid(), unix.SIGKILL))
	}
	faultfs.New(t) // skips where nothing can be mounted
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+t.TempDir())
	// The server shares the output, so this waits for it to end too.
	if out, err := cmd.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("ended with %v, want killed: %s", err, out)
	}
}
