package perms

import "sync"

// mostLinked bounds the memory for files with several links.
const mostLinked = 1 << 15

// identity tells inodes apart. One mount may hold several devices, as btrfs
// does, and a deleted inode's number may be given to a new one.
type identity struct {
	device, number uint64
	born           int64
}

// links gives each wrong file with several names to one worker. A second one
// could see it between chown and chmod, without its set-ID bits, and keep it so.
//
// It remembers the latest files only. An older one has long been changed, and
// is found right; only a dry run counts it again.
type links struct {
	mu           sync.Mutex
	newer, older map[identity]bool
}

// claim reports whether the file is the caller's to change.
func (l *links) claim(id identity) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.newer[id] || l.older[id] {
		return false
	}
	if l.newer == nil || len(l.newer) == mostLinked/2 {
		l.newer, l.older = map[identity]bool{}, l.newer
	}
	l.newer[id] = true
	return true
}

// release lets another name try a file that could not be changed.
func (l *links) release(id identity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.newer, id)
	delete(l.older, id)
}
