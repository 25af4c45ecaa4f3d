package fd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// OpenTop opens the top of a tree by a path, which may lead through symlinks.
func OpenTop(path string) (Handle, error) {
	top, err := openTop(path, unix.O_DIRECTORY) // Without this, an automount is not made.
	if errors.Is(err, unix.ENOTDIR) {
		return openTop(path, 0)
	}
	return top, err
}

// OpenTopNoFollow is OpenTop for a path whose last name is not to be followed.
func OpenTopNoFollow(path string) (Handle, error) { return openTop(path, unix.O_NOFOLLOW) }

func openTop(path string, flags int) (Handle, error) {
	unopened := Handle{mount: &mount{Kernel: ProbeKernel()}}
	top, err := unopened.open("open "+text.Quote(path), func() (int, error) {
		return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	})
	if err != nil {
		return Handle{}, err
	}
	top.id, err = top.mountID()
	if err != nil {
		top.Close()
		return Handle{}, err
	}
	top.procFDs, err = unix.Open("/proc/self/fd", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		top.Close()
		return Handle{}, fmt.Errorf("opening /proc/self/fd: %w", err)
	}
	return top, nil
}

// CloseTop closes a top, after all the handles that were opened from it. Later
// calls on h give EBADF.
func (h *Handle) CloseTop() error {
	if h.fd < 0 {
		return os.ErrClosed
	}
	h.Close()
	h.fd = -1
	return os.NewSyscallError("close", unix.Close(h.procFDs))
}

// ReserveDescriptors grows the process's table of descriptors to n in one step. Each
// time that the kernel has to double it, every open waits some 10 ms for other threads.
func (h Handle) ReserveDescriptors(n int) {
	if last, err := unix.FcntlInt(uintptr(h.procFDs), unix.F_DUPFD_CLOEXEC, n); err == nil {
		_ = unix.Close(last)
	}
}

// Path returns the path that h has now, with symlinks resolved.
func (h Handle) Path() (string, error) { return os.Readlink(h.procPath()) }

// IsMountRoot reports whether h, opened by path, is the root of the mount with
// the given ID: the directory that path is in must lie on another.
func (h Handle) IsMountRoot(path string, mountID int) bool {
	if h.id != mountID {
		return false
	}
	fd, err := unix.Open(filepath.Dir(filepath.Clean(path)), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	parent := Handle{fd: fd}
	defer parent.Close()
	id, err := parent.mountID()
	return err == nil && id != h.id
}
