package perms

import (
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Mode is the twelve permission bits, as chmod takes them.
type Mode = fd.Mode

const (
	setuid     Mode = 0o4000
	setgid          = fd.Setgid
	privileges      = fd.Privileges
	shared          = fd.Shared
	rwx        Mode = 0o7
)

// Attrs is an entry's owner, group and mode.
type Attrs = fd.Attrs

// handsDownGroup reports whether a directory gives new entries a group that was chosen for it.
func handsDownGroup(dir Attrs) bool { return dir.Mode.Has(setgid) && dir.GID != 0 }

// Unmapped reports whether id is one that an NFSv4 client shows for an owner or
// group that it cannot map, as when it is in another ID domain than the server.
// On other storage these are IDs like any other.
func Unmapped(id uint32) bool { return slices.Contains(UnmappedIDs(), id) }

// UnmappedIDs returns them all. Servers squash root to one of them too.
func UnmappedIDs() []uint32 { return fd.NobodyIDs() }
