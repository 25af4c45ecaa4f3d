package fd

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The extended attributes that matter to a pass.
const (
	XattrAccessACL    = "system.posix_acl_access"
	XattrDefaultACL   = "system.posix_acl_default"
	xattrNFS4ACL      = "system.nfs4_acl"
	xattrGPFSACL      = "system.gpfs_nfs4_acl"
	XattrCapabilities = "security.capability"
	xattrCephEntries  = "ceph.dir.rentries"

	// largestXattr is Linux's limit on a value, and on the list of names.
	largestXattr = 64 << 10
)

// Extras is what an inode's extended attributes mean to the rules.
type Extras struct {
	ExtendedACL, DefaultACL, Capabilities bool
	// InheritableACL is set for NFSv4 entries to hand down, which a chmod
	// discards on ZFS and others.
	InheritableACL bool
}

// Extras reads h's extended attributes. That costs one call for an inode that has none.
func (h Handle) Extras() (Extras, error) {
	var found Extras
	names, listed, err := h.xattrsThatMatter()
	if err != nil {
		return found, err
	}
	for _, name := range names {
		value, err := h.Xattr(name)
		// Without client_acl_type, ceph-fuse lists a POSIX ACL that it will not show. An
		// NFSv4 client lists its ACL for every file, so there the name tells nothing.
		hidden := listed && errors.Is(err, unix.EOPNOTSUPP)
		switch {
		case hidden && name == XattrAccessACL:
			found.ExtendedACL = true
		case hidden && name == XattrDefaultACL:
			found.DefaultACL = true
		case isAbsent(err):
		case err != nil:
			return found, err
		case name == XattrAccessACL:
			found.ExtendedACL = found.ExtendedACL || len(value) > plainACLSize
		case name == xattrNFS4ACL:
			acl := parseNFS4ACL(value)
			found.ExtendedACL = found.ExtendedACL || acl.namesSomeone
			found.DefaultACL = found.DefaultACL || acl.groupWritesNewFiles
			found.InheritableACL = acl.inheritable
		case name == xattrGPFSACL:
			found.ExtendedACL = found.ExtendedACL || len(value) > 0
		case name == XattrDefaultACL:
			found.DefaultACL = len(value) > 0
		case name == XattrCapabilities:
			found.Capabilities = true
		}
	}
	return found, nil
}

// xattrsThatMatter returns those of them that h may have, and whether the storage has listed them.
func (h Handle) xattrsThatMatter() (names []string, listed bool, err error) {
	if h.nfs4 { // The client knows without a request which of these its server lacks.
		return []string{xattrNFS4ACL, XattrAccessACL, XattrDefaultACL}, false, nil
	}
	var usual [512]byte
	list, err := h.listXattrs(usual[:])
	if errors.Is(err, unix.ERANGE) {
		list, err = h.listXattrs(make([]byte, largestXattr))
	}
	switch {
	case errors.Is(err, unix.E2BIG): // There are too many to list, so each is asked for.
		return allThatMatter(), false, nil
	case isAbsent(err): // JuiceFS gives ENODATA for an empty list.
		return nil, false, nil
	case err != nil, len(list) == 0:
		return nil, false, err
	}
	unlisted := func(name string) bool { return !bytes.Contains(list, []byte(name+"\x00")) }
	return slices.DeleteFunc(allThatMatter(), unlisted), true, nil
}

func allThatMatter() []string {
	return []string{XattrAccessACL, XattrDefaultACL, xattrNFS4ACL, xattrGPFSACL, XattrCapabilities}
}

// isAbsent reports whether err says that the inode lacks an attribute, or the storage has none of its kind.
func isAbsent(err error) bool { return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) }

// listXattrs returns the part of buf that it has filled with names.
func (h Handle) listXattrs(buf []byte) ([]byte, error) {
	var size int
	err := h.call("listxattr", func() (err error) {
		if h.listxattrat { // Three names fewer to resolve, and a tenth of a local pass.
			size, err = listxattrat(h.procFDs, strconv.Itoa(h.fd), buf)
		} else {
			size, err = unix.Listxattr(h.procPath(), buf)
		}
		return err
	})
	return buf[:max(size, 0)], err
}

// listxattrat has no wrapper in x/sys yet. The name must be short.
func listxattrat(dir int, name string, list []byte) (int, error) {
	var terminated [24]byte
	copy(terminated[:len(terminated)-1], name)
	size, _, errno := unix.Syscall6(unix.SYS_LISTXATTRAT, uintptr(dir), uintptr(unsafe.Pointer(&terminated)), 0,
		uintptr(unsafe.Pointer(unsafe.SliceData(list))), uintptr(len(list)), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(size), nil
}

// Xattr returns an extended attribute's value, or ENODATA.
func (h Handle) Xattr(name string) ([]byte, error) {
	const usual = 256
	value, size := make([]byte, usual), 0
	get := func() (err error) {
		size, err = unix.Getxattr(h.procPath(), name, value)
		return err
	}
	err := h.call("getxattr", get)
	if errors.Is(err, unix.ERANGE) {
		value = make([]byte, largestXattr)
		err = h.call("getxattr", get)
	}
	if err != nil {
		return nil, err
	}
	return value[:size], nil
}

// OptionalXattr returns nil for an attribute that is absent, empty or unknown to the storage.
func (h Handle) OptionalXattr(name string) ([]byte, error) {
	value, err := h.Xattr(name)
	switch {
	case isAbsent(err):
		return nil, nil
	case len(value) == 0:
		return nil, err
	}
	return value, nil
}

// SetCapabilities gives EPERM without CAP_SETFCAP.
func (h Handle) SetCapabilities(value []byte) error { return h.setXattr(XattrCapabilities, value) }

func (h Handle) setXattr(name string, value []byte) error {
	return h.call("setxattr", func() error { return unix.Setxattr(h.procPath(), name, value, 0) })
}

// EstimateEntries returns the size of h's tree where the storage keeps count, or 0.
func (h Handle) EstimateEntries() int64 {
	value, _ := h.Xattr(xattrCephEntries)
	entries, _ := strconv.ParseInt(string(bytes.TrimRight(value, "\x00")), 10, 64)
	return max(entries, 0)
}
