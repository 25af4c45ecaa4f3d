package perms

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// chooseStart sets the stage and the position at which the pass starts: those of
// Options.Resume if that fits, and else the beginning.
func (p *pass) chooseStart(top topStatus, started time.Time) {
	p.state = passState{
		Target:  p.target.fingerprint() + uint64(p.limits),
		Tree:    top.treeID(),
		Started: started.UnixNano(),
		Listed:  top.Modified.UnixNano(),
	}
	var position walk.Position
	if saved, savedPosition, ok := p.opts.Resume.decode(); ok && p.canResume(saved, top) {
		p.state, position, p.resumed = saved, savedPosition, true
	}
	if !p.before.finishedForGroup(p.target) {
		p.state.MarksTop = true
		// If an earlier part has marked the top, the mark has been lost since. The top
		// may then have got any entry, so it is swept and marked again.
		switch p.state.Stage {
		case stageLastSweep:
			p.state.Stage, position = stageSweep, nil
		case stageLastSearch: // It goes on from its position, as the search before the mark.
			p.state.Stage = stageSearch
			p.state.MarksLost++
		}
	}

	p.tally.resume(p.state.Refusals)
	p.walker = p.newWalker(position)
	if !p.opts.DryRun && p.selection == nil {
		p.opts.Progress.setCheckpoint(p.checkpoint)
	}
}

// canResume reports whether saved is from a pass for the same target over the same
// tree, and the top still has the group that this gave it.
func (p *pass) canResume(saved passState, top topStatus) bool {
	samePass := saved.Target == p.state.Target && saved.Tree.matches(p.state.Tree)
	return samePass && top.GID == p.topGroup() && !p.opts.DryRun
}

func (p *pass) newWalker(position walk.Position) *walk.Walker {
	w := walk.New(walk.Config{
		Top:       p.top.ForWalk(),
		Selection: p.selection,
		Workers:   p.opts.Workers,
		Width:     int(p.state.Width),
		Limiter:   p.opts.Limiter,
		Acquire:   p.opts.Acquire,
		Calls:     p.opts.Progress.Calls,
		MaxOpen:   p.tree.openDirs,
		Batches:   p.opts.BeforeChange != nil,
		Sweeps:    !p.opts.DryRun,
		Snapshots: p.target.Rule == Safe && !p.opts.DryRun,
		Started:   time.Unix(0, p.state.Started),
		Visit:     p.visit,
		Failed:    func(ctx context.Context, d *walk.Dir, err error) { p.failed(ctx, entry{dir: d}, err) },
	})
	w.SawMoves.Store(p.state.SawMoves)
	w.CreatedWithoutGroup.Store(p.state.CreatedWithoutGroup)
	w.SetPosition(position)
	return w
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
		// The storage is at fault, so the entries that refused must be tried again: this part's
		// progress is dropped. So is the earlier parts', if they met refusals and changed nothing.
		last = given
		if earlier := p.state.Refusals; earlier.Unexplained > 0 && !earlier.AnyChanged {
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

// checkpoint may be called at any time during the walks.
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
func (top topStatus) treeID() treeID {
	id := treeID{Number: top.Number}
	if !top.Born.IsZero() {
		id.Born = top.Born.UnixNano()
	} else if top.Number <= fd.CommonRoots {
		id.FirstEntry = top.firstEntry
	}
	return id
}
