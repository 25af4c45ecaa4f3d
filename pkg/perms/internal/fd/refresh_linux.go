package fd

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// Refresh has an NFS client fetch the start of a new listing from the server, and
// returns how many names that was: at most as many as fit in buf. Their attributes are
// then fresh in its cache, since from position 0 it always asks for them too.
func (h Handle) Refresh(buf []byte) (names int, err error) {
	if err := unix.Fadvise(h.fd, 0, 0, unix.FADV_DONTNEED); err != nil {
		return 0, nil //nolint:nilerr // The listing may come from the cache, so none of it counts.
	}
	first, err := h.List(buf, 0)
	if err != nil {
		return 0, err
	}
	// Since Linux 6.2 the first call returns 17 names at most, to see what is done with them.
	var rest Chunk
	if first.Size < len(buf)/4 && h.AskForAttributes(first) {
		rest, err = h.List(buf, first.End)
	}
	return first.Len() + rest.Len(), cmp.Or(err, h.SeekDir(0))
}

// AskForAttributes makes the next call of a listing bring attributes too, and reports
// whether it could. The client does so after more than 8 stats of the directory's
// files, not counting those that it is writing to. Its cache answers them.
func (h Handle) AskForAttributes(listed Chunk) bool {
	const enough = 12
	if listed.Len() < enough {
		return false
	}
	for stats, names := 0, listed; stats < enough; {
		if names.Len() == 0 {
			if stats == 0 { // The chunk has only directories.
				return false
			}
			names = listed // The same files count again.
		}
		if name := names.Next(); !name.IsDir {
			if _, err := h.Peek(name.Name); err != nil {
				return false
			}
			stats++
		}
	}
	return true
}
