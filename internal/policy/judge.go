package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Judge answers "can this pod use this scope?". The verdict has no State if it can, or if that is
// not certain. Where the decision's own Warning says why the top denies the pod, it returns that.
func Judge(r Request, c Checked) (v Verdict, warns bool) {
	r.Rescan = false
	d := decide(r, &c.Top)
	if !c.Top.IsDir || !r.MayBeDenied(d.State) {
		return Verdict{}, false
	}
	if r.RunsAsRoot() {
		return r.squashedRoot(c.Top)
	}
	isPinned := d.State == UpToDate && d.pin != nil && !d.Target.KeepGroup
	for _, p := range r.processes() {
		seen := p
		seen.Identity = asServerSees(p.Identity, c.Top.Top)
		modesAllow := r.needs()&^seen.Access(c.Top.Attrs) == 0
		answer, asked := c.TopAccess[r.keyOf(p.Identity)]
		storageDenies, storageAllows := asked && r.needs()&^answer != 0, asked && r.needs()&^answer == 0
		modesDeny := modesTell(c.Top.Attrs, c.Top.ExtendedACL, c.Top.Export) && r.needs()&^seen.maxAccess(c.Top.Attrs) != 0
		switch {
		case storageDenies && modesAllow && !c.Top.ExtendedACL:
			return r.deniedByServer(p, c), true
		case storageAllows && modesDeny: // The server goes by another identity, so the modes below tell nothing either.
			return Verdict{}, false
		case isPinned && !p.InGroup(*d.pin) && !modesAllow && !storageAllows: // Someone has asked for this, so it need not be certain.
			return r.outsidePin(*d.pin).offering(r.Remedies(r.DenialByTop(c.Top))), true
		case modesDeny, storageDenies && p.groupsKnown:
			return r.deniedByTop(p, d, c), true
		}
	}
	if unmapped, denied := r.judgeUnmapped(c); denied {
		return unmapped, true
	}
	return r.judgeEntries(c, d)
}

// modesTell reports whether an entry's attributes are all that the storage goes by.
func modesTell(entry perms.Attrs, extendedACL bool, export perms.Export) bool {
	idsAreReal := !perms.Unmapped(entry.UID) && !perms.Unmapped(entry.GID) || export == perms.ExportRootIsOwner || export == perms.ExportSquashesRoot
	return !extendedACL && idsAreReal && export != perms.ExportSquashesAll
}

func (r Request) judgeEntries(c Checked, d Decision) (v Verdict, warns bool) {
	found := r.sortFindings(c)
	denial := Denial{Top: c.Top, TopNeeds: r.needs()}
	switch {
	case len(found.roots) > 0:
		denial.Entries = found.roots
		v = Verdict{State: NoAccess, Cause: "the pod cannot read root's " + examples(found.roots), Key: "root's entries"}
		return v.offering(append(r.Remedies(denial), r.exclusion(found.roots)...)), true

	case found.readsNothing(c.Findings):
		denial.Entries, denial.NothingElse = found.closedInTop[:1], true
		v = Verdict{State: NoAccess, Cause: "the pod can read nothing in it: not " + examples(found.closedInTop), Key: "all entries"}
		return v.offering(r.Remedies(denial)), true

	case d.State == GroupConflict && !r.inGroup(c.Top.GID) && len(found.anotherGroups) > 0: // As below a top of 2777.
		denial.Entries = found.anotherGroups
		v = Verdict{State: GroupConflict, Cause: d.Cause + ", and the pod cannot " + found.describe(denial.Entries), Key: "another group's entries"}
		return v.offering(r.Remedies(denial)), true

	case len(found.grave)+len(found.mild) > 0:
		denial.Entries = slices.Concat(found.grave, found.mild)
		v = Verdict{State: Drifted, Cause: "since the last pass, the pod cannot " + found.describe(denial.Entries), Key: "a pass cures"}
		return v.offering(r.Remedies(denial)), len(found.grave) > 0

	case len(found.squashed) > 0:
		// One remedy is to cure all of these, and none for a user's entries cures root's.
		first := found.squashed[0]
		denial.Entries = slices.DeleteFunc(found.squashed, func(e Entry) bool { return (e.UID == 0) != (first.UID == 0) })
		cause, _ := diagnose(first.Export, first.UID)
		v = Verdict{State: Drifted, Cause: "the pod cannot " + found.describe(denial.Entries) + ", since " + cause, Key: cause}
		return v.offering(r.Remedies(denial)), false

	case len(found.pinOpens) > 0:
		denial.Entries = found.pinOpens
		remedies := r.Remedies(denial)
		if i := slices.IndexFunc(remedies, func(remedy Remedy) bool { return remedy.Kind == Pin }); i >= 0 {
			v = Verdict{State: Drifted, Cause: "the pod cannot " + found.describe(found.pinOpens) + ", which a pass leaves", Key: "a pin opens"}
			return v.offering(slices.Concat(remedies[i:i+1], remedies[:i])), false
		}
	}
	return Verdict{}, false
}

// sorted has the findings that are certain to deny the pod, by what follows from them.
type sorted struct {
	processes []process
	// A pass would cure grave and mild. A teammate's file that the pod can read is mild, since that is often meant so.
	grave, mild []Entry
	// roots and closedInTop cannot be read, and no pass would cure that.
	roots, closedInTop []Entry
	// A pin to the pod's group would open pinOpens, and anotherGroups too, but take the scope from the group that has it.
	pinOpens, anotherGroups []Entry
	// A pass would cure squashed, if the server let it.
	squashed []Entry
	// inTop counts the findings directly in the top, whether or not they deny the pod.
	inTop int
}

func (r Request) sortFindings(c Checked) sorted {
	s := sorted{processes: r.processes()}
	for i, p := range s.processes {
		s.processes[i].Identity = asServerSees(p.Identity, c.Top.Top)
	}
	target, passRuns := r.rescanTarget(c.Top)
	pinned, mayPin := r.harmlessPin(c.Top)
	writing := r.needs() & write
	usersClosed := map[string]bool{}

	for _, f := range c.Findings.Entries {
		inTop := !strings.Contains(f.Path, "/")
		if inTop {
			s.inTop++
		}
		if usersClosed[path.Dir(f.Path)] { // What a user keeps from the pod is that user's business, whoever owns it.
			usersClosed[f.Path] = true
			continue
		}
		needs, reading := toRead(f.Type)|writing, toRead(f.Type)
		lacks := needs & s.lacks(f.Attrs)
		ours := f.Left != perms.CauseOwnScope && f.Left != perms.CauseOtherMount
		if lacks == 0 || !ours || !modesTell(f.Attrs, f.ExtendedACL, f.Export) {
			continue
		}
		var cured perms.Mode
		if passRuns {
			cured = s.gains(f.Attrs, f.After(target)) & lacks
		}
		entry := Entry{Path: f.Path, Type: f.Type, Attrs: f.Attrs, Export: f.Export, After: f.After, Needs: reading}
		unreadable := lacks&^cured&reading != 0
		if unreadable && inTop {
			s.closedInTop = append(s.closedInTop, entry)
		}
		isRoots := f.UID == 0 || f.Export == perms.ExportRootIsOwner
		switch holdsData := f.Type.IsDir() || f.Type.IsRegular(); {
		case unreadable && isRoots && holdsData:
			s.roots = append(s.roots, entry)
		case cured != 0 && (isRoots || cured&reading != 0):
			s.grave = append(s.grave, entry.needing(cured))
		case cured != 0:
			s.mild = append(s.mild, entry.needing(cured))
		case f.Left == perms.CauseSquashed && passRuns:
			s.squashed = append(s.squashed, entry.needing(lacks))
		default:
			usersClosed[f.Path] = lacks&search != 0
			opened := s.gains(f.Attrs, f.After(pinned)) & lacks
			if opened != 0 && mayPin {
				s.pinOpens = append(s.pinOpens, entry.needing(opened))
			} else if opened != 0 {
				s.anotherGroups = append(s.anotherGroups, entry.needing(opened))
			}
		}
	}
	return s
}

// harmlessPin returns the target of a pin to one of the pod's groups, unless that would take the scope from another.
func (r Request) harmlessPin(top Observation) (perms.Target, bool) {
	target, _ := CheckTarget(r, top)
	group := r.groupToPin(top)
	if group == nil {
		return target, false
	}
	target.Group, target.Pinned = *group, true
	return target, *group == top.GID || !r.claimed(&top)
}

// lacks returns the bits that one of the containers is certain not to have.
func (s sorted) lacks(entry perms.Attrs) (bits perms.Mode) {
	for _, p := range s.processes {
		bits |= allAccess &^ p.maxAccess(entry)
	}
	return bits
}

// gains returns those of the bits that it lacks which all containers have after a change.
func (s sorted) gains(before, after perms.Attrs) perms.Mode {
	bits := s.lacks(before)
	for _, p := range s.processes {
		bits &= p.Access(after)
	}
	return bits
}

// readsNothing needs a check that has got past the top's own entries.
func (s sorted) readsNothing(all perms.Findings) bool {
	sawWholeTop := all.Complete || len(all.Entries) > s.inTop
	return sawWholeTop && all.OthersInTop == 0 && s.inTop > 0 && len(s.closedInTop) == s.inTop
}

func (s sorted) describe(entries []Entry) string {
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

func (p process) String() string {
	if p.UID == nil {
		return "the pod's user"
	}
	return fmt.Sprint("user ", *p.UID)
}

func (r Request) verb() string {
	if r.ReadOnly() {
		return "read"
	}
	return "write to"
}

func (r Request) deniedByTop(p process, d Decision, c Checked) Verdict {
	if d.State.keepsPodOut() {
		return Decide(r, &c.Top).Verdict
	}
	why := "the agent leaves it because " + d.Cause
	switch {
	case d.State == LeftToKubelet:
		why = "kubelet has not opened it, or it was closed since"
	case d.State != UpToDate:
	case d.Target.KeepGroup:
		why = fmt.Sprint("it belongs to user ", c.Top.UID)
	case r.kubeletWalks():
		why = fmt.Sprintf("kubelet has since given it to group %d, for another pod", c.Top.GID)
	default:
		why = fmt.Sprintf("it belongs to group %d, which the pod is not in", c.Top.GID)
	}
	v := Verdict{
		State: NoAccess,
		Cause: fmt.Sprintf("%s cannot %s %s (%s): %s", p, r.verb(), r.noun(), c.Top.Attrs, why),
		Key:   causeKey("top", p, c.Top.UID, c.Top.GID, why),
	}
	return r.naming(v.offering(append(r.ownSubPath(c), r.Remedies(r.DenialByTop(c.Top))...)), c.Top.Top)
}
