package undo

import (
	"cmp"
	"context"
	"slices"
)

// isExcepted reports whether all of r has been undone before.
func (r Record) isExcepted() bool {
	return slices.ContainsFunc(r.Except, func(dir string) bool { return dir == "." || covers(dir, r.At) })
}

// withoutExceptions returns r without what it did in the directories of r.Except below its top.
func (r Record) withoutExceptions(ctx context.Context) (Record, error) {
	var except []string
	for _, dir := range r.Except {
		if below, ok := from(r.At, dir); ok {
			except = append(except, below)
		}
	}
	if len(except) == 0 {
		return r, nil
	}
	all := r.Entries
	r.Entries = func(yield func(Change, error) bool) {
		for c, err := range all {
			skip := err == nil && slices.ContainsFunc(except, func(dir string) bool { return covers(dir, c.Path) })
			if !skip && !yield(c, err) {
				return
			}
		}
	}
	r.Count = int64(len(r.Top))
	for _, err := range r.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return r, err
		}
		r.Count++
	}
	return r, nil
}
