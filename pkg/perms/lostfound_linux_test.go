package perms

import (
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestOnlyAnUnusedLostAndFoundBecomesReadable(t *testing.T) {
	target := Target{Group: team, Exclude: DefaultExclude()}
	for name, fix := range map[string]func(*Tree) (Result, error){
		"FixEmpty": func(tree *Tree) (Result, error) { return tree.FixEmpty(t.Context(), target) },
		"Fix":      func(tree *Tree) (Result, error) { return tree.Fix(t.Context(), target, Options{}) },
	} {
		t.Run(name, func(t *testing.T) {
			root := newVolume(t)
			build(t, root, "lost+found/ 0700 0:0")
			for _, changed := range []int64{2, 0} {
				if r, err := fix(openTreeAt(t, root)); err != nil || r.Changed != changed {
					t.Errorf("counts are %+v, with error %v", r.Counts, err)
				}
				expect(t, root, "lost+found/ 0750 0:100")
			}
			if granted := kernelGrants(t, root, user(1000, team))[0][lostAndFound]; granted != unix.R_OK|unix.X_OK {
				t.Errorf("a member is granted %v", granted)
			}

			for _, left := range []string{
				"lost+found/ 0700 0:0, lost+found/#12 0644 7:7", "lost+found/ 0700 0:0, lost+found/.snapshot/ 0755 0:0",
				"lost+found/ 0700 7:7", "lost+found/ 0750 0:33", "lost+found 0600 0:0", "lost+found@ 0777 0:0",
			} {
				root := newVolume(t)
				build(t, root, lines(left)...)
				_, err := fix(openTreeAt(t, root))
				must(t, err)
				expect(t, root, append(lines(left), "./ 2775 0:100")...)
			}
		})
	}
}

func TestALostAndFoundMovesWithAPinUnlessItIsExcluded(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2770 0:200", "lost+found/ 0750 0:200")
	pinned := Target{Group: team, Pinned: true, Exclude: DefaultExclude(), ExcludeData: []string{"lost*"}}
	mustFix(t, root, pinned, Options{})
	expect(t, root, "lost+found/ 0750 0:200")
	pinned.ExcludeData = nil
	mustFix(t, root, pinned, Options{})
	expect(t, root, "lost+found/ 0750 0:100")
}

func TestALostAndFoundBelowTheTopOrWithAnACLIsLeft(t *testing.T) {
	root := newVolume(t)
	build(t, root, "lost+found/ 0700 0:0", "a/ 0755 0:0", "a/lost+found/ 0700 0:0")
	must(t, unix.Setxattr(filepath.Join(root, lostAndFound), fd.XattrAccessACL, namedACL(), 0))
	build(t, root, "lost+found/ 0700 0:0")
	mustFix(t, root, Target{Group: team, Exclude: DefaultExclude()}, Options{})
	expect(t, root, "lost+found/ 0700 0:0", "a/lost+found/ 0700 0:0")
}

func TestALostAndFoundIsForetoldAndUndone(t *testing.T) {
	root, target := newVolume(t), Target{Group: team, Exclude: DefaultExclude()}
	build(t, root, "lost+found/ 0700 0:0", "f 0644 0:0")
	was, listed := snapshot(t, root), false
	opts := before(lostAndFound, func() { listed = true })
	opts.DryRun = true
	if r := mustFix(t, root, target, opts); !listed || r.Counts != (Counts{Changed: 3}) {
		t.Errorf("the dry run lists it: %t, and counts %+v", listed, r.Counts)
	}
	expectSame(t, "after a dry run", snapshot(t, root), was)

	pass := mustRecord(t, root, target)
	expect(t, root, "lost+found/ 0750 0:100")
	expectUndoLeft(t, mustUndo(t, root, pass), map[UndoCause]int64{})
	expectSame(t, "undone", snapshot(t, root), was)
}

func TestALostAndFoundThatRefusesFailsNoPass(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "lost+found/ 0700 0:0")
	must(t, fs.Set(failing(unix.EPERM, lostAndFound, faultfs.Chown)))
	if r := mustFix(t, fs.Dir, Target{Group: team, Exclude: DefaultExclude()}, Options{}); r.Counts != (Counts{Changed: 1, Left: 1}) {
		t.Errorf("counts are %+v", r.Counts)
	}
	expect(t, fs.Backing, "./ 2775 0:100", "lost+found/ 0700 0:0")
}
