package perms

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// repairAll repairs each name that it can find, as if each had had an event. Names may vanish meanwhile.
func repairAll(ctx context.Context, d *Directory) {
	defer d.Close()
	_ = d.List(func(name string, _ bool) bool {
		_, _ = d.Repair(ctx, name)
		if below, err := d.Enter(name); err == nil {
			repairAll(ctx, below)
		}
		return true
	})
}

func mustRepair(t *testing.T, tree *Tree, target Target, opts Options) {
	t.Helper()
	top, err := tree.Enter(t.Context(), target, opts)
	must(t, err)
	repairAll(t.Context(), top)
}

func TestNoRaceLeadsARepairOutside(t *testing.T) {
	t.Parallel()
	const rounds = 300
	for _, at := range attacks() {
		t.Run(at.name, func(t *testing.T) {
			onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
				escaped := contest(t, at, func(a arena) func(int) {
					tree := openTreeAt(t, a.volume)
					tree.top = tree.top.WithKernel(k)
					must(t, errors.Join(tree.top.Chgrp(team), tree.top.Chmod(0o2775)))
					return func(round int) { mustRepair(t, tree, Target{Group: team, Rule: Rule(round & 1)}, Options{}) }
				}, func(round int) bool { return round < rounds })
				if escaped != "" {
					t.Errorf("%q was changed, outside the volume", escaped)
				}
			})
		})
	}
}

func TestAMoveAfterARepairIsDecidedChangesNothingOutside(t *testing.T) {
	for _, at := range attacks() {
		t.Run(at.name, func(t *testing.T) {
			for moveAt, changes := 1, 1; changes >= moveAt; moveAt++ {
				a := newArena(t)
				move, outside := at.lay(t, a), pinAll(t, a.outside)
				build(t, a.volume, "./ 2775 0:100")
				changes = 0
				mustRepair(t, openTreeAt(t, a.volume), Target{Group: team}, Options{BeforeChange: func([]Change) error {
					if changes++; changes == moveAt {
						must(t, move())
					}
					return nil
				}})
				for _, p := range outside {
					if p.changed() {
						t.Errorf("after a move at change %d, %q was changed, outside the volume", moveAt, p.path)
					}
				}
				if changes == 0 {
					t.Fatal("nothing was repaired")
				}
				if moveAt == changes {
					break
				}
			}
		})
	}
}

func TestRepairsOfEveryNameEndLikeAPass(t *testing.T) {
	entries := []string{
		"./ 2775 0:100", "f 0644 1000:1000", "key 0600 0:0", "link@ 0777 0:0", "dev% 0644 0:0", "suid 4755 0:0",
		"d/ 0755 0:0", "d/f 0640 0:0", "d/theirs 0640 1000:33", "d/.ssh/ 0755 0:0", "d/.ssh/config 0644 0:0",
		"other/ 2770 0:200", "other/f 0644 0:200", "closed/ 0700 0:0", "closed/f 0644 0:0",
		"pg/ 2775 999:100", "pg/PG_VERSION 0644 999:999", "pg/f 0644 0:0", ".snapshot/ 0755 0:0", ".snapshot/f 0644 0:0",
	}
	for name, target := range map[string]Target{
		"Safe":    {Group: team, Exclude: DefaultExclude()},
		"pinned":  {Group: team, Pinned: true},
		"Kubelet": {Group: team, Rule: Kubelet},
	} {
		t.Run(name, func(t *testing.T) {
			passed, repaired := newVolume(t), newVolume(t)
			build(t, passed, entries...)
			build(t, repaired, entries...)
			mustFix(t, passed, target, Options{})
			tree := openTreeAt(t, repaired)
			mustRepair(t, tree, target, Options{})
			expectSame(t, "after repairs", snapshot(t, repaired), snapshot(t, passed))
			if open := descriptorsUnder(t, repaired); open != 1 {
				t.Errorf("%d descriptors are open, want the tree's alone", open)
			}
		})
	}
}

func TestARepairTakesNoPathAndNoUnfinishedTop(t *testing.T) {
	root := newVolume(t)
	build(t, root, "top/ 0775 0:100", "top/d/ 0700 0:0", "top/d/f 0644 0:0", "top/link@ 0777 0:100")
	tree := openTreeAt(t, root+"/top")
	if _, err := tree.Enter(t.Context(), Target{Group: team}, Options{}); !errors.Is(err, ErrTopChanged) {
		t.Errorf("an unfinished top gives %v", err)
	}
	build(t, root, "top/ 2775 0:100")
	top, err := tree.Enter(t.Context(), Target{Group: team}, Options{})
	must(t, err)
	for _, name := range []string{"..", "d/f", ".", ""} {
		if _, err := top.Repair(t.Context(), name); err == nil {
			t.Errorf("%q is taken for a name", name)
		}
	}
	for name, want := range map[string]error{"d": ErrLeft, "link": unix.ENOTDIR, "none": unix.ENOENT} {
		if _, err := top.Enter(name); !errors.Is(err, want) {
			t.Errorf("entering %s gives %v, want %v", name, err, want)
		}
	}
	expect(t, root, "./ 0755 0:0", "top/d/f 0644 0:0")
}
