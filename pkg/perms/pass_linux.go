package perms

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// pass is one call of a Tree's that judges or changes entries.
type pass struct {
	// tree is the pass's own copy.
	tree *Tree
	// top heeds no context, since each change to it is to be read back.
	top fd.Handle
	rules
	*announcer
	excluded exclusions
	// selection is nil for a pass over the whole tree.
	selection walk.Selection
	opts      Options
	tally     *tally
	walker    *walk.Walker
	visitors  sync.Pool
	links     linkLocks
	losses    lossSet
	// listedLinks holds the files with several names that a dry run has listed.
	listedLinks   recentSet
	before, after Top

	// stateMu keeps a checkpoint from seeing one stage with another's position.
	stateMu sync.Mutex
	state   passState
	resumed bool
	// topEntries is how many entries the last walk has listed in the top.
	topEntries int
}

func (t *Tree) newPass(target Target, opts Options) *pass {
	opts.Workers = cmp.Or(opts.Workers, DefaultWorkers)
	opts.Progress = cmp.Or(opts.Progress, new(Progress))
	tree := t.actingAs(target.ActAsOwner)
	tree.CountIn(opts.Progress)
	return &pass{
		tree:        tree,
		top:         tree.top,
		rules:       target.rules(),
		excluded:    target.exclusions(),
		opts:        opts,
		tally:       newTally(opts),
		links:       linkLocks{unused: opts.DryRun},
		listedLinks: recentSet{limit: opts.recentLimit()},
		announcer:   newAnnouncer(opts.BeforeChange),
	}
}

func (p *pass) result() Result {
	r := p.tally.result()
	r.Before, r.After, r.Losses = p.before, p.after, p.losses.all()
	r.TopRefused = p.target.KeepTop
	return r
}

// begin probes the top, and checks that it is still what was decided on.
func (p *pass) begin(ctx context.Context) (topStatus, error) {
	if err := p.target.Validate(); err != nil {
		return topStatus{}, err
	}
	if p.opts.Workers < 0 {
		return topStatus{}, fmt.Errorf("%d workers: want 1 or more, or 0 for the default", p.opts.Workers)
	}
	top, st, err := p.tree.until(ctx).probe(ctx, p.target)
	if err != nil {
		return st, err
	}
	p.before, p.after = top, top
	if !top.IsDir {
		return st, fmt.Errorf("the top: %w", unix.ENOTDIR)
	}
	p.fitTo(top)
	if err := p.checkAgainstLook(top); err != nil {
		return st, err
	}
	p.tally.aclUnsupported.Store(p.target.ACL && top.DefaultACL == ACLUnsupported)
	return st, ctx.Err()
}

// checkAgainstLook fails if the top has got a third group, or has become private, since the caller's last Look.
func (p *pass) checkAgainstLook(top Top) error {
	seen := p.tree.decidedOn
	switch {
	case seen == nil:
		return nil
	case top.GID != seen.GID && top.GID != p.target.Group:
		return topChangedTo(top.Attrs)
	case !p.mustNotOpen(*seen) && p.mustNotOpen(top) && !top.Finished(p.target):
		return errTopPrivate
	}
	return nil
}

// topChange is the change that takes the top from st to want.
func (p *pass) topChange(st topStatus, want Top) Change {
	change := changeOf(st.Status, ".", want.Attrs, p.before.DefaultACL == ACLAbsent && want.DefaultACL == ACLPresent)
	if want.OwnACL == 0 {
		change.RemovedACL = p.before.OwnACL
	}
	return change
}

// announceTop announces that the top is to become want. A dry run takes that for done.
func (p *pass) announceTop(ctx context.Context, st topStatus, want Top) error {
	err := p.announce(ctx, []Change{p.topChange(st, want)})
	if err == nil && p.opts.DryRun {
		p.after = want
	}
	return err
}

func changeOf(st fd.Status, path string, after Attrs, addACL bool) Change {
	return Change{
		Path: path, Inode: st.Number, Type: st.Kind, Born: st.Born,
		Before: st.Attrs, After: after, AddedACL: addACL,
	}
}
