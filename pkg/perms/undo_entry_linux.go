package perms

import (
	"bytes"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// mostRemembered bounds, for each worker, the memory of a dry run.
const mostRemembered = 3000

// restorer is one worker's part in an undo.
type restorer struct {
	*undoing
	finder finder
	// A dry run remembers what it would have made of an inode that it may meet
	// again: in an older pass, or under another name.
	severalPasses bool
	pretended     map[uint64]pretence
}

type pretence struct {
	condition
	removedACL bool
}

// condition is all of an entry that undo looks at.
type condition struct {
	Attrs
	acl          aclOrigin
	capabilities string
}

// handle undoes one change and counts it. An error ends the undo.
func (r *restorer) handle(ctx context.Context, c Change) error {
	h, st, cause, err := r.finder.find(ctx, c)
	if err == nil && cause != "" {
		r.count(Change{Path: c.Path}, cause)
		return nil
	}
	if err == nil {
		err = r.restore(ctx, h, st, c)
		h.close()
	}
	switch {
	case err == nil, ctx.Err() != nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		r.count(Change{Path: c.Path}, UndoGone)
		return nil
	}
	return r.countFailure(Failure{Path: c.Path, Err: err})
}

// restore judges and changes an entry through its handle alone.
func (r *restorer) restore(ctx context.Context, h handle, st status, c Change) error {
	old := condition{Attrs: c.Before}
	if c.Seal != nil {
		old.capabilities = string(c.Seal.Capabilities)
	}
	now, err := r.conditionOf(h, st, c)
	switch {
	case err != nil:
		return err
	case now == old:
		r.countAlready()
		return nil
	case !c.explains(now.Attrs), now.acl == aclOthers, now.capabilities != "" && now.capabilities != old.capabilities:
		r.count(Change{Path: c.Path}, UndoChanged)
		return nil
	}

	done := c
	done.Before, done.After.GID, done.After.Mode, done.AddedACL = now.Attrs, c.Before.GID, c.bare(), now.acl == aclAdded
	if !r.opts.DryRun {
		if err := h.revert(now.Attrs, done.After, done.AddedACL); err != nil {
			return err
		}
	}
	var cause UndoCause
	if done.After != c.Before || old.capabilities != "" {
		if cause, err = r.restorePrivileges(ctx, h, c); err != nil {
			return err
		}
	}
	if cause == UndoPrivileges {
		old = condition{Attrs: done.After}
	}
	done.After = old.Attrs
	if r.opts.DryRun && (r.severalPasses || st.links > 1 && !st.kind.IsDir()) {
		r.pretend(c.Inode, pretence{old, done.AddedACL || r.pretended[c.Inode].removedACL})
	}
	r.count(done, cause)
	return nil
}

func (r *restorer) conditionOf(h handle, st status, c Change) (now condition, err error) {
	now.Attrs = st.Attrs
	if c.Type.IsRegular() && (c.Seal != nil || st.Mode&0o111 != 0) {
		now.capabilities = string(readCapabilities(h.fd))
	}
	now.acl, err = h.aclOf(c)
	if pretended, ok := r.pretended[c.Inode]; ok {
		if !pretended.removedACL {
			pretended.acl = now.acl
		}
		now = pretended.condition
	}
	return now, err
}

func (r *restorer) pretend(inode uint64, becomes pretence) {
	if r.pretended == nil {
		r.pretended = map[uint64]pretence{}
	}
	if _, known := r.pretended[inode]; known || len(r.pretended) < mostRemembered {
		r.pretended[inode] = becomes
	}
}

// restorePrivileges gives set-ID bits and capabilities back to a file that has
// its old group and access bits, if its contents are still those of its seal.
func (r *restorer) restorePrivileges(ctx context.Context, h handle, c Change) (UndoCause, error) {
	if !c.Type.IsRegular() { // It has no contents, and cannot be run.
		if r.opts.DryRun {
			return "", nil
		}
		return "", h.chmod(c.Before.Mode)
	}
	file, err := openContents(h.fd)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return UndoPrivileges, nil
	} else if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	unchanged := func(ctx context.Context) bool {
		return c.Seal != nil && len(c.Seal.Digest) > 0 && bytes.Equal(digest(ctx, file), c.Seal.Digest)
	}
	if !shutOutWriters(file) || !unchanged(ctx) {
		return UndoPrivileges, ctx.Err()
	}
	if r.opts.DryRun {
		return "", nil
	}
	cause, err := h.grant(c)
	// Not every writer can be shut out, and the kernel has dropped the
	// privileges only for a write that came after them.
	if !unchanged(context.WithoutCancel(ctx)) {
		return UndoPrivileges, errors.Join(err, h.chmod(c.bare()), h.chgrp(c.Before.GID))
	}
	return cause, err
}

func (h handle) grant(c Change) (UndoCause, error) {
	if c.Before.Mode != c.bare() {
		bare := c.Before
		bare.Mode = c.bare()
		if err := h.revert(bare, c.Before, false); err != nil {
			return "", err
		}
	}
	if c.Seal.Capabilities == nil || bytes.Equal(readCapabilities(h.fd), c.Seal.Capabilities) {
		return "", nil
	}
	err := h.call("setxattr", func() error { return unix.Setxattr(h.procPath(), fileCapabilities, c.Seal.Capabilities, 0) })
	if errors.Is(err, unix.EPERM) {
		return UndoCapabilities, nil
	}
	return "", err
}

// shutOutWriters takes a read lease, which lasts until file is closed. It
// reports false if the file is open for writing on this machine, perhaps since
// the time when the group could write to it. No lease is to be had on another's
// file without CAP_LEASE, and that is no sign of a writer.
func shutOutWriters(file *os.File) bool {
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return true
	}
	// These give the same answer whenever the server has delegated nothing.
	var storage unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &storage) != nil {
		return false
	}
	kind := uint32(storage.Type)
	return kind == unix.NFS_SUPER_MAGIC || kind == unix.CIFS_SUPER_MAGIC || kind == unix.SMB2_SUPER_MAGIC
}
