package undo

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Setgid on a top directory says that a pass over it has completed, and any directory may
// be the top of someone's subPath. So none may get back its old group's setgid before its
// contents have that group again. It is restored without, and gets it in a last reading of its pass.

// getsSetgidLast reports whether c took a finished directory from another group.
func (c Change) getsSetgidLast() bool {
	return c.Type.IsDir() && c.changesGroup() && c.Before.SharedWith(c.Before.GID)
}

// restoreSetgid is the second step for such a directory. The first has counted it, so only an error is reported.
func (w *worker) restoreSetgid(ctx context.Context, t task) error {
	if t.location.unproven() || w.failures.within(t.Path) {
		return nil
	}
	want := t.Before
	if w.oldOwnerUnknown(t.After, t.Before) {
		want.UID = t.After.UID
	}
	err := w.withInode(ctx, t, func(h fd.Handle, st fd.Status) error {
		acl, err := readACL(h, t.touchesACL())
		isOtherwiseRestored := acl == t.aclBefore() && st.Attrs == withoutSetgid(want)
		if err != nil || !isOtherwiseRestored {
			return err
		}
		return revert(h, st.Attrs, want)
	})
	if err == nil || ctx.Err() != nil || isMissing(err) {
		return nil
	}
	return w.fail(t, err)
}

// maxFailedPaths bounds the memory of failures. Beyond it, they may be anywhere.
const maxFailedPaths = 32

// failures is where entries could not be restored. The directories above them stay without setgid.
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
