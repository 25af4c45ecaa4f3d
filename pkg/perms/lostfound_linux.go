package perms

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// openLostAndFound lets the group read the top's lost+found, since du and tar fail on a
// directory that they cannot read. It does so only while that is root's, closed and
// empty: what fsck has put there may be anyone's.
func (p *pass) openLostAndFound(ctx context.Context) (changed bool, err error) {
	if p.limits.has(keepGroup) || newExclusions(p.target.ExcludeData, nil).match(lostAndFound, true) {
		return false, nil
	}
	top := p.top.Until(ctx)
	h, err := top.Open(lostAndFound)
	if err != nil {
		return false, ignoreUnavailable(err)
	}
	defer h.Close()
	e := entry{dir: walk.Detached(nil, ""), name: lostAndFound, handle: h}
	if unused, err := p.isUnusedLostAndFound(ctx, &e); !unused {
		return false, ignoreUnavailable(err)
	}

	const groupReads = 0o050
	e.want = Attrs{UID: e.UID, GID: p.target.Group, Mode: e.Mode | groupReads}
	if err := p.announce(ctx, []Change{e.change()}); err != nil {
		return false, err
	}
	if p.opts.DryRun {
		return true, nil
	}
	err = p.confirmAndApply(e, top)
	return err == nil, ignoreUnavailable(err)
}

func (p *pass) isUnusedLostAndFound(ctx context.Context, e *entry) (bool, error) {
	if err := e.stat(); err != nil {
		return false, err
	}
	// A pin also takes the one that an earlier pass has opened to another group.
	takenByPin := p.target.Pinned && e.GID != p.target.Group && e.Mode.OfOthers() == 0
	closed := e.Mode.OwnerOnly() || takenByPin
	if !e.kind.IsDir() || e.UID != 0 || !closed {
		return false, nil
	}
	extras, err := e.handle.Extras()
	if err != nil || extras.ExtendedACL || extras.InheritableACL {
		return false, err
	}
	holds, _, err := holdsData(ctx, e.handle, exclusions{})
	return !holds && err == nil, err
}

// ignoreUnavailable returns nil for a lost+found that is absent, is another mount, or
// may not be changed. The pass then leaves it as it does any excluded name.
func ignoreUnavailable(err error) error {
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EXDEV), errors.Is(err, errChangedMeanwhile), fd.IsRefusal(err):
		return nil
	}
	return err
}
