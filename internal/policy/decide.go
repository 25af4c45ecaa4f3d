package policy

import (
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

// RepairTarget is the Target for work that does not list the scope's other pods: repairs and
// checks. A hand-over must spare those pods, so only its passes ask for more than the rule gives.
func (d Decision) RepairTarget() perms.Target {
	target := d.Target
	target.Pinned = d.pin != nil
	return target
}

// Decide is the decision table: the first row that matches wins. With a nil top
// it goes only as far as the API can tell, and then answers Pending.
func Decide(r Request, top *Observation) Decision {
	d := decide(r, top)
	if !d.State.keepsPodOut() {
		return d
	}
	if !r.HasAccess(top.Top) {
		d.Verdict = d.offering(r.Remedies(r.DenialByTop(*top)))
	}
	if d.State != NeedsConsent {
		d.Verdict = r.naming(d.Verdict, top.Top)
	}
	return d
}

// TargetFor returns the Target of Decide, and tries no remedy.
func TargetFor(r Request, top *Observation) perms.Target { return decide(r, top).Target }

// decide is Decide without the remedies that must be tried, which are tried by calling it.
func decide(r Request, top *Observation) Decision {
	f := r.inForce()
	d := Decision{Leave: f.elsewhere, Maintain: isTrue(f.maintain), Annotated: Annotated{Rescan: f.rescan, Preview: f.preview}}
	if f.group != nil {
		d.Annotated.Group = f.group.String()
	}
	if f.acl != nil {
		d.Annotated.ACL = strconv.FormatBool(*f.acl)
	}
	if f.owner != nil {
		d.Annotated.Owner = f.owner.String()
	}

	if r.kubeletOverrules(f, top) {
		f.group = nil
	}
	g := r.goal(f, top)
	if f.handsOver() {
		g.SparedGroups = r.groupsOfBystanders(top, g.Group)
	}
	d.Target, d.pin = g.Target, f.pin()

	if d.Verdict = r.decideFromAPI(f, g); d.State == Pending && top != nil {
		d.Verdict = r.decideWithTop(f, g, top)
	}
	d.Override = f.override
	return d
}

func (r Request) decideFromAPI(f inForce, g goal) Verdict {
	takenOver := r.driverIn(r.Settings.TakeOverDrivers)
	switch {
	case isFalse(f.enabled):
		return because(Disabled, "the annotation "+AnnotationEnabled+" is false")
	case slices.Contains(r.Settings.IgnoreNamespaces, r.Pod.Namespace):
		return because(Disabled, "the namespace is listed in the agent's setting ignoreNamespaces")
	case r.driverIn(r.Settings.IgnoreDrivers):
		return because(Disabled, "the driver is listed in the agent's setting ignoreDrivers")
	case f.mode == config.ModeOptIn && !isTrue(f.enabled):
		return r.notOptedIn()
	case r.passesThrough(g.Excludes), r.inVirtualName():
		return because(Disabled, "part of the subPath is a name that the agent excludes (see the setting and the annotation exclude)")
	case f.invalid != nil:
		return *f.invalid
	case r.Pod.OnlyLooks:
		return because(ReadOnly, "the kubectl plugin's pod only looks at it")
	case r.Volume.ReadOnly: // Kubelet does not enforce it, but it is the admin's word.
		return because(ReadOnly, "the PersistentVolume is marked readOnly")
	case r.MountReadOnly, r.ReadOnly() && f.pin() == nil && !r.Pod.Helper:
		return because(ReadOnly, "the pod mounts the volume read-only")
	case r.Pod.FSGroup == nil && f.pin() == nil && f.owner == nil && !r.followsTop(f):
		return r.noGroup(f, g, nil)
	case r.habits().appliesGroup && !takenOver:
		return r.unlessTakenOver(LeftToDriver, "the driver applies the group itself")
	case r.driverForbidsGroup() && r.onVolume().owner == nil: // The policy says nothing of owners, and the admin does.
		return r.policyNone()
	case r.kubeletWalks() && (!r.Shared() || !r.KubeletDone):
		return r.leftToKubelet()
	case r.ForcesIdentity():
		return r.identityForced()
	case r.habits().forgetsTop && !takenOver && f.pin() == nil:
		return r.topForgotten(g)
	case !r.Shared():
		return r.unlessTakenOver(NotShared, "the PersistentVolume is not ReadWriteMany")
	case r.namesUnmappedID():
		return r.cannotStart(NoGroup)
	default:
		return because(Pending, "its top directory has not been checked yet")
	}
}

func (r Request) decideWithTop(f inForce, g goal, top *Observation) Verdict {
	finished, regroups := top.Finished(g.Target), top.GID != g.Group && !g.KeepTop
	// Only a pod's start hands a scope over, or opens what was closed after the last one.
	finishesForKubelet := r.kubeletWasRefused(top) && top.HasRootsGroup()
	mayTake := g.source == fromPin || (f.handsOver() || finishesForKubelet) && !r.Served
	mayReopen := !r.Served || g.Owner != nil || f.owner == nil && (g.source == fromPin || isTrue(f.maintain))
	loser := r.loserOfTop(top, g.Target)

	switch {
	case !top.IsDir:
		return because(Disabled, "the subPath is a single file")
	case g.source == noSource && r.lacksUser(f, g):
		return r.noSingleUser(f)
	case g.source == noSource && g.Owner == nil, !finished && !r.mayBegin(g):
		return r.noGroup(f, g, top)
	case finished && !r.Rescan:
		return upToDate(top.Top, g)
	case top.Export == perms.ExportSquashesAll:
		return sharesOneUser(top.Top)
	case !finished && top.HoldsData && r.NeedsNoPass():
		return r.rootNeedsNothing(top.Top, g.Group)
	case regroups && r.claimed(top) && !mayTake:
		return r.groupConflict(top.Top, g.Group)
	case g.Rule == perms.Safe && (top.ExtendedACL || r.private(top, g.Target) && !g.KeepGroup):
		return r.leftPrivate(top, g.Target)
	case g.closed && !g.KeepGroup:
		return closedHome(top.Top)
	case !regroups && top.Mode&groupBits != groupBits && !mayReopen:
		return closedAfterStart(top.Top)
	case regroups && g.source == fromPin && r.groupRival(top.Attrs) != nil:
		return r.pinnedTwice(top.Top, g.Group, r.groupRival(top.Attrs))
	case g.Owner.Takes(top.UID) && r.ownerRival(top.Attrs) != nil:
		return r.ownedTwice(top.Top, g.Owner.UID, r.ownerRival(top.Attrs))
	case regroups && !g.overrulesBystanders() && loser != nil:
		return r.inUse(top.Top, g.Group, *loser)
	case !f.consented && !r.needsNoConsent(top, g.Target):
		return r.needsConsent(top.Top, g.Target)
	case f.mode == config.ModeAudit:
		return r.wouldFix(f, top.Top, g.Target)
	case r.Pod.Helper && !finished: // It may have a preview, but no first pass.
		return r.awaitsPod(top.Top, g.Target)
	default:
		return r.fixing(top.Top, g.Target)
	}
}
