// Package journal writes down what a pass is about to change, so that it can
// be undone. The format is described in docs/internals/journal.md.
package journal

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// version is that of the format. A file has that of its newest pass.
type version byte

const (
	// version1 knows no change of owner, and no removal of a default ACL.
	version1 version = 1
	version2 version = 2
)

const (
	magic  = "rwx-undo"
	header = magic + string(rune(version2))

	frameHeadSize = 6
	frameTailSize = 4
	// maxFrame bounds a frame's payload, packed or unpacked, and so the memory
	// that any file can make the reader take.
	maxFrame = 4 << 20
	// maxZeros is far more than is written between two syncs, which is all that a
	// power cut can blank.
	maxZeros = 64 << 20
)

var (
	// errNotJournal is a file that is something else, or of an unknown version.
	errNotJournal = errors.New("not a journal that this program can read")
	// errDamaged is a journal whose bytes are not those that were written.
	errDamaged = errors.New("the journal is damaged")
)

type frameKind byte

const (
	// frameBegin starts a pass of version 2, and frameBegin1 one of version 1.
	frameBegin   frameKind = 'P'
	frameBegin1  frameKind = 'B'
	frameChanges frameKind = 'C'
	frameEnd     frameKind = 'E'
)

// appendFrame adds a frame to dst. The checksum starts from the frame's offset
// in the file, so that a frame is valid in its own place only.
func appendFrame(dst []byte, offset int64, kind frameKind, payload []byte) []byte {
	start := len(dst)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(len(payload))<<8|uint32(kind))
	dst = binary.LittleEndian.AppendUint16(dst, headCheck(dst[start:]))
	dst = append(dst, payload...)
	return binary.LittleEndian.AppendUint32(dst, payloadCheck(offset, payload))
}

// headCheck keeps a damaged length from passing for a file that was cut off.
func headCheck(head []byte) uint16 { return uint16(crc32.ChecksumIEEE(head)) }

func payloadCheck(offset int64, payload []byte) uint32 {
	return crc32.Update(uint32(offset), crc32.IEEETable, payload)
}

func damagedAt(offset int64, why string) error {
	return fmt.Errorf("%w at byte %d: %s", errDamaged, offset, why)
}

// checkHeader returns io.EOF for a file that ends within a good header.
func checkHeader(file io.ReaderAt) error {
	got := make([]byte, len(header))
	n, err := file.ReadAt(got, 0)
	switch {
	case n < len(got) && !errors.Is(err, io.EOF):
		return fmt.Errorf("reading the journal: %w", err)
	case !bytes.HasPrefix([]byte(magic), got[:min(n, len(magic))]):
		return errNotJournal
	case n < len(got):
		return io.EOF
	}
	if v := version(got[len(magic)]); v != version1 && v != version2 {
		return fmt.Errorf("%w: its format has version %d, and only versions 1 and 2 are known here", errNotJournal, v)
	}
	return nil
}

// frameReader reads the frames of one stretch of a file.
type frameReader struct {
	in *bufio.Reader
	// offset is the end of the last whole frame.
	offset int64
	buffer []byte
}

func newFrameReader(file io.ReaderAt, from, to int64) *frameReader {
	return &frameReader{in: bufio.NewReader(io.NewSectionReader(file, from, to-from)), offset: from}
}

// next returns a frame, valid until the next call. It returns io.EOF where the
// file ends, even in mid-frame: the changes of such a frame were never made.
func (r *frameReader) next() (frameKind, []byte, error) {
	var head [frameHeadSize]byte
	if err := r.fill(head[:]); err != nil {
		return 0, nil, err
	}
	if head == [frameHeadSize]byte{} {
		return 0, nil, r.skipZeros()
	}
	size := int(binary.LittleEndian.Uint32(head[:]) >> 8)
	if binary.LittleEndian.Uint16(head[4:]) != headCheck(head[:4]) || size > maxFrame {
		return 0, nil, damagedAt(r.offset, "a frame's head is wrong")
	}
	r.buffer = slices.Grow(r.buffer[:0], size+frameTailSize)[:size+frameTailSize]
	if err := r.fill(r.buffer); err != nil {
		return 0, nil, err
	}
	payload := r.buffer[:size]
	if binary.LittleEndian.Uint32(r.buffer[size:]) != payloadCheck(r.offset, payload) {
		return 0, nil, damagedAt(r.offset, "a frame's checksum is wrong")
	}
	r.offset += int64(frameHeadSize + len(r.buffer))
	return frameKind(head[0]), payload, nil
}

func (r *frameReader) fill(buffer []byte) error {
	_, err := io.ReadFull(r.in, buffer)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return io.EOF
	}
	return fmt.Errorf("reading the journal: %w", err)
}

// skipZeros accepts the zeros that a power cut can leave at the end of a file.
func (r *frameReader) skipZeros() error {
	chunk := make([]byte, 64<<10)
	for zeros := frameHeadSize; zeros <= maxZeros; {
		n, err := r.in.Read(chunk)
		zeros += n
		switch {
		case bytes.Count(chunk[:n], []byte{0}) < n:
			return damagedAt(r.offset, "a frame is blank")
		case errors.Is(err, io.EOF):
			return io.EOF
		case err != nil:
			return fmt.Errorf("reading the journal: %w", err)
		}
	}
	return damagedAt(r.offset, fmt.Sprintf("zeros follow for more than the limit of %d MiB", maxZeros>>20))
}
