package undo

import (
	"cmp"
	"context"
	"errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

const (
	// maxWaitingBytes bounds the memory of the directories that a search has yet to enter or finish.
	maxWaitingBytes = 8 << 20
	// waitingOverhead is about what one of them takes besides its name.
	waitingOverhead = 64
	// subdirsAtOnce is how many subdirectories make a search set a listing aside.
	subdirsAtOnce = 1024
)

var errSearchLimit = errors.New("there are too many directories to keep in memory")

// search lists every directory below a top, depth first, through no link and no other mount.
type search[T any] struct {
	// enter is given each directory, and what it returned for the parent. The top's path is empty.
	enter func(path string, st fd.Status, parent T) T
	// listed is given each entry of a directory.
	listed func(dir fd.Handle, path string, entered T, entry fd.Listed) error
	// done reports whether the search can end early.
	done func() bool

	resolver resolver
	buf      []byte
	levels   []level[T]
	// waiting is the bytes that count against maxWaitingBytes.
	waiting int
}

// level is a directory that a search is in.
type level[T any] struct {
	// pathSize is how much of the deepest level's path is this one's.
	pathSize int
	entered  T
	subdirs  []string
	// position is where its listing goes on, unless that is finished.
	position int64
	finished bool
}

// run goes on after an error, such as a directory that may not be listed, and returns the first.
func (s *search[T]) run(ctx context.Context, top fd.Handle) error {
	s.resolver, s.buf = resolver{top: top}, make([]byte, 32<<10)
	defer s.resolver.close()
	var path string
	var none T
	first := s.descend(ctx, path, none)
	for len(s.levels) > 0 && !s.done() {
		if s.waiting > maxWaitingBytes || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), errSearchLimit)
		}
		var err error
		at := &s.levels[len(s.levels)-1]
		path = path[:at.pathSize]
		switch {
		case len(at.subdirs) > 0:
			name := at.subdirs[0]
			at.subdirs = at.subdirs[1:]
			s.waiting -= len(name) + waitingOverhead
			path = join(path, name)
			err = s.descend(ctx, path, at.entered)
		case at.finished:
			s.levels = s.levels[:len(s.levels)-1]
			s.waiting -= waitingOverhead
		default:
			err = s.list(ctx, path, at)
			at.finished = at.finished || err != nil
		}
		if first == nil && err != nil && !isMissing(err) {
			first = errorAt(cmp.Or(path, "."), err)
		}
	}
	return first
}

func (s *search[T]) descend(ctx context.Context, path string, parent T) error {
	_, st, err := s.resolver.statDir(ctx, path)
	if err == nil {
		s.levels = append(s.levels, level[T]{pathSize: len(path), entered: s.enter(path, st, parent)})
		s.waiting += waitingOverhead
	}
	return err
}

// list goes on with a directory's listing, until its end or subdirsAtOnce.
func (s *search[T]) list(ctx context.Context, path string, at *level[T]) error {
	dir, err := s.resolver.enter(ctx, path)
	if err != nil {
		return err
	}
	listing, err := dir.Until(ctx).OpenListing()
	if err != nil {
		return err
	}
	defer listing.Close()
	if at.position != 0 {
		err = listing.SeekDir(at.position)
	}
	var entryErr error
	for err == nil && !at.finished && len(at.subdirs) < subdirsAtOnce {
		at.position, at.finished, err = listing.ListEach(s.buf, func(entry fd.Listed) {
			if entry.MayBeDir && !holdsSnapshots(entry.Name) {
				at.subdirs = append(at.subdirs, entry.Name)
				s.waiting += len(entry.Name) + waitingOverhead
			}
			if err := s.listed(dir, path, at.entered, entry); !isMissing(err) {
				entryErr = cmp.Or(entryErr, err)
			}
		})
	}
	return cmp.Or(err, entryErr)
}

// holdsSnapshots reports whether file servers show old copies of a directory under
// this name. Those can have the device and the inode numbers of the originals.
func holdsSnapshots(name string) bool {
	return name == ".snapshot" || name == ".snapshots" || name == ".zfs"
}

// statEntry reads an entry of dir, unless it is a mount.
func statEntry(dir fd.Handle, name string) (fd.Status, error) {
	h, err := dir.Open(name)
	if err != nil {
		return fd.Status{}, err
	}
	defer h.Close()
	return h.StatFile()
}
