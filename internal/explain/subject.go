package explain

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// The access bits of one class.
const read, write, search perms.Mode = 0o4, 0o2, 0o1

// Subject is a process, as the kernel's checks see it.
type Subject struct {
	perms.Identity
	// IgnoresModes says that it has CAP_DAC_OVERRIDE. Root without it is a user like any other.
	IgnoresModes bool
}

// AllGroups returns the primary and the supplementary groups, sorted and each once.
func (s Subject) AllGroups() []uint32 {
	return slices.Compact(slices.Sorted(slices.Values(append([]uint32{s.GID}, s.Groups...))))
}

func (s Subject) equal(other Subject) bool {
	return ptr.Equal(s.UID, other.UID) && s.IgnoresModes == other.IgnoresModes && slices.Equal(s.AllGroups(), other.AllGroups())
}

func (s Subject) isRoot() bool { return ptr.Equal(s.UID, new(uint32)) }

// mayBeRoot is true for an image whose user is not known, too.
func (s Subject) mayBeRoot() bool { return s.UID == nil || *s.UID == 0 }

func (s Subject) owns(a perms.Attrs) bool { return ptr.Equal(s.UID, &a.UID) }

// access differs from Identity.Access in that root gets nothing for being root, only for CAP_DAC_OVERRIDE.
func (s Subject) access(a perms.Attrs) perms.Mode {
	switch {
	case s.IgnoresModes:
		return read | write | search
	case s.owns(a):
		return a.Mode.OfOwner()
	}
	return perms.Identity{GID: s.GID, Groups: s.Groups}.Access(a)
}

// has reports whether an entry's mode gives the subject all of some bits.
func (s Subject) has(bits perms.Mode, a perms.Attrs) bool { return s.access(a).Has(bits) }

func (s Subject) user() string {
	if s.UID == nil {
		return "the image's user"
	}
	return fmt.Sprint("user ", *s.UID)
}

func (s Subject) String() string {
	described := fmt.Sprintf("%s, group %d", s.user(), s.GID)
	if others := slices.DeleteFunc(s.AllGroups(), func(group uint32) bool { return group == s.GID }); len(others) > 0 {
		described += ", supplementary groups " + strings.Trim(fmt.Sprint(others), "[]")
	}
	if s.isRoot() && !s.IgnoresModes {
		described += ", without CAP_DAC_OVERRIDE"
	}
	return described
}

// Access is what is to be done with a path. It is the value of a flag.
type Access string

// Usual is to read and, unless the mount is read-only, to write.
const (
	Usual Access = ""
	Read  Access = "read"
	Write Access = "write"
)

func (a *Access) String() string { return string(*a) }

// Type names the values.
func (*Access) Type() string { return "read|write" }

// Set reads a value, in any letter case.
func (a *Access) Set(value string) error {
	*a = Access(strings.ToLower(value))
	if *a != Read && *a != Write {
		return errors.New("must be read or write")
	}
	return nil
}

func (a Access) bits() perms.Mode {
	return map[Access]perms.Mode{Usual: read | write, Read: read, Write: write}[a]
}

// verbs spells bits for a sentence.
func verbs(bits perms.Mode) string {
	var all []string
	for i, bit := range []perms.Mode{read, write, search} {
		if bits&bit != 0 {
			all = append(all, []string{"read", "write to", "enter"}[i])
		}
	}
	if len(all) == 3 {
		return "read, write to or enter"
	}
	return strings.Join(all, " or ")
}
