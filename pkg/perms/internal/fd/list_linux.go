package fd

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// OpenListing returns a handle of the same directory that can also be listed.
func (h Handle) OpenListing() (Handle, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC
	listing, err := h.open("opendir", func() (int, error) { return unix.Openat(h.fd, ".", flags|unix.O_NOATIME, 0) })
	if errors.Is(err, unix.EPERM) { // O_NOATIME is for the owner, or CAP_FOWNER.
		return h.open("opendir", func() (int, error) { return unix.Openat(h.fd, ".", flags, 0) })
	}
	return listing, err
}

// SeekDir makes a listing go on from a position, or start again from 0.
func (h Handle) SeekDir(position int64) error {
	return h.call("seekdir", func() error {
		_, err := unix.Seek(h.fd, position, io.SeekStart)
		return err
	})
}

// dirent is a struct linux_dirent64, which is the same on every architecture.
type dirent []byte

func (d dirent) number() uint64 { return binary.NativeEndian.Uint64(d) }
func (d dirent) next() int64    { return int64(binary.NativeEndian.Uint64(d[8:])) }
func (d dirent) size() int      { return int(binary.NativeEndian.Uint16(d[16:])) }
func (d dirent) isDir() bool    { return d[18] == unix.DT_DIR }
func (d dirent) hasType() bool  { return d[18] != unix.DT_UNKNOWN }
func (d dirent) name() []byte   { return d[19 : 19+bytes.IndexByte(d[19:], 0)] }
func (d dirent) isDots() bool   { return string(d.name()) == "." || string(d.name()) == ".." }

// hasSlash is true only on corrupt storage. Such a name would be opened as a path.
func (d dirent) hasSlash() bool { return bytes.IndexByte(d.name(), '/') >= 0 }

// List reads the next chunk, no larger than buf, of a listing that is at position.
func (h Handle) List(buf []byte, position int64) (Chunk, error) {
	buf, c, err := h.readChunk(buf)
	if c.Last {
		return c, err
	}
	var packed strings.Builder
	packed.Grow(c.Size)
	for _, d := range dirents(buf) {
		if !d.isDots() {
			pack(&packed, d.name(), d.isDir(), d.number(), position)
		}
		position = d.next()
	}
	c.packed = packed.String()
	return c, nil
}

// Sorter is the memory in which the chunks of a large directory are sorted, one at a time.
type Sorter struct {
	buf []byte
	// order holds offsets in buf.
	order []int32
}

// NewSorter returns one for chunks of the given size.
func NewSorter(size int) *Sorter {
	const shortestDirent = 24
	return &Sorter{buf: make([]byte, size), order: make([]int32, 0, size/shortestDirent)}
}

// ListSorted is List in the order of inodes. Only the chunk's last name, which
// stays the last, has a position.
func (h Handle) ListSorted(s *Sorter, position int64) (Chunk, error) {
	buf, c, err := h.readChunk(s.buf)
	if c.names == 0 {
		return c, err
	}
	order, lastPosition := s.order[:0], position
	for at, d := range dirents(buf) {
		if !d.isDots() {
			order, lastPosition = append(order, int32(at)), position
		}
		position = d.next()
	}
	moved, last := order[:len(order)-1], dirent(buf[order[len(order)-1]:])
	slices.SortFunc(moved, func(a, b int32) int { return cmp.Compare(dirent(buf[a:]).number(), dirent(buf[b:]).number()) })
	var packed strings.Builder
	packed.Grow(c.Size)
	for _, at := range moved {
		d := dirent(buf[at:])
		pack(&packed, d.name(), d.isDir(), d.number(), NoPosition)
	}
	pack(&packed, last.name(), last.isDir(), last.number(), lastPosition)
	c.packed = packed.String()
	return c, nil
}

// dirents yields what getdents has put in buf, with the offsets.
func dirents(buf []byte) iter.Seq2[int, dirent] {
	return func(yield func(int, dirent) bool) {
		for at := 0; at < len(buf); at += dirent(buf[at:]).size() {
			if !yield(at, buf[at:]) {
				return
			}
		}
	}
}

// readChunk reads the next entries into buf. It returns the part that it has filled, and a
// chunk that describes them but has no names packed yet. After an error, that is the last chunk.
func (h Handle) readChunk(buf []byte) (filled []byte, c Chunk, err error) {
	filled, err = h.getdents(buf)
	if err != nil || len(filled) == 0 {
		return nil, Chunk{Last: true}, err
	}
	for _, d := range dirents(filled) {
		if d.hasSlash() {
			return nil, Chunk{Last: true}, errors.New("readdir: the storage lists a name with a slash in it")
		}
		c.End = d.next()
		if d.isDots() {
			continue
		}
		if c.names == 0 {
			c.FirstNumber = d.number()
		}
		c.names++
		c.Size += packedOverhead + len(d.name())
	}
	return filled, c, nil
}

// getdents returns the part of buf that it has filled.
func (h Handle) getdents(buf []byte) ([]byte, error) {
	var size int
	err := h.call("readdir", func() (err error) {
		size, err = unix.Getdents(h.fd, buf)
		return err
	})
	return buf[:max(size, 0)], err
}
