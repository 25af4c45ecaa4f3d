package walk

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Dir is a directory that the walk has entered.
type Dir struct {
	// LastWasWrong is set by the user if the last file needed a change, so that the next is
	// likely to. Only then does the walk sort a listing by inode, or fetch attributes with it.
	LastWasWrong atomic.Bool
	// Tag is a value that the user keeps with the directory. It is set before that is entered.
	Tag uint8

	// Fixed for life.
	walker         *Walker
	parent         *Dir
	name           string
	number         uint64
	depth, pathLen int
	// index is how many names its parent lists before it.
	index int
	// snapshot is nil unless it lacks setgid.
	snapshot *snapshot
	// selection is nil if all of it is visited.
	selection Selection

	// sawWrongOrGone is set once an entry was wrong or gone: from then on, a rename
	// could have hidden a wrong one from the listing.
	sawWrongOrGone atomic.Bool
	// incomplete is set once something in or below it could not be done.
	incomplete atomic.Bool

	// The rest is guarded by the walker's lock, or belongs to the only user.
	handle fd.Handle
	open   bool
	users  int
	mark   Mark
	// lackedSetgid says that it may not have handed down the group all along.
	lackedSetgid bool
	round        Round
	sweepsLeft   uint8
	// modified is its mtime before this round's listing. recent says that this was within
	// one tick of the clock then, so that a later change may have left it the same.
	modified time.Time
	recent   bool
	listing
}

// listing is the state of one round through a directory.
type listing struct {
	// chunks hold the waiting names, which are listed and not yet handed out.
	chunks         []fd.Chunk
	waiting        int
	offset         int64
	reading, atEnd bool
	// The client fetched the attributes of the first refreshed names after refreshedAt.
	refreshed   int
	refreshedAt time.Time
	// handedOut counts names, and taken is the last of them that has an offset.
	handedOut int
	taken     Place
	// spans are the names that are handed out and not done, in order.
	spans []*span

	// resuming is set until the listing has been brought to taken.
	resuming bool
	// below is where to resume in one of its subdirectories. belowEntered is set once that one is entered.
	below        Position
	belowEntered bool
}

// span is a task's names, or one directory with all that is in it.
type span struct {
	index int
	// after is the place before it.
	after Place
	child *Dir
}

// Parent returns nil for the top.
func (d *Dir) Parent() *Dir { return d.parent }

// Name returns d's name in its parent.
func (d *Dir) Name() string { return d.name }

// Round returns why d is being listed.
func (d *Dir) Round() Round { return d.round }

// Handle is good during a task in d.
func (d *Dir) Handle() fd.Handle { return d.handle }

// ModifiedSinceListed reports whether st shows a change since d's listing began.
func (d *Dir) ModifiedSinceListed(st fd.Status) bool { return !st.Modified.Equal(d.modified) }

// NoteWrongOrGone notes that an entry was wrong or gone, so that d is swept if it was modified.
func (d *Dir) NoteWrongOrGone() {
	if !d.sawWrongOrGone.Load() { // Workers that all write one word slow each other.
		d.sawWrongOrGone.Store(true)
	}
}

// Fault notes that an entry in d is not done. Neither d nor a directory above it
// is marked, and the walk's position moves no further.
func (d *Dir) Fault() {
	d.walker.freeze()
	for ; d != nil && !d.incomplete.Load(); d = d.parent {
		d.incomplete.Store(true)
	}
}

// ForgetProgress puts the position in d back to its start. It is for a Mark, before a Fault.
func (d *Dir) ForgetProgress() {
	d.walker.mu.Lock()
	defer d.walker.mu.Unlock()
	d.round, d.taken, d.below = First, Place{}, nil
}

// Abort ends the walk, with the error to return.
func (d *Dir) Abort(err error) { d.walker.stop(err) }

// Refind opens d afresh from the top. The handle is good until release.
func (d *Dir) Refind(ctx context.Context) (h fd.Handle, release func(), err error) {
	t := &trail{top: d.walker.Top.Until(ctx)}
	h, err = t.find(d)
	return h, t.close, err
}

// Resumes reports whether an earlier walk stopped inside d's entry of this name and inode number.
func (d *Dir) Resumes(name string, number uint64) bool {
	return len(d.below) > 0 && d.below[0].Dir == hashDir(name, number)
}

// resume makes d go on from the first level of p, if there is one.
func (d *Dir) resume(p Position) {
	if len(p) == 0 {
		return
	}
	l := p[0]
	d.round, d.sweepsLeft = l.Round, l.SweepsLeft
	d.modified = time.Unix(0, l.Modified)
	d.lackedSetgid = d.lackedSetgid || l.LackedSetgid
	d.taken, d.handedOut = l.Done, int(l.Done.Count)
	d.resuming = l.Done.Count > 0
	d.below = p[1:]
	d.NoteWrongOrGone()
}

// position follows the first entry that is not done, from d down.
func (d *Dir) position() (p Position) {
	for d != nil && len(p) < MaxPosition {
		first := &span{after: d.taken}
		if len(d.spans) > 0 {
			first = d.spans[0]
		}
		p = append(p, Level{
			Dir: hashDir(d.name, d.number), Done: first.after,
			Modified: d.modified.UnixNano(), Round: d.round, SweepsLeft: d.sweepsLeft, LackedSetgid: d.lackedSetgid,
		})
		if first.child == nil && !d.belowEntered {
			p = append(p, d.below...)
		}
		d = first.child
	}
	return p[:min(len(p), MaxPosition)]
}

func (d *Dir) addSpan(s *span) {
	at, _ := slices.BinarySearchFunc(d.spans, s.index, func(other *span, index int) int { return cmp.Compare(other.index, index) })
	d.spans = slices.Insert(d.spans, at, s)
}

// entries returns how many names have been listed.
func (d *Dir) entries() int { return d.handedOut + d.waiting }

// allHandedOut reports whether the listing is over, and no name of it waits.
func (d *Dir) allHandedOut() bool { return d.atEnd && d.waiting == 0 }

// roundDone reports whether all in and below d is done, for this round.
func (d *Dir) roundDone() bool { return d.allHandedOut() && len(d.spans) == 0 && d.users == 0 }

// reopening reports whether a worker is opening d again, after it was evicted.
func (d *Dir) reopening() bool { return !d.open && d.users > 0 }

// deep reports whether paths here are long enough to count as memory.
func (d *Dir) deep() bool { return d.pathLen > deepPath }

// Path returns that of the entry name in d, relative to the top; or with no
// name, that of d.
func (d *Dir) Path(name string) string {
	if name == "" {
		if d.parent == nil {
			return "."
		}
		return d.parent.Path(d.name)
	}
	path := make([]byte, d.pathLen+len(name))
	copy(path[d.pathLen:], name)
	for ; d.parent != nil; d = d.parent {
		path[d.pathLen-1] = '/'
		copy(path[d.parent.pathLen:], d.name)
	}
	return string(path)
}

// Detached returns a Dir that belongs to no walk, for a caller that finds its own way
// down. It knows its place in the tree and nothing else. With no parent, it is the top.
func Detached(parent *Dir, name string) *Dir {
	if parent == nil {
		return &Dir{}
	}
	return &Dir{parent: parent, name: name, depth: parent.depth + 1, pathLen: parent.pathLen + len(name) + 1}
}
