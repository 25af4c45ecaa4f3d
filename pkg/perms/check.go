package perms

import "io/fs"

// CheckOptions says how far a check reads, and what it reports.
type CheckOptions struct {
	// Size bounds the entries that are read.
	Size int
	// Matters picks the entries to report, by their type and attributes alone. Any
	// other file costs one stat. It is called concurrently. Nil picks none.
	Matters func(kind fs.FileMode, attrs Attrs) bool
	// OnFinding, if set, is told of each finding as it is made. It is never called concurrently.
	OnFinding func(Finding)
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
}

// After returns what a pass for another target would make of the entry, from what the check has seen of it.
func (f Finding) After(target Target) Attrs { panic("not yet") }
