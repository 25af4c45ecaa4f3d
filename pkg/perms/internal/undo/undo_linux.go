package undo

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Run takes back passes, which are given oldest first. See perms.Tree.Undo.
func Run(ctx context.Context, tree fd.Handle, passes []Record, opts Options) error {
	own, err := locateAll(ctx, tree, passes, opts.Within)
	if err != nil {
		return err
	}
	opts.Begin(len(own), len(passes)-len(own))
	pretences := &pretences{severalPasses: len(own) > 1}
	var failedIn []string
	for len(own) > 0 {
		// Passes that follow each other in one directory share the steps at its top.
		newest, first := own[len(own)-1], len(own)-1
		for first > 0 && newest.sharesTopWith(own[first-1]) {
			first--
		}
		u := &undoing{opts: opts, pretences: pretences}
		if slices.ContainsFunc(failedIn, func(dir string) bool { return covers(dir, newest.path) || covers(newest.path, dir) }) {
			u.failures.addAnywhere()
		}
		if err := u.run(ctx, tree, own[first:]); err != nil {
			return err
		}
		if u.failures.any() {
			failedIn = append(failedIn, newest.path)
		}
		own = own[:first]
	}
	return ctx.Err()
}

// undoing takes back passes that were made over one directory.
type undoing struct {
	// scope is that directory. So is top, unless opts.Within lies below it.
	scope, top fd.Handle
	opts       Options
	pretences  *pretences
	// resumed says that the top was found as a stopped pass or undo leaves it.
	resumed bool
	// owesPrivileges says that an error may have left a file without them. The
	// top then stays halfway, which tells the next undo to give them back.
	owesPrivileges atomic.Bool
	failures       failures
}

// cannotRegroup reports whether a chown from now to old would write a group
// that may only have stood for the real one.
func (u *undoing) cannotRegroup(now, old fd.Attrs) bool {
	return now.GID != old.GID && u.opts.Unknowable(old.GID)
}

// cannotGiveBack is cannotRegroup for the owner.
func (u *undoing) cannotGiveBack(now, old fd.Attrs) bool {
	return now.UID != old.UID && u.opts.Unknowable(old.UID)
}

func (u *undoing) run(ctx context.Context, tree fd.Handle, located []located) error {
	place := located[0]
	switch {
	case place.outOfReach:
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

	scopeFinder := finder{top: tree}
	defer scopeFinder.close()
	scope, found, err := scopeFinder.statDir(ctx, place.path)
	if err == nil && found.Identity() != place.identity {
		err = errOtherInode
	}
	if err != nil {
		return fmt.Errorf("%s: %w", text.Quote(cmp.Or(place.path, ".")), err)
	}
	u.scope, u.top = scope, scope
	u.reportFrom(place.path)
	if below, ok := from(place.At, u.opts.Within); ok && below != "" {
		if found, passes, err = u.narrow(ctx, below, passes); err != nil {
			return err
		}
		defer u.top.Close()
	}
	for _, pass := range passes {
		u.opts.Expect(pass.Count)
	}
	slices.Reverse(passes)
	return u.restoreTree(ctx, found, passes)
}

// restoreTree takes the passes newest first.
func (u *undoing) restoreTree(ctx context.Context, top fd.Status, passes []Record) error {
	plan, err := u.planTop(top, passes)
	if err != nil {
		return err
	}
	u.resumed = plan.halfway()
	if err := u.unmarkTop(plan); err != nil {
		return err
	}
	for i, pass := range passes {
		if err := u.restorePass(ctx, pass, pass.Unended || i > 0 && passes[i-1].tookUp(pass)); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil || u.owesPrivileges.Load() {
		return err
	}
	if u.opts.DryRun && plan.changes() {
		u.pretences.remember(top, condition{Attrs: plan.want, acl: plan.wantACL}, plan.touchesACL)
	}
	return u.restoreTop(plan)
}

// reportFrom puts dir before each path that is reported from now on.
func (u *undoing) reportFrom(dir string) {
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

// reportGone counts the entries of a pass whose directory is not to be had.
func (u *undoing) reportGone(ctx context.Context, pass located) error {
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
