package undo

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
)

// Workers is how many entries are restored at once. It hides most of a network's latency, and floods no server.
const Workers = 16

// passUndo takes back the entries of one pass. These may not fit in memory, so it reads
// the pass once, and again for each kind of entry that the first reading had to put off.
type passUndo struct {
	*scopeUndo
	record Record
	// interrupted says that the pass may have left an entry halfway.
	interrupted bool
	workers     [Workers]worker

	// missing is the entries that were not at their paths, and unproven the renamed
	// directories among them that wait for an entry in them to match.
	missing, unproven entrySet
	// renames is nil until the search for the missing entries' directories.
	renames *renames
	// stillMissing says that an entry has been reported as gone or replaced.
	stillMissing atomic.Bool
	// linked is the files that wait for their hard links to be counted.
	linked entrySet
	links  linkCounts
	// setgidPending says that a directory waits for restoreSetgid.
	setgidPending atomic.Bool
}

func (u *scopeUndo) restorePass(ctx context.Context, record Record, interrupted bool) error {
	p := &passUndo{scopeUndo: u, record: record, interrupted: interrupted}
	for i := range p.workers {
		p.workers[i] = worker{passUndo: p, resolver: resolver{top: u.top, keepsOnlyLast: true}}
	}
	if err := p.distribute(ctx, func(int, Change) bool { return true }, (*worker).takeBack); err != nil {
		return err
	}
	if !p.missing.empty() {
		if err := p.restoreRenamed(ctx); err != nil {
			return err
		}
	}
	if !p.linked.empty() {
		p.links.count(ctx, u.scope)
		if err := p.distribute(ctx, among(&p.linked), (*worker).takeBack); err != nil {
			return err
		}
	}
	for i := range p.workers {
		if err := p.workers[i].retry(ctx); err != nil {
			return err
		}
	}
	if !p.setgidPending.Load() {
		return nil
	}
	return p.distribute(ctx, func(_ int, c Change) bool { return c.getsSetgidLast() }, (*worker).restoreSetgid)
}

// restoreRenamed takes back the missing entries whose directories were renamed, and counts the others.
func (p *passUndo) restoreRenamed(ctx context.Context) error {
	missing := p.record.selectEntries(func(index int, c Change) (Change, bool) { return c, p.missing.has(index) })
	renames, err := findRenames(ctx, p.top, missing, "")
	if err != nil {
		return err
	}
	p.renames = renames
	if err := p.distribute(ctx, among(&p.missing), (*worker).takeBackIfProven); err != nil {
		return err
	}
	if !p.unproven.empty() {
		if err := p.distribute(ctx, among(&p.unproven), (*worker).takeBack); err != nil {
			return err
		}
	}
	if p.renames.err == nil || !p.stillMissing.Load() {
		return nil
	}
	// The search was not complete, so what is still missing may exist, unrestored.
	p.failures.addAnywhere()
	return p.opts.Failed(".", p.renames.err)
}

func (w *worker) takeBackIfProven(ctx context.Context, t task) error {
	if t.location.unproven() {
		w.unproven.add(t.index)
		return nil
	}
	return w.takeBack(ctx, t)
}

func among(set *entrySet) func(int, Change) bool {
	return func(index int, _ Change) bool { return set.has(index) }
}

// distribute reads the pass, has the workers do the chosen entries, and waits for them.
func (p *passUndo) distribute(parent context.Context, chosen func(index int, c Change) bool, do func(*worker, context.Context, task) error) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	deep := deepOpener{resolver: resolver{top: p.top}, slots: make(chan struct{}, maxOpenedAhead)}
	defer deep.resolver.close()
	work := func(w *worker, queue <-chan task) {
		defer w.resolver.close()
		for t := range queue {
			if ctx.Err() == nil {
				if err := do(w, ctx, t); err != nil {
					stop(err)
				}
			}
			deep.release(t.opened)
		}
	}
	queues := map[uint64]chan task{}
	var running sync.WaitGroup
	index := -1
	for c, err := range p.record.Entries {
		index++
		if err != nil {
			stop(err)
		}
		if ctx.Err() != nil {
			break
		}
		if !chosen(index, c) {
			continue
		}
		id := workerFor(c.Inode)
		if queues[id] == nil {
			queue := make(chan task, Workers)
			queues[id] = queue
			running.Go(func() { work(&p.workers[id], queue) })
		}
		t := p.taskFor(c, index)
		t.opened = deep.open(ctx, t.Path)
		queues[id] <- t
	}
	for _, queue := range queues {
		close(queue)
	}
	running.Wait()
	return cmp.Or(parent.Err(), context.Cause(ctx))
}

func (p *passUndo) taskFor(c Change, index int) task {
	t := task{Change: c, oldPath: c.Path, index: index}
	if p.renames != nil && p.missing.has(index) {
		t.Path, t.location = p.renames.where(c)
	}
	return t
}

// workerFor gives one inode one worker, so that its changes are undone in order,
// whatever their names and passes.
func workerFor(inode uint64) uint64 {
	const scatter = 0x9e3779b97f4a7c15 // Fibonacci hashing, since inode numbers may come in strides.
	return (inode * scatter >> 32) % Workers
}
