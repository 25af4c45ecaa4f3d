package perms

// Export is how an NFS export treats root. The server is asked whether root, the
// owner and a stranger may write to one entry, which changes nothing. Its answers tell:
//
//	                      root  owner  stranger
//	ExportTrustsRoot      yes          no
//	ExportRootIsOwner     yes   yes    no        the owner is nobody
//	ExportHidesOwner      yes   no     no        the owner is nobody
//	ExportSquashesRoot    no    yes              or root is the owner
//	ExportSquashesAll     yes          yes
//	ExportDeniesOwner     no    no
type Export uint8

const (
	// ExportUnknown is for other storage, and for a mode that gives no answer, such as 0777 or 0444.
	ExportUnknown Export = iota
	// ExportTrustsRoot is no_root_squash.
	ExportTrustsRoot
	// ExportRootIsOwner is for an entry of the user that root is squashed to. It counts as root's.
	ExportRootIsOwner
	// ExportHidesOwner is NFSv4 ID mapping: the entry is not nobody's, though it shows so.
	ExportHidesOwner
	// ExportSquashesRoot is for an entry that only its owner may change. No client can change root's own.
	ExportSquashesRoot
	// ExportSquashesAll is all_squash or mapall, for an entry of the user that all are mapped to.
	ExportSquashesAll
	// ExportDeniesOwner is the same for anyone else's entry, or an export that is read-only.
	ExportDeniesOwner
)

// Squashes reports whether the server takes root for another user.
func (e Export) Squashes() bool { return e == ExportRootIsOwner || e.shutsOutRoot() }

func (e Export) shutsOutRoot() bool {
	return e == ExportSquashesRoot || e == ExportSquashesAll || e == ExportDeniesOwner
}

// isRootsGroup reports whether gid is 0, or is nobody's in a tree whose top is squashed root's.
func (e Export) isRootsGroup(gid uint32) bool {
	return gid == 0 || (e == ExportRootIsOwner && Unmapped(gid))
}

// Refuses reports whether the server would refuse a pass for t a new group or mode for an entry of owner's.
func (e Export) Refuses(t Target, owner uint32) bool {
	changesAsOwner := e == ExportSquashesRoot && t.ActAsOwner && owner != 0
	return e.shutsOutRoot() && !changesAsOwner
}
