package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Question is a trace, and who wants to do what at its end.
type Question struct {
	Trace
	// Who names the subject at the start of a sentence.
	Who     string
	Subject Subject
	Access  Access
	// DropsTo is the user that an image which starts as root is told to become, if the pod shows one.
	DropsTo *perms.Identity
	// RandomLevel and OwnType say that the subject's SELinux level and type may not be the observer's.
	RandomLevel, OwnType bool
}

// denial is the first step that lacks some of what the question needs of it.
type denial struct {
	index int
	Step
	needed, lacking perms.Mode
}

// Explain answers a question. It calls agent only if the agent has a part in the answer.
func Explain(q Question, agent func(denied Step) Agent) Explanation {
	e := Explanation{Who: q.Who, Path: q.Path, Identity: q.Subject.String(), Answer: Allowed}
	if q.Access == Usual && q.Mount.ReadOnly {
		q.Access = Read
		e.Notes = append(e.Notes, "Any write fails, whatever the modes. "+q.readOnly()+" "+readOnlyRemedy)
	}
	e.Access = cmp.Or(string(q.Access), "read and write")
	if q.End == Missing {
		if q.Access == Read {
			e.Answer, e.Reason = Absent, "The path does not exist."
		} else {
			e.Access = "create"
		}
	}

	if index, denied := q.deniedBySELinux(); denied {
		q.explainSELinux(&e, index)
		return e
	}
	if q.Survey != nil {
		e.Notes = append(e.Notes, q.Survey.String())
	}

	e.Steps = entriesOf(q.Steps)
	d, denied := q.firstDenial()
	if denied {
		e.endAt(Denied, q.Steps[:d.index+1])
		if q.Access == Usual && q.End != Missing {
			e.Access = cmp.Or(map[perms.Mode]string{read: "read", write: "write"}[d.lacking], "read or write")
		}
	}
	dropped, deniedIfDropped := q.afterDrop()
	switch {
	case q.deniedAsUnmapped():
		q.explainUnmapped(&e)
	case q.lacksOwnership():
		q.explainOwnership(&e, agent(q.last()))
	case deniedIfDropped && (!denied || q.looksAsIfItDrops()):
		dropped.explainDrop(&e, agent)
	case denied:
		q.explainDenial(&e, d, agent)
	case q.End == Blocked:
		e.Answer = Unknown
		e.Reason = fmt.Sprintf("The modes allow it as far as %s, which the pod that checked (%s) may not enter.", text.Quote(q.last().Path), q.Observer)
		e.Notes = append(e.Notes, q.otherCauses(q.last())...)
	case e.Answer == Allowed:
		e.Reason = "The modes allow it."
		if q.observed() {
			e.Reason = "The kernel allows it, when asked with this identity."
		}
		e.Notes = slices.Concat(e.Notes, q.ownerOnlyCalls(agent), q.otherCauses(q.last()))
	}
	return e
}

// explainDenial says what denies a step: the mount, an attribute, the server or, most often, its mode.
func (q Question) explainDenial(e *Explanation, d denial, agent func(Step) Agent) {
	lacksWrite := d.lacking&write != 0
	switch {
	case lacksWrite && q.Mount.ReadOnly:
		e.Reason, e.Remedy = q.readOnly(), readOnlyRemedy
	case lacksWrite && d.Immutable:
		e.Reason = fmt.Sprintf("The %s is marked immutable.", kindOf(d.Step))
		e.Remedy = "The storage's admin can remove that mark, with chattr -i."
	case q.Subject.has(d.lacking, d.Attrs):
		e.Reason = fmt.Sprintf("The modes allow it, but the kernel or the server does not let %s %s the %s.", q.Subject.user(), verbs(d.lacking), kindOf(d.Step))
		e.Notes = append(e.Notes, q.otherCauses(d.Step)...)
	default:
		e.Reason = q.reason(d)
		if q.Subject.UID == nil {
			e.Answer = Unknown
			e.Reason = fmt.Sprintf("The image's user is not known, and may be root or the %s's owner. If it is neither: %s", kindOf(d.Step), e.Reason)
		}
		if !q.onVolume(d.Step) {
			e.Agent = "It is not on a volume, so the agent never changes it."
			return
		}
		q.addRemedies(e, d, agent(d.Step))
	}
}

func (q Question) onVolume(step Step) bool {
	_, onMount := q.Mount.Relative(step.Path)
	return onMount && q.Mount.Point != "/"
}

func (q Question) last() Step { return q.Steps[len(q.Steps)-1] }

// observed reports whether the trace was made with the subject's own identity. The kernel's answers
// then count for more than the modes, since they allow for ACLs and for the server's ID mapping.
func (q Question) observed() bool { return q.Subject.equal(q.Observer) }

func (q Question) firstDenial() (denial, bool) {
	for i, step := range q.Steps {
		needed, granted := q.needs(i), q.Subject.access(step.Attrs)
		if q.observed() {
			granted = step.Granted
		} else if q.Mount.ReadOnly || step.Immutable {
			granted &^= write
		}
		if q.observed() && q.End == Blocked && i == len(q.Steps)-1 {
			granted &^= search // Whatever access(2) has said.
		}
		if lacking := needed &^ granted; lacking != 0 {
			return denial{i, step, needed, lacking}, true
		}
	}
	return denial{}, false
}

// needs returns the bits that the question takes on step i.
func (q Question) needs(i int) perms.Mode {
	switch {
	case i < len(q.Steps)-1, q.End == Blocked:
		return search
	case q.End == Missing:
		return q.Access.bits()&write | search
	case q.Steps[i].Type.IsDir():
		return q.Access.bits() | search
	default:
		return q.Access.bits()
	}
}

const readOnlyRemedy = "Remove readOnly from the pod's volumeMount and from its persistentVolumeClaim volume. " +
	"If neither has it, it is in the PersistentVolume or its mountOptions."

func (q Question) readOnly() string { return text.Quote(q.Mount.Point) + " is mounted read-only." }

// reason says which of the mode's three classes counts. Only the first that fits does.
func (q Question) reason(d denial) string {
	who, lacking := q.Subject.user(), verbs(d.lacking)
	reason := fmt.Sprintf("The %s has mode %s, owner %d and group %d, and ", kindOf(d.Step), d.Mode, d.UID, d.GID)
	switch {
	case q.Subject.owns(d.Attrs):
		return reason + fmt.Sprintf("its owner may not %s it.", lacking)
	case d.ExtendedACL:
		return reason + fmt.Sprintf("an ACL that does not let %s %s it.", who, lacking)
	case q.Subject.InGroup(d.GID):
		return reason + fmt.Sprintf("%s is in that group, which may not %s it.", who, lacking)
	default:
		return reason + fmt.Sprintf("%s is neither the owner nor in the group. Others may not %s it.", who, lacking)
	}
}

func kindOf(step Step) string {
	if step.Type.IsDir() {
		return "directory"
	}
	return "file"
}
