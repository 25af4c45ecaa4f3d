package perms

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// Any directory may be someone's subPath, so none may look finished before all
// in it is. A wrong one is therefore changed in two steps, announced as one:
// it is opened to the group at once, and marked when the walk leaves it.

var errRegrouped = errors.New("it was given another group while the pass was inside it")

// interim returns what a wrong directory is between the two steps. One that hands
// down the group already goes on doing so, and waits for its access bits instead.
// Its owner comes last too, since a directory that its user has closed counts as finished.
func (e *entry) interim() Attrs {
	interim := e.want
	if e.handsDownWantedGroup() {
		interim.Mode = e.Mode
	} else {
		interim.Mode &^= setgid
	}
	interim.UID = e.UID
	return interim
}

func (e *entry) handsDownWantedGroup() bool { return e.GID == e.want.GID && e.Mode.Has(setgid) }

// shareDir makes the first step.
func (p *pass) shareDir(e entry) error {
	e.want, e.addACL, e.removeACL = e.interim(), false, false
	if e.want == e.Attrs {
		if e.resumes() {
			return nil
		}
		// Only a write shows a read-only snapshot, which is not to be entered.
		return e.handle.Chmod(e.Mode)
	}
	if e.GID == e.want.GID || !e.Mode.Has(setgid|shared) {
		return p.apply(e)
	}
	// It is finished for another group, as 2775 0:200 is. The chown alone would make it look finished for this one.
	marked := e.Attrs
	e.Mode &^= setgid
	if err := e.handle.Chmod(e.Mode); err != nil {
		return err
	}
	// If the chown fails, the old group gets its setgid back, even once the context has ended.
	e.handle = e.handle.Uninterrupted()
	err := p.apply(e)
	if err != nil {
		if st, statErr := e.handle.Stat(); statErr == nil && st.Attrs == e.Attrs {
			err = errors.Join(err, e.handle.Chmod(marked.Mode))
		}
	}
	return err
}

// markOf returns the second step, if there is one. It keeps little of e, since
// thousands of directories may wait for theirs.
func (p *pass) markOf(e entry) walk.Mark {
	interim, decided, judged := e.interim(), e.decision, e.judged
	if interim == e.want && !e.changesACL() {
		return nil
	}
	return func(ctx context.Context, d *walk.Dir, now fd.Status) {
		e := entry{
			dir: d.Parent(), name: d.Name(), handle: d.Handle(), inode: inodeOf(now.Inode), status: now,
			decision: decided, judged: judged,
		}
		err := p.mark(ctx, e, interim)
		if errors.Is(err, errRegrouped) {
			d.ForgetProgress()
		}
		if err != nil {
			p.failed(ctx, e, err)
		}
	}
}

// mark makes the second step. Much time may have passed, so e is judged again
// if its owner has changed it, or if it is to get more than setgid.
func (p *pass) mark(ctx context.Context, e entry, interim Attrs) error {
	removalIsAnnounced := e.removeACL
	getsMoreThanSetgid := e.changesACL() || e.want.UID != interim.UID || e.want.Mode != interim.Mode|setgid
	if e.Attrs != interim || (getsMoreThanSetgid && time.Since(e.judged) >= oldDecision) {
		if cause, err := p.judge(&e); err != nil || cause != noCause || !e.wrong() {
			return err
		}
	}
	if e.GID != interim.GID { // A chgrp -R may have taken what the walk has passed, too.
		return errRegrouped
	}
	if e.Attrs != interim || (e.removeACL && !removalIsAnnounced) {
		if err := p.announce(ctx, []Change{e.change()}); err != nil {
			e.dir.Abort(err)
			return err
		}
		// The journal has waited for its disk, which gave the owner time for a chmod 700.
		if now, err := e.handle.Stat(); err != nil || now.Attrs != e.Attrs {
			return cmp.Or(err, errKeepsChanging)
		}
	}
	return p.apply(e)
}
