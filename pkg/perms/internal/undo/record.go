package undo

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Record is the changes of one pass.
type Record struct {
	// At is the clean path, below the tree's top, of the directory that was the pass's
	// top. It is empty for the tree's top itself. The paths of Top and Entries start
	// from that directory, and reach nothing outside it.
	At  string
	Top []Change
	// Entries yields the other changes, from the first, each time it is called.
	// Their Born may be rounded up to any time before the change was made.
	// It may be nil if there are none.
	Entries iter.Seq2[Change, error]
	// Count is how many changes there are, or 0. It only serves to show progress.
	Count int64
	// Unended says that the pass may have been killed in the midst of a change.
	Unended bool
	// Except holds the directories in which the pass has been undone before, by their clean
	// paths from the tree's top. They and all below them are skipped, and not counted.
	Except []string
	// Untrusted says that someone other than root on this node may have written the record.
	// Nothing but a directory then gets a set-ID bit or a capability from it. A device,
	// a file with a hard link outside At, and an At that was renamed are not changed, and fail.
	Untrusted bool
}

// resumes reports whether r found the top as an interrupted earlier pass leaves it:
// with that pass's group, and without setgid.
func (r Record) resumes(earlier Record) bool {
	if len(r.Top) == 0 || len(earlier.Top) == 0 {
		return false
	}
	found := r.Top[0].Before
	return !found.Mode.Has(fd.Setgid) && found.GID == earlier.Top[0].After.GID
}

// wasInterrupted reports whether passes[i] may have left an entry halfway. The oldest comes first.
func wasInterrupted(passes []Record, i int) bool {
	isResumed := i+1 < len(passes) && passes[i+1].resumes(passes[i])
	return passes[i].Unended || isResumed
}

func (r Record) hasEntries() bool {
	for range r.Entries {
		return true
	}
	return false
}

// selectEntries yields the entries that pick accepts, as it returns them, and every error.
func (r Record) selectEntries(pick func(index int, c Change) (Change, bool)) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		index := 0
		for c, err := range r.Entries {
			c, picked := pick(index, c)
			if (picked || err != nil) && !yield(c, err) {
				return
			}
			index++
		}
	}
}

// isExcepted reports whether all of r has been undone before.
func (r Record) isExcepted() bool {
	return slices.ContainsFunc(r.Except, func(dir string) bool { return dir == "." || covers(dir, r.At) })
}

// withoutExceptions returns r without what it did in the directories of r.Except below its top.
func (r Record) withoutExceptions(ctx context.Context) (Record, error) {
	var except []string
	for _, dir := range r.Except {
		if below, ok := relative(r.At, dir); ok {
			except = append(except, below)
		}
	}
	if len(except) == 0 {
		return r, nil
	}
	r.Entries = r.selectEntries(func(_ int, c Change) (Change, bool) {
		return c, !slices.ContainsFunc(except, func(dir string) bool { return covers(dir, c.Path) })
	})
	r.Count = int64(len(r.Top))
	for _, err := range r.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return r, err
		}
		r.Count++
	}
	return r, nil
}

// within returns r as if the pass had been made over its directory dir alone, which is now st.
// replaced says that the pass changed another inode of that name.
func (r Record) within(ctx context.Context, dir string, st fd.Status) (part Record, replaced bool, err error) {
	prefix := dir + "/"
	part.Untrusted = r.Untrusted
	for c, err := range r.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return part, false, err
		}
		switch {
		case c.Path == dir && c.wasMadeTo(st):
			part.Top = append(part.Top, c)
		case c.Path == dir:
			replaced = true
		case !strings.HasPrefix(c.Path, prefix):
			continue
		}
		part.Count++
	}
	part.Entries = r.selectEntries(func(_ int, c Change) (_ Change, isBelow bool) {
		c.Path, isBelow = strings.CutPrefix(c.Path, prefix)
		return c, isBelow
	})
	return part, replaced, nil
}
