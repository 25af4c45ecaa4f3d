package fd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Kernel says which of the newer system calls may be used. Each has a fallback
// that is slower and as safe.
type Kernel struct {
	openat2     bool // Linux 5.6
	fchmodat2   bool // Linux 6.6
	listxattrat bool // Linux 6.13
}

// ProbeKernel tries each call on no descriptor. Only a kernel that has the call,
// behind a seccomp filter that lets it through, complains of that.
func ProbeKernel() Kernel {
	_, err := unix.Openat2(-1, "x", &unix.OpenHow{Flags: unix.O_PATH})
	_, listErr := listxattrat(-1, "x", nil)
	return Kernel{
		listxattrat: errors.Is(listErr, unix.EBADF),
		openat2:     errors.Is(err, unix.EBADF),
		fchmodat2:   errors.Is(unix.Fchmodat(-1, "", 0, unix.AT_EMPTY_PATH), unix.EBADF),
	}
}

// mount is what all handles in one tree share. A method that changes it makes a copy first.
type mount struct {
	Kernel
	traits
	id int
	// procFDs is a descriptor of /proc/self/fd.
	procFDs int
	// Each of the counters counts the calls that have returned.
	counters []*atomic.Int64
}

// CountCall adds one to the counters of calls that have returned.
func (m *mount) CountCall() {
	for _, counter := range m.counters {
		counter.Add(1)
	}
}

// Handle is a descriptor of one inode. Whatever becomes of the inode's names,
// the handle's methods reach that inode and no other. The zero value is none.
type Handle struct {
	*mount
	fd int
	// until, if set, fails every call once it has ended.
	until  context.Context
	caller caller
}

// open makes a system call that returns a descriptor. The new handle has h's mount, context and caller.
func (h Handle) open(name string, syscall func() (int, error)) (Handle, error) {
	opened := h
	opened.fd = -1
	err := h.call(name, func() (err error) {
		opened.fd, err = syscall()
		return err
	})
	return opened, err
}

// call makes one system call, again if a signal interrupts it.
func (h Handle) call(name string, syscall func() error) error {
	return h.callInGroup(KeepID, name, syscall)
}

// callInGroup is call for one that gives the inode another group.
func (h Handle) callInGroup(gid uint32, name string, syscall func() error) error {
	for {
		if h.until != nil && h.until.Err() != nil {
			return h.until.Err()
		}
		err := h.asCaller(gid, syscall)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		h.CountCall()
		return os.NewSyscallError(name, err)
	}
}

// Until returns the same descriptor. Once ctx has ended, neither it nor a handle
// opened from it starts a call.
func (h Handle) Until(ctx context.Context) Handle {
	h.until = ctx
	return h
}

// Uninterrupted returns the same descriptor without the context of Until. It is for a call
// that must follow another, such as the chmod that restores the set-ID bits after a chown.
func (h Handle) Uninterrupted() Handle {
	h.until = nil
	return h
}

// Valid reports whether h was ever opened.
func (h Handle) Valid() bool { return h.mount != nil }

// CountedIn returns the same descriptor. Its calls, and those of the handles
// opened from it, show in counter too.
func (h Handle) CountedIn(counter *atomic.Int64) Handle {
	if !slices.Contains(h.counters, counter) {
		h.mount = new(*h.mount)
		h.counters = append(slices.Clip(h.counters), counter)
	}
	return h
}

// WithKernel returns the same descriptor, limited to the calls that k has.
func (h Handle) WithKernel(k Kernel) Handle {
	h.mount = new(*h.mount)
	h.Kernel = k
	return h
}

// OpensPaths reports whether Open takes several names at once: only openat2 can
// be told to stop at a link or a mount in mid-path.
func (h Handle) OpensPaths() bool { return h.openat2 }

// Open returns an O_PATH handle of h's entry with the given name, which must be
// a single one and not "..". A symlink is not followed, and a mount point gives EXDEV.
func (h Handle) Open(name string) (Handle, error) {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if h.openat2 {
		how := unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
		return h.open("open", func() (int, error) { return unix.Openat2(h.fd, name, &how) })
	}
	child, err := h.open("open", func() (int, error) { return unix.Openat(h.fd, name, flags, 0) })
	if err != nil {
		return child, err
	}
	id, err := child.mountID()
	if err == nil && id != h.id {
		err = os.NewSyscallError("open", unix.EXDEV)
	}
	if err != nil {
		child.Close()
	}
	return child, err
}

// Close has no error to report, since nothing is ever written through a handle.
func (h Handle) Close() { _ = unix.Close(h.fd) }

// procPath names the inode for calls that take no O_PATH descriptor. The kernel
// resolves it to the descriptor's inode, not to a name.
func (h Handle) procPath() string { return "/proc/self/fd/" + strconv.Itoa(h.fd) }

// mountID asks /proc, which every kernel answers without calling the storage.
func (h Handle) mountID() (int, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(h.fd))
	if err != nil {
		return 0, fmt.Errorf("finding the mount (is /proc mounted?): %w", err)
	}
	_, rest, _ := bytes.Cut(info, []byte("mnt_id:"))
	field, _, _ := bytes.Cut(rest, []byte("\n"))
	id, err := strconv.Atoi(string(bytes.TrimSpace(field)))
	if err != nil {
		return 0, fmt.Errorf("finding the mount in /proc/self/fdinfo: %w", err)
	}
	return id, nil
}

// Chown sets the owner and the group in one call, and either may be KeepID.
// It also drops a file's set-ID bits and capabilities.
func (h Handle) Chown(uid, gid uint32) error {
	if uid != KeepID {
		h.caller = asProcess
	}
	return h.callInGroup(gid, "chown", func() error {
		return unix.Fchownat(h.fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Chgrp is Chown for the group alone.
func (h Handle) Chgrp(gid uint32) error { return h.Chown(KeepID, gid) }

// ChownBetween is Chown for those of the two IDs that differ. To name the other
// would undo a chown made meanwhile, and NFSv4 may be unable to map it.
func (h Handle) ChownBetween(from, to Attrs) error {
	if to.UID == from.UID {
		to.UID = KeepID
	}
	if to.GID == from.GID {
		to.GID = KeepID
	}
	return h.Chown(to.UID, to.GID)
}

// Chmod is not for symlinks, which have no mode to change.
func (h Handle) Chmod(mode Mode) error {
	return h.call("chmod", func() error {
		if h.fchmodat2 {
			return unix.Fchmodat(h.fd, "", uint32(mode), unix.AT_EMPTY_PATH)
		}
		return unix.Chmod(h.procPath(), uint32(mode))
	})
}

// OpenSame is Open for an entry that must still be the inode it was.
func (h Handle) OpenSame(name string, number uint64) (Handle, error) {
	child, err := h.Open(name)
	if errors.Is(err, unix.EXDEV) {
		return child, ErrReplaced
	}
	if err != nil {
		return child, err
	}
	st, err := child.Stat()
	if err == nil && st.Number != number {
		err = ErrReplaced
	}
	if errors.Is(err, unix.ESTALE) { // The name was opened from the client's cache.
		if _, err = h.NumberOf(name); err == nil {
			err = ErrReplaced
		}
	}
	if err != nil {
		child.Close()
	}
	return child, err
}

// Watch adds the directory to an inotify instance, and returns the watch descriptor.
// The kernel checks for read access, so this can hang like any call to the storage.
func (h Handle) Watch(instance int, events uint32) (watch int, err error) {
	err = h.call("inotify_add_watch", func() (err error) {
		watch, err = unix.InotifyAddWatch(instance, h.procPath(), events|unix.IN_ONLYDIR)
		return err
	})
	return watch, err
}
