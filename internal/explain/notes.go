package explain

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// ownerOnlyCalls names what fails with "Operation not permitted" although the path is writable.
func (q Question) ownerOnlyCalls(agent func(Step) Agent) (notes []string) {
	const sticky = 0o1000
	last := q.last()
	if q.End != Reached || q.Access == Read || q.Subject.IgnoresModes {
		return nil
	}
	if !q.Subject.owns(last.Attrs) {
		notes = append(notes, strings.TrimSpace(fmt.Sprintf("Only its owner, user %d, may call chmod on it or set its times, as tar, rsync -a and git do. %s",
			last.UID, q.toOwnIt(agent))))
	}
	if len(q.Steps) > 1 && last.Path != q.Mount.Point {
		dir := q.Steps[len(q.Steps)-2]
		othersSticky := dir.Mode&sticky != 0 && !q.Subject.owns(dir.Attrs) && !q.Subject.owns(last.Attrs)
		if othersSticky || !q.Subject.has(write, dir.Attrs) {
			notes = append(notes, fmt.Sprintf("Its directory (%s) does not let %s delete, rename or replace it, as many editors do to save a file.", dir.Attrs, q.Subject.user()))
		}
	}
	return notes
}

// toOwnIt says how the last step could get another owner. It needs the agent's request, since only the
// PersistentVolume shows whether the storage takes owners from an access point or a mount option.
func (q Question) toOwnIt(agent func(Step) Agent) string {
	if !q.onVolume(q.last()) {
		return ""
	}
	switch setting, decidesOnOwners := agent(q.last()).Request.OwnerSetting(); {
	case decidesOnOwners:
		return setting.String()
	case q.Mount.Top.Export.Squashes():
		return "The server squashes root, so an owner can be changed only there."
	default:
		return "The annotation rwx-fsgroup/owner gives a volume to a user."
	}
}

// otherCauses names what can deny a step although its mode allows.
func (q Question) otherCauses(step Step) (notes []string) {
	nfs := policy.IsNFS(q.Mount.Type)
	if step.ExtendedACL {
		notes = append(notes, "It has an ACL, which the mode does not show. See getfacl or nfs4_getfacl.")
	}
	if q.Subject.isRoot() {
		notes = append(notes, q.squashNote())
	}
	if groups := len(q.Subject.AllGroups()) - 1; nfs && groups > policy.MaxAuthSysGroups {
		notes = append(notes, fmt.Sprintf("NFS sends the server only %d of these %d supplementary groups.", policy.MaxAuthSysGroups, groups))
	}
	showsNobody := perms.Unmapped(step.UID) || perms.Unmapped(step.GID)
	if nfs && showsNobody && !step.Export.Squashes() {
		notes = append(notes, fmt.Sprintf("%d:%d may stand for IDs that the node cannot map: compare the NFSv4 domains of the node and the server.", step.UID, step.GID))
	}
	if q.mayBeUnmapped(step) {
		notes = append(notes, fmt.Sprintf("%d may stand for an ID that the user namespace does not map, and then no write is allowed. %s", overflowID, unmappedRemedy))
	}
	if namedSquash := q.Subject.isRoot() && q.Mount.Top.Export.Squashes(); !namedSquash {
		notes = append(notes, "The server can deny it: it may look up the user's groups itself (NFS with --manage-gids or Kerberos), "+
			"map IDs in its own way (NFSv4 ID mapping, all_squash, an access point), or export the volume read-only.")
	}
	return append(notes, q.securityModuleNote(step))
}
