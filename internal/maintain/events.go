//go:build linux

package maintain

import (
	"hash/crc32"
	"time"

	"golang.org/x/sys/unix"
)

// searchTimePerWatch keeps the searches of a large scope to ten directories a second, on average.
const searchTimePerWatch = 100 * time.Millisecond

// handle turns an event into items. It makes no system call, since other scopes' events may wait behind it.
func (w *watcher) handle(e event, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	dir := w.tree.byWatch[e.watch]
	switch {
	case w.stopped:
	case e.is(unix.IN_Q_OVERFLOW):
		w.miss(missOverflow)
		w.searchBy(now.Add(w.limits.retry))
	case dir == nil: // It was dropped, and its watch is about to be removed.
	case len(e.name) == 0:
		w.handleSelf(e, dir, now)
	case e.is(unix.IN_OPEN):
		w.handleOpen(e, dir, now)
	case e.is(unix.IN_CLOSE):
		w.handleClose(e, dir, now)
	default:
		w.handleChange(e, dir, now)
	}
}

// handleSelf is for an event about a watched directory itself.
func (w *watcher) handleSelf(e event, dir *directory, now time.Time) {
	switch {
	case e.is(unix.IN_UNMOUNT): // The file system's last mount has gone.
		if w.isBehind() {
			w.miss(missWriterLeft)
		}
		w.tree.drop(w.tree.top) // At once, or each directory's IN_IGNORED would queue an item in its parent.
		w.signal()
	case e.is(unix.IN_IGNORED): // It was deleted, or another scope's watcher has removed the watch.
		w.tree.drop(dir)
		if dir.parent != nil {
			w.enqueue(itemKey{dir.parent, dir.name, watchNew}, now.Add(w.limits.quiet))
		}
		w.signal()
	case e.is(unix.IN_OPEN | unix.IN_CLOSE):
		w.handleDirectoryUse(e, &dir.use, now)
	case e.is(unix.IN_ATTRIB) && dir == w.tree.top: // Any other directory's is also reported by its parent.
		dir.altered = now
		if w.nextTopProbe.IsZero() {
			w.nextTopProbe = w.lastTopProbe.Add(w.limits.retry)
			w.signal()
		}
	}
}

// handleChange is for an entry of dir that was created, deleted or renamed, or whose attributes have changed.
func (w *watcher) handleChange(e event, dir *directory, now time.Time) {
	key := itemKey{dir, string(e.name), repair}
	dir.active = now
	if dir.name == gitDirName && !e.is(unix.IN_ATTRIB) {
		w.noteGitStep(dir, now)
	}
	if child := key.child(); child != nil {
		child.altered = now
	}
	justOpened := dir.lastOpened == crc32.ChecksumIEEE(e.name)
	if justOpened {
		dir.lastOpened = 0
	}

	switch {
	case e.is(unix.IN_DELETE):
		w.backlog.removeName(dir, key.name)
		w.tree.drop(key.child())
		w.signal()
	case e.is(unix.IN_MOVED_FROM):
		w.handleMovedFrom(key, now)
	case e.is(unix.IN_ATTRIB):
		w.handleAttrib(e, key, now)
	default:
		w.handleNewName(e, key, justOpened, now)
	}

	// The scope is being written to, so a pod may also be writing in a directory that another node has made.
	interval := max(w.limits.searchInterval, time.Duration(len(w.tree.byWatch))*searchTimePerWatch)
	w.searchBy(w.lastSearch.Add(interval))
}

func (w *watcher) handleMovedFrom(key itemKey, now time.Time) {
	// RENAME_EXCHANGE reports one entry's arrival at a name before the other's
	// departure from it. The item of the one that has arrived has to stay.
	if queued := w.backlog.byKey[key]; queued == nil || !queued.movedHere {
		w.backlog.removeName(key.dir, key.name)
	}
	// A directory keeps its watches if it turns up under another name within the
	// quiet period. If not, this item finds the old name gone, and drops it.
	if child := key.child(); child != nil {
		child.movedOut = true
		w.enqueue(itemKey{key.dir, key.name, watchNew}, now.Add(w.limits.quiet))
	}
}

// handleAttrib is for a chmod, a chown or a touch, which begins the entry's quiet period again.
func (w *watcher) handleAttrib(e event, key itemKey, now time.Time) {
	queued, due := w.backlog.byKey[key], now.Add(w.limits.quiet)
	if e.is(unix.IN_ISDIR) && key.child() == nil { // It may have been private until now.
		w.enqueue(itemKey{key.dir, key.name, watchNew}, now)
	}
	switch {
	case queued != nil && queued.state == refused:
	case queued != nil && queued.state == creatorHasOpen:
		if due.After(queued.due) {
			w.backlog.move(queued, due)
		}
	default:
		if it := w.enqueue(key, due); it != nil {
			it.state = waiting
		}
	}
}

// handleNewName is for IN_CREATE and IN_MOVED_TO. justOpened says that an IN_OPEN of that name came just before.
func (w *watcher) handleNewName(e event, key itemKey, justOpened bool, now time.Time) {
	due, state := now.Add(w.limits.quiet), waiting
	switch {
	case e.is(unix.IN_ISDIR): // A directory is watched at once, since programs fill it at once.
		w.enqueue(itemKey{key.dir, key.name, watchNew}, now)
	case e.is(unix.IN_CREATE) && justOpened: // On NFS, CephFS and FUSE, Linux 6.5 to 6.9 report the open before the creation.
		due, state = now.Add(w.limits.openWait), creatorHasOpen
	case e.is(unix.IN_CREATE):
		state = created
	}
	if it := w.enqueue(key, due); it != nil {
		it.state = state
		it.movedHere = it.movedHere || e.is(unix.IN_MOVED_TO)
		it.use = entryUse{} // Earlier opens were of the entry that had this name before.
	}
}
