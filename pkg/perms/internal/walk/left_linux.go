package walk

import (
	"slices"
	"sync"
)

// A program may write .tmp in the top, which lacks setgid until the end, and rename it into
// a directory that the walk has finished. A search finds it there, and that directory has no
// snapshot any more. So the walk remembers the entries that it has left as old, and that
// could be taken for such a file.

// leftSet holds those entries, for the whole tree. So a name is hashed with its directory's inode number.
type leftSet struct {
	mu     sync.Mutex
	hashes hashSet
	state  leftState
}

type leftState uint8

const (
	// leftUnknown is for a walk that was resumed, or has left too many entries.
	leftUnknown leftState = iota
	leftFilling
	// leftComplete is from the first search on. The hashes are then sorted.
	leftComplete
)

// begin prepares s for a Run. Only a first round from the start of the tree meets all old entries.
func (s *leftSet) begin(round Round, fromStart bool) {
	switch {
	case round == First && fromStart:
		s.hashes, s.state = nil, leftFilling
	case round == Search && s.state == leftFilling:
		slices.Sort(s.hashes)
		s.state = leftComplete
	}
}

// NoteLeft says that an entry of d is old, whatever its times come to be.
func (d *Dir) NoteLeft(name string, number uint64) {
	s := &d.walker.left
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.state != leftFilling:
	case int64(len(s.hashes)) >= d.walker.limits().snapshots:
		s.hashes, s.state = nil, leftUnknown
	default:
		s.hashes = append(s.hashes, hashDir(name, d.number), hashInode(number))
	}
}

// GainedSinceFinished reports whether the walk has been through d before, and did not leave that entry, there or elsewhere.
func (d *Dir) GainedSinceFinished(name string, number uint64) bool {
	if d.snapshot != nil || d.round == First {
		return false
	}
	s := &d.walker.left
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != leftComplete {
		return false
	}
	return !s.hashes.has(hashDir(name, d.number)) && !s.hashes.has(hashInode(number))
}
