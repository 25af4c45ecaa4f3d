package perms

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// On NFS a listing brings the attributes of its files, and the reply to a chown
// brings them again. So a file can be judged by the first and checked by the
// second, with no request of its own. That finds any chmod by its owner, but not
// set-ID bits or a group that another client gave it since the listing, which the
// chown overwrites. So the listing must be recent, and the file must have been idle.

// maxListedAge is the least time for which an NFS client trusts attributes by default.
const maxListedAge = 3 * time.Second

// listedRecently reports whether the client's cache of e is younger than maxListedAge.
func (e *entry) listedRecently() bool {
	return !e.listed.IsZero() && time.Since(e.listed) < maxListedAge
}

// statFile reads what was listed as a file: from the client's cache, if the listing is recent and the file was idle before it.
func (e *entry) statFile() (fd.Status, error) {
	if e.listedRecently() {
		st, err := e.handle.StatCached()
		if err != nil {
			return st, err
		}
		wasIdle := !st.Changed.IsZero() && e.listed.Sub(st.Changed) >= maxListedAge
		if wasIdle && !st.Kind.IsDir() {
			return st, nil
		}
	}
	e.listed = time.Time{}
	st, err := e.handle.StatFile()
	if st.Kind.IsDir() { // The walk needs its times.
		return e.handle.Stat()
	}
	return st, err
}

// checkableByChown reports whether e was judged by a recent listing, and gets a chown that can be taken back exactly.
func (e *entry) checkableByChown() bool {
	changesOnlyGroup := e.GID != e.want.GID && !e.changesOwner()
	reversible := changesOnlyGroup && !Unmapped(e.GID) && !e.privileged()
	return reversible && e.listedRecently()
}

// stat reads e. A file that seems to lack only mode bits is judged by what the client has
// cached, since confirm asks the storage before its chmod anyway.
func (p *pass) stat(e *entry) error {
	if !e.listedAsFile || p.opts.DryRun || e.handle.IsLocal() {
		return e.stat()
	}
	st, err := e.handle.StatLastSeen()
	if err != nil || !p.needsOnlyChmod(e, inodeOf(st.Inode)) {
		return e.stat()
	}
	e.status, e.inode = st, inodeOf(st.Inode)
	return nil
}

func (p *pass) needsOnlyChmod(e *entry, in inode) bool {
	want := p.target.wantWithin(in, p.limitsIn(e.dir))
	sameIDs := want.UID == in.UID && want.GID == in.GID
	ordinary := in.kind.IsRegular() && p.target.causeToLeave(e.name, in) == noCause && p.target.shares(in)
	return sameIDs && want.Mode != in.Mode && ordinary
}
