package policy

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// pinOpens is the price of a pin.
const pinOpens = "The group can then read all but private files, and other groups lose theirs."

func because(state State, cause string) Verdict { return Verdict{State: state, Cause: cause} }

// causeKey joins what tells one cause from another.
func causeKey(parts ...any) string { return strings.TrimSpace(fmt.Sprintln(parts...)) }

// noun is what a message calls the scope.
func (r Request) noun() string {
	if r.SubPath == "" {
		return "the volume"
	}
	return "the directory"
}

// Describe names whom a target gives a scope to, such as "user 999 and group 100".
func Describe(target perms.Target) string {
	switch {
	case target.Owner == nil:
		return fmt.Sprintf("group %d", target.Group)
	case target.KeepGroup:
		return fmt.Sprintf("user %d", target.Owner.UID)
	default:
		return fmt.Sprintf("user %d and group %d", target.Owner.UID, target.Group)
	}
}

// setting names a setting for admins with and without Helm.
func setting(key string) string {
	return fmt.Sprintf("the agent's setting %s (with Helm, the value config.%[1]s)", key)
}

func (r Request) notOptedIn() Verdict {
	return Verdict{
		State:  Disabled,
		Cause:  "the agent's mode is OptIn, and " + r.noun() + " has not opted in",
		Remedy: "To opt in, " + r.set(AnnotationEnabled, "true") + ".",
	}
}

func (r Request) noGroup(f inForce, g goal, top *Observation) Verdict {
	cause := "the pod has no fsGroup"
	switch {
	case r.kubeletWalks():
		return r.leftToKubelet()
	case r.Pod.Helper:
		cause = "the kubectl plugin's helper pod has no group of its own, and the top directory shows no completed pass; start a pod with an fsGroup first"
	case top != nil && r.driverForbidsGroup():
		return r.policyNone()
	case top != nil && !top.IsRoots() && f.owner != nil && g.Owner == nil:
		cause += fmt.Sprintf("; %s belongs to user %d, and owner: runAsUser takes only what root owns", r.noun(), top.UID)
	}
	return because(NoGroup, cause)
}

func (r Request) noSingleUser(f inForce) Verdict {
	asker := f.asker(AnnotationOwner, r.annotated().owner != nil)
	return Verdict{
		State:  InvalidAnnotation,
		Cause:  asker + " asks for runAsUser as the owner, but the containers that write to " + r.noun() + " do not all set the same runAsUser",
		Remedy: "Set one securityContext.runAsUser for them.",
		More:   "As an admin, name the owner by its user ID, in " + r.key(AnnotationOwner) + " on " + r.volumeObject().String() + ".",
	}
}

func (r Request) takeOver() string {
	return fmt.Sprintf("add %s to %s", r.Volume.Driver, setting("takeOverDrivers"))
}

func (r Request) unlessTakenOver(state State, cause string) Verdict {
	return Verdict{State: state, Cause: cause, Remedy: "To have the agent handle it, " + r.takeOver() + "."}
}

func (r Request) policyNone() Verdict {
	return r.unlessTakenOver(LeftToDriver, "the driver has fsGroupPolicy None")
}

func (r Request) leftToKubelet() Verdict {
	return because(LeftToKubelet, "kubelet applies the group, under fsGroupPolicy "+string(r.DriverPolicy))
}

func (r Request) identityForced() Verdict {
	verdict := because(LeftToDriver, "the volume's access point replaces every pod's identity with its own, so fsGroup has no effect")
	if r.Volume.Static {
		verdict.Remedy = "If this access point enforces no identity, " + r.takeOver() + "."
	}
	return verdict
}

func (r Request) topForgotten(g goal) Verdict {
	verdict := r.unlessTakenOver(LeftToDriver,
		"the storage forgets the group and mode of its root at each mount, so the agent cannot tell which group the volume belongs to")
	if g.source == fromPod {
		verdict.Remedy = fmt.Sprintf("To apply group %d anyway, at every mount, %s. Pods may need that group as their runAsGroup too. %s",
			g.Group, r.set(AnnotationGroup, fmt.Sprint(g.Group)), pinOpens)
	}
	return verdict
}

func upToDate(top perms.Top, g goal) Verdict {
	cause := "its top directory is " + top.String()
	if g.closed {
		cause += ", and stays as its owner has set it"
	}
	return because(UpToDate, cause)
}

func (r Request) rootNeedsNothing(top perms.Top, group uint32) Verdict {
	if verdict, warns := r.squashedRoot(Observation{Top: top}); verdict.State != "" && !warns {
		return verdict
	}
	return Verdict{
		State:  RunsAsRoot,
		Cause:  fmt.Sprintf("the pod writes to %s (%s) only as root, which needs no group, so nothing was changed", r.noun(), top.Attrs),
		Remedy: fmt.Sprintf("If its program drops to another user, pin the group: `%s`. %s", r.command(pinTo(group)), pinOpens),
		Key:    causeKey("root", group),
	}
}

func (r Request) groupConflict(top perms.Top, group uint32) Verdict {
	cause := fmt.Sprintf("%s already belongs to group %d (%s), so its group was not changed to %d", r.noun(), top.GID, top.Attrs, group)
	if r.inGroup(top.GID) && r.HasAccess(top) {
		cause += fmt.Sprintf("; the pod can write to it through group %d", top.GID)
	}
	return Verdict{State: GroupConflict, Cause: cause, Key: causeKey("claimed", top.GID, group)}
}

func (r Request) inUse(top perms.Top, group uint32, loser cluster.Mounter) Verdict {
	pod := r.Claim.Namespace + "/" + loser.Pods[0].Name
	if r.writesWithoutMapping(loser, group) {
		return Verdict{
			State: GroupConflict,
			Cause: fmt.Sprintf("pod %s writes to %s with hostUsers: false, and could not if it had group %d, which a user namespace does not map by default",
				pod, r.noun(), group),
			Remedy: "Stop that pod, or recreate it without hostUsers: false. The agent then continues by itself.",
			Key:    causeKey("in use", pod, top.GID, group),
		}
	}
	return Verdict{
		State:  GroupConflict,
		Cause:  fmt.Sprintf("pod %s uses %s through group %d (%s), so it gets group %d only once that pod has ended", pod, r.noun(), top.GID, top.Attrs, group),
		Remedy: fmt.Sprintf("Stop that pod, or recreate it with %d in its supplementalGroups. The agent then continues by itself.", group),
		Key:    causeKey("in use", pod, top.GID, group),
	}
}

func (r Request) pinnedTwice(top perms.Top, group uint32, rival *Request) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to groups %d and %d, so it stays %s",
			r.Volume.Name, rival.Volume.Name, group, top.GID, top.Attrs),
		Remedy: fmt.Sprintf("Give both the same group: to keep group %d, %s.", top.GID, r.set(AnnotationGroup, fmt.Sprint(top.GID))),
		Key:    causeKey("two pins", rival.Volume.Name, top.GID, group),
	}
}

func (r Request) ownedTwice(top perms.Top, owner uint32, rival *Request) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to owners %d and %d, so it stays %s",
			r.Volume.Name, rival.Volume.Name, owner, top.UID, top.Attrs),
		Remedy: fmt.Sprintf("Give both the same owner: to keep user %d, %s.", top.UID, r.set(AnnotationOwner, fmt.Sprint(top.UID))),
		Key:    causeKey("two owners", rival.Volume.Name, top.UID, owner),
	}
}

// Overruled is the Warning for a bystander that a pass has taken access from, as it was asked to.
func (r Request) Overruled(target perms.Target) Verdict {
	asker := "the setting or annotation rule: Kubelet"
	remedy := fmt.Sprintf("To regain access, add %d to the pod's securityContext.supplementalGroups, and recreate the pod. This gives it write access too.", target.Group)
	switch f := r.inForce(); {
	case takesEveryUsers(target):
		asker, remedy = f.asker(AnnotationOwner, r.annotated().owner != nil), fmt.Sprintf("To regain access, run the pod as user %d.", target.Owner.UID)
	case f.pin() != nil:
		asker = f.asker(AnnotationGroup, r.annotated().group != nil)
	}
	return Verdict{
		State:  GroupConflict,
		Cause:  fmt.Sprintf("%s was given to %s, as %s asks, and this pod's user and groups have lost access to some or all of it", r.noun(), Describe(target), asker),
		Remedy: remedy,
	}
}

func (r Request) outsidePin(group uint32) Verdict {
	asker := r.inForce().asker(AnnotationGroup, r.annotated().group != nil)
	return because(GroupConflict, fmt.Sprintf("%s sets its group to %d, which the pod is not in", asker, group))
}

// asker names the source of a choice.
func (f inForce) asker(annotation string, annotated bool) string {
	if annotated {
		return "the annotation " + annotation
	}
	return "the agent's setting " + f.override
}

func (r Request) leftPrivate(top *Observation, target perms.Target) Verdict {
	pinned := target
	pinned.Pinned = true
	var cause string
	switch {
	case top.ExtendedACL:
		cause = "has an extended ACL, which chmod would change"
	case r.passesThrough(perms.PrivateName):
		cause = "is private: it is .ssh or .gnupg, or lies below one"
	case top.PrivateMarker != "":
		cause = "is private: it contains " + top.PrivateMarker
	case top.closedToAll():
		cause = "is private: only its owner has access"
	case !r.private(top, pinned):
		cause = fmt.Sprintf("is private: its owner has not opened it to group %d", target.Group)
	default:
		cause = "is private: it is named .ssh or .gnupg"
	}
	return Verdict{State: Private, Cause: fmt.Sprintf("its top directory (%s) %s", top.Attrs, cause), Key: causeKey(cause, top.UID)}
}

func closedHome(top perms.Top) Verdict {
	return Verdict{
		State: Private,
		Cause: fmt.Sprintf("its top directory (%s) belongs to user %d, who has closed it to the group", top.Attrs, top.UID),
		Key:   causeKey("closed by", top.UID),
	}
}

func closedAfterStart(top perms.Top) Verdict {
	return Verdict{
		State: Private,
		Cause: fmt.Sprintf("its top directory was closed to the group (it is now %s) after this pod had started", top.Attrs),
		Key:   causeKey("closed after the start"),
	}
}

func (r Request) needsConsent(top perms.Top, target perms.Target) Verdict {
	return Verdict{
		State:  NeedsConsent,
		Cause:  fmt.Sprintf("it is %s (%s), so the agent needs an admin's consent to give it to %s", r.StaticKind(), top.Attrs, Describe(target)),
		Remedy: r.remedyOf(unchanged(), trial{consents: true}).String(),
		Key:    causeKey("static", Describe(target)),
	}
}

func (r Request) wouldFix(f inForce, top perms.Top, target perms.Target) Verdict {
	contents := "is empty"
	if top.HoldsData {
		contents = "holds data"
	}
	return Verdict{
		State:  WouldFix,
		Cause:  fmt.Sprintf("%s (%s) %s, and would be given to %s, but the agent is in Audit mode", r.noun(), top.Attrs, contents, Describe(target)),
		Remedy: "To let that happen, " + r.leaveAudit(f) + ".",
		Key:    causeKey("audit", Describe(target)),
	}
}

func (r Request) leaveAudit(f inForce) string {
	key := "mode"
	if r.Settings.Mode != config.ModeAudit {
		key = f.override + ".mode"
	}
	return "change " + setting(key) + " to Fix"
}

func (r Request) awaitsPod(top perms.Top, target perms.Target) Verdict {
	return because(WouldFix, fmt.Sprintf("%s (%s) will be given to %s once a pod other than the kubectl plugin's mounts it", r.noun(), top.Attrs, Describe(target)))
}

func (r Request) fixing(top perms.Top, target perms.Target) Verdict {
	return because(Fixing, fmt.Sprintf("%s (%s) is being given to %s", r.noun(), top.Attrs, Describe(target)))
}

func (r Request) withoutACLs() Verdict {
	return Verdict{
		State: Partial,
		Cause: "the storage has no POSIX ACLs, so " + AnnotationACL + " has no effect, and the umask may keep the group from writing to new files",
		Remedy: fmt.Sprintf("To have the agent correct new files instead, run `%s`.",
			r.command(annotation{AnnotationMaintain, "true"}, annotation{AnnotationACL, "false"})),
		More: "Run the pods under umask 002.\nOn NFS 4.2, give the directories an inheritable GROUP@ entry that allows writing, with nfs4_setfacl.",
	}
}
