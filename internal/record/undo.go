package record

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is what a record says of undos. The passes themselves are in package history.

// Dir names a directory of a volume.
type Dir struct {
	// SubPath is empty for the whole volume. One that is long or not plain text is cut, and ends in its hash.
	SubPath string `json:"subPath,omitempty"`
	// ExactSubPath has the bytes of a subPath that is cut.
	ExactSubPath []byte `json:"exactSubPath,omitempty"`
}

// DirOf returns the Dir of a subPath as it is on disk.
func DirOf(subPath string) Dir {
	if name := Name(subPath); name != subPath {
		return Dir{name, []byte(subPath)}
	}
	return Dir{SubPath: subPath}
}

// Path returns the subPath as it is on disk.
func (d Dir) Path() string {
	if d.ExactSubPath != nil {
		return string(d.ExactSubPath)
	}
	return d.SubPath
}

// Hold keeps a scope that was undone from being fixed again, for as long as all of these stay the same.
type Hold struct {
	// SubPath is empty for the whole volume.
	SubPath string `json:"subPath,omitempty"`
	// Groups are those of the passes that were undone, and of the pods that were there. None stands for all.
	// +kubebuilder:validation:items:Format=int64
	Groups []uint32 `json:"groups,omitempty"`
	// Pin is the value of the annotation group.
	Pin string `json:"pin,omitempty"`
	// Owner is the value of the annotation owner.
	Owner string `json:"owner,omitempty"`
	// Rescan is the value of the annotation rescan.
	Rescan string `json:"rescan,omitempty"`
	// At is when it was set. Only a pod that starts later can end it.
	At *metav1.Time `json:"at,omitempty"`
}

// HoldOn returns the hold of that very subPath, or nil.
func (s *Status) HoldOn(subPath string) *Hold {
	if at := slices.IndexFunc(s.Holds, func(h Hold) bool { return h.SubPath == subPath }); at >= 0 {
		return &s.Holds[at]
	}
	return nil
}

// PutHolds stops every node's passes over some subPaths. It is for the whole volume's record.
func PutHolds(holds ...Hold) Edit {
	return Edit{"holds", func(s *Status) {
		isReplaced := func(old Hold) bool {
			return slices.ContainsFunc(holds, func(h Hold) bool { return h.SubPath == old.SubPath })
		}
		s.Holds = append(without(s.Holds, isReplaced), holds...)
	}}
}

// Release ends that very hold, and not one that a later undo has set. An undo there is then no longer resumed.
func Release(hold Hold) Edit {
	return Edit{"release " + hold.SubPath, func(s *Status) {
		if current := s.HoldOn(hold.SubPath); current == nil || !current.At.Equal(hold.At) {
			return
		}
		s.Holds = without(s.Holds, func(h Hold) bool { return h.SubPath == hold.SubPath })
		s.IncompleteUndos = without(s.IncompleteUndos, func(u IncompleteUndo) bool { return Within(u.SubPath, hold.SubPath) })
		for i, wider := range s.IncompleteUndos {
			if wider.Shortfall == "" && Within(hold.SubPath, wider.SubPath) {
				s.IncompleteUndos[i].Shortfall = "a hold in it was ended before the undo was"
			}
		}
	}}
}

// ForgetPasses leaves a scope with no pass completed or pending. An undo writes it to each scope that it restores, before its first change.
func ForgetPasses() Edit {
	return Edit{"undo", func(s *Status) {
		s.forgetCompleted()
		s.InProgress, s.Stale, s.NotBefore = nil, Stale{}, NotBefore{}
		s.TopResetBy, s.TopClosed, s.Undone = "", false, true
	}}
}

// IncompleteUndo is an undo that is running, was interrupted, or has ended with changes left.
type IncompleteUndo struct {
	Dir `json:",inline"`
	// Node makes it, or made it.
	Node string `json:"node"`
	// Shortfall says what is not undone. While it is empty the undo has not ended, and that node resumes it.
	Shortfall string `json:"shortfall,omitempty"`
}

// NoteUndo lists an undo, in place of an earlier one of the same directory.
func NoteUndo(undo IncompleteUndo) Edit {
	return Edit{"undo of " + undo.SubPath, func(s *Status) {
		s.IncompleteUndos = append(without(s.IncompleteUndos, func(u IncompleteUndo) bool { return u.SubPath == undo.SubPath }), undo)
	}}
}

// DropUndos removes the incomplete undos of the subPaths that match: they have completed, or a pass is overruling them.
func DropUndos(match func(subPath string) bool) Edit {
	return Edit{"undos dropped", func(s *Status) {
		s.IncompleteUndos = without(s.IncompleteUndos, func(u IncompleteUndo) bool { return match(u.SubPath) })
	}}
}

// EmptyTop is the change of a volume's top directory that was fixed while it was empty. It has no journal.
type EmptyTop struct {
	// Node made the latest change.
	Node string `json:"node"`
	// At is when the first was made.
	At metav1.MicroTime `json:"at"`
	// Before is what the directory had until then.
	Before Attrs `json:"before"`
	// After is what it was given.
	After Attrs `json:"after"`
	// Inode is its inode number.
	Inode string `json:"inode"`
	// Born is its birth time in nanoseconds since 1970, if the storage tells.
	Born int64 `json:"born,omitempty"`
	// AddedACL says that it got a default ACL.
	AddedACL bool `json:"addedACL,omitempty"`
}

// Attrs are an entry's owner, group and mode.
type Attrs struct {
	// UID is the owner.
	// +kubebuilder:validation:Format=int64
	UID uint32 `json:"uid"`
	// GID is the group.
	// +kubebuilder:validation:Format=int64
	GID uint32 `json:"gid"`
	// Mode is in octal.
	Mode string `json:"mode"`
}

func attrsOf(a perms.Attrs) Attrs { return Attrs{a.UID, a.GID, fmt.Sprintf("%04o", uint32(a.Mode))} }

func (a Attrs) parse() (perms.Attrs, error) {
	mode, err := strconv.ParseUint(a.Mode, 8, 12)
	return perms.Attrs{UID: a.UID, GID: a.GID, Mode: perms.Mode(mode)}, err
}

// NoteEmptyTop keeps the attributes from before the first such change. A driver may reset the top at each mount.
func NoteEmptyTop(node string, at time.Time, change perms.Change) Edit {
	noted := EmptyTop{
		Node: node, At: Micro(at), Before: attrsOf(change.Before), After: attrsOf(change.After),
		Inode: strconv.FormatUint(change.Inode, 10), AddedACL: change.AddedACL,
	}
	if !change.Born.IsZero() {
		noted.Born = change.Born.UnixNano()
	}
	return Edit{"empty top " + at.String(), func(s *Status) {
		next := noted
		if first := s.EmptyTop; first != nil && first.Inode == next.Inode {
			next.At, next.Before, next.AddedACL = first.At, first.Before, first.AddedACL || next.AddedACL
		}
		s.EmptyTop = &next
	}}
}

// DropEmptyTop removes EmptyTop once an undo has turned it into a VolumeOwnershipPass.
func DropEmptyTop(moved EmptyTop) Edit {
	return Edit{"empty top", func(s *Status) {
		if s.EmptyTop != nil && s.EmptyTop.At.Equal(&moved.At) {
			s.EmptyTop = nil
		}
	}}
}

// Change returns the change as a journal holds it.
func (t EmptyTop) Change() (change perms.Change, err error) {
	change = perms.Change{Path: ".", Type: fs.ModeDir, AddedACL: t.AddedACL}
	if t.Born != 0 {
		change.Born = time.Unix(0, t.Born)
	}
	var beforeErr, afterErr error
	change.Before, beforeErr = t.Before.parse()
	change.After, afterErr = t.After.parse()
	change.Inode, err = strconv.ParseUint(t.Inode, 10, 64)
	return change, cmp.Or(beforeErr, afterErr, err)
}
