//go:build linux

package maintain

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// watchedEvents leaves out writes, which change no owner, group or access bit. Without
// IN_MASK_ADD, adding a watch again empties its mask for an instant, and events are lost.
const watchedEvents = unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_ATTRIB | unix.IN_MOVED_FROM | unix.IN_DELETE |
	unix.IN_OPEN | unix.IN_CLOSE | unix.IN_EXCL_UNLINK | unix.IN_MASK_ADD

// readPause lets events gather, so that a busy writer does not wake the agent for each.
const readPause = 2 * time.Millisecond

type event struct {
	watch int
	mask  uint32
	// name is empty for the directory itself. It is part of the read buffer.
	name []byte
}

func (e event) is(mask uint32) bool { return e.mask&mask != 0 }

// notifiers gives each watcher an inotify instance of its own while they last, so
// that one tenant's flood overflows no other's queue. The kernel allows few.
type notifiers struct {
	limit int

	mu   sync.Mutex
	open []*notifier
}

// notifier is one inotify instance. The kernel has one watch in it for an inode,
// however many watchers ask, as those of nested scopes do.
type notifier struct {
	file *os.File
	fd   int // File.Fd would make reads block.

	mu      sync.Mutex
	users   []*watcher
	holders map[int][]*watcher
	// highest is the highest watch descriptor so far. The kernel counts them up.
	highest int
}

func (all *notifiers) join(w *watcher) (*notifier, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	var err error
	if len(all.open) < all.limit {
		var n *notifier
		if n, err = openNotifier(); err == nil {
			all.open = append(all.open, n)
		}
	}
	if len(all.open) == 0 {
		return nil, err
	}
	n := slices.MinFunc(all.open, func(a, b *notifier) int { return len(a.users) - len(b.users) })
	n.mu.Lock()
	defer n.mu.Unlock()
	n.users = append(slices.Clip(n.users), w)
	return n, nil
}

func (all *notifiers) leave(n *notifier, w *watcher) {
	all.mu.Lock()
	n.mu.Lock()
	n.users = without(n.users, w)
	unused := len(n.users) == 0
	n.mu.Unlock()
	if unused {
		all.open = without(all.open, n)
	}
	all.mu.Unlock()
	if unused {
		_ = n.file.Close() // It holds no data.
	}
}

// without returns a copy, since the reader goes through such lists with no lock.
func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}

func openNotifier() (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	n := &notifier{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, holders: map[int][]*watcher{}}
	go n.read()
	return n, nil
}

// add watches a directory for w, which then has to remove it. It can hang.
func (n *notifier) add(d *perms.Directory, w *watcher) (int, error) {
	for {
		watch, err := n.watch(d, w)
		if err != nil || n.hold(watch, w) {
			return watch, err
		}
		// Another watcher may have removed it meanwhile. If it does so later, IN_IGNORED tells.
		if again, err := n.watch(d, w); err == nil && again == watch {
			return watch, nil
		}
		n.remove(watch, w)
	}
}

// watch goes without readers' closes where SELinux refuses them, as Debian's policy does: they take the permission watch_reads.
func (n *notifier) watch(d *perms.Directory, w *watcher) (int, error) {
	watch, err := d.Watch(n.fd, watchedEvents)
	if !errors.Is(err, unix.EACCES) {
		return watch, err
	}
	if watch, err = d.Watch(n.fd, watchedEvents&^unix.IN_CLOSE_NOWRITE); err == nil {
		w.missesReaders.Store(true)
	}
	return watch, err
}

// hold reports whether the watch is known to exist.
func (n *notifier) hold(watch int, w *watcher) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	holders := n.holders[watch]
	exists := len(holders) > 0 || watch > n.highest
	n.highest = max(n.highest, watch)
	if !slices.Contains(holders, w) {
		n.holders[watch] = append(slices.Clip(holders), w)
	}
	return exists
}

// remove can hang, since the kernel may let go of the inode.
func (n *notifier) remove(watch int, w *watcher) {
	n.mu.Lock()
	n.holders[watch] = without(n.holders[watch], w)
	last := len(n.holders[watch]) == 0
	if last {
		delete(n.holders, watch)
	}
	n.mu.Unlock()
	if last {
		_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // It is gone already if its directory is.
	}
}

// read hands out events until the instance is closed.
func (n *notifier) read() {
	buf := make([]byte, 64<<10)
	for {
		size, err := n.file.Read(buf)
		now := time.Now()
		if errors.Is(err, os.ErrClosed) {
			return
		}
		if err != nil {
			n.dispatch(event{mask: unix.IN_Q_OVERFLOW}, now)
			time.Sleep(time.Second)
		}
		for rest := buf[:size]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			n.dispatch(event{
				watch: int(int32(binary.NativeEndian.Uint32(rest))),
				mask:  binary.NativeEndian.Uint32(rest[4:]),
				name:  bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"),
			}, now)
			rest = rest[end:]
		}
		if size < len(buf)/2 {
			time.Sleep(readPause)
		}
	}
}

func (n *notifier) dispatch(e event, now time.Time) {
	n.mu.Lock()
	watchers := n.holders[e.watch]
	if e.is(unix.IN_Q_OVERFLOW) {
		watchers = n.users
	}
	n.mu.Unlock()
	for _, w := range watchers {
		w.handle(e, now)
	}
}
