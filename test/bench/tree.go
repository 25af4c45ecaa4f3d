//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// The trees belong to a user, not to root, so that rule Safe makes all its checks.
const (
	owner    = 1000
	oldGroup = 1000
	newGroup = 2000
)

type shape string

const (
	bushy shape = "bushy"
	flat  shape = "flat"

	entriesPerDir = 20 // of a bushy tree, on average
	subdirsPerDir = 8
)

// state is the group and modes of every entry of a tree.
type state struct{ gid, dirMode, fileMode uint32 }

func allWrong() state { return state{oldGroup, 0o755, 0o644} }
func allRight() state { return state{newGroup, 0o2775, 0o664} }

func (s state) mode(dir bool) uint32 {
	if dir {
		return s.dirMode
	}
	return s.fileMode
}

// tree numbers its entries, the directories first and the top as 0, so that it
// needs no list of them.
type tree struct {
	shape   shape
	entries int
}

func (t tree) dirs() int {
	if t.shape == flat {
		return 1
	}
	return max(1, t.entries/entriesPerDir)
}

func (t tree) in(root string) string { return fmt.Sprintf("%s/%s-%d", root, t.shape, t.entries) }

func (t tree) path(top string, i int) string {
	switch dirs := t.dirs(); {
	case i == 0:
		return top
	case i < dirs:
		return t.path(top, (i-1)/subdirsPerDir) + "/dir-" + strconv.Itoa(i)
	default:
		return t.path(top, (i-dirs)*dirs/(t.entries-dirs)) + "/file-" + strconv.Itoa(i) + ".dat"
	}
}

// each calls visit for the entries from first on, several at a time.
func (t tree) each(ctx context.Context, root string, first int, visit func(path string, dir bool) error) error {
	const goroutines, run = 8, 64
	group, ctx := errgroup.WithContext(ctx)
	top := t.in(root)
	var taken atomic.Int64
	for range goroutines {
		group.Go(func() error {
			for ctx.Err() == nil {
				start := first + int(taken.Add(run)) - run
				if start >= t.entries {
					return nil
				}
				for i := start; i < min(start+run, t.entries); i++ {
					path := t.path(top, i)
					if err := visit(path, i < t.dirs()); err != nil {
						return fmt.Errorf("%s: %w", path, err)
					}
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// create makes the entries. They are in no known state until set is called.
func (t tree) create(ctx context.Context, root string) error {
	for i := range t.dirs() {
		if err := os.Mkdir(t.path(t.in(root), i), 0o755); err != nil {
			return fmt.Errorf("creating a tree: %w", err)
		}
	}
	return t.each(ctx, root, t.dirs(), func(path string, _ bool) error { return unix.Mknod(path, unix.S_IFREG|0o644, 0) })
}

// set puts every entry in a state. A wrong top is root's, as a new volume's is.
func (t tree) set(ctx context.Context, root string, s state) error {
	err := t.each(ctx, root, 0, func(path string, dir bool) error {
		return errors.Join(unix.Chown(path, owner, int(s.gid)), unix.Chmod(path, s.mode(dir)))
	})
	if err == nil && s == allWrong() {
		err = os.Chown(t.in(root), 0, 0)
	}
	return err
}

// verify fails unless every entry is right.
func (t tree) verify(ctx context.Context, root string) error {
	want := allRight()
	return t.each(ctx, root, 0, func(path string, dir bool) error {
		var st unix.Stat_t
		if err := unix.Lstat(path, &st); err != nil {
			return err
		}
		if mode := st.Mode & 0o7777; st.Gid != want.gid || mode != want.mode(dir) {
			return fmt.Errorf("was left %04o with group %d, want %04o with group %d", mode, st.Gid, want.mode(dir), want.gid)
		}
		return nil
	})
}
