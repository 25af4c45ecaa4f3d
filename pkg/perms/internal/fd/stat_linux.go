package fd

import (
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ruleFields is all that the rules need. To ask for no size or time spares a
// network file system from flushing the file's writers.
const ruleFields = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_UID | unix.STATX_GID | unix.STATX_NLINK

// Stat asks the storage, not a cache: another node may have made the entry
// private a moment ago.
func (h Handle) Stat() (Status, error) {
	return h.stat("", unix.AT_STATX_FORCE_SYNC, unix.STATX_ATIME|unix.STATX_MTIME|unix.STATX_CTIME)
}

// StatFile is Stat without asking for the times, so it leaves a file's writers alone.
func (h Handle) StatFile() (Status, error) { return h.stat("", unix.AT_STATX_FORCE_SYNC, 0) }

// StatCached is StatFile from the client's cache, for as long as the mount's
// options allow. The caller must know how old that can be.
func (h Handle) StatCached() (Status, error) { return h.stat("", unix.AT_STATX_SYNC_AS_STAT, 0) }

// StatLastSeen is what the client last heard of a file, however long ago, and costs no
// request. Just after a chown that is the server's reply to it.
func (h Handle) StatLastSeen() (Status, error) { return h.stat("", unix.AT_STATX_DONT_SYNC, 0) }

// StatEntry is StatFile for what a name in h means now. It reads h first, which
// makes an NFS client forget the names that another client has removed.
func (h Handle) StatEntry(name string) (Status, error) {
	if _, err := h.StatFile(); err != nil {
		return Status{}, err
	}
	return h.stat(name, unix.AT_STATX_FORCE_SYNC, 0)
}

func (h Handle) stat(name string, sync, times int) (Status, error) {
	const fields = ruleFields | unix.STATX_INO | unix.STATX_BTIME
	var st unix.Statx_t
	if name == "" { // It takes no permission.
		h.caller = asProcess
	}
	err := h.call("stat", func() error {
		return unix.Statx(h.fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|sync, fields|times, &st)
	})
	if err != nil {
		return Status{}, err
	}
	s := Status{
		Inode:     inodeOf(&st),
		Device:    unix.Mkdev(st.Dev_major, st.Dev_minor),
		Number:    st.Ino,
		Modified:  time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)),
		Automount: st.Attributes&unix.STATX_ATTR_AUTOMOUNT != 0,
		Immutable: st.Attributes&(unix.STATX_ATTR_IMMUTABLE|unix.STATX_ATTR_APPEND) != 0,
	}
	if (int(st.Mask)|times)&unix.STATX_CTIME != 0 {
		s.Changed = time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))
	}
	if st.Mask&unix.STATX_ATIME != 0 { // An NFS mount with noatime leaves it out.
		s.Accessed = time.Unix(st.Atime.Sec, int64(st.Atime.Nsec))
	}
	if st.Mask&unix.STATX_BTIME != 0 {
		s.Born = time.Unix(st.Btime.Sec, int64(st.Btime.Nsec))
	}
	return s, nil
}

// Peek stats an entry by name. The name may mean another inode a moment later,
// so the answer can be a reason to leave an entry, and never to change one.
// A mount point gives EXDEV, from Linux 5.8.
func (h Handle) Peek(name string) (Inode, error) {
	var st unix.Statx_t
	err := h.call("stat", func() error {
		return unix.Statx(h.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, ruleFields, &st)
	})
	if err == nil && st.Attributes&(unix.STATX_ATTR_MOUNT_ROOT|unix.STATX_ATTR_AUTOMOUNT) != 0 {
		err = os.NewSyscallError("stat", unix.EXDEV)
	}
	return inodeOf(&st), err
}

// NumberOf asks the storage which inode a name means now. Unlike a call on a
// descriptor, it makes the kernel look the name up again if its inode is stale.
func (h Handle) NumberOf(name string) (uint64, error) {
	var st unix.Statx_t
	err := h.call("stat", func() error {
		return unix.Statx(h.fd, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_FORCE_SYNC, unix.STATX_INO, &st)
	})
	return st.Ino, err
}

func inodeOf(st *unix.Statx_t) Inode {
	in := Inode{Attrs: Attrs{UID: st.Uid, GID: st.Gid, Mode: Mode(st.Mode &^ unix.S_IFMT)}, Links: st.Nlink}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		in.Kind = fs.ModeDir
	case unix.S_IFLNK:
		in.Kind = fs.ModeSymlink
	case unix.S_IFIFO:
		in.Kind = fs.ModeNamedPipe
	case unix.S_IFSOCK:
		in.Kind = fs.ModeSocket
	case unix.S_IFBLK:
		in.Kind = fs.ModeDevice
	case unix.S_IFCHR:
		in.Kind = fs.ModeDevice | fs.ModeCharDevice
	}
	return in
}
