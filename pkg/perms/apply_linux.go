package perms

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// maxTries is how often an entry is judged, if it changes each time before the decision is carried out.
const maxTries = 3

var errKeepsChanging = errors.New("its owner keeps changing it")

// flush announces the batch, changes its entries, and closes them.
func (v *visitor) flush(ctx context.Context) {
	if len(v.changes) > 0 {
		if err := v.announce(ctx, v.changes); err != nil {
			v.task.Dir.Abort(err)
		}
	}
	for _, e := range v.batch {
		if ctx.Err() == nil {
			v.changeAndEnter(ctx, e)
		}
		v.links.release(&e)
		e.handle.Close()
	}
	clear(v.batch)
	clear(v.changes)
	v.batch, v.changes = v.batch[:0], v.changes[:0]
}

// changeAndEnter changes a wrong entry, counts it, and enters it if it is a directory.
func (v *visitor) changeAndEnter(ctx context.Context, e entry) {
	mark, err := v.change(e)
	switch {
	case err == nil:
		v.opts.Progress.changed.Add(1)
	case errors.Is(err, errChangedMeanwhile):
		if e.tries+1 < maxTries {
			v.retries = append(v.retries, e.retry(e.tries+1))
		} else {
			v.failed(ctx, e, errKeepsChanging)
		}
		return
	default:
		v.failed(ctx, e, err)
	}
	if !e.kind.IsDir() {
		return
	}
	// A directory that has failed is entered once all the same: what is in an immutable
	// one can be changed. What is in a read-only snapshot cannot.
	if err == nil || (e.dir.Round() == walk.First && !errors.Is(err, unix.EROFS)) {
		v.enterChanged(ctx, e, mark)
	}
}

// change carries out the decision on e, or for a directory the first step of it.
func (p *pass) change(e entry) (walk.Mark, error) {
	if p.opts.DryRun {
		return nil, nil
	}
	if err := p.confirm(&e, e.dir.Handle()); err != nil {
		return nil, err
	}
	if !e.kind.IsDir() {
		return nil, p.apply(e)
	}
	if err := p.shareDir(e); err != nil {
		return nil, err
	}
	return p.markOf(e), nil
}

// apply makes the change. The group comes first: were the chown refused or
// ignored, a chmod would have opened the entry to the wrong one.
func (p *pass) apply(e entry) error {
	needsChmod := e.Mode != e.want.Mode
	if e.needsChown() {
		if err := e.handle.ChownBetween(e.Attrs, e.want); err != nil {
			return err
		}
		if e.Mode&e.want.Mode&privileges != 0 { // The chown may have dropped them, and no later pass would know.
			e.handle, needsChmod = e.handle.Uninterrupted(), true
		}
		if err := p.checkChown(&e); err != nil {
			return err
		}
		p.noteLoss(&e)
	}
	if err := p.applyACL(&e); err != nil {
		return err
	}
	if needsChmod {
		if err := e.handle.Chmod(e.want.Mode); err != nil {
			return err
		}
		if err := e.readBack(&p.tally.verifiedChmods, e.want.Mode&^e.Mode); err != nil {
			return err
		}
	}
	if !p.tally.anyChanged.Load() { // Workers that all write one word slow each other.
		p.tally.anyChanged.Store(true)
	}
	return nil
}

// checkChown fails if the storage has ignored e's chown, or e's owner has changed it meanwhile.
func (p *pass) checkChown(e *entry) error {
	verified := &p.tally.verifiedChowns
	if e.changesOwner() { // Storage may obey a chown of the group, and ignore one of the owner.
		verified = &p.tally.verifiedOwners
	}
	if err := e.readBack(verified, 0); err != nil {
		return err
	}
	return e.confirmAfterChown()
}

func (p *pass) applyACL(e *entry) error {
	if e.addACL {
		err := e.handle.SetDefaultACL(fd.DefaultACLFor(e.want.Mode))
		if errors.Is(err, unix.EOPNOTSUPP) {
			p.tally.aclUnsupported.Store(true)
		} else if err != nil {
			return err
		}
	}
	if e.removeACL {
		if err := e.handle.RemoveDefaultACL(); !errors.Is(err, unix.ENODATA) {
			return err
		}
	}
	return nil
}

// confirmAndApply makes the whole change to e, an entry of dir, if that is still as it was judged.
func (p *pass) confirmAndApply(e entry, dir fd.Handle) error {
	if err := p.confirm(&e, dir); err != nil {
		return err
	}
	return p.apply(e)
}

// readBack checks that e has its new owner and group and the given bits, until enough
// changes of this kind have been verified.
func (e *entry) readBack(verified *atomic.Int32, added Mode) error {
	if verified.Load() >= changesToVerify {
		return nil
	}
	st, err := e.handle.StatFile()
	if err != nil {
		return err
	}
	ownerIgnored := e.changesOwner() && st.UID != e.want.UID
	if st.GID != e.want.GID || ownerIgnored || !st.Mode.Has(added) {
		return fmt.Errorf("%w: it is %s, not %s", ErrIgnored, st.Attrs, e.want)
	}
	verified.Add(1)
	return nil
}
