package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// candidate is a change that may let a pod in.
type candidate struct {
	kind           RemedyKind
	id             uint32
	action, effect string
	annotations    []annotation
	// newPod, if set, edits a copy of the pod, which then starts afresh.
	newPod func(*cluster.Pod)
}

// ordinaryCandidates returns the changes to try first. Those that widen access least come first.
func (s remedySearch) ordinaryCandidates() []candidate {
	d := s.denial
	var all []candidate
	if len(d.Entries) == 0 {
		all = []candidate{unchanged(), s.recreation()}
	}

	// Root's group may open more in the pod than the volume, so it comes last.
	var joins, joinsRoot []candidate
	for _, group := range slices.Compact([]uint32{d.first().GID, d.Top.GID}) {
		switch {
		case s.inGroup(group), group > math.MaxInt32:
		case group == 0:
			joinsRoot = s.joining(group)
		default:
			joins = append(joins, s.joining(group)...)
		}
	}
	all = append(all, joins...)

	group, user := s.groupToPin(d.Top), s.runAsUser()
	if own := ptr.Deref(cmp.Or(group, user), 0); s.Pod.FSGroup == nil && own != 0 {
		all = append(all, settingFSGroup(own, "The group gains write access to what it can read."))
	}
	if group != nil {
		all = append(all, pinning(*group, d.Top))
	}
	if s.Pod.FSGroup != nil && len(d.Entries) == 0 && s.hasGroupAlready(&d.Top) {
		all = append(all, handingOver())
	}
	if user != nil && *user != 0 {
		all = append(all, candidate{
			kind: Owner, id: *user, annotations: []annotation{ownerOfPod()},
			action: fmt.Sprintf("give user %d all that root owns in it", *user), effect: "This includes root's private files.",
		})
	}
	all = append(all, joinsRoot...)
	if s.driverForbidsGroup() || s.traits().appliesGroup {
		all = append(all, candidate{kind: TakeOver, action: s.takeOver(), effect: "This is for all of that driver's volumes."})
	}
	return all
}

// unchanged changes nothing itself. Trying it shows whether a rescan or consent is all that it takes.
func unchanged() candidate { return candidate{kind: Rescan, action: "ask for a rescan"} }

func (s remedySearch) maintaining() []candidate {
	if isTrue(s.effective().maintain) {
		return nil
	}
	return []candidate{{kind: Maintain, action: "have new files corrected from now on", annotations: []annotation{{AnnotationMaintain, "true"}}}}
}

const newMount = "Kubelet reads the volume's gid only once no pod on the node mounts it."

func (s remedySearch) recreation() candidate {
	c := candidate{kind: Recreate, action: "delete the pod, and create it again", newPod: func(*cluster.Pod) {}}
	if extra := s.Volume.ExtraGroup; extra != nil && !s.inGroup(*extra) {
		c.effect = newMount
	}
	return c
}

// joining returns the ways into a group. The top's group does best as a writer's fsGroup, for
// which passes then run; but kubelet would give that group the pod's other volumes too.
func (s remedySearch) joining(group uint32) []candidate {
	join := func(pod *cluster.Pod) { pod.Groups = append(pod.Groups, group) }
	ways := []candidate{{
		kind: SupplementalGroup, id: group, newPod: join, effect: "The pod gets all of that group's access.",
		action: fmt.Sprintf("add %d to the pod's securityContext.supplementalGroups, and recreate the pod", group),
	}}
	if group == s.denial.Top.GID && s.denial.Top.Marked() && s.Pod.FSGroup != nil {
		position := 1
		if !s.ReadOnly() && len(s.Pod.Claims()) == 1 {
			position = 0
		}
		ways = slices.Insert(ways, position, settingFSGroup(group, ways[0].effect))
	}
	if s.SubPath == "" && s.Volume.ExtraGroup == nil {
		ways = append(ways, candidate{
			kind: VolumeGroup, id: group, newPod: join, annotations: []annotation{{cluster.GroupAnnotation, fmt.Sprint(group)}},
			action: fmt.Sprintf("put all of the volume's pods in group %d, and recreate them", group), effect: newMount,
		})
	}
	return ways
}

func settingFSGroup(group uint32, effect string) candidate {
	return candidate{
		kind: FSGroup, id: group, effect: effect,
		action: fmt.Sprintf("set the pod's securityContext.fsGroup to %d, and recreate the pod", group),
		newPod: func(pod *cluster.Pod) {
			isOld := func(other uint32) bool { return pod.FSGroup != nil && other == *pod.FSGroup }
			pod.Groups = append(slices.DeleteFunc(pod.Groups, isOld), group)
			for i, m := range pod.Mounts {
				if m.Reported != nil {
					groups := slices.DeleteFunc(slices.Clone(m.Reported.Groups), isOld)
					pod.Mounts[i].Reported = &cluster.ContainerUser{UID: m.Reported.UID, GID: m.Reported.GID, Groups: groups}
				}
			}
			pod.FSGroup = &group
		},
	}
}

// groupToPin returns the top's group if the pod is in it, since that takes the scope from nobody.
func (r Request) groupToPin(top Observation) *uint32 {
	if top.GID != 0 && r.inGroup(top.GID) {
		return &top.GID
	}
	return r.ownGroup()
}

func pinning(group uint32, top Observation) candidate {
	c := candidate{kind: Pin, id: group, action: fmt.Sprint("pin group ", group), effect: pinEffect, annotations: []annotation{pinTo(group)}}
	if top.GID != group && top.OpenTo(top.GID) {
		c.effect = fmt.Sprintf("The group can then read all but private files, and pods that are only in group %d lose access.", top.GID)
	}
	return c
}

func handingOver() candidate {
	return candidate{
		kind: HandOver, newPod: func(*cluster.Pod) {}, annotations: []annotation{{AnnotationGroup, config.Group{OfPod: true}.String()}},
		action: "have the group follow each pod that starts, and recreate the pod", effect: "It waits for running pods that would lose access, and opens what a pin opens.",
	}
}

// asItsOwner offers to run the pod as the denying entry's owner, unless it would then lose entries that it can use now.
func (s remedySearch) asItsOwner() []candidate {
	d := s.denial
	user := d.first().UID
	losesOwnFiles := len(d.Entries) > 0 && !d.NothingElse && !d.Ownership
	if losesOwnFiles || user == 0 || user > math.MaxInt32 {
		return nil
	}
	return []candidate{{
		kind: RunAsUser, id: user, action: fmt.Sprintf("run the pod as its owner, user %d", user),
		effect: "The pod gets all of that user's access.",
		newPod: func(pod *cluster.Pod) {
			for i := range pod.Mounts {
				pod.Mounts[i].User, pod.Mounts[i].Reported = &user, nil
			}
		},
	}}
}

// ownerByID offers to give the whole scope to the pod's user. The second form adds a pin, without which a reader causes no pass.
func (s remedySearch) ownerByID() []candidate {
	processes := s.processes()
	if len(processes) == 0 || processes[0].UID == nil {
		return nil
	}
	user := *processes[0].UID
	alone := candidate{
		kind: Owner, id: user, annotations: []annotation{{AnnotationOwner, fmt.Sprint(user)}},
		action: fmt.Sprintf("give it to user %d", user), effect: "This takes every user's files, private ones too.",
	}
	pinned := alone
	group := *cmp.Or(s.ownGroup(), &user)
	if s.hasGroupAlready(&s.denial.Top) { // Any other would take the scope from that group's pods.
		group = s.denial.Top.GID
	}
	pinned.annotations = append(slices.Clip(alone.annotations), pinTo(group))
	return []candidate{alone, pinned}
}

func kubeletRule() candidate {
	return candidate{
		kind: KubeletRule, annotations: []annotation{{AnnotationRule, perms.Kubelet.String()}},
		action: "open every file to the group, as kubelet would", effect: "This includes private ones, which sshd and PostgreSQL then refuse.",
	}
}
