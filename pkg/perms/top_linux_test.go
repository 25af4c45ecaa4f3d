package perms

import (
	"errors"
	"path/filepath"
	"testing"
)

func TestOpenTopNeverMarksAndNeverWalks(t *testing.T) {
	for before, after := range map[string]string{
		"0750 0:100": "0770 0:100", "2755 0:100": "0775 0:100", "2770 0:100": "2770 0:100", "0750 0:7": "0750 0:7",
	} {
		root := newVolume(t)
		build(t, root, "./ "+before, "f 0644 0:0")
		r, err := openTreeAt(t, root).OpenTop(t.Context(), Target{Group: team})
		if otherGroup := r.Before.GID != team; errors.Is(err, ErrTopChanged) != otherGroup || (r.Changed == 1) != (before != after) {
			t.Errorf("%s: %+v, with error %v", before, r.Counts, err)
		}
		expect(t, root, "./ "+after, "f 0644 0:0")
	}
}

func TestWhichTopsArePrivate(t *testing.T) {
	root := newVolume(t)
	build(t, root, lines(".ssh/ 0700 7:7, .gnupg/ 0755 0:0, empty/ 0700 7:7, full/ 0700 7:7, full/f 0600 7:7, root/ 0700 0:0, root/f 0600 0:0")...)
	for name, want := range map[string]bool{".ssh": true, ".gnupg": true, "empty": false, "full": true, "root": false} {
		top, err := openTreeAt(t, filepath.Join(root, name)).Look(t.Context(), Target{})
		if err != nil || top.Private != want {
			t.Errorf("%s: private is %t, with error %v", name, top.Private, err)
		}
	}
}

func TestWhichTopsAreClosedToTheGroup(t *testing.T) {
	for _, c := range []struct {
		tree string
		// closedUnderPin implies closed.
		closed, closedUnderPin bool
	}{
		{tree: "./ 0700 0:0"},
		{tree: "./ 0700 1000:1000"},
		{tree: "./ 0700 0:0, lost+found/ 0700 0:0"},
		{tree: "./ 0750 0:0, f 0644 0:0"},
		{tree: "./ 0711 0:0, f 0644 0:0"},
		{tree: "./ 0755 1000:0, f 0644 0:0"},
		{tree: "./ 0750 1000:100, f 0644 0:0"},
		{tree: "./ 0700 0:0, f 0644 0:0", closed: true},
		{tree: "./ 2700 0:100, f 0664 0:100", closed: true},
		{tree: "./ 0750 1000:0, f 0644 0:0", closed: true},
		{tree: "./ 0711 1000:100, f 0644 0:0", closed: true},
		{tree: "./ 0700 1000:0, f 0644 0:0", closed: true, closedUnderPin: true},
		{tree: "./ 0755 1000:0, .bashrc 0644 1000:0", closed: true, closedUnderPin: true},
	} {
		root := newVolume(t)
		build(t, root, lines(c.tree)...)
		for pinned, want := range map[bool]bool{false: c.closed, true: c.closedUnderPin} {
			target := Target{Group: team, Pinned: pinned, Exclude: DefaultExclude()}
			if top, err := openTreeAt(t, root).Look(t.Context(), target); err != nil || top.PrivateFor(target) != want {
				t.Errorf("%s, pinned %t: closed is %t, with error %v", c.tree, pinned, top.PrivateFor(target), err)
			}
		}
	}
}

func TestAFinishedTopThatRootClosesIsOpenedOnlyByAPin(t *testing.T) {
	for name, call := range map[string]func(*Tree, Target) (Result, error){
		"RestoreTop": func(tree *Tree, target Target) (Result, error) {
			return tree.RestoreTop(t.Context(), target, Options{})
		},
		"OpenTop": func(tree *Tree, target Target) (Result, error) { return tree.OpenTop(t.Context(), target) },
	} {
		root := newVolume(t)
		build(t, root, "./ 2700 0:100", "f 0664 0:100") // chmod 700 keeps a directory's setgid.
		if _, err := call(openTreeAt(t, root), Target{Group: team}); !errors.Is(err, ErrTopChanged) {
			t.Errorf("%s gives %v", name, err)
		}
		expect(t, root, "./ 2700 0:100")
		if r, err := call(openTreeAt(t, root), Target{Group: team, Pinned: true}); err != nil || !r.After.Mode.Has(shared) {
			t.Errorf("under a pin, %s leaves %v, with error %v", name, r.After, err)
		}
	}
}
