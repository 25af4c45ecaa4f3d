package undo

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// narrow makes the directory within the undo's top, so that it too loses
// setgid first and is restored last. It returns what the passes did from there
// down. Without an error, the caller must close u.top.
func (u *scopeUndo) narrow(ctx context.Context, within string, passes []Record) (fd.Status, []Record, error) {
	dir, st, err := openWithin(ctx, u.top, within)
	if err != nil {
		return st, nil, errorAt(u.opts.Within, err)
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
		// Only the changes to the real top show that a pass was interrupted.
		narrowed[i].Unended = wasInterrupted(passes, i)
	}

	u.top = dir
	u.reportFrom(within)
	return st, narrowed, nil
}

var errLeavesTree = errors.New("it leads through a link, a file or another mount")

// openWithin opens the directory of Options.Within, which the caller must close.
func openWithin(ctx context.Context, top fd.Handle, within string) (fd.Handle, fd.Status, error) {
	paths := resolver{top: top}
	defer paths.close()
	dir, err := paths.open(ctx, within)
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
