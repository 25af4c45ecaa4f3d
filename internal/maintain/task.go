//go:build linux

package maintain

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const maxTries = 3

var (
	errReplaced = errors.New("its name leads to another directory")
	errStirred  = errors.New("it is no longer quiet")
	errInUse    = errors.New("a program is using it")
)

// task works on some hints, through descriptors that it opens and closes itself.
type task struct {
	*round
	// hints are those that are not done yet.
	hints []*hint
	// trail is the directories that are open, from the top down. Neighbours share most of it.
	trail []opened
	// late says that its time ran out.
	late bool
}

type opened struct {
	dir *directory
	*perms.Directory
}

// step is a directory on the way down, as it was last seen.
type step struct {
	dir   *directory
	name  string
	inode uint64
}

// run returns an error only if it cannot get into the top.
func (t *task) run(ctx context.Context) error {
	release, err := t.Acquire(ctx, t.key)
	if err != nil {
		return err
	}
	defer release()
	began := time.Now()
	via := t.job.mounts[0]
	volume, err := perms.OpenMount(ctx, via.Point, via.ID, via.FSType)
	if err != nil {
		return err
	}
	defer func() { _ = volume.Close() }() // Nothing is written through its descriptors.
	top, err := volume.Enter(ctx, t.job.target, perms.Options{Leave: t.job.leave, BeforeChange: t.beforeChange})
	if err != nil {
		return err
	}
	t.trail = []opened{{Directory: top}}
	defer t.climbTo(0)

	// The first hint is always worked on, so that slow storage and a restless directory get somewhere.
	t.next(ctx)
	for arrived := time.Now(); ctx.Err() == nil && len(t.hints) > 0 && !t.wayAltered(t.hints[0].dir, began); t.next(ctx) {
		if t.late = time.Since(arrived) > t.limits.taskTime; t.late {
			break
		}
	}
	return nil
}

// next works on the first hint. If ctx ends meanwhile, the hint stays.
func (t *task) next(ctx context.Context) {
	h := t.hints[0]
	at, obstacle, err := t.reach(h.dir)
	switch {
	case err != nil:
	case h.action == repair:
		err = t.repair(ctx, at, h)
	default:
		err = t.explore(at, h)
	}
	switch {
	case ctx.Err() != nil:
	case obstacle != nil:
		t.blocked(obstacle, err)
	default:
		t.hints = t.hints[1:]
		t.failed(h, err)
	}
}

// reach opens a directory by the way from the top, or says which on that way it could not enter.
func (t *task) reach(dir *directory) (_ *perms.Directory, obstacle *directory, _ error) {
	way, shared := t.wayTo(dir), 0
	for shared < len(way) && shared+1 < len(t.trail) && t.trail[shared+1].dir == way[shared].dir {
		shared++
	}
	t.climbTo(shared + 1)
	for _, s := range way[shared:] {
		at, err := t.trail[len(t.trail)-1].Enter(s.name)
		if err != nil {
			return nil, s.dir, err
		}
		if at.Inode() != s.inode {
			at.Close()
			return nil, s.dir, errReplaced
		}
		t.noteLimits(s.dir, at)
		t.trail = append(t.trail, opened{s.dir, at})
	}
	return t.trail[len(t.trail)-1].Directory, nil, nil
}

// climbTo closes all but the first directories of the trail.
func (t *task) climbTo(length int) {
	for _, d := range t.trail[length:] {
		d.Close()
	}
	t.trail = t.trail[:length]
}

func (t *task) wayTo(d *directory) (steps []step) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ; d.parent != nil; d = d.parent {
		steps = append(steps, step{d, d.name, d.inode})
	}
	slices.Reverse(steps)
	return steps
}

func (t *task) noteLimits(dir *directory, at *perms.Directory) {
	if at.Limited() {
		t.mu.Lock()
		defer t.mu.Unlock()
		dir.limited = true
	}
}

// wayAltered reports whether a directory on the way may have been made private, or moved into one that is.
func (t *task) wayAltered(to *directory, since time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return to.within(func(d *directory) bool { return d.altered.After(since) })
}

// blocked deals with the hints below a directory that could not be entered.
func (t *task) blocked(obstacle *directory, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now, first := time.Now(), t.hints[0]
	below, others := []*hint{first}, []*hint(nil)
	for _, h := range t.hints[1:] {
		if h.dir.within(func(d *directory) bool { return d == obstacle }) {
			below = append(below, h)
		} else {
			others = append(others, h)
		}
	}
	t.hints = others
	switch {
	case obstacle.dropped:
	case errors.Is(err, perms.ErrLeft) && !obstacle.movedOut:
		t.tree.drop(obstacle)
		if obstacle.altered.After(first.due) { // It may have been opened up again already.
			t.hint(hintKey{obstacle.parent, obstacle.name, adopt}, now.Add(t.limits.quiet))
		}
	case first.tries+1 < maxTries: // An event may be about to explain it.
		for _, h := range below {
			h.tries++
			t.putBack(h, now.Add(t.limits.retry/4))
		}
	default:
		t.tree.drop(obstacle)
		t.refreshAt(now)
		switch {
		case obstacle.movedOut || !slices.ContainsFunc(below, func(h *hint) bool { return h.action != survey }):
		case isGone(err):
			t.miss(missLost)
		default:
			t.miss(missError)
		}
	}
}

// stillQuiet returns errStirred if the entry that is being worked on has had an event
// since, and so has a newer hint, and errInUse if a program has come to it.
func (t *task) stillQuiet() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch h := t.hints[0]; {
	case t.backlog.byKey[h.hintKey] != nil:
		return errStirred
	case !t.limits.seesOwnOpens && t.inUse(h, time.Now()):
		return errInUse
	default:
		return nil
	}
}

func (t *task) repair(ctx context.Context, at *perms.Directory, h *hint) error {
	if err := t.stillQuiet(); err != nil {
		return err
	}
	done, err := at.Repair(ctx, h.name)
	switch {
	case errors.Is(err, errStirred), errors.Is(err, errInUse):
		return err
	case done.Changed:
		t.metrics.changed.Inc()
		t.ledger.countChange()
	case done.Left != 0:
		t.metrics.left.Inc()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A directory that was private may have been opened up.
	child, key := h.dir.children[h.name], hintKey{h.dir, h.name, adopt}
	lacksWatch := child == nil && !t.short && h.state != listed
	if done.IsDir && done.Left == 0 && (lacksWatch || child != nil && child.limited) && t.backlog.byKey[key] == nil {
		t.hint(key, time.Now())
	}
	return err
}

// failed decides what becomes of a hint that has been worked on.
func (t *task) failed(h *hint, err error) {
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errStirred) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if errors.Is(err, errInUse) {
		t.putBack(h, t.giveWay(h, time.Now()))
		return
	}
	later := time.Now().Add(t.limits.retry)
	// A rescan would fare no better. But a top that cannot be watched leaves the whole scope without.
	denied := (errors.Is(err, perms.ErrRefused) || errors.Is(err, unix.EACCES)) && h.name != ""
	switch h.tries++; {
	case denied && h.action == repair:
		if again := t.hint(h.hintKey, later); again != nil {
			again.state = refused
		}
	case denied:
	case h.tries < maxTries:
		t.putBack(h, later)
		return
	case h.action == survey:
		t.short = true
	default:
		t.miss(missError)
	}
	if h.action != repair {
		h.dir.listed = time.Time{} // So that the next search finds it again.
	}
	t.metrics.failed.Inc()
	t.log.Debug("Cannot repair an entry", "name", text.Quote(h.name), "error", err)
}

// beforeChange gives way to a chmod or an open that was reported while the entry was being judged.
func (t *task) beforeChange(changes []perms.Change) error {
	if err := t.stillQuiet(); err != nil {
		return err
	}
	for _, c := range changes {
		t.log.Debug("Repairing an entry", "path", text.Quote(c.Path), "from", c.Before, "to", c.After)
	}
	return nil
}
