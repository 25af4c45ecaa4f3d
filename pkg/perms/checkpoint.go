package perms

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// Checkpoint is how far a pass has come, for [Options.Resume]. It is opaque,
// printable ASCII of at most 2 KiB, and empty for none. It holds on any mount of
// the same tree, on any node.
//
// It has no name in clear, but it has the CRC-32 of up to two names for each
// directory level, with inode numbers and times. Whoever reads it can test a
// guess at those names, and work out a short one.
type Checkpoint string

const (
	checkpointPrefix = "v1."
	maxCheckpoint    = 2 << 10
)

// stage is one of the walks that a pass is made of. All but the first are made
// only if something has changed meanwhile.
type stage uint8

const (
	stageFirst stage = iota
	// stageSearch goes through the tree again, for what was moved behind the walk.
	stageSearch
	// stageSweep lists the top again, for what was created there with its creator's group.
	stageSweep
	// stageLastSweep follows the top's mark. Nothing is created with a wrong group
	// from then on, so it finds the last entries that were.
	stageLastSweep
	// stageLastSearch finds those of them that were moved out of the top.
	stageLastSearch
)

func (s stage) round() walk.Round {
	switch s {
	case stageSearch, stageLastSearch:
		return walk.Search
	case stageSweep, stageLastSweep:
		return walk.Sweep
	}
	return walk.First
}

// maxMarksLost ends a pass whose top is written to all the time, and reset at each mount.
const maxMarksLost = 2

// passState is all of a checkpoint but the walk's position. Its size is fixed, for encoding/binary.
type passState struct {
	Target uint64
	Tree   treeID
	// Started is when the pass's first part began, and Listed the top's mtime
	// before its latest listing, in nanoseconds.
	Started, Listed int64
	Stage           stage
	// MarksTop is set if this part or an earlier one has found the top unfinished.
	MarksTop bool
	// MarksLost counts the last searches during which the top lost its mark.
	MarksLost uint8
	// See walk.Walker.
	SawMoves, CreatedWithoutGroup bool
	Width                         uint16
	Refusals                      refusals
}

// rewound returns the same pass at its beginning.
func (c passState) rewound() passState {
	return passState{Target: c.Target, Tree: c.Tree, Started: c.Started, Listed: c.Listed, MarksTop: c.MarksTop}
}

// treeID tells a top from others, by its inode number and its birth time. Where the storage shows
// no birth and the number is that of any root directory, the inode of its first entry stands in.
type treeID struct {
	Number, FirstEntry uint64
	Born               int64
}

// matches allows for two nodes of which only one shows births.
func (id treeID) matches(other treeID) bool {
	if (id.Born == 0) != (other.Born == 0) {
		return id.Number == other.Number && id.Number > fd.CommonRoots
	}
	return id == other
}

// fingerprint covers what a pass is asked for. It leaves out who else uses the
// tree just now, which differs from one short pod to the next.
func (t Target) fingerprint() uint64 {
	hash := fnv.New64a()
	sparesNobody := t.Rule == Kubelet || (t.Pinned && len(t.SparedGroups) == 0)
	_, _ = fmt.Fprintf(hash, "%d %d %t %t %t %t %q %q",
		t.Group, t.Rule, t.Pinned, sparesNobody, t.ACL, t.SubPath, t.exclusions().names, t.ExcludeAtTop)
	if t.Owner != nil || t.KeepGroup || t.RemoveACL { // Other targets keep the fingerprints that checkpoints hold.
		_, _ = fmt.Fprintf(hash, " %v %t %t", t.Owner, t.KeepGroup, t.RemoveACL)
	}
	if t.ActAsOwner || t.AfterKubelet {
		_, _ = fmt.Fprintf(hash, " nfs %t %t", t.ActAsOwner, t.AfterKubelet)
	}
	return hash.Sum64()
}

func (c passState) encode(position walk.Position) Checkpoint {
	// Append fails only for types whose size is not fixed.
	raw, _ := binary.Append(nil, binary.BigEndian, c)
	raw, _ = binary.Append(raw, binary.BigEndian, position)
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	return Checkpoint(checkpointPrefix + base64.RawURLEncoding.EncodeToString(raw))
}

// decode accepts only what encode can have made.
func (cp Checkpoint) decode() (c passState, position walk.Position, ok bool) {
	if len(cp) > maxCheckpoint {
		return c, nil, false
	}
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(string(cp), checkpointPrefix))
	if err != nil {
		return c, nil, false
	}
	n, err := binary.Decode(raw, binary.BigEndian, &c)
	if err != nil {
		return c, nil, false
	}
	position = make(walk.Position, (len(raw)-n)/binary.Size(walk.Level{}))
	if _, err := binary.Decode(raw[n:], binary.BigEndian, position); err != nil {
		return c, nil, false
	}
	// To encode it again checks the prefix and the checksum.
	return c, position, c.Stage <= stageLastSearch && position.Valid() && c.encode(position) == cp
}
