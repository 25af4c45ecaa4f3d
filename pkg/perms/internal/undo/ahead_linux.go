package undo

import (
	"context"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

const (
	// deepLevels is the depth from which an entry is opened for its worker.
	deepLevels = 64
	// maxOpenedAhead bounds the descriptors of such entries.
	maxOpenedAhead = 8
)

// opener opens deep entries one at a time, in the order of their pass. Workers would each
// need descriptors of their own along the way, or look up the whole path for each step up.
type opener struct {
	finder finder
	slots  chan struct{}
}

// openedEntry is the outcome of finder.open.
type openedEntry struct {
	handle fd.Handle
	err    error
}

// open returns nil for an entry that is not deep. The result is for release.
func (o *opener) open(ctx context.Context, path string) *openedEntry {
	if strings.Count(path, "/") < deepLevels {
		return nil
	}
	o.slots <- struct{}{}
	h, err := o.finder.open(ctx, path)
	return &openedEntry{h, err}
}

func (o *opener) release(e *openedEntry) {
	if e == nil {
		return
	}
	if e.err == nil {
		e.handle.Close()
	}
	<-o.slots
}

// with gives do the inode that c was made to. If that is not there, the error is one for isMissing.
func (r *restorer) with(ctx context.Context, c reversal, do func(fd.Handle, fd.Status) error) error {
	entry := c.opened
	if entry == nil {
		h, err := r.finder.open(ctx, c.Path)
		if err == nil {
			defer h.Close()
		}
		entry = &openedEntry{h, err}
	}
	if entry.err != nil {
		return entry.err
	}
	st, err := c.identify(entry.handle)
	if err != nil {
		return err
	}
	return do(entry.handle, st)
}
