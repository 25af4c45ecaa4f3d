package perms

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// before returns options that call f once, just before the entry at path is changed.
func before(path string, f func()) Options {
	return Options{BeforeChange: func(batch []Change) error {
		for _, c := range batch {
			if c.Path == path && f != nil {
				f()
				f = nil
			}
		}
		return nil
	}}
}

func TestFixEmptyTakesOneChownAndOneChmod(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 0750 0:0", ".snapshot/ 0700 0:0")
	tree, target := openTreeAt(t, fs.Dir), Target{Group: team, ACL: true, Exclude: DefaultExclude()}
	for _, want := range []Counts{{Changed: 1}, {AlreadyRight: 1}} {
		r, err := tree.FixEmpty(t.Context(), target)
		must(t, err)
		calls := statsOf(t, fs).Calls
		if r.Counts != want || !r.After.Finished(target) || r.After.HoldsData || calls[faultfs.Chown] != 1 || calls[faultfs.Chmod] != 1 {
			t.Errorf("the result is %+v, after the calls %v", r, calls)
		}
	}
	expect(t, fs.Backing, "./ 2770 0:100", ".snapshot 0700 0:0")
}

func TestFixEmptyTellsOfEntriesThatArrivedMeanwhile(t *testing.T) {
	fs := faultfs.New(t)
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(1))
	wait := start(t, fs, func() (Result, error) { return tree.FixEmpty(t.Context(), Target{Group: team}) })
	build(t, fs.Backing, "early 0644 7:7")
	must(t, fs.Resume())
	if r, err := wait(); err != nil || !r.After.HoldsData {
		t.Errorf("holds data %v, %v", r.After.HoldsData, err)
	}
}

func TestATopThatChangedSinceTheLookIsNotWritten(t *testing.T) {
	fixEmpty := func(tree *Tree) (Result, error) { return tree.FixEmpty(t.Context(), Target{Group: team}) }
	fix := func(tree *Tree) (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) }
	for _, c := range []struct {
		meanwhile string
		call      func(*Tree) (Result, error)
	}{{"./ 2775 0:200", fixEmpty}, {"./ 0775 0:200", fix}, {"data 0644 7:7", fixEmpty}} {
		root := newVolume(t)
		tree := openTreeAt(t, root)
		_, err := tree.Look(t.Context(), Target{})
		must(t, err)
		build(t, root, c.meanwhile)
		want := snapshot(t, root)
		if _, err := c.call(tree); !errors.Is(err, ErrTopChanged) {
			t.Errorf("after %q: %v", c.meanwhile, err)
		}
		expectSame(t, c.meanwhile, snapshot(t, root), want)
	}
}

func TestTheTopIsOpenedFirstAndMarkedLast(t *testing.T) {
	for _, top := range []string{"./ 0750 0:0", "./ 2770 0:200", "./ 2750 0:100"} {
		root := newVolume(t)
		build(t, root, top, "a/ 0755 7:0", "a/f 0644 7:0")
		r := mustFix(t, root, Target{Group: team}, before("a/f", func() {
			expect(t, root, "./ 0770 0:100", "a 0775 7:100", "a/f 0644 7:0")
		}))
		expect(t, root, "./ 2770 0:100")
		if "./ "+r.Before.String() != top || r.After.String() != "2770 0:100" || r.Counts != (Counts{Changed: 3}) {
			t.Errorf("from %s: %v to %v, %+v", top, r.Before, r.After, r.Counts)
		}
	}
}

// A crash right after the chown would otherwise leave a finished top over a tree of the old group.
func TestARegroupedTopNeverLooksFinishedEarly(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:200", "f 0660 7:200")
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(1))
	wait := start(t, fs, func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team, Pinned: true}, Options{}) })
	expect(t, fs.Backing, "./ 0770 0:200")
	must(t, fs.Resume())
	_, err := wait()
	must(t, err)
}

func TestAFurtherPassWritesOnlyWhatIsWrong(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:100", "right 0660 7:100", "mode 0640 7:100", "group 0664 7:7")
	r := mustFix(t, fs.Dir, Target{Group: team}, Options{})
	if calls := statsOf(t, fs).Calls; calls[faultfs.Chown] != 1 || calls[faultfs.Chmod] != 1 || r.Counts != (Counts{Changed: 2, AlreadyRight: 2}) {
		t.Errorf("counts are %+v, after the calls %v", r.Counts, calls)
	}
}

func TestARightFileCostsOneCall(t *testing.T) {
	callsFor := func(files int) int64 {
		root, progress := newVolume(t), new(Progress)
		fill(t, root, files)
		mustFix(t, root, Target{Group: team}, Options{})
		mustFix(t, root, Target{Group: team}, Options{Progress: progress})
		return progress.Calls()
	}
	if more := callsFor(110) - callsFor(10); more != 100 {
		t.Errorf("100 more files cost %d more calls", more)
	}
}

func TestATopTakenDuringThePassIsNotMarked(t *testing.T) {
	root := newVolume(t)
	build(t, root, "f 0644 7:0")
	_, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, before("f", func() { build(t, root, "./ 0775 0:200") }))
	if !errors.Is(err, ErrTopChanged) {
		t.Errorf("Fix gives %v", err)
	}
	expect(t, root, "./ 0775 0:200")
}

func TestEveryChangeIsAnnouncedBeforeItIsMade(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 7:0", "a/link@ 0777 7:0")
	fill(t, filepath.Join(root, "a"), 500)
	announced := map[string]state{}
	var inside atomic.Int32
	mustFix(t, root, Target{Group: team}, Options{BeforeChange: func(batch []Change) error {
		if inside.Add(1) > 1 {
			t.Error("two calls at once")
		}
		defer inside.Add(-1)
		for _, c := range batch {
			path := filepath.Join(root, c.Path)
			if info, err := os.Lstat(path); err != nil || info.Mode().Type() != c.Type || stateOf(t, path).Attrs != c.Before {
				t.Errorf("%+v does not describe the entry as it is", c)
			}
			announced[c.Path] = state{Attrs: c.After}
		}
		return nil
	}})
	expectSame(t, "announced", announced, snapshot(t, root))
}

func TestABatchThatCannotBeAnnouncedIsNotChanged(t *testing.T) {
	for _, path := range []string{".", "f"} {
		root, full := newVolume(t), errors.New("the journal is full")
		build(t, root, "f 0644 7:0")
		was := stateOf(t, filepath.Join(root, path))
		r, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, Options{BeforeChange: func(batch []Change) error {
			if batch[0].Path == path {
				return full
			}
			return nil
		}})
		if now := stateOf(t, filepath.Join(root, path)); !errors.Is(err, full) || now != was || r.After.Mode.Has(setgid) {
			t.Errorf("%q is %v and the top %v, after %v", path, now, r.After, err)
		}
	}
}

func TestTheLimiterIsAskedOnceAnEntry(t *testing.T) {
	const files, tokens = 300, 1000
	root := newVolume(t)
	build(t, root, "./ 2770 0:100")
	fill(t, root, files)
	limiter := rate.NewLimiter(rate.Every(24*time.Hour), tokens)
	mustFix(t, root, Target{Group: team}, Options{Limiter: limiter})
	if used := tokens - int(limiter.Tokens()); used != files {
		t.Errorf("%d tokens were used for %d files", used, files)
	}
}

func TestAPassWaitsForTheLimiterUntilItIsCancelled(t *testing.T) {
	const allowed = 5
	root := newVolume(t)
	fill(t, root, 100)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	limiter, progress := rate.NewLimiter(rate.Every(24*time.Hour), allowed), new(Progress)
	go func() {
		eventually(t, func() bool { return limiter.Tokens() < 0 && progress.Counts().Changed > allowed })
		cancel()
	}()
	r, err := openTreeAt(t, root).Fix(ctx, Target{Group: team}, Options{Limiter: limiter, Progress: progress})
	if !errors.Is(err, context.Canceled) || r.Changed != 1+allowed {
		t.Errorf("%d entries were changed, the top among them; then %v", r.Changed, err)
	}
}

// Between a chown and its chmod a file has lost setuid. A worker that came by
// another name, and took that for its mode, would make the loss final.
func TestAFileWithSeveralNamesIsChangedOnce(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "f 4755 7:0")
	for _, name := range []string{"g", "h"} {
		must(t, os.Link(filepath.Join(fs.Backing, "f"), filepath.Join(fs.Backing, name)))
	}
	announced := 0
	r := mustFix(t, fs.Dir, Target{Group: team, Rule: Kubelet}, Options{BeforeChange: func(batch []Change) error {
		announced += len(batch)
		return nil
	}})
	expect(t, fs.Backing, "f 4775 7:100")
	if chowns := statsOf(t, fs).Calls[faultfs.Chown]; announced != 2 || chowns != 2 || r.Counts != (Counts{Changed: 2, AlreadyRight: 2}) {
		t.Errorf("with the top, %d changes were announced and %d chowns made; counts are %+v", announced, chowns, r.Counts)
	}
}
