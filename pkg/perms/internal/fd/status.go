package fd

import (
	"fmt"
	"io/fs"
	"math"
	"time"
)

// Mode is the twelve permission bits, as chmod takes them.
type Mode uint16

const (
	// Setgid makes a directory hand down its group.
	Setgid Mode = 0o2000
	// Privileges are the bits that make a file run as its owner or group.
	Privileges Mode = 0o6000
	// Shared is what a directory needs for its group to work in it.
	Shared Mode = 0o770
)

// KeepID is the owner or group that a chown leaves as it is.
const KeepID = math.MaxUint32

// NobodyIDs returns those that systems give to the user and the group nobody, the usual one first.
func NobodyIDs() []uint32 { return []uint32{65534, 99, 4294967294} }

// String returns four octal digits.
func (m Mode) String() string { return fmt.Sprintf("%04o", uint16(m)) }

// Has reports whether m has all of bits.
func (m Mode) Has(bits Mode) bool { return m&bits == bits }

// OfOwner returns the owner's three bits, from 0 to 7.
func (m Mode) OfOwner() Mode { return m >> 6 & 0o7 }

// OfGroup returns the group's three bits.
func (m Mode) OfGroup() Mode { return m >> 3 & 0o7 }

// OfOthers returns the others' three bits.
func (m Mode) OfOthers() Mode { return m & 0o7 }

// OwnerOnly reports whether the group and others have no bit, as in 0600.
func (m Mode) OwnerOnly() bool { return m.OfGroup()|m.OfOthers() == 0 }

// FavorsGroup reports whether the group has a bit that others lack, as in 0664.
func (m Mode) FavorsGroup() bool { return m.OfGroup()&^m.OfOthers() != 0 }

// Attrs is an inode's owner, group and mode.
type Attrs struct {
	UID, GID uint32
	Mode     Mode
}

// String returns, for example, "2770 0:100".
func (a Attrs) String() string { return fmt.Sprintf("%s %d:%d", a.Mode, a.UID, a.GID) }

// SharedWith reports whether a directory has the group, all of 0770, and setgid, as a completed pass leaves its top.
func (a Attrs) SharedWith(group uint32) bool { return a.GID == group && a.Mode.Has(Setgid|Shared) }

// Inode is what the cheapest stat tells.
type Inode struct {
	Attrs
	Kind  fs.FileMode // The type bits alone.
	Links uint32
}

// Status is an inode as one full stat saw it.
type Status struct {
	Inode
	Device, Number uint64
	// Born is zero if the storage does not tell.
	Born time.Time
	// Accessed, Modified and Changed are its atime, mtime and ctime. Only Handle.Stat is sure to tell them.
	Accessed, Modified, Changed time.Time
	Immutable                   bool
	// Automount is set for the root of another file system that is yet to be
	// mounted, such as an NFS server's nested export.
	Automount bool
}

// CommonRoots is the inode number up to which it says nothing of a directory:
// every ext4 has a root numbered 2, and a FUSE mount of any directory one numbered 1.
const CommonRoots = 2

// Identity tells inodes apart. One mount may hold several devices, as btrfs
// does, and a deleted inode's number may be given to a new one.
type Identity struct {
	device, number uint64
	born           int64
}

// Identity holds for one mount only.
func (st Status) Identity() Identity { return Identity{st.Device, st.Number, st.Born.UnixNano()} }
