package perms

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// askExport asks the server about one entry, in two or three requests.
// It has no error: one that lasts is met by the next call too.
func askExport(h fd.Handle, in inode) Export {
	if !h.IsNFS() || !in.showsExport() {
		return ExportUnknown
	}
	var failed error
	mayWrite := func(uid uint32) bool {
		may, err := h.MayWriteAs(fd.Credentials{UID: uid, GID: strangerTo(in.GID)})
		failed = errors.Join(failed, err)
		return may
	}
	var export Export
	switch rootMay := mayWrite(0); {
	case !rootMay && (in.UID == 0 || mayWrite(in.UID)):
		export = ExportSquashesRoot
	case !rootMay:
		export = ExportDeniesOwner
	case mayWrite(strangerTo(in.UID)):
		export = ExportSquashesAll
	case !Unmapped(in.UID):
		export = ExportTrustsRoot
	case !mayWrite(in.UID):
		export = ExportHidesOwner
	case squashesRootsGroup(h, in.Attrs):
		export = ExportRootIsOwner
	default:
		export = ExportTrustsRoot
	}
	if failed != nil {
		return ExportUnknown
	}
	return export
}

// showsExport reports whether only root and the owner may write to an entry, leaving its group aside.
func (in inode) showsExport() bool {
	const ownerWrites, othersWrite = 0o200, 0o002
	return (in.kind.IsDir() || in.kind.IsRegular()) && in.Mode&(ownerWrites|othersWrite) == ownerWrites
}

// squashesRootsGroup is for an entry of nobody's, which a squashed root may have made, or a program
// that runs as nobody on an export that trusts root. A server that squashes takes group 0 for
// nobody's too, so it lets a member of group 0 read 0750 65534:65534, and not 0750 65534:0.
//
// Where the entry's group and mode cannot show that, the difference does not matter, and the answer is true.
func squashesRootsGroup(h fd.Handle, a Attrs) bool {
	groupOnlyBits := a.Mode.OfGroup() &^ a.Mode.OfOthers()
	if groupOnlyBits == 0 || !ExportRootIsOwner.isRootsGroup(a.GID) {
		return true
	}
	granted, err := h.AccessAs(fd.Credentials{UID: strangerTo(a.UID), GID: 0})
	isInGroup := granted.Has(groupOnlyBits)
	return err == nil && isInGroup != (a.GID == 0)
}

// ofTop asks about the top, and remembers whether the export trusts root.
//
// It takes 0777 65534:65534, which provisioners make and which gives no answer, for squashed root's.
// If that is wrong no one loses by it: all keep the top, and the rule is stricter with root's entries than with a user's.
func (x *exports) ofTop(h fd.Handle, in inode) Export {
	if h.IsNFS() && Unmapped(in.UID) && in.Mode.OfOthers() == rwx {
		return ExportRootIsOwner
	}
	export := askExport(h, in)
	x.trustsRoot.Store(export == ExportTrustsRoot || export == ExportHidesOwner)
	return export
}

// statWithExport reads the top, and asks about it. A pass may change the top in between: the answers
// for 0770 65534:100 would take 0750 65534:65534 for another group's. So it reads the top again.
func (t *Tree) statWithExport() (fd.Status, Export, error) {
	st, err := t.top.Stat()
	for try := 1; err == nil && st.Kind.IsDir(); try++ {
		export, asked := t.exports.ofTop(t.top, inodeOf(st.Inode)), st.Attrs
		if !t.top.IsNFS() || !Unmapped(st.UID) || try == maxTries {
			return st, export, nil
		}
		if st, err = t.top.Stat(); err == nil && st.Attrs == asked {
			return st, export, nil
		}
	}
	return st, ExportUnknown, err
}

// exports remembers a tree's answers by owner, so that they cost no request for each file.
type exports struct {
	// trustsRoot says that the top has shown no_root_squash. No entry is asked about then:
	// an immutable file would pass for squashed, and one of nobody's for root's.
	trustsRoot atomic.Bool

	mu      sync.Mutex
	byOwner map[uint32]Export
}

// of returns the answer for an entry below the top.
func (x *exports) of(h fd.Handle, in inode) Export {
	const maxOwners = 4096
	if !h.IsNFS() {
		return ExportUnknown
	}
	if x.trustsRoot.Load() {
		return ExportTrustsRoot
	}
	// Under ID mapping, nobody stands for many owners. A Warning depends on whether a
	// closed entry is root's, so such an entry is always asked about.
	if Unmapped(in.UID) && !in.readableWith(in.Mode.OfOthers()) {
		return askExport(h, in)
	}
	export := x.known(in.UID)
	if export != ExportUnknown {
		return export
	}
	export = askExport(h, in)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byOwner == nil || len(x.byOwner) == maxOwners {
		x.byOwner = map[uint32]Export{}
	}
	if export != ExportUnknown {
		x.byOwner[in.UID] = export
	}
	return export
}

func (x *exports) known(owner uint32) Export {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byOwner[owner]
}

// isSquashRefusal reports whether err is root squash, at an entry that could not be
// asked about beforehand, such as a symlink or 0444 1000:1000.
func (p *pass) isSquashRefusal(e entry, err error) bool {
	if !p.top.IsNFS() || !errors.Is(err, unix.EPERM) || e.showsExport() {
		return false
	}
	return !p.tree.exports.trustsRoot.Load() && p.tree.exports.known(e.UID) != ExportTrustsRoot
}
