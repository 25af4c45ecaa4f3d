package perms

import (
	"io/fs"
	"path"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// examine reads one entry of d, and counts it.
func (c *checker) examine(d *checkedDir, name fd.Name) error {
	var (
		finding *Finding
		kind    fs.FileMode
		err     error
	)
	inTop := d.seen == nil
	excluded := c.excluded.match(name.Name, inTop)
	if !excluded {
		kind, finding, err = c.read(d, name)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.found.Read++
	isData := !excluded && kind != fs.ModeSymlink && name.Name != lostAndFound
	switch {
	case finding != nil:
		c.found.Entries = append(c.found.Entries, *finding)
		if c.opts.OnFinding != nil {
			c.opts.OnFinding(*finding)
		}
	case inTop && isData && !isGone(err):
		c.found.OthersInTop++
	}
	if c.opts.OnRead != nil {
		c.opts.OnRead(c.found.Read)
	}
	if err == nil {
		return nil
	}
	return unexpectedAt(path.Join(d.path, name.Name), err)
}

func (c *checker) matters(in fd.Inode) bool {
	return in.Kind != fs.ModeSymlink && c.opts.Matters != nil && c.opts.Matters(in.Kind, in.Attrs)
}

// read returns an entry's type, and its finding if it is one. A directory joins the queue.
func (c *checker) read(d *checkedDir, name fd.Name) (fs.FileMode, *Finding, error) {
	stat := fd.Handle.StatCached
	if !name.IsDir {
		in, err := d.listing.Peek(name.Name)
		if err != nil {
			return in.Kind, nil, err
		}
		if !in.Kind.IsDir() && !c.matters(in) {
			return in.Kind, nil, nil
		}
		stat = fd.Handle.StatLastSeen
	}
	h, err := d.listing.Open(name.Name)
	if err != nil {
		return 0, nil, err
	}
	queued := false
	defer func() {
		if !queued {
			h.Close()
		}
	}()
	st, err := stat(h)
	if err != nil || st.Automount {
		return st.Kind, nil, err
	}

	s := subject{name: strings.Clone(name.Name), inode: inodeOf(st.Inode), limits: d.inside}
	at := path.Join(d.path, s.name)
	ownScope := s.kind.IsDir() && c.opts.Leave != nil && c.opts.Leave(at)
	var finding *Finding
	if c.matters(st.Inode) {
		if err := s.lookUpReadable(h, lookupXattrs|lookupExport|lookupMarker, c.exports); err != nil {
			return s.kind, nil, err
		}
		s.known = allLookups // OwnACL has no bearing on a finding's attributes.
		finding = c.findingOf(&s, at, d.seen, ownScope)
	}
	if s.kind.IsDir() && !ownScope && !c.isLeft(&s) {
		queued = c.enqueue(&checkedDir{path: at, number: st.Number, subject: s, seen: c.seenOf(&s, d.seen)}, h)
	}
	return s.kind, finding, nil
}

// isLeft reports whether what is known of s shows that a pass would not enter it.
func (c *checker) isLeft(s *subject) bool {
	d, needed := c.decide(s, c.target.ACL)
	return needed == noLookup && d.left && !c.entersAnyway(s, d.withheld)
}

// leftAlone limits all below a directory that a pass leaves, and only the check enters.
const leftAlone = keepGroup | keepOwner

// entersAnyway reports whether the check reads a directory that a pass leaves. It never reads a private one.
func (c *checker) entersAnyway(s *subject, why Cause) bool {
	holdsUsersMarker := s.PrivateMarker && s.UID != 0
	if why == CausePrivate || PrivateName(s.name) || holdsUsersMarker {
		return false
	}
	leftForGroup := why == CauseClosed || why == CauseOtherGroup || why == CauseInUse
	parentIsLeft := s.limits&leftAlone == leftAlone
	if !leftForGroup && !parentIsLeft {
		return false
	}
	return c.opts.Enters != nil && c.opts.Enters(s.Attrs)
}

func (c *checker) seenOf(s *subject, parent *seenEntry) *seenEntry {
	return &seenEntry{Entry: s.entry(), parent: parent, top: &c.top}
}

func (c *checker) findingOf(s *subject, at string, parent *seenEntry, ownScope bool) *Finding {
	f := &Finding{Path: at, Type: s.kind, Attrs: s.Attrs, Want: s.Attrs, ExtendedACL: s.ExtendedACL, Export: s.Export, seen: c.seenOf(s, parent)}
	switch d, _ := c.decide(s, c.target.ACL); {
	case ownScope:
		f.Left = CauseOwnScope
	case d.left, d.want == s.Attrs:
		f.Left = d.withheld
	default:
		f.Want = d.want
	}
	return f
}

// enqueue adds a directory to the queue, and reports whether it has kept the handle.
func (c *checker) enqueue(d *checkedDir, h fd.Handle) (kept bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(d.path) > maxCheckedPath {
		c.tooDeep = true
		return false
	}
	c.met = append(c.met, d)
	if c.waitingOpen == dirsPerRound {
		return false
	}
	c.waitingOpen++
	d.handle = h
	return true
}
