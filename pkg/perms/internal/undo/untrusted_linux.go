package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Whoever writes an untrusted record chooses the owners and modes in its scope.
// What is here keeps that from having any effect outside it.

// maxLinkedFiles bounds the memory of linkCounts.
const maxLinkedFiles = 100_000

var (
	errLinkedOutside = errors.New("it may have a hard link outside the directory of the pass, so only the journal on the node that made the pass can restore it")
	errDevice        = errors.New("it is a device, so only the journal on the node that made the pass can restore it")
)

// linkCounts is how many names some files have in a pass's directory.
type linkCounts struct {
	mu    sync.Mutex
	names map[inodeKey]uint32
	// counted is set once the names are, and err if some may have been missed.
	counted bool
	err     error
}

// want asks for the names of a file to be counted.
func (l *linkCounts) want(st fd.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.names == nil {
		l.names = map[inodeKey]uint32{}
	}
	if len(l.names) < maxLinkedFiles {
		l.names[keyOf(st)] = 0
	}
}

// count lists the whole scope. It must not run beside any other method.
func (l *linkCounts) count(ctx context.Context, scope fd.Handle) {
	s := search[uint64]{
		enter: func(_ string, st fd.Status, _ uint64) uint64 { return st.Device },
		listed: func(dir fd.Handle, _ string, device uint64, entry fd.Listed) error {
			inode := inodeKey{device, entry.Number}
			if _, wanted := l.names[inode]; !wanted {
				return nil
			}
			st, err := statEntry(dir, entry.Name)
			if err == nil && inode == keyOf(st) {
				l.names[inode]++
			}
			return err
		},
		done: func() bool { return false },
	}
	l.counted, l.err = true, s.run(ctx, scope)
}

func hasSeveralNames(st fd.Status) bool { return st.Links > 1 && !st.Kind.IsDir() }

// checkContained returns an error if a change to the entry could matter outside the pass's directory.
func (l *linkCounts) checkContained(st fd.Status) error {
	switch {
	case st.Kind&fs.ModeDevice != 0:
		return errDevice
	case !hasSeveralNames(st), l.names[keyOf(st)] == st.Links:
		return nil
	case l.err != nil:
		return fmt.Errorf("counting its hard links: %w", l.err)
	}
	return errLinkedOutside
}
