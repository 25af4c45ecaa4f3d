package journal

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// plantGoSource gives root the names in the Go distribution's source, as an ordinary tree.
func plantGoSource(b *testing.B, root string) {
	b.Helper()
	goroot, err := exec.CommandContext(b.Context(), testenv.NeedProgram(b, "go"), "env", "GOROOT").Output()
	must(b, err)
	source := os.DirFS(strings.TrimSpace(string(goroot)) + "/src")
	must(b, fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(root, path), 0o755)
		}
		return os.WriteFile(filepath.Join(root, path), nil, 0o644)
	}))
}

func measureJournal(b *testing.B, root string) {
	b.Helper()
	tree, err := perms.Open(b.Context(), root)
	must(b, err)
	path := filepath.Join(b.TempDir(), "journal")
	file, err := OpenFile(b.Context(), path)
	must(b, err)
	var entries, batches float64
	_, err = tree.Fix(b.Context(), perms.Target{Group: 4242, Pinned: true}, perms.Options{BeforeChange: func(batch []perms.Change) error {
		entries, batches = entries+float64(len(batch)), batches+1
		return file.Append(batch)
	}})
	must(b, errors.Join(err, file.Close(), tree.Close()))
	b.ReportMetric(float64(len(contents(b, path)))/entries, "B/entry")
	b.ReportMetric(entries/batches, "entries/batch")
	b.ReportMetric(0, "ns/op")
}

// The batches of a real pass depend on the timing, so their cost is no test.
func BenchmarkBytesAnEntry(b *testing.B) {
	b.Run("local disk", func(b *testing.B) {
		testenv.NeedRoot(b)
		root := b.TempDir()
		plantGoSource(b, root)
		measureJournal(b, root)
	})
	b.Run("FUSE at 1 ms", func(b *testing.B) {
		storage := faultfs.New(b)
		plantGoSource(b, storage.Backing)
		must(b, storage.Set(faultfs.Faults{Latency: time.Millisecond}))
		measureJournal(b, storage.Dir)
	})
}
