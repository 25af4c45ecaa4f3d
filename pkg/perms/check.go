package perms

import (
	"io/fs"
	"slices"
	"strings"
)

// CheckOptions says how far a check reads, and what it reports.
type CheckOptions struct {
	// Size bounds the entries that are read. It must be 1 or more.
	Size int
	// Matters picks the entries to report, by their type and attributes alone. Any
	// other file costs one stat. It is called concurrently. Nil picks none.
	Matters func(kind fs.FileMode, attrs Attrs) bool
	// Enters, if set, is asked about each directory that a pass leaves as closed, as in use or as another
	// group's. True has the check read it, as for a pod that can enter it. It is called concurrently.
	Enters func(dir Attrs) bool
	// OnFinding, if set, is told of each finding as it is made. It is never called concurrently.
	OnFinding func(Finding)
	// OnRead, if set, is told how many entries have been read, after each one and its finding. It is called as OnFinding is.
	OnRead func(entries int)
	// Options gives Leave, Workers, Acquire and Progress, as for a pass.
	Options
}

// Findings is what a check has read of a tree.
type Findings struct {
	// Entries has the shallowest first. Symlinks and excluded names are never among them.
	Entries []Finding
	// Read counts the entries below the top that were looked at, and OthersInTop those
	// directly in the top that are no finding, no symlink, not excluded and no lost+found.
	Read, OthersInTop int
	// Complete says that those were all that a pass would meet.
	Complete bool
}

// Finding is an entry that [CheckOptions.Matters] has picked.
type Finding struct {
	// Path is relative to the top.
	Path string
	// Type is the type bits alone.
	Type fs.FileMode
	Attrs
	// Want is what a pass for the check's target would make of it. It is Attrs if the entry is right, or is left.
	Want Attrs
	// Left is why a pass would leave it, or 0.
	Left Cause
	// ExtendedACL says that its mode does not tell who may use it.
	ExtendedACL bool
	Export      Export

	// seen is nil for a Finding that no check has made.
	seen *seenEntry
}

// seenEntry is an entry as a check saw it, with the directories that lead to it.
type seenEntry struct {
	Entry
	// parent is nil directly in the top.
	parent *seenEntry
	top    *Top
}

// After returns what a pass for another target would make of the entry, from what the check has seen of it.
// It makes no call. A Finding that is written as a literal is taken to lie in directories
// of root's that are right, and to have no other trait than its Left and ExtendedACL tell.
func (f Finding) After(target Target) Attrs {
	if f.Left == CauseOwnScope || f.Left == CauseOtherMount {
		return f.Attrs
	}
	seen := f.seen
	if seen == nil {
		seen = f.assumed(target.Group)
	}
	var path []Entry
	for e := seen; e != nil; e = e.parent {
		path = append(path, e.Entry)
	}
	slices.Reverse(path)
	return target.Predict(*seen.top, path)[len(path)-1].Want
}

// assumed returns what a check would have seen of a Finding that is a literal.
func (f Finding) assumed(group uint32) *seenEntry {
	right := Attrs{GID: group, Mode: 0o2775}
	top := &Top{Attrs: right, IsDir: true, HoldsData: true}
	var e *seenEntry
	for name := range strings.SplitSeq(f.Path, "/") {
		e = &seenEntry{Entry: Entry{Name: name, Attrs: right, Type: fs.ModeDir}, parent: e, top: top}
	}
	e.Attrs, e.Type, e.Export = f.Attrs, f.Type, f.Export
	e.ExtendedACL = f.ExtendedACL || f.Left == CauseACL
	e.Capabilities = f.Left == CauseCapabilities
	e.PrivateMarker = f.Left == CausePrivate && !f.Mode.OwnerOnly()
	if f.Left == CauseHardLink {
		e.Links = 2
	}
	return e
}
