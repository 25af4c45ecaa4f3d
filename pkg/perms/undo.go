package perms

import (
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/undo"
)

// Seal is what it takes to give a file back its privileges, which chown drops: the
// Digest of its contents, and its Capabilities.
type Seal = undo.Seal

// Record is what one pass gave to [Options.BeforeChange], in that order.
type Record = undo.Record

// UndoOptions says how an undo runs. The zero value is ready for use.
type UndoOptions struct {
	// DryRun counts and lists what would be restored, and changes nothing.
	DryRun bool
	// Within, if set, is the clean path of a directory below the top. Only it and
	// what is below it are restored, and it loses setgid first as the top otherwise
	// would. The top is left alone, and results still name paths from there. It may lie
	// above, at or below a [Record]'s At. What was moved out of it is not restored.
	Within string
	// ActAsOwner is as in [Target].
	ActAsOwner bool
	// Progress, if set, is kept up to date. An entry that is restored counts as
	// Changed, and one that needs nothing as AlreadyRight.
	Progress *Progress
	// OnRestore, if set, is told of each entry that is restored, with Before as
	// it was found and After as it is left. AddedACL and RemovedACL say what the
	// pass did that is now taken back. It is never called concurrently.
	OnRestore func(Change)
}

// UndoCause is why an entry is not as it was before the pass.
type UndoCause = undo.Cause

const (
	// UndoChanged is for an entry whose owner, group, mode or default ACL is no
	// longer what the pass left.
	UndoChanged = undo.CauseChanged
	// UndoReplaced is for a name that now leads to another inode, or to a mount.
	UndoReplaced = undo.CauseReplaced
	// UndoGone is for an entry that was deleted or renamed, or whose directory is not found.
	UndoGone = undo.CauseGone
	// UndoPrivileges is for a file that gets back its group and access bits, but
	// not all its set-ID bits and capabilities: someone has removed them, or its
	// contents may have changed, or may yet be changed.
	UndoPrivileges = undo.CausePrivileges
	// UndoCapabilities is for a file that gets back all but its capabilities,
	// which takes CAP_SETFCAP.
	UndoCapabilities = undo.CauseCapabilities
	// UndoUnmapped is for an entry on NFSv4 whose old group was [Unmapped], and so
	// may have been any. It gets back its access bits, and keeps the pass's group.
	UndoUnmapped = undo.CauseUnmapped
	// UndoUnmappedOwner is the same for its old owner. It keeps the pass's owner.
	UndoUnmappedOwner = undo.CauseUnmappedOwner
)

// UndoResult is what an undo did, however it ended. An entry below the top
// counts once for each pass that changed it.
type UndoResult struct {
	// Passes were made over this tree; OtherPasses were not, and are passed over.
	Passes      int `json:"passes"`
	OtherPasses int `json:"otherPasses,omitempty"`

	Restored        int64 `json:"restored"`
	AlreadyRestored int64 `json:"alreadyRestored"`
	Left            int64 `json:"left"`
	Failed          int64 `json:"failed"`

	LeftBy map[UndoCause]int64 `json:"leftBy,omitempty"`
	// Examples holds the first few paths that were left for each cause.
	Examples map[UndoCause][]string `json:"examples,omitempty"`
	// Failures holds the first few failures, each a quoted path and an error.
	Failures []string `json:"failures,omitempty"`
}
