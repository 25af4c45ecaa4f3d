package policy

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// pinEffect tells what else a pin does, wherever one is offered.
const pinEffect = "The group can then read all but private files, and other groups lose theirs."

func because(state State, cause string) Verdict { return Verdict{State: state, Cause: cause} }

// causeKey joins the parts of a Verdict's Key.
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

func (e *evaluation) notOptedIn() Verdict {
	return Verdict{
		State:  Disabled,
		Cause:  "the agent's mode is OptIn, and " + e.noun() + " has not opted in",
		Remedy: "To opt in, " + e.set(AnnotationEnabled, "true") + ".",
	}
}

func (e *evaluation) noGroup() Verdict {
	switch {
	case e.kubeletWalks():
		return e.leftToKubelet()
	case e.Pod.Helper:
		return because(NoGroup, "the kubectl plugin's helper pod has no group of its own, and the top directory shows no completed pass; "+
			"start a pod with an fsGroup first")
	default:
		return because(NoGroup, "the pod has no fsGroup")
	}
}

// noGroupForTop is noGroup for a pod that has an option to go by, such as owner, which comes to nothing on this top.
func (e *evaluation) noGroupForTop() Verdict {
	verdict := e.noGroup()
	ownerIsUnresolved := e.opts.owner != nil && e.target.Owner == nil
	switch {
	case e.kubeletWalks(), e.Pod.Helper:
	case e.driverForbidsGroup():
		return e.policyNone()
	case ownerIsUnresolved && !e.top.IsRoots():
		verdict.Cause += fmt.Sprintf("; %s belongs to user %d, and owner: runAsUser takes only what root owns", e.noun(), e.top.UID)
	}
	return verdict
}

func (e *evaluation) noSingleUser() Verdict {
	return Verdict{
		State:  InvalidAnnotation,
		Cause:  e.opts.sourceOf(AnnotationOwner) + " asks for runAsUser as the owner, but the containers that write to " + e.noun() + " do not all set the same runAsUser",
		Remedy: "Set one securityContext.runAsUser for them.",
		More:   "As an admin, name the owner by its user ID, in " + e.key(AnnotationOwner) + " on " + e.volumeObject().String() + ".",
	}
}

func (r Request) takeOver() string {
	return fmt.Sprintf("add %s to %s", r.Volume.Driver, setting("takeOverDrivers"))
}

func (e *evaluation) unlessTakenOver(state State, cause string) Verdict {
	return Verdict{State: state, Cause: cause, Remedy: "To have the agent handle it, " + e.takeOver() + "."}
}

func (e *evaluation) policyNone() Verdict {
	return e.unlessTakenOver(LeftToDriver, "the driver has fsGroupPolicy None")
}

func (e *evaluation) leftToKubelet() Verdict {
	return because(LeftToKubelet, "kubelet applies the group, under fsGroupPolicy "+string(e.DriverPolicy))
}

func (e *evaluation) identityForced() Verdict {
	verdict := because(LeftToDriver, "the volume's access point replaces every pod's identity with its own, so fsGroup has no effect")
	if e.Volume.Static {
		verdict.Remedy = "If this access point enforces no identity, " + e.takeOver() + "."
	}
	return verdict
}

func (e *evaluation) topForgotten() Verdict {
	verdict := e.unlessTakenOver(LeftToDriver,
		"the storage forgets the group and mode of its root at each mount, so the agent cannot tell which group the volume belongs to")
	if e.source == fromPod {
		verdict.Remedy = fmt.Sprintf("To apply group %d anyway, at every mount, %s. Pods may need that group as their runAsGroup too. %s",
			e.target.Group, e.set(AnnotationGroup, fmt.Sprint(e.target.Group)), pinEffect)
	}
	return verdict
}

func (e *evaluation) upToDate() Verdict {
	cause := "its top directory is " + e.top.String()
	if e.closedByOwner {
		cause += ", and stays as its owner has set it"
	}
	return because(UpToDate, cause)
}

func (e *evaluation) rootNeedsNothing() Verdict {
	if verdict, warns := e.squashedRoot(*e.top); verdict.State != "" && !warns {
		return verdict
	}
	return Verdict{
		State:  RunsAsRoot,
		Cause:  fmt.Sprintf("the pod writes to %s (%s) only as root, which needs no group, so nothing was changed", e.noun(), e.top.Attrs),
		Remedy: fmt.Sprintf("If its program drops to another user, pin the group: `%s`. %s", e.command(pinTo(e.target.Group)), pinEffect),
		Key:    causeKey("root", e.target.Group),
	}
}

func (e *evaluation) groupConflict() Verdict {
	cause := fmt.Sprintf("%s already belongs to group %d (%s), so its group was not changed to %d", e.noun(), e.top.GID, e.top.Attrs, e.target.Group)
	if e.inGroup(e.top.GID) && e.HasAccess(e.top.Top) {
		cause += fmt.Sprintf("; the pod can write to it through group %d", e.top.GID)
	}
	return Verdict{State: GroupConflict, Cause: cause, Key: causeKey("claimed", e.top.GID, e.target.Group)}
}

func (e *evaluation) inUse(loser cluster.Consumer) Verdict {
	pod := e.Claim.Namespace + "/" + loser.Pods[0].Name
	if e.writesWithoutMapping(loser, e.target.Group) {
		return Verdict{
			State: GroupConflict,
			Cause: fmt.Sprintf("pod %s writes to %s with hostUsers: false, and could not if it had group %d, which a user namespace does not map by default",
				pod, e.noun(), e.target.Group),
			Remedy: "Stop that pod, or recreate it without hostUsers: false. The agent then continues by itself.",
			Key:    causeKey("in use", pod, e.top.GID, e.target.Group),
		}
	}
	return Verdict{
		State:  GroupConflict,
		Cause:  fmt.Sprintf("pod %s uses %s through group %d (%s), so it gets group %d only once that pod has ended", pod, e.noun(), e.top.GID, e.top.Attrs, e.target.Group),
		Remedy: fmt.Sprintf("Stop that pod, or recreate it with %d in its supplementalGroups. The agent then continues by itself.", e.target.Group),
		Key:    causeKey("in use", pod, e.top.GID, e.target.Group),
	}
}

func (e *evaluation) pinnedTwice(other *cluster.Volume) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to groups %d and %d, so it stays %s",
			e.Volume.Name, other.Name, e.target.Group, e.top.GID, e.top.Attrs),
		Remedy: fmt.Sprintf("Give both the same group: to keep group %d, %s.", e.top.GID, e.set(AnnotationGroup, fmt.Sprint(e.top.GID))),
		Key:    causeKey("two pins", other.Name, e.top.GID, e.target.Group),
	}
}

func (e *evaluation) ownedTwice(other *cluster.Volume) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to owners %d and %d, so it stays %s",
			e.Volume.Name, other.Name, e.target.Owner.UID, e.top.UID, e.top.Attrs),
		Remedy: fmt.Sprintf("Give both the same owner: to keep user %d, %s.", e.top.UID, e.set(AnnotationOwner, fmt.Sprint(e.top.UID))),
		Key:    causeKey("two owners", other.Name, e.top.UID, e.target.Owner.UID),
	}
}

// Overruled is the Warning for another pod that has lost access by a pass, because a pin, an owner or the rule Kubelet asked for that.
func (r Request) Overruled(target perms.Target) Verdict {
	source := "the setting or annotation rule: Kubelet"
	remedy := fmt.Sprintf("To regain access, add %d to the pod's securityContext.supplementalGroups, and recreate the pod. This gives it write access too.", target.Group)
	switch opts := r.effective(); {
	case takesEveryUsers(target):
		source = opts.sourceOf(AnnotationOwner)
		remedy = fmt.Sprintf("To regain access, run the pod as user %d.", target.Owner.UID)
	case opts.pin() != nil:
		source = opts.sourceOf(AnnotationGroup)
	}
	return Verdict{
		State:  GroupConflict,
		Cause:  fmt.Sprintf("%s was given to %s, as %s asks, and this pod's user and groups have lost access to some or all of it", r.noun(), Describe(target), source),
		Remedy: remedy,
	}
}

func (r Request) outsidePin(group uint32) Verdict {
	return because(GroupConflict, fmt.Sprintf("%s sets its group to %d, which the pod is not in", r.effective().sourceOf(AnnotationGroup), group))
}

func (e *evaluation) leftPrivate() Verdict {
	pinned := e.target
	pinned.Pinned = true
	var cause string
	switch {
	case e.top.ExtendedACL:
		cause = "has an extended ACL, which chmod would change"
	case e.passesThrough(perms.PrivateName):
		cause = "is private: it is .ssh or .gnupg, or lies below one"
	case e.top.PrivateMarker != "":
		cause = "is private: it contains " + e.top.PrivateMarker
	case e.top.Mode.OwnerOnly():
		cause = "is private: only its owner has access"
	case !e.private(e.top, pinned):
		cause = fmt.Sprintf("is private: its owner has not opened it to group %d", e.target.Group)
	default:
		cause = "is private: it is named .ssh or .gnupg"
	}
	return Verdict{State: Private, Cause: fmt.Sprintf("its top directory (%s) %s", e.top.Attrs, cause), Key: causeKey(cause, e.top.UID)}
}

func (e *evaluation) closedHome() Verdict {
	return Verdict{
		State: Private,
		Cause: fmt.Sprintf("its top directory (%s) belongs to user %d, who has closed it to the group", e.top.Attrs, e.top.UID),
		Key:   causeKey("closed by", e.top.UID),
	}
}

func (e *evaluation) closedAfterStart() Verdict {
	return Verdict{
		State: Private,
		Cause: fmt.Sprintf("its top directory was closed to the group (it is now %s) after this pod had started", e.top.Attrs),
		Key:   causeKey("closed after the start"),
	}
}

func (e *evaluation) needsConsent() Verdict {
	return Verdict{
		State:  NeedsConsent,
		Cause:  fmt.Sprintf("it is %s (%s), so the agent needs an admin's consent to give it to %s", e.StaticKind(), e.top.Attrs, Describe(e.target)),
		Remedy: e.remedyOf(unchanged(), extraSteps{consents: true}).String(),
		Key:    causeKey("static", Describe(e.target)),
	}
}

func (e *evaluation) wouldFix() Verdict {
	contents := "is empty"
	if e.top.HoldsData {
		contents = "holds data"
	}
	key := "mode"
	if e.Settings.Mode != config.ModeAudit {
		key = e.opts.override + ".mode"
	}
	return Verdict{
		State:  WouldFix,
		Cause:  fmt.Sprintf("%s (%s) %s, and would be given to %s, but the agent is in Audit mode", e.noun(), e.top.Attrs, contents, Describe(e.target)),
		Remedy: "To let that happen, change " + setting(key) + " to Fix.",
		Key:    causeKey("audit", Describe(e.target)),
	}
}

func (e *evaluation) awaitsPod() Verdict {
	return because(WouldFix, fmt.Sprintf("%s (%s) will be given to %s once a pod other than the kubectl plugin's mounts it", e.noun(), e.top.Attrs, Describe(e.target)))
}

func (e *evaluation) fixing() Verdict {
	return because(Fixing, fmt.Sprintf("%s (%s) is being given to %s", e.noun(), e.top.Attrs, Describe(e.target)))
}

func (e *evaluation) withoutACLs() Verdict {
	return Verdict{
		State: Partial,
		Cause: "the storage has no POSIX ACLs, so " + AnnotationACL + " has no effect, and the umask may keep the group from writing to new files",
		Remedy: fmt.Sprintf("To have the agent correct new files instead, run `%s`.",
			e.command(annotation{AnnotationMaintain, "true"}, annotation{AnnotationACL, "false"})),
		More: "Run the pods under umask 002.\nOn NFS 4.2, give the directories an inheritable GROUP@ entry that allows writing, with nfs4_setfacl.",
	}
}
