package perms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// These bound a check's descriptors and memory, whatever the tree's shape.
const (
	// dirsPerRound is how many directories are listed side by side. As many more wait with a descriptor.
	dirsPerRound = 128
	// A directory's turn is for at least minTurn entries, and for at least one maxTurns-th of
	// the check. So no more than maxTurns directories wait, half listed, for another turn.
	minTurn, maxTurns = 8, 64
	// maxCheckedPath is the length of a path below which a check does not go.
	maxCheckedPath = 1024
)

// Check reads up to opts.Size entries, breadth first, and changes nothing. It enters what a
// pass for target would enter, whatever the top's group and mode, and is as contained. It stays
// out of a private directory that a pass enters only because it has a default ACL to lose.
// A large directory is read in turns with the others. A path of over 1 KiB leaves a check incomplete.
//
// An entry that vanishes or may not be read is passed over. A top that may not be
// listed gives ErrRefused. With any error, the Findings are those made until then.
func (t *Tree) Check(ctx context.Context, target Target, opts CheckOptions) (Findings, error) {
	if opts.Size < 1 {
		return Findings{}, fmt.Errorf("a check of %d entries: want 1 or more", opts.Size)
	}
	p := t.newPass(target, Options{Workers: opts.Workers, Progress: opts.Progress})
	p.tree.decidedOn = nil // A check reads the top however that has changed since the last Look.
	top, err := p.begin(ctx)
	if err != nil {
		return Findings{}, err
	}
	if top.unlisted != nil {
		return Findings{}, fd.TopError(top.unlisted)
	}

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c := &checker{rules: p.rules, excluded: p.excluded, exports: t.exports, opts: opts, top: p.before, root: p.top.ForWalk().Until(running)}
	c.pool = workerPool{limit: p.opts.Workers, acquire: opts.Acquire, stop: stop}
	if c.root.IsLocal() {
		c.pool.limit = min(c.pool.limit, walk.FirstWidth)
	}
	err = c.run(running)
	slices.SortFunc(c.found.Entries, func(a, b Finding) int { return shallowestFirst(a.Path, b.Path) })
	return c.found, cmp.Or(ctx.Err(), err)
}

func shallowestFirst(a, b string) int {
	return cmp.Or(strings.Count(a, "/")-strings.Count(b, "/"), strings.Compare(a, b))
}

// checker is one call of Check. It works in rounds: it opens the directories at the head
// of its queue, gives each a share of the entries that are left, and reads those.
type checker struct {
	rules
	excluded exclusions
	exports  *exports
	opts     CheckOptions
	top      Top
	root     fd.Handle
	pool     workerPool
	queue    []*checkedDir

	// mu guards the rest, and is held during opts.OnFinding and opts.OnRead.
	mu    sync.Mutex
	found Findings
	// met are the directories that this round has found.
	met []*checkedDir
	// waitingOpen counts the directories that wait for their first turn with a descriptor.
	waitingOpen int
	tooDeep     bool
}

func (c *checker) run(ctx context.Context) error {
	c.queue = []*checkedDir{{inside: c.limits}}
	defer func() {
		for _, d := range slices.Concat(c.queue, c.met) {
			d.close()
		}
	}()
	for len(c.queue) > 0 && c.found.Read < c.opts.Size {
		if err := c.round(ctx); err != nil {
			return err
		}
	}
	c.found.Complete = len(c.queue) == 0 && !c.tooDeep
	return nil
}

func (c *checker) round(ctx context.Context) error {
	left := c.opts.Size - c.found.Read
	// One share is kept for the directories that are yet to be met.
	share := max(left/(len(c.queue)+1), c.opts.Size/maxTurns, minTurn)
	dirs := c.queue[:min(len(c.queue), dirsPerRound, max(left/minTurn, minTurn))]

	for _, d := range dirs {
		if !d.listing.Valid() && !d.atEnd {
			c.pool.add(ctx, func() error { return unexpectedAt(d.path, c.open(d, share)) })
		}
	}
	if err := c.pool.wait(ctx); err != nil {
		return err
	}

	for i, d := range dirs {
		if left == 0 { // The rest are open by now, and so keep their place at the head of the queue.
			dirs = dirs[:i]
			break
		}
		d.turn = min(share, left)
		if d.atEnd {
			d.turn = min(d.turn, d.waiting())
		}
		left -= d.turn
		if d.turn > 0 {
			c.pool.addUrgent(ctx, func() error { return c.takeTurn(ctx, d) })
		}
	}
	if err := c.pool.wait(ctx); err != nil {
		return err
	}

	slices.SortFunc(c.met, func(a, b *checkedDir) int { return shallowestFirst(a.path, b.path) })
	unfinished := closeFinished(dirs)
	c.queue, c.met = append(append(c.queue[len(dirs):], unfinished...), c.met...), nil
	return context.Cause(ctx)
}

// closeFinished returns the directories that need another turn.
func closeFinished(dirs []*checkedDir) (unfinished []*checkedDir) {
	for _, d := range dirs {
		if d.atEnd && d.waiting() == 0 {
			d.close()
		} else {
			unfinished = append(unfinished, d)
		}
	}
	return unfinished
}

// takeTurn has d's waiting names examined. While they are, it lists more, until d has had its turn.
func (c *checker) takeTurn(ctx context.Context, d *checkedDir) error {
	if d.waiting() == 0 {
		// It has proved large. Its listing is one call after another, so those are to be few.
		if err := d.list(c.opts.Size); err != nil {
			return unexpectedAt(d.path, err)
		}
	}
	tasks := make([]task, min(d.turn, d.waiting()))
	for i := range tasks {
		name := d.next()
		tasks[i] = func() error { return c.examine(d, name) }
	}
	c.pool.add(ctx, tasks...)
	d.turn -= len(tasks)
	if d.turn > 0 && !d.atEnd {
		c.pool.addUrgent(ctx, func() error { return c.takeTurn(ctx, d) })
	}
	return nil
}

// unexpectedAt returns err as the Failure of a path. It returns nil for an entry that is
// gone, is a mount point or may not be read, which is to be expected of a tree that is in use.
func unexpectedAt(path string, err error) error {
	switch {
	case err == nil, isGone(err), errors.Is(err, unix.EXDEV), fd.IsRefusal(err):
		return nil
	}
	return Failure{Path: cmp.Or(path, "."), Err: err}
}

// isGone reports whether a name has ceased to lead to the entry that was listed.
func isGone(err error) bool {
	signs := []error{unix.ENOENT, unix.ESTALE, unix.ENOTDIR, unix.ELOOP, fd.ErrReplaced}
	return slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) })
}
