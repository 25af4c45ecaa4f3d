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
	s := scanner{file: file, left: limits{passes: math.MaxInt64, changes: math.MaxInt64, pathBytes: math.MaxInt64, longestPath: maxPath}}
	return s.run(ctx)
}

// scanUntrusted is scan for a journal that anyone may have written. DEFLATE and shared
// prefixes let 256 KiB stand for 50 million paths of 2 MiB, so it returns errTooLarge
// for one that unpacks to far more than a real pass of that size.
func scanUntrusted(ctx context.Context, journal []byte) ([]pass, error) {
	s := scanner{file: bytes.NewReader(journal), left: limits{passes: 16, changes: 500_000, pathBytes: 64 << 20, longestPath: 16 << 10}}
	passes, _, err := s.run(ctx)
	return passes, err
}

var errTooLarge = errors.New("the journal unpacks to more than is accepted from the API")

// limits is what the rest of a journal may hold.
type limits struct {
	passes, changes, pathBytes int64
	longestPath                int
}

func (l *limits) take(c perms.Change, startsPass bool) error {
	if startsPass {
		l.passes--
	}
	l.changes--
	l.pathBytes -= int64(len(c.Path))
	if min(l.passes, l.changes, l.pathBytes) < 0 || len(c.Path) > l.longestPath {
		return errTooLarge
	}
	return nil
}

// scanner splits a file into passes.
type scanner struct {
	file    io.ReaderAt
	left    limits
	records recordReader
	passes  []pass
	// current is the last of passes, or nil after an end frame.
	current *pass
	// keptEmpty says that passes has one with neither a change nor an end.
	keptEmpty bool
}

func (s *scanner) run(ctx context.Context) ([]pass, int64, error) {
	if err := checkHeader(s.file); errors.Is(err, io.EOF) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	frames := newFrameReader(s.file, int64(len(header)), math.MaxInt64)
	for ctx.Err() == nil {
		start := frames.offset
		kind, payload, err := frames.next()
		if errors.Is(err, io.EOF) {
			return s.passes, start, nil
		}
		if err != nil {
			return nil, 0, err
		}
		if err := s.addFrame(kind, payload, frames.offset); errors.Is(err, errTooLarge) {
			return nil, 0, err
		} else if err != nil {
			return nil, 0, damagedAt(start, err.Error())
		}
	}
	return nil, 0, context.Cause(ctx)
}

// addFrame takes in a frame that ends at the given offset.
func (s *scanner) addFrame(kind frameKind, payload []byte, end int64) error {
	switch {
	case kind == frameBegin:
		s.begin(version2, end)
	case kind == frameBegin1:
		s.begin(version1, end)
	case s.current == nil:
		return errors.New("a frame belongs to no pass")
	case kind == frameEnd:
		s.current.ended = true
		if s.current.count == 0 {
			s.dropCurrent()
		}
		s.current = nil
	case kind == frameChanges:
		s.current.to = end
		return s.addChanges(payload)
	default:
		return errors.New("a frame is of an unknown kind")
	}
	return nil
}

func (s *scanner) begin(v version, offset int64) {
	if s.current != nil && s.current.count == 0 {
		if s.keptEmpty {
			s.dropCurrent()
		}
		s.keptEmpty = true
	}
	s.passes = append(s.passes, pass{file: s.file, version: v, from: offset, to: offset})
	s.current = &s.passes[len(s.passes)-1]
	s.records.reset(v)
}

func (s *scanner) dropCurrent() { s.passes = s.passes[:len(s.passes)-1] }

func (s *scanner) addChanges(payload []byte) error {
	p := s.current
	for change, err := range s.records.in(payload) {
		if err != nil {
			return err
		}
		if err := s.left.take(change, p.count == 0); err != nil {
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
		records, err := r.unpacker.unpack(payload)
		if err != nil {
			yield(perms.Change{}, err)
			return
		}
		r.decoder.rest = records
		for len(r.decoder.rest) > 0 {
			if change, err := r.decoder.next(); !yield(change, err) || err != nil {
				return
			}
		}
	}
}
