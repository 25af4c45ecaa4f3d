package policy

import (
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is about pods with hostUsers: false. Their volumes are idmapped mounts, so an ID
// is the same on the storage as in the pod, provided that the pod's user namespace maps it.

// highestID returns the highest user or group that the pod's spec names.
func (r Request) highestID() (highest uint32) {
	for _, group := range r.Pod.Groups {
		highest = max(highest, group)
	}
	for _, m := range r.Pod.Mounts {
		highest = max(highest, ptr.Deref(m.User, 0), ptr.Deref(m.Group, 0))
	}
	return highest
}

func (r Request) isUnmapped(id uint32) bool { return r.Pod.MappedIDs != 0 && id >= r.Pod.MappedIDs }

// namesUnmappedID reports whether the pod cannot start, and so is no reason to change a volume.
func (r Request) namesUnmappedID() bool { return r.isUnmapped(r.highestID()) }

// leavesDefaultMap reports whether a pass changes the top's group from one that user namespaces map by default to one that they do not.
func leavesDefaultMap(top Observation, target perms.Target) bool {
	return !target.KeepGroup && top.GID < cluster.DefaultMappedIDs && target.Group >= cluster.DefaultMappedIDs
}

// writesWithoutMapping reports whether another pod writes from a user namespace that does not map a group, and so could
// write to nothing that has it. The API does not show the namespace's size. It is taken to be the default or this
// pod's, whichever is larger, unless the other pod is in the group itself.
func (r Request) writesWithoutMapping(m cluster.Consumer, group uint32) bool {
	mapsGroup := group < max(cluster.DefaultMappedIDs, r.Pod.MappedIDs) || identityOf(m).InGroup(group)
	return m.UserNamespace && !m.ReadOnly && !mapsGroup
}

func (r Request) cannotStart(state State) Verdict {
	if r.Pod.MappedIDsAssumed {
		return because(state, fmt.Sprintf("the pod has hostUsers: false, and kubelet has yet to show whether its user namespace maps the ID %d", r.highestID()))
	}
	return Verdict{
		State: state,
		Cause: fmt.Sprintf("the pod has hostUsers: false and the ID %d, which its user namespace does not map, so it cannot start and nothing is changed for it",
			r.highestID()),
		Remedy: fmt.Sprintf("Use IDs below %d in its securityContext, and recreate the pod.", r.Pod.MappedIDs),
		More:   "Remove hostUsers: false, and recreate the pod.\nAs an admin, raise kubelet's setting userNamespaces.idsPerPod.",
	}
}

// deniedAsUnmapped reports whether an entry's mode lets the pod write, and the kernel does not:
// it allows no write to an inode whose owner or group the mount does not map.
func (r Request) deniedAsUnmapped(entry perms.Attrs) bool {
	if !r.isUnmapped(max(entry.UID, entry.GID)) || r.ReadOnly() {
		return false
	}
	return slices.ContainsFunc(r.processes(), func(p process) bool { return p.Access(entry)&write != 0 })
}

// judgeUnmapped returns the Warning for a top, or else for entries, that are deniedAsUnmapped. It waits for the
// real size of the user namespace. A check need not: the assumed size is the least, so its findings cover any other.
func (r Request) judgeUnmapped(c Checked) (Verdict, bool) {
	if r.Pod.MappedIDsAssumed {
		return Verdict{}, false
	}
	var entries []Entry
	for _, f := range c.Findings.Entries {
		if isInScope(f) && r.deniedAsUnmapped(f.Attrs) {
			entries = append(entries, entryOf(f))
		}
	}
	v := Verdict{
		State:  NoAccess,
		Remedy: "Remove hostUsers: false, and recreate the pod.",
		More:   fmt.Sprintf("As root, from a pod without it or on the server, chown them to IDs below %d.", r.Pod.MappedIDs),
		Key:    "unmapped IDs",
	}
	var denied string
	switch {
	case r.deniedAsUnmapped(c.Top.Attrs):
		denied = fmt.Sprintf("%s (%s)", r.noun(), c.Top.Attrs)
	case entries != nil:
		denied, v.More = examples(entries), v.More+"\n"+r.exclusion(entries)[0].String()
	default:
		return Verdict{}, false
	}
	v.Cause = fmt.Sprintf("the pod cannot write to %s: it has hostUsers: false, and its user namespace does not map that owner or group", denied)
	return v, true
}
