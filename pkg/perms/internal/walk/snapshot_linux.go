package walk

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// While a directory is open to the group and lacks setgid, what is created in it gets its
// creator's group: under umask 002, a file is 0664 1000:0. By its attributes that file
// cannot be told from an old one that was meant for group 0. NFS and FUSE show no birth
// time, and an old file that is being written has a new mtime too. So the walk notes
// which names and inodes the directory holds as it enters. In any doubt, an entry counts as old.

// hashSet holds two hashes for each of some entries: one of its name, and one of its inode number.
// It is filled, then sorted, then searched. A collision makes a new entry count as old.
type hashSet []uint32

func (s hashSet) entries() int { return len(s) / 2 }

func (s hashSet) has(hash uint32) bool {
	_, found := slices.BinarySearch(s, hash)
	return found
}

func hashInode(number uint64) uint32 { return uint32(number) ^ uint32(number>>32) }

// snapshot is the entries that a directory held when the walk entered it.
type snapshot struct {
	// hashes is sorted once complete is set.
	hashes   hashSet
	complete atomic.Bool
	// fromListing says that the walk's own listing is filling it. The walker's lock guards it.
	fromListing bool
}

// newSnapshot returns nil if the walk takes none. A directory that is itself new held nothing.
func (w *Walker) newSnapshot(isNew bool) *snapshot {
	if !w.Snapshots {
		return nil
	}
	s := &snapshot{fromListing: !isNew}
	s.complete.Store(isNew)
	return s
}

// fill adds a chunk to s, and reports whether s needs another. Over the walk's limit, s is given up.
func (w *Walker) fill(s *snapshot, c fd.Chunk) (more bool) {
	if w.snapshotEntries.Load()+int64(c.Len()) > w.limits().snapshots {
		w.release(s)
		return false
	}
	w.snapshotEntries.Add(int64(c.Len()))
	for c.Len() > 0 {
		entry := c.Next()
		s.hashes = append(s.hashes, hashName(entry.Name), hashInode(entry.Number))
	}
	if c.Last {
		slices.Sort(s.hashes)
		s.complete.Store(true)
	}
	return !c.Last
}

// release gives back the memory of a snapshot that nobody reads any more.
func (w *Walker) release(s *snapshot) {
	w.snapshotEntries.Add(-int64(s.hashes.entries()))
	s.complete.Store(false)
	s.hashes = nil
}

func (d *Dir) fillsSnapshot() bool { return d.snapshot != nil && d.snapshot.fromListing }

// needsSnapshot reports whether d's own listing will not do: a large directory is listed
// only as fast as it is visited, and one that is resumed is not listed from its start.
func (d *Dir) needsSnapshot() bool {
	return d.fillsSnapshot() && (d.resuming || d.waiting >= readAhead)
}

// takeSnapshot lists d from its start, beside the walk's own listing. After an
// error the snapshot stays incomplete, and the walk's own listing reports the fault.
func (w *Walker) takeSnapshot(d *Dir) {
	w.release(d.snapshot)
	w.listInto(d.snapshot, d.handle, math.MaxInt)
}

// SnapshotSmallTop takes the top's snapshot before the first Run. It leaves
// that of a large top to the Run, so that the caller is not held up.
func (w *Walker) SnapshotSmallTop(ctx context.Context) {
	if !w.Snapshots {
		return
	}
	s := &snapshot{}
	w.listInto(s, w.Top.Until(ctx), readAhead)
	if s.complete.Load() {
		w.topSnapshot = s
	} else {
		w.release(s)
	}
}

// listInto fills s from a listing of its own, until that ends or has gone past so many entries.
func (w *Walker) listInto(s *snapshot, dir fd.Handle, most int) {
	listing, err := dir.OpenListing()
	if err != nil {
		return
	}
	defer listing.Close()
	buf := w.buffer()
	defer w.buffers.Put(buf)
	for s.hashes.entries() <= most {
		c, err := listing.List(*buf, fd.NoPosition)
		if err != nil || !w.fill(s, c) {
			return
		}
	}
}

// Gained reports whether d has a snapshot, and that has neither an entry's name nor its inode.
// So a log that was renamed is old, and so is a file that sed -i has replaced. It takes the
// inode number from the listing and the one from a stat: some FUSE servers list made-up
// numbers, and the name may have passed to an old inode in between.
func (d *Dir) Gained(name string, listed, statted uint64) bool {
	if listed == 0 || d.snapshot == nil || !d.snapshot.complete.Load() {
		return false
	}
	old := d.snapshot.hashes
	return !old.has(hashName(name)) && !old.has(hashInode(listed)) && !old.has(hashInode(statted))
}

// Predates reports whether a modification time is from before the work began.
func (w *Walker) Predates(modified time.Time) bool {
	return modified.Add(tickOf(modified)).Before(w.Started)
}
