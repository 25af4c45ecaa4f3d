package undo

import (
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// topPlan is what is to become of the top, all passes taken together.
type topPlan struct {
	found, want       fd.Attrs
	foundACL, wantACL defaultACL
	touchesACL        bool
	// recorded says that some pass changed the top; explained, that one of them
	// left it as it was found.
	recorded, explained bool
	// cause is why want is less than the top was.
	cause Cause
}

func (p topPlan) changes() bool { return p.found != p.want || p.foundACL != p.wantACL }

// halfway reports whether the top is neither finished nor restored.
func (p topPlan) halfway() bool {
	return p.explained && p.found != p.want && !p.found.Mode.Has(fd.Setgid)
}

// planTop follows the top back through the passes, which come newest first.
func (u *undoing) planTop(top fd.Status, passes []Record) (topPlan, error) {
	var changes []Change
	for _, pass := range passes {
		for _, c := range slices.Backward(pass.Top) {
			changes = append(changes, c)
		}
	}
	plan := topPlan{recorded: len(changes) > 0, touchesACL: slices.ContainsFunc(changes, Change.touchesACL)}
	now := condition{Attrs: top.Attrs}
	if plan.touchesACL {
		var err error
		if now.acl, err = readACL(u.top); err != nil {
			return plan, fd.TopError(err)
		}
	}
	now = u.pretences.apply(top, now, plan.touchesACL)
	found := now.Attrs
	plan.found, plan.want, plan.foundACL, plan.wantACL = found, found, now.acl, now.acl
	marked := false
	for i, c := range changes {
		marked = marked || isMarked(found, c.After.GID) && !isMarked(c.Before, c.After.GID)
		if !c.explainsTopAfterUndo(plan.want, changes[i+1:]) {
			continue
		}
		switch {
		case c.touchesACL() && c.explainsACL(plan.wantACL):
			plan.wantACL = c.aclBefore()
		case c.touchesACL() && !slices.ContainsFunc(changes[i+1:], func(older Change) bool { return older.aclBefore() == plan.wantACL }):
			continue
		}
		plan.want, plan.explained = c.Before, true
	}
	if u.cannotGiveBack(found, plan.want) {
		plan.want.UID, plan.cause = found.UID, CauseUnmappedOwner
	}
	if u.cannotRegroup(found, plan.want) {
		plan.want.GID, plan.want.Mode, plan.cause = found.GID, plan.want.Mode&^fd.Setgid, CauseUnmapped
	}
	// Someone's later change stands, but the pass's own mark would now be a lie.
	if !plan.explained && marked {
		plan.want.Mode &^= fd.Setgid
	}
	return plan, nil
}

// explainsTopAfterUndo is explainsTop, if an undo of the older changes too may have
// been stopped. That leaves c's group with the owner, and perhaps the mode, of one of them.
func (c Change) explainsTopAfterUndo(now fd.Attrs, older []Change) bool {
	if slices.ContainsFunc(older, func(o Change) bool { return o.Before.UID != o.After.UID && o.Before.UID == now.UID }) {
		now.UID = c.After.UID
	}
	return c.explainsTop(now) || now.GID == c.After.GID && slices.ContainsFunc(older, func(o Change) bool {
		o.Before.UID = c.Before.UID
		return Change{Before: o.Before, After: c.After}.explainsTop(now)
	})
}

// unmarkTop takes from the top all that says that a pass has completed: setgid,
// its new owner, and the lack of a default ACL.
func (u *undoing) unmarkTop(plan topPlan) error {
	if u.opts.DryRun || !plan.changes() {
		return nil
	}
	unmarked := fd.Attrs{UID: plan.want.UID, GID: plan.found.GID, Mode: plan.found.Mode &^ fd.Setgid}
	var err error
	if unmarked != plan.found {
		err = revert(u.top, plan.found, unmarked)
	}
	if err == nil && plan.wantACL != noACL {
		err = revertACL(u.top, plan.foundACL, plan.wantACL)
	}
	if err != nil {
		return fd.TopError(err)
	}
	return nil
}

func (u *undoing) restoreTop(plan topPlan) error {
	done := Change{Path: ".", Before: plan.found, After: plan.want}.withACLs(plan.foundACL, plan.wantACL)
	switch {
	case !plan.recorded:
		return nil
	case !plan.explained:
		u.opts.Done(done, CauseChanged)
		return nil
	case !plan.changes() && plan.cause == None:
		u.opts.AlreadyRestored()
		return nil
	case u.opts.DryRun:
		u.opts.Done(done, plan.cause)
		return nil
	}
	st, err := u.top.Stat()
	if err != nil {
		return fd.TopError(err)
	}
	if !done.explainsTop(st.Attrs) {
		u.opts.Done(Change{Path: "."}, CauseChanged)
		return nil
	}
	// Setgid waits for the old group, and for a tree that is all back.
	unmarked := plan.want
	unmarked.Mode &^= fd.Setgid
	if plan.wantACL == noACL {
		err = revertACL(u.top, plan.foundACL, noACL)
	}
	if err == nil {
		err = revert(u.top, st.Attrs, unmarked)
	}
	if u.failures.any() && plan.want.Mode.Has(fd.Setgid|0o770) {
		done.After = unmarked
	}
	if err == nil && done.After != unmarked {
		err = revert(u.top, unmarked, done.After)
	}
	if err != nil {
		return fd.TopError(err)
	}
	u.opts.Done(done, plan.cause)
	return nil
}

// isMarked reports whether a top looks finished for the group.
func isMarked(top fd.Attrs, group uint32) bool {
	return top.GID == group && top.Mode.Has(fd.Setgid|0o770)
}
