//go:build linux

package mounts

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const tablePath = "/proc/self/mountinfo"

// Reader reads the mount table into one buffer, again and again. The zero value
// is ready for use. It is not safe for concurrent use.
type Reader struct {
	text bytes.Buffer
}

// Read returns the current mount table.
func (r *Reader) Read() (Table, error) {
	// Even if the last try misses mounts, Watch reports the change that overlapped it, and the caller reads again.
	const maxTries = 3
	for try := 1; ; try++ {
		overlapped, err := r.readText()
		if err != nil {
			return Table{}, fmt.Errorf("reading %s: %w", tablePath, err)
		}
		mayBeTorn := overlapped && readsCanTear(kernelRelease())
		if !mayBeTorn || try == maxTries {
			return parse(r.text.Bytes()), nil
		}
	}
}

// readText also reports whether the table changed meanwhile.
func (r *Reader) readText() (overlapped bool, err error) {
	fd, err := openTable()
	if err != nil {
		return false, err
	}
	file := os.NewFile(uintptr(fd), tablePath)
	defer file.Close()
	r.text.Reset()
	if _, err := r.text.ReadFrom(file); err != nil {
		return false, err
	}
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, 0)
	return changes > 0 || err != nil, nil
}

// openTable avoids os.Open, whose poller would consume the change signal.
func openTable() (int, error) {
	return unix.Open(tablePath, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

// readsCanTear reports whether a read that overlaps a change can miss other
// mounts, as it can before Linux 5.8.
func readsCanTear(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return true
	}
	return major < 5 || (major == 5 && minor < 8)
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // An empty release counts as an old one.
	return unix.ByteSliceToString(name.Release[:])
}
