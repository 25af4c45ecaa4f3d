package policy

import (
	"fmt"
	"path"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// deniedEntries has a check's findings that are certain to deny the pod, by what can be done about them.
type deniedEntries struct {
	processes []process

	// A pass would correct serious and minor. An entry is minor if it is another user's and the pod
	// can read it, as with a teammate's 0644 file, since that is often meant so.
	serious, minor []Entry
	// squashed are those that a pass would correct, if the server let it.
	squashed []Entry
	// roots are root's files and directories that the pod cannot read, even after a pass.
	roots []Entry
	// closedInTop are anyone's entries directly in the top that it cannot read, even after a pass.
	closedInTop []Entry
	// A pin to the pod's group would open pinOpens. It would open anotherGroups too, but take the scope from the group that has it.
	pinOpens, anotherGroups []Entry
	// inTop counts the findings directly in the top, whether or not they deny the pod.
	inTop int
}

func (r Request) classify(c Checked) deniedEntries {
	s := deniedEntries{processes: seenByServer(r.processes(), c.Top.Top)}
	target, passRuns := r.rescanTarget(c.Top)
	pinned, mayPin := r.harmlessPin(c.Top)
	writing := r.needs() & write
	// closedByUser has the directories that a user keeps the pod out of. What lies below one is not reported, whoever owns it.
	closedByUser := map[string]bool{}

	for _, f := range c.Findings.Entries {
		inTop := !strings.Contains(f.Path, "/")
		if inTop {
			s.inTop++
		}
		if closedByUser[path.Dir(f.Path)] {
			closedByUser[f.Path] = true
			continue
		}
		reading := toRead(f.Type)
		lacks := (reading | writing) & s.lacks(f.Attrs)
		if lacks == 0 || !isInScope(f) || !modeIsConclusive(f.Attrs, f.ExtendedACL, f.Export) {
			continue
		}
		var byPass perms.Mode
		if passRuns {
			byPass = s.gains(f.Attrs, f.After(target)) & lacks
		}
		entry := entryOf(f)
		staysUnreadable := lacks&^byPass&reading != 0
		if staysUnreadable && inTop {
			s.closedInTop = append(s.closedInTop, entry)
		}
		isRoots := f.UID == 0 || f.Export == perms.ExportRootIsOwner
		holdsData := f.Type.IsDir() || f.Type.IsRegular()
		switch {
		case staysUnreadable && isRoots && holdsData:
			s.roots = append(s.roots, entry)
		case byPass != 0 && (isRoots || byPass&reading != 0):
			s.serious = append(s.serious, entry.needing(byPass))
		case byPass != 0:
			s.minor = append(s.minor, entry.needing(byPass))
		case f.Left == perms.CauseSquashed && passRuns:
			s.squashed = append(s.squashed, entry.needing(lacks))
		default:
			closedByUser[f.Path] = lacks&search != 0
			byPin := s.gains(f.Attrs, f.After(pinned)) & lacks
			if byPin != 0 && mayPin {
				s.pinOpens = append(s.pinOpens, entry.needing(byPin))
			} else if byPin != 0 {
				s.anotherGroups = append(s.anotherGroups, entry.needing(byPin))
			}
		}
	}
	return s
}

// isInScope is false for a subPath with annotations of its own, and for another mount.
func isInScope(f perms.Finding) bool {
	return f.Left != perms.CauseOwnScope && f.Left != perms.CauseOtherMount
}

// entryOf returns a finding as an Entry that the pod must be able to read.
func entryOf(f perms.Finding) Entry {
	return Entry{Path: f.Path, Type: f.Type, Attrs: f.Attrs, Export: f.Export, After: f.After, Needs: toRead(f.Type)}
}

// harmlessPin returns the target of a pin to one of the pod's groups. It returns false
// if the pod has none, or if the pin would take the scope from another group.
func (r Request) harmlessPin(top Observation) (perms.Target, bool) {
	target, _ := CheckTarget(r, top)
	group := r.groupToPin(top)
	if group == nil {
		return target, false
	}
	target.Group, target.Pinned = *group, true
	return target, *group == top.GID || !r.hasGroupAlready(&top)
}

// lacks returns the bits that one of the containers is certain not to have.
func (s deniedEntries) lacks(entry perms.Attrs) (bits perms.Mode) {
	for _, p := range s.processes {
		bits |= allAccess &^ p.maxAccess(entry)
	}
	return bits
}

// gains returns the bits that a container lacks before a change, and that all have after it.
func (s deniedEntries) gains(before, after perms.Attrs) perms.Mode {
	bits := s.lacks(before)
	for _, p := range s.processes {
		bits &= p.Access(after)
	}
	return bits
}

// readsNothing reports whether the top has entries, and the pod can read none of them.
// The check must have completed, or at least have got past the top's own entries.
func (s deniedEntries) readsNothing(all perms.Findings) bool {
	sawWholeTop := all.Complete || len(all.Entries) > s.inTop
	allAreClosed := all.OthersInTop == 0 && len(s.closedInTop) == s.inTop
	return sawWholeTop && s.inTop > 0 && allAreClosed
}

func (s deniedEntries) describe(entries []Entry) string {
	if first := entries[0]; s.lacks(first.Attrs)&toRead(first.Type) != 0 {
		return "read " + examples(entries)
	}
	return "write to " + examples(entries)
}

// examples names the first entry, and counts the rest.
func examples(entries []Entry) string {
	const maxName = 60
	named := fmt.Sprintf("%s (%s)", text.Quote(text.Shorten(entries[0].Path, maxName)), entries[0].Attrs)
	if len(entries) > 1 {
		named += fmt.Sprintf(" and %d more", len(entries)-1)
	}
	return named
}
