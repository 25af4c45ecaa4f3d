package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A record's first byte holds the entry's type, and says which fields follow.
// A field that does not follow is as in the record before.
const (
	typeMask   = 0b111
	hasOwners  = 1 << 3
	hasModes   = 1 << 4
	hasBorn    = 1 << 5
	hasSeal    = 1 << 6
	changesACL = 1 << 7

	topPath = "."
	maxPath = 2 << 20
	maxMode = 0o7777
	// maxSealPart is far more than a digest or a file's capabilities take.
	maxSealPart = 255
)

// entryTypes gives each type its number.
func entryTypes() [7]fs.FileMode {
	return [...]fs.FileMode{0, fs.ModeDir, fs.ModeSymlink, fs.ModeNamedPipe, fs.ModeSocket, fs.ModeDevice, fs.ModeDevice | fs.ModeCharDevice}
}

type owners struct{ uidBefore, uidAfter, gidBefore, gidAfter uint32 }

type modes struct{ before, after perms.Mode }

// previous is what the records of a pass so far have set.
type previous struct {
	path   string
	inode  uint64
	owners owners
	// modes is kept for each type, since files and directories alternate.
	modes [typeMask + 1]modes
	// born is in nanoseconds since 1970, or 0 if the storage reports none.
	born int64
}

type encoder struct {
	previous
	// newest is the latest birth among the entries below the top so far.
	newest int64
}

// prepare finds the birth time that stands for all the entries of batch. Their
// own would take more room than the rest of their records, and the latest does
// as well: a file that gets one of their inode numbers is born after it.
func (e *encoder) prepare(batch []perms.Change) {
	if e.newest > time.Now().UnixNano() {
		e.newest = 0 // A birth time in the future would let any new file pass for one of a later batch.
	}
	for _, change := range batch {
		if change.Path != topPath {
			e.newest = max(e.newest, nanoseconds(change.Born))
		}
	}
}

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func (e *encoder) append(out []byte, c perms.Change) []byte {
	var flags byte
	types := entryTypes()
	kind := byte(max(0, slices.Index(types[:], c.Type)))
	shared := 0
	for shared < min(len(c.Path), len(e.path)) && c.Path[shared] == e.path[shared] {
		shared++
	}
	start := len(out)
	out = binary.AppendUvarint(append(out, 0), uint64(shared))
	out = append(append(out, c.Path[shared:]...), 0)
	out = binary.AppendVarint(out, int64(c.Inode-e.inode))
	e.path, e.inode = c.Path, c.Inode

	if o := (owners{c.Before.UID, c.After.UID, c.Before.GID, c.After.GID}); o != e.owners {
		flags, e.owners = flags|hasOwners, o
		out = appendNumbers(out, o.uidBefore, o.gidBefore, o.gidAfter, o.uidBefore^o.uidAfter)
	}
	if m := (modes{c.Before.Mode, c.After.Mode}); m != e.modes[kind] {
		flags, e.modes[kind] = flags|hasModes, m
		out = appendNumbers(out, m.before, m.after)
	}
	born := nanoseconds(c.Born)
	if born != 0 && c.Path != topPath {
		born = e.newest
	}
	if born != e.born {
		out = binary.AppendVarint(out, born-e.born)
		flags, e.born = flags|hasBorn, born
	}
	if c.Seal != nil {
		flags |= hasSeal
		for _, part := range [][]byte{c.Seal.Digest, c.Seal.Capabilities} {
			out = append(binary.AppendUvarint(out, uint64(len(part))), part...)
		}
	}
	if c.AddedACL || c.RemovedACL != 0 {
		flags |= changesACL
		out = appendNumbers(out, c.RemovedACL)
	}
	out[start] = flags | kind
	return out
}

func appendNumbers[N uint32 | perms.Mode](out []byte, numbers ...N) []byte {
	for _, n := range numbers {
		out = binary.AppendUvarint(out, uint64(n))
	}
	return out
}

// checkPath accepts the top, and plain names below it.
func checkPath(path string) error { return checkPathAfter(path, 0) }

// checkPathAfter is checkPath for a path that shares its first bytes with one that was accepted.
func checkPathAfter(path string, shared int) error {
	if path == topPath {
		return nil
	}
	if len(path) > maxPath {
		return fmt.Errorf("the path %s is longer than %d bytes", text.Quote(path), maxPath)
	}
	unchecked := path[strings.LastIndexByte(path[:shared], '/')+1:]
	for name := range strings.SplitSeq(unchecked, "/") {
		if name == "" || name == "." || name == ".." {
			return fmt.Errorf("%s is not a path below the top", text.Quote(path))
		}
	}
	return nil
}

var errBadRecord = errors.New("a record is malformed")

// decoder reads the records of one pass.
type decoder struct {
	version version
	previous
	// rest is what remains of the current frame.
	rest []byte
	bad  bool
}

// next reads one record. The methods below it set d.bad instead of returning an error.
func (d *decoder) next() (perms.Change, error) {
	var c perms.Change
	flags := d.rest[0]
	kind := int(flags & typeMask)
	d.rest = d.rest[1:]
	shared := int(d.number(uint64(len(d.path))))
	d.path = d.path[:shared] + d.name()
	d.inode += uint64(d.difference())
	if flags&hasOwners != 0 {
		d.owners = d.readOwners()
	}
	if flags&hasModes != 0 {
		d.modes[kind] = modes{perms.Mode(d.number(maxMode)), perms.Mode(d.number(maxMode))}
	}
	if flags&hasBorn != 0 {
		d.born += d.difference()
	}
	if flags&hasSeal != 0 {
		c.Seal = &perms.Seal{Digest: d.sealPart(), Capabilities: d.sealPart()}
	}
	if flags&changesACL != 0 {
		c.RemovedACL = d.removedACL()
		c.AddedACL = c.RemovedACL == 0
	}
	types := entryTypes()
	if d.bad || kind >= len(types) {
		return c, errBadRecord
	}
	c.Path, c.Inode, c.Type = d.path, d.inode, types[kind]
	c.Before = perms.Attrs{UID: d.owners.uidBefore, GID: d.owners.gidBefore, Mode: d.modes[kind].before}
	c.After = perms.Attrs{UID: d.owners.uidAfter, GID: d.owners.gidAfter, Mode: d.modes[kind].after}
	if d.born != 0 {
		c.Born = time.Unix(0, d.born)
	}
	return c, checkPathAfter(c.Path, shared)
}

func (d *decoder) readOwners() owners {
	id := func() uint32 { return uint32(d.number(math.MaxUint32)) }
	o := owners{uidBefore: id(), gidBefore: id(), gidAfter: id()}
	o.uidAfter = o.uidBefore
	if d.version >= version2 {
		o.uidAfter ^= id()
	}
	return o
}

// removedACL returns 0 for an ACL that was added.
func (d *decoder) removedACL() perms.Mode {
	if d.version == version1 {
		return 0
	}
	acl := perms.Mode(d.number(maxMode))
	// A pass's ACLs differ only in whether others may read and search.
	if acl != 0 && acl&^0o005 != 0o770 {
		d.bad = true
	}
	return acl
}

func (d *decoder) number(limit uint64) uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > limit {
		d.bad = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) difference() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.bad = true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) name() string {
	name, rest, found := bytes.Cut(d.rest, []byte{0})
	if !found {
		d.bad = true
	}
	d.rest = rest
	return string(name)
}

func (d *decoder) sealPart() []byte {
	size := int(d.number(maxSealPart))
	if size > len(d.rest) {
		d.bad = true
		return nil
	}
	part := append([]byte(nil), d.rest[:size]...)
	d.rest = d.rest[size:]
	return part
}
