package walk

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Task is what one worker does next. Its user sees only those that visit names.
type Task struct {
	Dir *Dir

	step step
	// sorts has the task list in the order of inodes, and savesMemory in small chunks.
	sorts, savesMemory bool
	// paced is set if the names count against the rate limit.
	paced bool

	names []name
	span  *span
	// visited is how many of the names the current visit has had.
	visited int
	entered []*Dir
}

// name is a name with its place in the listing.
type name struct {
	fd.Name
	index int
	after Place
}

// take makes t the given step in d.
func (w *Walker) take(t *Task, s step, d *Dir) {
	d.users++
	*t = Task{Dir: d, step: s, savesMemory: d.deep() || len(w.queue.stack) > w.MaxOpen, names: t.names[:0]}
	switch s {
	case stepSnapshot:
		d.snapshot.fromListing = false
	case stepList:
		d.reading = true
		t.sorts = w.sortsNext(d)
		if t.sorts {
			w.sorted = d
		}
	case stepVisit:
		// To charge for sweeping a small directory would only slow a small pass below its limit.
		t.paced = d.round != Sweep || d.entries() > CheapSweep
		size := w.taskSize()
		if d.deep() {
			size = 1
		}
		for d.waiting > 0 && len(t.names) < size {
			n := w.takeName(d)
			t.names = append(t.names, n)
			if n.IsDir { // A directory ends the task, so that few are entered before their turn.
				break
			}
		}
		t.span = &span{index: t.names[0].index, after: t.names[0].after}
		d.spans = append(d.spans, t.span)
	}
}

// Names yields the names to visit. It ends early once MaxTaskTime is over, and
// the rest then come in another visit.
func (t *Task) Names(ctx context.Context) iter.Seq[fd.Name] {
	return func(yield func(fd.Name) bool) {
		for start := time.Now(); t.visited < len(t.names) && ctx.Err() == nil; {
			t.visited++
			if !yield(t.names[t.visited-1].Name) || time.Since(start) > MaxTaskTime {
				return
			}
		}
	}
}

// Listed returns a time after which the client fetched the attributes of the name
// that was yielded last, or zero if that is not known.
func (t *Task) Listed() time.Time {
	if t.names[t.visited-1].index >= t.Dir.refreshed {
		return time.Time{}
	}
	return t.Dir.refreshedAt
}

// ErrTooDeep is for a tree beyond MaxLevels or MaxPath.
var ErrTooDeep = fmt.Errorf("%w: a pass goes no deeper than %d levels, or %d KiB of path", unix.ENAMETOOLONG, MaxLevels, MaxPath>>10)

// Subdir is a directory that a visit has met.
type Subdir struct {
	Name   string
	Handle fd.Handle
	// Status is from before any change to it.
	Status fd.Status
	Round  Round
	// MayResume says that it is as an earlier walk would have left it, so that the walk may go on from a Position in it.
	MayResume bool
	// LacksSetgid says that it does not hand down the group until its Mark.
	LacksSetgid bool
	// IsNew says that it was created during the walk, with its creator's group.
	IsNew bool
	// Mark is optional.
	Mark Mark
}

// OpenDir opens a directory for listing. The caller then enters or discards it.
func (t *Task) OpenDir(sub Subdir) (d *Dir, err error) {
	parent, w := t.Dir, t.Dir.walker
	at := slices.IndexFunc(t.names, func(n name) bool { return n.Name.Name == sub.Name })
	d = Detached(parent, strings.Clone(sub.Name))
	d.walker, d.number, d.index = w, sub.Status.Number, t.names[at].index
	d.mark, d.lackedSetgid = sub.Mark, sub.LacksSetgid
	d.round, d.sweepsLeft = sub.Round, MaxSweeps
	d.modified, d.recent = sub.Status.Modified, isRecent(sub.Status.Modified)
	if d.depth > MaxLevels || d.pathLen > MaxPath {
		return nil, ErrTooDeep
	}
	if sub.Status.Modified.After(w.Started) { // An entry may have left it before it is listed.
		w.SawMoves.Store(true)
	}
	if sub.MayResume && parent.Resumes(sub.Name, d.number) {
		d.resume(parent.below)
	}
	if d.lackedSetgid {
		d.snapshot = w.newSnapshot(sub.IsNew)
	}
	d.restrictTo(parent.selection[sub.Name])
	d.handle, err = sub.Handle.OpenListing()
	return d, err
}

// ListAhead reads the start of d's listing, before d is entered, and reports whether one of
// the names is in it. Two reads take a small directory to its end, and whole says that they have.
func (t *Task) ListAhead(d *Dir, names []string) (found, whole bool, err error) {
	for reads := 0; reads < 2 && !d.atEnd && !d.resuming; reads++ {
		c, err := d.walker.read(t, d)
		if err != nil {
			return false, false, err
		}
		found = found || c.ContainsFunc(func(name string) bool { return slices.Contains(names, name) })
		d.walker.add(d, c)
	}
	return found, d.atEnd, nil
}

// Enter has the walk go through d, once this visit is over.
func (t *Task) Enter(d *Dir) {
	if d.roundDone() && !d.needsLastStat() {
		t.Discard(d)
		return
	}
	t.entered = append(t.entered, d)
}

// Discard closes a directory that is not to be entered.
func (t *Task) Discard(d *Dir) {
	d.walker.dropNames(d)
	d.handle.Close()
}

// visit has the user visit t's names, or as many as there is time for.
func (w *Walker) visit(ctx context.Context, t *Task) {
	start := time.Now()
	w.Visit(ctx, t)
	took := time.Since(start)

	w.mu.Lock()
	defer w.mu.Unlock()
	d := t.Dir
	for _, child := range t.entered {
		w.queue.push(child)
	}
	if ctx.Err() != nil { // It is not known which names are done, so the span stays.
		return
	}
	w.throttle.visits++
	w.entryTime = (w.entryTime + took/time.Duration(t.visited)) / 2
	visited := t.names[:t.visited]
	if rest := t.names[t.visited:]; len(rest) > 0 {
		t.span.index, t.span.after = rest[0].index, rest[0].after
	} else {
		d.spans = slices.DeleteFunc(d.spans, func(s *span) bool { return s == t.span })
	}
	for _, child := range t.entered {
		d.addSpan(&span{index: child.index, after: visited[child.index-visited[0].index].after, child: child})
		d.belowEntered = d.belowEntered || d.Resumes(child.name, child.number)
	}
	t.names, t.visited, t.entered = slices.Delete(t.names, 0, t.visited), 0, nil
}
