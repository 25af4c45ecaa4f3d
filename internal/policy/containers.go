package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// The access bits of one class.
const (
	read, write, search perms.Mode = 0o4, 0o2, 0o1
	allAccess                      = read | write | search
)

// decidingMounts returns a pod's writable mounts of a claim or, if it only reads, all of them.
func decidingMounts(pod *cluster.Pod, claim string) []cluster.ClaimMount {
	if writable := pod.WritableMounts(claim); writable != nil {
		return writable
	}
	return mountsOf(pod, claim)
}

func mountsOf(pod *cluster.Pod, claim string) []cluster.ClaimMount {
	return slices.DeleteFunc(slices.Clone(pod.Mounts), func(m cluster.ClaimMount) bool { return m.Claim != claim })
}

// mounts returns the deciding mounts that show the scope's top. A subPathExpr may
// show any subPath, and so may any subPath if the scope was renamed or is behind a symlink.
func (r Request) mounts() []cluster.ClaimMount {
	all := decidingMounts(r.Pod, r.Claim.Name)
	showing := slices.DeleteFunc(slices.Clone(all), func(m cluster.ClaimMount) bool {
		mayExpandToScope := r.SubPath != "" && strings.Contains(m.SubPath, "$(")
		return path.Clean(m.SubPath) != path.Clean(r.SubPath) && !mayExpandToScope
	})
	if len(showing) == 0 {
		return all
	}
	return showing
}

// runAs returns the one ID that the scope's containers name, or nil if they name none
// or several. Containers that run as root need nothing, and count only if all do.
func (r Request) runAs(id func(cluster.ClaimMount) *uint32) *uint32 {
	mounts := r.mounts()
	if others := slices.DeleteFunc(slices.Clone(mounts), func(m cluster.ClaimMount) bool { return isRoot(m.User) }); len(others) > 0 {
		mounts = others
	}
	if len(mounts) == 0 || slices.ContainsFunc(mounts, func(m cluster.ClaimMount) bool { return !ptr.Equal(id(m), id(mounts[0])) }) {
		return nil
	}
	return id(mounts[0])
}

func (r Request) runAsUser() *uint32 {
	return r.runAs(func(m cluster.ClaimMount) *uint32 { return m.User })
}

func (r Request) runAsGroup() *uint32 {
	return r.runAs(func(m cluster.ClaimMount) *uint32 { return m.Group })
}

func isRoot(user *uint32) bool { return user != nil && *user == 0 }

// identity returns what a container runs as: what the runtime has reported, or else what its spec suggests.
// One without a runAsGroup is usually in group 0.
func (r Request) identity(m cluster.ClaimMount) perms.Identity {
	if user := m.Reported; user != nil { // Without ExtraGroup: the annotation may have been added since the container started.
		return perms.Identity{UID: &user.UID, GID: user.GID, Groups: slices.Concat(r.Pod.Groups, user.Groups)}
	}
	groups := r.Pod.Groups
	if r.Volume.ExtraGroup != nil {
		groups = append(slices.Clip(groups), *r.Volume.ExtraGroup)
	}
	return perms.Identity{UID: m.User, GID: ptr.Deref(m.Group, 0), Groups: groups}
}

// PrimaryGroups returns the primary groups of the containers that write to the scope.
// What they create in a directory without setgid gets one of these.
func (r Request) PrimaryGroups() (groups []uint32) {
	for _, m := range r.mounts() {
		groups = append(groups, r.identity(m).GID)
	}
	return groups
}

// RunsAsRoot reports whether all containers that write to the scope are known to run as root.
func (r Request) RunsAsRoot() bool {
	mounts := r.mounts()
	return len(mounts) > 0 && !slices.ContainsFunc(mounts, func(m cluster.ClaimMount) bool { return !isRoot(r.identity(m).UID) })
}

// NeedsNoPass reports whether the pod is no reason to change existing data. Root can use it as it
// is, and a program that runs as root, such as sshd or logrotate, may refuse what a group can write to.
// A pass that has begun is completed, even if the runtime has reported the user only since.
func (r Request) NeedsNoPass() bool { return r.RunsAsRoot() && !r.PassBegun && !r.asksForPass() }

// asksForPass reports whether someone has asked for this very volume to be changed. A
// setting such as maintain, which is for all volumes, is no such request.
func (r Request) asksForPass() bool {
	opts := r.effective()
	namesID := opts.group != nil || opts.ownerID() != nil
	isAnnotated := isTrue(opts.annotated.acl) || isTrue(opts.annotated.maintain)
	return namesID || isAnnotated || r.RescanRequested
}

// canBeDenied reports whether a container is still there, and is certain not to be root.
func (r Request) canBeDenied(m cluster.ClaimMount) bool {
	user := r.identity(m).UID
	if user == nil {
		return !m.Done && m.NonRoot
	}
	return !m.Done && *user != 0
}

// remaining leaves out the containers that are done, unless all are.
func remaining(mounts []cluster.ClaimMount) []cluster.ClaimMount {
	if rest := slices.DeleteFunc(slices.Clone(mounts), func(m cluster.ClaimMount) bool { return m.Done }); len(rest) > 0 {
		return rest
	}
	return mounts
}

// process is a container that can be denied, and how much is known of it.
type process struct {
	perms.Identity
	runAsGroup *uint32
	// groupsKnown says that its image adds no groups besides these.
	groupsKnown bool
}

// processes returns the scope's containers that can be denied.
func (r Request) processes() (all []process) {
	for _, m := range r.mounts() {
		if r.canBeDenied(m) {
			// Only the runtime can report the image's groups. One that has not by the time the pod runs never will.
			known := m.Reported != nil || m.Group != nil && !r.Pod.Starting
			all = append(all, process{r.identity(m), m.Group, known})
		}
	}
	return all
}

// seenByServer applies asServerSees to each process, in place.
func seenByServer(processes []process, top perms.Top) []process {
	for i, p := range processes {
		processes[i].Identity = asServerSees(p.Identity, top)
	}
	return processes
}

func (p process) String() string {
	if p.UID == nil {
		return "the pod's user"
	}
	return fmt.Sprint("user ", *p.UID)
}

func (p process) owns(entry perms.Attrs) bool { return p.UID != nil && *p.UID == entry.UID }

// maxAccess returns the most access to an entry that p may have. If its user is not known, it may
// be the owner. If its groups are not, it may be in the entry's group or outside it.
func (p process) maxAccess(entry perms.Attrs) perms.Mode {
	access := p.Access(entry)
	if p.UID == nil && entry.UID != 0 {
		access |= perms.Identity{UID: &entry.UID}.Access(entry)
	}
	if !p.groupsKnown {
		inGroup, outside := p.Identity, p.Identity
		inGroup.GID, outside.GID = entry.GID, ptr.Deref(p.runAsGroup, entry.GID+1)
		access |= inGroup.Access(entry) | outside.Access(entry)
	}
	return access
}

// needs returns the access to the top that the pod mounts the scope for.
func (r Request) needs() perms.Mode {
	if r.ReadOnly() {
		return search
	}
	return write | search
}

// HasAccess reports whether the top's mode shows that every container which mounts
// the scope can do there what it is mounted for: create files or, for a reader, open them.
func (r Request) HasAccess(top perms.Top) bool {
	return r.isLetIn(Denial{Top: Observation{Top: top}, TopNeeds: r.needs(), ofAnyContainer: true})
}

// inGroup reports whether every container that mounts the claim is in a group.
func (r Request) inGroup(group uint32) bool {
	return !slices.ContainsFunc(remaining(mountsOf(r.Pod, r.Claim.Name)), func(m cluster.ClaimMount) bool { return !r.identity(m).InGroup(group) })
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
