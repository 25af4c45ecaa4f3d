package perms

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// Tree is an open directory tree. It keeps its mount busy until it is closed.
//
// A Tree is for one goroutine at a time. Its methods heed their context between
// calls into the storage; a call that hangs there cannot be interrupted.
type Tree struct {
	top fd.Handle
	// privateName is set if the top was opened by a name such as .ssh.
	privateName bool
	// decidedOn is the top as the caller last saw it through Look.
	decidedOn *Top
	modified  time.Time
	// openDirs is how many directories a pass keeps open.
	openDirs int
	exports  *exports
}

func newTree(top fd.Handle) *Tree {
	return &Tree{top: top, openDirs: walk.MaxOpenDirs, exports: new(exports)}
}

// Open opens the tree at path, which may itself lead through symlinks.
func Open(ctx context.Context, path string) (*Tree, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	top, err := fd.OpenTop(path)
	if err != nil {
		return nil, err
	}
	tree := newTree(top.OnFileSystem(top.FileSystem()))
	resolved, err := top.Path()
	tree.privateName = err == nil && PrivateName(filepath.Base(resolved))
	return tree, nil
}

// OpenMount opens the root of a mount, given its mount point, its ID and its type as they are in
// /proc/self/mountinfo. If path leads anywhere else, the error is ErrMountChanged.
func OpenMount(ctx context.Context, path string, mountID int, fsType string) (*Tree, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	top, err := fd.OpenTopNoFollow(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %w", ErrMountChanged, err)
	}
	if err != nil {
		return nil, err
	}
	if !top.IsMountRoot(path, mountID) {
		_ = top.CloseTop()
		return nil, fmt.Errorf("%w: %s is not the root of mount %d", ErrMountChanged, text.Quote(path), mountID)
	}
	return newTree(top.OnFileSystem(fsType)), nil
}

// Close lets go of the tree.
func (t *Tree) Close() error { return t.top.CloseTop() }

// CountIn makes every later call of the tree show in progress.Calls, those of
// Stat, Look and FixEmpty too, so that slow storage can be told from hung storage.
func (t *Tree) CountIn(progress *Progress) { t.top = t.top.CountedIn(&progress.calls) }

// Stat returns the top's fresh attributes. It needs no access to the top.
func (t *Tree) Stat(ctx context.Context) (Attrs, error) {
	if err := ctx.Err(); err != nil {
		return Attrs{}, err
	}
	st, err := t.top.Stat()
	return st.Attrs, err
}

// Look returns the top, with fresh attributes. Of target it heeds the
// exclusions, ACL, RemoveACL, ActAsOwner, and whether there is an Owner.
//
// The caller decides on what it returns: if by the time of Fix or FixEmpty the top
// has a third group, or Safe would now keep it closed, they change nothing and
// return ErrTopChanged.
func (t *Tree) Look(ctx context.Context, target Target) (Top, error) {
	top, st, err := t.actingAs(target.ActAsOwner).until(ctx).probe(ctx, target)
	if err == nil {
		t.decidedOn, t.modified = &top, st.Modified
	}
	return top, err
}

// Modified returns the top's modification time as the last Look saw it, at no
// cost. It changes when an entry is added to the top, removed or renamed.
func (t *Tree) Modified() time.Time { return t.modified }

// until returns the same tree, which starts no call once ctx has ended.
func (t *Tree) until(ctx context.Context) *Tree {
	bound := *t
	bound.top = t.top.Until(ctx)
	return &bound
}

// actingAs returns the same tree, whose calls are made as each entry's owner if that is asked for.
func (t *Tree) actingAs(owners bool) *Tree {
	acting := *t
	if owners {
		acting.top = t.top.AsOwners()
	}
	return &acting
}
