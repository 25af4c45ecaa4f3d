package perms

import (
	"maps"
	"slices"
	"sync"
)

// maxLosses bounds the memory of a pass over a tree with very many owners and groups.
const maxLosses = 4096

// Loss is a change that has taken access from an entry's old owner or group. It
// stands for all entries that changed alike. [Identity.Loses] tells whom it affects.
type Loss struct{ Before, After Attrs }

// lossSet gathers the distinct Losses of a pass. It is safe for concurrent use.
type lossSet struct {
	mu     sync.Mutex
	losses map[Loss]struct{}
}

// note adds the change of an entry, if anyone can lose by it.
func (s *lossSet) note(before inode, after Attrs) {
	groupLoses := before.GID != after.GID && before.benefitsGroup()
	if !groupLoses && before.UID == after.UID {
		return
	}
	if !before.kind.IsDir() { // On a file, setgid hands nothing down.
		before.Mode &^= setgid
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.losses == nil {
		s.losses = map[Loss]struct{}{}
	}
	if len(s.losses) < maxLosses {
		s.losses[Loss{before.Attrs, after}] = struct{}{}
	}
}

// all is for when the workers have ended.
func (s *lossSet) all() []Loss { return slices.Collect(maps.Keys(s.losses)) }
