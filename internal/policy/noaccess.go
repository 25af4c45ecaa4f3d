package policy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// MayBeDenied reports whether the pod is on a shared volume that is left alone in
// this state, and the top directory could prove that it is denied.
func (r Request) MayBeDenied(state State) bool {
	isShared := r.hasMode(corev1.ReadWriteMany) || r.hasMode(corev1.ReadOnlyMany) || r.driverIn(r.Settings.TakeOverDrivers)
	// Kubelet does not care that a volumeMount is read-only, and may be in the midst of its walk.
	kubeletApplies := r.KubeletSkip() == NotSkipped && !r.MountReadOnly && !r.Volume.ReadOnly
	return slices.Contains([]State{ReadOnly, NoGroup, LeftToDriver}, state) && isShared && !kubeletApplies && r.denialCanBeCertain()
}

func (r Request) denialCanBeCertain() bool {
	return !r.Pod.Helper && r.modesDecide() && slices.ContainsFunc(r.mounts(), r.canBeDenied)
}

// Denied returns the Warning for a pod that the agent leaves alone, if the top is certain to deny it.
func Denied(r Request, state State, top Observation) (Verdict, bool) {
	if !r.MayBeDenied(state) || !r.deniedBy(top.Top) {
		return Verdict{}, false
	}
	return r.noAccess(top), true
}

// deniedBy reports whether a top is certain to keep a container from what it mounts the scope for.
func (r Request) deniedBy(top perms.Top) bool { return r.deniedMount(top) != nil }

func (r Request) deniedMount(top perms.Top) *cluster.ClaimMount {
	if !top.IsDir || top.ExtendedACL || perms.Unmapped(top.UID) || perms.Unmapped(top.GID) || !r.denialCanBeCertain() {
		return nil
	}
	for _, m := range r.mounts() {
		if r.maxAccess(m, top.Attrs)&r.needs() != r.needs() {
			return &m
		}
	}
	return nil
}

func (r Request) noAccess(top Observation) Verdict {
	who, verb := "its user", "write to"
	if user := r.identity(*r.deniedMount(top.Top)).UID; user != nil {
		who = fmt.Sprint("user ", *user)
	}
	if r.ReadOnly() {
		verb = "read"
	}
	return Verdict{
		State: NoAccess,
		Cause: fmt.Sprintf("the pod cannot %s %s: its top directory (%s) denies %s, and the agent does not change it because %s",
			verb, r.noun(), top.Attrs, who, r.whyLeft(top)),
		Remedy: r.AccessRemedy(top),
	}
}

func (r Request) whyLeft(top Observation) string {
	switch decision := Decide(r, &top); {
	case decision.State != UpToDate:
		return decision.Cause
	case decision.Target.KeepGroup:
		return fmt.Sprintf("it belongs to user %d", top.UID)
	default:
		return fmt.Sprintf("it belongs to group %d, and the pod has no fsGroup", top.GID)
	}
}

// AccessRemedy returns the least invasive way in that needs no change to the pod.
func (r Request) AccessRemedy(top Observation) string {
	remedy := r.wayIn(top)
	if r.driverForbidsGroup() || r.habits().appliesGroup && !r.driverIn(r.Settings.TakeOverDrivers) {
		remedy += " Or, to have the agent handle all of this driver's volumes, " + r.takeOver() + "."
	}
	return remedy
}

func (r Request) wayIn(top Observation) string {
	groupAdmits := (perms.Identity{GID: top.GID}).Access(top.Attrs)&r.needs() == r.needs() && !r.inGroup(top.GID)
	mayJoin := groupAdmits && r.SubPath == "" && (r.Volume.ExtraGroup == nil || *r.Volume.ExtraGroup == top.GID)
	if mayJoin && top.GID != 0 { // Root's group may open more in the pod than the volume.
		return r.joinThroughVolume(top.GID)
	}
	if remedy, works := r.passRemedy(top); works {
		return remedy
	}
	switch {
	case mayJoin:
		return r.joinThroughVolume(top.GID)
	case groupAdmits:
		return "To let it in, " + r.JoinGroup(top.GID) + "."
	case top.UID != 0 && (r.private(&top, perms.Target{Pinned: true}) || top.closedToAll()):
		return fmt.Sprintf("The directory is private: run the pod as its owner, user %d, or have that user open it.", top.UID)
	case r.MountReadOnly || r.Volume.ReadOnly:
		return "The agent cannot change a volume that is mounted read-only or marked readOnly: " +
			"open the directory on the server, or from a pod that mounts it writable, with chmod o+rx."
	default:
		return "Run the pod as the directory's owner, or change its owner or mode on the server."
	}
}

const recreatePod = "Then delete every pod that mounts the volume on this pod's node, and create them again: kubelet reads the annotation only at a new mount."

func (r Request) joinThroughVolume(group uint32) string {
	if r.Volume.ExtraGroup != nil {
		return fmt.Sprintf("%s already names group %d. %s", r.volumeObject(), group, recreatePod)
	}
	return fmt.Sprintf("To put every pod that mounts the volume in group %d, with all of that group's access and no file changed, %s. %s",
		group, r.set(cluster.GroupAnnotation, fmt.Sprint(group)), recreatePod)
}

// passRemedy returns annotations under which a pass lets the pod in. It offers only what the decision table accepts.
func (r Request) passRemedy(top Observation) (string, bool) {
	type way struct {
		annotations   []annotation
		effect, price string
	}
	var ways []way
	if user := r.runAsUser(); user != nil && !r.ReadOnly() && top.UID == 0 {
		ways = append(ways, way{[]annotation{ownerOfPod()}, fmt.Sprintf("make user %d the owner of everything that root owns in it", *user), "This includes root's private files."})
	}
	pin := func(group uint32) annotation { return annotation{AnnotationGroup, fmt.Sprint(group)} }
	if group := r.ownGroup(); group != nil {
		ways = append(ways, way{[]annotation{pin(*group)}, fmt.Sprintf("give it to group %d, which the pod is in", *group), takesAll})
	} else if user := r.runAsUser(); user != nil && r.SubPath == "" && r.Volume.ExtraGroup == nil {
		ways = append(ways, way{
			[]annotation{pin(*user), {cluster.GroupAnnotation, fmt.Sprint(*user)}},
			fmt.Sprintf("give it to group %d, and put its pods in that group", *user), takesAll + " " + recreatePod,
		})
	}
	for _, w := range ways {
		if command, condition, works := r.tryOut(top, w.annotations...); works {
			return fmt.Sprintf("To %s, run `%s`. %s%s", w.effect, command, w.price, condition), true
		}
	}
	return "", false
}

// ownGroup returns a group that all of the pod's containers are certain to be in, root's last, or nil.
func (r Request) ownGroup() *uint32 {
	candidates := []*uint32{r.Pod.FSGroup, r.runAsGroup()}
	for _, m := range r.mounts() {
		for _, group := range r.identity(m).Groups {
			candidates = append(candidates, &group)
		}
	}
	var root *uint32
	for _, group := range candidates {
		switch {
		case group == nil || !r.inGroup(*group):
		case *group != 0:
			return group
		default:
			root = group
		}
	}
	return root
}

// tryOut asks the decision table whether annotations would bring a pass. It returns the command
// that sets them, with the consent that a static volume needs, and sentences on what else that takes.
func (r Request) tryOut(top Observation, annotations ...annotation) (command, condition string, works bool) {
	r.Served = false
	state := Decide(r.with(annotations...), &top).State
	if state == NeedsConsent {
		annotations = append(annotations, annotation{AnnotationEnabled, "true"})
		state = Decide(r.with(annotations...), &top).State
		condition = " It is " + r.StaticKind() + ", so users outside the cluster may lose their access."
	}
	return r.command(annotations...), condition + r.auditNote(r.inForce()), state == Fixing || state == WouldFix
}
