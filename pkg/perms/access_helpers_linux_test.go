package perms

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stranger is a user who owns nothing in any tree.
const stranger = 54321

func user(uid, gid uint32, groups ...uint32) Identity {
	return Identity{UID: &uid, GID: gid, Groups: groups}
}

func describe(id Identity) string { return fmt.Sprintf("%d:%d in %v", *id.UID, id.GID, id.Groups) }

// as calls f with id's credentials, on a thread that ends with it.
func as(id Identity, f func() error) error {
	uid := uintptr(stranger)
	if id.UID != nil {
		uid = uintptr(*id.UID)
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		// The wrappers of these calls would change every thread.
		_, _, groups := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(id.Groups)), uintptr(unsafe.Pointer(unsafe.SliceData(id.Groups))), 0)
		_, _, group := unix.RawSyscall(unix.SYS_SETRESGID, uintptr(id.GID), uintptr(id.GID), uintptr(id.GID))
		_, _, user := unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid)
		if groups != 0 || group != 0 || user != 0 {
			done <- fmt.Errorf("taking an identity: %w, %w, %w", groups, group, user)
			return
		}
		done <- f()
	}()
	return <-done
}

// kernelGrants asks the kernel what each identity may do to each entry under root. Like a
// subPath mount or an open directory, a descriptor takes it past the directories above.
func kernelGrants(t failer, root string, ids ...Identity) []map[string]Mode {
	t.Helper()
	entries := survey(t, root, func(t failer, path string) int {
		descriptor, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		must(t, err)
		return descriptor
	})
	defer func() {
		for _, descriptor := range entries {
			must(t, unix.Close(descriptor))
		}
	}()
	var all []map[string]Mode
	for _, id := range ids {
		granted := map[string]Mode{}
		must(t, as(id, func() error {
			for path, descriptor := range entries {
				for _, bit := range []Mode{unix.R_OK, unix.W_OK, unix.X_OK} {
					err := unix.Faccessat2(descriptor, "", uint32(bit), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
					if err == nil {
						granted[path] |= bit
					} else if !errors.Is(err, unix.EACCES) {
						return err
					}
				}
			}
			return nil
		}))
		all = append(all, granted)
	}
	return all
}
