package policy

import (
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Neighbours is who else uses a scope's storage, on any node.
type Neighbours struct {
	Mounters cluster.Mounters
	// Bindings are other PersistentVolumes that lead to the same storage.
	Bindings []cluster.Binding
}

// reach returns the part of the scope that a mount of another subPath shows, which is empty for all of it.
func (r Request) reach(subPath string) (within string, reaches bool) {
	if subPath == "" || subPath == r.SubPath || strings.HasPrefix(r.SubPath, subPath+"/") {
		return "", true
	}
	if r.SubPath == "" {
		return subPath, true
	}
	return strings.CutPrefix(subPath, r.SubPath+"/")
}

// neighboursIn returns those whose mounts reach into the scope.
func (r Request) neighboursIn(top *Observation) (mounters cluster.Mounters) {
	if r.Neighbours == nil || top == nil {
		return nil
	}
	// Kubelet has just made such a directory for this pod. Those who see it only from above had nothing there.
	isNew := r.isNewSubPath(top)
	for _, m := range r.Neighbours.Mounters {
		if within, reaches := r.reach(m.SubPath); reaches && (!isNew || within != "" || m.SubPath == r.SubPath) {
			mounters = append(mounters, m)
		}
	}
	return mounters
}

func identityOf(m cluster.Mounter) perms.Identity {
	return perms.Identity{UID: m.UID, GID: m.GID, Groups: m.Groups}
}

// seesTop reports whether a neighbour's mount shows the scope's top, and not only a subPath below it.
func (r Request) seesTop(m cluster.Mounter) bool {
	within, _ := r.reach(m.SubPath)
	return within == ""
}

// loserOfTop returns a bystander that would lose access to the top if it got the target's group, or nil.
func (r Request) loserOfTop(top *Observation, target perms.Target) *cluster.Mounter {
	for _, m := range r.neighboursIn(top) {
		losesByMode := r.seesTop(m) && target.TakesTopFrom(asServerSees(identityOf(m), top.Top), top.Attrs)
		if losesByMode || leavesDefaultMap(*top, target) && r.writesWithoutMapping(m, target.Group) {
			return &m
		}
	}
	return nil
}

// groupsOfBystanders returns every group of the neighbours that are neither root nor in a group.
func (r Request) groupsOfBystanders(top *Observation, group uint32) (groups []uint32) {
	for _, m := range r.neighboursIn(top) {
		if !isRoot(m.UID) && !identityOf(m).InGroup(group) {
			groups = append(append(groups, m.GID), asServerSees(identityOf(m), top.Top).Groups...)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// AsksForMore reports whether a pass for a target may take access from other pods below the
// top. Only then must they be listed for more than the top: to be spared, or to be told.
func AsksForMore(target perms.Target) bool {
	return target.Pinned || target.Rule == perms.Kubelet || takesEveryUsers(target)
}

// takesEveryUsers reports whether the target's owner is given other users' entries too, and not only root's.
func takesEveryUsers(target perms.Target) bool { return target.Owner != nil && target.Owner.All }

// NeedsPods reports whether a pass can take access from another pod, so that the claim's pods must be listed first.
func NeedsPods(top Observation, target perms.Target) bool {
	if leavesDefaultMap(top, target) {
		return true
	}
	if !top.HoldsData { // An empty top of root's without setgid is nobody's, and its pod must not wait for the API.
		return top.GID != target.Group && top.HasSetgid() || takesFromUser(top, target)
	}
	// A member of the top's group who owns nothing stands for all who could lose it.
	return AsksForMore(target) || target.TakesTopFrom(perms.Identity{GID: top.GID}, top.Attrs)
}

// NeedsVolumes reports whether a pass takes the top from a group or a user to whom another PersistentVolume may give it.
func NeedsVolumes(top Observation, d Decision) bool {
	repins := d.pin != nil && top.GID != d.Target.Group && top.OpenTo(top.GID)
	return NeedsPods(top, d.Target) && (repins || takesFromUser(top, d.Target))
}

func takesFromUser(top Observation, target perms.Target) bool {
	return top.UID != 0 && target.Owner.Takes(top.UID)
}

// Losers returns the neighbours that a pass has taken access from, as it was asked to.
// It does not know in which subPath a change below the top was made.
func (r Request) Losers(top *Observation, target perms.Target, pass perms.Result) (losers cluster.Mounters) {
	if !AsksForMore(target) {
		return nil
	}
	for _, m := range r.neighboursIn(top) {
		id := identityOf(m)
		loses := func(change perms.Loss) bool { return id.Loses(change.Before, change.After) }
		losesTop := r.seesTop(m) && loses(perms.Loss{Before: pass.Before.Attrs, After: pass.After.Attrs})
		// A member of the group gets all that it had, unless it owned the entry.
		mayLose := !id.InGroup(target.Group) || takesEveryUsers(target)
		if mayLose && (losesTop || slices.ContainsFunc(pass.Losses, loses)) {
			losers = append(losers, m)
		}
	}
	return losers
}

// groupRival returns the request of another claim whose pin has given the same storage its present group, or nil.
func (r Request) groupRival(top perms.Attrs) *Request {
	return r.rival(func(f inForce) bool { return f.pin() != nil && *f.pin() == top.GID })
}

// ownerRival is groupRival for a user ID as the owner.
func (r Request) ownerRival(top perms.Attrs) *Request {
	return r.rival(func(f inForce) bool { return f.owner != nil && !f.owner.OfPod && f.owner.ID == top.UID })
}

func (r Request) rival(insists func(inForce) bool) *Request {
	if r.Neighbours == nil {
		return nil
	}
	for _, other := range r.ThroughOthers(r.Neighbours.Bindings) {
		if f := other.inForce(); !isFalse(f.enabled) && insists(f) {
			return &other
		}
	}
	return nil
}

// ThroughOthers returns the same request through each of the bindings that leads to the same storage.
func (r Request) ThroughOthers(bindings []cluster.Binding) (others []Request) {
	for _, binding := range bindings {
		other := r
		other.Volume, other.Claim, other.Namespace = binding.Volume, binding.Claim, binding.Namespace
		if other.StorageID(other.Volume.Handle) == r.StorageID(r.Volume.Handle) {
			others = append(others, other)
		}
	}
	return others
}
