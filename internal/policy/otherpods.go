package policy

import (
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// OtherUsers has the other pods and PersistentVolumes that use a scope's storage, on any node.
type OtherUsers struct {
	// Consumers are the other pods.
	Consumers cluster.Consumers
	// Bindings are other PersistentVolumes that lead to the same storage.
	Bindings []cluster.Binding
}

// reach returns the part of the scope that another pod's subPath shows. For the scope "a", the subPath "a/b"
// shows "b", the subPaths "a" and "" show all of it, as "", and "c" does not reach it.
func (r Request) reach(subPath string) (within string, reaches bool) {
	if subPath == "" || subPath == r.SubPath || strings.HasPrefix(r.SubPath, subPath+"/") {
		return "", true
	}
	if r.SubPath == "" {
		return subPath, true
	}
	return strings.CutPrefix(subPath, r.SubPath+"/")
}

// otherPods returns the other pods whose mounts reach into the scope.
func (r Request) otherPods(top *Observation) (pods cluster.Consumers) {
	if r.OtherUsers == nil || top == nil {
		return nil
	}
	isNew := r.isNewSubPath(top)
	for _, m := range r.OtherUsers.Consumers {
		within, reaches := r.reach(m.SubPath)
		// Kubelet has just made a new subPath for this pod, so one that mounts a directory above it has nothing to lose there.
		mountsAbove := within == "" && m.SubPath != r.SubPath
		if reaches && (!isNew || !mountsAbove) {
			pods = append(pods, m)
		}
	}
	return pods
}

func identityOf(m cluster.Consumer) perms.Identity {
	return perms.Identity{UID: m.UID, GID: m.GID, Groups: m.Groups}
}

// seesTop reports whether another pod's mount shows the scope's top, and not only a subPath below it.
func (r Request) seesTop(m cluster.Consumer) bool {
	within, _ := r.reach(m.SubPath)
	return within == ""
}

// loserOfTop returns another pod that would lose access to the top if it got the target's group, or nil.
func (r Request) loserOfTop(top *Observation, target perms.Target) *cluster.Consumer {
	for _, m := range r.otherPods(top) {
		losesByMode := r.seesTop(m) && target.TakesTopFrom(asServerSees(identityOf(m), top.Top), top.Attrs)
		losesByMapping := leavesDefaultMap(*top, target) && r.writesWithoutMapping(m, target.Group)
		if losesByMode || losesByMapping {
			return &m
		}
	}
	return nil
}

// groupsToSpare returns the groups whose entries a hand-over to group must leave: all those of
// the other pods that are neither root nor in that group.
func (r Request) groupsToSpare(top *Observation, group uint32) (groups []uint32) {
	for _, m := range r.otherPods(top) {
		if !isRoot(m.UID) && !identityOf(m).InGroup(group) {
			groups = append(groups, m.GID)
			groups = append(groups, asServerSees(identityOf(m), top.Top).Groups...)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// mayLockOutOthers reports whether a pass for a target may take access from other pods below the
// top. Only then must they be listed for more than the top: to be spared, or to be told.
func mayLockOutOthers(target perms.Target) bool {
	return target.Pinned || target.Rule == perms.Kubelet || takesEveryUsers(target)
}

// takesEveryUsers reports whether the target's owner is given other users' entries too, and not only root's.
func takesEveryUsers(target perms.Target) bool { return target.Owner != nil && target.Owner.All }

// NeedsPods reports whether a pass can take access from another pod, so that the claim's pods must be listed first.
func NeedsPods(top Observation, target perms.Target) bool {
	if leavesDefaultMap(top, target) {
		return true
	}
	if !top.HoldsData { // No pod relies on an empty top of root's without setgid, so a new volume need not wait for the API.
		return top.GID != target.Group && top.HasSetgid() || takesFromUser(top, target)
	}
	// A member of the top's group who owns nothing stands for all who could lose it.
	return mayLockOutOthers(target) || target.TakesTopFrom(perms.Identity{GID: top.GID}, top.Attrs)
}

// NeedsVolumes reports whether a pass takes the top from a group or a user to whom another PersistentVolume may give it.
func NeedsVolumes(top Observation, d Decision) bool {
	repins := d.pin != nil && top.GID != d.Target.Group && top.OpenTo(top.GID)
	return NeedsPods(top, d.Target) && (repins || takesFromUser(top, d.Target))
}

func takesFromUser(top Observation, target perms.Target) bool {
	return top.UID != 0 && target.Owner.Takes(top.UID)
}

// Losers returns the other pods that a pass has taken access from, as it was asked to.
// It does not know in which subPath a change below the top was made.
func (r Request) Losers(top *Observation, target perms.Target, pass perms.Result) (losers cluster.Consumers) {
	if !mayLockOutOthers(target) {
		return nil
	}
	for _, m := range r.otherPods(top) {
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

// otherVolume returns another PersistentVolume for the same storage whose option, the pin or the owner,
// is set to id, or nil. If the top has that ID, two passes would take it from each other for ever.
func (r Request) otherVolume(option func(options) *uint32, id uint32) *cluster.Volume {
	if r.OtherUsers == nil {
		return nil
	}
	for _, other := range r.ThroughOthers(r.OtherUsers.Bindings) {
		if opts := other.effective(); !isFalse(opts.enabled) && ptr.Equal(option(opts.options), &id) {
			return other.Volume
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
