// Package kubeletway applies an fsGroup to a tree as kubelet does. It is the
// oracle of the property tests, the control of the race tests and the baseline
// of the benchmark, so it keeps kubelet's weaknesses on purpose.
package kubeletway

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	fileBits = fs.FileMode(0o660)
	dirBits  = fs.FileMode(0o770) | fs.ModeSetgid
)

// Result counts what a walk met.
type Result struct {
	Entries int // visited, the root included
	Ignored int // chown and chmod calls that failed, which kubelet only logs
}

// Apply gives gid to root and all below it: by path, on one goroutine, children
// before their directory, with lstat, lchown and chmod on every entry, right or
// not. An entry that cannot be read ends the walk, even one that only vanished.
func Apply(ctx context.Context, root string, gid uint32) (Result, error) {
	var result Result
	err := result.visit(ctx, root, int(gid))
	return result, err
}

func (r *Result) visit(ctx context.Context, path string, gid int) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("walking %q: %w", path, err)
	}
	info, err := os.Lstat(path)
	if err != nil {
		return fmt.Errorf("reading an entry: %w", err)
	}
	bits := fileBits
	if info.IsDir() {
		bits = dirBits
		if err := r.visitChildren(ctx, path, gid); err != nil {
			return err
		}
	}
	r.Entries++
	if os.Lchown(path, -1, gid) != nil {
		r.Ignored++
	}
	// The mode from before the chown puts back the set-ID bits that it cleared.
	if info.Mode()&fs.ModeSymlink == 0 && os.Chmod(path, info.Mode()|bits) != nil {
		r.Ignored++
	}
	return nil
}

func (r *Result) visitChildren(ctx context.Context, path string, gid int) error {
	dir, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("opening a directory: %w", err)
	}
	names, err := dir.Readdirnames(-1)
	_ = dir.Close()
	if err != nil {
		return fmt.Errorf("listing a directory: %w", err)
	}
	for _, name := range names {
		if err := r.visit(ctx, filepath.Join(path, name), gid); err != nil {
			return err
		}
	}
	return nil
}
