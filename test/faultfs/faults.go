//go:build linux

package faultfs

import (
	"path"
	"slices"
	"syscall"
	"time"
)

// Op is a kind of call that reaches the server.
type Op string

// The calls that are counted, delayed, held and failed.
const (
	Lookup    Op = "lookup"
	Getattr   Op = "getattr"
	Chown     Op = "chown"
	Chmod     Op = "chmod"
	Setattr   Op = "setattr" // size or times
	Readlink  Op = "readlink"
	Create    Op = "create" // also mkdir, mknod, symlink and link
	Remove    Op = "remove"
	Rename    Op = "rename"
	Open      Op = "open"
	Read      Op = "read"
	Write     Op = "write"
	Opendir   Op = "opendir"
	Readdir   Op = "readdir"
	Getxattr  Op = "getxattr"
	Listxattr Op = "listxattr"
	Setxattr  Op = "setxattr" // also removexattr
	Statfs    Op = "statfs"
)

// Writes lists the calls that a read-only or full storage refuses.
func Writes() []Op {
	return []Op{Chown, Chmod, Setattr, Create, Remove, Rename, Write, Setxattr}
}

// Faults is how the storage misbehaves. The zero value is a healthy one.
type Faults struct {
	Latency     time.Duration // between each call and its answer
	Serves      int           // how many calls wait out their latency at once; 0 is any number
	Failures    []Failure     // the first match wins
	IgnoreChown bool          // chown succeeds and changes nothing
	IgnoreChmod bool          // chmod succeeds and changes nothing
	DropSetgid  bool          // chmod succeeds without the setgid bit
	NoACLs      bool          // POSIX ACLs give EOPNOTSUPP, as on NFSv4
	// ModeAfterChown gives entries, by their own names, a mode between a chown
	// and its answer, as their owner's chmod on another client can.
	ModeAfterChown map[string]uint32
	// VirtualNames are entries of the root that ignore chown and chmod, and answer
	// listxattr with ENODATA, as those of JuiceFS do. They must exist in Backing.
	VirtualNames []string
	// Identity, unless it is 0, is the user and group of all that is created.
	Identity int
}

// Failure makes some calls fail.
type Failure struct {
	Ops   []Op   // none means all
	Name  string // a glob for the entry's own name; "." is the root, "" any
	Errno syscall.Errno
}

// RootSquash refuses chown and still lets chmod through.
func RootSquash() Faults {
	return Faults{Failures: []Failure{{Ops: []Op{Chown}, Errno: syscall.EPERM}}}
}

// AccessPoint is an EFS access point, on a mount with NoPermissionChecks: every
// caller is the one user, who cannot give files away.
func AccessPoint(identity int) Faults {
	faults := RootSquash()
	faults.Identity = identity
	return faults
}

func (f Failure) matches(op Op, name string) bool {
	if len(f.Ops) > 0 && !slices.Contains(f.Ops, op) {
		return false
	}
	matched, _ := path.Match(f.Name, name) // Set has checked the pattern
	return f.Name == "" || matched
}

// Stats counts the calls that arrived since the mount or the last ResetStats,
// failed and held ones included.
type Stats struct {
	Calls       map[Op]int
	MaxInFlight int // the most that were delayed or held at once
	Held        int // waiting for Resume now
}

// Total is the number of calls of all kinds.
func (s Stats) Total() int {
	total := 0
	for _, n := range s.Calls {
		total += n
	}
	return total
}

// Changes is the number of chown and chmod calls.
func (s Stats) Changes() int { return s.Calls[Chown] + s.Calls[Chmod] }
