package undo

import "sync"

// entrySet is some of a pass's entries, by their index. It takes a bit for each
// entry up to its last, and is safe for concurrent use.
type entrySet struct {
	mu    sync.Mutex
	words []uint64
}

func (s *entrySet) add(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.words) <= index/64 {
		s.words = append(s.words, 0)
	}
	s.words[index/64] |= 1 << (index % 64)
}

func (s *entrySet) has(index int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return index/64 < len(s.words) && s.words[index/64]&(1<<(index%64)) != 0
}

func (s *entrySet) empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.words) == 0
}
