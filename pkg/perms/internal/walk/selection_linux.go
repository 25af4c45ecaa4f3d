package walk

import (
	"maps"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// Selection is the part of a directory that a walk visits: some names, each with the
// Selection below it. Nil is the whole directory. One with a Selection is neither listed nor swept.
type Selection map[string]Selection

// Add selects the entry at the end of a path of names, and all below it.
func (s Selection) Add(names []string) {
	last := len(names) - 1
	for _, name := range names[:last] {
		below, selected := s[name]
		switch {
		case !selected:
			below = Selection{}
			s[name] = below
		case below == nil:
			return
		}
		s = below
	}
	s[names[last]] = nil
}

// PassesThrough reports whether d's entry is visited only for the sake of what is selected below it.
func (d *Dir) PassesThrough(name string) bool { return d.selection[name] != nil }

// restrictTo gives d the names of s in place of a listing, unless s is nil.
func (d *Dir) restrictTo(s Selection) {
	if s == nil {
		return
	}
	d.selection, d.sweepsLeft, d.snapshot = s, 0, nil
	d.LastWasWrong.Store(d.round == First) // Nobody selects an entry that is known to be right.
	d.walker.add(d, fd.ChunkOf(slices.Sorted(maps.Keys(s)), d.PassesThrough))
	d.atEnd = true
}
