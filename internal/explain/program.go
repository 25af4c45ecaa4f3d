package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file has the two causes that lie in the pod's program, and that the agent therefore cannot see:
// it must own its directory, or it drops from root to another user.

// lacksOwnership reports whether the subject gets as far as a directory that its program must own, and is not the owner.
func (q Question) lacksOwnership() bool {
	if q.OwnerFor == "" || q.End != Reached || q.Subject.mayBeRoot() {
		return false
	}
	if d, denied := q.firstDenial(); denied && d.index < len(q.Steps)-1 {
		return false
	}
	return q.onVolume(q.last()) && !q.Subject.owns(q.last().Attrs)
}

func (q Question) explainOwnership(e *Explanation, a Agent) {
	last := q.last()
	complaint := map[Program]string{PostgreSQL: `"has wrong ownership", or "Operation not permitted" from initdb`, Git: `"dubious ownership"`}[q.OwnerFor]
	e.endAt(NotOwner, q.Steps)
	e.Access = "own"
	e.Reason = fmt.Sprintf("%s demands ownership of this directory, which user %d has, and fails with %s. No group or mode helps.", q.OwnerFor, last.UID, complaint)
	e.Agent, e.Notes = "It changes owners only if asked to.", append(e.Notes, a.Notes...)

	denial := q.denialOf(denial{Step: last, needed: read | search}, a)
	denial.Ownership = true
	remedies := a.Request.Remedies(denial)
	if word, safe := policy.ShellWord(last.Path); q.OwnerFor == Git && safe {
		trust := policy.Remedy{
			Kind: policy.ByHand, For: policy.Tenant, Command: "git config --global --add safe.directory " + word,
			Action: "In the pod, have git trust it", Effect: "Whoever can write to the repository can then run code in the pod, by its hooks.",
		}
		position := 0 // Trusting comes first, unless the tenant can have it by the annotation owner, which takes only root's files.
		if remedies[0].Kind == policy.Owner && remedies[0].For == policy.Tenant {
			position = 1
		}
		remedies = slices.Insert(remedies, position, trust)
	}
	e.offer(a.Request, remedies)
}

// afterDrop returns the question for the user that a container which may start as root would
// become, and whether that one is denied. Without a sign of whom, it is a user who owns nothing.
func (q Question) afterDrop() (Question, bool) {
	if !q.Subject.mayBeRoot() {
		return q, false
	}
	groups := slices.DeleteFunc(q.Subject.AllGroups(), func(group uint32) bool { return group == 0 })
	q.Subject = Subject{Identity: *cmp.Or(q.DropsTo, &perms.Identity{GID: usualGroup, Groups: groups})}
	d, denied := q.firstDenial()
	deniedByMode := denied && !q.Subject.has(d.lacking, d.Attrs)
	mayBeItsOwn := q.DropsTo == nil && d.UID != 0
	return q, deniedByMode && !mayBeItsOwn && q.onVolume(d.Step)
}

// looksAsIfItDrops reports whether an image whose user is not known is likely to start as root:
// its environment names a user to drop to, or the pod has been given no group.
func (q Question) looksAsIfItDrops() bool {
	return q.Subject.UID == nil && (q.DropsTo != nil || len(q.Subject.Groups) == 0)
}

// usualGroup is the first that distributions give to a user.
const usualGroup = 1000

// explainDrop answers a question from afterDrop.
func (q Question) explainDrop(e *Explanation, agent func(Step) Agent) {
	d, _ := q.firstDenial()
	a := agent(d.Step)
	e.endAt(OnlyAsRoot, q.Steps[:d.index+1])
	e.Reason = fmt.Sprintf("Many images start as root, and then drop to another user. Such a user may not %s %s (%s).", verbs(d.lacking), text.Quote(d.Path), d.Attrs)
	if q.DropsTo != nil {
		e.Reason = fmt.Sprintf("The image starts as root, and drops to %s, as its environment asks. %s", q.Subject, q.reason(d))
	} else {
		e.Notes = append(e.Notes, "A program that stays root needs nothing. The group is a guess: pin the one that `ps -eo uid,gid,comm` shows in the container.")
	}
	e.Agent, e.Notes = "It cannot see that a program changes its user.", append(e.Notes, a.Notes...)

	// Such a program sets its own groups, so no change to the pod's spec helps it.
	request := runningAs(a.Request, q.Subject.Identity)
	remedies := slices.DeleteFunc(request.Remedies(q.denialOf(d, a)), func(remedy policy.Remedy) bool {
		return !slices.Contains([]policy.RemedyKind{policy.Rescan, policy.Pin, policy.ByHand}, remedy.Kind)
	})
	e.offer(request, remedies)
}
