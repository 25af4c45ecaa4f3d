//go:build linux

package faultfs

import (
	"io"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// openFlags are those that reach the backing file. A file handle is its descriptor.
const openFlags = unix.O_ACCMODE | unix.O_APPEND | unix.O_TRUNC

func (f *files) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n := f.byID[in.NodeId]
	if err := n.stat(&syscall.Stat_t{}); err != nil {
		return fuse.ToStatus(err)
	}
	fd, err := unix.Open(n.path(), int(in.Flags)&openFlags, 0)
	out.Fh = uint64(fd)
	return fuse.ToStatus(err)
}

func (f *files) OpenDir(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.Open(cancel, in, out)
}

func (*files) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { _ = unix.Close(int(in.Fh)) }

func (*files) ReleaseDir(in *fuse.ReleaseIn) { _ = unix.Close(int(in.Fh)) }

// Flush declines, so that the kernel stops asking and close never blocks.
func (*files) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (*files) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	n, err := unix.Pread(int(in.Fh), buf, int64(in.Offset))
	return fuse.ReadResultData(buf[:max(n, 0)]), fuse.ToStatus(err)
}

func (*files) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	n, err := unix.Pwrite(int(in.Fh), data, int64(in.Offset))
	return uint32(max(n, 0)), fuse.ToStatus(err)
}

func (f *files) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return fuse.ToStatus(f.list(in, out.AddDirEntry))
}

func (f *files) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return fuse.ToStatus(f.list(in, func(entry fuse.DirEntry) bool {
		attributes := out.AddDirLookupEntry(entry)
		if attributes != nil && entry.Name != "." && entry.Name != ".." {
			_ = f.enter(in.NodeId, entry.Name, attributes) // left empty, the kernel looks it up
		}
		return attributes != nil
	}))
}

// list offers entries from the request's offset on, until add has no room.
func (f *files) list(in *fuse.ReadIn, add func(fuse.DirEntry) bool) error {
	if _, err := unix.Seek(int(in.Fh), int64(in.Offset), io.SeekStart); err != nil {
		return err
	}
	// An entry with its attributes takes about five times the room of a bare one.
	size := min(len(f.listing), max(int(in.Size)/4, 1024))
	n, err := unix.Getdents(int(in.Fh), f.listing[:size])
	if err != nil {
		return err
	}
	for rest := f.listing[:n]; len(rest) > 0; {
		var entry fuse.DirEntry
		rest = rest[entry.Parse(rest):]
		if !add(entry) {
			break
		}
	}
	return nil
}
