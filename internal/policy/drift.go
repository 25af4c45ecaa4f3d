package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxExamples keeps a message short enough for an Event, with both of its remedies.
const maxExamples = 3

// denial is an entry that a pass would correct, and that denies the pod until then.
type denial struct {
	perms.Finding
	unreadable bool
}

// Drift tells a pod of the entries in a check of a finished scope that are certain to deny
// it. A teammate's file that it can only read is no Warning, since that is often meant so.
func Drift(r Request, findings []perms.Finding) (verdict Verdict, warning, found bool) {
	if !r.denialCanBeCertain() {
		return Verdict{}, false, false
	}
	var grave, mild []denial
	for _, entry := range findings {
		switch d, denies := r.denialBy(entry); {
		case !denies:
		case d.unreadable || d.UID == 0:
			grave = append(grave, d)
		default:
			mild = append(mild, d)
		}
	}
	denials := slices.Concat(grave, mild)
	if len(denials) == 0 {
		return Verdict{}, false, false
	}
	return Verdict{State: Drifted, Cause: describeDrift(denials), Remedy: r.driftRemedy()}, grave != nil, true
}

// denialBy finds nothing in a private entry that only an owner would cure: that is left on purpose.
func (r Request) denialBy(entry perms.Finding) (denial, bool) {
	if perms.Unmapped(entry.UID) || perms.Unmapped(entry.GID) {
		return denial{}, false
	}
	var lacks perms.Mode
	for _, m := range r.mounts() {
		lacks |= r.identity(m).Access(entry.Want) &^ r.maxAccess(m, entry.Attrs)
	}
	if r.ReadOnly() {
		lacks &^= write
	}
	return denial{entry, lacks&read != 0 || entry.Type.IsDir() && lacks&search != 0}, lacks != 0
}

func describeDrift(denials []denial) string {
	var examples []string
	for _, d := range denials[:min(len(denials), maxExamples)] {
		verb := "write to"
		if d.unreadable {
			verb = "read"
		}
		examples = append(examples, fmt.Sprintf("%s %s (%s)", verb, text.Quote(d.Path), d.Attrs))
	}
	cause := "files were added or changed after its permissions were set, and the pod cannot " + strings.Join(examples, ", or ")
	if more := len(denials) - len(examples); more > 0 {
		cause += fmt.Sprintf("; a check found %d more", more)
	}
	return cause
}

func (r Request) driftRemedy() string {
	f := r.inForce()
	var consent []annotation
	shorter := r.PluginRescan()
	if shorter != "" {
		shorter = " (with the plugin: " + shorter + ")"
	}
	if !f.consented {
		consent = []annotation{{AnnotationEnabled, "true"}}
	}
	remedy := fmt.Sprintf("To correct them once, run `%s`%s.", r.command(append(consent, rescanNow())...), shorter)
	if !isTrue(f.maintain) {
		remedy += fmt.Sprintf(" To have them corrected from now on, run `%s`.", r.command(append(consent, annotation{AnnotationMaintain, "true"})...))
	}
	return remedy + r.auditNote(f) + r.ExplainAdvice(r.Pod.Name)
}
