package undo

import (
	"bytes"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// userRemovedPrivileges reports whether a file lacks privileges that neither the
// pass nor an undo is known to have taken. Each drops them with its chown, and
// sets them again a call later; but a pass never sets capabilities.
func (w *worker) userRemovedPrivileges(c Change, now state) bool {
	hasNewGroup := now.GID != c.Before.GID
	switch {
	case !c.explains(now.Attrs):
		return true
	case c.Type.IsDir(): // A chown takes nothing from it.
		return false
	case w.resumed, hasNewGroup && w.interrupted: // An undo or the pass may have stopped after its chown.
		return false
	case now.Attrs != c.After && !now.Mode.Has(c.Before.Mode):
		return true
	}
	return !hasNewGroup && now.capabilities != c.original().capabilities
}

// restorePrivileges gives set-ID bits and capabilities back to a file that has
// its old group and access bits, if its contents are still those of its seal.
// It returns what the file has become, and why that is less than it was.
func (w *worker) restorePrivileges(ctx context.Context, h fd.Handle, c Change) (state, Cause, error) {
	want, stripped := c.original(), c.stripped()
	if w.record.Untrusted {
		return stripped, CausePrivileges, nil
	}
	if !c.Type.IsRegular() { // It has no contents, and cannot be run.
		if w.opts.DryRun {
			return want, None, nil
		}
		return want, None, h.Chmod(want.Mode)
	}
	if c.Seal == nil || len(c.Seal.Digest) == 0 {
		return stripped, CausePrivileges, nil
	}
	contents, err := h.OpenContents()
	if err != nil {
		return withhold(c, err)
	}
	defer contents.Close()

	var cause Cause
	switch contents.ShutOutWriters() {
	case fd.WritersFound:
		return stripped, CausePrivileges, nil
	case fd.WritersUnknown:
		// A write through a mapping clears no privilege. So whoever still has one
		// must get nothing that the file lacked while the group could write to it.
		if c.changesGroup() {
			want.Mode, want.capabilities = want.Mode&^fd.Setgid, ""
		}
		if want != c.original() {
			cause = CausePrivileges
		}
	case fd.WritersNone:
	}
	if !w.opts.DryRun {
		// To stop here would leave the file without its privileges.
		ctx = context.WithoutCancel(ctx)
	}
	if digest, err := contents.Digest(ctx); !bytes.Equal(digest, c.Seal.Digest) {
		return withhold(c, err)
	}
	if w.opts.DryRun {
		return want, cause, nil
	}
	capabilitiesRefused, err := grant(h, stripped, want)
	// A write after grant makes the kernel drop the privileges, but one between the digest
	// and grant does not. So compare again, and take them back if the contents differ.
	if digest, readErr := contents.Digest(ctx); !bytes.Equal(digest, c.Seal.Digest) {
		return stripped, CausePrivileges, errors.Join(err, readErr, h.Chmod(stripped.Mode), h.Chgrp(stripped.GID))
	}
	if capabilitiesRefused {
		cause = CauseCapabilities
	}
	return want, cause, err
}

// withhold is the outcome for contents that differ, or that err kept from being read.
func withhold(c Change, err error) (state, Cause, error) {
	if fd.IsUnreadable(err) {
		err = nil
	}
	return c.stripped(), CausePrivileges, err
}

// grant adds want's privileges, and reports whether its capabilities were refused.
func grant(h fd.Handle, stripped, want state) (refused bool, err error) {
	if want.Mode != stripped.Mode {
		if err := revert(h, stripped.Attrs, want.Attrs); err != nil {
			return false, err
		}
	}
	if want.capabilities == "" {
		return false, nil
	}
	if has, err := h.OptionalXattr(fd.XattrCapabilities); err != nil || string(has) == want.capabilities {
		return false, err
	}
	err = h.SetCapabilities([]byte(want.capabilities))
	if errors.Is(err, unix.EPERM) {
		return true, nil
	}
	return false, err
}
