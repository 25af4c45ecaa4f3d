//go:build linux

package maintain

import (
	"cmp"
	"slices"
	"time"
)

// directory is a watched directory. parent and name say where it was last seen. Another
// node may have renamed it since, so a task compares the inode each time that it enters it.
type directory struct {
	parent   *directory
	name     string
	children map[string]*directory
	inode    uint64
	watch    int
	// listedCtime is its ctime before its last listing, or zero if the next search has to list it.
	listedCtime time.Time
	catchUp     catchUp
	// lastOpened is a checksum of the name of the file that was last opened in it.
	lastOpened uint32
	use        directoryUse
	// git is nil unless this is a .git in which a name has changed.
	git *gitWork
	// active is when an entry in it last changed, and altered when it had a chmod, a chown or a rename itself.
	active, altered time.Time
	// items counts the backlog's items for names in it.
	items int
	// movedOut is set from IN_MOVED_FROM until it is found under its new name.
	movedOut bool
	// limited says that it is private, and was entered only to change owners. See [perms.Directory.Limited].
	limited bool
	// dropped says that it is no longer in the tree. Its items are discarded.
	dropped bool
}

func (d *directory) depth() (depth int) {
	for ; d.parent != nil; d = d.parent {
		depth++
	}
	return depth
}

// isUnder reports whether d is other, or is below it.
func (d *directory) isUnder(other *directory) bool {
	return d.selfOrAncestor(func(d *directory) bool { return d == other })
}

// selfOrAncestor reports whether d, or a directory above it, matches.
func (d *directory) selfOrAncestor(match func(*directory) bool) bool {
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
	// toRemove is the watches that are still to be removed from the kernel, and from the quota.
	toRemove map[int]struct{}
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
	d.parent, d.name, d.movedOut = parent, name, false
	parent.children[name] = d
}

func (t *tree) detach(d *directory) {
	if d.parent != nil && d.parent.children[d.name] == d {
		delete(d.parent.children, d.name)
		d.parent.listedCtime = time.Time{} // The name may still exist, and then the next search has to find it.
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
		t.toRemove[d.watch] = struct{}{}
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
		isLeaf := d != t.top && len(d.children) == 0
		if isLeaf && d.items == 0 && d.active.Before(idleSince) {
			idle = append(idle, candidate{d, d.depth()})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return cmp.Or(a.active.Compare(b.active), b.depth-a.depth) })
	count = max(count, len(t.byWatch)/16) // So that a stream of new directories does not cost a sort each.
	for _, d := range idle[:min(len(idle), count)] {
		t.drop(d.directory)
	}
}
