package perms

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Every change to the top is read back, and p.after is what was read.

var errTopPrivate = fmt.Errorf("%w: it is now private, or has an ACL", ErrTopChanged)

// mustNotOpen reports whether the rule forbids opening such a top.
func (p *pass) mustNotOpen(top Top) bool {
	wouldOpenPrivate := top.PrivateFor(p.target) && !top.KeepsMode(p.target)
	return p.target.Rule == Safe && (wouldOpenPrivate || top.ExtendedACL)
}

// topGroup returns the group that the top has for all of the pass, once it has begun.
func (p *pass) topGroup() uint32 { return p.before.finishedAs(p.target).GID }

// shareTop lets the group work in the top, and leaves the top unfinished.
func (p *pass) shareTop(ctx context.Context) error {
	before := p.after.Attrs
	if before.SharedWith(p.target.Group) {
		return nil // Only the ACL is missing, and it is the mark.
	}
	// A top such as 0770 0:100 needs no change until its mark. Without this, a server
	// that refuses the mark would show that only after a whole walk, each time.
	if p.before.Export.Refuses(p.target, before.UID) {
		return fd.TopError(unix.EPERM)
	}
	// With this mode the chown alone would finish the top.
	if before.Mode.Has(setgid | shared) {
		if err := p.chmodTop(before.Mode &^ setgid); err != nil {
			return err
		}
	}
	if err := p.regroupTop(); err != nil {
		if p.after.GID == before.GID && p.after.Mode != before.Mode {
			err = errors.Join(err, p.chmodTop(before.Mode))
		}
		return err
	}
	if !p.after.KeepsMode(p.target) {
		if err := ctx.Err(); err != nil {
			return err
		}
		return p.chmodTop(p.after.Mode&^setgid | shared)
	}
	// The Owner has the top already. With the group and without 0770, it now looks as if that user had
	// closed it, and so finished. So the chmod heeds no context, and if it fails the old group is put back.
	err := p.chmodTop(p.after.Mode&^setgid | shared)
	if err != nil && p.after.KeepsMode(p.target) {
		if chownErr := p.top.Chgrp(before.GID); chownErr == nil {
			p.after.GID = before.GID
		}
	}
	return err
}

// tolerateRefusedTop returns err, unless an NFS server has refused the first change of a top that
// the group can use as it is, such as 0777 0:0. It then sets KeepTop, and the pass goes on below.
func (p *pass) tolerateRefusedTop(err error) error {
	isRefused := p.top.IsNFS() && errors.Is(err, unix.EPERM)
	isUnchanged := p.after.Attrs == p.before.Attrs
	if isRefused && isUnchanged && p.before.Admits(p.target.Group) {
		p.target.KeepTop = true
		return nil
	}
	return err
}

// markTop finishes a top that has the group.
func (p *pass) markTop() error {
	if p.before.lacksACL(p.target) {
		err := p.top.SetDefaultACL(fd.DefaultACLFor(p.after.Mode))
		if err == nil || errors.Is(err, unix.EOPNOTSUPP) {
			p.after.DefaultACL, err = defaultACLState(p.top)
		}
		if err != nil {
			return fd.TopError(err)
		}
		p.tally.aclUnsupported.Store(p.after.DefaultACL != ACLPresent)
	}
	return p.chmodTop(p.after.Mode | setgid | shared)
}

// finishTop makes the changes that follow setgid: it removes an ACL and sets the owner, as in
// want. The owner is last: from then on that user may close it, and no chmod must follow.
func (p *pass) finishTop(want Top) error {
	if p.after.OwnACL != 0 && want.OwnACL == 0 {
		if err := p.removeTopACL(); err != nil {
			return err
		}
	}
	if want.UID == p.before.UID {
		return nil
	}
	switch _, err := p.checkTop(); {
	case err != nil, p.after.UID == want.UID:
		return err
	case p.after.UID != p.before.UID:
		return topChangedTo(p.after.Attrs)
	}
	if err := p.top.Chown(want.UID, fd.KeepID); err != nil {
		return fd.TopError(err)
	}
	if _, err := p.checkTop(); err != nil {
		return err
	}
	if p.after.UID != want.UID {
		return fmt.Errorf("%w: the top has owner %d after a chown to %d", ErrIgnored, p.after.UID, want.UID)
	}
	if want.Mode.Has(setgid|shared) && p.after.Mode == want.Mode&^setgid { // Some servers drop it at any chown.
		return p.chmodTop(want.Mode)
	}
	return nil
}

// removeTopACL removes the top's default ACL, unless someone has replaced it during the pass.
func (p *pass) removeTopACL() error {
	own, err := ownACL(p.top)
	if err == nil && own != 0 {
		if err = p.top.RemoveDefaultACL(); err == nil {
			own, err = ownACL(p.top)
		}
	}
	if err == nil {
		p.after.DefaultACL, err = defaultACLState(p.top)
	}
	if err != nil {
		return fd.TopError(err)
	}
	p.after.OwnACL = own
	if own != 0 {
		return fmt.Errorf("%w: the top still has its default ACL after its removal", ErrIgnored)
	}
	return nil
}

// unmarkTop takes back whichever part of markTop finished the top.
func (p *pass) unmarkTop(unmarked Top) error {
	if !unmarked.Mode.Has(setgid) {
		return p.chmodTop(p.after.Mode &^ setgid)
	}
	if !unmarked.lacksACL(p.target) || p.after.DefaultACL != ACLPresent {
		return nil
	}
	if err := p.top.RemoveDefaultACL(); err != nil {
		return fd.TopError(err)
	}
	p.after.DefaultACL = ACLAbsent
	return nil
}

// regroupTop gives the top the group. That comes before any chmod that adds a bit,
// which would otherwise open the top to the wrong group.
func (p *pass) regroupTop() error {
	old := p.after.GID
	if old == p.target.Group {
		return nil
	}
	if err := p.top.Chgrp(p.target.Group); err != nil {
		return fd.TopError(err)
	}
	_, err := p.checkTop()
	if errors.Is(err, ErrTopChanged) && p.after.GID == old {
		return fmt.Errorf("%w: the top still has group %d after a chown to %d", ErrIgnored, old, p.target.Group)
	}
	return err
}

func (p *pass) chmodTop(mode Mode) error {
	old := p.after.Attrs
	if old.Mode == mode {
		return nil
	}
	if err := p.top.Chmod(mode); err != nil {
		return fd.TopError(err)
	}
	st, err := p.top.Stat()
	if err != nil {
		return fd.TopError(err)
	}
	p.after.Attrs = st.Attrs
	// Only the bits that were to change count: the owner may be changing others.
	switch missed := (st.Mode ^ mode) & (old.Mode ^ mode); {
	case st.GID != old.GID:
		return topChangedTo(st.Attrs)
	case missed == setgid && mode.Has(setgid):
		return fmt.Errorf("%w: the top is %s after a chmod to %s (setgid is also dropped without CAP_FSETID)", ErrIgnored, st.Mode, mode)
	case missed != 0:
		return fmt.Errorf("%w: the top is %s after a chmod to %s", ErrIgnored, st.Mode, mode)
	}
	return nil
}

// checkTop reads the top, which must have the group.
func (p *pass) checkTop() (fd.Status, error) {
	st, err := p.top.Stat()
	if err != nil {
		return st, fd.TopError(err)
	}
	p.after.Attrs = st.Attrs
	if st.GID != p.topGroup() {
		return st, topChangedTo(st.Attrs)
	}
	return st, nil
}

// checkTopIsShared fails if the top's owner has closed it during the pass, as
// initdb does. To mark it would open it again.
func (p *pass) checkTopIsShared(ctx context.Context) error {
	st, err := p.checkTop()
	if err != nil {
		return err
	}
	if !st.Mode.Has(shared) {
		return topChangedTo(st.Attrs)
	}
	if p.target.Rule != Safe || p.before.Private || st.UID == 0 {
		return nil
	}
	private, err := holdsPrivateMarker(p.top.Until(ctx))
	if err != nil {
		return fd.TopError(err)
	}
	if private {
		return errTopPrivate
	}
	return nil
}

func topChangedTo(now Attrs) error { return fmt.Errorf("%w: it is now %s", ErrTopChanged, now) }
