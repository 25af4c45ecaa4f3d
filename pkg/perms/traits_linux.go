package perms

import (
	"context"
	"errors"
	"io/fs"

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

func ownACL(dir fd.Handle) (Mode, error) {
	value, err := dir.DefaultACL()
	return Mode(fd.ModeOfOwnACL(value)), err
}

// Entry describes the tree's own top, which may be a file, for [Target.Foresee].
// It leaves Name empty, and takes a trait that it may not read to be absent.
func (t *Tree) Entry(ctx context.Context) (Entry, error) {
	top := t.top.Until(ctx)
	st, err := top.Stat()
	if err != nil {
		return Entry{}, err
	}
	parts := []lookup{lookupXattrs, lookupExport}
	if st.Kind.IsDir() {
		parts = append(parts, lookupOwnACL, lookupMarker)
	}
	s := subject{inode: inodeOf(st.Inode)}
	for _, part := range parts {
		if err := s.lookUp(top, part, t.exports); err != nil && !errors.Is(err, fs.ErrPermission) {
			return Entry{}, err
		}
	}
	return Entry{Attrs: attrsOf(st.Attrs), Type: st.Kind, Links: st.Links, Traits: s.Traits}, nil
}
