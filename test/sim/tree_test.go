//go:build linux

package sim

import (
	"fmt"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	setgid   perms.Mode = 0o2000
	shared   perms.Mode = 0o770
	finished            = setgid | shared
)

// entry is a file or a directory. None is ever removed or renamed.
type entry struct {
	perms.Attrs
	path     string // In the volume. The root's is empty.
	parent   *entry
	children map[string]*entry // Nil for a file.
	born     time.Time
	creator  *pod // Nil for one that no container made.
	// modified is when an entry was last made in it.
	modified time.Time

	// changed is when its attributes last did. touched is when anything but a pass over this very directory changed them.
	changed, touched time.Time
	// closed says that its owner has taken bits from the group, with no starting pod that it would be opened for.
	closed bool
	// wasOpenToPod says that it has been open to a running pod of a live agent, and that no agent has changed it since.
	wasOpenToPod bool

	// visited is when a pass last saw to it, and skipped says that the pass did not enter it.
	visited time.Time
	skipped bool
	visitor *operation // That pass, or an undo since.

	// passes are those that set out to change it, since the last undo that succeeded.
	passes []passOver
	// meddled is when it last had a change that no undo takes back, such as a chmod or a repair.
	meddled time.Time
}

// newTree reads lines such as "/ 0755 0:0", "a/ 0700 1000:100" and "a/f 0644 0:0", the root's first.
func newTree(lines []string) *entry {
	root := &entry{children: map[string]*entry{}, born: time.Now()}
	for _, line := range lines {
		var name string
		var attrs perms.Attrs
		if _, err := fmt.Sscanf(line, "%s %o %d:%d", &name, &attrs.Mode, &attrs.UID, &attrs.GID); err != nil {
			panic(fmt.Sprintf("the entry %q: %v", line, err))
		}
		e := root
		if name != "/" {
			dir, base := path.Split(strings.TrimSuffix(name, "/"))
			e = root.find(dir).create(base, strings.HasSuffix(name, "/"), attrs)
		}
		e.Attrs = attrs
	}
	return root
}

func (e *entry) String() string { return "/" + e.path }

func (e *entry) isDir() bool { return e.children != nil }

func (e *entry) inode() uint64 { return uint64(crc32.ChecksumIEEE([]byte(e.String()))) }

func (e *entry) holdsData() bool { return len(e.children) > 0 }

func (e *entry) list() (entries []*entry) {
	for _, name := range slices.Sorted(maps.Keys(e.children)) {
		entries = append(entries, e.children[name])
	}
	return entries
}

// names returns those of all entries below this one.
func (e *entry) names() (names []string) {
	for name, child := range e.children {
		names = append(append(names, name), child.names()...)
	}
	return names
}

// find returns the entry at a relative path, or nil.
func (e *entry) find(relative string) *entry {
	for name := range strings.SplitSeq(relative, "/") {
		if name != "" && e != nil {
			e = e.children[name]
		}
	}
	return e
}

// holds reports whether other is this entry, or lies below it. It is false if either is nil.
func (e *entry) holds(other *entry) bool {
	return other != nil && (other == e || e.holds(other.parent))
}

func (e *entry) pathTo(below *entry) string {
	return strings.TrimPrefix(strings.TrimPrefix(below.path, e.path), "/")
}

// precedes is the order of a walk.
func (e *entry) precedes(other *entry) bool {
	return slices.Compare(strings.Split(e.path, "/"), strings.Split(other.path, "/")) < 0
}

// create hands down the group of a setgid directory, as Linux does.
func (e *entry) create(name string, dir bool, attrs perms.Attrs) *entry {
	child := &entry{Attrs: attrs, path: path.Join(e.path, name), parent: e, born: time.Now()}
	if dir {
		child.children = map[string]*entry{}
	}
	if e.Mode&setgid != 0 {
		if child.GID = e.GID; dir {
			child.Mode |= setgid
		}
	}
	e.children[name], e.modified = child, time.Now()
	return child
}

// private is the manual's list, as far as the model has such entries.
func (e *entry) private(asTop bool) bool {
	if e.UID != 0 && (e.Mode&0o077 == 0 || e.children[".ssh"] != nil) {
		return true
	}
	// A top's name is hidden behind its mount, and provisioners make tops that only root can enter.
	return !asTop && (path.Base(e.path) == ".ssh" || e.Mode&0o077 == 0)
}

// groupCanRead is the manual's table of what the rule Safe takes without a pin.
func groupCanRead(a perms.Attrs, isDir bool, group uint32) bool {
	var read perms.Mode = 0o4
	if isDir {
		read = 0o5
	}
	ofGroup, ofOthers := a.Mode>>3&0o7, a.Mode&0o7
	if a.GID == group {
		return ofGroup&read == read
	}
	ownersOwn := a.GID == a.UID && a.GID != 0
	groupLosesNothing := ofGroup == ofOthers || ownersOwn && ofGroup&ofOthers == ofOthers
	return ofOthers&read == read && groupLosesNothing
}

func openTo(a perms.Attrs, group uint32) bool { return a.GID == group && a.Mode&shared == shared }

func finishedFor(a perms.Attrs, group uint32) bool {
	return a.GID == group && a.Mode&finished == finished
}

// missed returns an entry below this one that is older than a time, and that passes
// have not seen to. It returns nil if there is none.
func (e *entry) missed(olderThan time.Time, seenTo func(*entry) bool) *entry {
	for _, child := range e.list() {
		switch {
		case !child.born.Before(olderThan):
		case !seenTo(child):
			return child
		case !child.skipped:
			if missed := child.missed(olderThan, seenTo); missed != nil {
				return missed
			}
		}
	}
	return nil
}

// unvisited returns an entry below this one that no pass has come to since a time, or nil.
func (e *entry) unvisited(since time.Time) *entry {
	return e.missed(since, func(below *entry) bool { return !below.visited.Before(since) })
}
