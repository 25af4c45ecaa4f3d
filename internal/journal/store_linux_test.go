package journal

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// noise is a batch that takes about 3 KiB, however well it is packed.
func noise(n int) []perms.Change {
	var batch []perms.Change
	for i := range 80 {
		path := fmt.Sprintf("%05d/%02d%x", n, i, sha256.Sum256(fmt.Append(nil, n, i)))
		batch = append(batch, change(path, uint64(i), 0, 0o644, 0o664))
	}
	return batch
}

func newStore(t *testing.T, maxSize int64) *Store {
	t.Helper()
	store, err := OpenStore(filepath.Join(t.TempDir(), "journals"), maxSize)
	must(t, err)
	return store
}

func reopen(t *testing.T, s *Store) *Store {
	t.Helper()
	store, err := OpenStore(s.dir, s.maxSize)
	must(t, err)
	return store
}

// record makes a pass of some batches, and checks the bound after each.
func record(t *testing.T, s *Store, pass string, batches int) *Writer {
	t.Helper()
	w := s.Begin(pass, 0)
	for n := range batches {
		must(t, w.Append(noise(n)))
		wantWithin(t, s, s.maxSize)
	}
	return w
}

func wantWithin(t *testing.T, s *Store, bound int64) {
	t.Helper()
	var size int64
	for _, name := range names(t, s) {
		size += int64(len(contents(t, s.path(name))))
	}
	if size > bound {
		t.Fatalf("the journals take %d bytes, more than %d", size, bound)
	}
}

func names(t *testing.T, s *Store) []string {
	t.Helper()
	entries, err := os.ReadDir(s.dir)
	must(t, err)
	var found []string
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}

func wantNames(t *testing.T, s *Store, want ...string) {
	t.Helper()
	if got := names(t, s); !slices.Equal(got, want) {
		t.Fatalf("the store holds %v, want %v", got, want)
	}
}

func wantError(t *testing.T, got error, want ...error) {
	t.Helper()
	for _, w := range want {
		if !errors.Is(got, w) {
			t.Fatalf("got error %v, want %v", got, w)
		}
	}
}

func TestStoreIsForRootAloneAndCreatesNothingIdly(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o755))
	store, err := OpenStore(dir, 1<<20)
	must(t, err)
	must(t, record(t, store, "a", 0).Close())
	wantNames(t, store)
	_, err = store.Size("a")
	wantError(t, err, ErrNoJournal)

	w := record(t, store, "a", 1)
	must(t, w.Close())
	wantMode(t, dir, 0o700)
	wantMode(t, store.path("a.pass"), 0o600)
	wantError(t, w.Append(noise(0)), os.ErrClosed)
}

func TestFullDisk(t *testing.T) {
	testenv.NeedRoot(t)
	dir := t.TempDir()
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8k"))
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })

	store, err := OpenStore(dir, 1<<20)
	must(t, err)
	w := record(t, store, "a", 2)
	wantError(t, w.Append(noise(2)), ErrUnwritten, syscall.ENOSPC)
	must(t, w.Close())
	wantChanges(t, contents(t, store.path("a.pass")), slices.Concat(noise(0), noise(1)))
	wantError(t, tryPass(reopen(t, store), "b", 0, 1), ErrUnwritten, syscall.ENOSPC)

	file, err := OpenFile(t.Context(), filepath.Join(dir, "file"))
	must(t, err)
	wantError(t, file.Append(noise(0)), syscall.ENOSPC)
	must(t, os.Remove(store.path("a.pass")))
	if file.Append(noise(1)) == nil {
		t.Error("a batch was added after one that was lost")
	}
	must(t, file.Close())
}

func TestManyPassesShareAFewCompressors(t *testing.T) {
	const passes, batches = 3 * maxPackers, 4
	store := newStore(t, 1<<20)
	var writers []*Writer
	var want []perms.Change
	for i := range passes {
		writers = append(writers, store.Begin(fmt.Sprint("pass", i), 0))
	}
	for n := range batches {
		// Each batch repeats the one before, which a compressor refers back to.
		batch := noise(n / 2)
		var appending sync.WaitGroup
		for _, w := range writers {
			appending.Go(func() { _ = errors.Join(w.Append(batch), w.Append(batch)) })
		}
		appending.Wait()
		want = slices.Concat(want, batch, batch)
	}
	if got := len(store.packers.lent); got != maxPackers {
		t.Errorf("%d compressors are in use, want %d", got, maxPackers)
	}
	for _, w := range writers {
		must(t, w.Close())
		wantChanges(t, contents(t, store.path(w.file.name)), want)
	}
	if got := len(store.packers.lent); got != 0 {
		t.Errorf("%d compressors are kept while idle", got)
	}
}

// tryPass makes a pass of some batches, up to the first that fails.
func tryPass(s *Store, pass string, earlier int64, batches int) (err error) {
	w := s.Begin(pass, earlier)
	for n := 0; n < batches && err == nil; n++ {
		err = w.Append(noise(n))
	}
	return errors.Join(err, w.Close())
}

func signalsADrop(s *Store) bool {
	select {
	case <-s.Dropped():
		return true
	default:
		return false
	}
}

func TestCopiedAndUndoneJournalsAreDroppedFirstAndThenTheOldest(t *testing.T) {
	store := newStore(t, 4*blockSize)
	must(t, os.WriteFile(store.path("notes.txt"), nil, 0o600))
	for i, pass := range []string{"d", "c", "b", "a"} {
		must(t, tryPass(store, pass, 0, 1))
		must(t, os.Chtimes(store.path(pass+suffixPass), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	store.MarkCopied("a")
	store.MarkUndone("b")
	if !signalsADrop(store) {
		t.Error("that the store is nearly full is not signalled")
	}
	store = reopen(t, store)
	must(t, tryPass(store, "e", 0, 1))
	wantNames(t, store, "a.copied", "c.pass", "d.pass", "e.pass", "notes.txt")
	must(t, tryPass(store, "f", 0, 1))
	wantNames(t, store, "c.pass", "d.pass", "e.pass", "f.pass", "notes.txt")
	if signalsADrop(store) {
		t.Error("a loss is signalled for journals that nobody needs")
	}
	must(t, tryPass(store, "g", 0, 1))
	wantNames(t, store, "c.pass", "e.pass", "f.pass", "g.pass", "notes.txt")
	if !signalsADrop(store) {
		t.Error("the loss is not signalled")
	}
	_, err := store.Read("d")
	wantError(t, err, ErrNoJournal)
}

func TestPassStopsAtHalfOfTheSpaceAndOtherJournalsStay(t *testing.T) {
	store := newStore(t, 8*blockSize)
	must(t, errors.Join(tryPass(store, "a", 0, 2), tryPass(store, "b", 0, 2)))
	wantError(t, tryPass(store, "large", 0, 50), ErrUnwritten, ErrOutgrown)
	wantNames(t, store, "a.pass", "b.pass", "large.pass")

	held, err := Open(t.Context(), store.path("large.pass"))
	must(t, err)
	defer held.Close()
	if held.Count() < int64(4*len(noise(0))) || held.Unended() != 0 {
		t.Errorf("it holds %d changes and lacks %d ends, want four batches at least and its end", held.Count(), held.Unended())
	}
	size, err := store.Size("large")
	must(t, err)
	wantError(t, tryPass(store, "retry", OnDisk(size), 1), ErrOutgrown)
	wantNames(t, store, "a.pass", "b.pass", "large.pass")
}

func TestRunningPassesKeepTheirJournals(t *testing.T) {
	store := newStore(t, 2*blockSize)
	a, b := record(t, store, "a", 1), record(t, store, "b", 1)
	wantError(t, tryPass(store, "c", 0, 1), errFull)
	must(t, errors.Join(a.Close(), b.Close()))
	wantNames(t, store, "a.pass", "b.pass")
}

func TestLowerBoundDropsEndedPassesAndStopsRunningOnes(t *testing.T) {
	store := newStore(t, 1<<20)
	must(t, tryPass(store, "ended", 0, 3))
	running := record(t, store, "running", 2)
	store.SetMaxSize(2 * blockSize)
	wantNames(t, store, "running.pass")
	wantError(t, running.Append(noise(2)), ErrOutgrown)
	store.SetMaxSize(1 << 20)
	wantError(t, running.Append(noise(3)), ErrOutgrown) // It could refer back to the batch that is not there.
	must(t, running.Close())
	wantChanges(t, contents(t, store.path("running.pass")), slices.Concat(noise(0), noise(1)))
}

func TestSizeZeroDropsNoJournal(t *testing.T) {
	store := newStore(t, 1<<20)
	must(t, tryPass(store, "a", 0, 1))
	store.SetMaxSize(0)
	if store = reopen(t, store); !store.IsOff() {
		t.Error("journals are not off")
	}
	wantNames(t, store, "a.pass")
}

func TestPassCannotNameAFileElsewhere(t *testing.T) {
	store := newStore(t, 1<<20)
	wantError(t, tryPass(store, "../a", 0, 1), ErrUnwritten)
	if entries, _ := os.ReadDir(filepath.Dir(store.dir)); len(entries) != 1 {
		t.Errorf("beside the store: %v", entries)
	}
	writeFile(t, store.path("../b.pass"), noise(0))
	_, err := store.Read("../b")
	wantError(t, err, ErrNoJournal)
}
