package fd

import (
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// traits is what lets a walk spare its storage some calls. The zero value suits any storage.
type traits struct {
	// local is set for the common file systems that have no server.
	local bool
	// scattersInodes is set for ext4, which lists a directory by hash.
	scattersInodes bool
	// listsAttributes is set for NFS with READDIRPLUS.
	listsAttributes bool
	nfs             bool
	// nfs4 is set where a list of extended attributes may cost a request, and
	// does not tell whether there is an ACL.
	nfs4 bool
}

// ForWalk returns the same descriptor, which has learnt from the mount table what
// its storage is. That asks nothing of the storage, but is too slow for a probe.
func (h Handle) ForWalk() Handle {
	own, err := h.mountInfo()
	if err != nil || own == nil {
		return h
	}
	h.mount = new(*h.mount)
	switch own.FSType {
	case "ext3", "ext4":
		h.local, h.scattersInodes = true, true
	case "xfs", "btrfs", "zfs", "tmpfs", "overlay":
		h.local = true
	case "nfs", "nfs4":
		h.listsAttributes = !slices.ContainsFunc(strings.Split(own.VFSOptions, ","), forgoesListedAttributes)
		h.nfs4 = own.FSType == "nfs4"
	}
	return h.OnFileSystem(own.FSType)
}

// OnFileSystem returns the same descriptor, which knows the type that the mount table gives its storage.
func (h Handle) OnFileSystem(fsType string) Handle {
	if fsType == "nfs" || fsType == "nfs4" {
		h.mount = new(*h.mount)
		h.nfs, h.caller = true, max(h.caller, inGroup)
	}
	return h
}

// FileSystem returns the type that the mount table gives h's storage, or "" for a mount that has left the table.
func (h Handle) FileSystem() string {
	if own, _ := h.mountInfo(); own != nil {
		return own.FSType
	}
	return ""
}

// IsNFS reports whether OnFileSystem was given a version of NFS.
func (h Handle) IsNFS() bool { return h.nfs }

// forgoesListedAttributes reports whether an NFS client with this mount option
// cannot be made to fetch attributes with a listing.
func forgoesListedAttributes(option string) bool {
	// With so short a cache, the client takes no stat as a reason to.
	const tooShort = 5
	if value, ok := strings.CutPrefix(option, "acregmax="); ok {
		seconds, _ := strconv.Atoi(value)
		return seconds <= tooShort
	}
	return option == "nordirplus" || option == "vers=2"
}

// IsLocal reports whether h is known to have no server. It needs ForWalk.
func (h Handle) IsLocal() bool { return h.local }

// ScattersInodes reports whether to change a large directory in the order of its
// listing would dirty another block of inodes each time. It needs ForWalk.
func (h Handle) ScattersInodes() bool { return h.scattersInodes }

// WithScatteredInodes returns the same descriptor, as if it were on ext4.
func (h Handle) WithScatteredInodes() Handle {
	h.mount = new(*h.mount)
	h.scattersInodes = true
	return h
}

// ListsAttributes reports whether Refresh can be used. It needs ForWalk.
func (h Handle) ListsAttributes() bool { return h.listsAttributes }

// MayBeNFS4 reports whether h is on NFS, unless the mount table shows that the
// version is an earlier one. All versions have the same magic number.
func (h Handle) MayBeNFS4() (bool, error) {
	if storage, err := h.storageType(); err != nil || storage != unix.NFS_SUPER_MAGIC {
		return false, err
	}
	own, err := h.mountInfo()
	return own == nil || own.FSType != "nfs", err
}

// mountInfo returns nil for a mount that has left the table.
func (h Handle) mountInfo() (*mountinfo.Info, error) {
	own, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.ID != h.id, m.ID == h.id })
	if len(own) == 0 {
		return nil, err
	}
	return own[0], err
}

// storageType returns the file system's magic number.
func (h Handle) storageType() (uint32, error) {
	var st unix.Statfs_t
	err := h.call("statfs", func() error { return unix.Fstatfs(h.fd, &st) })
	return uint32(st.Type), err
}
