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

// A pass records paths, so one renamed directory makes all the entries below it go missing.
// findRenames builds the tree of those old directories, and lists the volume for their new paths:
//
//   - A directory that the pass changed is found by its recorded inode number. Since a new directory
//     may have got that number, it is restored only once a birth time, or an entry in it, proves it.
//   - Any other is found by its files: it is the one that has most of their names and inode numbers.
//
// Renamed files are not looked for. An inode number without a name says too little: NFS
// tells no birth time, and uses a number again at once.

const (
	// maxRenamesBytes bounds the memory of a renames.
	maxRenamesBytes = 16 << 20
	// maxOldDirsBytes is the part of it for oldDirs and clues. The rest is kept for the new paths.
	maxOldDirsBytes = maxRenamesBytes / 4 * 3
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
	wanted map[inodeKey]*oldDir
	clues  map[inodeKey]clue
	// bytes counts against maxRenamesBytes.
	bytes int
	// err says why a directory that was not found may be there all the same.
	err error
}

type childOf struct {
	parent *oldDir
	name   string
}

// inodeKey has the device, since a btrfs snapshot has the numbers and births of its original.
type inodeKey struct{ device, number uint64 }

func keyOf(st fd.Status) inodeKey { return inodeKey{st.Device, st.Number} }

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
	m := &renames{top: new(oldDir), children: map[childOf]*oldDir{}, wanted: map[inodeKey]*oldDir{}, clues: map[inodeKey]clue{}}
	paths := resolver{top: top}
	defer paths.close()
	_, st, err := paths.statDir(ctx, "")
	m.top.device, m.err = st.Device, err
	if dir, err := m.add(ctx, &paths, replaced); err != nil {
		m.err = err
	} else if replaced != "" {
		dir.missing = true
	}

	// Directories come first: a file is a clue only to one that is not on record.
	for _, readingDirs := range []bool{true, false} {
		for c, err := range missing {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			switch {
			case c.Type.IsDir() != readingDirs:
			case readingDirs:
				m.note(m.want(ctx, &paths, c))
			default:
				m.note(m.addClue(ctx, &paths, c))
			}
		}
	}
	paths.close()
	s := search[*newDir]{enter: m.enter, listed: m.listed, done: func() bool { return len(m.wanted)+len(m.clues) == 0 }}
	if !s.done() {
		m.note(s.run(ctx, top))
	}
	if m.err != nil {
		m.err = fmt.Errorf("looking for renamed directories: %w", m.err)
	}
	return m, ctx.Err()
}

// note keeps the first error.
func (m *renames) note(err error) { m.err = cmp.Or(m.err, err) }

// reserve counts more memory, unless the sum would then be over the limit.
func (m *renames) reserve(bytes, limit int) error {
	if m.bytes+bytes > limit {
		return errSearchLimit
	}
	m.bytes += bytes
	return nil
}

// want has the search look for a missing directory that the pass changed.
func (m *renames) want(ctx context.Context, paths *resolver, c Change) error {
	parentPath, name := split(c.Path)
	parent, err := m.add(ctx, paths, parentPath)
	if err != nil {
		return err
	}
	dir, err := m.addChild(parent, name)
	if err != nil || dir.recorded {
		return err
	}
	dir.device, dir.missing, dir.recorded, dir.born = parent.device, true, true, c.Born
	m.wanted[inodeKey{dir.device, c.Inode}] = dir
	return nil
}

// addClue has the search look for a missing file, if that can lead to its directory.
func (m *renames) addClue(ctx context.Context, paths *resolver, c Change) error {
	path, name := split(c.Path)
	if path == "" {
		return nil
	}
	dir := m.lookup(path)
	if dir != nil && (dir.recorded || dir.clues == maxClues) {
		return nil
	}
	if dir == nil || !dir.missing {
		// If the directory is in its place, only the file is gone. But one that is
		// younger than the file may have taken the place of the real one.
		_, st, err := paths.statDir(ctx, path)
		mayBeNew := err == nil && bornAfter(st, c.Born)
		if !mayBeNew && !isMissing(err) {
			return err
		}
	}
	dir, err := m.add(ctx, paths, path)
	if err != nil {
		return err
	}
	if err := m.reserve(len(name)+oldDirOverhead, maxOldDirsBytes); err != nil {
		return err
	}
	dir.clues++
	m.clues[inodeKey{dir.device, c.Inode}] = clue{in: dir, name: strings.Clone(name), kind: c.Type, born: c.Born}
	return nil
}

// names yields each name of a path, after the size of the path up to that name's end.
func names(path string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		if path == "" {
			return
		}
		end := -1
		for name := range strings.SplitSeq(path, "/") {
			end += 1 + len(name)
			if !yield(end, name) {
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
func (m *renames) add(ctx context.Context, paths *resolver, path string) (*oldDir, error) {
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
		switch _, st, err := paths.statDir(ctx, path[:end]); {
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
	if err := m.reserve(len(name)+oldDirOverhead, maxOldDirsBytes); err != nil {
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

// enter works out which old directory, if any, the search has come to.
func (m *renames) enter(path string, st fd.Status, parent *newDir) *newDir {
	if parent == nil {
		return &newDir{device: st.Device, was: m.top}
	}
	_, name := split(path)
	namesake := m.children[childOf{parent.was, name}]
	dir := m.wanted[keyOf(st)]
	if dir == nil || bornAfter(st, dir.born) {
		// The name counts only for a directory whose inode number is not on record.
		if namesake == nil || namesake.recorded {
			return &newDir{device: st.Device}
		}
		namesake.sameParent = true
		return &newDir{device: st.Device, was: namesake}
	}
	delete(m.wanted, keyOf(st))
	dir.renamed = dir != namesake
	dir.sameParent = parent.was != nil && parent.was == dir.parent
	dir.proven.Store(!dir.born.IsZero() && !st.Born.IsZero())
	// The path of one that is still in its recorded parent follows from the parent's, and takes no memory.
	if dir.renamed || !parent.was.recorded {
		m.place(dir, path)
	}
	return &newDir{device: st.Device, was: dir}
}

// listed counts a clue that the search has found. The directory with most of an old one's
// clues is taken for it; in a tie, the one that has its name and parent.
func (m *renames) listed(h fd.Handle, path string, dir *newDir, entry fd.Listed) error {
	c, ok := m.clues[inodeKey{dir.device, entry.Number}]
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
	hits, isNamesake := dir.hits[c.in], dir.was == c.in
	if hits > c.in.hits || (hits == c.in.hits && isNamesake) {
		c.in.hits, c.in.renamed = hits, !isNamesake
		m.place(c.in, path)
	}
	return nil
}

func (m *renames) place(dir *oldDir, path string) {
	if dir.path == path {
		return
	}
	if err := m.reserve(len(path), maxRenamesBytes); err != nil {
		m.note(err)
		return
	}
	dir.path = strings.Clone(path)
}

// location says how an entry's path differs from the recorded one. It is zero if no rename is on the way.
type location struct {
	// renamed is the nearest renamed directory on the way.
	renamed *oldDir
	// isRenamed says that the entry itself is that directory.
	isRenamed bool
}

// unproven reports whether the entry is a directory that only has the right inode number so far.
func (l location) unproven() bool { return l.isRenamed && !l.renamed.proven.Load() }

// prove is for an entry that is there as the pass left it. That proves the renamed
// directory that it is in, which in turn proves its parent, if it is still in it.
func (l location) prove() {
	for dir := l.renamed; dir != nil; dir = dir.parent {
		wasProven := dir.proven.Swap(true)
		if wasProven || !dir.sameParent {
			return
		}
	}
}

// where returns the path at which to look for a missing entry.
func (m *renames) where(c Change) (path string, at location) {
	dir, base, rest := m.top, "", c.Path
	for end, name := range names(c.Path) {
		isLast := end == len(c.Path)
		dir = m.children[childOf{dir, name}]
		if dir == nil || (isLast && !dir.recorded) {
			break
		}
		if dir.path != "" {
			base, rest = dir.path, c.Path[end:]
		}
		if dir.renamed {
			at = location{renamed: dir, isRenamed: isLast}
		}
	}
	return base + rest, at
}
