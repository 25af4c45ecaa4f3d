package undo

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"iter"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Only directories are looked for. A file is known by its name too, since an inode
// number alone says little: NFS tells no birth time, and uses a number again at once.

const (
	// maxRenamesBytes bounds the memory of a renames.
	maxRenamesBytes = 16 << 20
	// oldDirOverhead is about what an oldDir or a clue takes besides its name.
	oldDirOverhead = 256
	// maxClues is how many of its files may lead to a directory that the pass did not change.
	maxClues = 16
)

// renames is where the directories of a pass's missing entries are now.
type renames struct {
	top      *oldDir
	children map[childOf]*oldDir
	// wanted holds the recorded directories that are yet to be found.
	wanted map[inodeOn]*oldDir
	clues  map[inodeOn]clue
	bytes  int
	// err says why a directory that was not found may be there all the same.
	err error
}

type childOf struct {
	parent *oldDir
	name   string
}

// inodeOn has the device, since a btrfs snapshot has the numbers and births of its original.
type inodeOn struct{ device, number uint64 }

// oldDir is a directory by the path that it had in the pass.
type oldDir struct {
	parent *oldDir
	// device is that of the nearest directory, from here up, that is still in its place.
	device uint64
	// missing says that its path leads to nothing, or to another directory.
	missing bool
	// recorded says that the pass changed it, and born is from that record.
	recorded bool
	born     time.Time
	// clues is how many of its files are looked for, and hits the most that one directory holds.
	clues, hits int

	// path is where it is now. It is empty if it was not found, or if its parent's tells.
	path string
	// renamed says that it was found with another name or parent.
	renamed bool
	// sameParent says that it was found in the directory that stands for its parent, by any name.
	sameParent bool
	// proven says that it is no new directory with the old one's inode number.
	proven atomic.Bool
}

// clue is a file by which to know a directory whose inode number is not on record.
type clue struct {
	in   *oldDir
	name string
	kind fs.FileMode
	born time.Time
}

// findRenames looks below top for the directories of the missing entries. It lists
// nothing if they are all in their places. The directory at the path replaced, if
// that is set, is known to be another than in the pass. An error is from missing or ctx.
func findRenames(ctx context.Context, top fd.Handle, missing iter.Seq2[Change, error], replaced string) (*renames, error) {
	m := &renames{top: new(oldDir), children: map[childOf]*oldDir{}, wanted: map[inodeOn]*oldDir{}, clues: map[inodeOn]clue{}}
	f := finder{top: top}
	defer f.close()
	_, st, err := f.statDir(ctx, "")
	m.top.device, m.err = st.Device, err
	if dir, err := m.add(ctx, &f, replaced); err != nil {
		m.err = err
	} else if replaced != "" {
		dir.missing = true
	}

	// Directories come first: a file is a clue only to one that is not on record.
	for _, dirs := range []bool{true, false} {
		for c, err := range missing {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			if dirs && c.Type.IsDir() {
				m.err = cmp.Or(m.err, m.want(ctx, &f, c))
			} else if !dirs && !c.Type.IsDir() {
				m.err = cmp.Or(m.err, m.addClue(ctx, &f, c))
			}
		}
	}
	f.close()
	s := search[*newDir]{enter: m.enter, listed: m.listed, done: func() bool { return len(m.wanted)+len(m.clues) == 0 }}
	if !s.done() {
		err := s.run(ctx, top)
		m.err = cmp.Or(m.err, err)
	}
	if m.err != nil {
		m.err = fmt.Errorf("looking for renamed directories: %w", m.err)
	}
	return m, ctx.Err()
}

// take reserves memory, of which the missing directories may have three quarters.
func (m *renames) take(bytes int, forPath bool) error {
	limit := maxRenamesBytes
	if !forPath {
		limit -= limit / 4
	}
	if m.bytes+bytes > limit {
		return errSearchLimit
	}
	m.bytes += bytes
	return nil
}

func (m *renames) want(ctx context.Context, f *finder, c Change) error {
	parentPath, name := split(c.Path)
	parent, err := m.add(ctx, f, parentPath)
	if err != nil {
		return err
	}
	dir, err := m.addChild(parent, name)
	if err != nil || dir.recorded {
		return err
	}
	dir.device, dir.missing, dir.recorded, dir.born = parent.device, true, true, c.Born
	m.wanted[inodeOn{dir.device, c.Inode}] = dir
	return nil
}

func (m *renames) addClue(ctx context.Context, f *finder, c Change) error {
	path, name := split(c.Path)
	dir := m.lookup(path)
	if path == "" || dir != nil && (dir.recorded || dir.clues == maxClues) {
		return nil
	}
	if dir == nil || !dir.missing {
		_, st, err := f.statDir(ctx, path)
		mayBeNew := err == nil && !c.Born.IsZero() && st.Born.After(c.Born)
		if !mayBeNew && !isMissing(err) {
			return err
		}
	}
	dir, err := m.add(ctx, f, path)
	if err == nil {
		err = m.take(len(name)+oldDirOverhead, false)
	}
	if err == nil {
		dir.clues++
		m.clues[inodeOn{dir.device, c.Inode}] = clue{in: dir, name: strings.Clone(name), kind: c.Type, born: c.Born}
	}
	return err
}

// names yields each name of a path, after the size of the path up to that name's end.
func names(path string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		end := -1
		for name := range strings.SplitSeq(path, "/") {
			if end += 1 + len(name); path == "" || !yield(end, name) {
				return
			}
		}
	}
}

func (m *renames) lookup(path string) *oldDir {
	dir := m.top
	for _, name := range names(path) {
		if dir = m.children[childOf{dir, name}]; dir == nil {
			break
		}
	}
	return dir
}

// add returns the directory of a path, and looks at each on the way that is new to m.
func (m *renames) add(ctx context.Context, f *finder, path string) (*oldDir, error) {
	dir := m.top
	for end, name := range names(path) {
		if known := m.children[childOf{dir, name}]; known != nil {
			dir = known
			continue
		}
		var err error
		if dir, err = m.addChild(dir, name); err != nil {
			return nil, err
		}
		if dir.missing {
			continue
		}
		switch _, st, err := f.statDir(ctx, path[:end]); {
		case err == nil:
			dir.device = st.Device
		case isMissing(err):
			dir.missing = true
		default:
			return nil, err
		}
	}
	return dir, nil
}

func (m *renames) addChild(parent *oldDir, name string) (*oldDir, error) {
	if known := m.children[childOf{parent, name}]; known != nil {
		return known, nil
	}
	if err := m.take(len(name)+oldDirOverhead, false); err != nil {
		return nil, err
	}
	dir := &oldDir{parent: parent, device: parent.device, missing: parent.missing}
	m.children[childOf{parent, strings.Clone(name)}] = dir
	return dir, nil
}

// newDir is a directory that the search is in.
type newDir struct {
	device uint64
	// was is the old directory that it is, by its inode number or else by its name and parent.
	was *oldDir
	// hits counts the clues in it.
	hits map[*oldDir]int
}

func (m *renames) enter(path string, st fd.Status, parent *newDir) *newDir {
	if parent == nil {
		return &newDir{device: st.Device, was: m.top}
	}
	_, name := split(path)
	namesake, inode := m.children[childOf{parent.was, name}], inodeOn{st.Device, st.Number}
	dir := m.wanted[inode]
	if dir == nil || !dir.born.IsZero() && st.Born.After(dir.born) {
		if namesake != nil && namesake.recorded {
			namesake = nil
		} else if namesake != nil {
			namesake.sameParent = true
		}
		return &newDir{device: st.Device, was: namesake}
	}
	delete(m.wanted, inode)
	dir.renamed, dir.sameParent = dir != namesake, parent.was != nil && parent.was == dir.parent
	dir.proven.Store(!dir.born.IsZero() && !st.Born.IsZero())
	if dir.renamed || !parent.was.recorded {
		m.place(dir, path)
	}
	return &newDir{device: st.Device, was: dir}
}

// listed takes the directory with the most of an old one's files for that one.
func (m *renames) listed(h fd.Handle, path string, dir *newDir, entry fd.Listed) error {
	c, ok := m.clues[inodeOn{dir.device, entry.Number}]
	if !ok || c.name != entry.Name || path == "" {
		return nil
	}
	st, err := statEntry(h, entry.Name)
	if err != nil || !(Change{Inode: entry.Number, Type: c.kind, Born: c.born}).wasMadeTo(st) {
		return err
	}
	if dir.hits == nil {
		dir.hits = map[*oldDir]int{}
	}
	dir.hits[c.in]++
	if hits := dir.hits[c.in]; hits > c.in.hits || hits == c.in.hits && dir.was == c.in {
		c.in.hits, c.in.renamed = hits, dir.was != c.in
		m.place(c.in, path)
	}
	return nil
}

func (m *renames) place(dir *oldDir, path string) {
	if dir.path == path {
		return
	}
	if err := m.take(len(path), true); err != nil {
		m.err = cmp.Or(m.err, err)
		return
	}
	dir.path = strings.Clone(path)
}

// whereabouts is where to look for a missing entry.
type whereabouts struct {
	path string
	// renamed is the nearest renamed directory on the way there, if there is one.
	renamed *oldDir
	// isRenamed says that the entry itself is that directory.
	isRenamed bool
}

// unproven reports whether the entry is a directory that only has the right inode number so far.
func (w whereabouts) unproven() bool { return w.isRenamed && !w.renamed.proven.Load() }

// matched notes that the entry is there as the pass left it, which proves the
// directory that it is in. That in turn proves its parent, if it is still in it.
func (w whereabouts) matched() {
	dir := w.renamed
	for dir != nil && !dir.proven.Swap(true) && dir.sameParent {
		dir = dir.parent
	}
}

func (m *renames) where(c Change) whereabouts {
	var w whereabouts
	dir, base, rest := m.top, "", c.Path
	for end, name := range names(c.Path) {
		last := end == len(c.Path)
		if dir = m.children[childOf{dir, name}]; dir == nil || last && !dir.recorded {
			break
		}
		if dir.path != "" {
			base, rest = dir.path, c.Path[end:]
		}
		if dir.renamed {
			w.renamed, w.isRenamed = dir, last
		}
	}
	w.path = base + rest
	return w
}
