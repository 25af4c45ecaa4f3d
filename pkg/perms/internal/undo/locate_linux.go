package undo

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// locatedPass is a pass, and where the directory that was its top is now.
type locatedPass struct {
	Record
	path     string
	identity fd.Identity
	// skipped says that Within or Except leaves nothing of the pass.
	skipped bool
	// gone says that the directory was not found, or may not be used. err is set if it may still exist.
	gone bool
	err  error
}

func (l locatedPass) hasTop() bool { return !l.gone && !l.skipped }

func (l locatedPass) sharesTopWith(other locatedPass) bool {
	samePlace := l.At == other.At && l.path == other.path
	return samePlace && l.hasTop() && other.hasTop()
}

// locateAll returns the passes that were made in this tree, or may have been. It changes nothing.
func locateAll(ctx context.Context, tree fd.Handle, passes []Record, within string) ([]locatedPass, error) {
	top, err := tree.Stat()
	if err == nil && !top.Kind.IsDir() {
		err = unix.ENOTDIR
	}
	if err != nil {
		return nil, fd.TopError(err)
	}
	// within must exist, unless it lies in a pass's directory, which may have been deleted whole.
	mayBeGone := slices.ContainsFunc(passes, func(r Record) bool { return r.At != "" && covers(r.At, within) })
	if within != "" && !mayBeGone {
		dir, _, err := openWithin(ctx, tree, within)
		if err != nil {
			return nil, errorAt(within, err)
		}
		dir.Close()
	}

	var kept []locatedPass
	seen := map[origin]bool{}
	for _, pass := range passes {
		place, made := locatedPass{Record: pass, identity: top.Identity()}, originUnknown
		switch {
		case pass.isExcepted(), !overlap(within, pass.At):
			place.skipped = true
		case pass.At == "":
			made, err = originOf(ctx, tree, top, pass)
		default:
			place, err = locate(ctx, tree, pass, within)
			if !place.gone {
				made = madeHere
			}
		}
		if err != nil {
			return nil, err
		}
		seen[made] = true
		if made != madeElsewhere {
			kept = append(kept, place)
		}
	}
	if seen[madeElsewhere] && !seen[madeHere] {
		return nil, fmt.Errorf("%w: nothing that it records is here", ErrOtherTree)
	}
	return kept, nil
}

// locate finds the directory of a pass that was made below the tree's top.
func locate(ctx context.Context, tree fd.Handle, pass Record, within string) (locatedPass, error) {
	paths := resolver{top: tree}
	defer paths.close()
	made := madeElsewhere
	dir, st, err := paths.statDir(ctx, pass.At)
	if err == nil {
		made, err = originOf(ctx, dir, st, pass)
	}
	if err != nil && !isMissing(err) {
		return locatedPass{}, errorAt(pass.At, err)
	}
	if made != madeElsewhere {
		return locatedPass{Record: pass, path: pass.At, identity: st.Identity()}, nil
	}

	// If within is the pass's directory or lies in it, a rename has taken all of that out
	// of within. The whole tree is searched all the same, so that it is not reported as deleted.
	leftWithin := covers(pass.At, within)
	if leftWithin {
		within = ""
	}
	path, st, err := findRenamedTop(ctx, &paths, pass, within)
	switch {
	case path == "":
	case leftWithin:
		err = fmt.Errorf("it seems to be %s now: rename it back, or undo the whole volume", text.Quote(path))
	case pass.Untrusted: // The record may name the inode of any directory of the volume as its own.
		err = fmt.Errorf("it seems to be %s now: rename it back, or undo with the journal on the node that made the pass", text.Quote(path))
	default:
		return locatedPass{Record: pass, path: path, identity: st.Identity()}, nil
	}
	return locatedPass{Record: pass, path: pass.At, gone: true, err: err}, ctx.Err()
}

// findRenamedTop looks below within for a pass's directory. Its path is empty if it is not found.
func findRenamedTop(ctx context.Context, paths *resolver, pass Record, within string) (string, fd.Status, error) {
	bound := resolver{top: paths.top}
	defer bound.close()
	top, err := bound.enter(ctx, within)
	if err != nil {
		return "", fd.Status{}, err
	}
	at, _ := relative(within, pass.At)
	// A pass that did not change its top has no inode number for it. It is then found by its entries.
	missing := pass.selectEntries(func(_ int, c Change) (Change, bool) {
		c.Path = join(at, c.Path)
		return c, true
	})
	if len(pass.Top) > 0 {
		missing = func(yield func(Change, error) bool) {
			yield(Change{Path: at, Inode: pass.Top[0].Inode, Type: fs.ModeDir, Born: pass.Top[0].Born}, nil)
		}
	}
	renames, err := findRenames(ctx, top, missing, at)
	if err != nil {
		return "", fd.Status{}, err
	}
	// Each try may cost a search of that directory.
	const maxTries = 4
	tried := []string{at}
	for c, err := range missing {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return "", fd.Status{}, err
		}
		// If at/x/y is now found at b/x/y, b is a candidate.
		newPath, _ := renames.where(c)
		path, ok := strings.CutSuffix(newPath, c.Path[len(at):])
		if !ok || slices.Contains(tried, path) || len(tried) > maxTries {
			continue
		}
		tried = append(tried, path)
		dir, st, err := paths.statDir(ctx, join(within, path))
		if err == nil {
			err = checkRenamedTop(ctx, dir, st, pass)
		}
		if err == nil {
			return join(within, path), st, nil
		}
		if !isMissing(err) {
			return "", st, err
		}
	}
	return "", fd.Status{}, renames.err
}

// checkRenamedTop returns errOtherInode unless its birth or an entry in it proves dir to be the pass's top.
func checkRenamedTop(ctx context.Context, dir fd.Handle, st fd.Status, pass Record) error {
	var proven bool
	var err error
	if pass.topIsDated(st) {
		proven = pass.Top[0].Born.Equal(st.Born)
	} else {
		proven, err = holdsAnEntry(ctx, dir, pass)
	}
	if err == nil && !proven {
		return errOtherInode
	}
	return err
}
