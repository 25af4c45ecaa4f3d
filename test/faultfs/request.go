//go:build linux

package faultfs

import (
	"bytes"
	"encoding/binary"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Sizes and opcodes of the FUSE protocol that go-fuse does not export.
const (
	inHeaderSize  = 40
	outHeaderSize = 16

	opcodeSetattr   = 4
	opcodeInterrupt = 36
)

// request is a message from the kernel, read just far enough to apply faults.
type request []byte

func (r request) opcode() uint32 { return binary.NativeEndian.Uint32(r[4:]) }
func (r request) node() uint64   { return binary.NativeEndian.Uint64(r[16:]) }

// classify returns the kind of call and the name that it carries, if any. The
// kind is empty for housekeeping (init, forget, release), which meets no faults.
func (r request) classify() (Op, []byte) {
	switch r.opcode() {
	case 1:
		return Lookup, r.nameAt(0)
	case 3:
		return Getattr, nil
	case opcodeSetattr:
		return r.classifySetattr(), nil
	case 5:
		return Readlink, nil
	case 6: // symlink
		return Create, r.nameAt(0)
	case 9, 13: // mkdir, link
		return Create, r.nameAt(8)
	case 8, 35: // mknod, create
		return Create, r.nameAt(16)
	case 10, 11: // unlink, rmdir
		return Remove, r.nameAt(0)
	case 12:
		return Rename, r.nameAt(8)
	case 45: // rename2
		return Rename, r.nameAt(16)
	case 14:
		return Open, nil
	case 15:
		return Read, nil
	case 16:
		return Write, nil
	case 17:
		return Statfs, nil
	case 21, 24: // setxattr, removexattr
		return Setxattr, nil
	case 22:
		return Getxattr, nil
	case 23:
		return Listxattr, nil
	case 27:
		return Opendir, nil
	case 28, 44: // readdir, readdirplus
		return Readdir, nil
	}
	return "", nil
}

func (r request) classifySetattr() Op {
	switch valid := binary.NativeEndian.Uint32(r[inHeaderSize:]); {
	case valid&(fuse.FATTR_UID|fuse.FATTR_GID) != 0:
		return Chown
	case valid&fuse.FATTR_MODE != 0:
		return Chmod
	}
	return Setattr
}

func (r request) nameAt(offset int) []byte {
	name, _, _ := bytes.Cut(r[inHeaderSize+offset:], []byte{0})
	return name
}

// refusal is the answer that fails the request.
func (r request) refusal(errno syscall.Errno) []byte {
	answer := binary.NativeEndian.AppendUint32(nil, outHeaderSize)
	answer = binary.NativeEndian.AppendUint32(answer, -uint32(errno))
	return append(answer, r[8:16]...)
}
