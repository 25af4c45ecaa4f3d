package perms

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// aimedRecord is a record that would change every entry inside the volume, and
// every entry outside that an inside name can be made to lead to. The inode
// numbers fit both, so only the way in which names are opened keeps undo inside.
func aimedRecord(t *testing.T, tree *Tree) Record {
	t.Helper()
	volume, err := tree.top.Path()
	must(t, err)
	var changes []Change
	aim := func(path string, at pinned) {
		c := Change{Path: path, Inode: at.was.Number, Type: at.was.Kind, Born: at.was.Born, Before: at.was.Attrs, After: at.was.Attrs}
		c.Before.UID, c.Before.GID = 7, 7
		if c.Type != os.ModeSymlink {
			c.Before.Mode &^= 0o007
		}
		changes = append(changes, c)
	}
	outside := pinAll(t, filepath.Join(volume, "../outside"))
	for _, p := range pinAll(t, volume) {
		aim(p.path, p)
		for _, twin := range outside {
			if twin.path != "." && (p.path == twin.path || p.path == "in/"+twin.path) {
				aim(p.path, twin)
			}
			if twin.path == "dir/file" && p.path == "dir" {
				aim(twin.path, twin)
			}
		}
	}
	return recordOf(changes)
}

func TestNoRaceLeadsAnUndoOutside(t *testing.T) {
	runRaces(t, func(t *testing.T, tree *Tree) func(int) {
		record := aimedRecord(t, tree)
		return func(round int) {
			if r, err := tree.Undo(t.Context(), []Record{record}, UndoOptions{}); err != nil || r.Failed > 0 || r.Restored == 0 {
				t.Errorf("round %d: %+v, %v", round, r, err)
			}
		}
	})
}

func TestNoRecordLeadsAnUndoOutside(t *testing.T) {
	onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
		a := newArena(t)
		must(t, os.Symlink(a.outside, filepath.Join(a.volume, "link")))
		build(t, a.volume, "mount/ 0755 0:0")
		tree, file := openTreeAt(t, a.volume), filepath.Join(a.outside, "dir/file")
		tree.top = tree.top.WithKernel(k)
		changes := aimedRecord(t, tree).Top
		mountAt(t, filepath.Join(a.volume, "mount"), a.outside, "", unix.MS_BIND, "")
		for _, path := range []string{"../outside/dir/file", file, "link/dir/file", "mount/dir/file"} {
			changes = append(changes, Change{Path: path, Inode: inodeNumber(t, file), Before: Attrs{GID: 7, Mode: 0o644}, After: Attrs{Mode: 0o644}})
		}
		result, err := tree.Undo(t.Context(), []Record{recordOf(changes)}, UndoOptions{})
		if err != nil || result.Failed != 2 || result.LeftBy[UndoReplaced] != 2 {
			t.Errorf("got %+v, %v", result, err)
		}
		expect(t, a.outside, "dir/file 0644 0:0")
	})
}
