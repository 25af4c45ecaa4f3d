package explain

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// assumeSquash stands in for the server's answers, which take capabilities that a pod lacks.
// A top of nobody's on NFS is the sign of root squash, unless the group's name is lost too.
func (t *Trace) assumeSquash() {
	top := &t.Mount.Top
	const setgid = 0o2000
	isUnmapped := top.Mode&setgid != 0 && perms.Unmapped(top.GID) && t.Mount.Type == "nfs4"
	isAnswered := top.Export != perms.ExportUnknown && top.Export != perms.ExportRootIsOwner
	if !strings.HasPrefix(t.Mount.Type, "nfs") || !perms.Unmapped(top.UID) || isUnmapped || isAnswered {
		return
	}
	top.Export = perms.ExportRootIsOwner
	for i, step := range t.Steps {
		switch _, onMount := t.Mount.Relative(step.Path); {
		case !onMount, step.Export != perms.ExportUnknown:
		case step.UID == top.UID:
			t.Steps[i].Export = perms.ExportRootIsOwner
		default:
			t.Steps[i].Export = perms.ExportSquashesRoot
		}
	}
}

// squashNote is for root, which may do all that the modes allow nobody, and no more.
func (q Question) squashNote() string {
	if !q.Mount.Top.Export.Squashes() {
		return "The server may treat root as nobody (root_squash)."
	}
	return fmt.Sprintf(`The volume (%s) has the signs of root squash. The server then takes root for user %d, and root's chown fails with "Operation not permitted". `+
		"Run the pod as the user that its program needs, with an fsGroup, or have the server export it with no_root_squash.", q.Mount.Top.Attrs, q.Mount.Top.UID)
}
