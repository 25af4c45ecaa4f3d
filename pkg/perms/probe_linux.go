package perms

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// topStatus is what a probe finds beyond a Top.
type topStatus struct {
	fd.Status
	// unlisted is why the top may not be listed, if so.
	unlisted error
	// firstEntry is the inode number of an entry at the start of its listing, or 0.
	firstEntry uint64
}

// probe reads all that is known of the top.
func (t *Tree) probe(ctx context.Context, target Target) (Top, topStatus, error) {
	if err := ctx.Err(); err != nil {
		return Top{}, topStatus{}, err
	}
	status, export, err := t.statWithExport()
	st := topStatus{Status: status}
	top := Top{Attrs: st.Attrs, IsDir: st.Kind.IsDir(), Export: export}
	if err != nil || !top.IsDir {
		return top, st, err
	}
	if err := t.probeACLs(&top, target); err != nil {
		return top, st, err
	}

	top.Private = t.privateName
	top.HoldsData, st.firstEntry, err = holdsData(ctx, t.top, target.notData())
	if errors.Is(err, fs.ErrPermission) {
		top.HoldsData, st.unlisted = true, err
	} else if err != nil || !top.HoldsData {
		return top, st, err
	}
	top.Private = top.Private || top.closedByUser()
	markerMatters := top.UID != 0 || target.Owner != nil
	if top.Private || !markerMatters {
		return top, st, nil
	}
	top.PrivateMarker, err = privateMarkerIn(t.top)
	top.Private = top.UID != 0 && top.PrivateMarker != ""
	return top, st, ignoreDenied(err)
}

// probeACLs fills in what target needs to know of the top's ACLs.
func (t *Tree) probeACLs(top *Top, target Target) error {
	found, err := t.top.Extras()
	if ignoreDenied(err) != nil {
		return err
	}
	top.ExtendedACL = found.ExtendedACL || found.InheritableACL
	switch {
	case found.DefaultACL:
		top.DefaultACL = ACLPresent
		if target.RemoveACL || target.Owner != nil {
			top.OwnACL, err = ownACL(t.top)
		}
	case target.ACL:
		top.DefaultACL, err = defaultACLState(t.top)
	}
	return ignoreDenied(err)
}

// ignoreDenied returns nil for EACCES and EPERM. A server that squashes root may show no more of a closed
// directory than its attributes. Those still tell whether a top is finished, and a pass will be refused.
func ignoreDenied(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// holdsData reads the listing as far as the first name that is not excluded.
func holdsData(ctx context.Context, dir fd.Handle, excluded exclusions) (holds bool, firstEntry uint64, err error) {
	listing, err := dir.OpenListing()
	if err != nil {
		return false, 0, err
	}
	defer listing.Close()
	buf := make([]byte, 512)
	isData := func(name string) bool { return !excluded.match(name, true) }
	for ctx.Err() == nil {
		c, err := listing.List(buf, fd.NoPosition)
		if c.Last {
			return false, 0, err
		}
		if c.ContainsFunc(isData) {
			return true, c.FirstNumber, nil
		}
	}
	return false, 0, ctx.Err()
}

// defaultACLState asks for the ACL itself, since a listing cannot tell an
// absent one from storage that has none.
func defaultACLState(dir fd.Handle) (ACLState, error) {
	value, err := dir.Xattr(fd.XattrDefaultACL)
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return ACLUnsupported, nil
	case errors.Is(err, unix.ENODATA):
		return ACLAbsent, nil
	case len(value) > 0:
		return ACLPresent, nil
	}
	return ACLAbsent, err
}
