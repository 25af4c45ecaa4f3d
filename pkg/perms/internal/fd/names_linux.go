package fd

import "golang.org/x/sys/unix"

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
	if buf, err = h.getdents(buf); err != nil || len(buf) == 0 {
		return 0, true, err
	}
	chunk, err := measure(buf)
	if err != nil {
		return 0, true, err
	}
	for _, d := range dirents(buf) {
		if !d.isDots() {
			visit(Listed{Name: string(d.name()), Number: d.number(), MayBeDir: d.isDir() || d[18] == unix.DT_UNKNOWN})
		}
	}
	return chunk.End, false, nil
}
