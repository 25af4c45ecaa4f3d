package policy

import (
	"fmt"
	"slices"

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
	if v, decided := r.judgeTop(c, d); decided {
		return v, v.State != ""
	}
	if v, denied := r.judgeUnmapped(c); denied {
		return v, true
	}
	return r.judgeEntries(c, d)
}

// judgeTop compares the top's mode with the storage's own answer, for each container.
// If it has not decided, the entries below the top are still to be judged.
func (r Request) judgeTop(c Checked, d Decision) (v Verdict, decided bool) {
	top, needs := c.Top, r.needs()
	isPinned := d.State == UpToDate && d.pin != nil && !d.Target.KeepGroup
	for _, p := range r.processes() {
		seen := p
		seen.Identity = asServerSees(p.Identity, top.Top)
		// Where the container's user or groups are not known, the mode may neither allow nor deny.
		modeAllows := seen.Access(top.Attrs).Has(needs)
		modeDenies := modeIsConclusive(top.Attrs, top.ExtendedACL, top.Export) && !seen.maxAccess(top.Attrs).Has(needs)
		storageAllows, storageDenies := r.storageAnswer(c, p.Identity)
		isOutsidePin := isPinned && !p.InGroup(*d.pin)

		switch {
		case storageDenies && modeAllows && !top.ExtendedACL:
			return r.deniedByServer(p, c), true
		case storageAllows && modeDenies: // The server goes by another identity, so the modes below tell nothing either.
			return Verdict{}, true
		case isOutsidePin && !modeAllows && !storageAllows: // Someone has asked for the pin, so a likely denial is enough.
			return r.outsidePin(*d.pin).withRemedies(r.Remedies(r.DenialByTop(top))), true
		case modeDenies, storageDenies && p.groupsKnown:
			return r.deniedByTop(p, d, c), true
		}
	}
	return Verdict{}, false
}

// modeIsConclusive reports whether an entry's owner, group and mode are all that the storage goes by.
func modeIsConclusive(entry perms.Attrs, extendedACL bool, export perms.Export) bool {
	switch {
	case extendedACL, export == perms.ExportSquashesAll:
		return false
	case export == perms.ExportRootIsOwner, export == perms.ExportSquashesRoot: // There, 65534 really is nobody.
		return true
	default: // 65534 may stand for an ID that NFSv4 could not map.
		return !perms.Unmapped(entry.UID) && !perms.Unmapped(entry.GID)
	}
}

func (r Request) judgeEntries(c Checked, d Decision) (v Verdict, warns bool) {
	found := r.classify(c)
	denial := Denial{Top: c.Top, TopNeeds: r.needs()}
	switch {
	case len(found.roots) > 0:
		denial.Entries = found.roots
		v = Verdict{State: NoAccess, Cause: "the pod cannot read root's " + examples(found.roots), Key: "root's entries"}
		return v.withRemedies(append(r.Remedies(denial), r.exclusion(found.roots)...)), true

	case found.readsNothing(c.Findings):
		denial.Entries, denial.NothingElse = found.closedInTop[:1], true
		v = Verdict{State: NoAccess, Cause: "the pod can read nothing in it: not " + examples(found.closedInTop), Key: "all entries"}
		return v.withRemedies(r.Remedies(denial)), true

	case d.State == GroupConflict && !r.inGroup(c.Top.GID) && len(found.anotherGroups) > 0: // The top let the pod in, as one of mode 2777 does.
		denial.Entries = found.anotherGroups
		v = Verdict{State: GroupConflict, Cause: d.Cause + ", and the pod cannot " + found.describe(denial.Entries), Key: "another group's entries"}
		return v.withRemedies(r.Remedies(denial)), true

	case len(found.serious)+len(found.minor) > 0:
		denial.Entries = slices.Concat(found.serious, found.minor)
		v = Verdict{State: Drifted, Cause: "since the last pass, the pod cannot " + found.describe(denial.Entries), Key: "a pass cures"}
		return v.withRemedies(r.Remedies(denial)), len(found.serious) > 0

	case len(found.squashed) > 0:
		// A remedy must work for all of the entries, and act-as-owner works for users' but not for root's. So keep one kind.
		first := found.squashed[0]
		denial.Entries = slices.DeleteFunc(found.squashed, func(e Entry) bool { return (e.UID == 0) != (first.UID == 0) })
		cause, _ := diagnoseExport(first.Export, first.UID)
		v = Verdict{State: Drifted, Cause: "the pod cannot " + found.describe(denial.Entries) + ", since " + cause, Key: cause}
		return v.withRemedies(r.Remedies(denial)), false

	case len(found.pinOpens) > 0:
		denial.Entries = found.pinOpens
		remedies := r.Remedies(denial)
		if i := slices.IndexFunc(remedies, func(remedy Remedy) bool { return remedy.Kind == Pin }); i >= 0 {
			v = Verdict{State: Drifted, Cause: "the pod cannot " + found.describe(found.pinOpens) + ", which a pass leaves", Key: "a pin opens"}
			return v.withRemedies(slices.Concat(remedies[i:i+1], remedies[:i])), false
		}
	}
	return Verdict{}, false
}

func (r Request) verb() string {
	if r.ReadOnly() {
		return "read"
	}
	return "write to"
}

func (r Request) deniedByTop(p process, d Decision, c Checked) Verdict {
	if d.State.declinesPass() {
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
	return r.withServerCause(v.withRemedies(append(r.ownSubPath(c), r.Remedies(r.DenialByTop(c.Top))...)), c.Top.Top)
}
