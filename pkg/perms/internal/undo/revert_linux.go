package undo

import (
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// revert takes h from now to want, and reads that back. The mode comes first, or
// the old group would get the access that was meant for the new. The chown then
// also drops any set-ID bit that the new owner has slipped in.
func revert(h fd.Handle, now, want fd.Attrs) error {
	if now.Mode != want.Mode {
		if err := h.Chmod(want.Mode); err != nil {
			return err
		}
	}
	if now.UID != want.UID || now.GID != want.GID {
		if err := h.ChownBetween(now, want); err != nil {
			return err
		}
	}
	st, err := h.Stat()
	if err != nil {
		return err
	}
	ownerIgnored := now.UID != want.UID && st.UID != want.UID
	if ownerIgnored || st.GID != want.GID || st.Mode != want.Mode {
		return fmt.Errorf("%w: it is %s, not %s", fd.ErrIgnored, st.Attrs, want)
	}
	return nil
}
