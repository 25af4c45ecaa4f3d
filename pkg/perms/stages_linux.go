package perms

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// chooseStart decides where the pass starts: at Options.Resume, if that fits the
// target and the top as it is, and else at the beginning.
func (p *pass) chooseStart(top observation, started time.Time) {
	finished := p.before.finishedForGroup(p.target)
	c := passState{Target: p.target.fingerprint() + uint64(p.limits), Tree: top.treeID(), Started: started.UnixNano(), Listed: top.Modified.UnixNano()}
	var position walk.Position
	saved, savedPosition, ok := p.opts.Resume.decode()
	if ok && !p.opts.DryRun && saved.Target == c.Target && saved.Tree.matches(c.Tree) && top.GID == p.topGroup() {
		c, position, p.resumed = saved, savedPosition, true
	}
	c.Marks = c.Marks || !finished
	// Without its mark, the top may have got any entry, so it is swept and marked again.
	switch {
	case finished:
	case c.Stage == stageLastSweep:
		c.Stage, position = stageSweep, nil
	case c.Stage == stageLastSearch: // It goes on from its position, as the search before the mark.
		c.Stage, c.MarksLost = stageSearch, c.MarksLost+1
	}

	p.state, p.walker = c, walk.New(walk.Config{
		Top: p.top.ForWalk(), Selection: p.selection, Workers: p.opts.Workers, Width: int(c.Width), MaxOpen: p.tree.openDirs,
		Limiter: p.opts.Limiter, Acquire: p.opts.Acquire, Calls: p.opts.Progress.Calls,
		Batches: p.opts.BeforeChange != nil, Sweeps: !p.opts.DryRun, Started: time.Unix(0, c.Started),
		Snapshots: p.target.Rule == Safe && !p.opts.DryRun,
		Visit:     p.visit,
		Failed:    func(ctx context.Context, d *walk.Dir, err error) { p.failed(ctx, entry{dir: d}, err) },
	})
	p.tally.resume(c.Refusals)
	p.walker.SawMoves.Store(c.SawMoves)
	p.walker.CreatedWithoutGroup.Store(c.CreatedWithoutGroup)
	p.walker.SetPosition(position)
	if !p.opts.DryRun && p.selection == nil {
		p.opts.Progress.setCheckpoint(p.checkpoint)
	}
}

// runStages walks for the current stage, and for each later one that is due.
func (p *pass) runStages(ctx context.Context) error {
	if err := p.walk(ctx); err != nil || p.opts.DryRun {
		return err
	}
	if !p.state.Marks {
		if err := p.runUpTo(ctx, stageSearch); err != nil {
			return err
		}
		_, err := p.checkTop()
		return err
	}
	if err := p.runUpTo(ctx, stageSweep); err != nil {
		return err
	}
	if p.before.finishedForGroup(p.target) {
		return p.runUpTo(ctx, stageLastSearch)
	}
	if err := cmp.Or(p.checkTopIsShared(ctx), ctx.Err()); err != nil {
		return err
	}
	unmarked := p.after
	if err := p.unlessTopCanStay(p.markTop()); err != nil {
		return err
	}
	err := p.runUpTo(ctx, stageLastSearch)
	// The mark would hide the entries that were not reached. But a caller that
	// resumes knows of them, and a busy top that lost it each time would never be done.
	if err != nil && !errors.Is(err, ErrTopChanged) && (!p.resumed || ctx.Err() == nil) {
		err = errors.Join(err, p.unmarkTop(unmarked))
	}
	return err
}

func (p *pass) runUpTo(ctx context.Context, last stage) error {
	for next := max(p.state.Stage, p.decided) + 1; next <= last; next++ {
		due, err := p.beginStage(ctx, next)
		if due {
			err = p.walk(ctx)
		}
		if err != nil {
			return err
		}
		p.decided = next
	}
	return nil
}

// beginStage moves on to a stage, if that is due.
func (p *pass) beginStage(ctx context.Context, next stage) (due bool, err error) {
	w := p.walker
	sweeps := next == stageSweep || next == stageLastSweep
	beforeMark := next == stageSearch && (p.state.Marks || !p.before.Finished(p.target))
	if !sweeps && !beforeMark && (!w.CreatedWithoutGroup.Load() || p.state.MarksLost >= maxMarksLost) {
		return false, nil
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	top, err := p.checkTop()
	if err != nil {
		return false, err
	}
	modified := top.Modified.UnixNano() != p.state.Listed
	// What left a modified top before it was listed shows in no other way.
	if beforeMark && !modified && !w.SawMoves.Load() && !w.CreatedWithoutGroup.Load() {
		return false, nil
	}
	// A directory's time is trusted only where sweeping is dear, and only if it is precise.
	if sweeps && !modified && p.topEntries > walk.CheapSweep && top.Modified.Nanosecond() != 0 {
		return false, nil
	}

	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	p.state.Stage, p.state.Listed = next, top.Modified.UnixNano()
	w.SetPosition(nil)
	if !sweeps {
		w.CreatedWithoutGroup.Store(false)
	} else if modified {
		w.CreatedWithoutGroup.Store(true)
	}
	return true, nil
}

// walk makes the current stage's walk, or what is left of it.
func (p *pass) walk(ctx context.Context) (err error) {
	start := walk.Start{Modified: time.Unix(0, p.state.Listed), LacksSetgid: !p.after.Mode.has(setgid) && !p.limits.has(keepGroup)}
	switch p.state.Stage {
	case stageFirst:
		start.Round, start.Wrong = walk.First, !p.before.sharedWith(p.target.Group)
		if !p.state.Marks {
			start.Sweeps = walk.MaxSweeps
		}
	case stageSearch, stageLastSearch:
		start.Round = walk.Search
	case stageSweep, stageLastSweep:
		start.Round = walk.Sweep
	}
	if p.topEntries, err = p.walker.Run(ctx, start); err != nil {
		return err
	}
	return p.tally.fault()
}

// fixWithCheckpoints keeps Progress.Checkpoint true from the start of a pass to after its end.
func (p *pass) fixWithCheckpoints(ctx context.Context) error {
	progress := p.opts.Progress
	// A pass that ends before it has seen the top must lose nothing.
	var given Checkpoint
	if _, _, ok := p.opts.Resume.decode(); ok && !p.opts.DryRun {
		given = p.opts.Resume
	}
	progress.setCheckpoint(func() Checkpoint { return given })

	err := p.fix(ctx)
	var last Checkpoint
	switch {
	case errors.Is(err, ErrRefused), errors.Is(err, ErrIgnored):
		// The walk has passed entries that it took to refuse by their own doing.
		if last = given; p.state.Refusals.Unexplained > 0 && !p.state.Refusals.OneHeld { // So have the earlier parts.
			last = p.state.rewound().encode(nil)
		}
	case err != nil:
		last = progress.Checkpoint()
	default:
		p.tally.countEarlierParts()
	}
	progress.setCheckpoint(func() Checkpoint { return last })
	return err
}

func (p *pass) checkpoint() Checkpoint {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	c := p.state
	position, width := p.walker.Position()
	// These come after the position, so that they cover all that it has passed.
	c.SawMoves, c.CreatedWithoutGroup = p.walker.SawMoves.Load(), p.walker.CreatedWithoutGroup.Load()
	if p.resumed && c.encode(position) == p.opts.Resume {
		return p.opts.Resume // Another width is no progress, and what refused will be met again.
	}
	if c.Stage == stageFirst && !position.Begun() {
		return ""
	}
	c.Width, c.Refusals = uint16(min(width, math.MaxUint16)), p.tally.refusals()
	return c.encode(position)
}

// treeID returns what tells the top from others, on any node.
func (top observation) treeID() treeID {
	id := treeID{Number: top.Number}
	if !top.Born.IsZero() {
		id.Born = top.Born.UnixNano()
	} else if top.Number <= fd.CommonRoots {
		id.FirstEntry = top.firstEntry
	}
	return id
}
