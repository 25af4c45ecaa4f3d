package fd

import (
	"context"
	"crypto/sha256"
	"errors"

	"golang.org/x/sys/unix"
)

// MaxDigested bounds what a tenant can make a pass read, with a sparse file say.
const MaxDigested = 256 << 20

// OpenContents opens for reading the very file that h is. It leaves the access
// time alone, and does not wait for a tenant to give up a lease.
func (h Handle) OpenContents() (Handle, error) {
	const flags = unix.O_RDONLY | unix.O_NOATIME | unix.O_NONBLOCK | unix.O_CLOEXEC
	return h.open("open", func() (int, error) { return unix.Open(h.procPath(), flags, 0) })
}

// IsUnreadable reports whether err says that the caller may not read a file, or that
// someone holds a lease on it. Any other error is a failure of the storage.
func IsUnreadable(err error) bool { return IsRefusal(err) || errors.Is(err, unix.EWOULDBLOCK) }

// Digest returns the SHA-256 of a file from OpenContents, or nil if it is larger than MaxDigested.
func (h Handle) Digest(ctx context.Context) ([]byte, error) {
	var st unix.Stat_t
	if err := h.call("stat", func() error { return unix.Fstat(h.fd, &st) }); err != nil || st.Size > MaxDigested {
		return nil, err
	}
	hash, buf := sha256.New(), make([]byte, min(max(st.Size, 4<<10), 128<<10))
	for offset, n := int64(0), 0; offset <= MaxDigested; offset += int64(n) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		err := h.call("read", func() (err error) {
			n, err = unix.Pread(h.fd, buf, offset)
			return err
		})
		if err != nil {
			return nil, err
		}
		if n == 0 {
			return hash.Sum(nil), nil
		}
		hash.Write(buf[:n])
	}
	return nil, nil
}

// Writers is whether anyone has a file open or mapped for writing, perhaps
// since the time when the group could write to it.
type Writers uint8

// What a lease can tell.
const (
	WritersUnknown Writers = iota
	WritersNone
	WritersFound
)

// ShutOutWriters takes a read lease, which lasts until h is closed. There is
// none to be had on CephFS, nor on another's file without CAP_LEASE.
func (h Handle) ShutOutWriters() Writers {
	storage, err := h.storageType()
	if err != nil {
		return WritersUnknown
	}
	_, err = unix.FcntlInt(uintptr(h.fd), unix.F_SETLEASE, unix.F_RDLCK)
	switch storage {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		// These refuse whenever the server has delegated nothing.
		return WritersUnknown
	case unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC, unix.OCFS2_SUPER_MAGIC:
		// Where these give a lease, it says nothing of other machines.
		if err == nil {
			return WritersUnknown
		}
	}
	switch {
	case err == nil:
		return WritersNone
	case errors.Is(err, unix.EAGAIN):
		return WritersFound
	}
	return WritersUnknown
}
