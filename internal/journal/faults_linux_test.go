package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// newDisk mounts a small tmpfs, and returns a directory on it that is not there yet.
func newDisk(t *testing.T) (dir string, setReadOnly func(bool)) {
	t.Helper()
	testenv.NeedRoot(t)
	root := t.TempDir()
	must(t, unix.Mount("tmpfs", root, "tmpfs", 0, "nr_inodes=200"))
	t.Cleanup(func() { must(t, unix.Unmount(root, unix.MNT_DETACH)) })
	return filepath.Join(root, "journals"), func(readOnly bool) {
		flags := uintptr(unix.MS_REMOUNT)
		if readOnly {
			flags |= unix.MS_RDONLY
		}
		must(t, unix.Mount("", root, "", flags, ""))
	}
}

func useUpInodes(t *testing.T, dir string) (free func()) {
	t.Helper()
	litter := filepath.Join(filepath.Dir(dir), "litter")
	err := os.Mkdir(litter, 0o700)
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(litter, fmt.Sprint(i)), nil, 0o600)
	}
	wantError(t, err, unix.ENOSPC)
	return func() { must(t, os.RemoveAll(litter)) }
}

// newVolumeWithFile returns a volume, and a file of mode 0644 in it.
func newVolumeWithFile(t *testing.T) (string, *perms.Tree) {
	t.Helper()
	root, tree := newVolume(t)
	file := filepath.Join(root, "file")
	must(t, errors.Join(os.WriteFile(file, nil, 0o600), os.Chmod(file, 0o644)))
	return file, tree
}

func TestJournalPaddedWithZerosIsRefusedPastALimit(t *testing.T) {
	file, tree := newVolumeWithFile(t)
	store := newStore(t, 1<<20)
	must(t, record(t, store, "older", 1).Close())
	fixInto(t, store, tree, perms.Target{Group: 100}, 0)
	path := store.path("pass1.pass")
	size := int64(len(contents(t, path)))

	must(t, os.Truncate(path, size+maxZeros))
	_, err := UndoFile(t.Context(), path, tree, perms.UndoOptions{DryRun: true})
	must(t, err)

	must(t, os.Truncate(path, 20<<30))
	_, fromUndo := UndoFile(t.Context(), path, tree, perms.UndoOptions{})
	_, fromFix := OpenFile(t.Context(), path)
	for _, err := range []error{fromUndo, fromFix} {
		if want := fmt.Sprintf("at byte %d: zeros follow for more than the limit of 64 MiB", size); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	wantMode(t, file, 0o664)
	// It cannot stay in the store, and takes no other journal with it.
	wantNames(t, reopen(t, store), "older.pass")
}

func TestPassChangesNothingUntilItsJournalCanBeWritten(t *testing.T) {
	for _, cause := range []error{unix.EROFS, unix.ENOSPC} {
		dir, setReadOnly := newDisk(t)
		file, tree := newVolumeWithFile(t)
		original, mend := picture(t, filepath.Dir(file), true), func() { setReadOnly(false) }
		if errors.Is(cause, unix.EROFS) {
			setReadOnly(true)
		} else {
			mend = useUpInodes(t, dir)
		}
		store, err := OpenStore(dir, 1<<20)
		must(t, err)
		wantError(t, fixAs(t, store, "a", tree, perms.Target{Group: 100}, 0), ErrUnwritten, cause)
		wantPicture(t, "after the refusal", picture(t, filepath.Dir(file), true), original)

		mend()
		must(t, fixAs(t, store, "b", tree, perms.Target{Group: 100}, 0))
		wantMode(t, file, 0o664)
	}
}

func TestJournalsOnAReadOnlyDiskCanBeUndone(t *testing.T) {
	dir, setReadOnly := newDisk(t)
	file, tree := newVolumeWithFile(t)
	store, err := OpenStore(dir, 2*blockSize)
	must(t, err)
	fixInto(t, store, tree, perms.Target{Group: 100}, 0)
	fixInto(t, store, tree, perms.Target{Group: 200, Pinned: true}, 0)
	setReadOnly(true)
	store = reopen(t, store)
	// The store is full, so this pass tries to drop another's journal.
	wantError(t, tryPass(store, "other", 0, 1), ErrUnwritten, unix.EROFS)

	_, err = undoAll(t.Context(), t, store, tree, perms.UndoOptions{})
	must(t, err)
	wantMode(t, file, 0o644)
}
