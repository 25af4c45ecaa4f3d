package fd

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// plainACLSize is that of a POSIX ACL with only an owner, a group and others.
const plainACLSize = 4 + 3*8

// DefaultACLFor returns the default ACL that a pass gives a directory of the
// given mode. It names nobody, so that new entries get a plain mode from it and
// no ACL of their own. Others get what the directory gives them, but never write.
func DefaultACLFor(mode Mode) []byte {
	const (
		version              = 2
		owner, group, others = 0x01, 0x04, 0x20
		nobody               = 0xffffffff
	)
	acl := binary.LittleEndian.AppendUint32(make([]byte, 0, plainACLSize), version)
	for _, entry := range [...]struct{ tag, bits uint16 }{{owner, 0o7}, {group, 0o7}, {others, uint16(mode & 0o5)}} {
		acl = binary.LittleEndian.AppendUint16(acl, entry.tag)
		acl = binary.LittleEndian.AppendUint16(acl, entry.bits)
		acl = binary.LittleEndian.AppendUint32(acl, nobody)
	}
	return acl
}

// ModeOfOwnACL is the inverse of DefaultACLFor. It returns the access that such an
// ACL hands down, such as 0775, and 0 for any other value. A directory's own mode
// does not tell which to expect: it may have inherited the ACL, or been closed since.
func ModeOfOwnACL(value []byte) Mode {
	if len(value) != plainACLSize {
		return 0
	}
	const othersBits = plainACLSize - 6
	if mode := 0o770 | Mode(value[othersBits]); bytes.Equal(value, DefaultACLFor(mode)) {
		return mode
	}
	return 0
}

// DefaultACL returns a directory's default POSIX ACL, or nil if it has none.
func (h Handle) DefaultACL() ([]byte, error) { return h.OptionalXattr(XattrDefaultACL) }

// SetDefaultACL gives EOPNOTSUPP where the storage has no POSIX ACLs.
func (h Handle) SetDefaultACL(acl []byte) error { return h.setXattr(XattrDefaultACL, acl) }

// RemoveDefaultACL may give ENODATA if there is none.
func (h Handle) RemoveDefaultACL() error {
	return h.call("removexattr", func() error { return unix.Removexattr(h.procPath(), XattrDefaultACL) })
}
