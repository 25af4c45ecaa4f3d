//go:build linux

package maintain

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

var (
	errReplaced = errors.New("its name leads to another directory")
	errNewEvent = errors.New("it is no longer quiet")
	errInUse    = errors.New("a program is using it")
)

// task is one goroutine's share of a round. It opens and closes its own descriptors.
type task struct {
	watcher *watcher
	job     *job
	// items are those that are not done yet. The first is being worked on.
	items []*item
	// stack is the directories that are open, from the top down. The next item is usually in the last of them.
	stack []openDir
	// timedOut says that the task left items undone after limits.taskTime.
	timedOut bool
}

type openDir struct {
	dir    *directory
	handle *perms.Directory
}

// pathElement is a directory's name and inode, copied so that a task can use them without the lock.
type pathElement struct {
	dir   *directory
	name  string
	inode uint64
}

// run returns an error only if it cannot enter the top.
func (t *task) run(ctx context.Context) error {
	w := t.watcher
	release, err := w.node.Acquire(ctx, w.key)
	if err != nil {
		return err
	}
	defer release()
	began := time.Now()
	mount := t.job.mounts[0]
	volume, err := perms.OpenMount(ctx, mount.Point, mount.ID, mount.FSType)
	if err != nil {
		return err
	}
	defer func() { _ = volume.Close() }() // Nothing is written through its descriptors.
	top, err := volume.Enter(ctx, t.job.target, perms.Options{Leave: t.job.leave, BeforeChange: t.beforeChange})
	if err != nil {
		return err
	}
	t.stack = []openDir{{handle: top}}
	defer t.closeFrom(0)

	// The first item is always worked on. Otherwise nothing would ever be repaired
	// on slow storage, or below a directory that gets one chmod after another.
	t.next(ctx)
	firstDone := time.Now()
	for ctx.Err() == nil && len(t.items) > 0 {
		if w.pathAltered(t.items[0].dir, began) {
			break
		}
		if time.Since(firstDone) > w.limits.taskTime {
			t.timedOut = true
			break
		}
		t.next(ctx)
	}
	return nil
}

// next works on the first item. If ctx ends meanwhile, the item stays in the list.
func (t *task) next(ctx context.Context) {
	it := t.items[0]
	parent, unreachable, err := t.open(it.dir)
	switch {
	case err != nil:
	case it.action == repair:
		err = t.repair(ctx, parent, it)
	default:
		err = t.watcher.watchAndList(parent, it)
	}
	switch {
	case ctx.Err() != nil:
	case unreachable != nil:
		t.items = t.watcher.handleUnreachable(unreachable, t.items, err)
	default:
		t.items = t.items[1:]
		t.watcher.handleResult(it, err)
	}
}

// open enters each directory from the top down to dir, except those that are open
// already. With an error, it returns the one that it could not enter.
func (t *task) open(dir *directory) (_ *perms.Directory, unreachable *directory, _ error) {
	path := t.watcher.pathTo(dir)
	shared := 0
	for shared < min(len(path), len(t.stack)-1) && t.stack[shared+1].dir == path[shared].dir {
		shared++
	}
	t.closeFrom(shared + 1)
	handle := t.stack[shared].handle
	for _, element := range path[shared:] {
		var err error
		if handle, err = handle.Enter(element.name); err != nil {
			return nil, element.dir, err
		}
		if handle.Inode() != element.inode {
			handle.Close()
			return nil, element.dir, errReplaced
		}
		if handle.Limited() {
			t.watcher.mu.Lock()
			element.dir.limited = true
			t.watcher.mu.Unlock()
		}
		t.stack = append(t.stack, openDir{element.dir, handle})
	}
	return handle, nil, nil
}

// closeFrom closes the directories at that depth and below. The top is at depth 0.
func (t *task) closeFrom(depth int) {
	for _, d := range t.stack[depth:] {
		d.handle.Close()
	}
	t.stack = t.stack[:depth]
}

// pathTo returns the directories from below the top down to d.
func (w *watcher) pathTo(d *directory) (path []pathElement) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; d.parent != nil; d = d.parent {
		path = append(path, pathElement{d, d.name, d.inode})
	}
	slices.Reverse(path)
	return path
}

// pathAltered reports whether dir, or a directory above it, has had a chmod, a chown or a rename.
// It may now be private, or inside one that is, so a descriptor that was opened before must not be used.
func (w *watcher) pathAltered(dir *directory, since time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return dir.selfOrAncestor(func(d *directory) bool { return d.altered.After(since) })
}

func (t *task) repair(ctx context.Context, parent *perms.Directory, it *item) error {
	w := t.watcher
	if err := w.checkQuiet(it); err != nil {
		return err
	}
	done, err := parent.Repair(ctx, it.name)
	switch {
	case errors.Is(err, errNewEvent), errors.Is(err, errInUse):
		return err
	case done.Changed:
		w.node.metrics.changed.Inc()
		w.reporter.countChange()
	case done.Left != 0:
		w.node.metrics.left.Inc()
	}
	if done.IsDir && done.Left == 0 {
		w.watchIfOpenedUp(it)
	}
	return err
}

// beforeChange stops a repair if a chmod or an open was reported while the entry was being judged.
func (t *task) beforeChange(changes []perms.Change) error {
	if err := t.watcher.checkQuiet(t.items[0]); err != nil {
		return err
	}
	for _, c := range changes {
		t.watcher.log.Debug("Repairing an entry", "path", text.Quote(c.Path), "from", c.Before, "to", c.After)
	}
	return nil
}

// checkQuiet returns errNewEvent if an event has queued an item's name again
// since the round began, and errInUse if a program has begun to use the entry.
func (w *watcher) checkQuiet(it *item) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.backlog.has(it.itemKey):
		return errNewEvent
	case !w.limits.seesOwnOpens && w.inUse(it, time.Now()):
		return errInUse
	default:
		return nil
	}
}

// watchIfOpenedUp is for a directory that a repair did not leave. If it has no watch or is
// marked as limited, it may have been private until a chmod, so its contents need repairs too.
func (w *watcher) watchIfOpenedUp(it *item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	child, key := it.child(), itemKey{it.dir, it.name, watchNew}
	switch {
	case w.backlog.has(key):
	case child != nil && !child.limited:
	case child == nil && w.lacksWatches: // There would be no room for its watch.
	case child == nil && it.state == listed: // The listing has queued its watch already.
	default:
		w.enqueue(key, time.Now())
	}
}
