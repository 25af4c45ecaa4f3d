package perms

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Rule says which entries a pass changes, and how.
type Rule uint8

const (
	// Safe gives the group write access to what it can read already, and never read
	// access. It leaves alone whatever a change would harm. See [Cause].
	Safe Rule = iota
	// Kubelet does what kubelet does for an fsGroup: it adds 0660 to every
	// file and 02770 to every directory.
	Kubelet
)

func (r Rule) String() string {
	switch r {
	case Safe:
		return "Safe"
	case Kubelet:
		return "Kubelet"
	}
	return fmt.Sprintf("Rule(%d)", uint8(r))
}

// MarshalText returns the rule's name.
func (r Rule) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a rule's name, in any letter case.
func (r *Rule) UnmarshalText(name []byte) error {
	for _, rule := range []Rule{Safe, Kubelet} {
		if strings.EqualFold(string(name), rule.String()) {
			*r = rule
			return nil
		}
	}
	return fmt.Errorf("unknown rule %s: want Safe or Kubelet", text.Quote(string(name)))
}

// Target is what a tree should become.
type Target struct {
	Group uint32
	// KeepGroup says that there is only an Owner to give. Every entry keeps its
	// group and mode, and Group and ACL are ignored.
	KeepGroup bool
	// Owner, if set, is the user to give entries to.
	Owner *Owner
	Rule  Rule
	// Pinned asks Safe for more: it takes the entries of [CauseClosed] and
	// [CauseOtherGroup] too, and opens a top that root has closed.
	Pinned bool
	// SparedGroups lose nothing below the top, even if Pinned is set. See [CauseInUse].
	SparedGroups []uint32
	// MemberGroups are the primary groups of users who are in Group. Safe judges an
	// entry of one of them as if it had Group: 0640 1000:33 is then one that Group can read.
	MemberGroups []uint32
	// ActAsOwner makes each call as the owner of its entry, which a server that squashes root lets change it. Root's
	// entries, and every change of an owner, are left to the process's own identity. It takes CAP_SETUID and CAP_SETGID.
	ActAsOwner bool
	// KeepTop is for a top that the group can use, and that the server lets no client change, such as
	// 0777 0:0 under root squash. It counts as finished. See [Result.TopRefused].
	KeepTop bool
	// AfterKubelet says that kubelet has walked the tree under root squash. It has made 0644 65534:65534
	// into 0664, which Safe would leave as root's, and then takes as a user's.
	AfterKubelet bool
	// ACL gives directories a default POSIX ACL that lets the group write to
	// new files, whatever their creator's umask.
	ACL bool
	// RemoveACL takes that ACL off every directory; Safe always takes it off private
	// ones. A default ACL that is not exactly one that a pass sets is left.
	RemoveACL bool
	// SubPath says that the tree is part of a volume, so that a file with
	// several links may have a name outside it.
	SubPath bool
	// Exclude is the whole list of names, or globs as in [path.Match], that are
	// left and not entered at any depth. See [DefaultExclude].
	Exclude []string
	// ExcludeAtTop holds exact names that are left only directly in the top, such
	// as the control files that a file system shows at the root of its mount.
	ExcludeAtTop []string
	// ExcludeData is as Exclude, for entries that are still the volume's data: a top that holds one is not empty.
	ExcludeData []string

	// topExport is set during a pass, to Top.Export.
	topExport Export
}

// lostAndFound is the directory that mkfs makes in a new file system, as 0700 0:0.
const lostAndFound = "lost+found"

// DefaultExclude returns the names that storage systems keep for themselves.
func DefaultExclude() []string {
	return []string{".snapshot", ".snapshots", ".snap", ".zfs", lostAndFound}
}

// Validate reports what makes t unusable, if anything does.
func (t Target) Validate() error {
	if t.Group == math.MaxUint32 {
		return fmt.Errorf("%d is not a group: chown takes it to mean no change", t.Group)
	}
	if t.Rule > Kubelet {
		return fmt.Errorf("unknown %s", t.Rule)
	}
	if t.ACL && t.RemoveACL {
		return errors.New("a default ACL cannot be both added and removed")
	}
	if err := t.validateOwner(); err != nil {
		return err
	}
	for _, pattern := range slices.Concat(t.Exclude, t.ExcludeData) {
		if pattern == "" || strings.Contains(pattern, "/") {
			return fmt.Errorf("exclude %s: want a name or a glob for names, not a path", text.Quote(pattern))
		}
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("exclude %s: %w", text.Quote(pattern), err)
		}
	}
	for _, name := range t.ExcludeAtTop {
		if name == "" || strings.Contains(name, "/") {
			return fmt.Errorf("exclude %s at the top: want a name, not a path", text.Quote(name))
		}
	}
	return nil
}

// exclusions is a list of names and globs, sorted so that plain names cost no glob match.
type exclusions struct{ names, globs, atTop []string }

func newExclusions(patterns, atTop []string) exclusions {
	e := exclusions{names: patterns, atTop: atTop}
	for _, pattern := range patterns {
		if strings.ContainsAny(pattern, `*?[\`) {
			e.globs = append(e.globs, pattern)
		}
	}
	return e
}

// exclusions returns all names that a pass leaves.
func (t Target) exclusions() exclusions {
	return newExclusions(slices.Concat(t.Exclude, t.ExcludeData), t.ExcludeAtTop)
}

// notData returns the names that a top may hold and still be empty.
func (t Target) notData() exclusions { return newExclusions(t.Exclude, t.ExcludeAtTop) }

func (e exclusions) match(name string, inTop bool) bool {
	if slices.Contains(e.names, name) || (inTop && slices.Contains(e.atTop, name)) {
		return true
	}
	for _, glob := range e.globs {
		if matched, _ := path.Match(glob, name); matched { // Validate reports a bad glob.
			return true
		}
	}
	return false
}

// Excludes reports whether name is one that t leaves at any depth.
func (t Target) Excludes(name string) bool { return t.exclusions().match(name, false) }
