//go:build linux

package maintain

import (
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxTried bounds watcher.tried.
const maxTried = 256

// watchAndList watches the directory that an item names, and then lists it for what came before the watch.
func (w *watcher) watchAndList(parent *perms.Directory, it *item) error {
	handle := parent
	if !it.isTop() {
		w.markTried(it)
		var err error
		if handle, err = parent.Enter(it.name); err != nil {
			return w.handleEnterError(it, err)
		}
		defer handle.Close()
	}
	dir, err := w.watch(handle, it)
	if dir == nil {
		return err
	}
	return w.listIfNeeded(handle, dir, it.action)
}

// markTried must come before the directory is opened. Before Linux 6.10 even an O_PATH
// open causes IN_OPEN, which would queue the same directory again, without end.
func (w *watcher) markTried(it *item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tried == nil || len(w.tried) == maxTried {
		w.tried = map[itemKey]struct{}{}
	}
	w.tried[itemKey{it.dir, it.name, watchExisting}] = struct{}{}
}

// handleEnterError drops a directory that is private or gone, which is no failure. It returns any other error.
func (w *watcher) handleEnterError(it *item, err error) error {
	if !errors.Is(err, perms.ErrLeft) && !isGone(err) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// A directory that was renamed a moment ago has a newer item, and keeps its watches until that is due.
	if !w.backlog.has(itemKey{it.dir, it.name, watchNew}) {
		w.tree.drop(it.child())
	}
	if errors.Is(err, fs.ErrNotExist) {
		delete(w.tried, itemKey{it.dir, it.name, watchExisting})
	}
	return nil
}

// watch adds a watch for the directory that an item names. It returns nil if that gets none.
func (w *watcher) watch(handle *perms.Directory, it *item) (*directory, error) {
	w.mu.Lock()
	if it.dir.depth() >= w.limits.maxDepth || !w.tree.quota.take(1) {
		defer w.mu.Unlock()
		return w.reuseWatch(handle, it), nil
	}
	w.mu.Unlock()

	watch, err := w.inotify.add(handle, w)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		return w.addToTree(watch, handle, it)
	}
	w.tree.quota.give(1)
	if errors.Is(err, unix.ENOSPC) { // Other programs have used up fs.inotify.max_user_watches.
		w.handleNoWatch(it)
		return nil, nil
	}
	return nil, err
}

// addToTree records a watch that the kernel has returned. For an inode that is watched already, that is the old one.
func (w *watcher) addToTree(watch int, handle *perms.Directory, it *item) (*directory, error) {
	dir := w.tree.byWatch[watch]
	if _, removing := w.tree.toRemove[watch]; dir != nil || removing {
		w.tree.quota.give(1) // The quota counts this watch already.
	}
	if it.isTop() && it.dir.watch != 0 && it.dir.watch != watch {
		w.dropReplacedTop()
	}
	switch {
	case it.dir.dropped:
		if dir == nil {
			w.tree.toRemove[watch] = struct{}{}
		}
		return nil, nil
	case dir == nil:
		dir = &directory{}
		if it.isTop() {
			dir = it.dir
		}
		dir.inode, dir.watch, dir.catchUp = handle.Inode(), watch, catchUpIfRecent
		w.tree.byWatch[watch] = dir
		delete(w.tree.toRemove, watch)
	case !it.isTop() && it.dir.isUnder(dir):
		// After `mv a/b b; mv a b/a`, the tree may still have b in a. To put a in b would make a cycle.
		return nil, errReplaced
	}
	w.updateDir(dir, handle, it)
	return dir, nil
}

// reuseWatch is for when no watch can be added. It returns the directory if it has one under that name already.
func (w *watcher) reuseWatch(handle *perms.Directory, it *item) *directory {
	known := it.child()
	if it.isTop() {
		known = it.dir
	}
	isWatched := known != nil && known.watch != 0
	switch {
	case isWatched && known.inode == handle.Inode():
		w.updateDir(known, handle, it)
		return known
	case isWatched && it.isTop():
		w.dropReplacedTop()
	default:
		w.handleNoWatch(it)
	}
	return nil
}

// updateDir records where a watched directory was found, and whether its entries need repairs.
func (w *watcher) updateDir(dir *directory, handle *perms.Directory, it *item) {
	if it.action == watchNew {
		// Events have named all that was written in a directory that kept its watch: one that was
		// renamed within the scope, or a limited one. But if that is no longer limited, more is to be changed in it.
		keptWatch := dir.catchUp == catchUpNone && (dir.movedOut || dir.limited)
		openedUp := dir.limited && !handle.Limited()
		if !keptWatch || openedUp {
			dir.catchUp = catchUpAll
		}
		dir.active, dir.limited = time.Now(), false
	}
	dir.limited = dir.limited || handle.Limited()
	if it.isTop() {
		return
	}
	delete(w.tried, itemKey{it.dir, it.name, watchExisting})
	oldDepth := dir.depth()
	w.tree.place(dir, it.dir, it.name)
	if depth := dir.depth(); depth > oldDepth {
		pruned := w.tree.prune(dir, w.limits.maxDepth-depth)
		w.lacksWatches = w.lacksWatches || pruned
	}
}

// dropReplacedTop has the watcher start afresh. A running pod's subPath can
// be renamed, and kubelet then makes a new directory for the next pod.
func (w *watcher) dropReplacedTop() {
	w.tree.drop(w.tree.top)
	w.miss(missMoved)
}

// handleNoWatch notes that a directory got no watch. A new one is
// tried again, since makeRoomForNewDirs may free a watch for it.
func (w *watcher) handleNoWatch(it *item) {
	w.lacksWatches = true
	if it.action != watchNew {
		return
	}
	it.tries++
	if it.tries < maxTries {
		w.requeue(it, time.Now().Add(w.limits.quiet))
	} else {
		w.miss(missWatches)
	}
}
