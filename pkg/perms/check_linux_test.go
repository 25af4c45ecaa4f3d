package perms

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func everything(fs.FileMode, Attrs) bool { return true }

func deniesTeam(_ fs.FileMode, a Attrs) bool { return !Identity{GID: team}.Access(a).Has(0o6) }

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

func TestAfterKnowsTheWayToAFinding(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2775 0:100", "db/ 0755 0:0", "db/PG_VERSION 0644 0:0", "plain/ 0755 0:0", "plain/f 0644 0:0")
	owned := Target{Group: team, Owner: &Owner{UID: alice}}
	after := func() map[string]string {
		found, _ := mustCheck(t, root, Target{Group: team}, CheckOptions{Size: 300, Matters: func(kind fs.FileMode, _ Attrs) bool { return kind.IsRegular() }})
		all := map[string]string{}
		for _, f := range found.Entries {
			all[f.Path] = f.After(owned).String()
		}
		return all
	}
	// Root's directory becomes private only once it is a user's.
	expectSame(t, "below the top", after(), map[string]string{"db/PG_VERSION": "0644 2000:0", "plain/f": "0664 2000:100"})
	build(t, root, ".profile 0644 0:0")
	expectSame(t, "in the top", after(), map[string]string{".profile": "0644 2000:0", "db/PG_VERSION": "0644 2000:0", "plain/f": "0644 2000:0"})
}

func TestAfterJudgesAFindingThatIsALiteral(t *testing.T) {
	pinned, closed := Target{Group: team, Pinned: true}, Attrs{Mode: 0o640}
	for _, c := range []struct {
		finding Finding
		target  Target
		want    string
	}{
		{Finding{Path: "a/f", Attrs: closed, Left: CauseClosed}, Target{Group: team}, "0640 0:0"},
		{Finding{Path: "a/f", Attrs: closed, Left: CauseClosed}, pinned, "0660 0:100"},
		{Finding{Path: "a/f", Attrs: closed}, Target{Group: team, Pinned: true, Exclude: []string{"a"}}, "0640 0:0"},
		{Finding{Path: "f", Attrs: closed, Left: CauseHardLink}, pinned, "0640 0:0"},
		{Finding{Path: "f", Attrs: closed, Left: CauseCapabilities}, pinned, "0640 0:0"},
		{Finding{Path: "f", Attrs: closed, ExtendedACL: true}, pinned, "0640 0:0"},
		{Finding{Path: "f", Attrs: closed, Left: CauseHardLink}, Target{Group: team, Rule: Kubelet}, "0660 0:100"},
		{Finding{Path: "d", Type: fs.ModeDir, Attrs: Attrs{UID: 7, Mode: 0o755}, Left: CausePrivate}, pinned, "0755 7:0"},
		{Finding{Path: "d", Type: fs.ModeDir, Attrs: Attrs{Mode: 0o755}, Left: CauseOwnScope}, pinned, "0755 0:0"},
		{Finding{Path: "d", Type: fs.ModeDir, Attrs: Attrs{Mode: 0o700}, Left: CausePrivate}, Target{Group: team, Owner: &Owner{UID: alice}}, "0700 2000:0"},
	} {
		if got := c.finding.After(c.target).String(); got != c.want {
			t.Errorf("%+v under %+v becomes %s, want %s", c.finding, c.target, got, c.want)
		}
	}
}

func TestACheckReadsUnderATopThatWasRegroupedSinceTheLook(t *testing.T) {
	root := newVolume(t)
	build(t, root, "f 0644 0:0")
	tree := openTreeAt(t, root)
	_, err := tree.Look(t.Context(), Target{Group: team})
	must(t, err)
	build(t, root, "./ 2750 0:500")
	if found, err := tree.Check(t.Context(), Target{Group: team}, CheckOptions{Size: 1, Matters: everything}); err != nil || len(found.Entries) != 1 || !found.Complete {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestACheckOfManyDirectoriesHoldsFewDescriptorsAndFindsThemAgain(t *testing.T) {
	const dirs = 5 * dirsPerRound
	onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
		root, outside := newVolume(t), newVolume(t)
		build(t, root, "in/ 2775 0:100")
		for i := range dirs {
			build(t, root, fmt.Sprintf("in/%d/ 2775 0:100", i), fmt.Sprintf("in/%d/f 0644 0:0", i))
			build(t, outside, fmt.Sprintf("%d/ 2775 0:100", i), fmt.Sprintf("%d/secret 0644 0:0", i))
		}
		tree := openTreeAt(t, root)
		tree.top = tree.top.WithKernel(k)
		told, most := 0, 0
		found, err := tree.Check(t.Context(), Target{Group: team}, CheckOptions{Size: 10_000, Matters: deniesTeam, OnFinding: func(Finding) {
			if told++; told%50 == 1 {
				most = max(most, descriptorsUnder(t, root))
			}
		}})
		if err != nil || len(found.Entries) != dirs || !found.Complete || most > 2*dirsPerRound+maxTurns || descriptorsUnder(t, root) != 1 {
			t.Errorf("%d findings with %d descriptors: %v", len(found.Entries), most, err)
		}

		// Those that wait without a descriptor are looked for where a symlink is by then.
		swap := sync.OnceValue(func() error {
			return errors.Join(os.Rename(filepath.Join(root, "in"), filepath.Join(root, "moved")), os.Symlink(outside, filepath.Join(root, "in")))
		})
		found, err = tree.Check(t.Context(), Target{Group: team}, CheckOptions{Size: 10_000, Matters: deniesTeam, OnFinding: func(Finding) { _ = swap() }})
		must(t, errors.Join(err, swap()))
		if slices.ContainsFunc(found.Entries, func(f Finding) bool { return filepath.Base(f.Path) == "secret" }) {
			t.Error("it has followed the symlink")
		}
	})
}

func TestACheckThatStopsAtALongPathIsNotComplete(t *testing.T) {
	root, path := newVolume(t), "."
	for len(path) <= maxCheckedPath+2 {
		path += "/" + strings.Repeat("n", 200)
		build(t, root, path+"/ 2775 0:100")
	}
	if found, _ := mustCheck(t, root, Target{Group: team}, CheckOptions{Size: 300}); found.Complete {
		t.Errorf("got %+v", found)
	}
}

func TestACheckCostsOneStatForAFileAndKeepsToItsSlots(t *testing.T) {
	const files = 200
	fs, budget := faultfs.New(t), make(slots, 6)
	fill(t, fs.Backing, files)
	must(t, fs.Set(faultfs.Faults{Latency: time.Millisecond}))
	var progress Progress
	found, _ := mustCheck(t, fs.Dir, Target{Group: team}, CheckOptions{Size: 10_000, Options: Options{Acquire: budget.acquire, Progress: &progress}})
	inFlight, calls := statsOf(t, fs).MaxInFlight, progress.Calls()
	if found.Read != files || calls < files || calls > files+20 || inFlight < 2 || inFlight > cap(budget) || len(budget) != 0 {
		t.Errorf("read %d with %d calls, %d of them at once; %d slots are still held", found.Read, calls, inFlight, len(budget))
	}

	closed := errors.New("no more slots")
	opts := CheckOptions{Size: 300, Options: Options{Acquire: func(context.Context) (func(), error) { return nil, closed }}}
	if _, err := openTreeAt(t, fs.Dir).Check(t.Context(), Target{Group: team}, opts); !errors.Is(err, closed) {
		t.Errorf("without slots it gives %v", err)
	}
}

func TestAPoolStartsNoMoreWorkersThanItHasTasks(t *testing.T) {
	const tasks = 10
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	pool := workerPool{limit: DefaultWorkers, stop: stop}
	var running, counted sync.WaitGroup
	running.Add(tasks)
	counted.Add(1)
	pool.add(ctx, slices.Repeat([]task{func() error { running.Done(); counted.Wait(); return nil }}, tasks)...)
	running.Wait()
	pool.mu.Lock()
	workers := pool.workers
	pool.mu.Unlock()
	counted.Done()
	if err := pool.wait(ctx); err != nil || workers != tasks || pool.workers != 0 {
		t.Errorf("%d workers, of which %d are left: %v", workers, pool.workers, err)
	}
}

func TestACheckReadsBelowALeftDirectoryOnlyIfAskedAndWantsNothingThere(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2775 0:100", "m/ 0750 0:1000", "m/model 0600 0:0", "m/d/ 0755 0:0", "m/d/f 0644 0:0",
		"home/ 0755 1000:1000", "home/.bashrc 0600 0:0", "shut/ 0750 0:0", "shut/key 0600 0:0")
	entersAsReader := func(dir Attrs) bool { return user(1000, 1000).Access(dir).Has(0o1) }
	found, err := openTreeAt(t, root).Check(t.Context(), Target{Group: team}, CheckOptions{Size: 100, Matters: deniesTeam, Enters: entersAsReader})
	must(t, err)
	var paths []string
	for _, f := range found.Entries {
		paths = append(paths, f.Path)
		if f.Want != f.Attrs || f.After(Target{Group: team}) != f.Attrs {
			t.Errorf("%s is %v, and a pass is said to make it %v", f.Path, f.Attrs, f.Want)
		}
	}
	if want := []string{"home", "m", "shut", "m/d", "m/model", "m/d/f"}; !slices.Equal(paths, want) {
		t.Errorf("found %q, want %q", paths, want)
	}
}
