package undo

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Any directory may be someone's subPath, so none may look finished for its old
// group before its contents have that group again. Such a directory is restored
// without setgid, and gets it in a second reading of its pass.

// marksLast reports whether c took a finished directory from another group.
func (c Change) marksLast() bool {
	return c.Type.IsDir() && c.Before.GID != c.After.GID && isMarked(c.Before, c.Before.GID)
}

// unmarked is such a directory between the two steps.
func (c Change) unmarked() fd.Attrs {
	c.Before.Mode &^= fd.Setgid
	return c.Before
}

// mark makes the second step. The first has counted the directory, so only an error is reported.
func (r *restorer) mark(ctx context.Context, c reversal) error {
	if c.found.unproven() || r.failures.within(c.Path) {
		return nil
	}
	if r.cannotGiveBack(c.After, c.Before) {
		c.Before.UID = c.After.UID
	}
	err := r.with(ctx, c, func(h fd.Handle, st fd.Status) error {
		acl, err := aclOf(h, c.Change)
		if err == nil && acl == c.aclBefore() && st.Attrs == c.unmarked() {
			err = revert(h, st.Attrs, c.Before)
		}
		return err
	})
	if err == nil || ctx.Err() != nil || isMissing(err) {
		return nil
	}
	r.failures.add(c.Path)
	return r.opts.Failed(c.Path, err)
}

// maxFailedPaths bounds the memory of failures. Beyond it, they may be anywhere.
const maxFailedPaths = 32

// failures is where entries could not be restored.
type failures struct {
	mu       sync.Mutex
	paths    []string
	anywhere bool
}

func (f *failures) add(path string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.paths) < maxFailedPaths {
		f.paths = append(f.paths, path+"/")
	} else {
		f.anywhere = true
	}
}

func (f *failures) addAnywhere() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.anywhere = true
}

func (f *failures) any() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.anywhere || len(f.paths) > 0
}

// within reports whether dir, or anything below it, may have failed.
func (f *failures) within(dir string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.anywhere || slices.ContainsFunc(f.paths, func(path string) bool { return strings.HasPrefix(path, dir+"/") })
}
