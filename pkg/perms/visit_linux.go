package perms

import (
	"context"
	"errors"
	"hash/maphash"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// visitor deals with one task of the walk. It judges entries, and keeps the
// wrong ones open in a batch until they have been announced.
type visitor struct {
	*pass
	task  *walk.Task
	batch []entry
	// changes describes the batch, if there is an Options.BeforeChange to give it to.
	changes []Change
	// retries are to be judged again, since their owner or another worker has changed them.
	retries []entry
}

func (p *pass) visit(ctx context.Context, t *walk.Task) {
	v, ok := p.visitors.Get().(*visitor)
	if !ok {
		v = &visitor{pass: p}
	}
	defer p.visitors.Put(v)
	v.task, v.retries = t, nil
	for n := range t.Names(ctx) {
		e := entry{dir: t.Dir, name: n.Name, listedAsFile: !n.IsDir, listedNumber: n.Number, listed: t.Listed()}
		switch {
		case t.Dir.PassesThrough(n.Name):
			v.passThrough(ctx, e)
		case v.excluded.match(n.Name, t.Dir.Parent() == nil):
			v.exclude(ctx, e)
		case !n.IsDir && v.seemsRight(t.Dir, n.Name):
			v.right(e)
		default:
			v.examine(ctx, e)
		}
	}
	v.flush(ctx)
	for len(v.retries) > 0 && ctx.Err() == nil {
		e := v.retries[0]
		v.retries = v.retries[1:]
		v.links.await(ctx, &e)
		v.examine(ctx, e.retry(e.tries))
		v.flush(ctx)
	}
}

// exclude leaves an entry, unless it is the top's empty lost+found.
func (v *visitor) exclude(ctx context.Context, e entry) {
	if e.name != lostAndFound || e.dir.Parent() != nil {
		v.left(e, CauseExcluded)
		return
	}
	switch changed, err := v.openLostAndFound(ctx); {
	case err != nil:
		e.dir.Abort(err)
	case changed:
		v.opts.Progress.changed.Add(1)
	default:
		v.left(e, CauseExcluded)
	}
}

// seemsRight reports whether one stat by name shows a file to be right. Where files tend to be wrong,
// that stat would be wasted, and is not made.
func (v *visitor) seemsRight(d *walk.Dir, name string) bool {
	if d.LastWasWrong.Load() {
		return false
	}
	in, err := d.Handle().Peek(name)
	return err == nil && v.isRight(d, in)
}

// open gives e its handle, or else counts it as left or failed.
func (v *visitor) open(ctx context.Context, e *entry) (opened bool) {
	h, err := e.dir.Handle().Open(e.name)
	switch {
	case errors.Is(err, unix.EXDEV):
		v.left(*e, CauseOtherMount)
	case err != nil:
		v.failed(ctx, *e, err)
	default:
		e.handle = h
	}
	return err == nil
}

// examine opens an entry, and acts on what its handle shows.
func (v *visitor) examine(ctx context.Context, e entry) {
	if opened := v.open(ctx, &e); !opened {
		return
	}
	releases := v.links.releases.Load()
	cause, err := v.judge(&e)
	wrong := e.wrong()
	if !e.kind.IsDir() && e.dir.LastWasWrong.Load() != wrong {
		e.dir.LastWasWrong.Store(wrong)
	}
	switch {
	case err != nil:
		v.failed(ctx, e, err)
	case cause != noCause:
		v.left(e, cause)
	case wrong:
		v.takeWrong(ctx, e, releases)
		return
	case e.kind.IsDir() && !e.staysOutside():
		v.enterRight(ctx, e)
	default:
		v.right(e)
	}
	e.handle.Close()
}

// takeWrong takes over a wrong entry and its handle. It makes sure that a file with several
// names is changed, or listed by a dry run, only once. releases is as in linkLocks.acquire.
func (v *visitor) takeWrong(ctx context.Context, e entry, releases uint64) {
	if v.opts.DryRun && e.hasSeveralNames() {
		if isNew := v.listedLinks.add(maphash.Comparable(v.tally.seed, e.status.Identity())); !isNew {
			v.right(e)
			e.handle.Close()
			return
		}
	}
	if locked := v.links.acquire(&e, releases); !locked { // It is not done until the other worker has changed it.
		v.retries = append(v.retries, e)
		e.handle.Close()
		return
	}
	v.addToBatch(ctx, e)
}

// right counts an entry that needs no change, though it may be a private directory that is entered.
func (v *visitor) right(e entry) {
	if e.withheld != noCause && !e.wrong() {
		v.left(e, e.withheld)
	} else if e.dir.Round() == walk.First {
		v.opts.Progress.alreadyRight.Add(1)
	}
}

// left counts an entry that is left, unless an earlier round has.
func (p *pass) left(e entry, cause Cause) {
	if e.dir.Round() == walk.First {
		p.tally.left(cause, e.path)
	}
}

// addToBatch leaves a wrong entry for flush to change and close. With nobody to announce it to, that is at once.
func (v *visitor) addToBatch(ctx context.Context, e entry) {
	e.dir.NoteWrongOrGone()
	if v.opts.DryRun {
		v.noteLoss(&e)
	}
	if v.opts.BeforeChange == nil {
		v.batch = append(v.batch, e)
		v.flush(ctx)
		return
	}
	change := e.change()
	if v.target.Rule == Kubelet && e.kind.IsRegular() && !v.opts.DryRun {
		var err error
		change.Seal, err = sealOf(ctx, e.handle, e.Mode)
		if err != nil {
			v.links.release(&e)
			v.failed(ctx, e, err)
			e.handle.Close()
			return
		}
	}
	v.batch, v.changes = append(v.batch, e), append(v.changes, change)
}
