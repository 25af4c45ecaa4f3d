package journal

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// fsIocShutdown is FS_IOC_SHUTDOWN of linux/fs.h, with which xfstests imitates a crash.
const fsIocShutdown = 0x8004587d

// newDiskThatLosesPower mounts a new ext4. losePower discards all that has not reached its disk, and mounts it again.
func newDiskThatLosesPower(t *testing.T) (dir string, losePower func(closeFiles func() error)) {
	t.Helper()
	testenv.NeedRoot(t)
	dir, image := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	run := func(program string, args ...string) {
		t.Helper()
		if out, err := exec.CommandContext(t.Context(), testenv.NeedProgram(t, program), args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
	}
	run("mkfs.ext4", "-q", image, "16M")
	run("mount", "-o", "loop", image, dir)
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir, func(closeFiles func() error) {
		t.Helper()
		root, err := os.Open(dir)
		must(t, err)
		must(t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), fsIocShutdown, unix.FS_SHUTDOWN_FLAGS_NOLOGFLUSH), root.Close()))
		wantError(t, closeFiles(), unix.EIO)
		must(t, unix.Unmount(dir, 0))
		run("mount", "-o", "loop", image, dir)
	}
}

func TestEveryBatchThatWasAppendedSurvivesALossOfPower(t *testing.T) {
	dir, losePower := newDiskThatLosesPower(t)
	batches := [][]perms.Change{noise(0), noise(1), noise(2)}
	appendAll := func(appendBatch func([]perms.Change) error) {
		for _, batch := range batches {
			must(t, appendBatch(batch))
		}
	}

	store, err := OpenStore(filepath.Join(dir, "journals"), 1<<20)
	must(t, err)
	writer := store.Begin("pass", 0)
	appendAll(writer.Append)
	losePower(writer.Close)
	wantChanges(t, contents(t, store.path("pass"+suffixPass)), changesOf(batches))

	path := filepath.Join(dir, "fix.journal")
	file, err := OpenFile(t.Context(), path)
	must(t, err)
	appendAll(file.Append)
	losePower(file.Close)
	wantChanges(t, contents(t, path), changesOf(batches))
}
