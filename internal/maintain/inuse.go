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
	// deadline ends its wait for those that have it open. It is zero at first, and once set never moves later.
	deadline time.Time
	// opens counts those, but for its creator.
	opens     int32
	wasOpened bool
	// yields counts its waits for programs in the directories above it.
	yields uint8
}

// directoryUse is what programs are doing in a watched directory.
type directoryUse struct {
	// opens counts those that have it open. They are forgotten at opensExpire, since a daemon may never close it.
	opens       int
	opensExpire time.Time
	// readUntil is soon after a file that waits in it was opened: tar -c * holds no directory, and opens the next file at once.
	readUntil time.Time
}

func (u *directoryUse) busy(now time.Time) bool {
	return u.opens > 0 && now.Before(u.opensExpire) || now.Before(u.readUntil)
}

// handleDirectoryUse is for an open or a close of a watched directory itself.
func (w *watcher) handleDirectoryUse(e event, u *directoryUse, now time.Time) {
	switch {
	case w.missesReaders.Load():
	case e.is(unix.IN_CLOSE):
		u.opens = max(0, u.opens-1)
	case u.opens > 0 && now.Before(u.opensExpire):
		u.opens++
	default:
		u.opens, u.opensExpire = 1, now.Add(w.limits.stillOpen)
	}
}

func (w *watcher) handleOpen(e event, dir *directory, now time.Time) {
	key := hintKey{dir, string(e.name), repair}
	if e.is(unix.IN_ISDIR) {
		w.surveyIfUnknown(dir, key.name, now)
	} else {
		dir.lastOpened = crc32.ChecksumIEEE(e.name)
	}
	h, isWaiting := w.repairHint(key)
	switch {
	case h == nil: // Most are of files that are right.
	case isWaiting && h.state == created:
		h.state = open
		w.backlog.move(h, now.Add(w.limits.stillOpen))
	case !w.missesReaders.Load():
		if !h.use.wasOpened && !e.is(unix.IN_ISDIR) {
			dir.use.readUntil = now.Add(w.limits.quiet)
		}
		h.use.opens++
		h.use.wasOpened = true
	}
}

func (w *watcher) handleClose(e event, dir *directory, now time.Time) {
	h, isWaiting := w.repairHint(hintKey{dir, string(e.name), repair})
	if h == nil {
		return
	}
	wrote := e.is(unix.IN_CLOSE_WRITE)
	byCreator := h.state == open && (wrote || h.use.opens == 0)
	awaitsClose := h.due.Equal(h.use.deadline)
	if !byCreator && h.use.opens > 0 {
		h.use.opens--
		// Two closes of a file may be reported as one. A watched directory's are kept apart, as its parent reports each too.
		if h.use.opens > 0 && !e.is(unix.IN_ISDIR) {
			h.use.deadline = earlier(h.use.deadline, now.Add(w.limits.stillOpen))
		}
	}
	switch {
	case !isWaiting:
	case wrote, byCreator, awaitsClose && h.use.opens == 0:
		h.state = waiting
		w.backlog.move(h, now.Add(w.limits.quiet))
		w.signalFor(h)
	case awaitsClose:
		w.backlog.move(h, h.use.deadline)
		w.signalFor(h)
	}
}

// repairHint returns the hint that an open or a close counts for, or nil. One that is not waiting is in the round.
func (w *watcher) repairHint(key hintKey) (_ *hint, isWaiting bool) {
	switch h := w.backlog.byKey[key]; {
	case h != nil && h.state != refused:
		return h, true
	case h == nil && !w.limits.seesOwnOpens:
		return w.inRound[key], false
	default:
		return nil, false
	}
}

// inUse reports whether a repair that is due has to wait for a program.
func (w *watcher) inUse(h *hint, now time.Time) bool {
	if h.use.opens > 0 {
		return !isDue(h.use.deadline, now)
	}
	innermost := h.dir
	if itself := h.dir.children[h.name]; itself != nil {
		innermost = itself
	}
	isBusy := h.use.yields < w.limits.maxYields && innermost.within(func(d *directory) bool { return d.use.busy(now) })
	return isBusy || w.gitIsAtWork(h.dir, now)
}

// giveWay notes that a hint which is in use waits, and returns until when.
func (w *watcher) giveWay(h *hint, now time.Time) time.Time {
	switch {
	case h.use.opens > 0:
		h.use.deadline = earlier(h.use.deadline, now.Add(w.limits.stillRead))
		return h.use.deadline
	case w.gitIsAtWork(h.dir, now):
		return now.Add(w.limits.retry)
	default:
		h.use.yields = min(h.use.yields+1, w.limits.maxYields)
		return now.Add(w.limits.quiet << (h.use.yields - 1))
	}
}

// reportsPathOpens finds out whether inotify reports O_PATH descriptors, as it did before Linux 6.10. If it cannot, it says yes.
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
