package perms

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// entry is a name in a directory, and as much as is known of it. With no name,
// it stands for the directory.
type entry struct {
	dir    *walk.Dir
	name   string
	handle fd.Handle
	// listedAsFile and listedNumber are hints from its directory's listing.
	listedAsFile bool
	listedNumber uint64
	// listed, unless it is zero, is the time of a listing that it may be judged by.
	listed time.Time
	// inode is the part of status that the rules go by.
	inode
	status fd.Status
	decision
	// ownACL is as in Top, and markerKnown says that a private marker was looked for.
	ownACL      Mode
	markerKnown bool
	judged      time.Time
	// isNew is as in subject.
	isNew bool
	// tries counts the decisions on it that were dropped, since it had changed meanwhile.
	tries int
}

func (e *entry) wrong() bool { return e.want != e.Attrs || e.changesACL() }

func (e *entry) changesACL() bool { return e.addACL || e.removeACL }

func (e *entry) changesOwner() bool { return e.UID != e.want.UID }

func (e *entry) needsChown() bool { return e.changesOwner() || e.GID != e.want.GID }

// change describes the decision on e.
func (e *entry) change() Change {
	c := changeOf(e.status, e.path(), e.want, e.addACL)
	if e.removeACL {
		c.RemovedACL = e.ownACL
	}
	return c
}

// resumes reports whether an earlier part of the pass stopped inside e.
func (e *entry) resumes() bool { return e.dir.Resumes(e.name, e.status.Number) }

// staysOutside reports whether the walk does not enter e, should it be a directory that is right.
func (e *entry) staysOutside() bool { return e.dir.Round() == walk.Sweep && !e.resumes() }

func (e *entry) path() string { return e.dir.Path(e.name) }

func (e *entry) failure(err error) Failure { return Failure{Path: e.path(), Err: err} }

// retry returns e as its listing showed it, to be judged afresh.
func (e *entry) retry(tries int) entry {
	return entry{dir: e.dir, name: e.name, listedNumber: e.listedNumber, tries: tries}
}

// stat reads e through its handle.
func (e *entry) stat() (err error) {
	if e.listedAsFile {
		e.status, err = e.statFile()
	} else {
		e.status, err = e.handle.Stat()
	}
	e.inode = inodeOf(e.status.Inode)
	return err
}

func (e *entry) close() {
	if e.handle.Valid() {
		e.handle.Close()
	}
}

func inodeOf(in fd.Inode) inode {
	return inode{Attrs: in.Attrs, kind: in.Kind, links: in.Links}
}
