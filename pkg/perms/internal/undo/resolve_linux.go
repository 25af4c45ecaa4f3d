package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// resolver opens entries by their recorded paths, through no link and no other
// mount. It keeps the last directory open, since the next entry is likely in it
// or below it.
//
// It only ever goes down, as ".." leads out of the tree once a directory is moved
// out. So it also keeps some directories above the last, the nearer the denser,
// and n steps up cost about n log n lookups, not n².
type resolver struct {
	top fd.Handle
	// keepsOnlyLast says that it keeps no directory but the last.
	keepsOnlyLast bool
	// path is that of the last of dirs, and empty for the top.
	path string
	dirs []openDir
}

type openDir struct {
	fd.Handle
	// pathSize is how much of resolver.path is this directory's.
	pathSize int
}

const (
	maxOpenDirs = 16
	// shortWay is the size of a path that is cheap to follow again.
	shortWay = 8
)

func (r *resolver) close() {
	for len(r.dirs) > 0 {
		r.release()
	}
}

// release closes the deepest directory.
func (r *resolver) release() {
	r.dirs[len(r.dirs)-1].Close()
	r.dirs = r.dirs[:len(r.dirs)-1]
	r.path = r.path[:r.current().pathSize]
}

var errOtherInode = errors.New("the name leads to another inode, or to a mount")

// find reads the inode that c was made to. If that is not there, the error is one for isMissing.
func (r *resolver) find(ctx context.Context, c Change) (fd.Status, error) {
	h, err := r.open(ctx, c.Path)
	if err != nil {
		return fd.Status{}, err
	}
	defer h.Close()
	return c.identify(h)
}

// identify reads h, which must be the inode that c was made to.
func (c Change) identify(h fd.Handle) (fd.Status, error) {
	st, err := h.Stat()
	if err == nil && !c.wasMadeTo(st) {
		err = errOtherInode
	}
	return st, err
}

// isMissing reports whether an error says that a path no longer leads where it did.
func isMissing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, errOtherInode) || leadsElsewhere(err)
}

// leadsElsewhere reports whether an open met a file, a link or a mount on its way.
func leadsElsewhere(err error) bool {
	return errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV)
}

var errNotBelow = fmt.Errorf("not a path below the top: %w", fs.ErrInvalid)

func checkNames(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." || name == ".." {
			return errNotBelow
		}
	}
	return nil
}

// open returns a handle that the caller must close.
func (r *resolver) open(ctx context.Context, path string) (fd.Handle, error) {
	parent, name := split(path)
	if checkNames(name) != nil || path[0] == '/' {
		return fd.Handle{}, errNotBelow
	}
	dir, err := r.enter(ctx, parent)
	if err != nil {
		return fd.Handle{}, err
	}
	return dir.Open(name)
}

// statDir is enter, with errOtherInode for what is no directory of this mount.
func (r *resolver) statDir(ctx context.Context, path string) (fd.Handle, fd.Status, error) {
	dir, err := r.enter(ctx, path)
	if err != nil {
		return dir, fd.Status{}, err
	}
	st, err := dir.Stat()
	isOtherMount := st.Automount && path != ""
	if err == nil && (!st.Kind.IsDir() || isOtherMount) {
		err = errOtherInode
	}
	return dir, st, err
}

// enter opens a directory. The resolver owns the handle, which is valid until its next call.
func (r *resolver) enter(ctx context.Context, path string) (fd.Handle, error) {
	cameFrom := len(r.path)
	for !covers(r.path, path) {
		r.release()
	}
	wentUp := len(r.path) < cameFrom && !r.keepsOnlyLast
	if path == r.path {
		return r.current().Handle, nil
	}
	// What is open has been checked before.
	rest, _ := relative(r.path, path)
	if err := checkNames(rest); err != nil {
		return fd.Handle{}, err
	}
	for len(r.path) < len(path) {
		// After a step up, more are likely. So it keeps a directory open at half of the way down, three quarters and so on.
		end, half := len(path), (len(r.path)+len(path))/2
		if slash := strings.IndexByte(path[half:], '/'); wentUp && slash >= 0 && end-half > shortWay {
			end = half + slash
		}
		if err := r.descend(ctx, path[:end]); err != nil {
			return fd.Handle{}, err
		}
	}
	return r.current().Handle, nil
}

// descend goes down to a path that lies below r.path.
func (r *resolver) descend(ctx context.Context, path string) error {
	limit := maxOpenDirs
	if r.keepsOnlyLast {
		limit = 1
	}
	for len(r.path) < len(path) {
		if err := ctx.Err(); err != nil {
			return err
		}
		rest, _ := relative(r.path, path)
		step := r.step(rest)
		next, err := r.current().Open(step)
		if err != nil {
			return err
		}
		r.path = path[:len(path)-len(rest)+len(step)]
		r.dirs = append(r.dirs, openDir{Handle: next, pathSize: len(r.path)})
		if len(r.dirs) > limit {
			r.thin()
		}
	}
	return nil
}

// thin closes one directory above the last: the one that is missed least. That is measured as
// the length of path between its open neighbours, divided by their distance from the last.
func (r *resolver) thin() {
	least, leastCost, above := 0, math.Inf(1), 0
	for i, dir := range r.dirs[:len(r.dirs)-1] {
		below := r.dirs[i+1].pathSize
		if cost := float64(below-above) / float64(len(r.path)-below+1); cost < leastCost {
			least, leastCost = i, cost
		}
		above = dir.pathSize
	}
	r.dirs[least].Close()
	r.dirs = slices.Delete(r.dirs, least, least+1)
}

func (r *resolver) current() openDir {
	if len(r.dirs) == 0 {
		return openDir{Handle: r.top}
	}
	return r.dirs[len(r.dirs)-1]
}

// step returns as much of rest as one call can open safely.
func (r *resolver) step(rest string) string {
	const pathMax = 4096
	first, _, _ := strings.Cut(rest, "/")
	switch {
	case !r.top.OpensPaths():
		return first
	case len(rest) < pathMax:
		return rest
	}
	return rest[:max(len(first), strings.LastIndexByte(rest[:pathMax], '/'))]
}
