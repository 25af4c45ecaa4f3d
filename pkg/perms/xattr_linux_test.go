package perms

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestDefaultACLOverridesTheUmask(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 0750 0:0", "open/ 0777 7:0", "closed/ 0750 7:100")
	r := mustFix(t, root, Target{Group: team, ACL: true}, Options{})
	if r.After.DefaultACL != ACLPresent || r.ACLUnsupported {
		t.Errorf("the top is %+v", r.After)
	}

	defer unix.Umask(unix.Umask(0o022))
	for _, name := range []string{"new", "open/new", "closed/new"} {
		must(t, os.WriteFile(filepath.Join(root, name), nil, 0o666))
	}
	must(t, os.Mkdir(filepath.Join(root, "open/sub"), 0o777))
	expect(t, root, "new 0660 0:100", "open/new 0664 0:100", "closed/new 0660 0:100", "open/sub 2775 0:100")

	before := ctimes(t, root)
	if r := mustFix(t, root, Target{Group: team, ACL: true}, Options{}); r.Counts != (Counts{AlreadyRight: 7}) {
		t.Errorf("a second pass counts %+v", r.Counts)
	}
	expectSame(t, "ctime after a second pass", ctimes(t, root), before)
}

func TestSomeoneElsesDefaultACLIsKept(t *testing.T) {
	root := newVolume(t)
	build(t, root, "e/ 0755 7:0")
	withXattr(fd.XattrDefaultACL, namedACL())(t, root)
	must(t, unix.Setxattr(root, fd.XattrDefaultACL, namedACL(), 0))
	before := snapshot(t, root)

	mustFix(t, root, Target{Group: team, ACL: true}, Options{})
	expect(t, root, "e 2775 7:100")
	for path, now := range snapshot(t, root) {
		if now.defaultACL != before[path].defaultACL {
			t.Errorf("the default ACL of %q was replaced", path)
		}
	}
}

func TestOnAFinishedTopTheACLComesLast(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2770 0:100", "a/ 2770 7:100")
	r := mustFix(t, root, Target{Group: team, ACL: true}, Options{BeforeChange: func(batch []Change) error {
		if now := stateOf(t, root); now.Mode != 0o2770 || now.defaultACL != "" || !batch[0].AddedACL {
			t.Errorf("before %+v, the top is %v with the ACL %q", batch, now, now.defaultACL)
		}
		return nil
	}})
	if r.Changed != 2 || stateOf(t, root).defaultACL == "" || stateOf(t, filepath.Join(root, "a")).defaultACL == "" {
		t.Errorf("counts are %+v, and the tree %v", r.Counts, snapshot(t, root))
	}
}

func TestStorageWithoutACLsIsFinishedWithoutThem(t *testing.T) {
	for name, faults := range map[string]faultfs.Faults{
		"told on reading": {NoACLs: true},
		"told on writing": failing(unix.EOPNOTSUPP, "", faultfs.Setxattr),
	} {
		t.Run(name, func(t *testing.T) {
			fs, target := faultfs.New(t), Target{Group: team, ACL: true}
			build(t, fs.Backing, "a/ 0755 7:0")
			must(t, fs.Set(faults))
			r := mustFix(t, fs.Dir, target, Options{})
			expect(t, fs.Backing, "./ 2775 0:100", "a 2775 7:100")
			if !r.ACLUnsupported || r.Failed != 0 || r.After.Finished(target) != faults.NoACLs {
				t.Errorf("the result is %+v", r)
			}
			if top, err := openTreeAt(t, fs.Dir).Look(t.Context(), target); err != nil || top != r.After {
				t.Errorf("the next look gives %+v, %v", top, err)
			}
		})
	}
}

// Without client_acl_type, ceph-fuse lists a POSIX ACL and gives EOPNOTSUPP for its value.
func TestAnACLThatIsListedAndCannotBeReadCountsAsOne(t *testing.T) {
	onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
		fs := faultfs.New(t)
		build(t, fs.Backing, "e 0755 7:0", "dir/ 0755 7:0", "dir/f 0644 7:0", "plain 0644 7:0")
		for _, name := range []string{"e", "dir"} {
			must(t, unix.Setxattr(filepath.Join(fs.Backing, name), fd.XattrAccessACL, namedACL(), 0))
		}
		must(t, fs.Set(faultfs.Faults{NoACLs: true}))
		tree := openTreeAt(t, fs.Dir)
		tree.top = tree.top.WithKernel(k)
		r, err := tree.Fix(t.Context(), Target{Group: team, Pinned: true}, Options{})
		if err != nil || r.LeftBy[CauseACL] != 2 {
			t.Errorf("left %v, with error %v", r.Examples, err)
		}
		expect(t, fs.Backing, "e 0755 7:0", "dir/ 0755 7:0", "dir/f 0644 7:0", "plain 0664 7:100")
	})
}
