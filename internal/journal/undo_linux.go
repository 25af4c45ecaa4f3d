package journal

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Open checks every byte of the given files, which are ordered by age. The caller closes the Journal.
func Open(ctx context.Context, paths ...string) (*Journal, error) {
	j := &Journal{}
	for _, path := range paths {
		file, err := openTrusted(path, os.O_RDONLY, syscall.LOCK_SH)
		if err != nil {
			j.Close()
			return nil, err
		}
		j.files = append(j.files, file)
		passes, _, err := scan(ctx, file)
		if err != nil {
			j.Close()
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		j.add(passes)
	}
	return j, nil
}

// UndoFile takes back the passes over tree that the file records, newest
// first. It never writes to the file.
func UndoFile(ctx context.Context, path string, tree *perms.Tree, opts perms.UndoOptions) (result UndoResult, err error) {
	j, err := Open(ctx, path)
	if err != nil {
		return result, err
	}
	defer j.Close()
	top, err := tree.Stat(ctx)
	if err != nil {
		return result, err
	}
	if j.EndsBeforeItsPass(top) {
		result.Incomplete = CutOff
	}
	result.Unended = j.Unended()
	result.UndoResult, err = tree.Undo(ctx, j.Records, opts)
	return result, err
}
