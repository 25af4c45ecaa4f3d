package perms

import (
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Mode is the twelve permission bits, as chmod takes them.
type Mode uint16

const (
	setuid Mode = 0o4000
	setgid Mode = 0o2000
	// privileges are the bits that make a file run as its owner or group.
	privileges = setuid | setgid
	// shared is what a top needs for its group to work in it.
	shared Mode = 0o770
	rwx    Mode = 0o7
)

// String returns four octal digits.
func (m Mode) String() string { return fmt.Sprintf("%04o", uint16(m)) }

func (m Mode) has(bits Mode) bool { return m&bits == bits }

func (m Mode) ofOwner() Mode  { return m >> 6 & rwx }
func (m Mode) ofGroup() Mode  { return m >> 3 & rwx }
func (m Mode) ofOthers() Mode { return m & rwx }

func (m Mode) ownerOnly() bool { return m.ofGroup()|m.ofOthers() == 0 }

// favorsGroup reports whether the group has a bit that others lack.
func (m Mode) favorsGroup() bool { return m.ofGroup()&^m.ofOthers() != 0 }

// Attrs is an entry's owner, group and mode.
type Attrs struct {
	UID, GID uint32
	Mode     Mode
}

// String returns, for example, "2770 0:100".
func (a Attrs) String() string { return fmt.Sprintf("%s %d:%d", a.Mode, a.UID, a.GID) }

// handsDownGroup reports whether a directory gives new entries a group that was chosen for it.
func (a Attrs) handsDownGroup() bool { return a.Mode.has(setgid) && a.GID != 0 }

// Unmapped reports whether id is one that an NFSv4 client shows for an owner or
// group that it cannot map, as when it is in another ID domain than the server.
// On other storage these are IDs like any other.
func Unmapped(id uint32) bool { return slices.Contains(UnmappedIDs(), id) }

// UnmappedIDs returns them all. Servers squash root to one of them too.
func UnmappedIDs() []uint32 { return fd.NobodyIDs() }
