// Package undo takes back the changes that passes announced, as far as each
// entry is still what they left.
//
// [Run] first finds the directory of each pass (locate_linux.go). In each such scope it takes
// setgid off the top (top_linux.go), has workers restore the entries, newest pass first
// (pass_linux.go, entry_linux.go), and restores the top last.
//
// Entries are opened by their recorded paths (resolve_linux.go). Only if some are missing, it
// lists the tree (search_linux.go) to learn where their directories went (renames_linux.go).
package undo

// Cause is why an entry is not as it was before the pass.
type Cause string

// The causes are described at perms.UndoCause, and their texts appear in JSON.
// None is for an entry that is as it was.
const (
	None               Cause = ""
	CauseChanged       Cause = "changed since"
	CauseReplaced      Cause = "replaced"
	CauseGone          Cause = "deleted or renamed"
	CausePrivileges    Cause = "privileges withheld"
	CauseCapabilities  Cause = "capabilities lost"
	CauseUnmapped      Cause = "old group unknown (NFSv4 ID mapping)"
	CauseUnmappedOwner Cause = "old owner unknown (NFSv4 ID mapping)"
)

// Options says how an undo runs, and where it reports. Every function must be
// set, and safe for concurrent use.
type Options struct {
	DryRun bool
	// Within, if set, is the only directory to restore, with all below it.
	Within string
	// MapsIDs says that the storage shows an ID that it cannot map as nobody's, as NFSv4
	// does. A recorded 65534 may then have been any ID, and is not written back.
	MapsIDs bool

	// Begin is given the number of passes that were made in this tree, and of others.
	Begin func(own, others int)
	// Expect is told of more changes that are about to be gone through.
	Expect func(changes int64)
	// Done is told what was done to an entry, if anything, and what keeps it from
	// being as it was, if anything.
	Done func(done Change, cause Cause)
	// AlreadyRestored is called for an entry that needs nothing.
	AlreadyRestored func()
	// Failed is told of an error at an entry. An error from it ends the undo.
	Failed func(path string, err error) error
}
