package journal

import (
	"bytes"
	"compress/flate"
	"errors"
	"io"
	"slices"
)

// packLevel is low, since a longer search for matches costs a local pass a twentieth
// of its time, and saves a twentieth of the bytes.
const packLevel = 2

const (
	// flushMark ends every flush of a DEFLATE stream, and so is not stored.
	flushMark = "\x00\x00\xff\xff"
	// lastBlock ends a DEFLATE stream.
	lastBlock  = "\x01\x00\x00\xff\xff"
	windowSize = 32 << 10
	// maxPackers bounds memory: a compressor takes about 1 MiB.
	maxPackers = 3
)

// packers lends a few compressors to any number of passes. A pass that keeps
// its compressor can refer back to its earlier frames; one that has lost it to
// another only packs a little worse. It is not safe for concurrent use.
type packers struct {
	// lent is ordered by last use.
	lent []*packer
}

type packer struct {
	user *encoder
	out  bytes.Buffer
	zip  *flate.Writer
}

// pack returns plain compressed, valid until the next call.
func (p *packers) pack(user *encoder, plain []byte) []byte {
	z := p.take(user)
	z.out.Reset()
	// Writes to a bytes.Buffer cannot fail.
	_, _ = z.zip.Write(plain)
	_ = z.zip.Flush()
	return bytes.TrimSuffix(z.out.Bytes(), []byte(flushMark))
}

// take returns user's compressor, or a new one, or else the one that was used least recently.
func (p *packers) take(user *encoder) *packer {
	var z *packer
	switch i := slices.IndexFunc(p.lent, func(z *packer) bool { return z.user == user }); {
	case i >= 0:
		z = p.lent[i]
	case len(p.lent) < maxPackers:
		z = &packer{user: user}
		z.zip, _ = flate.NewWriter(&z.out, packLevel) // Fails only for an unknown level.
	default:
		z = p.lent[0]
		z.user = user
		z.zip.Reset(&z.out)
	}
	p.release(user)
	p.lent = append(p.lent, z)
	return z
}

// release drops user's compressor, if it has one.
func (p *packers) release(user *encoder) {
	p.lent = slices.DeleteFunc(p.lent, func(z *packer) bool { return z.user == user })
}

// unpacker decompresses the frames of one pass, in order.
type unpacker struct {
	unzip  io.ReadCloser
	packed []byte
	// plain ends with the latest frame, and holds a window's worth before it.
	plain bytes.Buffer
}

// unpack returns a frame's records, valid until the next call.
func (u *unpacker) unpack(payload []byte) ([]byte, error) {
	u.packed = append(append(u.packed[:0], payload...), flushMark+lastBlock...)
	u.plain.Next(max(0, u.plain.Len()-windowSize))
	in, window := bytes.NewReader(u.packed), u.plain.Bytes()
	if resetter, ok := u.unzip.(flate.Resetter); !ok {
		u.unzip = flate.NewReaderDict(in, window)
	} else if err := resetter.Reset(in, window); err != nil {
		return nil, err
	}
	n, err := u.plain.ReadFrom(io.LimitReader(u.unzip, maxFrame+1))
	if err != nil {
		return nil, err
	}
	if n > maxFrame {
		return nil, errors.New("a frame is too large")
	}
	return u.plain.Bytes()[len(window):], nil
}
