package walk

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// Round says why a directory is being listed.
type Round uint8

const (
	// First is the first listing of a directory, in which its entries are counted.
	First Round = iota
	// Sweep lists it again, for the entries that were created or renamed since. It enters
	// only the subdirectories that are wrong, since the others have been entered before.
	Sweep
	// Search is a sweep that also enters the directories that are right.
	Search
)

// Position is how far a walk has come: a level for the top, and one for each
// directory on the way to the first entry that is not done. Names are in it
// as checksums, which keep it short and do not keep them secret.
// A walk opens nothing by it: it compares it with the directories that its user
// tells it to enter. So a forged Position can only repeat or skip work.
type Position []Level

// MaxPosition is how many levels a Position has. Deeper directories start again.
const MaxPosition = 44

// Level is a directory's part of a Position. Its size is fixed, for encoding/binary.
type Level struct {
	// Dir is the hash of the directory's name and inode number.
	Dir  uint32
	Done Place
	// Modified is the directory's time before the listing, in nanoseconds.
	Modified   int64
	Round      Round
	SweepsLeft uint8
	// LackedSetgid says that it may not have handed down the group all along.
	LackedSetgid bool
}

// Place is a name in a listing, and all before it.
type Place struct {
	// Count is how many names that is. With 0, the place is the listing's start.
	Count uint32
	// The listing has the name with the hash Name at Offset. Servers give out
	// offsets, so as a rule they hold on every node; the hash shows where not.
	Offset int64
	Name   uint32
}

// Valid reports whether a walk can have made p.
func (p Position) Valid() bool {
	return len(p) <= MaxPosition && !slices.ContainsFunc(p, func(l Level) bool { return l.Round > Search || l.SweepsLeft > MaxSweeps })
}

// Begun reports whether p is past the start of the tree.
func (p Position) Begun() bool {
	return slices.ContainsFunc(p, func(l Level) bool { return l.Done.Count > 0 || l.Round != First })
}

func hashName(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

// hashDir tells a directory from another that has taken its name. Where inode
// numbers differ from one mount to the next, the directory starts again.
func hashDir(name string, number uint64) uint32 {
	return crc32.ChecksumIEEE(binary.BigEndian.AppendUint64([]byte(name), number))
}

// MaxSweeps is how often a directory that keeps changing is listed again.
const MaxSweeps = 2
