package fd

import (
	"encoding/binary"
	"strings"
)

// NoPosition is the position of a name that a listing cannot go on from.
const NoPosition = -1

// Name is an entry as a listing shows it.
type Name struct {
	// Name keeps its whole chunk in memory.
	Name string
	// IsDir is never set on storage that lists no types.
	IsDir bool
	// Position is where a listing starts with this name.
	Position int64
	// Number is its inode number, as far as the storage lists true ones.
	Number uint64
}

// Chunk is a part of a directory's listing. Its names are packed into one
// string, since many chunks wait at a time.
type Chunk struct {
	packed string
	names  int
	// Size is the memory that it takes.
	Size int
	// FirstNumber is the inode number of its first name.
	FirstNumber uint64
	// End is the position after the chunk.
	End int64
	// Last is set, on an empty chunk, when the listing is over.
	Last bool
}

// A name is packed as a header, itself and a zero. The header is its position, its inode number and a byte for its type.
const (
	packedHeader   = 8 + 8 + 1
	packedOverhead = packedHeader + 1
)

func pack(to *strings.Builder, name []byte, isDir bool, number uint64, position int64) {
	var header [packedHeader]byte
	binary.NativeEndian.PutUint64(header[:], uint64(position))
	binary.NativeEndian.PutUint64(header[8:], number)
	if isDir {
		header[16] = 1
	}
	to.Write(header[:])
	to.Write(name)
	to.WriteByte(0)
}

// ChunkOf returns a chunk of names that no listing has given. Its Size is 0.
func ChunkOf(names []string, isDir func(name string) bool) Chunk {
	var packed strings.Builder
	for _, name := range names {
		pack(&packed, []byte(name), isDir(name), 0, NoPosition)
	}
	return Chunk{packed: packed.String(), names: len(names)}
}

// Len returns how many names are left.
func (c *Chunk) Len() int { return c.names }

// Next takes the next name. There must be one.
func (c *Chunk) Next() Name {
	header := []byte(c.packed[:packedHeader])
	name, rest, _ := strings.Cut(c.packed[packedHeader:], "\x00")
	c.packed, c.names = rest, c.names-1
	return Name{Name: name, IsDir: header[16] == 1, Position: int64(binary.NativeEndian.Uint64(header)), Number: binary.NativeEndian.Uint64(header[8:])}
}

// ContainsFunc reports whether one of the names that are left matches.
func (c *Chunk) ContainsFunc(match func(name string) bool) bool {
	for rest := *c; rest.Len() > 0; {
		if match(rest.Next().Name) {
			return true
		}
	}
	return false
}
