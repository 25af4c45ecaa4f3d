package policy

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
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

// ordinaryCandidates has first what widens least.
func (r Request) ordinaryCandidates(d Denial) []candidate {
	var all []candidate
	if len(d.Entries) == 0 {
		all = []candidate{unchanged(), r.recreation()}
	}

	// Root's group may open more in the pod than the volume, so it comes last.
	var joins, joinsRoot []candidate
	for _, group := range slices.Compact([]uint32{d.first().GID, d.Top.GID}) {
		switch {
		case r.inGroup(group), group > math.MaxInt32:
		case group == 0:
			joinsRoot = r.joining(group, d)
		default:
			joins = append(joins, r.joining(group, d)...)
		}
	}
	all = append(all, joins...)

	group, user := r.groupToPin(d.Top), r.runAsUser()
	if own := cmp.Or(group, user); r.Pod.FSGroup == nil && own != nil && *own != 0 {
		all = append(all, settingFSGroup(*own, "The group gains write access to what it can read."))
	}
	if group != nil {
		all = append(all, pinning(*group, d.Top))
	}
	if r.Pod.FSGroup != nil && len(d.Entries) == 0 && r.claimed(&d.Top) {
		all = append(all, handingOver())
	}
	if user != nil && *user != 0 {
		all = append(all, candidate{
			kind: Owner, id: *user, annotations: []annotation{ownerOfPod()},
			action: fmt.Sprintf("give user %d all that root owns in it", *user), effect: "This includes root's private files.",
		})
	}
	all = append(all, joinsRoot...)
	if r.driverForbidsGroup() || r.habits().appliesGroup {
		all = append(all, candidate{kind: TakeOver, action: r.takeOver(), effect: "This is for all of that driver's volumes."})
	}
	return all
}

// unchanged lets a trial find out whether a rescan or a consent is all that it takes.
func unchanged() candidate { return candidate{kind: Rescan, action: "ask for a rescan"} }

func (r Request) maintaining() []candidate {
	if isTrue(r.inForce().maintain) {
		return nil
	}
	return []candidate{{kind: Maintain, action: "have new files corrected from now on", annotations: []annotation{{AnnotationMaintain, "true"}}}}
}

const newMount = "Kubelet reads the volume's gid only once no pod on the node mounts it."

func (r Request) recreation() candidate {
	c := candidate{kind: Recreate, action: "delete the pod, and create it again", newPod: func(*cluster.Pod) {}}
	if extra := r.Volume.ExtraGroup; extra != nil && !r.inGroup(*extra) {
		c.effect = newMount
	}
	return c
}

// joining returns the ways into a group. The top's group does best as a writer's fsGroup, for
// which passes then run; but kubelet would give that group the pod's other volumes too.
func (r Request) joining(group uint32, d Denial) []candidate {
	join := func(pod *cluster.Pod) { pod.Groups = append(pod.Groups, group) }
	ways := []candidate{{
		kind: SupplementalGroup, id: group, newPod: join, effect: "The pod gets all of that group's access.",
		action: fmt.Sprintf("add %d to the pod's securityContext.supplementalGroups, and recreate the pod", group),
	}}
	if group == d.Top.GID && d.Top.Marked() && r.Pod.FSGroup != nil {
		position := 1
		if !r.ReadOnly() && len(r.Pod.Claims()) == 1 {
			position = 0
		}
		ways = slices.Insert(ways, position, settingFSGroup(group, ways[0].effect))
	}
	if r.SubPath == "" && r.Volume.ExtraGroup == nil {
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
					pod.Mounts[i].Reported = &cluster.ContainerUser{UID: m.Reported.UID, GID: m.Reported.GID, Groups: slices.DeleteFunc(slices.Clone(m.Reported.Groups), isOld)}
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
	c := candidate{kind: Pin, id: group, action: fmt.Sprint("pin group ", group), effect: pinOpens, annotations: []annotation{pinTo(group)}}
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

func (r Request) asItsOwner(d Denial) []candidate {
	user := d.first().UID
	if losesOwnFiles := len(d.Entries) > 0 && !d.NothingElse && !d.Ownership; losesOwnFiles || user == 0 || user > math.MaxInt32 {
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

// ownerByID has a second form with a pin, without which nothing is changed for a reader.
func (r Request) ownerByID(top Observation) []candidate {
	processes := r.processes()
	if len(processes) == 0 || processes[0].UID == nil {
		return nil
	}
	user := *processes[0].UID
	alone := candidate{
		kind: Owner, id: user, annotations: []annotation{{AnnotationOwner, fmt.Sprint(user)}},
		action: fmt.Sprintf("give it to user %d", user), effect: "This takes every user's files, private ones too.",
	}
	pinned := alone
	group := *cmp.Or(r.ownGroup(), &user)
	if r.claimed(&top) { // Any other would take the scope from that group's pods.
		group = top.GID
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

func (r Request) takenOver() *config.Settings {
	settings := *r.Settings
	settings.TakeOverDrivers = append(slices.Clip(settings.TakeOverDrivers), strings.ToLower(r.Volume.Driver))
	return &settings
}

// byHand needs no trial: it gives the class that the pod falls in just the bits that it needs.
func (r Request) byHand(d Denial) Remedy {
	e, user, group := d.first(), r.runAsUser(), r.groupToPin(d.Top)
	bits := letters(e.Needs)
	if len(d.Entries) == 0 { // A top is of little use unless it can be listed.
		bits = letters(e.Needs | read)
	}
	var programs []string
	switch {
	case d.Ownership && user == nil:
		return Remedy{Kind: ByHand, For: Tenant, Action: "Set one securityContext.runAsUser for the pod, and ask again"}
	case d.Ownership:
		programs, e.UID = []string{fmt.Sprint("chown -R ", *user)}, 0
	case user != nil && *user == e.UID:
		programs = []string{"chmod u+" + bits}
	case e.ExtendedACL && group != nil:
		programs = []string{fmt.Sprintf("setfacl -m g:%d:%s", *group, bits)}
	case r.inGroup(e.GID):
		programs = []string{"chmod g+" + bits}
	case group != nil:
		programs = []string{fmt.Sprint("chgrp ", *group), "chmod g+" + bits}
	default:
		programs = []string{"chmod go+" + bits}
	}
	remedy := Remedy{Kind: ByHand, For: FileOwner, ID: e.UID, Command: onPath(cmp.Or(e.Path, "."), programs...)}
	remedy.Action = fmt.Sprintf("As user %d, change it from a pod that mounts it writable, or on the server", e.UID)
	if e.UID == 0 && (e.Export.Squashes() || d.Top.Export.Squashes()) {
		remedy.Action = "As root, change it on the server"
	}
	if !path.IsAbs(e.Path) {
		remedy.Action += ", in the top directory"
	}
	if len(d.Entries) > 1 {
		remedy.Effect = "Do the same for the others."
	}
	return remedy
}

// onPath runs programs on a path. It leaves out a name that is not safe to paste.
func onPath(name string, programs ...string) string {
	if strings.HasPrefix(name, "-") {
		name = "./" + name
	}
	word, safe := ShellWord(name)
	if !safe {
		word = "PATH"
	}
	return strings.Join(programs, " "+word+" && ") + " " + word
}

// letters spells the bits of one class as chmod takes them.
func letters(bits perms.Mode) (spelt string) {
	for i, bit := range []perms.Mode{read, write, search} {
		if bits&bit != 0 {
			spelt += "rwx"[i : i+1]
		}
	}
	return spelt
}

// ownSubPath offers a writer that can enter the top a directory there that it can write to already. That opens nothing.
func (r Request) ownSubPath(c Checked) []Remedy {
	entersTop := Denial{Top: c.Top, TopNeeds: search}
	if r.ReadOnly() || !r.isLetIn(entersTop, nil, false) {
		return nil
	}
	for _, f := range c.Findings.Entries {
		own := entersTop
		own.Ownership, own.Entries = true, []Entry{{Attrs: f.Attrs, Needs: allAccess}}
		if f.Type.IsDir() && !strings.Contains(f.Path, "/") && r.isLetIn(own, nil, false) {
			subPath := path.Join(r.SubPath, f.Path)
			return []Remedy{{
				Kind: SubPath, For: Tenant, Path: subPath, Effect: "This opens nothing.",
				Action: fmt.Sprintf("If the pod writes only in %s, mount that as a subPath, and the rest readOnly", text.Quote(subPath)),
			}}
		}
	}
	return nil
}

// exclusion lets no pod in. It ends the Warning about entries that are meant to be closed.
func (r Request) exclusion(entries []Entry) []Remedy {
	const maxNames = 5
	on, key := r.place(annotation{name: AnnotationExclude})
	annotations := r.Volume.Annotations
	if on.kind == claimKind {
		annotations = r.Claim.Annotations
	}
	var names []string
	for _, e := range entries {
		name := path.Base(e.Path)
		if plain := !strings.ContainsAny(name, `,*?[ `); plain && len(names) < maxNames && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	value := strings.Trim(annotations[key]+","+strings.Join(names, ","), ",")
	word, safe := ShellWord(value)
	if _, err := parseExclude(value); names == nil || !safe || err != nil {
		word = "NAMES"
	}
	c := candidate{kind: Exclude, action: "if that is meant to be closed, exclude it", annotations: []annotation{{AnnotationExclude, word}}}
	c.effect = "Every entry of that name, at any depth, is then neither checked nor fixed."
	return []Remedy{r.remedyOf(c, trial{})}
}
