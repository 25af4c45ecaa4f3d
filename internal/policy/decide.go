package policy

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Decision is a verdict, and what the scope should become if it has a group or an owner.
type Decision struct {
	Verdict
	Target perms.Target
	// Leave names the subPaths that a pass leaves, since they have annotations of their own.
	Leave Suffixes
	// Maintain says that maintain is on for the scope, whatever the verdict.
	Maintain bool
	// Override names the entry of the setting overrides that applied, such as "overrides[1]", if one did.
	Override  string
	Annotated Annotated

	pin *uint32
}

// Annotated holds the values that count for a scope. Group, Owner and ACL may also come from an override.
type Annotated struct{ Group, Owner, ACL, Rescan, Preview string }

// AnnotatedFor returns the values that count for another subPath of the same claim.
func (r Request) AnnotatedFor(subPath string) Annotated {
	r.SubPath = subPath
	return Decide(r, nil).Annotated
}

// Pin returns the group that the scope is pinned to, or nil.
func (d Decision) Pin() *uint32 { return d.pin }

// HandsOver reports whether the scope goes to the group of each pod that starts.
func (d Decision) HandsOver() bool { return d.Target.Pinned && d.pin == nil }

// RepairTarget is the Target for checks and repairs, which do not list the scope's other pods.
// A hand-over opens as much as a pin does, but must spare those pods, so here it counts as no pin.
func (d Decision) RepairTarget() perms.Target {
	target := d.Target
	target.Pinned = d.pin != nil
	return target
}

// Decide is the decision table: the first row that matches wins. With a nil top
// it goes only as far as the API can tell, and then answers Pending.
func Decide(r Request, top *Observation) Decision {
	d := decide(r, top)
	if !d.State.declinesPass() {
		return d
	}
	if !r.HasAccess(top.Top) {
		d.Verdict = d.withRemedies(r.Remedies(r.DenialByTop(*top)))
	}
	if d.State != NeedsConsent {
		d.Verdict = r.withServerCause(d.Verdict, top.Top)
	}
	return d
}

// TargetFor returns the Target of Decide, and tries no remedy.
func TargetFor(r Request, top *Observation) perms.Target { return decide(r, top).Target }

// decide is Decide without the search for remedies, which itself calls decide for each candidate.
func decide(r Request, top *Observation) Decision { return evaluate(r, top).decision() }

// evaluation is one run of the decision table: a request, its options, and the target that follows from them.
type evaluation struct {
	Request
	opts effectiveOptions
	// top is nil until the scope has been probed.
	top *Observation

	target perms.Target
	source groupSource
	// overruledGroup is a pin or a hand-over that was taken out of opts, since kubelet would undo it.
	overruledGroup *config.Group
	// closedByOwner says that the option owner is set, and that the top's user has closed the top to the group.
	closedByOwner bool
}

func evaluate(r Request, top *Observation) *evaluation {
	e := &evaluation{Request: r, opts: r.effective(), top: top}
	if e.kubeletOverrules() {
		e.overruledGroup, e.opts.group = e.opts.group, nil
	}
	e.setTarget()
	return e
}

func (e *evaluation) decision() Decision {
	verdict := e.decideFromAPI()
	if verdict.State == Pending && e.top != nil {
		verdict = e.decideWithTop()
	}
	return Decision{
		Verdict:   verdict,
		Target:    e.target,
		Leave:     e.opts.elsewhere,
		Maintain:  isTrue(e.opts.maintain),
		Override:  e.opts.override,
		Annotated: e.values(),
		pin:       e.opts.pin(),
	}
}

func (e *evaluation) values() Annotated {
	values := Annotated{Rescan: e.opts.rescan, Preview: e.opts.preview}
	if group := cmp.Or(e.opts.group, e.overruledGroup); group != nil {
		values.Group = group.String()
	}
	if e.opts.acl != nil {
		values.ACL = strconv.FormatBool(*e.opts.acl)
	}
	if e.opts.owner != nil {
		values.Owner = e.opts.owner.String()
	}
	return values
}

// decideFromAPI has the rows that need no look at the storage.
func (e *evaluation) decideFromAPI() Verdict {
	opts, pinned := e.opts, e.opts.pin() != nil
	namesNoID := e.Pod.FSGroup == nil && !pinned && opts.owner == nil

	switch {
	case isFalse(opts.enabled):
		return because(Disabled, "the annotation "+AnnotationEnabled+" is false")
	case slices.Contains(e.Settings.IgnoreNamespaces, e.Pod.Namespace):
		return because(Disabled, "the namespace is listed in the agent's setting ignoreNamespaces")
	case e.driverIn(e.Settings.IgnoreDrivers):
		return because(Disabled, "the driver is listed in the agent's setting ignoreDrivers")
	case opts.mode == config.ModeOptIn && !isTrue(opts.enabled):
		return e.notOptedIn()
	case e.passesThrough(e.target.Excludes), e.inVirtualName():
		return because(Disabled, "part of the subPath is a name that the agent excludes (see the setting and the annotation exclude)")
	case opts.invalid != nil:
		return *opts.invalid
	case e.Pod.OnlyLooks:
		return because(ReadOnly, "the kubectl plugin's pod only looks at it")
	case e.Volume.ReadOnly: // Kubelet does not enforce it, but it is what the admin has asked for.
		return because(ReadOnly, "the PersistentVolume is marked readOnly")
	case e.MountReadOnly, e.ReadOnly() && !pinned && !e.Pod.Helper:
		return because(ReadOnly, "the pod mounts the volume read-only")
	case namesNoID && !e.followsTop():
		return e.noGroup()
	case e.traits().appliesGroup && !e.isTakenOver():
		return e.unlessTakenOver(LeftToDriver, "the driver applies the group itself")
	case e.driverForbidsGroup() && e.onVolume().owner == nil: // fsGroupPolicy None does not forbid an owner that an admin has set.
		return e.policyNone()
	case e.kubeletWalks() && (!e.Shared() || !e.KubeletDone):
		return e.leftToKubelet()
	case e.forcesIdentity():
		return e.identityForced()
	case e.traits().forgetsTop && !e.isTakenOver() && !pinned:
		return e.topForgotten()
	case !e.Shared():
		return e.unlessTakenOver(NotShared, "the PersistentVolume is not ReadWriteMany")
	case e.namesUnmappedID():
		return e.cannotStart(NoGroup)
	default:
		return because(Pending, "its top directory has not been checked yet")
	}
}

// decideWithTop has the rows for a scope that the API leaves Pending, once its top has been probed.
func (e *evaluation) decideWithTop() Verdict {
	top, target := e.top, e.target
	finished := top.Finished(target)
	isPrivate := e.private(top, target) && !target.KeepGroup

	switch {
	case !top.IsDir:
		return because(Disabled, "the subPath is a single file")
	case e.source == noSource && e.lacksUser():
		return e.noSingleUser()
	case e.source == noSource && target.Owner == nil, !finished && !e.causesFirstPass():
		return e.noGroupForTop()
	case finished && !e.Rescan:
		return e.upToDate()
	case top.Export == perms.ExportSquashesAll:
		return sharesOneUser(top.Top)
	case !finished && top.HoldsData && e.NeedsNoPass():
		return e.rootNeedsNothing()
	case e.changesTopsGroup() && e.hasGroupAlready(top) && !e.mayTakeFromGroup():
		return e.groupConflict()
	case target.Rule == perms.Safe && (top.ExtendedACL || isPrivate):
		return e.leftPrivate()
	case e.closedByOwner && !target.KeepGroup:
		return e.closedHome()
	case !e.changesTopsGroup() && !top.Mode.Has(groupBits) && !e.mayReopen():
		return e.closedAfterStart()
	default:
		return e.decideOnPass()
	}
}

// decideOnPass has the last rows: the top needs a pass, and other users or the admin may still stand in its way.
func (e *evaluation) decideOnPass() Verdict {
	top, target := e.top, e.target
	mayLockOut := e.source == fromPin || target.Rule == perms.Kubelet

	// These three are nil unless the claim's other pods and PersistentVolumes have been looked up.
	otherPin := e.otherVolume(options.pin, top.GID)
	otherOwner := e.otherVolume(options.ownerID, top.UID)
	loser := e.loserOfTop(top, target)

	switch {
	case e.changesTopsGroup() && e.source == fromPin && otherPin != nil:
		return e.pinnedTwice(otherPin)
	case target.Owner.Takes(top.UID) && otherOwner != nil:
		return e.ownedTwice(otherOwner)
	case e.changesTopsGroup() && !mayLockOut && loser != nil:
		return e.inUse(*loser)
	case !e.opts.consented && !e.needsNoConsent():
		return e.needsConsent()
	case e.opts.mode == config.ModeAudit:
		return e.wouldFix()
	case e.Pod.Helper && !top.Finished(target): // The plugin's pod may have a preview, but no first pass.
		return e.awaitsPod()
	default:
		return e.fixing()
	}
}

func (e *evaluation) changesTopsGroup() bool { return e.top.GID != e.target.Group && !e.target.KeepTop }

// causesFirstPass reports whether the pod is a reason to change an unfinished scope. It is
// not if it only follows the group or the owner that the top has, as a reader under maintain does.
func (e *evaluation) causesFirstPass() bool {
	if e.source != noSource && e.source != fromTop {
		return true
	}
	owner := e.target.Owner
	return owner != nil && (owner.All || e.runsAsOwner())
}

// lacksUser reports whether the scope is to go to the pod's runAsUser, and the pod names no single one.
func (e *evaluation) lacksUser() bool {
	ownerIsUnresolved := e.opts.owner != nil && e.target.Owner == nil
	return ownerIsUnresolved && e.suppliesIDs() && e.runAsUser() == nil
}

// mayTakeFromGroup reports whether a pass may take the scope from the group that has it. A pin always may.
// A hand-over, or completing a walk that root squash has refused kubelet, may only as the pod starts.
// Two running pods would otherwise take the scope from each other for ever.
func (e *evaluation) mayTakeFromGroup() bool {
	if e.source == fromPin {
		return true
	}
	completesForKubelet := e.kubeletWasRefused() && e.top.HasRootsGroup()
	return !e.StartIsOver && (e.opts.handsOver() || completesForKubelet)
}

// mayReopen reports whether a pass may go ahead on a top that has the right group, but was closed to it, as by chmod 700.
// Once the pod has started, its program may have done that on purpose, so it takes an option that asks for a pass.
func (e *evaluation) mayReopen() bool {
	switch {
	case !e.StartIsOver, e.target.Owner != nil:
		return true
	case e.opts.owner != nil:
		return false
	default:
		return e.source == fromPin || isTrue(e.opts.maintain)
	}
}

// needsNoConsent reports whether a static volume is plainly new. Either it is Untouched, or it was at the
// pod's start, is still empty, and has since been given only the IDs that the agent would give it.
func (e *evaluation) needsNoConsent() bool {
	top, owner := e.top, e.target.Owner
	if e.Untouched(top) {
		return true
	}
	hasTargetOwner := top.IsRoots() || owner != nil && top.UID == owner.UID
	hasTargetIDs := hasTargetOwner && top.GID == e.target.Group
	return e.FoundUntouched && !top.HoldsData && hasTargetIDs
}
