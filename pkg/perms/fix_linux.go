package perms

import (
	"context"
	"fmt"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// FixEmpty finishes a top that holds no data, with one chown and one chmod, and
// one more chown for an Owner, each read back. If entries arrived meanwhile, Result.After.HoldsData is set,
// and they are for Fix.
func (t *Tree) FixEmpty(ctx context.Context, target Target) (Result, error) {
	p := t.newPass(target, Options{})
	st, err := p.begin(ctx)
	if err != nil {
		return p.result(), err
	}
	err = p.fixEmpty(ctx)
	result := p.result()
	if p.changedTop() {
		change := p.topChange(st, p.before.finishedAs(p.target))
		result.TopChange = &change
	}
	return result, err
}

// Fix makes a full pass. It does not judge whether the top is claimed or
// private: that is for the caller, after Look. A finished top is not written to.
//
// With a nil error the top is finished, and Result.Failed counts the entries
// that refuse for good, such as immutable ones. After any error, a top that was
// not finished before is not finished now, and another pass takes up the work.
// The Result is filled in either way. See [Options.Resume] for the one exception.
//
// Once ctx ends, Fix returns as soon as the calls in flight have. It starts
// another only to give a file back its set-ID bits, or to leave a mark true.
func (t *Tree) Fix(ctx context.Context, target Target, opts Options) (Result, error) {
	p := t.newPass(target, opts)
	err := p.fixWithCheckpoints(ctx)
	return p.result(), err
}

// RestoreTop gives a top that has target's group back its 0770, setgid and
// owner, and walks nothing. It is for a tree that the caller knows a pass has completed, and
// whose top alone was reset. With another group the error is ErrTopChanged, as
// it is under Safe for a top that is private or has an extended ACL.
// Of opts it heeds DryRun, Progress and BeforeChange.
func (t *Tree) RestoreTop(ctx context.Context, target Target, opts Options) (Result, error) {
	p := t.newPass(target, opts)
	err := p.restoreTop(ctx)
	return p.result(), err
}

func (p *pass) fixEmpty(ctx context.Context) error {
	if p.before.HoldsData {
		return fmt.Errorf("%w: it is no longer empty", ErrTopChanged)
	}
	if !p.before.KeepsMode(p.target) {
		err := p.regroupTop()
		if err == nil {
			err = p.markTop()
		}
		if err := p.tolerateRefusedTop(err); err != nil {
			return err
		}
	}
	want := p.before.finishedAs(p.target)
	if err := p.finishTop(want); err != nil {
		return err
	}
	p.tally.countTop(want != p.before)
	changed, err := p.openLostAndFound(ctx)
	if err != nil {
		return err
	}
	if changed {
		p.opts.Progress.changed.Add(1)
	}
	top, _, err := p.tree.until(ctx).probe(ctx, p.target)
	if err == nil {
		p.after = top
	}
	return err
}

// changedTop reports whether the top was last seen with other attributes or another default ACL.
func (p *pass) changedTop() bool {
	return p.after.Attrs != p.before.Attrs || (p.after.DefaultACL == ACLPresent) != (p.before.DefaultACL == ACLPresent)
}

func (p *pass) restoreTop(ctx context.Context) error {
	st, err := p.begin(ctx)
	if err != nil {
		return err
	}
	want := p.before
	want.Attrs = p.before.finishedAs(p.target).Attrs
	switch {
	case want.GID != p.before.GID:
		return topChangedTo(p.before.Attrs)
	case want == p.before:
		p.tally.countTop(false)
		return nil
	case p.mustNotOpen(p.before):
		return errTopPrivate
	}
	if err := p.announceTop(ctx, st, want); err != nil {
		return err
	}
	if !p.opts.DryRun {
		if err := p.chmodTop(want.Mode); err != nil {
			return err
		}
		if err := p.finishTop(want); err != nil {
			return err
		}
	}
	p.tally.countTop(true)
	return nil
}

func (p *pass) fix(ctx context.Context) error {
	started := time.Now()
	st, err := p.begin(ctx)
	if err != nil {
		return err
	}
	// A top that cannot be listed must not be opened to the group and then left so.
	if st.unlisted != nil {
		return fd.TopError(st.unlisted)
	}
	p.opts.Progress.total.Store(p.top.EstimateEntries())
	if err := ctx.Err(); err != nil {
		return err
	}
	p.chooseStart(st, started)

	want := p.before.finishedAs(p.target)
	if want != p.before {
		if err := p.announceTop(ctx, st, want); err != nil {
			return err
		}
	}
	if !p.opts.DryRun && !p.before.finishedForGroup(p.target) {
		p.snapshotTop(ctx)
		if err := p.tolerateRefusedTop(p.shareTop(ctx)); err != nil {
			return err
		}
		want = p.before.finishedAs(p.target)
	}
	p.tally.countTop(want != p.before)
	if err := p.runStages(ctx); err != nil || p.opts.DryRun {
		return err
	}
	return p.finishTop(want)
}

// snapshotTop notes what the top holds, before it is opened. A pod that waits for that creates
// its first file before the walk's own listing, in which the file would look like an old one.
func (p *pass) snapshotTop(ctx context.Context) {
	opensWithoutSetgid := !p.before.Mode.Has(setgid) && !p.limits.has(keepGroup)
	if opensWithoutSetgid && len(p.opts.CreatorGroups) > 0 {
		p.walker.SnapshotSmallTop(ctx)
	}
}

// OpenTop gives a top that has target's group back its 0770, and walks nothing.
// It is for a top that a driver's chmod has closed while a pass is under way, so
// it leaves the top without setgid. A top that has all of 0770, or that
// [Top.KeepsMode], is not written to.
// With another group the error is ErrTopChanged, as it is under Safe for a top
// that is private or has an extended ACL.
func (t *Tree) OpenTop(ctx context.Context, target Target) (Result, error) {
	p := t.newPass(target, Options{})
	err := p.restoreTopAccess(ctx)
	return p.result(), err
}

func (p *pass) restoreTopAccess(ctx context.Context) error {
	if _, err := p.begin(ctx); err != nil {
		return err
	}
	if p.before.GID != p.topGroup() {
		return topChangedTo(p.before.Attrs)
	}
	closed := !p.before.Mode.Has(shared) && !p.before.KeepsMode(p.target)
	if closed {
		if p.mustNotOpen(p.before) {
			return errTopPrivate
		}
		if err := p.chmodTop(p.before.Mode&^setgid | shared); err != nil {
			return err
		}
	}
	p.tally.countTop(closed)
	return nil
}
