package perms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// Sample examines a bounded number of entries, breadth first, and changes nothing.
// It judges them as a pass for target would, and is as contained. It makes one
// call at a time: one for a right file, and at most ten for any entry. An entry
// that vanishes or may not be read is passed over.
func (t *Tree) Sample(ctx context.Context, target Target, opts SampleOptions) (Sample, error) {
	if err := target.Validate(); err != nil {
		return Sample{}, err
	}
	if opts.Size < 0 {
		return Sample{}, fmt.Errorf("a sample of %d entries: want 1 or more, or 0 for the default", opts.Size)
	}
	t = t.until(ctx)
	top, _, err := t.probe(ctx, target)
	if err != nil {
		return Sample{}, err
	}
	listing, err := t.top.OpenListing()
	if err != nil {
		return Sample{}, fd.TopError(err)
	}
	s := sampler{
		pass:  t.newPass(target, Options{DryRun: true, Leave: opts.Leave}),
		size:  cmp.Or(opts.Size, DefaultSampleSize),
		buf:   make([]byte, 4<<10),
		queue: []*sampledDir{{Dir: walk.Detached(nil, ""), listing: listing}},
	}
	s.fitTo(top)
	err = s.run(ctx)
	slices.SortStableFunc(s.found.Wrong, func(a, b WrongEntry) int { return strings.Count(a.Path, "/") - strings.Count(b.Path, "/") })
	return s.found, err
}

// sampler is one call of Sample.
type sampler struct {
	*pass
	size int
	buf  []byte
	// queue has at most one directory for each entry examined, and the top.
	queue []*sampledDir
	found Sample
}

type sampledDir struct {
	*walk.Dir
	listing fd.Handle
	chunk   fd.Chunk
}

func (s *sampler) run(ctx context.Context) error {
	defer func() {
		for _, d := range s.queue {
			d.listing.Close()
		}
	}()
	for len(s.queue) > 0 && s.found.Examined < s.size {
		d := s.queue[0]
		more, err := s.takeTurn(d)
		if s.queue = s.queue[1:]; more {
			s.queue = append(s.queue, d)
		} else {
			d.listing.Close()
		}
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
	s.found.Complete = len(s.queue) == 0
	return nil
}

// takeTurn examines some of d's entries: a large directory must not keep the sample from all others.
func (s *sampler) takeTurn(d *sampledDir) (more bool, err error) {
	for end := min(s.size, s.found.Examined+max(1, s.size/3)); s.found.Examined < end; s.found.Examined++ {
		for d.chunk.Len() == 0 {
			if d.chunk, err = d.listing.List(s.buf, fd.NoPosition); d.chunk.Last {
				return false, sampleError(d.Path(""), err)
			}
		}
		name := d.chunk.Next()
		if err := s.examine(d, name); err != nil {
			if err = sampleError(d.Path(name.Name), err); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// sampleError returns nil for what is to be expected of a tree that is in use.
func sampleError(path string, err error) error {
	if err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.EXDEV) || fd.IsRefusal(err) {
		return nil
	}
	return Failure{Path: path, Err: err}
}

func (s *sampler) examine(d *sampledDir, name fd.Name) (err error) {
	if s.excluded.match(name.Name, d.Parent() == nil) {
		return nil
	}
	if !name.IsDir {
		if in, err := d.listing.Peek(name.Name); err != nil || in.Kind == fs.ModeSymlink || s.isRight(d.Dir, in) {
			return err
		}
	}
	e := entry{dir: d.Dir, name: name.Name}
	if e.handle, err = d.listing.Open(e.name); err != nil {
		return err
	}
	defer e.handle.Close()
	cause, err := s.judge(&e)
	switch {
	case err != nil:
		return err
	case e.withheld == CausePrivate && e.UID == 0 && s.target.Owner == nil && s.target.harmedByOwner(e.inode) == noCause:
		s.found.Wrong = append(s.found.Wrong, WrongEntry{Path: e.path(), Type: e.kind, Attrs: e.Attrs, Want: e.Attrs, NeedsOwner: true})
		return nil
	case cause != noCause, e.kind == fs.ModeSymlink:
		return nil
	case e.want != e.Attrs:
		s.found.Wrong = append(s.found.Wrong, WrongEntry{Path: e.path(), Type: e.kind, Attrs: e.Attrs, Want: e.want})
	}
	if !e.kind.IsDir() || e.limits.has(keepGroup) && (e.limits.has(keepOwner) || s.target.Owner == nil) {
		return nil
	}
	return s.enter(&e)
}

func (s *sampler) enter(e *entry) error {
	if s.mayHoldPrivateMarker(e) {
		if private, err := holdsPrivateMarker(e.handle, e.UID); private || err != nil {
			return err
		}
	}
	listing, err := e.handle.OpenListing()
	if err != nil {
		return err
	}
	s.queue = append(s.queue, &sampledDir{Dir: e.detached(), listing: listing})
	return nil
}
