package perms

import (
	"cmp"
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/undo"
)

// ErrOtherTree means that none of the passes to undo was made over this tree. A pass
// that did not change its top, and whose entries are all deleted, looks the same.
var ErrOtherTree = undo.ErrOtherTree

// Undo takes back passes, which are given oldest first. It restores each entry
// that is still the same inode under the same name, and still as a pass left
// it. It is as contained as Fix, and can be stopped and run again at any point.
// One call for each pass, newest first, does the same, if none follows a failure.
//
// If directories are missing, it lists the tree's directories to find those that were
// renamed, and goes on in them. A search that cannot be finished counts as a failure.
//
// The top loses setgid and its new owner first and is restored last, so that it never looks
// finished over a tree that is half undone. A directory that was finished for
// another group gets its setgid back after its contents, and not if one of them failed.
//
// The UndoResult is filled in whatever the error, which is nil even if some
// entries failed.
func (t *Tree) Undo(ctx context.Context, passes []Record, opts UndoOptions) (UndoResult, error) {
	return t.undo(ctx, passes, opts, fd.Handle.MayBeNFS4)
}

func (t *Tree) undo(ctx context.Context, passes []Record, opts UndoOptions, isNFS4 func(fd.Handle) (bool, error)) (UndoResult, error) {
	opts.Progress = cmp.Or(opts.Progress, new(Progress))
	tally := &undoTally{opts: opts, result: UndoResult{LeftBy: map[UndoCause]int64{}, Examples: map[UndoCause][]string{}}}
	if err := ctx.Err(); err != nil {
		return tally.result, err
	}
	acting := t.actingAs(opts.ActAsOwner)
	acting.CountIn(opts.Progress)
	mapsIDs, err := acting.mapsIDs(isNFS4)
	if err != nil {
		return tally.result, fd.TopError(err)
	}
	err = undo.Run(ctx, acting.top, passes, undo.Options{
		DryRun:          opts.DryRun,
		Within:          opts.Within,
		MapsIDs:         mapsIDs,
		Begin:           tally.begin,
		Expect:          tally.expect,
		Done:            tally.done,
		AlreadyRestored: tally.alreadyRestored,
		Failed:          tally.failed,
	})
	return tally.result, err
}

// mapsIDs reports whether an owner or group that is [Unmapped] may stand for any ID. That
// is so on NFSv4, unless the server squashes root to the top's owner, whose ID is then real.
func (t *Tree) mapsIDs(isNFS4 func(fd.Handle) (bool, error)) (bool, error) {
	if nfs4, err := isNFS4(t.top); err != nil || !nfs4 {
		return false, err
	}
	_, export, err := t.statWithExport()
	return export != ExportRootIsOwner, err
}
