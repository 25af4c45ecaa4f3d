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
	// recorded says that some pass changed the top.
	recorded bool
	// explained says that one of them, or its undo, can have left it as it was found.
	explained bool
	// cause is why want is less than the top was.
	cause Cause
}

func (p topPlan) changes() bool { return p.found != p.want || p.foundACL != p.wantACL }

// halfway reports whether the top is neither finished nor restored.
func (p topPlan) halfway() bool {
	return p.explained && p.found != p.want && !p.found.Mode.Has(fd.Setgid)
}

// planTop follows the top back through the passes, which are given oldest first.
func (u *scopeUndo) planTop(top fd.Status, passes []Record) (topPlan, error) {
	var changes []Change
	for _, pass := range passes {
		changes = append(changes, pass.Top...)
	}
	touchesACL := slices.ContainsFunc(changes, Change.touchesACL)
	acl, err := readACL(u.top, touchesACL)
	if err != nil {
		return topPlan{}, fd.TopError(err)
	}
	now := u.dryRun.stateOf(top, state{Attrs: top.Attrs, acl: acl}, touchesACL)
	found := now.Attrs
	plan := topPlan{found: found, want: found, foundACL: now.acl, wantACL: now.acl, touchesACL: touchesACL, recorded: len(changes) > 0}
	for i, c := range slices.Backward(changes) {
		plan.takeBack(c, changes[:i])
	}
	if u.oldOwnerUnknown(found, plan.want) {
		plan.want.UID, plan.cause = found.UID, CauseUnmappedOwner
	}
	if u.oldGroupUnknown(found, plan.want) {
		plan.want.GID, plan.cause = found.GID, CauseUnmapped
		plan.want = withoutSetgid(plan.want)
	}
	// Someone's later change stands. But if it is a pass that made the top look finished,
	// its setgid must go, since the tree below will no longer have that group.
	finishedTop := func(c Change) bool { return found.SharedWith(c.After.GID) && !c.Before.SharedWith(c.After.GID) }
	if !plan.explained && slices.ContainsFunc(changes, finishedTop) {
		plan.want = withoutSetgid(plan.want)
	}
	return plan, nil
}

// takeBack adds c to the plan, if c explains the top as it is with the newer changes taken back.
func (p *topPlan) takeBack(c Change, older []Change) {
	if !c.explainsTopAfterUndo(p.want, older) {
		return
	}
	switch {
	case !c.touchesACL():
	case c.explainsACL(p.wantACL):
		p.wantACL = c.aclBefore()
	case slices.ContainsFunc(older, func(o Change) bool { return o.aclBefore() == p.wantACL }):
		// A stopped undo has already put back the ACL from before an older pass.
	default:
		return
	}
	p.want, p.explained = c.Before, true
}

// explainsTopAfterUndo is explainsTop, if an undo of the older changes too may have
// been stopped. That leaves c's group with the owner, and perhaps the mode, of one of them.
func (c Change) explainsTopAfterUndo(now fd.Attrs, older []Change) bool {
	if slices.ContainsFunc(older, func(o Change) bool { return o.changesOwner() && o.Before.UID == now.UID }) {
		now.UID = c.After.UID
	}
	if c.explainsTop(now) {
		return true
	}
	return now.GID == c.After.GID && slices.ContainsFunc(older, func(o Change) bool {
		both := Change{Before: o.Before, After: c.After}
		both.Before.UID = c.Before.UID
		return both.explainsTop(now)
	})
}

// unfinishTop takes from the top all that says that a pass has completed: setgid,
// its new owner, and the lack of a default ACL.
func (u *scopeUndo) unfinishTop(plan topPlan) error {
	if u.opts.DryRun || !plan.changes() {
		return nil
	}
	unfinished := withoutSetgid(plan.found)
	unfinished.UID = plan.want.UID
	if unfinished != plan.found {
		if err := revert(u.top, plan.found, unfinished); err != nil {
			return err
		}
	}
	if plan.wantACL == noACL {
		return nil
	}
	return revertACL(u.top, plan.foundACL, plan.wantACL)
}

// restoreTop does the rest of the plan, after the entries, and counts the top.
func (u *scopeUndo) restoreTop(plan topPlan) error {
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
		return err
	}
	if !done.explainsTop(st.Attrs) { // Someone has changed it during the undo.
		u.opts.Done(Change{Path: "."}, CauseChanged)
		return nil
	}
	if plan.wantACL == noACL {
		if err := revertACL(u.top, plan.foundACL, noACL); err != nil {
			return err
		}
	}
	// Setgid comes last, when the top has its old group. After a failure below,
	// it does not come at all if the top would then look finished.
	unfinished := withoutSetgid(plan.want)
	if err := revert(u.top, st.Attrs, unfinished); err != nil {
		return err
	}
	if u.failures.any() && plan.want.SharedWith(plan.want.GID) {
		done.After = unfinished
	}
	if done.After != unfinished {
		if err := revert(u.top, unfinished, done.After); err != nil {
			return err
		}
	}
	u.opts.Done(done, plan.cause)
	return nil
}
