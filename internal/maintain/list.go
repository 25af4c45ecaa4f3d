//go:build linux

package maintain

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// catchUp says whether a directory's next listing queues a repair for each
// entry. That is how entries are repaired which no event has named.
type catchUp uint8

const (
	catchUpNone catchUp = iota
	// catchUpIfRecent is for a directory that a search has found. Its entries are
	// repaired unless its ctime is limits.clockSlack older than the watcher.
	catchUpIfRecent
	// catchUpAll is for a directory that is new or was opened up, and for all below it.
	catchUpAll
)

// listIfNeeded lists a watched directory if it has entries to catch up on, or may have subdirectories that lack a watch.
func (w *watcher) listIfNeeded(handle *perms.Directory, dir *directory, a action) error {
	w.mu.Lock()
	upToDate := a == watchNew && dir.catchUp == catchUpNone
	w.mu.Unlock()
	if upToDate {
		return nil
	}
	ctime, err := handle.Changed()
	if err != nil {
		return err
	}
	level, needed := w.beginListing(dir, ctime)
	if needed {
		err = w.list(handle, dir, level)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil { // The next try has to list it again.
		dir.catchUp, dir.listedCtime = max(dir.catchUp, level), time.Time{}
		return err
	}
	if a == watchExisting {
		// The search goes on into every watched subdirectory. That also finds
		// those that another node has removed, which no listing or event names.
		for name := range dir.children {
			w.enqueue(itemKey{dir, name, watchExisting}, time.Now())
		}
	}
	return nil
}

// beginListing marks dir as listed at that ctime. It returns what the listing has to catch up on, and whether one is needed at all.
func (w *watcher) beginListing(dir *directory, ctime time.Time) (level catchUp, needed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	level = dir.catchUp
	if level == catchUpIfRecent && w.began.Sub(ctime) >= w.limits.clockSlack {
		level = catchUpNone
	}
	// Only an old ctime proves that nothing has changed: a coarse clock gives two close changes the same one.
	unchanged := ctime.Equal(dir.listedCtime) && w.lastSearch.Sub(ctime) > w.limits.clockSlack
	dir.catchUp, dir.listedCtime = catchUpNone, ctime
	return level, level != catchUpNone || !unchanged
}

// list queues a watch for each subdirectory and, unless level is catchUpNone, a repair for each entry.
func (w *watcher) list(handle *perms.Directory, dir *directory, level catchUp) error {
	names := 0
	return handle.List(func(name string, isDir bool) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		names++
		if names > w.limits.maxListed {
			w.lacksWatches = true
			if level != catchUpNone {
				w.miss(missBacklog)
			}
			return false
		}
		now := time.Now()
		if isDir {
			w.enqueueListedDir(dir, name, level, now)
		}
		if key := (itemKey{dir, name, repair}); level != catchUpNone && !w.backlog.has(key) {
			// The entry may have been created just now, so it waits for the quiet period too.
			if it := w.enqueue(key, now.Add(w.limits.quiet)); it != nil {
				it.state = listed
			}
		}
		return !dir.dropped
	})
}

func (w *watcher) enqueueListedDir(parent *directory, name string, level catchUp, now time.Time) {
	key := itemKey{parent, name, watchExisting}
	if level == catchUpAll {
		key.action = watchNew
	}
	switch {
	case w.backlog.has(key):
	case key.action == watchExisting && key.child() == nil && !w.hasRoomForExistingDir():
		w.lacksWatches = true
	default:
		w.enqueue(key, now)
	}
}

// hasRoomForExistingDir reports whether a watch would be left after those that a search has queued.
func (w *watcher) hasRoomForExistingDir() bool {
	room := w.tree.quota.room()
	if w.watching && room > 0 { // A later search also queues the watched directories, which need no room.
		room += len(w.tree.byWatch)
	}
	return len(w.backlog.queues[watchExisting]) < room
}
