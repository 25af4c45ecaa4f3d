package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Context is an SELinux context, such as system_u:system_r:container_t:s0:c1,c2. It is empty without SELinux.
type Context string

// level returns the part from s0 on.
func (c Context) level() string {
	if parts := strings.SplitN(string(c), ":", 4); len(parts) == 4 {
		return parts[3]
	}
	return ""
}

// deniedBySELinux returns the first step that only SELinux can have closed. Its
// denials are the same for every user, so it goes by what the observer has met.
func (q Question) deniedBySELinux() (index int, denied bool) {
	index = slices.IndexFunc(q.Steps, func(step Step) bool {
		hasCategories := strings.Contains(step.Label.level(), ":")
		despiteModes := step.Granted == 0 && q.Observer.access(step.Attrs) != 0
		return hasCategories && step.Label.level() != q.Context.level() && despiteModes
	})
	if index < 0 && q.End == Hidden {
		index = len(q.Steps) - 1
	}
	return index, q.Context != "" && index >= 0
}

// explainSELinux answers for a step from deniedBySELinux.
func (q Question) explainSELinux(e *Explanation, index int) {
	step := q.Steps[index]
	isHidden := q.End == Hidden && index == len(q.Steps)-1
	e.Answer, e.Agent = Denied, "It changes no SELinux label, and its own checks do not see this denial."
	if q.Access == Usual {
		e.Access = "read or write"
	}
	if isHidden {
		e.Steps = entriesOf(q.Steps[:index])
		e.Reason = fmt.Sprintf("SELinux does not let %s read even the attributes of %s, whatever its mode. "+
			"It has no label that containers may use, as on a CephFS that was mounted without one.", q.Context, text.Quote(step.Path))
		e.Remedy = `As an admin, add context="system_u:object_r:container_file_t:s0" to the PersistentVolume's mountOptions, and recreate all of its pods.`
		if policy.IsNFS(q.Mount.Type) {
			e.Remedy = "As an admin, turn on the SELinux boolean virt_use_nfs on the node. Debian's policy calls it container_use_nfs."
		}
	} else {
		e.endAt(Denied, q.Steps[:index+1])
		e.Reason = fmt.Sprintf("SELinux keeps %s for the level %s, and denies it to %s. The runtime gives a volume the level of the last pod that has started with it.",
			text.Quote(step.Path), step.Label.level(), q.Context)
		e.Remedy = "Give all of the claim's pods the same securityContext.seLinuxOptions.level, and recreate them."
	}

	const askInside = " To be sure, run `nodeagent explain` in the container itself."
	switch {
	case q.OwnType:
		e.Answer = Unknown
		e.Reason += " That is the pod that checked. The container is privileged or has another SELinux type, and may be let in." + askInside
	case q.RandomLevel && !isHidden:
		e.Answer = Unknown
		e.Reason += " That may be this pod, which names no level and so has a random one. The pod that checked cannot have the same." + askInside
	}
}

// securityModuleNote is for a step that may be denied although its mode allows.
func (q Question) securityModuleNote(step Step) string {
	if q.Context == "" || step.Label == "" {
		return "SELinux or AppArmor can deny it: look for a denial in the node's audit log."
	}
	return fmt.Sprintf("SELinux can deny it: it has the label %s, and was checked as %s. Look for a denial in the node's audit log.", step.Label, q.Context)
}
