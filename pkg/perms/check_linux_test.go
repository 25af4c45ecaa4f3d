package perms

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func everything(fs.FileMode, Attrs) bool { return true }

func deniesTeam(_ fs.FileMode, a Attrs) bool { return !Identity{GID: team}.Access(a).has(0o6) }

func mustCheck(t *testing.T, root string, target Target, opts CheckOptions) (found Findings, lines []string) {
	t.Helper()
	found, err := openTreeAt(t, root).Check(t.Context(), target, opts)
	must(t, err)
	for _, f := range found.Entries {
		line := fmt.Sprintf("%s %s %s -> %s", f.Type.String()[:1], f.Path, f.Attrs, f.Want)
		if f.Left != noCause {
			line += " " + f.Left.String()
		}
		lines = append(lines, line)
	}
	return found, lines
}

func TestACheckListsWhatMattersWithWhatAPassWouldDo(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2775 0:100", "right/ 2775 7:100", "right/ok 0664 7:100", "right/apps/ 2755 0:100", "right/apps/f 0644 0:100", "key 0600 0:100",
		"su 4755 0:0", "link@ 0777 0:0", "own/ 0755 0:0", "own/f 0644 0:0", "lost+found/ 0755 0:0", "mount/ 0755 0:0", "closed/ 0750 0:0", "closed/f 0644 0:0",
		"home/ 2775 7:100", "home/.ssh/ 0700 7:100", "home/f 0644 7:100")
	mountAt(t, filepath.Join(root, "mount"), "tmpfs", "tmpfs", 0, "mode=0755")
	outside := newVolume(t)
	build(t, outside, "f 0644 0:0")
	must(t, os.Symlink(outside, filepath.Join(root, "out")))
	told := 0
	target, opts := Target{Group: team, Exclude: DefaultExclude()}, CheckOptions{Size: 300, Matters: deniesTeam, OnFinding: func(Finding) { told++ }}
	opts.Leave = func(path string) bool { return path == "own" }

	want := []string{
		"d closed 0750 0:0 -> 0750 0:0 closed", "- key 0600 0:100 -> 0600 0:100 private", "d own 0755 0:0 -> 0755 0:0 own scope", "- su 4755 0:0 -> 4755 0:0 set-ID",
		"d right/apps 2755 0:100 -> 2775 0:100", "- right/apps/f 0644 0:100 -> 0664 0:100",
	}
	found, got := mustCheck(t, root, target, opts)
	if !slices.Equal(got, want) || !found.Complete || told != len(want) || found.Read != 13 || found.OthersInTop != 3 {
		t.Errorf("got %q, told of %d, read %d, others %d, complete: %t", got, told, found.Read, found.OthersInTop, found.Complete)
	}
	target.Owner = &Owner{UID: alice}
	if _, got := mustCheck(t, root, target, opts); !slices.Contains(got, "- key 0600 0:100 -> 0600 2000:100") || !slices.Contains(got, "- closed/f 0644 0:0 -> 0644 2000:0") {
		t.Errorf("with an owner, got %q", got)
	}
}

func TestACheckIsBoundedAndLooksPastLargeDirectories(t *testing.T) {
	root := newVolume(t)
	for _, dir := range []string{"a", "b", "c", "d", "e"} {
		build(t, root, dir+"/ 2775 0:100")
		fill(t, filepath.Join(root, dir), 400)
	}
	build(t, root, "z/ 2775 0:100", "z/deeper/ 2775 0:100", "z/deeper/f 0644 0:0")
	const size = 300
	var progress Progress
	found, _ := mustCheck(t, root, Target{Group: team}, CheckOptions{Size: size, Matters: deniesTeam, Options: Options{Progress: &progress}})
	seen := map[string]bool{}
	for _, f := range found.Entries {
		seen[filepath.Dir(f.Path)] = true
	}
	if found.Read != size || found.Complete || len(seen) != 6 || progress.Calls() > 5*size || descriptorsUnder(t, root) != 1 {
		t.Errorf("read %d in %v with %d calls; complete: %t", found.Read, seen, progress.Calls(), found.Complete)
	}
}

func TestACheckTellsFaultsFromEntriesThatComeAndGo(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "d/ 2775 0:100", "d/f 0644 0:0")
	tree := openTreeAt(t, fs.Dir)
	opts := CheckOptions{Size: 300, Matters: everything}
	for errno, want := range map[unix.Errno]error{unix.ENOENT: nil, unix.EACCES: nil, unix.EIO: unix.EIO} {
		must(t, fs.Set(failing(errno, "f")))
		if _, err := tree.Check(t.Context(), Target{Group: team}, opts); !errors.Is(err, want) {
			t.Errorf("%v gives %v", errno, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts.OnFinding = func(Finding) { cancel() }
	if _, err := tree.Check(ctx, Target{Group: team}, opts); !errors.Is(err, context.Canceled) || descriptorsUnder(t, fs.Dir) != 1 {
		t.Errorf("a stopped check gives %v", err)
	}
}
