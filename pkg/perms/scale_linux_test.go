package perms

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// comb builds a chain of directories with a leaf on either side of each, so
// that in whatever order they are listed, the walk must come back to every level.
func comb(t *testing.T, root, name string, levels int) (entries int64) {
	t.Helper()
	at, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	must(t, err)
	for range levels {
		for _, name := range []string{"<", name, ">"} {
			must(t, unix.Mkdirat(at, name, 0o755))
		}
		next, err := unix.Openat(at, name, unix.O_PATH|unix.O_CLOEXEC, 0)
		must(t, errors.Join(err, unix.Close(at)))
		at = next
	}
	must(t, unix.Close(at))
	return 1 + 3*int64(levels)
}

func limitDescriptors(t *testing.T, n uint64) {
	t.Helper()
	var old unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: old.Max}))
	t.Cleanup(func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) })
}

func TestFiveThousandLevelsUnder1024Descriptors(t *testing.T) {
	const levels = 5000
	root := newVolume(t)
	entries := comb(t, root, "d", levels)
	limitDescriptors(t, 1024)

	longest, progress := 0, new(Progress)
	r := mustFix(t, root, Target{Group: team}, Options{BeforeChange: func(batch []Change) error {
		longest = max(longest, len(batch[0].Path))
		return nil
	}})
	if r.Counts != (Counts{Changed: entries}) || longest != 2*levels-1 {
		t.Errorf("counts are %+v of %d, and the longest path has %d bytes", r.Counts, entries, longest)
	}
	if r := mustFix(t, root, Target{Group: team}, Options{Progress: progress}); r.Counts != (Counts{AlreadyRight: entries}) {
		t.Errorf("a second pass counts %+v of %d", r.Counts, entries)
	}
	// To find each level again from the top would take over 1,000.
	if each := progress.Calls() / entries; each > 20 {
		t.Errorf("an entry costs %d calls", each)
	}
	if n := descriptorsUnder(t, root); n != 0 {
		t.Errorf("%d descriptors are still open", n)
	}
}

func TestATreeBeyondTheLimitsGetsAnErrorThatNamesThem(t *testing.T) {
	for name, levels := range map[string]int{"d": walk.MaxLevels + 1, strings.Repeat("d", 255): walk.MaxPath/256 + 1} {
		root := newVolume(t)
		comb(t, root, name, levels)
		r, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, Options{})
		if err == nil || !strings.Contains(err.Error(), "10000 levels, or 256 KiB") || len(err.Error()) > 400 || r.After.Mode.Has(setgid) {
			t.Errorf("%d levels leave %v, and give %v", levels, r.After, err)
		}
	}
}

func TestAClosedDirectoryIsListedOnFromWhereItWas(t *testing.T) {
	const subdirs = 1500 // Several chunks.
	root := newVolume(t)
	for i := range subdirs {
		build(t, root, fmt.Sprintf("d%d/ 0755 7:0", i))
	}
	tree := openTreeAt(t, root)
	tree.openDirs = 1
	// A dry run makes no sweep, which would hide an entry that was skipped.
	r, err := tree.Fix(t.Context(), Target{Group: team}, Options{DryRun: true, Workers: 1})
	if err != nil || r.Counts != (Counts{Changed: 1 + subdirs}) {
		t.Errorf("Fix counts %+v, and gives %v", r.Counts, err)
	}
}

func TestALargeDirectoryIsChangedInTheOrderOfItsInodes(t *testing.T) {
	const files = 4000
	root := newVolume(t)
	fill(t, root, files)
	for i := range files { // A rename gives an entry another place in the listing.
		name := filepath.Join(root, fmt.Sprint("file", i*1777%files))
		must(t, unix.Rename(name, name+"x"))
	}
	var last uint64
	backwards := 0
	p := openTreeAt(t, root).newPass(Target{Group: team}, Options{Workers: 1, DryRun: true, BeforeChange: func(batch []Change) error {
		for _, c := range batch {
			if c.Inode < last {
				backwards++
			}
			last = c.Inode
		}
		return nil
	}})
	p.top = p.top.WithScatteredInodes()
	p.chooseStart(topStatus{}, time.Now())
	err := p.walk(t.Context())
	// Only the first chunk, which shows that the directory is large, is as it was listed.
	if changed := p.result().Changed; err != nil || changed != files || backwards > 600 {
		t.Errorf("%d changes, %d of them out of order, and %v", changed, backwards, err)
	}
}

func TestMemoryAndDescriptorsDoNotGrowWithADirectory(t *testing.T) {
	const entries = 20_000
	root, long := newVolume(t), strings.Repeat("n", 200)
	for i := range entries {
		create(t, filepath.Join(root, fmt.Sprint(long, i)), [...]uint32{unix.S_IFREG, unix.S_IFDIR}[i%2], Attrs{Mode: 0o755})
	}
	liveHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	limitDescriptors(t, 1024)
	idle, seen, next := liveHeap(), 0, 100
	mustFix(t, root, Target{Group: team}, Options{Workers: 8, BeforeChange: func(batch []Change) error {
		if seen += len(batch); seen >= next {
			next += entries / 4
			// The names alone take 4 MB. A collection does not free what a worker lists during it, so one reading may be too high.
			eventually(t, func() bool { return liveHeap()-idle <= 2<<20 })
		}
		return nil
	}})
}
