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

// instances gives each watcher an inotify instance of its own while they last, so
// that one tenant's flood overflows no other's queue. The kernel allows few.
type instances struct {
	limit int

	mu   sync.Mutex
	open []*instance
}

// instance is one inotify instance. The kernel has one watch in it for an inode,
// however many watchers ask, as those of nested scopes do.
type instance struct {
	file *os.File
	fd   int // File.Fd would make reads block.

	mu sync.Mutex
	// users have joined the instance, and byWatch says which of them have each watch.
	users   []*watcher
	byWatch map[int][]*watcher
	// highest is the highest watch descriptor so far. The kernel counts them up.
	highest int
}

// join opens an instance for w. At the limit, or if that fails, w shares the one with the fewest users.
func (all *instances) join(w *watcher) (*instance, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	var err error
	if len(all.open) < all.limit {
		var n *instance
		if n, err = openInstance(); err == nil {
			all.open = append(all.open, n)
		}
	}
	if len(all.open) == 0 {
		return nil, err
	}
	n := slices.MinFunc(all.open, func(a, b *instance) int { return len(a.users) - len(b.users) })
	n.mu.Lock()
	defer n.mu.Unlock()
	n.users = append(slices.Clip(n.users), w)
	return n, nil
}

// leave closes the instance if w was its last user.
func (all *instances) leave(n *instance, w *watcher) {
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

func openInstance() (*instance, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	n := &instance{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, byWatch: map[int][]*watcher{}}
	go n.read()
	return n, nil
}

// add watches a directory for w, which then has to remove it. It can hang.
func (n *instance) add(d *perms.Directory, w *watcher) (int, error) {
	for {
		watch, err := n.watch(d, w)
		if err != nil {
			return watch, err
		}
		if exists := n.register(watch, w); exists {
			return watch, nil
		}
		// The kernel has returned an old watch, whose last watcher may have removed it since. If it
		// is returned again, it still exists. Should it be removed after that, w gets IN_IGNORED.
		if again, err := n.watch(d, w); err == nil && again == watch {
			return watch, nil
		}
		n.remove(watch, w)
	}
}

// watch leaves out IN_CLOSE_NOWRITE where SELinux refuses it, as Debian's policy does: it takes the permission watch_reads.
func (n *instance) watch(d *perms.Directory, w *watcher) (int, error) {
	watch, err := d.Watch(n.fd, watchedEvents)
	if !errors.Is(err, unix.EACCES) {
		return watch, err
	}
	if watch, err = d.Watch(n.fd, watchedEvents&^unix.IN_CLOSE_NOWRITE); err == nil {
		w.noReaderCloses.Store(true)
	}
	return watch, err
}

// register has a watch's events sent to w. The watch is known to exist if it is new, or a watcher still has it.
func (n *instance) register(watch int, w *watcher) (exists bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	watchers := n.byWatch[watch]
	exists = len(watchers) > 0 || watch > n.highest
	n.highest = max(n.highest, watch)
	if !slices.Contains(watchers, w) {
		n.byWatch[watch] = append(slices.Clip(watchers), w)
	}
	return exists
}

// remove takes a watch from w, and from the kernel if no other watcher has it. It can hang, since the kernel may let go of the inode.
func (n *instance) remove(watch int, w *watcher) {
	n.mu.Lock()
	n.byWatch[watch] = without(n.byWatch[watch], w)
	last := len(n.byWatch[watch]) == 0
	if last {
		delete(n.byWatch, watch)
	}
	n.mu.Unlock()
	if last {
		_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // It is gone already if its directory is.
	}
}

// read hands out events until the instance is closed.
func (n *instance) read() {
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
			// struct inotify_event has wd, mask, cookie and len, of 4 bytes each, and then the padded name.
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

func (n *instance) dispatch(e event, now time.Time) {
	n.mu.Lock()
	watchers := n.byWatch[e.watch]
	if e.is(unix.IN_Q_OVERFLOW) {
		watchers = n.users
	}
	n.mu.Unlock()
	for _, w := range watchers {
		w.handle(e, now)
	}
}
