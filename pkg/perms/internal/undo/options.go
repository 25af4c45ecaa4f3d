// Package undo takes back the changes that passes announced, as far as each
// entry is still what they left.
package undo

// Cause is why an entry is not as it was before the pass. See perms.UndoCause.
type Cause uint8

// None is for an entry that is as it was.
const (
	None Cause = iota
	CauseChanged
	CauseReplaced
	CauseGone
	CausePrivileges
	CauseCapabilities
	CauseUnmapped
	CauseUnmappedOwner
)

// Options says how an undo runs, and where it reports. Every function must be
// set, and safe for concurrent use.
type Options struct {
	DryRun bool
	// Within, if set, is the only directory to restore, with all below it.
	Within string
	// Unknowable reports whether a recorded ID may only have stood for the real one.
	Unknowable func(id uint32) bool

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
