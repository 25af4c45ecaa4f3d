package perms

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// runStages makes the walks of a pass from its current stage on, and marks the top
// before the last two. See stage for what each is for.
func (p *pass) runStages(ctx context.Context) error {
	if err := p.walk(ctx); err != nil || p.opts.DryRun {
		return err
	}
	if !p.state.MarksTop { // The top has handed down the group all along.
		if err := p.runIfDue(ctx, stageSearch); err != nil {
			return err
		}
		_, err := p.checkTop()
		return err
	}
	if err := p.runIfDue(ctx, stageSearch, stageSweep); err != nil {
		return err
	}
	if p.before.finishedForGroup(p.target) { // An earlier part has marked it, or it has refused and stays as it is.
		return p.runIfDue(ctx, stageLastSweep, stageLastSearch)
	}
	return p.markAndRunLastStages(ctx)
}

// markAndRunLastStages takes the mark back if those stages fail, since it would hide the entries that they have not reached.
func (p *pass) markAndRunLastStages(ctx context.Context) error {
	if err := cmp.Or(p.checkTopIsShared(ctx), ctx.Err()); err != nil {
		return err
	}
	unmarked := p.after
	if err := p.tolerateRefusedTop(p.markTop()); err != nil {
		return err
	}
	err := p.runIfDue(ctx, stageLastSweep, stageLastSearch)
	switch {
	case err == nil, errors.Is(err, ErrTopChanged):
		return err
	case p.resumed && ctx.Err() != nil:
		// A caller that resumes knows that work is left. And a busy top that lost its mark at each stop would never be done.
		return err
	}
	return errors.Join(err, p.unmarkTop(unmarked))
}

// runIfDue runs those of the stages that are needed, and that an earlier part of the pass has not gone past.
func (p *pass) runIfDue(ctx context.Context, stages ...stage) error {
	for _, s := range stages {
		if s <= p.state.Stage {
			continue
		}
		run := p.searchTree
		if s.round() == walk.Sweep {
			run = p.sweepTop
		}
		if err := run(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// searchTree goes through the whole tree again, if a wrong entry may lie where the walk has been.
//
// Before the top is finished, any sign of a move is a reason: an old entry may have escaped the walk.
// Under a finished top, it takes an entry that may have been created without the group.
func (p *pass) searchTree(ctx context.Context, s stage) error {
	beforeFinish := s == stageSearch && (p.state.MarksTop || !p.before.Finished(p.target))
	createdWrong := p.walker.CreatedWithoutGroup.Load()
	if !beforeFinish && (!createdWrong || p.state.MarksLost >= maxMarksLost) {
		return nil
	}
	mtime, err := p.topMtime(ctx)
	if err != nil {
		return err
	}
	// An entry that left the top before it was listed shows only in the top's mtime.
	sawMoves := p.walker.SawMoves.Load() || mtime.UnixNano() != p.state.Listed
	if !createdWrong && !sawMoves {
		return nil
	}
	p.beginStage(s, mtime, false)
	return p.walk(ctx)
}

// sweepTop lists the top again. It spares that only a large top whose mtime is unchanged, and finer than a second.
func (p *pass) sweepTop(ctx context.Context, s stage) error {
	mtime, err := p.topMtime(ctx)
	if err != nil {
		return err
	}
	modified := mtime.UnixNano() != p.state.Listed
	trustsMtime := p.topEntries > walk.CheapSweep && mtime.Nanosecond() != 0
	if trustsMtime && !modified {
		return nil
	}
	p.beginStage(s, mtime, modified || p.walker.CreatedWithoutGroup.Load())
	return p.walk(ctx)
}

// topMtime reads the top, which must still have the group.
func (p *pass) topMtime(ctx context.Context) (time.Time, error) {
	if err := ctx.Err(); err != nil {
		return time.Time{}, err
	}
	st, err := p.checkTop()
	return st.Modified, err
}

// beginStage moves the pass to the start of a stage, in one step as a checkpoint sees it.
func (p *pass) beginStage(s stage, topMtime time.Time, createdWithoutGroup bool) {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	p.state.Stage, p.state.Listed = s, topMtime.UnixNano()
	p.walker.SetPosition(nil)
	p.walker.CreatedWithoutGroup.Store(createdWithoutGroup)
}

// walk makes the current stage's walk, or what is left of it.
func (p *pass) walk(ctx context.Context) error {
	start := walk.Start{
		Modified:    time.Unix(0, p.state.Listed),
		Round:       p.state.Stage.round(),
		LacksSetgid: !p.after.Mode.Has(setgid) && !p.limits.has(keepGroup),
	}
	if p.state.Stage == stageFirst {
		start.Wrong = !p.before.SharedWith(p.target.Group)
		if !p.state.MarksTop { // No later stage sweeps such a top.
			start.Sweeps = walk.MaxSweeps
		}
	}
	entries, err := p.walker.Run(ctx, start)
	if err != nil {
		return err
	}
	p.topEntries = entries
	return p.tally.fault()
}
