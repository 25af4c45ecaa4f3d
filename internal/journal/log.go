package journal

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// frameGoal is how many bytes of records make a frame full.
	frameGoal    = 128 << 10
	endFrameSize = frameHeadSize + frameTailSize
)

// passLog appends one pass to a file. It is not safe for concurrent use.
type passLog struct {
	file *os.File
	// size is where the next frame goes.
	size int64
	// begun says that the file holds the pass's first frame.
	begun bool
	// broken says that frames were built and have not reached the disk, so none may follow.
	broken  bool
	encoder encoder
}

// build returns the bytes that record batch, for write.
func (l *passLog) build(z *packers, batch []perms.Change) ([]byte, error) {
	if l.broken {
		return nil, errors.New("an earlier write failed")
	}
	l.broken = true // Until write has succeeded.
	var out, plain []byte
	if l.size == 0 {
		out = append(out, header...)
	}
	if !l.begun {
		out = l.appendFrame(out, frameBegin, binary.AppendVarint(nil, time.Now().Unix()))
	}
	// Neighbours in this order share most of their paths.
	batch = slices.SortedStableFunc(slices.Values(batch), func(a, b perms.Change) int { return strings.Compare(a.Path, b.Path) })
	l.encoder.prepare(batch)
	for i, change := range batch {
		if err := checkPath(change.Path); err != nil {
			return nil, err
		}
		plain = l.encoder.append(plain, change)
		if len(plain) >= frameGoal || i == len(batch)-1 {
			out = l.appendFrame(out, frameChanges, z.pack(&l.encoder, plain))
			plain = plain[:0]
		}
	}
	return out, nil
}

func (l *passLog) appendFrame(out []byte, kind frameKind, payload []byte) []byte {
	return appendFrame(out, l.size+int64(len(out)), kind, payload)
}

func (l *passLog) write(frames []byte) error {
	n, err := l.file.Write(frames)
	l.size += int64(n)
	if err != nil {
		return err
	}
	l.begun, l.broken = true, false
	return nil
}

// sync waits for the disk. Linux reports a failed write only once, so after an error
// a frame may be missing from the disk, and none may follow it.
func (l *passLog) sync() error {
	err := l.file.Sync()
	if err != nil {
		l.broken = true
	}
	return err
}

// end marks the pass as recorded in full, if it is.
func (l *passLog) end() {
	if l.begun && !l.broken {
		// An error is ignored, since every change can be undone without the end frame.
		n, _ := l.file.Write(l.appendFrame(nil, frameEnd, nil))
		l.size += int64(n)
	}
	l.broken = true
}

// close waits for the disk.
func (l *passLog) close() error { return errors.Join(l.sync(), l.file.Close()) }

// syncDir makes a new file's name survive a crash. It ignores errors, since not every file system can.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
