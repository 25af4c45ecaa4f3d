//go:build linux

package executor

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestARescanWhoseEntriesAreAllDeletedIsUndone(t *testing.T) {
	tree, err := perms.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	run := &Run{storage: &mounted{tree: tree}}
	defer run.storage.Close()
	restore := func(changes ...perms.Change) (perms.UndoResult, error) {
		encoded, encodeErr := journal.Encode(changes...)
		decoded, decodeErr := journal.Decode(t.Context(), encoded)
		if err := errors.Join(encodeErr, decodeErr); err != nil {
			t.Fatal(err)
		}
		return run.restore(t.Context(), decoded.Records, perms.UndoOptions{})
	}
	deleted := perms.Change{Path: "build.log", Inode: 1 << 40, Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: 100, Mode: 0o664}}
	anotherTop := perms.Change{Path: ".", Inode: 1 << 41, Type: fs.ModeDir, Before: perms.Attrs{Mode: 0o755}, After: perms.Attrs{GID: 100, Mode: 0o2775}}

	if result, err := restore(deleted); err != nil || result.LeftBy[perms.UndoGone] != 1 {
		t.Errorf("a rescan gives %+v and %v", result, err)
	}
	if _, err := restore(anotherTop, deleted); !errors.Is(err, perms.ErrOtherTree) {
		t.Errorf("a first pass over another directory gives %v", err)
	}
}
