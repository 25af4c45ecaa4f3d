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

// finder opens entries by their recorded paths, through no link and no other
// mount. It keeps the last directory open, since the next entry is likely in it
// or below it.
//
// It only ever goes down, as ".." leads out of the tree once a directory is moved
// out. So it also keeps some directories above the last, the nearer the denser,
// and n steps up cost about n log n lookups, not n².
type finder struct {
	top fd.Handle
	// holdsOne says that it keeps no directory but the last.
	holdsOne bool
	// path is that of the last of held, and empty for the top.
	path string
	held []heldDir
}

type heldDir struct {
	fd.Handle
	// pathSize is how much of finder.path is this directory's.
	pathSize int
}

const (
	maxHeld = 16
	// shortWay is the size of a path that is cheap to follow again.
	shortWay = 8
)

func (f *finder) close() {
	for len(f.held) > 0 {
		f.release()
	}
}

// release closes the deepest directory.
func (f *finder) release() {
	f.held[len(f.held)-1].Close()
	f.held = f.held[:len(f.held)-1]
	f.path = f.path[:f.current().pathSize]
}

var errOtherInode = errors.New("the name leads to another inode, or to a mount")

// find reads the inode that c was made to. If that is not there, the error is one for isMissing.
func (f *finder) find(ctx context.Context, c Change) (fd.Status, error) {
	h, err := f.open(ctx, c.Path)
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

// wasMadeTo reports whether st is the inode that c was made to. The device is no part
// of that, as it differs from one mount of a network volume to the next; the
// birth is, as most storage uses a number again. An automount point is the root
// of another file system, even before it is entered.
func (c Change) wasMadeTo(st fd.Status) bool {
	return !st.Automount && st.Number == c.Inode && st.Kind == c.Type && (c.Born.IsZero() || !st.Born.After(c.Born))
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
func (f *finder) open(ctx context.Context, path string) (fd.Handle, error) {
	parent, name := split(path)
	if checkNames(name) != nil || path[0] == '/' {
		return fd.Handle{}, errNotBelow
	}
	dir, err := f.enter(ctx, parent)
	if err != nil {
		return fd.Handle{}, err
	}
	return dir.Open(name)
}

// statDir is enter, with errOtherInode for what is no directory of this mount.
func (f *finder) statDir(ctx context.Context, path string) (fd.Handle, fd.Status, error) {
	dir, err := f.enter(ctx, path)
	if err != nil {
		return dir, fd.Status{}, err
	}
	st, err := dir.Stat()
	if err == nil && (!st.Kind.IsDir() || st.Automount && path != "") {
		err = errOtherInode
	}
	return dir, st, err
}

// enter returns a handle that is the finder's, and good until its next call.
func (f *finder) enter(ctx context.Context, path string) (fd.Handle, error) {
	cameFrom := len(f.path)
	for !covers(f.path, path) {
		f.release()
	}
	wentUp := len(f.path) < cameFrom && !f.holdsOne
	if path == f.path {
		return f.current().Handle, nil
	}
	// What is open has been checked before.
	start := len(f.path) + min(len(f.path), 1)
	if err := checkNames(path[start:]); err != nil {
		return fd.Handle{}, err
	}
	for len(f.path) < len(path) {
		// After a step up, it stops at a half of the way, three quarters and so on.
		end, half := len(path), (len(f.path)+len(path))/2
		if slash := strings.IndexByte(path[half:], '/'); wentUp && slash >= 0 && end-half > shortWay {
			end = half + slash
		}
		if err := f.descend(ctx, path[:end]); err != nil {
			return fd.Handle{}, err
		}
	}
	return f.current().Handle, nil
}

// descend goes down to a path that lies below f.path.
func (f *finder) descend(ctx context.Context, path string) error {
	for len(f.path) < len(path) {
		if err := ctx.Err(); err != nil {
			return err
		}
		rest, _ := from(f.path, path)
		step := f.step(rest)
		next, err := f.current().Open(step)
		if err != nil {
			return err
		}
		f.path = path[:len(path)-len(rest)+len(step)]
		f.held = append(f.held, heldDir{Handle: next, pathSize: len(f.path)})
		if len(f.held) > maxHeld || f.holdsOne && len(f.held) > 1 {
			f.thin()
		}
	}
	return nil
}

// thin closes the directory above the last that leaves the smallest gap for its distance.
func (f *finder) thin() {
	least, leastCost, above := 0, math.Inf(1), 0
	for i, dir := range f.held[:len(f.held)-1] {
		below := f.held[i+1].pathSize
		if cost := float64(below-above) / float64(len(f.path)-below+1); cost < leastCost {
			least, leastCost = i, cost
		}
		above = dir.pathSize
	}
	f.held[least].Close()
	f.held = slices.Delete(f.held, least, least+1)
}

func (f *finder) current() heldDir {
	if len(f.held) == 0 {
		return heldDir{Handle: f.top}
	}
	return f.held[len(f.held)-1]
}

// step returns as much of rest as one call can open safely.
func (f *finder) step(rest string) string {
	const pathMax = 4096
	first, _, _ := strings.Cut(rest, "/")
	switch {
	case !f.top.OpensPaths():
		return first
	case len(rest) < pathMax:
		return rest
	}
	return rest[:max(len(first), strings.LastIndexByte(rest[:pathMax], '/'))]
}
