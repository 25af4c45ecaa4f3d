//go:build linux

package maintain

import (
	"hash/crc32"
	"time"

	"golang.org/x/sys/unix"
)

// handle turns an event into hints. It makes no call, since other scopes' events may wait behind it.
func (w *watcher) handle(e event, now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	dir := w.tree.byWatch[e.watch]
	switch {
	case w.stopped:
	case e.is(unix.IN_Q_OVERFLOW):
		w.miss(missOverflow)
		w.refreshAt(now.Add(w.limits.retry))
	case dir == nil:
	case e.is(unix.IN_UNMOUNT): // The file system's last mount has gone. IN_IGNORED follows, and drops the hints.
		if w.behind() {
			w.miss(missWriterLeft)
		}
	case e.is(unix.IN_IGNORED): // It was deleted or unmounted, or another scope's watcher removed the watch.
		w.tree.drop(dir)
		if dir.parent != nil {
			w.hint(hintKey{dir.parent, dir.name, adopt}, now.Add(w.limits.quiet))
		}
		w.signal()
	case len(e.name) == 0 && e.is(unix.IN_OPEN|unix.IN_CLOSE):
		w.handleDirectoryUse(e, &dir.use, now)
	case len(e.name) == 0:
		if dir == w.tree.top && e.is(unix.IN_ATTRIB) {
			if dir.altered = now; w.topProbe.IsZero() {
				w.topProbe = w.topProbed.Add(w.limits.retry)
				w.signal()
			}
		}
	case e.is(unix.IN_OPEN):
		w.handleOpen(e, dir, now)
	case e.is(unix.IN_CLOSE):
		w.handleClose(e, dir, now)
	default:
		dir.active = now
		if dir.name == gitDirName && !e.is(unix.IN_ATTRIB) {
			w.noteGitStep(dir, now)
		}
		w.handleChange(e, dir, now)
		w.refreshAt(w.refreshed.Add(w.refreshPeriod()))
	}
}

// surveyIfUnknown is for a directory that a program has opened. That may be the only sign of one that another node made.
func (w *watcher) surveyIfUnknown(parent *directory, name string, now time.Time) {
	key := hintKey{parent, name, survey}
	if _, tried := w.tried[key]; !tried && parent.children[name] == nil && !w.short {
		w.hint(key, now)
	}
}

func (w *watcher) handleChange(e event, dir *directory, now time.Time) {
	name := string(e.name)
	key, child := hintKey{dir, name, repair}, dir.children[name]
	if child != nil {
		child.altered = now
	}
	justOpened := dir.lastOpened == crc32.ChecksumIEEE(e.name)
	if justOpened {
		dir.lastOpened = 0
	}
	pending := w.backlog.byKey[key]
	if e.is(unix.IN_DELETE | unix.IN_MOVED_FROM) {
		// RENAME_EXCHANGE reports one entry's arrival at a name before the other's departure from it.
		if e.is(unix.IN_DELETE) || pending == nil || !pending.movedHere {
			w.backlog.remove(key)
			w.backlog.remove(hintKey{dir, name, adopt})
		}
		if e.is(unix.IN_DELETE) {
			w.tree.drop(child)
			w.signal()
		} else if child != nil { // It keeps its watches if it turns up under another name by then.
			child.movedOut = true
			w.hint(hintKey{dir, name, adopt}, now.Add(w.limits.quiet))
		}
		return
	}

	// A directory is watched at once, since it is filled at once.
	if e.is(unix.IN_ISDIR) && (child == nil || !e.is(unix.IN_ATTRIB)) {
		w.hint(hintKey{dir, name, adopt}, now)
	}
	due, state := now.Add(w.limits.quiet), waiting
	switch {
	case e.is(unix.IN_ATTRIB) && pending != nil && (pending.state == refused || pending.state == open):
		if pending.state == open && due.After(pending.due) {
			w.backlog.move(pending, due)
		}
		return
	case !e.is(unix.IN_CREATE) || e.is(unix.IN_ISDIR):
	case justOpened: // On NFS, CephFS and FUSE, Linux 6.5 to 6.9 report the open before the creation.
		due, state = now.Add(w.limits.stillOpen), open
	default:
		state = created
	}
	h := w.hint(key, due)
	if h == nil {
		return
	}
	h.state, h.movedHere, h.use.awaitsClose = state, h.movedHere || e.is(unix.IN_MOVED_TO), false
	if !e.is(unix.IN_ATTRIB) { // The name now leads to another entry.
		h.use = entryUse{}
	}
}
