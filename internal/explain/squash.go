package explain

import (
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// assumeSquash guesses what the agent would learn by asking the server, which takes capabilities that a pod lacks.
// On NFS, a top that nobody owns is taken as the sign of root squash.
func (t *Trace) assumeSquash() {
	top := &t.Mount.Top
	if !policy.IsNFS(t.Mount.Type) || !perms.Unmapped(top.UID) {
		return
	}
	// A setgid top has been given a real group. If that shows as nobody's too, NFSv4 ID mapping is the likelier cause.
	const setgid = 0o2000
	idsAreUnmapped := top.Mode&setgid != 0 && perms.Unmapped(top.GID) && t.Mount.Type == "nfs4"
	serverHasAnswered := top.Export != perms.ExportUnknown && top.Export != perms.ExportRootIsOwner
	if idsAreUnmapped || serverHasAnswered {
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

// squashNote is for a subject that is root. Under root squash it has only the access of the user nobody.
func (q Question) squashNote() string {
	if !q.Mount.Top.Export.Squashes() {
		return "The server may treat root as nobody (root_squash)."
	}
	return fmt.Sprintf(`The volume (%s) has the signs of root squash. The server then takes root for user %d, and root's chown fails with "Operation not permitted". `+
		"Run the pod as the user that its program needs, with an fsGroup, or have the server export it with no_root_squash.", q.Mount.Top.Attrs, q.Mount.Top.UID)
}
