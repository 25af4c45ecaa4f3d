package perms

import (
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// AccessAs asks the storage what id may do in the top, and returns the read, write and search bits,
// from 0 to 7. Unlike [Identity.Access], it shows ACLs, a read-only mount, and a server that
// replaces or looks up identities. It changes nothing.
//
// It asks with no capability, for root too: a container's root that has DAC_OVERRIDE may do
// more, wherever the client decides. If it cannot take on id, the error is ErrCannotAsk.
// No other goroutine ever runs as id.
func (t *Tree) AccessAs(ctx context.Context, id Identity) (Mode, error) {
	top := t.top.Until(ctx)
	// If the top has changed, this also makes an NFS client forget the answers that it has cached.
	st, err := top.StatFile()
	if err != nil {
		return 0, err
	}
	credentials := fd.Credentials{UID: strangerTo(st.UID), GID: id.GID, Groups: id.Groups}
	if id.UID != nil {
		credentials.UID = *id.UID
	}
	granted, err := top.AccessAs(credentials)
	return granted, err
}

// strangerTo returns a user who is not root, not the owner, and not the one that servers squash to.
func strangerTo(owner uint32) uint32 {
	const unused = 65533
	if owner == unused {
		return unused - 1
	}
	return unused
}
