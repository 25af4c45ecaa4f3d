package perms

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// linkLocks gives a wrong file with several names to one worker at a time. A
// second one could see it between chown and chmod, without its set-ID bits, and
// keep it so. Once changed it is found right, so only files in flight are kept.
type linkLocks struct {
	// unused is set for a dry run, which changes nothing.
	unused bool
	// releases counts the files that were unlocked.
	releases atomic.Uint64

	mu sync.Mutex
	// held has a channel for each file, which is closed when it is unlocked.
	held map[fd.Identity]chan struct{}
	// released is a ring of the inode numbers that were unlocked last.
	released *[1024]uint64
}

// acquire locks e, which was read when releases was since. It fails if another
// worker has e, or may have changed it after that.
func (l *linkLocks) acquire(e *entry, since uint64) bool {
	if l.unused || !e.hasSeveralNames() {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held, l.released = map[fd.Identity]chan struct{}{}, new([1024]uint64)
	}
	id, now, ring := e.status.Identity(), l.releases.Load(), uint64(len(l.released))
	if l.held[id] != nil || now-since > ring {
		return false
	}
	for i := since; i < now; i++ {
		if l.released[i%ring] == e.status.Number {
			return false
		}
	}
	l.held[id] = make(chan struct{})
	return true
}

// release unlocks an entry that was acquired.
func (l *linkLocks) release(e *entry) {
	if l.unused || !e.hasSeveralNames() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	id := e.status.Identity()
	close(l.held[id])
	delete(l.held, id)
	l.released[l.releases.Load()%uint64(len(l.released))] = e.status.Number
	l.releases.Add(1)
}

// await returns once no worker has e. The caller must hold no file itself.
func (l *linkLocks) await(ctx context.Context, e *entry) {
	l.mu.Lock()
	held := l.held[e.status.Identity()]
	l.mu.Unlock()
	if held != nil {
		select {
		case <-held:
		case <-ctx.Done():
		}
	}
}
