package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// ErrNoJournal says that the store holds no pass of the scope.
var ErrNoJournal = errors.New("no journal on this node")

// Store is a directory of journals, one for each pass, whose total size is
// bounded. It is safe for concurrent use.
type Store struct {
	dir string

	mu      sync.Mutex
	maxSize int64
	used    int64
	serial  uint64
	// passes and losses are ordered by age, oldest first.
	passes  []*storedPass
	losses  []loss
	undoing map[string]bool
	packers packers
}

// OpenStore creates dir if need be, and takes up the journals in it.
func OpenStore(dir string, maxSize int64) (*Store, error) {
	s := &Store{dir: dir, undoing: map[string]bool{}}
	if err := s.load(); err != nil {
		return nil, fmt.Errorf("opening the journals: %w", err)
	}
	s.SetMaxSize(maxSize)
	return s, nil
}

// SetMaxSize changes the bound, and drops what no longer fits.
func (s *Store) SetMaxSize(maxSize int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxSize = maxSize
	s.shrink()
}

// Undo takes back all the passes of a scope, newest first. Their journals stay
// until the scope's next pass, so that it can be run again.
func (s *Store) Undo(ctx context.Context, scopeID string, tree *perms.Tree, opts UndoOptions) (UndoResult, error) {
	paths, lost, err := s.beginUndo(scopeID)
	if err != nil {
		return UndoResult{}, err
	}
	result, err := undo(ctx, paths, tree, opts)
	if lost != nil {
		result.Incomplete = lost.Error()
	}
	s.endUndo(scopeID, paths, err == nil && !opts.DryRun && result.Failed == 0)
	return result, err
}

// beginUndo keeps the scope's journals from being dropped, and lists them.
func (s *Store) beginUndo(scope string) (paths []string, lost, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pass := range s.passesOf(scope) {
		if pass.writer != nil {
			return nil, nil, errors.New("a pass is still at work on it; try again in a moment")
		}
		paths = append(paths, s.path(pass.name()))
	}
	lost = s.lossOf(scope)
	switch {
	case s.undoing[scope]:
		return nil, nil, errors.New("another undo is at work on it")
	case len(paths) == 0 && lost != nil:
		return nil, nil, fmt.Errorf("%w: %w", ErrNoJournal, lost)
	case len(paths) == 0:
		return nil, nil, ErrNoJournal
	}
	s.undoing[scope] = true
	return paths, lost, nil
}

func (s *Store) endUndo(scope string, paths []string, done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.undoing, scope)
	if done {
		for _, pass := range s.passesOf(scope) {
			if slices.Contains(paths, s.path(pass.name())) {
				s.markUndone(pass)
			}
		}
	}
	s.shrink()
}

// Writer records one pass in a store.
type Writer struct {
	store *Store
	scope string

	// The store's lock guards the rest.
	log    passLog
	pass   *storedPass
	lost   error
	closed bool
}

// Begin returns the writer for a pass, which creates nothing until its first
// batch. scopeID names the scope for good, in at most 128 letters and digits.
func (s *Store) Begin(scopeID string) *Writer {
	w := &Writer{store: s, scope: scopeID}
	if scopeID == "" || len(scopeID) > 128 || strings.ContainsAny(scopeID, "./\x00") {
		w.lost = fmt.Errorf("%q cannot name a journal", scopeID)
	}
	return w
}

// Append fits [perms.Options.BeforeChange]. A batch that cannot be recorded
// does not stop the pass; Close tells of it. It fails only after Close.
func (w *Writer) Append(batch []perms.Change) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.closed {
		return fmt.Errorf("writing the journal: %w", os.ErrClosed)
	}
	if w.lost == nil && len(batch) > 0 {
		if err := w.record(batch); err != nil {
			w.lose(err)
		}
	}
	return nil
}

func (w *Writer) record(batch []perms.Change) error {
	s := w.store
	if w.pass == nil {
		s.forgetUndone(w.scope)
	}
	frames, err := w.log.build(&s.packers, batch)
	if err != nil {
		return err
	}
	growth := onDisk(w.log.size + int64(len(frames)) + endFrameSize)
	if w.pass != nil {
		growth -= w.pass.size
	}
	if !s.makeRoom(growth) {
		return errOutgrown
	}
	if w.pass == nil {
		if w.pass, w.log.file, err = s.create(w); err != nil {
			return err
		}
	}
	w.pass.size += growth
	s.used += growth
	return w.log.write(frames)
}

// lose stops the recording, and leaves word of it for whoever comes later.
func (w *Writer) lose(err error) {
	why := errOutgrown
	if !errors.Is(err, errOutgrown) {
		why, err = errUnwritten, fmt.Errorf("%w: %w", errUnwritten, err)
	}
	w.lost = err
	w.log.broken = true
	w.store.packers.release(&w.log.encoder)
	w.store.noteLoss(w.scope, why)
}

// Close ends the pass. An error says why this pass, or an earlier one of the
// scope, cannot be undone in full.
func (w *Writer) Close() error {
	s := w.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.closed {
		w.closed = true
		s.packers.release(&w.log.encoder)
		if w.pass != nil {
			w.closeFile()
		}
	}
	if w.lost != nil {
		return w.lost
	}
	return s.lossOf(w.scope)
}

// closeFile lets go of the store's lock while it waits for the disk.
func (w *Writer) closeFile() {
	w.log.end()
	w.store.mu.Unlock()
	err := w.log.close()
	syncDir(w.store.dir)
	w.store.mu.Lock()
	if err != nil && w.lost == nil {
		w.lose(err)
	}
	w.pass.writer = nil
}
