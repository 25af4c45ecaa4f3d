//go:build linux

// Package mounts reads this process's mount table and signals when it changes.
// It never touches a mounted file system, so a hung server cannot block it.
package mounts

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const tablePath = "/proc/self/mountinfo"

// Mount is one line of the mount table.
type Mount struct {
	ID     int    // The kernel uses it again after an unmount.
	Device uint64 // The file system's, which bind mounts share.
	Point  string // Where it is mounted, with no symlink on the way.
	Root   string // The directory of the file system that shows at Point.
	Source string

	ReadOnly bool
	// Receives says that mounts made below it in the parent namespace appear here.
	Receives bool
}

// Table is the mount table at one moment.
type Table struct {
	// Mounts holds the uppermost mount at each mount point.
	Mounts map[string]Mount
	// Unreadable counts the lines that made no sense. Each costs only its own mount.
	Unreadable int
}

// Holding returns the mount that holds path, which must be clean, absolute and
// free of symlinks.
func (t Table) Holding(path string) (Mount, bool) {
	for {
		if mount, ok := t.Mounts[path]; ok || path == "/" {
			return mount, ok
		}
		path = path[:max(1, strings.LastIndexByte(path, '/'))]
	}
}

// Read returns the current mount table.
func Read() (Table, error) {
	// Before Linux 5.8, a read that overlaps a change can miss other mounts.
	// The change is signalled too, so even a last torn read is soon replaced.
	const tries = 3
	for try := 1; ; try++ {
		text, torn, err := readOnce()
		if err != nil {
			return Table{}, fmt.Errorf("reading %s: %w", tablePath, err)
		}
		if !torn || try == tries {
			return parse(text), nil
		}
	}
}

func readOnce() (text []byte, torn bool, err error) {
	fd, err := openTable()
	if err != nil {
		return nil, false, err
	}
	file := os.NewFile(uintptr(fd), tablePath)
	defer func() { _ = file.Close() }()
	if text, err = io.ReadAll(file); err != nil {
		return nil, false, err
	}
	changes, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, 0)
	return text, changes > 0 || err != nil, nil
}

// openTable avoids os.Open, whose poller would consume the change signal.
func openTable() (int, error) {
	return unix.Open(tablePath, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func parse(text []byte) Table {
	infos, unreadable := parseLines(text)
	table := Table{Mounts: make(map[string]Mount, len(infos)), Unreadable: unreadable}
	type place struct {
		parent int
		point  string
	}
	taken := make(map[place]bool, len(infos))
	for _, info := range infos {
		taken[place{info.Parent, info.Mountpoint}] = info.Parent != info.ID
	}
	for _, info := range infos {
		if covered := taken[place{info.ID, info.Mountpoint}]; covered {
			continue
		}
		table.Mounts[info.Mountpoint] = Mount{
			ID:       info.ID,
			Device:   unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
			Point:    info.Mountpoint,
			Root:     info.Root,
			Source:   info.Source,
			ReadOnly: isReadOnly(info.Options) || isReadOnly(info.VFSOptions),
			Receives: strings.Contains(info.Optional, "master:") || strings.Contains(info.Optional, "shared:"),
		}
	}
	return table
}

// parseLines falls back on one line at a time, since the library gives up on
// the whole table at a line that is malformed or longer than 64 KiB.
func parseLines(text []byte) (infos []*mountinfo.Info, unreadable int) {
	if all, err := mountinfo.GetMountsFromReader(bytes.NewReader(text), nil); err == nil {
		return all, 0
	}
	for line := range bytes.Lines(text) {
		one, err := mountinfo.GetMountsFromReader(bytes.NewReader(line), nil)
		if err != nil {
			unreadable++
		}
		infos = append(infos, one...)
	}
	return infos, unreadable
}

// isReadOnly relies on the kernel's putting "ro" or "rw" first.
func isReadOnly(options string) bool {
	first, _, _ := strings.Cut(options, ",")
	return first == "ro"
}
