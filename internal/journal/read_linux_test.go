package journal

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func withFrame(data []byte, kind frameKind, payload []byte) []byte {
	return appendFrame(data, int64(len(data)), kind, payload)
}

// withPass adds a pass of n changes, as tightly packed as the format allows.
func withPass(data []byte, n int, path func(i int) string) []byte {
	var e encoder
	var z packers
	var records []byte
	data = withFrame(data, frameBegin, nil)
	for i := range n {
		if records = e.append(records, change(path(i), 1, 0, 0o644, 0o664)); len(records) > maxFrame/4 || i == n-1 {
			data, records = withFrame(data, frameChanges, z.pack(&e, records)), records[:0]
		}
	}
	return withFrame(data, frameEnd, nil)
}

func always(path string) func(int) string { return func(int) string { return path } }

func allocatedBy(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestEmptyPassesTakeNoMemory(t *testing.T) {
	data := withPass([]byte(header), 1, always("first"))
	for i := range 200_000 {
		if data = withFrame(data, frameBegin, nil); i%2 == 0 {
			data = withFrame(data, frameEnd, nil)
		}
	}
	data = withFrame(withPass(data, 2, always("last")), frameBegin, nil)
	var got []string
	allocated := allocatedBy(func() {
		passes, end, err := scan(t.Context(), bytes.NewReader(data))
		if err != nil || end != int64(len(data)) {
			t.Fatalf("read %d of %d bytes: %v", end, len(data), err)
		}
		for _, p := range passes[:min(len(passes), 5)] {
			got = append(got, fmt.Sprint(p.count, p.ended))
		}
	})
	if want := []string{"1 true", "0 false", "2 true", "0 false"}; !slices.Equal(got, want) || allocated > 8<<20 {
		t.Errorf("got the passes %q in %d KiB, want %q", got, allocated>>10, want)
	}
}

func TestUntrustedJournalUnpacksToABoundedSize(t *testing.T) {
	const largestCopy = 256 << 10
	manyPasses := []byte(header)
	for range 17 {
		manyPasses = withPass(manyPasses, 1, always("a"))
	}
	for name, data := range map[string][]byte{
		"many changes":         withPass([]byte(header), 500_001, always("a")),
		"a long path":          withPass([]byte(header), 1, always(strings.Repeat("a/", 1<<19)+"a")),
		"a path, time on time": withPass([]byte(header), 9000, always(strings.Repeat("a/", 4000)+"a")),
		"many passes":          manyPasses,
	} {
		if _, _, err := scan(t.Context(), bytes.NewReader(data)); err != nil || len(data) > largestCopy {
			t.Fatalf("%s: from a node's file, %d bytes give %v", name, len(data), err)
		}
		if _, err := scanUntrusted(t.Context(), data); !errors.Is(err, errTooLarge) {
			t.Errorf("%s: got %v, want errTooLarge", name, err)
		}
	}
	usual := withPass([]byte(header), 100_000, func(i int) string { return fmt.Sprintf("datasets/images/train/%08d.jpg", i) })
	if passes, err := scanUntrusted(t.Context(), usual); err != nil || passes[0].count != 100_000 {
		t.Errorf("a pass over numbered files is refused: %v", err)
	}
}

func TestASharedPrefixHidesNoBadName(t *testing.T) {
	path := rapid.StringOfN(rapid.RuneFrom([]rune("a./")), 0, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		first := path.Filter(func(p string) bool { return checkPath(p) == nil }).Draw(t, "first")
		shared := rapid.IntRange(0, len(first)).Draw(t, "shared")
		second := first[:shared] + path.Draw(t, "rest")
		if got, want := checkPathAfter(second, shared), checkPath(second); (got == nil) != (want == nil) {
			t.Fatalf("%q after %q gives %v, and alone %v", second, first, got, want)
		}
	})
}

// BenchmarkUndoByDepth compares the CPU time of undoing two chains of directories, one ten times as deep.
func BenchmarkUndoByDepth(b *testing.B) {
	testenv.NeedRoot(b)
	cpu := func() time.Duration {
		var usage unix.Rusage
		must(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	undoChain := func(levels int) time.Duration {
		root, path := b.TempDir(), filepath.Join(b.TempDir(), "journal")
		must(b, unix.Mount("tmpfs", root, "tmpfs", 0, "mode=0755"))
		defer func() { must(b, unix.Unmount(root, unix.MNT_DETACH)) }()
		at, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
		must(b, err)
		for range levels {
			must(b, errors.Join(unix.Mkdirat(at, "d", 0o755), unix.Mknodat(at, "f", unix.S_IFREG|0o644, 0)))
			next, err := unix.Openat(at, "d", unix.O_PATH|unix.O_CLOEXEC, 0)
			must(b, errors.Join(err, unix.Close(at)))
			at = next
		}
		must(b, unix.Close(at))
		tree, err := perms.Open(b.Context(), root)
		must(b, err)
		defer func() { must(b, tree.Close()) }()
		file, err := OpenFile(b.Context(), path)
		must(b, err)
		_, err = tree.Fix(b.Context(), perms.Target{Group: 100}, perms.Options{BeforeChange: file.Append})
		must(b, errors.Join(err, file.Close()))

		runtime.GC()
		start := cpu()
		result, err := UndoFile(b.Context(), path, tree, perms.UndoOptions{})
		spent := cpu() - start
		if err != nil || result.Restored != int64(2*levels+1) {
			b.Fatalf("got %+v, %v", result, err)
		}
		return spent
	}
	for _, levels := range []int{100, 300, 900} {
		b.Run(fmt.Sprint(levels), func(b *testing.B) {
			var shallow, deep time.Duration
			for b.Loop() {
				shallow += undoChain(levels)
				deep += undoChain(10 * levels)
			}
			b.ReportMetric(float64(deep)/float64(shallow), "deep/shallow-cpu")
		})
	}
}
