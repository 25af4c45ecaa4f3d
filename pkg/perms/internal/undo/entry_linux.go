package undo

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// maxPostponed bounds the memory of worker.postponed.
const maxPostponed = 3000

// worker restores its share of the entries of a pass. See workerFor.
type worker struct {
	*passUndo
	resolver resolver
	// postponed is changes to files that the same pass may have changed again under
	// another name: their owner in a private directory, and their group outside it.
	postponed []task
}

// task is one change to take back.
type task struct {
	// Change has the path at which to look for the entry, and oldPath is the recorded one.
	Change
	oldPath  string
	location location
	// opened is set if the entry was opened for the worker.
	opened *openedEntry
	// index is its place in its pass.
	index   int
	retried bool
}

// state is all of an entry that undo looks at.
type state struct {
	fd.Attrs
	acl          defaultACL
	capabilities string
}

// original is the entry as it was before the pass.
func (c Change) original() state {
	if c.Seal == nil {
		return state{Attrs: c.Before, acl: c.aclBefore()}
	}
	return state{Attrs: c.Before, capabilities: string(c.Seal.Capabilities)}
}

// stripped is the original without its privileges.
func (c Change) stripped() state {
	return state{Attrs: fd.Attrs{UID: c.Before.UID, GID: c.Before.GID, Mode: c.unprivilegedMode()}, acl: c.aclBefore()}
}

func (c Change) hadPrivileges() bool { return c.original() != c.stripped() }

// retry takes back what was postponed, once the rest of its pass has been.
func (w *worker) retry(ctx context.Context) error {
	defer w.resolver.close()
	postponed := w.postponed
	w.postponed = nil
	for _, t := range postponed {
		t.retried, t.opened = true, nil
		if err := w.takeBack(ctx, t); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// takeBack undoes one change and counts it, or puts it off. An error ends the undo.
func (w *worker) takeBack(ctx context.Context, t task) error {
	if t.location.unproven() {
		w.reportMissing(t, unix.ENOENT)
		return nil
	}
	err := w.withInode(ctx, t, func(h fd.Handle, st fd.Status) error { return w.restore(ctx, h, st, t) })
	isFirstReading := w.renames == nil && !w.links.counted && !t.retried
	switch {
	case err == nil, ctx.Err() != nil:
	case isMissing(err) && isFirstReading:
		w.missing.add(t.index)
	case isMissing(err):
		w.reportMissing(t, err)
	default:
		if t.hadPrivileges() && !fd.IsRefusal(err) && !w.record.Untrusted {
			w.privilegesPending.Store(true)
		}
		return w.fail(t, err)
	}
	return nil
}

// withInode gives do the inode that t was made to. If that is not there, the error is one for isMissing.
func (w *worker) withInode(ctx context.Context, t task, do func(fd.Handle, fd.Status) error) error {
	entry := t.opened
	if entry == nil {
		h, err := w.resolver.open(ctx, t.Path)
		if err == nil {
			defer h.Close()
		}
		entry = &openedEntry{h, err}
	}
	if entry.err != nil {
		return entry.err
	}
	st, err := t.identify(entry.handle)
	if err != nil {
		return err
	}
	return do(entry.handle, st)
}

// fail counts a failure. An error ends the undo.
func (w *worker) fail(t task, err error) error {
	w.failures.add(t.Path)
	return w.opts.Failed(t.Path, err)
}

func (w *worker) reportMissing(t task, err error) {
	cause := CauseReplaced
	if errors.Is(err, unix.ENOENT) {
		cause = CauseGone
	}
	w.stillMissing.Store(true)
	w.opts.Done(Change{Path: t.oldPath}, cause)
}

// restore decides on an entry and changes it, through its handle alone.
func (w *worker) restore(ctx context.Context, h fd.Handle, st fd.Status, t task) error {
	now, err := w.readState(h, st, t.Change)
	if err != nil {
		return err
	}
	if t.explains(now.Attrs) {
		t.location.prove()
	}
	c, cause := w.withoutUnknownIDs(t.Change, now.Attrs)
	// A hard-linked file can be put off, until the retry.
	canWait := hasSeveralNames(st) && !t.retried
	switch {
	case now == c.original() && cause != None:
		w.opts.Done(Change{Path: c.Path}, cause)
		return nil
	case now == c.original():
		w.opts.AlreadyRestored()
		return nil
	case w.record.Untrusted && canWait && !w.links.counted:
		w.links.want(st)
		w.linked.add(t.index)
		return nil
	case w.changedSince(c, now):
		if canWait && c.changesOwner() && len(w.postponed) < maxPostponed {
			t.Change = c
			w.postponed = append(w.postponed, t)
			return nil
		}
		w.opts.Done(Change{Path: c.Path}, CauseChanged)
		return nil
	case w.record.Untrusted:
		if err := w.links.checkContained(st); err != nil {
			return err
		}
	}

	if err := w.restoreStripped(h, c, now); err != nil {
		return err
	}
	becomes := c.stripped()
	if w.userRemovedPrivileges(c, now) {
		cause = CausePrivileges
	} else if c.hadPrivileges() {
		if becomes, cause, err = w.restorePrivileges(ctx, h, c); err != nil {
			return err
		}
	}
	if w.opts.DryRun {
		w.dryRun.remember(st, becomes, c.touchesACL())
	}
	done := c.withACLs(now.acl, c.aclBefore())
	done.Before, done.After = now.Attrs, becomes.Attrs
	w.opts.Done(done, cause)
	return nil
}

// withoutUnknownIDs returns c as if the pass had not changed an owner or group whose
// old value is unknown, and the cause to report if there is one.
func (u *scopeUndo) withoutUnknownIDs(c Change, now fd.Attrs) (Change, Cause) {
	cause := None
	if u.oldGroupUnknown(now, c.Before) {
		c.Before.GID, cause = c.After.GID, CauseUnmapped
		// Privileges would be those of the wrong group.
		c.Before.Mode, c.Seal = c.unprivilegedMode(), nil
	}
	if u.oldOwnerUnknown(now, c.Before) {
		c.Before.UID, cause = c.After.UID, CauseUnmappedOwner
	}
	return c, cause
}

// restoreStripped gives an entry back its default ACL, access bits, owner and group.
func (w *worker) restoreStripped(h fd.Handle, c Change, now state) error {
	if w.opts.DryRun {
		return nil
	}
	want := c.stripped().Attrs
	if c.getsSetgidLast() {
		want = withoutSetgid(want)
		w.setgidPending.Store(true)
	}
	if w.record.Untrusted && now.capabilities != "" {
		// A chmod keeps capabilities, and could let anyone run or rewrite the file. A chown drops them.
		if err := h.Chgrp(now.GID); err != nil {
			return err
		}
	}
	if err := revertACL(h, now.acl, c.aclBefore()); err != nil {
		return err
	}
	return revert(h, now.Attrs, want)
}

// changedSince reports whether someone has changed the entry in a way that undo must let stand.
func (w *worker) changedSince(c Change, now state) bool {
	switch {
	case !c.explains(now.Attrs) && !c.lostOnlyPrivileges(now.Attrs):
		return true
	case now.capabilities != "" && now.capabilities != c.original().capabilities:
		return true
	case !c.explainsACL(now.acl):
		return true
	}
	hasOldGroupAndAccess := now.GID == c.Before.GID && now.Mode&^fd.Privileges == c.unprivilegedMode()
	return hasOldGroupAndAccess && w.userRemovedPrivileges(c, now)
}

// readState adds to st the capabilities and the default ACL, where c makes them matter.
func (w *worker) readState(h fd.Handle, st fd.Status, c Change) (now state, err error) {
	const executeBits = 0o111
	now.Attrs = st.Attrs
	isExecutable := st.Mode&executeBits != 0
	// A forged record may add an execute bit to a file that has capabilities.
	mayBecomeExecutable := w.record.Untrusted && c.Before.Mode&executeBits != 0
	capabilitiesMatter := c.Seal != nil || isExecutable || mayBecomeExecutable
	if c.Type.IsRegular() && capabilitiesMatter {
		capabilities, err := h.OptionalXattr(fd.XattrCapabilities)
		if err != nil {
			return now, err
		}
		now.capabilities = string(capabilities)
	}
	now.acl, err = readACL(h, c.touchesACL())
	return w.dryRun.stateOf(st, now, c.touchesACL()), err
}
