//go:build linux

package faultfs

import (
	"slices"
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (f *files) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	var st syscall.Stat_t
	err := f.byID[in.NodeId].stat(&st)
	out.FromStat(&st)
	return fuse.ToStatus(err)
}

func (f *files) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.byID[in.NodeId]
	var st syscall.Stat_t
	err := n.stat(&st)
	if err == nil {
		err = f.setOwnership(n, in)
	}
	if err == nil {
		err = setSizeAndTimes(n, in)
	}
	if err == nil {
		err = n.stat(&st)
	}
	out.FromStat(&st)
	return fuse.ToStatus(err)
}

func (f *files) virtual(n *node) bool {
	return n.parent != nil && n.parent.id == fuse.FUSE_ROOT_ID && slices.Contains(f.faults.VirtualNames, n.name)
}

func (f *files) setOwnership(n *node, in *fuse.SetAttrIn) error {
	if f.virtual(n) {
		return nil
	}
	uid, hasUID := in.GetUID() // -1 when absent
	gid, hasGID := in.GetGID()
	if hasUID || hasGID {
		if f.faults.IgnoreChown {
			return nil
		}
		if err := unix.Fchownat(unix.AT_FDCWD, n.path(), int(int32(uid)), int(int32(gid)), n.atFlags()); err != nil {
			return err
		}
		if mode, ok := f.faults.ModeAfterChown[n.name]; ok {
			return unix.Chmod(n.path(), mode)
		}
	}
	mode, hasMode := in.GetMode()
	switch {
	case !hasMode || f.faults.IgnoreChmod:
		return nil
	case n.inode.kind == unix.S_IFLNK:
		return unix.EOPNOTSUPP
	case f.faults.DropSetgid:
		mode &^= unix.S_ISGID
	}
	return unix.Chmod(n.path(), mode)
}

func setSizeAndTimes(n *node, in *fuse.SetAttrIn) error {
	if size, ok := in.GetSize(); ok {
		if err := unix.Truncate(n.path(), int64(size)); err != nil {
			return err
		}
	}
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {Nsec: unix.UTIME_OMIT}}
	if t, ok := in.GetATime(); ok {
		times[0] = unix.NsecToTimespec(t.UnixNano())
	}
	if t, ok := in.GetMTime(); ok {
		times[1] = unix.NsecToTimespec(t.UnixNano())
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, n.path(), times, n.atFlags())
}

func (f *files) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var st syscall.Statfs_t
	err := syscall.Statfs(".", &st)
	out.FromStatfsT(&st)
	return fuse.ToStatus(err)
}

func (f *files) lacks(attribute string) bool {
	return f.faults.NoACLs && strings.HasPrefix(attribute, "system.posix_acl_")
}

// forXattr picks the call that acts on the node itself, as atFlags does.
func forXattr[F any](n *node, follow, noFollow F) F {
	if n.pin != nil {
		return follow
	}
	return noFollow
}

func (f *files) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if f.lacks(name) {
		return 0, fuse.ENOTSUP
	}
	n := f.byID[in.NodeId]
	size, err := forXattr(n, unix.Getxattr, unix.Lgetxattr)(n.path(), name, dest)
	return uint32(max(size, 0)), fuse.ToStatus(err)
}

func (f *files) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	n := f.byID[in.NodeId]
	if f.virtual(n) {
		return 0, fuse.ENODATA
	}
	size, err := forXattr(n, unix.Listxattr, unix.Llistxattr)(n.path(), dest)
	return uint32(max(size, 0)), fuse.ToStatus(err)
}

func (f *files) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	if f.lacks(name) {
		return fuse.ENOTSUP
	}
	n := f.byID[in.NodeId]
	return fuse.ToStatus(forXattr(n, unix.Setxattr, unix.Lsetxattr)(n.path(), name, value, int(in.Flags)))
}

func (f *files) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if f.lacks(name) {
		return fuse.ENOTSUP
	}
	n := f.byID[in.NodeId]
	return fuse.ToStatus(forXattr(n, unix.Removexattr, unix.Lremovexattr)(n.path(), name))
}
