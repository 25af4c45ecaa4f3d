package perms

import "time"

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

// statFile reads what was listed as a file. It is false if that needs a full stat after all.
func (e *entry) statFile() (done bool, err error) {
	if e.listedRecently() {
		e.status, err = e.handle.StatCached()
		changed := e.status.Changed
		if err != nil || !e.status.Kind.IsDir() && !changed.IsZero() && e.listed.Sub(changed) >= maxListedAge {
			return true, err
		}
	}
	e.listed = time.Time{}
	e.status, err = e.handle.StatFile()
	return !e.status.Kind.IsDir(), err
}

// checkableByChown reports whether e gets a chown that can be taken back exactly.
func (e *entry) checkableByChown() bool {
	return e.listedRecently() && e.GID != e.want.GID && e.UID == e.want.UID && !Unmapped(e.GID) && !e.privileged()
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
	ordinary := in.kind.IsRegular() && p.target.leaves(e.name, in) == noCause && p.target.shares(in)
	return sameIDs && want.Mode != in.Mode && ordinary
}
