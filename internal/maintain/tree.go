//go:build linux

package maintain

import (
	"cmp"
	"slices"
	"time"
)

// directory is one that is watched. Its place is where it was last seen, and is checked on each way down.
type directory struct {
	parent   *directory
	name     string
	children map[string]*directory
	inode    uint64
	watch    int
	// listed is its ctime before its last listing, or zero if the next search has to list it.
	listed time.Time
	// unseen is what a listing has yet to have repaired in it.
	unseen unseen
	// lastOpened is a checksum of the name of the file that was last opened in it.
	lastOpened uint32
	use        directoryUse
	// git is nil unless this is a .git in which a name has changed.
	git *gitWork
	// active is when it last had an event, and altered when it last had a chmod, a chown or a rename.
	active, altered time.Time
	// hints counts those that wait in it.
	hints int
	// movedOut is set from its rename on this node until it is found again.
	movedOut bool
	// limited is set once it was found private, and still entered.
	limited bool
	dropped bool
}

// unseen says which of a directory's entries may be wrong with no event having named them.
type unseen uint8

const (
	noEntry unseen = iota
	// recentEntries is for one that was found by a survey. Its ctime tells whether it has any.
	recentEntries
	allEntries
)

func (d *directory) depth() (depth int) {
	for ; d.parent != nil; d = d.parent {
		depth++
	}
	return depth
}

// within reports whether d, or a directory above it, matches.
func (d *directory) within(match func(*directory) bool) bool {
	for ; d != nil; d = d.parent {
		if match(d) {
			return true
		}
	}
	return false
}

// tree is the watched directories of a scope, within a quota of watches.
type tree struct {
	quota   quota
	top     *directory
	byWatch map[int]*directory
	// retired is the watches that are still to be removed from the kernel, and from the quota.
	retired map[int]struct{}
}

// place puts d at a name, and drops what was there.
func (t *tree) place(d, parent *directory, name string) {
	if old := parent.children[name]; old != d {
		t.detach(d) // First, since it may be below the old one.
		t.drop(old)
	}
	if parent.children == nil {
		parent.children = map[string]*directory{}
	}
	d.parent, d.name, d.movedOut, parent.children[name] = parent, name, false, d
}

func (t *tree) detach(d *directory) {
	if d.parent != nil && d.parent.children[d.name] == d {
		delete(d.parent.children, d.name)
		d.parent.listed = time.Time{} // The name may still be there.
	}
}

// drop gives up d, which may be nil, and all below it.
func (t *tree) drop(d *directory) {
	if d == nil || d.dropped {
		return
	}
	d.dropped = true
	t.detach(d)
	if t.byWatch[d.watch] == d {
		delete(t.byWatch, d.watch)
		t.retired[d.watch] = struct{}{}
	}
	for _, child := range d.children {
		t.drop(child)
	}
}

// prune drops what is more than that many levels below d, and reports whether there was any.
func (t *tree) prune(d *directory, levels int) (pruned bool) {
	if levels < 0 {
		t.drop(d)
		return true
	}
	for _, child := range d.children {
		pruned = t.prune(child, levels-1) || pruned
	}
	return pruned
}

// evict drops that many directories, or a few more, that have none below them and nothing waiting:
// those that have been idle longest, and of those the deepest.
func (t *tree) evict(count int, idleSince time.Time) {
	type candidate struct {
		*directory
		depth int
	}
	var idle []candidate
	for _, d := range t.byWatch {
		if d != t.top && len(d.children) == 0 && d.hints == 0 && d.active.Before(idleSince) {
			idle = append(idle, candidate{d, d.depth()})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Or(a.active.Compare(b.active), b.depth-a.depth) })
	for _, d := range idle[:min(len(idle), max(count, len(t.byWatch)/16))] {
		t.drop(d.directory)
	}
}
