package undo

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Run takes back passes, which are given oldest first. See perms.Tree.Undo.
func Run(ctx context.Context, tree fd.Handle, passes []Record, opts Options) error {
	passes = slices.Clone(passes)
	for i := range passes {
		if passes[i].Entries == nil {
			passes[i].Entries = func(func(Change, error) bool) {}
		}
	}
	todo, err := locateAll(ctx, tree, passes, opts.Within)
	if err != nil {
		return err
	}
	opts.Begin(len(todo), len(passes)-len(todo))
	dry := &dryRun{severalPasses: len(todo) > 1}
	var failedIn []string
	for len(todo) > 0 {
		// Passes that follow each other in one directory share the steps at its top.
		first := len(todo) - 1
		newest := todo[first]
		for first > 0 && newest.sharesTopWith(todo[first-1]) {
			first--
		}
		u := &scopeUndo{opts: opts, dryRun: dry}
		if slices.ContainsFunc(failedIn, func(dir string) bool { return overlap(dir, newest.path) }) {
			u.failures.addAnywhere()
		}
		if err := u.run(ctx, tree, todo[first:]); err != nil {
			return err
		}
		if u.failures.any() {
			failedIn = append(failedIn, newest.path)
		}
		todo = todo[:first]
	}
	return ctx.Err()
}

// scopeUndo takes back passes that were made over one directory.
type scopeUndo struct {
	// scope is that directory. So is top, unless opts.Within lies below it.
	scope, top fd.Handle
	opts       Options
	dryRun     *dryRun
	// resumed says that the top was found as a stopped pass or undo leaves it.
	resumed bool
	// privilegesPending says that an error may have left a file without its privileges.
	// The top then stays halfway, which tells the next undo to give them back.
	privilegesPending atomic.Bool
	failures          failures
}

// oldGroupUnknown reports whether a chown from now to old would write a group
// that may only have stood for the real one. See Options.MapsIDs.
func (u *scopeUndo) oldGroupUnknown(now, old fd.Attrs) bool {
	return u.opts.MapsIDs && now.GID != old.GID && slices.Contains(fd.NobodyIDs(), old.GID)
}

// oldOwnerUnknown is oldGroupUnknown for the owner.
func (u *scopeUndo) oldOwnerUnknown(now, old fd.Attrs) bool {
	return u.opts.MapsIDs && now.UID != old.UID && slices.Contains(fd.NobodyIDs(), old.UID)
}

// run takes back passes that share their top, and are given oldest first.
func (u *scopeUndo) run(ctx context.Context, tree fd.Handle, located []locatedPass) error {
	place := located[0]
	switch {
	case place.skipped:
		return nil
	case place.gone:
		return u.reportGone(ctx, place)
	}
	passes := make([]Record, len(located))
	for i, pass := range located {
		var err error
		if passes[i], err = pass.withoutExceptions(ctx); err != nil {
			return err
		}
	}

	paths := resolver{top: tree}
	defer paths.close()
	scope, found, err := paths.statDir(ctx, place.path)
	if err == nil && found.Identity() != place.identity {
		err = errOtherInode
	}
	if err != nil {
		return errorAt(cmp.Or(place.path, "."), err)
	}
	u.scope, u.top = scope, scope
	u.reportFrom(place.path)
	if below, ok := relative(place.At, u.opts.Within); ok && below != "" {
		if found, passes, err = u.narrow(ctx, below, passes); err != nil {
			return err
		}
		defer u.top.Close()
	}
	for _, pass := range passes {
		u.opts.Expect(pass.Count)
	}
	return u.restoreTree(ctx, found, passes)
}

func (u *scopeUndo) restoreTree(ctx context.Context, top fd.Status, passes []Record) error {
	plan, err := u.planTop(top, passes)
	if err != nil {
		return err
	}
	u.resumed = plan.halfway()
	if err := u.unfinishTop(plan); err != nil {
		return fd.TopError(err)
	}
	for i, pass := range slices.Backward(passes) {
		if err := u.restorePass(ctx, pass, wasInterrupted(passes, i)); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil || u.privilegesPending.Load() {
		return err
	}
	if u.opts.DryRun && plan.changes() {
		u.dryRun.remember(top, state{Attrs: plan.want, acl: plan.wantACL}, plan.touchesACL)
	}
	if err := u.restoreTop(plan); err != nil {
		return fd.TopError(err)
	}
	return nil
}

// reportFrom puts dir before each path that is reported from now on.
func (u *scopeUndo) reportFrom(dir string) {
	if dir == "" {
		return
	}
	full := func(path string) string {
		if path == "." {
			return dir
		}
		return join(dir, path)
	}
	done, failed := u.opts.Done, u.opts.Failed
	u.opts.Done = func(c Change, cause Cause) {
		c.Path = full(c.Path)
		done(c, cause)
	}
	u.opts.Failed = func(path string, err error) error { return failed(full(path), err) }
}

// reportGone counts the entries of a pass whose directory was not found.
func (u *scopeUndo) reportGone(ctx context.Context, pass locatedPass) error {
	if pass.err != nil {
		return u.opts.Failed(pass.At, pass.err)
	}
	record, err := pass.withoutExceptions(ctx)
	if err != nil {
		return err
	}
	report := func(path string) {
		if covers(u.opts.Within, path) {
			u.opts.Expect(1)
			u.opts.Done(Change{Path: path}, CauseGone)
		}
	}
	if len(record.Top) > 0 {
		report(pass.At)
	}
	for c, err := range record.Entries {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		report(join(pass.At, c.Path))
	}
	return nil
}
