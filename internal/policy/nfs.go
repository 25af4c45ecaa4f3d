package policy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is about NFS servers that judge a request by other IDs than the client has sent:
// root squash, all_squash, manage-gids and NFSv4 ID mapping.

// MaxAuthSysGroups is how many supplementary groups an NFS client sends under AUTH_SYS.
const MaxAuthSysGroups = 16

// IsNFS reports whether a file system's type, as the mount table has it, is a version of NFS.
func IsNFS(fileSystem string) bool { return strings.HasPrefix(fileSystem, "nfs") }

// onNFS goes by the mount or, where only the API is known, by the driver.
func (r Request) onNFS() bool { return IsNFS(r.FileSystem) || r.traits().nfs }

// kubeletWasRefused reports whether kubelet's walk has met root squash. Its chown then fails, and its chmod
// does not: it leaves a provisioner's top as 2775 65534:65534, and takes setgid from 2775 65534:100.
func (e *evaluation) kubeletWasRefused() bool {
	if e.top == nil || !e.kubeletWalks() {
		return false
	}
	return e.top.Export.Squashes() && (!e.top.Marked() || e.top.HasRootsGroup())
}

// asServerSees adds nobody's group for a member of group 0, since root squash maps that group as it does
// user 0. A container without a runAsGroup is usually a member. The result is for comparing with modes only:
// the server must be asked with the container's real IDs, and nobody's group is never one to pin.
func asServerSees(id perms.Identity, top perms.Top) perms.Identity {
	if top.Export.Squashes() && id.InGroup(0) {
		id.Groups = slices.Concat(id.Groups, perms.UnmappedIDs())
	}
	return id
}

// sharesOneUser is for a server on which every pod is the top's owner.
func sharesOneUser(top perms.Top) Verdict {
	return because(LeftToDriver, fmt.Sprintf("the server lets any user write to it (%s), as under all_squash or mapall, so fsGroup has no effect", top.Attrs))
}

const (
	toTrustRoot  = "Have the server's admin export it to the nodes writable, with no_root_squash and without all_squash."
	toMapNoUsers = "Have the server's admin remove all_squash or mapall from the export, or give the files to its anonuid; or make the export writable."
	toMapIDs     = "give the nodes and the server the same Domain in idmapd.conf and the same users, or have the server send numeric IDs."
)

// diagnoseExport says why the server lets no pass change an entry, and what its admin can do. Both are empty if it does let one.
func diagnoseExport(export perms.Export, owner uint32) (cause, remedy string) {
	switch {
	case export == perms.ExportSquashesRoot && owner == 0:
		return "the server does not let root change root's own files (root squash, or a read-only export)", toTrustRoot
	case export == perms.ExportSquashesRoot:
		return "the server squashes root", toTrustRoot
	case export == perms.ExportDeniesOwner:
		return "the server lets not even the owner write (all_squash, mapall, or a read-only export)", toMapNoUsers
	default:
		return "", ""
	}
}

// withServerCause adds to a verdict the server's part in it: squashing, or a top whose IDs may not be the real ones.
func (r Request) withServerCause(v Verdict, top perms.Top) Verdict {
	if cause, _ := diagnoseExport(top.Export, top.UID); cause != "" {
		v.Cause += "; " + cause
	}
	id := top.GID
	if !perms.Unmapped(id) {
		id = top.UID
	}
	mayMapIDs := r.FileSystem == "" || r.FileSystem == "nfs4"
	ownerIsReal := top.Export == perms.ExportRootIsOwner || top.Export == perms.ExportSquashesAll
	if !perms.Unmapped(id) || !mayMapIDs || ownerIsReal {
		return v
	}
	// No pod can have a group above MaxInt32, unlike nobody's 65534 or 99.
	if top.Export == perms.ExportHidesOwner || top.GID > math.MaxInt32 {
		// The server judges by the real IDs, so no remedy that uses the one shown can work.
		v.Cause += fmt.Sprintf("; %d is what NFSv4 ID mapping shows for a name that the node cannot map", id)
		v.Remedy, v.More = "To have the real IDs shown, "+toMapIDs, ""
		return v
	}
	v.Cause += fmt.Sprintf("; %d may be nobody, or come from NFSv4 ID mapping", id)
	v.More = strings.TrimSpace(fmt.Sprintf("If the server shows another ID than %d, %s\n%s", id, toMapIDs, v.More))
	return v
}

// Refusal completes the verdict on a pass that the storage has refused. If the server's answers
// show why, the remedies that work on such a server take the place of the verdict's own.
func (r Request) Refusal(v Verdict, top Observation) Verdict {
	if cause, _ := diagnoseExport(top.Export, top.UID); cause != "" {
		v.Remedy, v.Cause = "", fmt.Sprintf("its top directory (%s) cannot be changed", top.Attrs)
		v = v.withRemedies(r.Remedies(r.DenialByTop(top)))
	}
	return r.withServerCause(v, top.Top)
}

// squashedRoot is for a pod that runs as root, which a server that squashes root takes for nobody.
func (r Request) squashedRoot(top Observation) (v Verdict, warns bool) {
	entersByGroup := func(m cluster.ClaimMount) bool {
		id := asServerSees(r.identity(m), top.Top)
		id.UID = nil
		return top.GID != 0 && id.Access(top.Attrs).Has(r.needs())
	}
	ownsNothing := top.Export == perms.ExportSquashesRoot || top.Export == perms.ExportDeniesOwner
	isDenied := ownsNothing && !slices.ContainsFunc(r.mounts(), entersByGroup)
	switch cause, remedy := diagnoseExport(top.Export, top.UID); {
	case r.ReadOnly(), !top.Export.Squashes():
		return Verdict{}, false
	case isDenied:
		cause = fmt.Sprintf("root cannot write to %s (%s): %s", r.noun(), top.Attrs, cause)
		return Verdict{State: NoAccess, Cause: cause, Remedy: remedy, Key: "root is squashed"}, true
	default:
		return Verdict{
			State:  RunsAsRoot,
			Cause:  fmt.Sprintf("the pod runs as root, and %s (%s) has the signs of root squash, under which its own chown fails with \"Operation not permitted\"", r.noun(), top.Attrs),
			Remedy: "If it does, run the pod as the user that its program needs, with an fsGroup.",
			More:   toTrustRoot,
		}, false
	}
}

// asPrimary returns an identity whose supplementary group has become its primary one, if that is the top's.
// A server that looks up a user's groups itself still takes the primary group from the client.
// The identity has no other group, so its answer still counts when the runtime reports more of them.
func (r Request) asPrimary(id perms.Identity, top perms.Attrs) (_ perms.Identity, differs bool) {
	differs = r.onNFS() && id.GID != top.GID && id.InGroup(top.GID)
	return perms.Identity{UID: id.UID, GID: top.GID}, differs
}

// deniedByServer is the Warning for a top whose mode admits the pod, while the server does not.
// It names only those causes that the server's other answers leave possible.
func (r Request) deniedByServer(p process, c Checked) Verdict {
	top := c.Top
	v := Verdict{State: NoAccess, Key: causeKey("server", p)}
	v.Cause = fmt.Sprintf("the server does not let %s %s %s, although its mode (%s) does", p, r.verb(), r.noun(), top.Attrs)
	primary, differs := r.asPrimary(p.Identity, top.Attrs)
	primaryIsAllowed, _ := r.storageAnswer(c, primary)
	cause, remedy := diagnoseExport(top.Export, top.UID)
	switch {
	case differs && primaryIsAllowed:
		v.Remedy = fmt.Sprintf("Set the pod's securityContext.runAsGroup to %d, and recreate the pod.", top.GID)
		if len(p.Groups) > MaxAuthSysGroups {
			v.Cause += fmt.Sprintf(": NFS sends only %d of the pod's supplementary groups", MaxAuthSysGroups)
			break
		}
		v.Cause += ": it looks up that user's groups itself (manage-gids)"
		v.More = fmt.Sprintf("On the server, set manage-gids=n in /etc/nfs.conf, or add %s to group %d.", p, top.GID)
	case top.Export == perms.ExportDeniesOwner:
		v.Cause, v.Remedy = v.Cause+": "+cause, remedy
	case top.Export == perms.ExportSquashesRoot && top.UID == 0: // Root is denied, so no owner could be asked about.
		v.Cause, v.Remedy = v.Cause+": it maps every user to one (all_squash or mapall), or the export is read-only", toMapNoUsers
	default:
		v.Cause += ", so it goes by other IDs or rules than the pod's"
		v.Remedy = "Ask its admin to check the export: its ID mapping, its ACLs, and whether it is read-only."
	}
	return v
}

// serverRemedy is the remedy that only the server's admin has, if its export is what keeps a pass from an entry.
func serverRemedy(e Entry) []Remedy {
	if _, remedy := diagnoseExport(e.Export, e.UID); remedy != "" {
		return []Remedy{{Kind: OnServer, For: Admin, Action: strings.TrimSuffix(remedy, ".")}}
	}
	return nil
}
