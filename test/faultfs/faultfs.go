//go:build linux

// Package faultfs mounts a directory through FUSE and makes it slow, hung or
// broken on request. Names are cached by the kernel and attributes are not, so
// changes made directly in the backing directory show at once. It needs root.
//
// The server is a child process, a second copy of the calling program. A process
// that serves its own calls can deadlock in fork, and cannot be killed while one
// of them is held. This server ends with its parent, which fails all held calls.
package faultfs

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// Options says what to mount where. Both directories must exist.
type Options struct {
	Backing string
	Dir     string
	// NoPermissionChecks lets everyone do everything. The kernel's checks cost
	// a getattr for each directory in a path, which a benchmark may not want.
	NoPermissionChecks bool
}

// FS is a mounted file system. Its methods are safe for concurrent use, and never
// wait for a held call.
type FS struct {
	Dir     string // the mount point
	Backing string // the same tree without the faults

	control *rpc.Client
	close   func() error
}

// New mounts an empty 0755 directory for the length of a test, or skips the test.
func New(t testing.TB) *FS {
	t.Helper()
	testenv.NeedRoot(t)
	if _, err := os.Stat("/dev/fuse"); err != nil {
		testenv.Unavailable(t, "needs /dev/fuse")
	}
	opts := Options{Backing: t.TempDir(), Dir: t.TempDir()}
	// The parent is opened too, for tests that act as another user.
	if err := errors.Join(os.Chmod(opts.Backing, 0o755), os.Chmod(filepath.Dir(opts.Dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	fs, err := Mount(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := fs.Close(); err != nil {
			t.Error(err)
		}
	})
	return fs
}

// Mount starts a server and mounts it. The mount outlives ctx; Close ends it.
func Mount(ctx context.Context, opts Options) (*FS, error) {
	dir, err := filepath.Abs(opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("faultfs: %w", err)
	}
	opts.Dir = dir
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("faultfs: making the control socket: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	ended, err := spawnServer(context.WithoutCancel(ctx), theirs)
	_ = theirs.Close()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("faultfs: starting the server: %w", err), ours.Close())
	}
	fs := &FS{Dir: opts.Dir, Backing: opts.Backing, control: rpc.NewClient(ours)}
	fs.close = sync.OnceValue(func() error { return errors.Join(fs.control.Close(), <-ended) })
	if err := fs.control.Call("Control.Mount", opts, &struct{}{}); err != nil {
		return nil, errors.Join(fmt.Errorf("faultfs: %w", err), fs.Close())
	}
	return fs, nil
}

// spawnServer returns a channel that tells how the server ended.
func spawnServer(ctx context.Context, socket *os.File) (<-chan error, error) {
	server := exec.CommandContext(ctx, "/proc/self/exe")
	server.Args = []string{serverName}
	server.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	server.Stdin, server.Stderr = socket, os.Stderr
	// Ctrl-C must not reach the server before its parent has cleaned up.
	server.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		// Pdeathsig follows the thread that forks. This one does nothing else, so it
		// is never held, and it ends when the process is killed.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := server.Start()
		started <- err
		if err == nil {
			ended <- server.Wait()
		}
	}()
	return ended, <-started
}

// Close fails every held call, on bind mounts too, and detaches the mount.
func (fs *FS) Close() error { return fs.close() }

// Set replaces the faults in force.
func (fs *FS) Set(faults Faults) error {
	for _, failure := range faults.Failures {
		if _, err := path.Match(failure.Name, ""); err != nil {
			return fmt.Errorf("faultfs: name %q: %w", failure.Name, err)
		}
	}
	return call(fs, "Set", faults)
}

// Hang holds every call until Resume. As with a dead server, not even SIGKILL
// frees the caller.
func (fs *FS) Hang() error { return call(fs, "Hang", struct{}{}) }

// HoldAfter lets n more chown or chmod calls through, and holds the later ones
// until Resume. Other calls go on, but the kernel keeps a held entry locked: to
// create files in a directory that may be held, use Backing.
func (fs *FS) HoldAfter(n int) error { return call(fs, "HoldAfter", n) }

// Resume ends Hang and HoldAfter. The held calls meet the faults now in force.
func (fs *FS) Resume() error { return call(fs, "Resume", struct{}{}) }

// WaitHeld returns once a call is held.
func (fs *FS) WaitHeld(ctx context.Context) error {
	for {
		if stats, err := fs.Stats(); err != nil || stats.Held > 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("faultfs: waiting for a held call: %w", ctx.Err())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Stats returns the counts so far.
func (fs *FS) Stats() (Stats, error) {
	var stats Stats
	if err := fs.control.Call("Control.Stats", struct{}{}, &stats); err != nil {
		return Stats{}, fmt.Errorf("faultfs: Stats: %w", err)
	}
	return stats, nil
}

// ResetStats starts the counts again.
func (fs *FS) ResetStats() error { return call(fs, "ResetStats", struct{}{}) }

func call[T any](fs *FS, method string, argument T) error {
	if err := fs.control.Call("Control."+method, argument, &struct{}{}); err != nil {
		return fmt.Errorf("faultfs: %s: %w", method, err)
	}
	return nil
}
