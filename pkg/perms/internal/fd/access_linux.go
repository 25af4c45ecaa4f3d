package fd

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Credentials is a thread's identity, as file systems see it.
type Credentials struct {
	UID, GID uint32
	Groups   []uint32
}

// AccessAs returns the read, write and search bits that the storage grants on h to a process with c and no capability.
func (h Handle) AccessAs(c Credentials) (granted Mode, err error) {
	err = h.askAs(c, func(h Handle) (err error) {
		granted, err = h.grants()
		return err
	})
	return granted, err
}

// MayWriteAs is AccessAs for the write bit. A read-only mount gives an error, and no answer.
func (h Handle) MayWriteAs(c Credentials) (bool, error) {
	err := h.askAs(c, func(h Handle) error { return h.access(unix.W_OK) })
	if errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

const accessFlags = unix.AT_EMPTY_PATH | unix.AT_EACCESS

func (h Handle) access(bits Mode) error {
	return h.call("access", func() error { return unix.Faccessat2(h.fd, "", uint32(bits), accessFlags) })
}

func (h Handle) askAs(c Credentials, ask func(Handle) error) (err error) {
	// This tests for the call as ProbeKernel does. An old seccomp filter gives EPERM, which would pass for the storage's answer.
	if err := unix.Faccessat2(-1, "", unix.R_OK, accessFlags); !errors.Is(err, unix.EBADF) {
		return fmt.Errorf("%w: it takes Linux 5.8: %w", ErrCannotAsk, os.NewSyscallError("faccessat2", err))
	}
	h.caller = asProcess
	onDisposableThread(func() {
		if err = c.assume(); err != nil {
			err = fmt.Errorf("%w: it takes the capabilities SETUID and SETGID: %w", ErrCannotAsk, err)
			return
		}
		err = ask(h)
	})
	return err
}

// grants asks for all three bits at once, which is the usual answer, and then for each.
func (h Handle) grants() (granted Mode, err error) {
	const all = unix.R_OK | unix.W_OK | unix.X_OK
	for _, bits := range []Mode{all, unix.R_OK, unix.W_OK, unix.X_OK} {
		if granted.Has(bits) {
			continue
		}
		switch err := h.access(bits); {
		case err == nil:
			granted |= bits
		case errors.Is(err, unix.EACCES), errors.Is(err, unix.EROFS), errors.Is(err, unix.EPERM): // EPERM is for an immutable one.
		default:
			return 0, err
		}
	}
	return granted, nil
}

// onDisposableThread calls f on a thread that runs no other goroutine from then on, and ends with it.
// The runtime starts no thread from one that is locked, so none inherits what f has done to it.
func onDisposableThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread cannot end, and /proc/self shows its identity. While it is held here, f gets another.
		defer runtime.UnlockOSThread()
		onDisposableThread(f)
	}()
	<-done
}

// assume gives c to the calling thread alone, and takes all its capabilities.
//
// The kernel then marks the whole process as not dumpable. That gives its files
// in /proc to root, and so takes nothing from a process of root's.
func (c Credentials) assume() error {
	// The wrapper in package syscall would change every thread.
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(c.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(c.Groups))), 0)
	if errno != 0 {
		return os.NewSyscallError("setgroups", errno)
	}
	if err := errors.Join(unix.Setfsgid(int(c.GID)), unix.Setfsuid(int(c.UID))); err != nil {
		return os.NewSyscallError("setfsuid", err)
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return os.NewSyscallError("capset", err)
	}
	// Neither setfsuid nor setfsgid reports that it has done nothing.
	now, err := threadCredentials()
	if err != nil {
		return err
	}
	if now.UID != c.UID || now.GID != c.GID || !slices.Equal(now.Groups, slices.Sorted(slices.Values(c.Groups))) {
		return fmt.Errorf("the thread is %v, not %v", now, c)
	}
	return nil
}

// threadCredentials returns the calling thread's, with the groups sorted.
func threadCredentials() (Credentials, error) {
	const noChange = -1
	uid, uidErr := unix.SetfsuidRetUid(noChange)
	gid, gidErr := unix.SetfsgidRetGid(noChange)
	groups, err := unix.Getgroups()
	if err = errors.Join(uidErr, gidErr, err); err != nil {
		return Credentials{}, fmt.Errorf("reading the thread's identity: %w", err)
	}
	c := Credentials{UID: uint32(uid), GID: uint32(gid)}
	for _, group := range groups {
		c.Groups = append(c.Groups, uint32(group))
	}
	slices.Sort(c.Groups)
	return c, nil
}
