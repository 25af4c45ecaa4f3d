package perms

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// alice is the user that the tests give entries to.
const alice = 2000

func rootsToAlice() Target { return Target{Group: team, Owner: &Owner{UID: alice}} }
func allToAlice() Target   { return Target{Group: team, Owner: &Owner{UID: alice, All: true}} }

func with(t Target, change func(*Target)) Target {
	change(&t)
	return t
}

func keepingGroup(t *Target) { t.KeepGroup = true }
func asKubelet(t *Target)    { t.Rule = Kubelet }

func TestWhatAnOwnerIsGiven(t *testing.T) {
	for name, c := range map[string]struct {
		target     Target
		tree, want string
	}{
		"root's entries, and not another user's": {
			rootsToAlice(), "d/ 0755 0:0, d/f 0644 0:0, d/l@ 0777 0:0, bobs/ 0755 7:0, bobs/f 0644 7:0, bobs/restored 0644 0:0",
			"./ 2775 2000:100, d/ 2775 2000:100, d/f 0664 2000:100, d/l@ 0777 2000:100, bobs/ 2775 7:100, bobs/f 0664 7:100, bobs/restored 0664 2000:100",
		},
		"private entries keep mode and group": {
			rootsToAlice(), "key 0600 0:0, p/ 0700 0:0, p/in/ 0755 0:0, p/in/f 0644 0:7, p/bobs 0644 7:7, .ssh/ 0755 0:0, .ssh/config 0644 0:0",
			"key 0600 2000:0, p/ 0700 2000:0, p/in/ 0755 2000:0, p/in/f 0644 2000:7, p/bobs 0644 7:7, .ssh/ 0755 2000:0, .ssh/config 0644 2000:0",
		},
		"root's leftovers in the user's own private directory": {
			rootsToAlice(), "p/ 0700 2000:0, p/f 0644 0:0", "p/ 0700 2000:0, p/f 0644 2000:0",
		},
		"nothing in another user's private directory": {
			rootsToAlice(), "p/ 0700 7:7, p/f 0600 0:0, home/ 2775 7:100, home/.ssh/ 0700 0:0, home/f 0644 0:0",
			"p/f 0600 0:0, home/.ssh/ 0700 0:0, home/f 0644 0:0",
		},
		"nor when it is entered for its ACLs": {
			with(rootsToAlice(), func(t *Target) { t.RemoveACL = true }), "p/ 0700 7:7, p/f 0600 0:0", "p/f 0600 0:0",
		},
		"nothing in another user's private top": {
			with(rootsToAlice(), keepingGroup), "./ 0700 7:7, f 0600 0:0", "./ 0700 7:7, f 0600 0:0",
		},
		"not another user's top": {
			rootsToAlice(), "./ 0755 7:0, f 0644 0:0", "./ 2775 7:100, f 0664 2000:100",
		},
		"another group keeps its access, and its setgid directories": {
			rootsToAlice(), "settings.php 0640 0:33, www/ 0750 0:33, www/f 0644 0:0, theirs/ 2770 0:200, theirs/f 0660 0:200",
			"settings.php 0640 2000:33, www/ 0750 2000:33, www/f 0644 2000:0, theirs/ 2770 0:200, theirs/f 0660 0:200",
		},
		"a numeric owner takes all": {
			allToAlice(), "./ 0755 7:0, f 0644 7:0, p/ 0700 8:8, p/f 0644 9:9, theirs/ 2770 0:200, theirs/f 0660 7:200",
			"./ 2775 2000:100, f 0664 2000:100, p/ 0700 2000:8, p/f 0644 2000:9, theirs/ 2770 2000:200, theirs/f 0660 2000:200",
		},
		"with no group to give": {
			with(rootsToAlice(), keepingGroup), "./ 0755 0:5, d/ 2750 0:5, d/f 0640 0:7, bobs 0644 7:7",
			"./ 0755 2000:5, d/ 2750 2000:5, d/f 0640 2000:7, bobs 0644 7:7",
		},
		"the rule Kubelet opens what is private": {
			with(rootsToAlice(), asKubelet), "key 0600 0:0, su 4755 0:0", "key 0660 2000:100, su 4775 0:100",
		},
		"a restored database at the top": {
			rootsToAlice(), "./ 0700 0:0, PG_VERSION 0600 0:0, base/ 0700 0:0, base/1 0600 0:0, postgresql.conf 0644 0:0",
			"./ 0700 2000:0, PG_VERSION 0600 2000:0, base/1 0600 2000:0, postgresql.conf 0644 2000:0",
		},
		"a restored database below it": {
			rootsToAlice(), "pg/ 0750 0:0, pg/PG_VERSION 0640 0:0", "./ 2775 2000:100, pg/ 0750 2000:0, pg/PG_VERSION 0640 2000:0",
		},
		"a restored home, which sshd wants closed to the group": {
			rootsToAlice(), "./ 0755 0:0, .ssh/ 0700 0:0, .ssh/authorized_keys 0644 0:0, notes 0644 0:0",
			"./ 0755 2000:0, .ssh/ 0700 2000:0, .ssh/authorized_keys 0644 2000:0, notes 0644 2000:0",
		},
		"root's closed top stays closed": {
			rootsToAlice(), "./ 0700 0:0, f 0644 0:0", "./ 0700 2000:0, f 0644 2000:0",
		},
		"unless the group is pinned": {
			with(rootsToAlice(), func(t *Target) { t.Pinned = true }), "./ 0700 0:0, f 0644 0:0", "./ 2770 2000:100, f 0664 2000:100",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := newVolume(t)
			build(t, root, lines(c.tree)...)
			was := snapshot(t, root)
			pass := mustRecord(t, root, c.target)
			expect(t, root, lines(c.want)...)
			if r := mustFix(t, root, c.target, Options{}); r.Changed != 0 || !r.Before.Finished(c.target) {
				t.Errorf("a second pass finds %v, and counts %+v", r.Before, r.Counts)
			}
			expectUndoLeft(t, mustUndo(t, root, pass), map[UndoCause]int64{})
			expectSame(t, "undone", snapshot(t, root), was)
		})
	}
}

func TestNoOwnerIsGivenWhatAChownCouldHarm(t *testing.T) {
	for _, target := range []Target{allToAlice(), with(allToAlice(), asKubelet), with(with(allToAlice(), asKubelet), keepingGroup)} {
		volume := newVolume(t)
		build(t, volume, "sub/ 0755 0:0", "sub/p/ 0700 0:0", "outside 0600 0:0")
		target.SubPath = true
		var harmed []string
		for _, dir := range []string{"sub/", "sub/p/"} {
			build(t, volume, dir+"setuid 4700 0:100", dir+"setgid 2755 0:100", dir+"device% 0600 0:100", dir+"ping 0700 0:7", dir+"plain 0600 0:100")
			must(t, errors.Join(
				unix.Setxattr(filepath.Join(volume, dir, "ping"), fd.XattrCapabilities, netRawCapability(), 0),
				os.Link(filepath.Join(volume, "outside"), filepath.Join(volume, dir, "link")),
			))
			harmed = append(harmed, dir+"setuid", dir+"setgid", dir+"device", dir+"ping", dir+"link")
		}
		for range 2 { // The first must not make a file look harmless to the second.
			mustFix(t, filepath.Join(volume, "sub"), target, Options{})
		}
		for path, now := range snapshot(t, volume) {
			if keeps := slices.Contains(harmed, path) || path == "." || path == "outside"; (now.UID == 0) != keeps {
				t.Errorf("under %s, %q is %v", target.Rule, path, now)
			}
		}
	}
}

func TestAUserMayCloseTheirHome(t *testing.T) {
	for _, closed := range []string{"./ 0700 2000:100", "./ 2700 2000:100", "./ 0750 2000:100", "./ 2755 2000:100", "./ 0700 2000:7"} {
		for _, target := range []Target{rootsToAlice(), with(allToAlice(), asKubelet), with(rootsToAlice(), func(t *Target) { t.ACL, t.Pinned = true, true })} {
			root := newVolume(t)
			tree := openTreeAt(t, root)
			_, err := tree.FixEmpty(t.Context(), target)
			must(t, err)
			expect(t, root, "./ 2775 2000:100")

			build(t, root, closed)
			for name, pass := range map[string]func() (Result, error){
				"FixEmpty":   func() (Result, error) { return tree.FixEmpty(t.Context(), target) },
				"Fix":        func() (Result, error) { return tree.Fix(t.Context(), target, Options{}) },
				"RestoreTop": func() (Result, error) { return tree.RestoreTop(t.Context(), target, Options{}) },
				"OpenTop":    func() (Result, error) { return tree.OpenTop(t.Context(), target) },
			} {
				if r, err := pass(); err != nil || !r.Before.Finished(target) {
					t.Errorf("%s finds %v unfinished, or gives %v", name, r.Before, err)
				}
				expect(t, root, closed)
			}

			build(t, root, "restored 0600 0:0")
			mustFix(t, root, target, Options{})
			expect(t, root, closed)
			if got := stateOf(t, filepath.Join(root, "restored")); got.UID != alice {
				t.Errorf("in %s, a rescan leaves %v", closed, got)
			}
		}
	}
}

func TestATopAloneIsGivenItsOwner(t *testing.T) {
	for _, c := range []struct {
		target   Target
		from, to string
		restore  bool
	}{
		{rootsToAlice(), "./ 0700 0:0", "./ 2770 2000:100", false},
		{rootsToAlice(), "./ 0755 7:0", "./ 2775 7:100", false},
		{allToAlice(), "./ 0755 7:0", "./ 2775 2000:100", false},
		{with(rootsToAlice(), keepingGroup), "./ 0750 0:5", "./ 0750 2000:5", false},
		{rootsToAlice(), "./ 0755 0:100", "./ 2775 2000:100", true},
		{rootsToAlice(), "./ 0777 2000:100", "./ 2777 2000:100", true},
		{with(rootsToAlice(), keepingGroup), "./ 0750 0:5", "./ 0750 2000:5", true},
	} {
		root := newVolume(t)
		build(t, root, c.from)
		tree := openTreeAt(t, root)
		pass := func() (Result, error) { return tree.FixEmpty(t.Context(), c.target) }
		if c.restore {
			pass = func() (Result, error) { return tree.RestoreTop(t.Context(), c.target, Options{}) }
		}
		if r, err := pass(); err != nil || r.Changed != 1 || !r.After.Finished(c.target) {
			t.Errorf("%s becomes %v, with %+v and %v", c.from, r.After, r.Counts, err)
		}
		expect(t, root, c.to)
	}
}

// The storage fails from one change on, which leaves the tree as a kill would.
func TestNoDirectoryLooksFinishedForAnOwnerBeforeAllInItIs(t *testing.T) {
	for name, c := range map[string]struct {
		target Target
		tree   string
	}{
		"a first pass":           {rootsToAlice(), "./ 0755 0:0, d/ 0555 0:0, d/f 0644 0:0, p/ 0700 0:0, p/f 0600 0:0"},
		"finished for its group": {allToAlice(), "./ 2775 0:100, d/ 2775 7:100, d/f 0664 7:100"},
		"with no group":          {with(rootsToAlice(), keepingGroup), "./ 0755 0:0, d/ 0755 0:0, d/f 0644 0:0"},
		"a private top":          {rootsToAlice(), "./ 0700 0:0, PG_VERSION 0600 0:0"},
	} {
		t.Run(name, func(t *testing.T) {
			fs := faultfs.New(t)
			build(t, fs.Backing, lines(c.tree)...)
			was, tree := snapshot(t, fs.Backing), openTreeAt(t, fs.Dir)
			whole := mustRecord(t, fs.Dir, c.target)
			final, changes := snapshot(t, fs.Backing), statsOf(t, fs).Changes()
			mustUndo(t, fs.Dir, whole)

			for n := range changes {
				var killed Record
				must(t, fs.HoldAfter(n))
				wait := start(t, fs, func() (_ Result, err error) {
					killed, err = recordPass(t.Context(), tree, c.target)
					return Result{}, err
				})
				must(t, errors.Join(fs.Set(failing(unix.EIO, "", faultfs.Writes()...)), fs.Resume()))
				if _, err := wait(); !errors.Is(err, unix.EIO) {
					t.Fatalf("after %d changes: %v", n, err)
				}
				must(t, fs.Set(faultfs.Faults{}))
				now := snapshot(t, fs.Backing)
				for path, want := range final {
					for dir := path; now[path] != want && dir != "."; {
						if dir = filepath.Dir(dir); (Top{Attrs: now[dir].Attrs}).Finished(c.target) {
							t.Fatalf("after %d changes %q is %v, while %q is %v", n, dir, now[dir], path, now[path])
						}
					}
				}
				passes := []Record{killed}
				if n%2 == 0 {
					passes = append(passes, mustRecord(t, fs.Dir, c.target))
					expectSame(t, fmt.Sprint("finished after ", n), snapshot(t, fs.Backing), final)
				}
				expectUndoLeft(t, mustUndo(t, fs.Dir, passes...), map[UndoCause]int64{})
				expectSame(t, fmt.Sprint("undone after ", n), snapshot(t, fs.Backing), was)
			}
		})
	}
}

func TestATopThatIsGivenAwayDuringThePassIsNotTaken(t *testing.T) {
	root := newVolume(t)
	build(t, root, "f 0644 0:0")
	_, err := openTreeAt(t, root).Fix(t.Context(), rootsToAlice(), before("f", func() { must(t, os.Chown(root, 7, -1)) }))
	if got := stateOf(t, root); !errors.Is(err, ErrTopChanged) || got.UID != 7 {
		t.Errorf("the top is %v, with error %v", got, err)
	}
}

func TestAFaultDoesNotLeaveTheOwnersTopAsIfClosed(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 0755 2000:0", "f 0644 0:0")
	must(t, fs.Set(failing(unix.EIO, ".", faultfs.Chmod)))
	if _, err := openTreeAt(t, fs.Dir).Fix(t.Context(), rootsToAlice(), Options{}); !errors.Is(err, unix.EIO) {
		t.Errorf("got %v", err)
	}
	expect(t, fs.Backing, "./ 0755 2000:0")
}

func TestStorageThatIgnoresAnOwnerIsFoundOut(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2775 0:100")
	must(t, fs.Set(faultfs.Faults{IgnoreChown: true}))
	if _, err := openTreeAt(t, fs.Dir).FixEmpty(t.Context(), rootsToAlice()); !errors.Is(err, ErrIgnored) {
		t.Errorf("got %v", err)
	}
}

func TestAnOwnersPassResumes(t *testing.T) {
	root, target := newVolume(t), with(allToAlice(), keepingGroup)
	build(t, root, "d/ 0755 0:0")
	fill(t, filepath.Join(root, "d"), 400)
	var progress Progress
	stop := errors.New("stop")
	_, err := openTreeAt(t, root).Fix(t.Context(), target, Options{Workers: 1, Progress: &progress, BeforeChange: func([]Change) error {
		if progress.Counts().Changed > 200 {
			return stop
		}
		return nil
	}})
	if !errors.Is(err, stop) {
		t.Fatalf("got %v", err)
	}
	if r := mustFix(t, root, target, Options{Resume: progress.Checkpoint()}); r.Entries() > 300 {
		t.Errorf("it started again: %+v", r.Counts)
	}
	if r := mustFix(t, root, target, Options{}); r.Changed != 0 {
		t.Errorf("it left %d", r.Changed)
	}
}

func TestUndoTakesTheTopFromItsOwnerFirst(t *testing.T) {
	root, target := newVolume(t), with(rootsToAlice(), keepingGroup)
	build(t, root, "f 0644 0:0")
	pass := mustRecord(t, root, target)
	_, err := openTreeAt(t, root).Undo(t.Context(), []Record{pass}, UndoOptions{OnRestore: func(Change) { expect(t, root, "./ 0755 0:0") }})
	must(t, err)
}

func TestUndoOfAFileThatOnePassChangedUnderTwoNames(t *testing.T) {
	root := newVolume(t)
	build(t, root, "public 0664 2000:100", "private/ 0700 0:0")
	must(t, os.Link(filepath.Join(root, "public"), filepath.Join(root, "private/link")))
	number := inodeNumber(t, filepath.Join(root, "public"))
	result := mustUndo(t, root, recordOf([]Change{
		{Path: "private/link", Inode: number, Before: Attrs{UID: 0, GID: 0, Mode: 0o644}, After: Attrs{UID: alice, GID: 0, Mode: 0o644}},
		{Path: "public", Inode: number, Before: Attrs{UID: alice, GID: 0, Mode: 0o644}, After: Attrs{UID: alice, GID: team, Mode: 0o664}},
	}))
	expectUndoLeft(t, result, map[UndoCause]int64{})
	expect(t, root, "public 0644 0:0")
}

func TestUndoLeavesWhatTheNewOwnerChanged(t *testing.T) {
	root := newVolume(t)
	build(t, root, "script 0755 0:0", "given 0644 0:0")
	pass := mustRecord(t, root, rootsToAlice())
	build(t, root, "script 4775 2000:100", "given 0664 7:100")
	expectUndoLeft(t, mustUndo(t, root, pass), map[UndoCause]int64{UndoChanged: 2})
	expect(t, root, "script 4775 2000:100", "given 0664 7:100")
}

func TestUndoWritesNoOwnerThatItCannotKnow(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 0755 65534:0", "f 0644 65534:0", "g 0644 7:0")
	pass := mustRecord(t, root, allToAlice())
	result, err := openTreeAt(t, root).undo(t.Context(), []Record{pass}, UndoOptions{}, func(fd.Handle) (bool, error) { return true, nil })
	must(t, err)
	expectUndoLeft(t, result, map[UndoCause]int64{UndoUnmappedOwner: 2})
	expect(t, root, "./ 0755 2000:0", "f 0644 2000:0", "g 0644 7:0")
}
