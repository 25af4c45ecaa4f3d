package perms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// fixFor makes a pass that is cancelled once it has made the given number of
// calls. It returns the checkpoint, and whether the pass completed.
func fixFor(ctx context.Context, t failer, tree *Tree, target Target, opts Options, calls int64) (Checkpoint, bool) {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	progress := cmp.Or(opts.Progress, new(Progress))
	limit := progress.Calls() + calls
	opts.Progress, opts.Acquire = progress, func(context.Context) (func(), error) {
		if progress.Checkpoint(); progress.Calls() >= limit { // The checkpoint is for the race detector.
			cancel()
		}
		return func() {}, nil
	}
	_, err := tree.Fix(ctx, target, opts)
	checkpoint := progress.Checkpoint()
	if err != nil && !errors.Is(err, context.Canceled) || err == nil && checkpoint != "" {
		t.Fatalf("Fix gives %v, and the checkpoint %q", err, checkpoint)
	}
	return checkpoint, err == nil
}

// grow makes fanOut directories in each one down to a depth, and files in the last.
func grow(t failer, dir string, depth, fanOut, files int) {
	t.Helper()
	if depth == 0 {
		fill(t, dir, files)
		return
	}
	for i := range fanOut {
		sub := filepath.Join(dir, fmt.Sprint("dir", i))
		create(t, sub, unix.S_IFDIR, Attrs{UID: 1000, Mode: 0o755})
		grow(t, sub, depth-1, fanOut, files)
	}
	must(t, os.Chtimes(dir, longAgo(), longAgo()))
}

func expectAllShared(t failer, root string) {
	t.Helper()
	for path, now := range snapshot(t, root) {
		if now.GID != team || now.Mode != 0o664 && now.Mode != 0o2775 {
			t.Fatalf("%q is %v", path, now)
		}
	}
}

func TestPassesInterruptedAtRandomLeaveTrueMarksAndEndRight(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		// A file that is left under one name may be changed under another, later.
		sprouts := slices.DeleteFunc(drawTree(t), func(s sprout) bool { return s.linkTo != "" })
		root, whole, target := sprouts.plant(t, dir), sprouts.plant(t, dir), drawTarget(t)
		mustDrawFix(t, whole, target, Options{})
		was, final := snapshot(t, root), snapshot(t, whole)

		tree, err := Open(t.Context(), root)
		must(t, err)
		defer func() { must(t, tree.Close()) }()
		tree.openDirs = rapid.SampledFrom([]int{walk.MaxOpenDirs, 1}).Draw(t, "open directories")
		var (
			passes      []Record
			checkpoints = []Checkpoint{""}
		)
		for done := false; !done; {
			// A kill leaves a checkpoint that is some way behind.
			behind := rapid.IntRange(1, min(2, len(checkpoints))).Draw(t, "checkpoint")
			var changes []Change
			opts := Options{Resume: checkpoints[len(checkpoints)-behind], Workers: rapid.IntRange(0, 2).Draw(t, "workers"), BeforeChange: func(batch []Change) error {
				changes = append(changes, batch...)
				return nil
			}}
			var checkpoint Checkpoint
			checkpoint, done = fixFor(t.Context(), t, tree, target, opts, int64(rapid.IntRange(10, 60).Draw(t, "calls")+5*len(passes)))
			checkpoints, passes = append(checkpoints, checkpoint), append(passes, recordOf(changes))
			expectTrueMarks(t, was, snapshot(t, root), final, target.Group)
		}
		expectSame(t, "against an unbroken pass", snapshot(t, root), final)
		if r, err := tree.Undo(t.Context(), passes, UndoOptions{}); err != nil || r.Left+r.Failed > 0 {
			t.Fatalf("undo gives %+v, %v", r, err)
		}
		expectSame(t, "after undo", snapshot(t, root), was)
	})
}

// One worker makes the count exact. BenchmarkShortPasses has many.
func TestShortPassesFinishInLittleMoreThanTheCallsOfALongOne(t *testing.T) {
	const shares = 15
	for name, shape := range map[string][3]int{"flat": {0, 0, 3000}, "wide": {1, 60, 50}, "bushy": {3, 7, 8}} {
		t.Run(name, func(t *testing.T) {
			root, target := newVolume(t), Target{Group: team}
			grow(t, root, shape[0], shape[1], shape[2])
			var long, short Progress
			mustFix(t, root, target, Options{Progress: &long})

			root = newVolume(t)
			grow(t, root, shape[0], shape[1], shape[2])
			tree := openTreeAt(t, root)
			for done := false; !done; {
				_, done = fixFor(t.Context(), t, tree, target, Options{Progress: &short, Resume: short.Checkpoint(), Workers: 1}, long.Calls()/shares)
				if short.Calls() > 2*long.Calls() {
					t.Fatalf("%d calls so far, and a long pass makes %d", short.Calls(), long.Calls())
				}
			}
			expectAllShared(t, root)
		})
	}
}

// withRootsGroup takes 0664 0:0 too. A part of a pass cannot tell such a file
// from an old one if it was created before that part began.
func withRootsGroup() Target { return Target{Group: team, MemberGroups: []uint32{0}} }

// Whatever is created between two passes has its creator's group.
func TestShortPassesFinishATreeThatIsWrittenToBetweenThem(t *testing.T) {
	for _, dir := range []string{".", "a"} {
		root := newVolume(t)
		build(t, root, "a/ 0755 7:0")
		fill(t, filepath.Join(root, dir), 4*walk.CheapSweep)
		tree := openTreeAt(t, root)
		var checkpoint Checkpoint
		for n, done := 0, false; !done; n++ {
			if n == 100 {
				t.Fatalf("in %q: not done after %d passes", dir, n)
			}
			time.Sleep(5 * time.Millisecond) // The kernel's clock for files is coarser than ours.
			path := filepath.Join(root, dir, fmt.Sprint("new", n))
			must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o664)))
			checkpoint, done = fixFor(t.Context(), t, tree, withRootsGroup(), Options{Resume: checkpoint, Workers: 1}, 2*walk.CheapSweep)
		}
		expectAllShared(t, root)
	}
}

// halfFixed makes 200 files, and stops a pass among them.
func halfFixed(t *testing.T, root string) Checkpoint {
	t.Helper()
	grow(t, root, 1, 10, 20)
	checkpoint, _ := fixFor(t.Context(), t, openTreeAt(t, root), Target{Group: team}, Options{Workers: 1}, 600)
	if checkpoint == "" {
		t.Fatal("no checkpoint")
	}
	return checkpoint
}

const halfFixedEntries = 211

func TestACheckpointHoldsOnAnotherMount(t *testing.T) {
	fs := faultfs.New(t)
	checkpoint := halfFixed(t, fs.Dir)
	other, err := faultfs.Mount(t.Context(), faultfs.Options{Backing: fs.Backing, Dir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, other.Close()) })
	if r := mustFix(t, other.Dir, Target{Group: team}, Options{Resume: checkpoint}); r.Entries() > halfFixedEntries*2/3 {
		t.Errorf("counts are %+v", r.Counts)
	}
	expectAllShared(t, fs.Backing)
}

func TestACheckpointThatDoesNotFitIsIgnored(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, root string, target *Target, c Checkpoint) Checkpoint{
		"nonsense": func(*testing.T, string, *Target, Checkpoint) Checkpoint { return "v1.\x00nonsense" },
		"cut off":  func(_ *testing.T, _ string, _ *Target, c Checkpoint) Checkpoint { return c[:len(c)-4] },
		"too large": func(_ *testing.T, _ string, _ *Target, c Checkpoint) Checkpoint {
			return c + Checkpoint(strings.Repeat("A", maxCheckpoint))
		},
		"another target": func(_ *testing.T, _ string, target *Target, c Checkpoint) Checkpoint {
			target.Rule = Kubelet
			return c
		},
		"another tree": func(t *testing.T, _ string, _ *Target, _ Checkpoint) Checkpoint { return halfFixed(t, newVolume(t)) },
		"another group meanwhile": func(t *testing.T, root string, _ *Target, c Checkpoint) Checkpoint {
			build(t, root, "./ 0775 0:0")
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			root, target := newVolume(t), Target{Group: team}
			checkpoint := spoil(t, root, &target, halfFixed(t, root))
			if r := mustFix(t, root, target, Options{Resume: checkpoint}); r.Entries() != halfFixedEntries {
				t.Errorf("counts are %+v", r.Counts)
			}
			expectAllShared(t, root)
		})
	}
}

func TestAListingWithAnotherNameAtTheCheckpointStartsAgain(t *testing.T) {
	root := newVolume(t)
	c, position, _ := halfFixed(t, root).decode()
	position[0].Done.Name++
	if r := mustFix(t, root, Target{Group: team}, Options{Resume: c.encode(position[:1])}); r.Entries() != halfFixedEntries {
		t.Errorf("counts are %+v", r.Counts)
	}
}

func TestACheckpointLeadsIntoNothingThatIsLeft(t *testing.T) {
	root := newVolume(t)
	build(t, root, "home/ 0755 7:0")
	fill(t, filepath.Join(root, "home"), 200)
	checkpoint, _ := fixFor(t.Context(), t, openTreeAt(t, root), Target{Group: team}, Options{Workers: 1}, 500)
	for _, meanwhile := range []string{"home/ 0700 7:100", "home/ 2775 7:100, home/.ssh/ 0700 7:7"} {
		build(t, root, lines("./ 0775 0:100, "+meanwhile)...)
		was := snapshot(t, filepath.Join(root, "home"))
		mustFix(t, root, Target{Group: team}, Options{Resume: checkpoint})
		expectSame(t, meanwhile, snapshot(t, filepath.Join(root, "home")), was)
	}
}

func TestACheckpointStaysBeforeAFault(t *testing.T) {
	for errno, name := range map[unix.Errno]string{unix.EIO: "file7", unix.EPERM: "file*"} {
		fs, progress := faultfs.New(t), new(Progress)
		grow(t, fs.Backing, 1, 10, 20)
		must(t, fs.Set(failing(errno, name, faultfs.Chown)))
		if errno == unix.EPERM { // With nothing to change but the files, the storage refuses all.
			for i := range 10 {
				build(t, fs.Backing, fmt.Sprintf("dir%d/ 2775 7:100", i))
			}
		}
		if _, err := openTreeAt(t, fs.Dir).Fix(t.Context(), Target{Group: team}, Options{Progress: progress}); !errors.Is(err, errno) {
			t.Fatalf("Fix gives %v", err)
		}
		must(t, fs.Set(faultfs.Faults{}))
		mustFix(t, fs.Dir, Target{Group: team}, Options{Resume: progress.Checkpoint()})
		expectAllShared(t, fs.Backing)
	}
}

func TestAPassThatGetsNoFurtherKeepsItsCheckpoint(t *testing.T) {
	root := newVolume(t)
	checkpoint, tree := halfFixed(t, root), openTreeAt(t, root)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{ended, t.Context()} {
		if got, _ := fixFor(ctx, t, tree, Target{Group: team}, Options{Resume: checkpoint}, 0); got != checkpoint {
			t.Errorf("%q became %q", checkpoint, got)
		}
	}
}

func TestTheCheckpointOfADeepTreeIsShortAndPrintable(t *testing.T) {
	root := newVolume(t)
	entries := comb(t, root, strings.Repeat("\x1b", 100), 3*walk.MaxPosition)
	checkpoint, _ := fixFor(t.Context(), t, openTreeAt(t, root), Target{Group: team}, Options{Workers: 1}, 7*entries)
	_, position, ok := checkpoint.decode()
	if !ok || len(position) != walk.MaxPosition || !regexp.MustCompile(`^[\w.-]+$`).MatchString(string(checkpoint)) {
		t.Errorf("%d levels in %d bytes: %q", len(position), len(checkpoint), checkpoint)
	}
}

func TestACancelledPassStartsNoFurtherCall(t *testing.T) {
	for _, c := range []struct {
		rule     Rule
		from, to string
	}{
		{Safe, "f 0644 7:0", "f 0644 7:100"},
		{Safe, "f/ 0755 7:0", "f 0755 7:100"},
		{Kubelet, "f 6755 7:0", "f 6775 7:100"}, // Only here must it go on.
	} {
		fs, progress := faultfs.New(t), new(Progress)
		build(t, fs.Backing, "./ 2770 0:100", c.from)
		ctx, cancel := context.WithCancel(t.Context())
		tree := openTreeAt(t, fs.Dir)
		held := descriptorsUnder(t, fs.Dir)
		must(t, fs.HoldAfter(0))
		wait := start(t, fs, func() (Result, error) {
			return tree.Fix(ctx, Target{Group: team, Rule: c.rule}, Options{Workers: 1, Progress: progress})
		})
		calls := progress.Calls()
		cancel()
		must(t, fs.Resume())
		if _, err := wait(); !errors.Is(err, context.Canceled) || c.rule == Safe && progress.Calls() != calls+1 || descriptorsUnder(t, fs.Dir) != held {
			t.Errorf("%s: %v, after %d more calls", c.from, err, progress.Calls()-calls)
		}
		expect(t, fs.Backing, c.to)
	}
}

func FuzzCheckpoint(f *testing.F) {
	f.Add(string(passState{Stage: stageSearch}.encode(walk.Position{{Round: walk.Search}})))
	f.Fuzz(func(t *testing.T, text string) {
		if c, position, ok := Checkpoint(text).decode(); ok && (len(position) > walk.MaxPosition || c.Stage > stageLastSearch) {
			t.Errorf("%q is read as %+v, %+v", text, c, position)
		}
	})
}

func TestACheckpointIsBoundToEveryLastingFieldOfTarget(t *testing.T) {
	for field := range reflect.TypeFor[Target]().Fields() {
		var target Target
		switch value := reflect.ValueOf(&target).Elem().FieldByIndex(field.Index); {
		case !field.IsExported(): // It follows from the top.
			continue
		case value.Kind() == reflect.Bool:
			value.SetBool(true)
		case value.Kind() == reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		case value.Kind() == reflect.Pointer:
			value.Set(reflect.New(field.Type.Elem()))
		case value.CanUint():
			value.SetUint(1)
		default:
			t.Fatalf("give %s a value here", field.Name)
		}
		lasting := !slices.Contains([]string{"MemberGroups", "SparedGroups", "KeepTop"}, field.Name)
		if bound := target.fingerprint() != (Target{}).fingerprint(); bound != lasting {
			t.Errorf("%s is in the fingerprint: %t", field.Name, bound)
		}
	}
	// A pin takes what a hand-over has spared, so it must not go on from there.
	if (Target{Pinned: true}).fingerprint() == (Target{Pinned: true, SparedGroups: []uint32{0}}).fingerprint() {
		t.Error("a pin and a hand-over have one fingerprint")
	}
}

// Both are the root of a FUSE mount, with the same inode number and the same names.
func TestACheckpointOfATwinIsIgnored(t *testing.T) {
	fs, twin := faultfs.New(t), faultfs.New(t)
	halfFixed(t, fs.Dir)
	if r := mustFix(t, fs.Dir, Target{Group: team}, Options{Resume: halfFixed(t, twin.Dir)}); r.Entries() != halfFixedEntries {
		t.Errorf("counts are %+v", r.Counts)
	}
}
