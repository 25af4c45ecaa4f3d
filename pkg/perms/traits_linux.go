package perms

import (
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// lookUp reads one part of s's traits through its handle.
func (s *subject) lookUp(h fd.Handle, part lookup, asked *exports) (err error) {
	s.known |= part
	switch part {
	case lookupXattrs:
		var found fd.Extras
		found, err = h.Extras()
		s.ExtendedACL, s.InheritableACL = found.ExtendedACL, found.InheritableACL
		s.Capabilities, s.DefaultACL = found.Capabilities, found.DefaultACL
	case lookupOwnACL:
		s.OwnACL, err = ownACL(h)
	case lookupMarker:
		var name string
		name, err = privateMarkerIn(h)
		s.PrivateMarker = name != ""
	case lookupExport:
		s.Export = asked.of(h, s.inode)
	}
	return err
}

// lookUpReadable reads those of the parts that s can have. One that may not be
// read, as in a closed directory under root squash, counts as absent.
func (s *subject) lookUpReadable(h fd.Handle, parts lookup, asked *exports) error {
	if !s.kind.IsDir() {
		parts &^= lookupOwnACL | lookupMarker
	}
	for _, part := range [...]lookup{lookupXattrs, lookupExport, lookupOwnACL, lookupMarker} {
		if parts&part == 0 {
			continue
		}
		if err := s.lookUp(h, part, asked); ignoreDenied(err) != nil {
			return err
		}
	}
	return nil
}

func (s *subject) entry() Entry {
	return Entry{Name: s.name, Attrs: s.Attrs, Type: s.kind, Links: s.links, Traits: s.Traits}
}

func ownACL(dir fd.Handle) (Mode, error) {
	value, err := dir.DefaultACL()
	return fd.ModeOfOwnACL(value), err
}

// Entry describes the tree's own top, which may be a file, for [Target.Predict].
// It leaves Name empty, and takes a trait that it may not read to be absent.
func (t *Tree) Entry(ctx context.Context) (Entry, error) {
	top := t.top.Until(ctx)
	st, err := top.Stat()
	if err != nil {
		return Entry{}, err
	}
	s := subject{inode: inodeOf(st.Inode)}
	if err := s.lookUpReadable(top, allLookups, t.exports); err != nil {
		return Entry{}, err
	}
	return s.entry(), nil
}
