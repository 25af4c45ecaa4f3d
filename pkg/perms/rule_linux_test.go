package perms

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// namedACL gives user 4242 everything, under a mask of r-x.
func namedACL() []byte {
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][3]uint32{{0x01, 7, 0}, {0x02, 7, 4242}, {0x04, 5, 0}, {0x10, 5, 0}, {0x20, 5, 0}} {
		acl = binary.LittleEndian.AppendUint32(acl, e[0]|e[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, e[2])
	}
	return acl
}

func netRawCapability() []byte {
	return append([]byte{1, 0, 0, 2, 0, 1 << (unix.CAP_NET_RAW - 8), 0, 0}, make([]byte, 12)...)
}

func withXattr(name string, value []byte) func(*testing.T, string) {
	return func(t *testing.T, root string) { must(t, unix.Setxattr(filepath.Join(root, "e"), name, value, 0)) }
}

// ruleCase is a tree, and the mode and group of its entries after each rule.
type ruleCase struct {
	name   string
	tree   []string
	then   func(t *testing.T, root string)
	target Target
	// With a cause, Safe leaves the whole tree as it was, and counts one entry.
	safe    []string
	cause   Cause
	kubelet []string
}

func lines(s string) []string { return strings.Split(s, ", ") }

func ruleCases() []ruleCase {
	link := func(t *testing.T, root string) {
		must(t, os.Mkdir(filepath.Join(root, "lost+found"), 0o700))
		must(t, os.Link(filepath.Join(root, "e"), filepath.Join(root, "lost+found/twin")))
	}
	crowded := func(t *testing.T, root string) {
		for i := range 20 {
			withXattr(fmt.Sprintf("trusted.%0100d", i), nil)(t, root)
		}
		withXattr(fd.XattrAccessACL, namedACL())(t, root)
	}
	linkInSnapshot := func(t *testing.T, root string) {
		must(t, os.Link(filepath.Join(root, "e"), filepath.Join(root, ".snapshots/home/twin")))
	}
	pinned, sparing33 := Target{Pinned: true}, Target{Pinned: true, SparedGroups: []uint32{33}}
	return []ruleCase{
		{name: "file", tree: lines("e 0644 1001:0"), safe: lines("e 0664 1001:100"), kubelet: lines("e 0664 1001:100")},
		{name: "read-only file", tree: lines("e 0444 7:0"), safe: lines("e 0444 7:100"), kubelet: lines("e 0664 7:100")},
		{name: "program", tree: lines("e 0744 7:0"), safe: lines("e 0764 7:100"), kubelet: lines("e 0764 7:100")},
		{name: "FIFO", tree: lines("e| 0644 7:7"), safe: lines("e 0664 7:100"), kubelet: lines("e 0664 7:100")},
		{name: "socket that anyone can connect to", tree: lines("e= 0777 7:5"), safe: lines("e 0777 7:100"), kubelet: lines("e 0777 7:100")},
		{name: "socket that only its owner can connect to", tree: lines("e= 0755 7:5"), cause: CauseClosed, kubelet: lines("e 0775 7:100")},
		{name: "symlink", tree: lines("e@ 0777 7:5"), safe: lines("e 0777 7:100"), kubelet: lines("e 0777 7:100")},
		{name: "directory", tree: lines("e/ 1755 7:5"), safe: lines("e 3775 7:100"), kubelet: lines("e 3775 7:100")},
		{name: "read-only directory", tree: lines("e/ 0555 7:5"), safe: lines("e 2555 7:100"), kubelet: lines("e 2775 7:100")},
		{name: "setgid directory of root", tree: lines("e/ 2755 7:0"), safe: lines("e 2775 7:100"), kubelet: lines("e 2775 7:100")},

		{name: "root's file", tree: lines("e 0600 0:0"), cause: CausePrivate, kubelet: lines("e 0660 0:100")},
		{name: "root's host keys", tree: lines("e/ 0700 0:0, e/key 0600 0:0"), cause: CausePrivate, kubelet: lines("e 2770 0:100, e/key 0660 0:100")},
		{name: "owner's file", tree: lines("e 0600 7:0"), cause: CausePrivate, kubelet: lines("e 0660 7:100")},
		{name: "owner's directory", tree: lines("e/ 0700 7:0, e/f 0644 7:0"), cause: CausePrivate, kubelet: lines("e 2770 7:100, e/f 0664 7:100")},
		{name: "root's .ssh", tree: lines(".ssh/ 0755 0:0, .ssh/id 0600 0:0"), cause: CausePrivate, kubelet: lines(".ssh/id 0660 0:100")},
		{name: ".gnupg", tree: lines(".gnupg/ 0755 7:0"), cause: CausePrivate, kubelet: lines(".gnupg 2775 7:100")},
		{
			name: "home", tree: lines("e/ 0755 7:7, e/notes 0644 7:7, e/.ssh/ 0700 7:7, e/.ssh/id 0600 7:7"),
			cause: CausePrivate, kubelet: lines("e 2775 7:100, e/.ssh/id 0660 7:100"),
		},
		{
			name: "home that looks right", tree: lines("e/ 2775 7:100, e/notes 0644 7:7, e/.ssh/ 0700 7:7"),
			cause: CausePrivate, kubelet: lines("e/notes 0664 7:100"),
		},
		{
			name: "large home that looks right", tree: lines("e/ 2775 7:100"), cause: CausePrivate, kubelet: lines("e/.ssh 2770 7:100"),
			then: func(t *testing.T, root string) { // Whichever way it is listed, .ssh is not in the first two chunks.
				for i := range 300 {
					build(t, root, fmt.Sprintf("e/%0250d 0644 7:7", i))
					if i == 150 {
						build(t, root, "e/.ssh/ 0700 7:7")
					}
				}
			},
		},
		{name: "PostgreSQL", tree: lines("e/ 0750 26:26, e/PG_VERSION 0640 26:26"), cause: CausePrivate, kubelet: lines("e 2770 26:100")},
		{
			name: "root's PG_VERSION", tree: lines("e/ 0755 0:0, e/PG_VERSION 0644 0:0"),
			safe: lines("e 2775 0:100, e/PG_VERSION 0664 0:100"), kubelet: lines("e 2775 0:100"),
		},
		{name: "home with .bashrc", tree: lines("e/ 0755 7:7, e/.bashrc 0644 7:7"), cause: CausePrivate, kubelet: lines("e/.bashrc 0664 7:100")},
		{name: "home with .profile", tree: lines("e/ 0755 7:7, e/.profile 0644 7:7"), cause: CausePrivate, kubelet: lines("e/.profile 0664 7:100")},
		{name: "home with .bashrc that looks right", tree: lines("e/ 2775 7:100, e/.bashrc 0644 7:7"), cause: CausePrivate, kubelet: lines("e/.bashrc 0664 7:100")},
		{name: "home, pinned", tree: lines("e/ 0755 7:7, e/.bashrc 0644 7:7"), target: pinned, cause: CausePrivate, kubelet: lines("e 2775 7:100")},
		{name: "root's skeleton", tree: lines("e/ 0755 0:0, e/.bashrc 0644 0:0"), safe: lines("e/.bashrc 0664 0:100"), kubelet: lines("e/.bashrc 0664 0:100")},

		{name: "file that the group reads", tree: lines("e 0640 7:100"), safe: lines("e 0660 7:100"), kubelet: lines("e 0660 7:100")},
		{name: "directory that the group reads", tree: lines("e/ 2750 0:100"), safe: lines("e 2770 0:100"), kubelet: lines("e 2770 0:100")},
		{name: "file that its owner's own group may write", tree: lines("e 0664 7:7"), safe: lines("e 0664 7:100"), kubelet: lines("e 0664 7:100")},
		{name: "closed home", tree: lines("e/ 0750 7:7, e/f 0644 7:7"), cause: CauseClosed, kubelet: lines("e 2770 7:100, e/f 0664 7:100")},
		{name: "home that can only be searched", tree: lines("e/ 0711 7:7, e/f 0644 7:7"), cause: CauseClosed, kubelet: lines("e 2771 7:100")},
		{name: "directory that can only be listed", tree: lines("e/ 0744 7:7, e/f 0644 7:7"), cause: CauseClosed, kubelet: lines("e 2774 7:100")},
		{name: "file that shuts out the group", tree: lines("e 0604 7:100"), cause: CauseClosed, kubelet: lines("e 0664 7:100")},
		{name: "file that shuts out another group", tree: lines("e 0604 7:33"), cause: CauseOtherGroup, kubelet: lines("e 0664 7:100")},
		{name: "file that shuts out its owner's own group", tree: lines("e 0604 7:7"), cause: CauseOtherGroup, kubelet: lines("e 0664 7:100")},
		{name: "TLS key", tree: lines("e 0640 0:0"), cause: CauseClosed, kubelet: lines("e 0660 0:100")},
		{name: "root's secrets", tree: lines("e/ 0750 0:0, e/f 0644 0:0"), cause: CauseClosed, kubelet: lines("e 2770 0:100, e/f 0664 0:100")},
		{
			name: "root's secrets, pinned", tree: lines("e/ 0750 0:0, e/tls.key 0640 0:0"), target: pinned,
			safe: lines("e 2770 0:100, e/tls.key 0660 0:100"), kubelet: lines("e 2770 0:100"),
		},
		{name: "directory that root's group may write", tree: lines("e/ 0775 0:0, e/f 0644 0:0"), cause: CauseOtherGroup, kubelet: lines("e 2775 0:100")},
		{name: "owner's file, pinned", tree: lines("e 0600 7:0"), target: pinned, cause: CausePrivate, kubelet: lines("e 0660 7:100")},

		{name: "file of a spared group", tree: lines("e 0640 0:33"), target: sparing33, cause: CauseInUse, kubelet: lines("e 0660 0:100")},
		{name: "setgid directory of a spared group", tree: lines("e/ 2777 0:33"), target: sparing33, cause: CauseInUse, kubelet: lines("e 2777 0:100")},
		{name: "spared group that grants nothing", tree: lines("e 0644 0:33"), target: sparing33, safe: lines("e 0664 0:100"), kubelet: lines("e 0664 0:100")},
		{name: "group that is not spared", tree: lines("e 0640 0:34"), target: sparing33, safe: lines("e 0660 0:100"), kubelet: lines("e 0660 0:100")},

		{name: "other group", tree: lines("e/ 2770 0:500, e/f 0640 7:500"), cause: CauseOtherGroup, kubelet: lines("e 2770 0:100, e/f 0660 7:100")},
		{
			name: "other group, pinned", tree: lines("e/ 2770 0:500, e/f 0640 7:500"), target: pinned,
			safe: lines("e 2770 0:100, e/f 0660 7:100"), kubelet: lines("e 2770 0:100"),
		},
		{name: "file that a group may read", tree: lines("e 0640 0:33"), cause: CauseClosed, kubelet: lines("e 0660 0:100")},
		{name: "file that a group may write", tree: lines("e 0664 7:33"), cause: CauseOtherGroup, kubelet: lines("e 0664 7:100")},
		{name: "another group's unfinished subPath", tree: lines("e/ 0775 0:200, e/f 0644 0:0"), cause: CauseOtherGroup, kubelet: lines("e 2775 0:100")},
		{name: "own unfinished subPath", tree: lines("e/ 0770 0:100, e/f 0644 0:0"), safe: lines("e 2770 0:100, e/f 0664 0:100"), kubelet: lines("e 2770 0:100")},
		{name: "group's file, pinned", tree: lines("e 0640 0:33"), target: pinned, safe: lines("e 0660 0:100"), kubelet: lines("e 0660 0:100")},
		{name: "group that grants nothing", tree: lines("e 0644 0:33"), safe: lines("e 0664 0:100"), kubelet: lines("e 0664 0:100")},
		{name: "root's group", tree: lines("e 0640 7:0"), cause: CauseClosed, kubelet: lines("e 0660 7:100")},
		{name: "owner's own group", tree: lines("e 0640 7:7"), cause: CauseClosed, kubelet: lines("e 0660 7:100")},
		{
			name: "member's primary group", tree: lines("e 0640 7:33"), target: Target{MemberGroups: []uint32{33}},
			safe: lines("e 0660 7:100"), kubelet: lines("e 0660 7:100"),
		},
		{
			name: "setgid directory of a member's group", tree: lines("e/ 2770 7:33"), target: Target{MemberGroups: []uint32{33}},
			cause: CauseOtherGroup, kubelet: lines("e 2770 7:100"),
		},
		{name: "PostgreSQL with another group", tree: lines("e/ 0750 26:5, e/PG_VERSION 0640 26:5"), cause: CausePrivate, kubelet: lines("e 2770 26:100")},

		{name: "setuid", tree: lines("e 4755 0:0"), cause: CauseSetID, kubelet: lines("e 4775 0:100")},
		{name: "setgid, mode right", tree: lines("e 2775 0:5"), cause: CauseSetID, kubelet: lines("e 2775 0:100")},
		{name: "device", tree: lines("e% 0640 0:0"), cause: CauseDevice, kubelet: lines("e 0660 0:100")},
		{
			name: "capabilities", tree: lines("e 0755 0:0"), then: withXattr(fd.XattrCapabilities, netRawCapability()),
			cause: CauseCapabilities, kubelet: lines("e 0775 0:100"),
		},
		{name: "file with an ACL", tree: lines("e 0755 7:0"), then: withXattr(fd.XattrAccessACL, namedACL()), cause: CauseACL, kubelet: lines("e 0775 7:100")},
		{name: "ACL among many attributes", tree: lines("e 0755 7:0"), then: crowded, cause: CauseACL, kubelet: lines("e 0775 7:100")},
		{
			name: "directory with an ACL", tree: lines("e/ 0755 7:0, e/f 0644 7:0"), then: withXattr(fd.XattrAccessACL, namedACL()),
			cause: CauseACL, kubelet: lines("e 2775 7:100, e/f 0664 7:100"),
		},
		{
			name: "hard link in a subPath", tree: lines("e 0644 7:0"), then: link, target: Target{SubPath: true},
			cause: CauseHardLink, kubelet: lines("e 0664 7:100"),
		},
		{name: "hard link in a volume", tree: lines("e 0644 7:0"), then: link, cause: CauseHardLink, kubelet: lines("e 0664 7:100")},
		{name: "hard link, pinned", tree: lines("e 0644 7:0"), then: link, target: pinned, cause: CauseHardLink, kubelet: lines("e 0664 7:100")},
		{
			name: "hard link in a snapshot", tree: lines("e 0644 7:7, .snapshots/ 0755 0:0, .snapshots/home/ 0700 7:7"), then: linkInSnapshot,
			cause: CauseHardLink, kubelet: lines("e 0664 7:100"),
		},
	}
}

func TestRules(t *testing.T) {
	for _, c := range ruleCases() {
		for _, rule := range []Rule{Safe, Kubelet} {
			t.Run(c.name+"/"+rule.String(), func(t *testing.T) {
				onEveryKernel(t, func(t *testing.T, k fd.Kernel) { c.run(t, rule, k) })
			})
		}
	}
}

func (c ruleCase) run(t *testing.T, rule Rule, k fd.Kernel) {
	root := newVolume(t)
	build(t, root, c.tree...)
	if c.then != nil {
		c.then(t, root)
	}
	before := snapshot(t, root)
	tree := openTreeAt(t, root)
	tree.top = tree.top.WithKernel(k)
	c.target.Group, c.target.Rule, c.target.Exclude = team, rule, DefaultExclude()
	r, err := tree.Fix(t.Context(), c.target, Options{})
	must(t, err)

	wantLeft := map[Cause]int64{}
	switch {
	case rule == Kubelet:
		expect(t, root, c.kubelet...)
	case c.cause == noCause:
		expect(t, root, c.safe...)
	default:
		wantLeft[c.cause] = 1
		before["."] = state{Attrs: Attrs{GID: team, Mode: 0o2775}}
		expectSame(t, "left alone", snapshot(t, root), before)
	}
	if delete(r.LeftBy, CauseExcluded); !maps.Equal(r.LeftBy, wantLeft) || r.Failed != 0 {
		t.Errorf("left %v and failed at %v, want to leave %v", r.LeftBy, r.Failures, wantLeft)
	}
}

func TestNoRuleEntersExcludedNamesOrOtherMounts(t *testing.T) {
	for _, rule := range []Rule{Safe, Kubelet} {
		onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
			root := newVolume(t)
			left := lines("a/.snapshot/ 0755 0:0, a/.snapshot/hourly.1 0644 0:0, a/b.tmp 0644 0:0, lost+found/ 0700 0:0, lost+found/f 0644 0:0")
			build(t, root, lines("a/ 0755 0:0, a/dir/ 0755 0:0, a/file 0644 0:0, a/b.tmpl 0644 0:0")...)
			build(t, root, left...)
			// These have the same st_dev as the volume.
			mountAt(t, filepath.Join(root, "a/dir"), filepath.Join(root, "lost+found"), "", unix.MS_BIND, "")
			mountAt(t, filepath.Join(root, "a/file"), filepath.Join(root, "lost+found/f"), "", unix.MS_BIND, "")

			tree := openTreeAt(t, root)
			tree.top = tree.top.WithKernel(k)
			r, err := tree.Fix(t.Context(), Target{Group: team, Rule: rule, Exclude: append(DefaultExclude(), "*.tmp")}, Options{})
			must(t, err)
			expect(t, root, append(left, "a/b.tmpl 0664 0:100")...)
			for cause, want := range map[Cause][]string{
				CauseExcluded:   {"a/.snapshot", "a/b.tmp", "lost+found"},
				CauseOtherMount: {"a/dir", "a/file"},
			} {
				if got := slices.Sorted(slices.Values(r.Examples[cause])); !slices.Equal(got, want) {
					t.Errorf("%v: left as %v: %q, want %q", rule, cause, got, want)
				}
			}
			if want := (Counts{Changed: 3, Left: 5}); r.Counts != want {
				t.Errorf("%v: counts are %+v, want %+v", rule, r.Counts, want)
			}
		})
	}
}

func TestADirectoryWithItsOwnSettingsIsNotEntered(t *testing.T) {
	for _, rule := range []Rule{Safe, Kubelet} {
		root := newVolume(t)
		left := lines("home/ann/ 0755 7:0, home/ann/f 0644 7:0, home/bob/ 2775 7:100, home/bob/f 0644 7:0")
		build(t, root, append(lines("home/ 0755 0:0, ann/ 0755 7:0"), left...)...)
		r := mustFix(t, root, Target{Group: team, Rule: rule}, Options{Leave: func(path string) bool { return filepath.Dir(path) == "home" }})
		expect(t, root, append(left, "home/ 2775 0:100", "ann/ 2775 7:100")...)
		if r.LeftBy[CauseOwnScope] != 2 {
			t.Errorf("%v: left %v", rule, r.LeftBy)
		}
	}
}

// Linux makes every symlink 0777, but a server that runs something else need not.
func TestASymlinksModeMeansNothing(t *testing.T) {
	r := Target{Group: team, SparedGroups: []uint32{500}}.rules()
	for _, mode := range []Mode{0o700, 0o750, 0o775} {
		link := subject{name: "l", inode: inode{Attrs: Attrs{UID: 7, GID: 500, Mode: mode}, kind: fs.ModeSymlink}}
		if d, _ := r.decide(&link, false); d.left || d.want != (Attrs{UID: 7, GID: team, Mode: mode}) {
			t.Errorf("for a symlink with mode %v, the decision is %+v", mode, d)
		}
	}
}

func TestExcludeDataLeavesEntriesThatStillCountAsData(t *testing.T) {
	root, target := newVolume(t), Target{Group: team, Exclude: DefaultExclude(), ExcludeData: []string{"db", "*.key"}}
	left := lines("db/ 0755 0:0, db/f 0644 0:0")
	build(t, root, left...)
	if _, err := openTreeAt(t, root).FixEmpty(t.Context(), target); !errors.Is(err, ErrTopChanged) {
		t.Errorf("a top that holds only an excluded entry is taken for empty: %v", err)
	}
	left = append(left, "a/tls.key 0644 0:0", "a/.snapshot/ 0755 0:0")
	build(t, root, "a/ 0755 0:0", "a/tls.crt 0644 0:0")
	build(t, root, left...)
	if r := mustFix(t, root, target, Options{}); r.LeftBy[CauseExcluded] != 3 {
		t.Errorf("left %v", r.Examples)
	}
	mustRepair(t, openTreeAt(t, root), target, Options{})
	expect(t, root, append(left, "a/tls.crt 0664 0:100")...)

	for _, pattern := range []string{"", "a/b", "[a"} {
		if (Target{ExcludeData: []string{pattern}}).Validate() == nil {
			t.Errorf("%q is accepted", pattern)
		}
	}
}

func TestNoHardLinkLetsTheGroupWriteToAPrivateFile(t *testing.T) {
	for _, target := range []Target{{Group: team}, {Group: team, Pinned: true}, rootsToAlice()} {
		a := newArena(t)
		build(t, a.volume, "ann/ 0700 7:7", "ann/store.js 0644 7:7", "proj/ 0755 7:7")
		must(t, os.Link(filepath.Join(a.volume, "ann/store.js"), filepath.Join(a.volume, "proj/index.js")))
		must(t, os.Link(filepath.Join(a.outside, "file"), filepath.Join(a.volume, "proj/outside")))
		mustFix(t, a.volume, target, Options{})
		expect(t, a.volume, "proj/ 2775 7:100", "ann/store.js 0644 7:7", fmt.Sprintf("proj/outside 0644 %d:0", target.Owner.of(0)))
	}
}
