package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// narrow makes the directory within the undo's top, so that it too loses
// setgid first and is restored last. It returns what the passes did from there
// down. Without an error, the caller must close u.top.
func (u *undoing) narrow(ctx context.Context, within string, passes []Record) (fd.Status, []Record, error) {
	dir, st, err := openWithin(ctx, u.top, within)
	if err != nil {
		return st, nil, fmt.Errorf("%s: %w", text.Quote(u.opts.Within), err)
	}
	narrowed := make([]Record, len(passes))
	for i, pass := range passes {
		var replaced bool
		if narrowed[i], replaced, err = pass.within(ctx, within, st); err != nil {
			dir.Close()
			return st, nil, err
		}
		if replaced {
			u.opts.Done(Change{Path: within}, CauseReplaced)
		}
		// Only the real top shows that a pass was cut short.
		narrowed[i].Unended = pass.Unended || i+1 < len(passes) && passes[i+1].tookUp(pass)
	}

	u.top = dir
	u.reportFrom(within)
	return st, narrowed, nil
}

var errLeavesTree = errors.New("it leads through a link, a file or another mount")

func openWithin(ctx context.Context, top fd.Handle, within string) (fd.Handle, fd.Status, error) {
	f := finder{top: top}
	defer f.close()
	dir, err := f.open(ctx, within)
	if leadsElsewhere(err) {
		err = errLeavesTree
	}
	if err != nil {
		return fd.Handle{}, fd.Status{}, err
	}
	st, err := dir.Stat()
	switch {
	case err != nil:
	case st.Automount:
		err = errLeavesTree
	case !st.Kind.IsDir():
		err = unix.ENOTDIR
	default:
		return dir, st, nil
	}
	dir.Close()
	return fd.Handle{}, st, err
}

// within returns r as if the pass had been made over its directory dir alone,
// and whether it changed another inode of that name than st.
func (r Record) within(ctx context.Context, dir string, st fd.Status) (part Record, replaced bool, err error) {
	prefix := dir + "/"
	part.Untrusted = r.Untrusted
	for c, err := range r.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return part, false, err
		}
		switch {
		case c.Path == dir && c.wasMadeTo(st):
			part.Top = append(part.Top, c)
		case c.Path == dir:
			replaced = true
		case !strings.HasPrefix(c.Path, prefix):
			continue
		}
		part.Count++
	}
	part.Entries = func(yield func(Change, error) bool) {
		for c, err := range r.Entries {
			var below bool
			if c.Path, below = strings.CutPrefix(c.Path, prefix); (below || err != nil) && !yield(c, err) {
				return
			}
		}
	}
	return part, replaced, nil
}
