package fd

import "io/fs"

// Listed is an entry of a listing, for a caller that keeps few of them.
type Listed struct {
	Name string
	// Number is its inode number, as far as the storage lists true ones.
	Number uint64
	// MayBeDir is set for a directory, and for every entry on storage that lists no types.
	MayBeDir bool
}

// ListEach gives visit the next entries of a listing, as many as fit buf. It
// returns the position after them, or last once the listing is over.
func (h Handle) ListEach(buf []byte, visit func(Listed)) (position int64, last bool, err error) {
	buf, chunk, err := h.readChunk(buf)
	for _, d := range dirents(buf) {
		if !d.isDots() {
			visit(Listed{Name: string(d.name()), Number: d.number(), MayBeDir: d.isDir() || !d.hasType()})
		}
	}
	return chunk.End, chunk.Last, err
}

// EachName lists the directory until yield returns false. Unlike List, it always tells
// which names are directories, at one stat each on storage that lists no types.
func (h Handle) EachName(yield func(name string, isDir bool) bool) error {
	listing, err := h.OpenListing()
	if err != nil {
		return err
	}
	defer listing.Close()
	buf := make([]byte, 16<<10)
	for {
		rest, err := listing.getdents(buf)
		if err != nil || len(rest) == 0 {
			return err
		}
		for ; len(rest) > 0; rest = rest[dirent(rest).size():] {
			d := dirent(rest)
			if d.isDots() || d.hasSlash() {
				continue
			}
			name, isDir := string(d.name()), d.isDir()
			if !d.hasType() {
				in, err := h.Peek(name)
				isDir = err == nil && in.Kind == fs.ModeDir
			}
			if !yield(name, isDir) {
				return nil
			}
		}
	}
}
