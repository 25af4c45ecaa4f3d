package undo

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// maxPostponed bounds the memory of restorer.postponed.
const maxPostponed = 3000

// restorer is one worker's part in the undo of a pass.
type restorer struct {
	*passUndo
	finder finder
	// postponed is changes to files that the same pass may have changed again under
	// another name: their owner in a private directory, and their group outside it.
	postponed []reversal
}

// condition is all of an entry that undo looks at.
type condition struct {
	fd.Attrs
	acl          defaultACL
	capabilities string
}

// original is the entry as it was before the pass.
func (c Change) original() condition {
	if c.Seal == nil {
		return condition{Attrs: c.Before, acl: c.aclBefore()}
	}
	return condition{Attrs: c.Before, capabilities: string(c.Seal.Capabilities)}
}

// stripped is the original without its privileges.
func (c Change) stripped() condition {
	return condition{Attrs: fd.Attrs{UID: c.Before.UID, GID: c.Before.GID, Mode: c.unprivilegedMode()}, acl: c.aclBefore()}
}

// reversal is a change to take back.
type reversal struct {
	// Change has the path at which to look for the entry, and oldPath is the recorded one.
	Change
	oldPath string
	found   whereabouts
	// opened is set if the entry was opened for the worker.
	opened *openedEntry
	// index is its place in its pass.
	index   int
	retried bool
}

// retry takes back what was postponed, once the rest of its pass has been.
func (r *restorer) retry(ctx context.Context) error {
	defer r.finder.close()
	postponed := r.postponed
	r.postponed = nil
	for _, c := range postponed {
		c.retried, c.opened = true, nil
		if err := r.takeBack(ctx, c); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// takeBack undoes one change and counts it. An error ends the undo.
func (r *restorer) takeBack(ctx context.Context, c reversal) error {
	if c.found.unproven() {
		r.reportMissing(c, unix.ENOENT)
		return nil
	}
	err := r.with(ctx, c, func(h fd.Handle, st fd.Status) error { return r.restore(ctx, h, st, c) })
	switch {
	case err == nil, ctx.Err() != nil:
	case isMissing(err) && r.renames == nil && !r.links.counted && !c.retried:
		r.missing.add(c.index)
	case isMissing(err):
		r.reportMissing(c, err)
	default:
		if c.original() != c.stripped() && !fd.IsRefusal(err) && !r.record.Untrusted {
			r.owesPrivileges.Store(true)
		}
		r.failures.add(c.Path)
		return r.opts.Failed(c.Path, err)
	}
	return nil
}

func (r *restorer) reportMissing(c reversal, err error) {
	cause := CauseReplaced
	if errors.Is(err, unix.ENOENT) {
		cause = CauseGone
	}
	r.stillMissing.Store(true)
	r.opts.Done(Change{Path: c.oldPath}, cause)
}

// restore judges and changes an entry through its handle alone.
func (r *restorer) restore(ctx context.Context, h fd.Handle, st fd.Status, c reversal) error {
	now, err := r.conditionOf(h, st, c.Change)
	if err != nil {
		return err
	}
	if c.explains(now.Attrs) {
		c.found.matched()
	}
	var cause Cause
	if r.cannotRegroup(now.Attrs, c.Before) {
		// Privileges would be those of the wrong group.
		c.Before.GID, c.Before.Mode, c.Seal, cause = c.After.GID, c.unprivilegedMode(), nil, CauseUnmapped
	}
	if r.cannotGiveBack(now.Attrs, c.Before) {
		c.Before.UID, cause = c.After.UID, CauseUnmappedOwner
	}
	switch {
	case now == c.original() && cause != None:
		r.opts.Done(Change{Path: c.Path}, cause)
		return nil
	case now == c.original():
		r.opts.AlreadyRestored()
		return nil
	case r.record.Untrusted && hasSeveralNames(st) && !r.links.counted && !c.retried:
		r.links.want(st)
		r.linked.add(c.index)
		return nil
	case r.changedSince(c, now):
		if c.Before.UID != c.After.UID && hasSeveralNames(st) && !c.retried && len(r.postponed) < maxPostponed {
			r.postponed = append(r.postponed, c)
			return nil
		}
		r.opts.Done(Change{Path: c.Path}, CauseChanged)
		return nil
	case r.record.Untrusted:
		if err := r.links.checkContained(st); err != nil {
			return err
		}
	}

	done := c.withACLs(now.acl, c.aclBefore())
	done.Before, done.After = now.Attrs, c.stripped().Attrs
	if !r.opts.DryRun {
		want := done.After
		if c.marksLast() {
			want.Mode &^= fd.Setgid
			r.owesMarks.Store(true)
		}
		if r.record.Untrusted && now.capabilities != "" {
			// A chmod keeps capabilities, and could let anyone run or rewrite the file. A chown drops them.
			if err := h.Chgrp(now.GID); err != nil {
				return err
			}
		}
		if err := revertACL(h, now.acl, c.aclBefore()); err != nil {
			return err
		}
		if err := revert(h, now.Attrs, want); err != nil {
			return err
		}
	}
	becomes := c.stripped()
	if r.removedPrivileges(c, now) {
		cause = CausePrivileges
	} else if becomes != c.original() {
		if becomes, cause, err = r.restorePrivileges(ctx, h, c.Change); err != nil {
			return err
		}
	}
	done.After = becomes.Attrs
	if r.opts.DryRun {
		r.pretences.remember(st, becomes, c.touchesACL())
	}
	r.opts.Done(done, cause)
	return nil
}

// changedSince reports whether someone has changed the entry in a way that undo must let stand.
func (r *restorer) changedSince(c reversal, now condition) bool {
	otherAttrs := !c.explains(now.Attrs) && !c.lostOnlyPrivileges(now.Attrs)
	otherCapabilities := now.capabilities != "" && now.capabilities != c.original().capabilities
	backButForPrivileges := now.GID == c.Before.GID && now.Mode&^fd.Privileges == c.unprivilegedMode()
	return otherAttrs || otherCapabilities || !c.explainsACL(now.acl) || backButForPrivileges && r.removedPrivileges(c, now)
}

func (r *restorer) conditionOf(h fd.Handle, st fd.Status, c Change) (now condition, err error) {
	now.Attrs = st.Attrs
	if c.Type.IsRegular() && (c.Seal != nil || st.Mode&0o111 != 0 || r.record.Untrusted && c.Before.Mode&0o111 != 0) {
		capabilities, err := h.OptionalXattr(fd.XattrCapabilities)
		if err != nil {
			return now, err
		}
		now.capabilities = string(capabilities)
	}
	now.acl, err = aclOf(h, c)
	return r.pretences.apply(st, now, c.touchesACL()), err
}
