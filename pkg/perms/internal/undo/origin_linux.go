package undo

import (
	"context"
	"errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// ErrOtherTree means that none of the passes to undo was made over this tree.
var ErrOtherTree = errors.New("the journal is from another volume or directory")

// origin is whether a pass was made over a given directory.
type origin uint8

const (
	madeElsewhere origin = iota
	madeHere
	// originUnknown is for a pass that holds nothing to tell by.
	originUnknown
)

// originOf tells whether pass was made over dir, whose status is top. It goes by the top's
// birth time and inode number where they settle it, and else by whether any entry is there.
func originOf(ctx context.Context, dir fd.Handle, top fd.Status, pass Record) (origin, error) {
	sameNumber := true
	if len(pass.Top) > 0 {
		c := pass.Top[0]
		dated := pass.topIsDated(top)
		sameNumber = c.Inode == top.Number
		switch {
		case dated && !c.Born.Equal(top.Born):
			return madeElsewhere, nil
		case sameNumber && (dated || top.Number > fd.CommonRoots):
			return madeHere, nil
		case !sameNumber && min(c.Inode, top.Number) > fd.CommonRoots:
			return madeElsewhere, nil
		}
	}
	found, err := anyEntry(ctx, dir, pass, atOldPath, func(Change, fd.Attrs) bool { return true })
	switch {
	case found:
		return madeHere, nil
	case err != nil, !sameNumber:
		return madeElsewhere, err
	case !pass.hasEntries():
		return originUnknown, nil
	}
	// No entry is at its path, but their directories may all have been renamed.
	if holds, err := holdsAnEntry(ctx, dir, pass); !holds {
		return madeElsewhere, err
	}
	return madeHere, nil
}

// topIsDated reports whether both the pass's top and dir have a birth time to compare.
func (r Record) topIsDated(dir fd.Status) bool {
	return len(r.Top) > 0 && !r.Top[0].Born.IsZero() && !dir.Born.IsZero()
}

// holdsAnEntry reports whether an entry is below dir as the pass left or found
// it, at its path or in a renamed directory.
func holdsAnEntry(ctx context.Context, dir fd.Handle, pass Record) (bool, error) {
	if holds, err := anyEntry(ctx, dir, pass, atOldPath, Change.explains); holds || err != nil {
		return holds, err
	}
	renames, err := findRenames(ctx, dir, pass.Entries, "")
	if err != nil {
		return false, err
	}
	if holds, err := anyEntry(ctx, dir, pass, renames.where, Change.explains); holds || err != nil {
		return holds, err
	}
	return false, renames.err
}

func atOldPath(c Change) (string, location) { return c.Path, location{} }

// anyEntry reports whether an inode that the pass changed is at the path that where gives, with attributes that match.
func anyEntry(ctx context.Context, dir fd.Handle, pass Record, where func(Change) (string, location), match func(Change, fd.Attrs) bool) (bool, error) {
	paths := resolver{top: dir}
	defer paths.close()
	for c, err := range pass.Entries {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
		path, at := where(c)
		if at.unproven() {
			continue
		}
		c.Path = path
		switch st, err := paths.find(ctx, c); {
		case isMissing(err):
		case err != nil:
			return false, errorAt(c.Path, err)
		case match(c, st.Attrs):
			return true, nil
		}
	}
	return false, nil
}
