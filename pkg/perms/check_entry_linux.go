package perms

import (
	"errors"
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
	switch {
	case finding != nil:
		c.found.Entries = append(c.found.Entries, *finding)
		if c.opts.OnFinding != nil {
			c.opts.OnFinding(*finding)
		}
	case inTop && !excluded && kind != fs.ModeSymlink && name.Name != lostAndFound && !isGone(err):
		c.found.OthersInTop++
	}
	if c.opts.OnRead != nil {
		c.opts.OnRead(c.found.Read)
	}
	if err == nil {
		return nil
	}
	return unlessInUse(path.Join(d.path, name.Name), err)
}

func (c *checker) matters(in fd.Inode) bool {
	return in.Kind != fs.ModeSymlink && c.opts.Matters != nil && c.opts.Matters(in.Kind, attrsOf(in.Attrs))
}

// read returns an entry's type, and its finding if it is one. A directory joins the queue.
func (c *checker) read(d *checkedDir, name fd.Name) (fs.FileMode, *Finding, error) {
	stat := fd.Handle.StatCached
	if !name.IsDir {
		in, err := d.listing.Peek(name.Name)
		if err != nil || !in.Kind.IsDir() && !c.matters(in) {
			return in.Kind, nil, err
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
		if err := s.lookUpAll(h, c.exports); err != nil {
			return s.kind, nil, err
		}
		finding = c.findingOf(&s, at, d.seen, ownScope)
	}
	if s.kind.IsDir() && !ownScope && !c.isLeft(&s) {
		queued = c.enqueue(&checkedDir{path: at, number: st.Number, subject: s, seen: c.seenOf(&s, d.seen)}, h)
	}
	return s.kind, finding, nil
}

// lookUpAll reads the traits that decide an entry's attributes under any target.
// One that may not be read, as in a closed directory under root squash, counts as absent.
func (s *subject) lookUpAll(h fd.Handle, asked *exports) error {
	parts := []lookup{lookupXattrs, lookupExport}
	if s.kind.IsDir() {
		parts = append(parts, lookupMarker)
	}
	for _, part := range parts {
		if err := s.lookUp(h, part, asked); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	s.known = allLookups
	return nil
}

// isLeft reports whether what is known of s shows that a pass would not enter it.
func (c *checker) isLeft(s *subject) bool {
	d, needed := c.decide(s, c.target.ACL)
	return needed == noLookup && d.left && !c.entersAnyway(s, d.withheld)
}

// leftAlone limits all below a directory that a pass leaves, and only the check enters.
const leftAlone = keepGroup | keepOwner

// entersAnyway is for a directory that a pass leaves.
func (c *checker) entersAnyway(s *subject, why Cause) bool {
	isPrivate := why == CausePrivate || PrivateName(s.name) || s.PrivateMarker && s.UID != 0
	mayBeUsed := why == CauseClosed || why == CauseOtherGroup || why == CauseInUse || s.limits&leftAlone == leftAlone
	return c.opts.Enters != nil && mayBeUsed && !isPrivate && c.opts.Enters(s.Attrs)
}

func (c *checker) seenOf(s *subject, parent *seenEntry) *seenEntry {
	return &seenEntry{Entry: Entry{Name: s.name, Attrs: s.Attrs, Type: s.kind, Links: s.links, Traits: s.Traits}, parent: parent, top: &c.top}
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
	if c.held == dirsPerRound {
		return false
	}
	c.held++
	d.handle = h
	return true
}
