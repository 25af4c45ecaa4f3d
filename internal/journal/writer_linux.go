package journal

import (
	"errors"
	"fmt"
	"os"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

var (
	// ErrUnwritten is wrapped by every error of a Writer.
	ErrUnwritten = errors.New("its undo journal cannot be written")
	// ErrOutgrown says that journalMaxSize is the cause, and not the disk.
	ErrOutgrown = errors.New("journalMaxSize is too small")

	errHalfFull = fmt.Errorf("%w: one pass may fill half of it", ErrOutgrown)
	errFull     = fmt.Errorf("%w: the passes that are running have filled it", ErrOutgrown)
)

// Writer records one pass in a store. It is not safe for concurrent use.
type Writer struct {
	store   *Store
	pass    string
	earlier int64

	// The store's lock guards *file, and the compressor that is lent to log.
	log  passLog
	file *storedFile
	// err ends the recording, since a later frame would refer back to the one that was not written.
	err error
}

// Begin returns the writer for a pass, which creates nothing until its first batch. A pass may fill half
// of the store. earlier is the size of its journals from before an interruption, which counts towards that half.
func (s *Store) Begin(pass string, earlier int64) *Writer {
	return &Writer{store: s, pass: pass, earlier: earlier, err: checkName(pass)}
}

// Append fits [perms.Options.BeforeChange]. It returns once the batch is on the disk, since the
// volume's server keeps the changes if this node loses power. Its error stops the pass, so that
// nothing is changed that is not on record.
func (w *Writer) Append(batch []perms.Change) error {
	if w.err == nil && len(batch) > 0 {
		isFirst := !w.log.begun
		w.err = w.record(batch)
		if w.err == nil {
			w.err = w.log.sync() // The store is not locked, so other passes need not wait.
		}
		if w.err == nil && isFirst {
			syncDir(w.store.dir)
		}
	}
	if w.err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritten, w.err)
	}
	return nil
}

func (w *Writer) record(batch []perms.Change) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	frames, err := w.log.build(&w.store.packers, batch)
	if err == nil {
		err = w.growTo(OnDisk(w.log.size + int64(len(frames)) + endFrameSize))
	}
	if err != nil {
		w.log.broken = false // The file is whole, and holds all that the pass has changed. So it gets its end.
		return err
	}
	return w.log.write(frames)
}

// growTo reserves space in the store, and creates the file if this is the first batch.
func (w *Writer) growTo(size int64) error {
	s, growth := w.store, size
	if w.file != nil {
		growth -= w.file.size
	}
	if w.earlier+size > s.maxSize/2 {
		return errHalfFull
	}
	if err := s.makeRoom(growth); err != nil {
		return err
	}
	if w.file == nil {
		if err := w.create(); err != nil {
			return err
		}
	}
	w.file.size += growth
	s.used += growth
	return nil
}

func (w *Writer) create() error {
	s, name := w.store, w.pass+suffixPass
	if err := s.makeDir(); err != nil {
		return err
	}
	file, err := os.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w.log.file = file
	w.file = &storedFile{name: name, writing: true}
	s.files = append(s.files, w.file)
	return nil
}

// Close ends the pass, and waits for the disk. It is called once.
func (w *Writer) Close() error {
	s := w.store
	w.err = os.ErrClosed
	s.mu.Lock()
	s.packers.release(&w.log.encoder)
	s.mu.Unlock()
	if w.file == nil {
		return nil
	}

	w.log.end()
	err := w.log.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	w.file.writing = false
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritten, err)
	}
	return nil
}
