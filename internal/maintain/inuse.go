//go:build linux

package maintain

import (
	"hash/crc32"
	"time"

	"golang.org/x/sys/unix"
)

// A repair waits while a program on the node has the entry open, or a directory above it. Otherwise tar would
// fail, as the ctime moves under it. So would rm -r on NFS, where a file that the agent holds stays as .nfsXXXX.
//
// inotify merges equal events that follow each other, so a count of opens may be off. Each wait therefore has an end.

// entryUse is what programs are doing with an entry that waits for its repair.
type entryUse struct {
	// opens counts the programs that have it open, except its creator.
	opens     int32
	wasOpened bool
	// dirWaits counts how often it has waited for programs in the directories above it.
	dirWaits uint8
	// deadline ends its wait for opens to reach 0. It is zero at first, and once set never moves later.
	deadline time.Time
}

// directoryUse is what programs are doing in a watched directory.
type directoryUse struct {
	// opens counts the programs that have it open. They are forgotten at opensExpire, since a daemon may never close it.
	opens       int
	opensExpire time.Time
	// readUntil is soon after a file that waits in it was opened: tar -c * holds no directory, and opens the next file at once.
	readUntil time.Time
}

func (u *directoryUse) isOpen(now time.Time) bool { return u.opens > 0 && now.Before(u.opensExpire) }

func (u *directoryUse) isBusy(now time.Time) bool { return u.isOpen(now) || now.Before(u.readUntil) }

// handleDirectoryUse is for an open or a close of a watched directory itself.
func (w *watcher) handleDirectoryUse(e event, u *directoryUse, now time.Time) {
	switch {
	case w.noReaderCloses.Load():
	case e.is(unix.IN_CLOSE):
		u.opens = max(0, u.opens-1)
	case u.isOpen(now):
		u.opens++
	default:
		u.opens, u.opensExpire = 1, now.Add(w.limits.openWait)
	}
}

// handleOpen counts an open of an entry that waits for its repair.
func (w *watcher) handleOpen(e event, dir *directory, now time.Time) {
	key := itemKey{dir, string(e.name), repair}
	if e.is(unix.IN_ISDIR) {
		w.watchIfUnknown(dir, key.name, now)
	} else {
		dir.lastOpened = crc32.ChecksumIEEE(e.name)
	}
	it, inBacklog := w.repairItem(key)
	switch {
	case it == nil: // Most opens are of files that need no repair.
	case inBacklog && it.state == created:
		it.state = creatorHasOpen
		w.backlog.move(it, now.Add(w.limits.openWait))
	case !w.noReaderCloses.Load():
		if !it.use.wasOpened && !e.is(unix.IN_ISDIR) {
			dir.use.readUntil = now.Add(w.limits.quiet)
		}
		it.use.opens++
		it.use.wasOpened = true
	}
}

// watchIfUnknown is for a directory that a program has opened. That may be the only sign of one that another node made.
func (w *watcher) watchIfUnknown(parent *directory, name string, now time.Time) {
	key := itemKey{parent, name, watchExisting}
	if _, tried := w.tried[key]; !tried && key.child() == nil && !w.lacksWatches {
		w.enqueue(key, now)
	}
}

// handleClose counts a close of an entry that waits for its repair, and shortens the wait if it was for that close.
func (w *watcher) handleClose(e event, dir *directory, now time.Time) {
	it, inBacklog := w.repairItem(itemKey{dir, string(e.name), repair})
	if it == nil {
		return
	}
	wrote := e.is(unix.IN_CLOSE_WRITE)
	byCreator := it.state == creatorHasOpen && (wrote || it.use.opens == 0)
	awaitsClose := it.due.Equal(it.use.deadline)
	if !byCreator && it.use.opens > 0 {
		it.use.opens--
		// Two closes of a file may have been merged into this event, so the wait for the others is cut short.
		// A watched directory's closes are never merged: its own watch and its parent's report them in turn.
		if it.use.opens > 0 && !e.is(unix.IN_ISDIR) {
			it.use.deadline = earliest(it.use.deadline, now.Add(w.limits.openWait))
		}
	}
	switch {
	case !inBacklog:
	case wrote, byCreator, awaitsClose && it.use.opens == 0:
		it.state = waiting
		w.backlog.move(it, now.Add(w.limits.quiet))
		w.wakeBy(it.due)
	case awaitsClose:
		w.backlog.move(it, it.use.deadline)
		w.wakeBy(it.due)
	}
}

// repairItem returns the item that an open or a close counts for, or nil. One that is not in the backlog is in the round.
func (w *watcher) repairItem(key itemKey) (_ *item, inBacklog bool) {
	switch it := w.backlog.byKey[key]; {
	case it != nil && it.state != refused:
		return it, true
	case it == nil && !w.limits.seesOwnOpens:
		return w.inRound[key], false
	default:
		return nil, false
	}
}

// inUse reports whether a repair that is due has to wait for a program.
func (w *watcher) inUse(it *item, now time.Time) bool {
	if it.use.opens > 0 {
		return !isDue(it.use.deadline, now)
	}
	innermost := it.dir
	if itself := it.child(); itself != nil {
		innermost = itself
	}
	isBusy := it.use.dirWaits < w.limits.maxDirWaits && innermost.selfOrAncestor(func(d *directory) bool { return d.use.isBusy(now) })
	return isBusy || w.gitIsAtWork(it.dir, now)
}

// postpone returns when to look again at an item that is in use, and counts that wait towards its limit.
func (w *watcher) postpone(it *item, now time.Time) time.Time {
	switch {
	case it.use.opens > 0:
		it.use.deadline = earliest(it.use.deadline, now.Add(w.limits.readerWait))
		return it.use.deadline
	case w.gitIsAtWork(it.dir, now):
		return now.Add(w.limits.retry)
	default:
		it.use.dirWaits = min(it.use.dirWaits+1, w.limits.maxDirWaits)
		return now.Add(w.limits.quiet << (it.use.dirWaits - 1))
	}
}

// reportsPathOpens finds out whether inotify reports O_PATH descriptors, as it did before Linux 6.10. In doubt it returns true.
func reportsPathOpens() bool {
	const unused = "/proc/self/ns" // Nothing else opens this directory.
	instance, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return true
	}
	defer unix.Close(instance)
	if _, err := unix.InotifyAddWatch(instance, unused, unix.IN_OPEN|unix.IN_CLOSE); err != nil {
		return true
	}
	path, err := unix.Open(unused, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	unix.Close(path)
	size, _ := unix.Read(instance, make([]byte, 4096)) // With no event, it fails with EAGAIN.
	return size > 0
}
