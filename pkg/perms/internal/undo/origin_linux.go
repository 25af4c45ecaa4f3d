package undo

import (
	"context"
	"errors"
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// ErrOtherTree means that none of the passes to undo was made over this tree.
var ErrOtherTree = errors.New("the journal is from another volume or directory")

// origin is whether a pass was made over a given tree.
type origin uint8

const (
	foreign origin = iota
	own
	// unproven is for a pass that holds nothing to tell by.
	unproven
)

// originOf goes by the top where that can be recognised, and else by whether
// any entry is there.
func originOf(ctx context.Context, dir fd.Handle, top fd.Status, pass Record) (origin, error) {
	sameNumber := true
	if len(pass.Top) > 0 {
		c := pass.Top[0]
		dated := !c.Born.IsZero() && !top.Born.IsZero()
		sameNumber = c.Inode == top.Number
		switch {
		case dated && !c.Born.Equal(top.Born):
			return foreign, nil
		case sameNumber && (dated || top.Number > fd.CommonRoots):
			return own, nil
		case !sameNumber && min(c.Inode, top.Number) > fd.CommonRoots:
			return foreign, nil
		}
	}
	f := finder{top: dir}
	defer f.close()
	from := unproven
	if !sameNumber {
		from = foreign
	}
	for c, err := range pass.Entries {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return foreign, err
		}
		switch _, err := f.find(ctx, c); {
		case err == nil:
			return own, nil
		case isMissing(err):
			from = foreign
		default:
			return foreign, fmt.Errorf("%s: %w", text.Quote(c.Path), err)
		}
	}
	if from == unproven || !sameNumber {
		return from, nil
	}
	if holds, err := holdsAnEntry(ctx, dir, pass); !holds {
		return foreign, err
	}
	return own, nil
}

// holdsAnEntry reports whether an entry is below dir as the pass left or found
// it, at its path or in a renamed directory.
func holdsAnEntry(ctx context.Context, dir fd.Handle, pass Record) (bool, error) {
	holds, err := anyMatches(ctx, dir, pass, func(c Change) whereabouts { return whereabouts{path: c.Path} })
	if holds || err != nil {
		return holds, err
	}
	renames, err := findRenames(ctx, dir, pass.Entries, "")
	if err != nil {
		return false, err
	}
	if holds, err = anyMatches(ctx, dir, pass, renames.where); holds || err != nil {
		return holds, err
	}
	return false, renames.err
}

func anyMatches(ctx context.Context, dir fd.Handle, pass Record, where func(Change) whereabouts) (bool, error) {
	f := finder{top: dir}
	defer f.close()
	for c, err := range pass.Entries {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
		found := where(c)
		if found.unproven() {
			continue
		}
		c.Path = found.path
		st, err := f.find(ctx, c)
		if isMissing(err) {
			continue
		} else if err != nil {
			return false, fmt.Errorf("%s: %w", text.Quote(c.Path), err)
		}
		if c.explains(st.Attrs) {
			return true, nil
		}
	}
	return false, nil
}
