package perms

import (
	"context"
	"errors"
	"hash/maphash"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// visitor deals with one task of the walk. It judges entries, and holds the
// wrong ones open until they have been announced.
type visitor struct {
	*pass
	task    *walk.Task
	held    []entry
	changes []Change
	// again is what is to be judged again, since its owner or another worker has changed it.
	again []entry
}

func (p *pass) visit(ctx context.Context, t *walk.Task) {
	v, ok := p.visitors.Get().(*visitor)
	if !ok {
		v = &visitor{pass: p}
	}
	defer p.visitors.Put(v)
	v.task, v.again = t, nil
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
	for len(v.again) > 0 && ctx.Err() == nil {
		e := v.again[0]
		v.again = v.again[1:]
		v.links.await(ctx, &e)
		v.examine(ctx, e.again(e.tries))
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

// seemsRight settles a right file with one stat. Where files tend to be wrong,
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
	if !v.open(ctx, &e) {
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
	case wrong && v.foretold(e):
		v.right(e)
	case wrong && v.links.acquire(&e, releases):
		v.hold(ctx, e)
		return
	case wrong: // It is not done until the other worker has changed it.
		v.again = append(v.again, e)
	case e.kind.IsDir() && !e.staysOutside():
		v.enterRight(ctx, e)
	default:
		v.right(e)
	}
	e.handle.Close()
}

// foretold reports whether a dry run has listed e already, under another name.
func (v *visitor) foretold(e entry) bool {
	return v.opts.DryRun && e.hasSeveralNames() && !v.listedLinks.add(maphash.Comparable(v.tally.seed, e.status.Identity()))
}

// right counts an entry that needs no change, though it may be a private directory that is entered.
func (v *visitor) right(e entry) {
	if e.withheld != noCause && !e.wrong() {
		v.left(e, e.withheld)
	} else if e.dir.Round() == walk.First {
		v.opts.Progress.alreadyRight.Add(1)
	}
}

func (v *visitor) left(e entry, cause Cause) {
	if e.dir.Round() == walk.First {
		v.tally.left(cause, e.path)
	}
}

// hold takes over a wrong entry and its handle.
func (v *visitor) hold(ctx context.Context, e entry) {
	e.dir.NoteWrongOrGone()
	if v.opts.DryRun {
		v.noteLoss(&e)
	}
	if v.opts.BeforeChange == nil {
		v.held = append(v.held, e)
		v.flush(ctx)
		return
	}
	change := e.change()
	if v.target.Rule == Kubelet && e.kind.IsRegular() && !v.opts.DryRun {
		var err error
		if change.Seal, err = sealOf(ctx, e.handle, e.Mode); err != nil {
			v.links.release(&e)
			v.failed(ctx, e, err)
			e.handle.Close()
			return
		}
	}
	v.held, v.changes = append(v.held, e), append(v.changes, change)
}
