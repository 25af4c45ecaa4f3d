package perms

import (
	"context"
	"sync"
)

// workerPool runs short tasks that call the storage, each in a slot of [Options.Acquire]. A
// task may add others. Workers are started one by one while tasks wait, and end when none does.
type workerPool struct {
	limit   int
	acquire func(context.Context) (release func(), err error)
	// stop ends the context that the tasks run in, with the first error.
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu sync.Mutex
	// urgent tasks are taken before the others.
	urgent, tasks []task
	// Of the workers, starting have yet to get their first slot.
	workers, starting int
}

type task func() error

// maxStarting keeps a pool from filling the queue for slots with workers that it may never need.
const maxStarting = 4

func (p *workerPool) add(ctx context.Context, tasks ...task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tasks = append(p.tasks, tasks...)
	p.startWorkers(ctx)
}

func (p *workerPool) addUrgent(ctx context.Context, t task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = append(p.urgent, t)
	p.startWorkers(ctx)
}

// wait returns once all tasks are done, or after ctx has ended, once those in flight are.
func (p *workerPool) wait(ctx context.Context) error {
	p.running.Wait()
	return context.Cause(ctx)
}

func (p *workerPool) startWorkers(ctx context.Context) {
	mayStart := min(maxStarting, len(p.urgent)+len(p.tasks))
	for p.workers < p.limit && p.starting < mayStart && ctx.Err() == nil {
		p.workers++
		p.starting++
		p.running.Go(func() { p.work(ctx) })
	}
}

func (p *workerPool) work(ctx context.Context) {
	for first := true; ; first = false {
		release := p.slot(ctx)
		t := p.take(ctx, first)
		if t == nil {
			release()
			return
		}
		if err := t(); err != nil {
			p.stop(err)
		}
		release()
		if ended := p.retire(ctx); ended {
			return
		}
	}
}

func (p *workerPool) slot(ctx context.Context) (release func()) {
	if p.acquire == nil {
		return func() {}
	}
	release, err := p.acquire(ctx)
	if err != nil {
		p.stop(err)
		return func() {}
	}
	return release
}

// take returns the next task, or nil if the worker is to end.
func (p *workerPool) take(ctx context.Context, first bool) (t task) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if first {
		p.starting--
	}
	switch {
	case !p.hasWork(ctx):
		p.workers--
	case len(p.urgent) > 0:
		t, p.urgent = p.urgent[0], p.urgent[1:]
	default:
		t, p.tasks = p.tasks[0], p.tasks[1:]
	}
	p.startWorkers(ctx)
	return t
}

// retire ends a worker that would wait for a slot with nothing to do in it.
func (p *workerPool) retire(ctx context.Context) (ended bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasWork(ctx) {
		return false
	}
	p.workers--
	return true
}

func (p *workerPool) hasWork(ctx context.Context) bool {
	return len(p.urgent)+len(p.tasks) > 0 && ctx.Err() == nil
}
