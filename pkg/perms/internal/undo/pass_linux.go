package undo

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

// Workers hides most of a network's latency, and floods no server.
const Workers = 16

// passUndo takes back the entries of one pass. It reads the pass once, and again
// for each kind of entry that the first reading had to put off.
type passUndo struct {
	*undoing
	record Record
	// cutShort says that the pass may have left an entry halfway.
	cutShort  bool
	restorers [Workers]restorer

	// missing is the entries that were not at their paths, and unproven the renamed
	// directories among them that wait for an entry in them to match.
	missing, unproven entrySet
	renames           *renames
	stillMissing      atomic.Bool
	// linked is the files that wait for their names to be counted.
	linked entrySet
	links  linkCounts
	// owesMarks says that a directory waits for its setgid.
	owesMarks atomic.Bool
}

func (u *undoing) restorePass(ctx context.Context, record Record, cutShort bool) error {
	p := &passUndo{undoing: u, record: record, cutShort: cutShort}
	for i := range p.restorers {
		p.restorers[i] = restorer{passUndo: p, finder: finder{top: u.top, holdsOne: true}}
	}
	err := p.distribute(ctx, func(int, Change) bool { return true }, (*restorer).takeBack)
	if err == nil && !p.missing.empty() {
		err = p.restoreRenamed(ctx)
	}
	if err == nil && !p.linked.empty() {
		p.links.count(ctx, u.scope)
		err = p.distribute(ctx, among(&p.linked), (*restorer).takeBack)
	}
	for i := range p.restorers {
		if err == nil {
			err = p.restorers[i].retry(ctx)
		}
	}
	if err == nil && p.owesMarks.Load() {
		err = p.distribute(ctx, func(_ int, c Change) bool { return c.marksLast() }, (*restorer).mark)
	}
	return err
}

// restoreRenamed takes back or counts the missing entries.
func (p *passUndo) restoreRenamed(ctx context.Context) (err error) {
	p.renames, err = findRenames(ctx, p.top, func(yield func(Change, error) bool) {
		index := -1
		for c, err := range p.record.Entries {
			if index++; (err != nil || p.missing.has(index)) && !yield(c, err) {
				return
			}
		}
	}, "")
	if err != nil {
		return err
	}
	err = p.distribute(ctx, among(&p.missing), (*restorer).takeBackIfProven)
	if err == nil && !p.unproven.empty() {
		err = p.distribute(ctx, among(&p.unproven), (*restorer).takeBack)
	}
	if err == nil && p.renames.err != nil && p.stillMissing.Load() {
		p.failures.addAnywhere()
		err = p.opts.Failed(".", p.renames.err)
	}
	return err
}

func (r *restorer) takeBackIfProven(ctx context.Context, c reversal) error {
	if c.found.unproven() {
		r.unproven.add(c.index)
		return nil
	}
	return r.takeBack(ctx, c)
}

func among(set *entrySet) func(int, Change) bool {
	return func(index int, _ Change) bool { return set.has(index) }
}

// distribute has the restorers do the chosen entries, and waits for them.
func (p *passUndo) distribute(parent context.Context, chosen func(index int, c Change) bool, do func(*restorer, context.Context, reversal) error) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	deep := opener{finder: finder{top: p.top}, slots: make(chan struct{}, maxOpenedAhead)}
	defer deep.finder.close()
	work := func(r *restorer, queue <-chan reversal) {
		defer r.finder.close()
		for c := range queue {
			if ctx.Err() == nil {
				if err := do(r, ctx, c); err != nil {
					stop(err)
				}
			}
			deep.release(c.opened)
		}
	}
	queues := map[uint64]chan reversal{}
	var workers sync.WaitGroup
	index := -1
	for change, err := range p.record.Entries {
		if err != nil {
			stop(err)
		}
		if ctx.Err() != nil {
			break
		}
		if index++; !chosen(index, change) {
			continue
		}
		worker := workerFor(change.Inode)
		if queues[worker] == nil {
			queue := make(chan reversal, Workers)
			queues[worker] = queue
			workers.Go(func() { work(&p.restorers[worker], queue) })
		}
		c := p.reversalOf(change, index)
		c.opened = deep.open(ctx, c.Path)
		queues[worker] <- c
	}
	for _, queue := range queues {
		close(queue)
	}
	workers.Wait()
	return cmp.Or(parent.Err(), context.Cause(ctx))
}

func (p *passUndo) reversalOf(c Change, index int) reversal {
	found := whereabouts{path: c.Path}
	if p.renames != nil && p.missing.has(index) {
		found = p.renames.where(c)
	}
	oldPath := c.Path
	c.Path = found.path
	return reversal{Change: c, index: index, oldPath: oldPath, found: found}
}

// workerFor gives one inode one worker, so that its changes are undone in order,
// whatever their names and passes.
func workerFor(inode uint64) uint64 {
	const scatter = 0x9e3779b97f4a7c15
	return (inode * scatter >> 32) % Workers
}
