package fd

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// An NFS server goes by the IDs that come with each request, and knows nothing of capabilities. One that squashes
// root takes the agent for a user such as 65534, who may give its own files only to a group that it is in,
// and loses setgid at a chmod outside it. So on NFS each call borrows the group of its inode.

// caller says which of its inode's IDs a handle's calls are made with.
type caller uint8

const (
	// asProcess borrows no ID.
	asProcess caller = iota
	// inGroup borrows the inode's group.
	inGroup
	// asOwner borrows its owner and group, unless root owns it.
	asOwner
)

// AsOwners returns the same descriptor. Its calls, and those of the handles opened from it,
// are made as the owner of their inode, but for a chown that changes the owner.
func (h Handle) AsOwners() Handle {
	h.caller = asOwner
	return h
}

// asCaller makes one system call. Unless newGroup is KeepID, it is made in that group.
func (h Handle) asCaller(newGroup uint32, syscall func() error) error {
	if h.caller == asProcess {
		return syscall()
	}
	const flags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	var st unix.Statx_t // From the client's cache. If that is out of date, the server refuses the call.
	if err := unix.Statx(h.fd, "", flags, unix.STATX_UID|unix.STATX_GID, &st); err != nil {
		return err
	}
	if newGroup != KeepID {
		st.Gid = newGroup
	}
	switch {
	case h.caller == asOwner && st.Uid != 0:
		return withIDs(st.Uid, st.Gid, syscall)
	case h.nfs:
		return asRootOrNobody(st.Uid, st.Gid, syscall)
	default:
		return syscall()
	}
}

// asRootOrNobody makes a call as root and, if that is denied, as the user nobody, who may do no more than
// a squashed root. On that user's own inodes the order is reversed: Ganesha discards the groups
// of root's requests, so a chmod by root would succeed and drop setgid.
func asRootOrNobody(owner, gid uint32, syscall func() error) error {
	first, second := uint32(KeepID), NobodyIDs()[0]
	if slices.Contains(NobodyIDs(), owner) {
		first, second = owner, KeepID
	}
	if err := withIDs(first, gid, syscall); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return withIDs(second, gid, syscall)
}

// withIDs lends the calling thread an fsuid and an fsgid for one system call. Without the capabilities
// SETUID and SETGID it keeps its own, and the storage answers accordingly.
func withIDs(uid, gid uint32, syscall func() error) error {
	runtime.LockOSThread()
	ownUID, ownGID := swapIDs(uid, gid)
	err := syscall()
	swapIDs(ownUID, ownGID)
	// Neither call reports a failure. A thread that stays locked runs no other goroutine, and ends with this one.
	if nowUID, nowGID := swapIDs(KeepID, KeepID); nowUID != ownUID || nowGID != ownGID {
		return errors.Join(err, fmt.Errorf("the thread has stayed %d:%d", nowUID, nowGID))
	}
	runtime.UnlockOSThread()
	return err
}

// swapIDs sets the thread's fsuid and fsgid, and returns those that it had.
func swapIDs(uid, gid uint32) (oldUID, oldGID uint32) {
	group, _ := unix.SetfsgidRetGid(int(gid)) // Both return the old ID, whatever happens.
	user, _ := unix.SetfsuidRetUid(int(uid))
	return uint32(user), uint32(group)
}
