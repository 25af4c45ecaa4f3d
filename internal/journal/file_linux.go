package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// File records one pass in a file of the caller's choice.
type File struct {
	mu      sync.Mutex
	log     passLog
	packers packers
}

// OpenFile creates a journal, or opens one so as to add a pass to it. It
// refuses a file that holds anything else, and one that is in use.
func OpenFile(ctx context.Context, path string) (*File, error) {
	file, err := openTrusted(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	size, err := resume(ctx, file)
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	syncDir(filepath.Dir(path))
	return &File{log: passLog{file: file, size: size}}, nil
}

// resume readies a file for another pass, and returns its size.
func resume(ctx context.Context, file *os.File) (int64, error) {
	_, end, err := scan(ctx, file)
	if err != nil {
		return 0, err
	}
	if err := file.Chmod(0o600); err != nil {
		return 0, err
	}
	// The file may be of version 1. With the new header, a program that knows only that
	// version refuses it as too new, and does not report the new pass as damage.
	if end > 0 {
		if _, err := file.WriteAt([]byte(header), 0); err != nil {
			return 0, err
		}
	}
	// What lies past the last whole frame was never acted on.
	if err := file.Truncate(end); err != nil {
		return 0, err
	}
	return file.Seek(end, io.SeekStart)
}

// Append fits [perms.Options.BeforeChange], and returns once the batch is on the disk.
// An error stops the pass, so that nothing is changed that is not on record.
func (f *File) Append(batch []perms.Change) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	frames, err := f.log.build(&f.packers, batch)
	if err == nil {
		err = f.log.write(frames)
	}
	if err == nil {
		err = f.log.sync()
	}
	if err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

// Close ends the pass and waits for the disk.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log.end()
	if err := f.log.close(); err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	return nil
}

// openTrusted opens and locks a journal that only the caller or root can have
// written: whoever writes a journal chooses the modes that undo sets.
func openTrusted(path string, flag, lock int) (*os.File, error) {
	// O_NONBLOCK is for a FIFO, which would hold the call for ever.
	file, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, 0o600)
	if errors.Is(err, syscall.ELOOP) && flag&syscall.O_NOFOLLOW != 0 {
		return nil, fmt.Errorf("%s is a symbolic link: name the journal itself", path)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the journal: %w", err)
	}
	info, err := file.Stat()
	if err == nil {
		err = checkTrusted(info)
	}
	// A file system without locks is no reason to refuse.
	if err == nil && errors.Is(syscall.Flock(int(file.Fd()), lock|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		err = errors.New("the journal is in use by another fix or undo")
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func checkTrusted(info fs.FileInfo) error {
	stat, ok := info.Sys().(*syscall.Stat_t)
	switch {
	case !ok || !info.Mode().IsRegular():
		return errors.New("a journal must be a regular file")
	case stat.Uid != 0 && int(stat.Uid) != os.Geteuid():
		return fmt.Errorf("it belongs to user %d, who could have forged it; if you trust it, make it yours with chown", stat.Uid)
	case info.Mode().Perm()&0o022 != 0:
		return errors.New("others can write to it, and could have forged it; if you trust it, chmod it to 600")
	}
	return nil
}
