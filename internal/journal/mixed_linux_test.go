package journal

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// appendVersion1 writes a record for a file or a directory as version 1 has it.
func appendVersion1(out []byte, c perms.Change, lastInode uint64) []byte {
	flags := byte(hasOwners | hasModes)
	if c.Type == fs.ModeDir {
		flags |= 1
	}
	if c.AddedACL {
		flags |= changesACL
	}
	out = append(append(append(out, flags, 0), c.Path...), 0)
	out = binary.AppendVarint(out, int64(c.Inode-lastInode))
	return appendNumbers(appendNumbers(out, c.Before.UID, c.Before.GID, c.After.GID), c.Before.Mode, c.After.Mode)
}

func TestJournalsOfBothVersionsAreUndoneTogether(t *testing.T) {
	root, tree := newVolume(t)
	must(t, os.Mkdir(filepath.Join(root, "dir"), 0o755))
	must(t, os.WriteFile(filepath.Join(root, "dir/file"), nil, 0o644))
	must(t, os.WriteFile(filepath.Join(root, "key"), nil, 0o600))
	original := picture(t, root, false)

	var records []byte
	var lastInode uint64
	_, err := tree.Fix(t.Context(), perms.Target{Group: 100, ACL: true}, perms.Options{BeforeChange: func(batch []perms.Change) error {
		for _, c := range batch {
			records, lastInode = appendVersion1(records, c, lastInode), c.Inode
		}
		return nil
	}})
	must(t, err)
	old := framedAfter(frameBegin1, records)
	old[len(magic)] = byte(version1)
	store := newStore(t, 1<<20)
	must(t, os.WriteFile(store.path("old.1.journal"), old, 0o600))

	store, shared := reopen(t, store), picture(t, root, false)
	fixInto(t, store, tree, perms.Target{Group: 100, Owner: &perms.Owner{UID: 1000}, RemoveACL: true}, 0)
	if slices.Equal(picture(t, root, false), shared) {
		t.Fatal("the second pass changed nothing")
	}
	result, err := undoAll(t.Context(), t, store, tree, perms.UndoOptions{})
	if err != nil || result.Passes != 2 || result.Left+result.Failed != 0 {
		t.Fatalf("got %+v, %v", result, err)
	}
	wantPicture(t, "after undo", picture(t, root, false), original)
}
