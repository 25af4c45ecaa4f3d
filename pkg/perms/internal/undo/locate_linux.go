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

// located is a pass, and where the directory that was its top is now.
type located struct {
	Record
	path     string
	identity fd.Identity
	// outOfReach says that Within or Except leaves nothing of the pass.
	outOfReach bool
	// gone says that the directory is not to be had, and err is set if it may still exist.
	gone bool
	err  error
}

func (l located) sharesTopWith(other located) bool {
	bothFound := !l.gone && !l.outOfReach && !other.gone && !other.outOfReach
	return bothFound && l.At == other.At && l.path == other.path
}

// locateAll returns the passes that were made in this tree. It changes nothing.
func locateAll(ctx context.Context, tree fd.Handle, passes []Record, within string) ([]located, error) {
	top, err := tree.Stat()
	if err == nil && !top.Kind.IsDir() {
		err = unix.ENOTDIR
	}
	if err != nil {
		return nil, fd.TopError(err)
	}
	// A pass's directory may be gone, and with it all that lies below.
	mayBeGone := slices.ContainsFunc(passes, func(r Record) bool { return r.At != "" && covers(r.At, within) })
	if within != "" && !mayBeGone {
		dir, _, err := openWithin(ctx, tree, within)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text.Quote(within), err)
		}
		dir.Close()
	}

	var kept []located
	var seen [unproven + 1]int
	for _, pass := range passes {
		place, from := located{Record: pass, identity: top.Identity()}, unproven
		switch {
		case pass.isExcepted(), !covers(within, pass.At) && !covers(pass.At, within):
			place.outOfReach = true
		case pass.At == "":
			from, err = originOf(ctx, tree, top, pass)
		default:
			if place, err = locate(ctx, tree, pass, within); !place.gone {
				from = own
			}
		}
		if err != nil {
			return nil, err
		}
		if seen[from]++; from != foreign {
			kept = append(kept, place)
		}
	}
	if seen[foreign] > 0 && seen[own] == 0 {
		return nil, fmt.Errorf("%w: nothing that it records is here", ErrOtherTree)
	}
	return kept, nil
}

// locate finds the directory of a pass that was made below the tree's top.
func locate(ctx context.Context, tree fd.Handle, pass Record, within string) (located, error) {
	f := finder{top: tree}
	defer f.close()
	from := foreign
	dir, st, err := f.statDir(ctx, pass.At)
	if err == nil {
		from, err = originOf(ctx, dir, st, pass)
	}
	switch {
	case err != nil && !isMissing(err):
		return located{}, fmt.Errorf("%s: %w", text.Quote(pass.At), err)
	case from != foreign:
		return located{Record: pass, path: pass.At, identity: st.Identity()}, nil
	case covers(pass.At, within): // Wherever it is now, that is outside within. But it must not pass for deleted.
		path, _, err := findRenamedTop(ctx, &f, pass, "")
		if path != "" {
			err = fmt.Errorf("it seems to be %s now: rename it back, or undo the whole volume", text.Quote(path))
		}
		return located{Record: pass, path: pass.At, gone: true, err: err}, ctx.Err()
	}

	path, st, err := findRenamedTop(ctx, &f, pass, within)
	if path != "" && pass.Untrusted {
		// The record may name the inode of any directory of the volume as its own.
		path, err = "", fmt.Errorf("it seems to be %s now: rename it back, or undo with the journal on the node that made the pass", text.Quote(path))
	}
	if path == "" {
		return located{Record: pass, path: pass.At, gone: true, err: err}, ctx.Err()
	}
	return located{Record: pass, path: path, identity: st.Identity()}, nil
}

// findRenamedTop looks below within for a pass's directory. Its path is empty if it is not found.
func findRenamedTop(ctx context.Context, f *finder, pass Record, within string) (string, fd.Status, error) {
	bound := finder{top: f.top}
	defer bound.close()
	top, err := bound.enter(ctx, within)
	if err != nil {
		return "", fd.Status{}, err
	}
	at, _ := from(within, pass.At)
	// A pass that did not change its top is known by its entries.
	missing := func(yield func(Change, error) bool) {
		if len(pass.Top) > 0 {
			yield(Change{Path: at, Inode: pass.Top[0].Inode, Type: fs.ModeDir, Born: pass.Top[0].Born}, nil)
			return
		}
		for c, err := range pass.Entries {
			if c.Path = join(at, c.Path); !yield(c, err) {
				return
			}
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
		path, ok := strings.CutSuffix(renames.where(c).path, c.Path[len(at):])
		if !ok || slices.Contains(tried, path) || len(tried) > maxTries {
			continue
		}
		tried = append(tried, path)
		dir, st, err := f.statDir(ctx, join(within, path))
		if err == nil {
			err = checkRenamedTop(ctx, dir, st, pass)
		}
		if err == nil {
			return join(within, path), st, nil
		} else if !isMissing(err) {
			return "", st, err
		}
	}
	return "", fd.Status{}, renames.err
}

// checkRenamedTop returns errOtherInode unless its birth or an entry in it proves dir to be the pass's top.
func checkRenamedTop(ctx context.Context, dir fd.Handle, st fd.Status, pass Record) error {
	var proven bool
	var err error
	if len(pass.Top) > 0 && !pass.Top[0].Born.IsZero() && !st.Born.IsZero() {
		proven = pass.Top[0].Born.Equal(st.Born)
	} else {
		proven, err = holdsAnEntry(ctx, dir, pass)
	}
	if err == nil && !proven {
		return errOtherInode
	}
	return err
}
