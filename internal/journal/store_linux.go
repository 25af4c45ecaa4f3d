package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// ErrNoJournal says that a store holds no journal of the pass, or only an empty file.
var ErrNoJournal = errors.New("no journal on this node")

// A journal's file has the name of its pass, and one of these suffixes.
const (
	suffixPass = ".pass"
	// The others mark a journal that nobody needs this node for. Those are dropped first when space is short.
	suffixCopied = ".copied"
	suffixUndone = ".undone"
)

const blockSize = 4096

// Store is a directory of journals, one for each pass, whose total size is
// bounded. It is safe for concurrent use.
type Store struct {
	dir     string
	dropped chan struct{}

	mu      sync.Mutex
	maxSize int64
	used    int64
	files   []*storedFile // Oldest first.
	packers packers
}

type storedFile struct {
	name string
	// size is what it takes of the disk.
	size     int64
	modified time.Time
	writing  bool
}

// OpenStore creates dir if need be, and loads the journals in it. It fails only if dir is there and
// cannot be read. If dir cannot be written, its journals can still be undone, and each Writer fails.
func OpenStore(dir string, maxSize int64) (*Store, error) {
	s := &Store{dir: dir, dropped: make(chan struct{}, 1)}
	_ = s.makeDir() // Each Writer tries again.
	if err := s.load(); err != nil {
		return nil, fmt.Errorf("opening the journals: %w", err)
	}
	s.SetMaxSize(maxSize)
	return s, nil
}

// makeDir is repeated for each journal: someone may have cleared the directory
// away to make room, or made it writable.
func (s *Store) makeDir() error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(s.dir, 0o700)
}

// load ignores files whose names are not the store's.
func (s *Store) load() error {
	_ = os.RemoveAll(s.path(legacySpareDir))
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	suffixes := []string{suffixPass, suffixCopied, suffixUndone, suffixLegacy, suffixLegacyUpkeep}
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !slices.Contains(suffixes, filepath.Ext(entry.Name())) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		s.files = append(s.files, &storedFile{name: entry.Name(), size: OnDisk(info.Size()), modified: info.ModTime()})
		s.used += OnDisk(info.Size())
	}
	slices.SortStableFunc(s.files, func(a, b *storedFile) int { return a.modified.Compare(b.modified) })
	return nil
}

// OnDisk counts whole blocks, so that many tiny journals are bounded too.
func OnDisk(size int64) int64 { return (size + blockSize - 1) / blockSize * blockSize }

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// SetMaxSize changes the bound, and drops what no longer fits. 0 switches journals off, and drops none.
func (s *Store) SetMaxSize(maxSize int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxSize = maxSize
	if maxSize > 0 {
		_ = s.makeRoom(0) // What is still too much belongs to running passes, which stop at their next batch.
	}
}

// IsOff reports whether passes are to go without a journal.
func (s *Store) IsOff() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.maxSize == 0
}

// Dropped gets a signal when the only copy of a journal has been dropped to make room. It also
// gets one when three quarters of the space have filled, in time to mark journals that are not needed.
func (s *Store) Dropped() <-chan struct{} { return s.dropped }

// Needed names the passes that have ended, and whose journals are marked neither as copied nor as undone.
func (s *Store) Needed() (passes []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, file := range s.files {
		if pass, needed := strings.CutSuffix(file.name, suffixPass); needed && !file.writing {
			passes = append(passes, pass)
		}
	}
	return passes
}

// Size returns the size of a pass's journal. The error may be ErrNoJournal.
func (s *Store) Size(pass string) (int64, error) {
	_, size, err := s.find(pass)
	return size, err
}

// Read returns a pass's journal whole.
func (s *Store) Read(pass string) ([]byte, error) {
	path, _, err := s.find(pass)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func (s *Store) find(pass string) (path string, size int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Locate(s.dir, pass)
}

// Locate returns the file of a pass's journal in a store's directory, and its size. The error may be ErrNoJournal.
func Locate(dir, pass string) (path string, size int64, err error) {
	if err := checkName(pass); err != nil {
		return "", 0, err
	}
	for _, suffix := range []string{suffixPass, suffixCopied, suffixUndone} {
		path := filepath.Join(dir, pass+suffix)
		switch info, err := os.Lstat(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return "", 0, err
		case info.Size() > int64(len(header)):
			return path, info.Size(), nil
		}
	}
	return "", 0, ErrNoJournal
}

func checkName(pass string) error {
	if pass == "" || strings.ContainsAny(pass, "./\x00") {
		return fmt.Errorf("%w: %q cannot name one", ErrNoJournal, pass)
	}
	return nil
}

// MarkCopied notes that a pass's journal is safe elsewhere.
func (s *Store) MarkCopied(pass string) { s.rename(pass+suffixPass, pass+suffixCopied) }

// MarkUndone notes that a pass's journal is now only of use to its history.
func (s *Store) MarkUndone(pass string) { s.rename(pass+suffixPass, pass+suffixUndone) }

// rename may fail: the journal then only stays longer than others.
func (s *Store) rename(from, to string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file := s.named(from); file != nil && os.Rename(s.path(from), s.path(to)) == nil {
		file.name = to
	}
}

// Remove deletes a pass's journal, if the store has it. If that fails, it is dropped when space is short.
func (s *Store) Remove(pass string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file := cmp.Or(s.named(pass+suffixPass), s.named(pass+suffixCopied), s.named(pass+suffixUndone)); file != nil {
		_ = s.remove(file)
	}
}

// The caller of the methods below holds the lock.

func (s *Store) named(name string) *storedFile {
	if at := slices.IndexFunc(s.files, func(file *storedFile) bool { return file.name == name }); at >= 0 {
		return s.files[at]
	}
	return nil
}

// makeRoom drops journals until n more bytes fit.
func (s *Store) makeRoom(n int64) error {
	if nearlyFull := s.maxSize / 4 * 3; s.used <= nearlyFull && s.used+n > nearlyFull {
		s.signal()
	}
	for s.used+n > s.maxSize {
		file := s.nextToDrop()
		if file == nil {
			return errFull
		}
		if err := s.remove(file); err != nil {
			return err
		}
		if !file.isDispensable() {
			s.signal()
		}
	}
	return nil
}

func (s *Store) signal() {
	select {
	case s.dropped <- struct{}{}:
	default:
	}
}

// nextToDrop picks the oldest journal that is copied or undone, or else the oldest. One that
// is larger than the whole store goes early too, or it would take all older ones with it.
func (s *Store) nextToDrop() (oldest *storedFile) {
	for _, file := range s.files {
		switch {
		case file.writing:
		case file.isDispensable(), file.size > s.maxSize:
			return file
		case oldest == nil:
			oldest = file
		}
	}
	return oldest
}

func (f *storedFile) isDispensable() bool {
	return strings.HasSuffix(f.name, suffixCopied) || strings.HasSuffix(f.name, suffixUndone)
}

func (s *Store) remove(file *storedFile) error {
	if err := os.Remove(s.path(file.name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.used -= file.size
	s.files = slices.DeleteFunc(s.files, func(other *storedFile) bool { return other == file })
	return nil
}
