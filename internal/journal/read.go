package journal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"math"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxTopChanges is far more than a pass makes to its top.
const maxTopChanges = 64

// pass is where one pass lies in a file.
type pass struct {
	file     io.ReaderAt
	version  version
	from, to int64
	top      []perms.Change
	count    int64
	// ended is false for a pass that was killed, or whose record was cut off.
	ended bool
}

// scan checks every byte of a journal, so that a damaged one is refused before
// anything is done. It returns the passes, oldest first, and the offset at
// which the last whole frame ends.
//
// Passes without a change are left out, but for two that have no end, which may
// be all that shows a cut: the first such pass, and the last of the file.
func scan(ctx context.Context, file io.ReaderAt) ([]pass, int64, error) {
	return scanWithin(ctx, file, &allowance{passes: math.MaxInt64, changes: math.MaxInt64, pathBytes: math.MaxInt64, longestPath: maxPath})
}

// scanUntrusted is scan for a journal that anyone may have written. DEFLATE and shared
// prefixes let 256 KiB stand for 50 million paths of 2 MiB, so it returns errTooLarge
// for one that unpacks to far more than a real pass of that size.
func scanUntrusted(ctx context.Context, journal []byte) ([]pass, error) {
	passes, _, err := scanWithin(ctx, bytes.NewReader(journal), &allowance{passes: 16, changes: 500_000, pathBytes: 64 << 20, longestPath: 16 << 10})
	return passes, err
}

var errTooLarge = errors.New("the journal unpacks to more than is accepted from the API")

// allowance is what the rest of a journal may hold.
type allowance struct {
	passes, changes, pathBytes int64
	longestPath                int
}

func (a *allowance) take(c perms.Change, startsPass bool) error {
	if startsPass {
		a.passes--
	}
	a.changes--
	a.pathBytes -= int64(len(c.Path))
	if min(a.passes, a.changes, a.pathBytes) < 0 || len(c.Path) > a.longestPath {
		return errTooLarge
	}
	return nil
}

func scanWithin(ctx context.Context, file io.ReaderAt, allowed *allowance) ([]pass, int64, error) {
	if err := checkHeader(file); errors.Is(err, io.EOF) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	var passes []pass
	var records recordReader
	keptEmpty := false
	frames := newFrameReader(file, int64(len(header)), math.MaxInt64)
	for ctx.Err() == nil {
		at := frames.offset
		kind, payload, err := frames.next()
		switch {
		case errors.Is(err, io.EOF):
			if last := len(passes) - 1; last >= 0 && passes[last].count == 0 && passes[last].ended {
				passes = passes[:last]
			}
			return passes, at, nil
		case err != nil:
			return nil, 0, err
		case kind == frameBegin, kind == frameBegin1:
			if last := len(passes) - 1; last >= 0 && passes[last].count == 0 {
				if passes[last].ended || keptEmpty {
					passes = passes[:last]
				} else {
					keptEmpty = true
				}
			}
			p := pass{file: file, version: version2, from: frames.offset, to: frames.offset}
			if kind == frameBegin1 {
				p.version = version1
			}
			passes = append(passes, p)
			records.reset(p.version)
		case len(passes) == 0 || passes[len(passes)-1].ended:
			return nil, 0, damagedAt(at, "a frame belongs to no pass")
		case kind == frameEnd:
			passes[len(passes)-1].ended = true
		case kind == frameChanges:
			if err := passes[len(passes)-1].add(records.in(payload), frames.offset, allowed); errors.Is(err, errTooLarge) {
				return nil, 0, err
			} else if err != nil {
				return nil, 0, damagedAt(at, err.Error())
			}
		default:
			return nil, 0, damagedAt(at, "a frame is of an unknown kind")
		}
	}
	return nil, 0, context.Cause(ctx)
}

// add takes in a frame that ends at the given offset.
func (p *pass) add(changes iter.Seq2[perms.Change, error], end int64, allowed *allowance) error {
	for change, err := range changes {
		if err == nil {
			err = allowed.take(change, p.count == 0)
		}
		if err != nil {
			return err
		}
		p.count++
		if change.Path != topPath {
			continue
		}
		if !change.Type.IsDir() || len(p.top) == maxTopChanges {
			return errBadRecord
		}
		p.top = append(p.top, change)
	}
	p.to = end
	return nil
}

// entries yields the changes below the top, reading a frame at a time.
func (p pass) entries(yield func(perms.Change, error) bool) {
	var records recordReader
	records.reset(p.version)
	for frames := newFrameReader(p.file, p.from, p.to); frames.offset < p.to; {
		_, payload, err := frames.next()
		if errors.Is(err, io.EOF) {
			err = damagedAt(frames.offset, "it was cut while being read")
		}
		if err != nil {
			yield(perms.Change{}, err)
			return
		}
		for change, err := range records.in(payload) {
			if change.Path == topPath && err == nil {
				continue
			}
			if !yield(change, err) || err != nil {
				return
			}
		}
	}
}

// recordReader turns the frames of a pass into changes.
type recordReader struct {
	unpacker unpacker
	decoder  decoder
}

// reset readies it for a pass.
func (r *recordReader) reset(v version) {
	r.unpacker.plain.Reset()
	r.decoder = decoder{version: v}
}

// in yields the changes in the pass's next frame. An error is the last.
func (r *recordReader) in(payload []byte) iter.Seq2[perms.Change, error] {
	return func(yield func(perms.Change, error) bool) {
		var err error
		if r.decoder.rest, err = r.unpacker.unpack(payload); err != nil {
			yield(perms.Change{}, err)
			return
		}
		for len(r.decoder.rest) > 0 {
			if change, err := r.decoder.next(); !yield(change, err) || err != nil {
				return
			}
		}
	}
}
