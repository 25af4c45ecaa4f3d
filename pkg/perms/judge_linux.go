package perms

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// judge finds, through e's handle alone, what e should become or why it is left.
// If e is a directory to enter, its walk.Dir must get e.limits as its Tag.
func (p *pass) judge(e *entry) (Cause, error) {
	if err := p.stat(e); err != nil {
		return noCause, err
	}
	if e.status.Automount {
		return CauseOtherMount, nil
	}
	s := subject{name: e.name, inode: e.inode, limits: p.limitsIn(e.dir)}
	e.decision = decision{want: p.target.wantWithin(s.inode, s.limits), limits: s.limits}
	e.judged = time.Now()
	if e.kind.IsDir() {
		if p.opts.Leave != nil && p.opts.Leave(e.path()) {
			return CauseOwnScope, nil
		}
		// A right directory is looked into only to enter it, or for its ACL.
		aclMatters := p.target.ACL || p.target.RemoveACL
		if !e.wrong() && e.staysOutside() && !aclMatters {
			return noCause, nil
		}
	}
	mayBeMovedIn := p.mayLookMovedIn(e)
	isNew, err := p.createdMeanwhile(e, mayBeMovedIn)
	if err != nil {
		return noCause, err
	}
	e.isNew, s.isNew = isNew, isNew
	if mayBeMovedIn && !isNew {
		e.dir.NoteLeft(e.name, e.status.Number)
	}
	return p.decideWithLookups(e, &s)
}

// decideWithLookups gives e its decision, and reads each trait that the rules ask for on the way.
func (p *pass) decideWithLookups(e *entry, s *subject) (Cause, error) {
	for {
		d, needed := p.decide(s, p.target.ACL && !p.tally.aclUnsupported.Load())
		if needed == noLookup {
			e.decision, e.ownACL, e.markerKnown = d, s.OwnACL, !s.lacks(lookupMarker)
			if d.left {
				return d.withheld, nil
			}
			return noCause, nil
		}
		switch err := s.lookUp(e.handle, needed, p.tree.exports); {
		case err == nil:
		case !errors.Is(err, fs.ErrPermission):
			return noCause, err
		case d.withheld == CausePrivate && d.want == e.Attrs:
			// A server that squashes root hides a private directory's ACL, and would not let it be removed.
			return CausePrivate, nil
		case p.target.Owner == nil && p.target.causeToWithhold(e.inode) == CauseClosed:
			// A caller who is not root may not look into another user's closed directory.
			return CauseClosed, nil
		default:
			return noCause, err
		}
	}
}

// createdMeanwhile reports whether e was created while the pass withheld setgid from the
// directory in which it was made, where that makes a difference: for a directory, or a file that would be left.
func (p *pass) createdMeanwhile(e *entry, mayBeMovedIn bool) (bool, error) {
	madeHere := e.dir.Gained(e.name, e.listedNumber, e.status.Number)
	movedIn := mayBeMovedIn && e.dir.GainedSinceFinished(e.name, e.status.Number)
	if !madeHere && !movedIn {
		return false, nil
	}
	// An init container's mkdir, chown 999:999 and chmod 750 would have closed it under setgid too.
	if !e.readableWith(e.Mode.OfOthers()) && !p.hasCreatorsGroup(e) {
		return false, nil
	}
	st := e.status
	if !e.kind.IsDir() {
		if p.target.causeToWithhold(e.inode) == noCause {
			return false, nil
		}
		var err error
		if st, err = e.handle.Stat(); err != nil {
			return false, err
		}
	}
	// An entry that was moved here, or restored by tar, has kept its times. Any one of them
	// shows its age: a log that is being written has an old atime, where NFS and FUSE give no birth.
	isEarly := func(at time.Time) bool { return !at.IsZero() && p.walker.Predates(at) }
	return !slices.ContainsFunc([]time.Time{st.Born, st.Modified, st.Accessed}, isEarly), nil
}

// hasCreatorsGroup reports whether e has the group that a user's pod gives its files where there is no setgid.
func (p *pass) hasCreatorsGroup(e *entry) bool {
	return e.UID != 0 && slices.Contains(p.opts.CreatorGroups, e.GID)
}

// mayLookMovedIn reports whether the rule leaves e, and a pod could have made it so in a directory without setgid.
func (p *pass) mayLookMovedIn(e *entry) bool {
	if p.walker == nil || !p.walker.Snapshots { // A repair has no walker.
		return false
	}
	return e.GID != p.target.Group && p.hasCreatorsGroup(e) && p.target.causeToWithhold(e.inode) != noCause
}

func (p *pass) limitsIn(d *walk.Dir) limits { return p.limits | limits(d.Tag) }

// isRight reports whether a stat shows a file in d to need nothing.
func (p *pass) isRight(d *walk.Dir, in fd.Inode) bool {
	return !in.Kind.IsDir() && p.target.wantWithin(inodeOf(in), p.limitsIn(d)) == in.Attrs
}

// noteLoss records who may have lost access by e's chown.
func (p *pass) noteLoss(e *entry) {
	if e.kind != fs.ModeSymlink {
		p.losses.note(inodeOf(e.status.Inode), e.want)
	}
}

// mayHoldPrivateMarker reports whether a directory that is right may still be
// private by what it holds. The walk finds out from its listing, which it needs anyway.
func (p *pass) mayHoldPrivateMarker(e *entry) bool {
	markerCounts := p.target.Rule == Safe && e.UID != 0 && !e.limits.has(keepGroup)
	return markerCounts && !e.markerKnown
}

// judgeByMarker follows judge, for a directory that is entered without a listing to show a private marker.
func (p *pass) judgeByMarker(e *entry) (Cause, error) {
	if !e.kind.IsDir() || !p.mayHoldPrivateMarker(e) {
		return noCause, nil
	}
	if private, err := holdsPrivateMarker(e.handle); !private {
		return noCause, err
	}
	return CausePrivate, nil
}

func holdsPrivateMarker(dir fd.Handle) (bool, error) {
	name, err := privateMarkerIn(dir)
	return name != "", err
}

// privateMarkerIn returns the first of privateMarkers that a directory holds, or "".
func privateMarkerIn(h fd.Handle) (string, error) {
	for _, name := range privateMarkers() {
		switch _, err := h.Peek(name); {
		case err == nil, errors.Is(err, unix.EXDEV):
			return name, nil
		case !errors.Is(err, unix.ENOENT):
			return "", err
		}
	}
	return "", nil
}
