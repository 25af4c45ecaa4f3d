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

// deepOpener opens deep entries one at a time, in the order of their pass. Workers would each
// need descriptors of their own along the way, or look up the whole path for each step up.
type deepOpener struct {
	resolver resolver
	slots    chan struct{}
}

// openedEntry is the outcome of resolver.open.
type openedEntry struct {
	handle fd.Handle
	err    error
}

// open returns nil for an entry that is not deep. The caller passes the result to release.
func (o *deepOpener) open(ctx context.Context, path string) *openedEntry {
	if strings.Count(path, "/") < deepLevels {
		return nil
	}
	o.slots <- struct{}{}
	h, err := o.resolver.open(ctx, path)
	return &openedEntry{h, err}
}

func (o *deepOpener) release(e *openedEntry) {
	if e == nil {
		return
	}
	if e.err == nil {
		e.handle.Close()
	}
	<-o.slots
}
