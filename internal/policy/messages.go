package policy

import (
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// takesAll is the price of a pin, and of the rule Kubelet.
const takesAll = "This also opens files that the group cannot read now, and takes those of other groups, even if in use. SubPaths that have their own annotations are skipped."

func because(state State, cause string) Verdict { return Verdict{State: state, Cause: cause} }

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
	cause := "the pod has no fsGroup, and no group is set by annotation or override"
	switch {
	case r.Pod.Helper:
		cause = "the kubectl plugin's helper pod has no group of its own, and the top directory shows no completed pass; start a pod with an fsGroup first"
	case top != nil && r.driverForbidsGroup():
		return r.policyNone()
	case top != nil && top.UID != 0 && f.owner != nil && g.Owner == nil:
		cause += fmt.Sprintf("; %s belongs to user %d, and owner: runAsUser takes only what root owns", r.noun(), top.UID)
	}
	return because(NoGroup, cause)
}

func (r Request) noSingleUser(f inForce) Verdict {
	asker := f.asker(AnnotationOwner, r.annotated().owner != nil)
	return Verdict{
		State:  InvalidAnnotation,
		Cause:  asker + " asks for runAsUser as the owner, but the containers that write to " + r.noun() + " do not all set the same runAsUser",
		Remedy: "Set one securityContext.runAsUser for them. Or have an admin name the owner by its user ID, in " + r.key(AnnotationOwner) + " on " + r.volumeObject().String() + ".",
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

func (r Request) leftToKubelet(f inForce) Verdict {
	cause := "kubelet applies the group, under fsGroupPolicy " + string(r.DriverPolicy)
	if f.owner != nil || isTrue(f.maintain) {
		cause += ", so " + AnnotationOwner + " and " + AnnotationMaintain + " have no effect for a pod that has an fsGroup"
	}
	return because(LeftToKubelet, cause)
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
			g.Group, r.set(AnnotationGroup, fmt.Sprint(g.Group)), takesAll)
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
	return Verdict{
		State:  RunsAsRoot,
		Cause:  fmt.Sprintf("the pod writes to %s (%s) only as root, which needs no group, so its data was not changed for this pod", r.noun(), top.Attrs),
		Remedy: fmt.Sprintf("If its program drops to another user, who needs group %d, %s. %s", group, r.set(AnnotationGroup, fmt.Sprint(group)), takesAll),
	}
}

// ShareAdvice is a last sentence for a pass that has left entries which a pin would share. It is empty for any other.
func (r Request) ShareAdvice(target perms.Target, pass perms.Result) string {
	if target.Pinned || target.KeepGroup || pass.LeftBy[perms.CauseClosed]+pass.LeftBy[perms.CauseOtherGroup] == 0 {
		return ""
	}
	return fmt.Sprintf(" To share what was skipped as %s or %s, pin the group: `%s`. Group %d can then read it, and other groups lose it.",
		perms.CauseClosed, perms.CauseOtherGroup, r.SetAndRescanCommand(AnnotationGroup, fmt.Sprint(target.Group)), target.Group)
}

func (r Request) groupConflict(top perms.Top, group uint32) Verdict {
	cause := fmt.Sprintf("%s already belongs to group %d (%s), so its group was not changed to %d", r.noun(), top.GID, top.Attrs, group)
	if r.inGroup(top.GID) && r.HasAccess(top) {
		return because(GroupConflict, fmt.Sprintf("%s; the pod can write to it through group %d", cause, top.GID))
	}
	remedy := r.moveTo(group, fmt.Sprintf("Pods that are only in group %d then lose their access.", top.GID))
	if !r.inForce().handsOver() && r.Pod.FSGroup != nil {
		remedy += ` Or set that annotation to "fsGroup": the group then follows each pod that starts, once no running pod would lose access.`
	}
	return Verdict{State: GroupConflict, Cause: cause, Remedy: remedy + r.share(top)}
}

func (r Request) moveTo(group uint32, price string) string {
	return fmt.Sprintf("To move it to group %d, %s. %s %s", group, r.set(AnnotationGroup, fmt.Sprint(group)), price, takesAll)
}

// share offers the top's present group, if that group has been given all that is in it.
func (r Request) share(top perms.Top) string {
	if join := r.JoinGroup(top.GID); join != "" && (Observation{Top: top}).Marked() {
		return " To share it instead, with no file changed, " + join + "."
	}
	return ""
}

func (r Request) inUse(top perms.Top, group uint32, loser cluster.Mounter) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("pod %s/%s uses %s through group %d (%s) and would lose its access, so the group was not changed to %d",
			r.Claim.Namespace, loser.Pods[0].Name, r.noun(), top.GID, top.Attrs, group),
		Remedy: fmt.Sprintf("The agent continues by itself once that pod has ended, or is recreated with %d in its supplementalGroups. %s%s",
			group, r.moveTo(group, "That pod then loses its access."), r.share(top)),
	}
}

func (r Request) pinnedTwice(top perms.Top, group uint32, rival *Request) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to groups %d and %d, so it stays %s",
			r.Volume.Name, rival.Volume.Name, group, top.GID, top.Attrs),
		Remedy: fmt.Sprintf("Give both the same group: to keep group %d, %s.%s", top.GID, r.set(AnnotationGroup, fmt.Sprint(top.GID)), r.share(top)),
	}
}

func (r Request) ownedTwice(top perms.Top, owner uint32, rival *Request) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("PersistentVolumes %s and %s point to the same directory, but are set to owners %d and %d, so it stays %s",
			r.Volume.Name, rival.Volume.Name, owner, top.UID, top.Attrs),
		Remedy: fmt.Sprintf("Give both the same owner: to keep user %d, %s.", top.UID, r.set(AnnotationOwner, fmt.Sprint(top.UID))),
	}
}

// Overruled is the Warning for a bystander that a pass has taken access from, as it was asked to.
func (r Request) Overruled(target perms.Target) Verdict {
	join := fmt.Sprintf("add %d to the pod's securityContext.supplementalGroups, and recreate the pod. This gives it write access too.", target.Group)
	asker, remedy := "the setting or annotation rule: Kubelet", "To regain access, "+join
	switch f := r.inForce(); {
	case target.Owner != nil && target.Owner.All:
		asker, remedy = f.asker(AnnotationOwner, r.annotated().owner != nil), fmt.Sprintf("To regain access, run the pod as user %d.", target.Owner.UID)
		if !target.KeepGroup {
			remedy += " Or, for files that are not private, " + join
		}
	case f.pin() != nil:
		asker = f.asker(AnnotationGroup, r.annotated().group != nil)
	}
	return Verdict{
		State:  GroupConflict,
		Cause:  fmt.Sprintf("%s was given to %s, as %s asks, and this pod's user and groups have lost access to some or all of it", r.noun(), Describe(target), asker),
		Remedy: remedy,
	}
}

func (r Request) outsidePin(f inForce, group uint32) Verdict {
	return Verdict{
		State: GroupConflict,
		Cause: fmt.Sprintf("%s sets its group to %d, which the pod is not in",
			f.asker(AnnotationGroup, r.annotated().group != nil), group),
		Remedy: "To let the pod in, " + r.JoinGroup(group) + ".",
	}
}

// asker names the source of a choice.
func (f inForce) asker(annotation string, annotated bool) string {
	if annotated {
		return "the annotation " + annotation
	}
	return "the agent's setting " + f.override
}

func (r Request) leftPrivate(top *Observation, target perms.Target) Verdict {
	remedy := "To open it and every private file in it to the group, as kubelet would, " + r.set(AnnotationRule, perms.Kubelet.String()) +
		". sshd and PostgreSQL refuse to use files that a group can access. " + takesAll
	pinned := target
	pinned.Pinned = true
	pinOpens := !top.ExtendedACL && !r.private(top, pinned)
	if pinOpens {
		remedy = fmt.Sprintf("To open it to group %d, %s. %s", target.Group, r.set(AnnotationGroup, fmt.Sprint(target.Group)), takesAll)
	}
	if top.UID != 0 {
		remedy = fmt.Sprintf("Run the pod as its owner, user %d. %s", top.UID, remedy)
	}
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
	case pinOpens:
		cause = fmt.Sprintf("is private: its owner has not opened it to group %d", target.Group)
	default:
		cause = "is private: it is named .ssh or .gnupg"
	}
	return Verdict{State: Private, Cause: fmt.Sprintf("its top directory (%s) %s", top.Attrs, cause), Remedy: remedy}
}

func closedHome(top perms.Top) Verdict {
	return Verdict{
		State:  Private,
		Cause:  fmt.Sprintf("its top directory (%s) belongs to user %d, who has closed it to the group", top.Attrs, top.UID),
		Remedy: fmt.Sprintf("Run the pod as user %d, or have that user open the directory with chmod g+rwx.", top.UID),
	}
}

func closedAfterStart(top perms.Top) Verdict {
	return Verdict{
		State:  Private,
		Cause:  fmt.Sprintf("its top directory was closed to the group (it is now %s) after this pod had started", top.Attrs),
		Remedy: "The agent opens it again when the next pod starts. To open it now, run chmod g+rwx on it as its owner.",
	}
}

func (r Request) needsConsent(top perms.Top, target perms.Target) Verdict {
	return Verdict{
		State: NeedsConsent,
		Cause: fmt.Sprintf("it is %s (%s), which may have users outside the cluster, so the agent needs an admin's consent", r.StaticKind(), top.Attrs),
		Remedy: fmt.Sprintf("To let the agent give it to %s, %s. Users outside the cluster may then lose their access.",
			Describe(target), r.set(AnnotationEnabled, "true")),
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
	}
}

func (r Request) leaveAudit(f inForce) string {
	key := "mode"
	if r.Settings.Mode != config.ModeAudit {
		key = f.override + ".mode"
	}
	return "change " + setting(key) + " to Fix"
}

// auditNote ends a remedy that annotations alone cannot bring about.
func (r Request) auditNote(f inForce) string {
	if f.mode != config.ModeAudit {
		return ""
	}
	return " The agent is in Audit mode, so an admin must also " + r.leaveAudit(f) + "."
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
		Remedy: fmt.Sprintf("To have the agent correct new files instead, run `%s`. Or run the pods under umask 002; "+
			"or set fsGroupChangePolicy: Always, to correct them at each pod's start; or, on NFS 4.2, give the directories an inheritable GROUP@ entry that allows writing, with nfs4_setfacl.",
			r.command(annotation{AnnotationMaintain, "true"}, annotation{AnnotationACL, "false"})),
	}
}
