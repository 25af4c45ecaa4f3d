package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// cure says why the agent has not fixed an entry. It finds the remedy by asking the
// agent's own rule what a pass would make of the entry, under one annotation after another.
func (q Question) cure(e *Explanation, d denial, a Agent) {
	e.Notes = append(e.Notes, a.Notes...)
	if a.Obstacle != nil {
		e.Agent = "It has not fixed this volume or subPath: " + strings.TrimSuffix(a.Obstacle.Cause, ".") + "."
		e.Remedy, e.Command = a.Obstacle.Remedy, a.Obstacle.Command
		return
	}
	if d.index < len(q.Steps)-1 || q.End == Blocked {
		e.Notes = append(e.Notes, "What lies below that directory was not checked. Ask again once it is open.")
	}
	chain := q.chain(d, a)
	subject := q.Subject
	opens := func(attrs perms.Attrs) bool { return d.needed&^subject.access(attrs) == 0 }
	cures := func(f foresight) bool { return opens(f.Want) }
	becomes := func(f foresight) string { return fmt.Sprintf("makes the %s %s", kindOf(d.Step), f.Want) }

	pinned, owned := a.Target, a.Target
	pinned.Pinned, pinned.SparedGroups = true, nil
	if uid := q.Subject.UID; uid != nil && *uid != 0 && owned.Owner == nil && (q.Mount.Top.UID == 0 || q.Mount.Top.UID == *uid) {
		owned.Owner = &perms.Owner{UID: *uid}
	}
	now, withPin, withOwner := chain.foresee(a.Target), chain.foresee(pinned), chain.foresee(owned)
	e.Agent = q.whyNotFixed(d, a, now, cures(now))

	// Whatever opens an entry to the volume's group does nothing for a pod outside it.
	group, join := a.Target.Group, ""
	if !cures(now) && !subject.owns(d.Attrs) && !subject.InGroup(group) && !a.Target.KeepGroup {
		if join = a.Request.JoinGroup(group); join != "" {
			subject.Groups = append(slices.Clip(subject.Groups), group)
		}
	}
	switch {
	case join != "" && opens(d.Attrs):
	case cures(now):
		e.Remedy, e.Command = "Ask for a rescan, which "+becomes(now)+".", a.Rescan
		if !a.Request.CountsOnClaim(policy.AnnotationRescan) {
			e.Remedy += " For this volume that takes the right to annotate its PersistentVolume."
		}
		if !a.Maintains {
			e.Notes = append(e.Notes, "To have new files fixed as they appear, set the annotation "+policy.AnnotationMaintain+`: "true".`)
		}
	case q.Subject.owns(d.Attrs):
		e.Remedy, e.Command = "Change its mode from within the pod.", onPath(d.Path, "chmod u+"+letters(d.lacking))
	case cures(withPin):
		e.Remedy = fmt.Sprintf("Pin group %d, which %s. This lets the group read all that is not private in the volume, and takes it from other groups.", group, becomes(withPin))
		e.Command = a.Request.SetAndRescanCommand(policy.AnnotationGroup, fmt.Sprint(group))
	case cures(withOwner):
		e.Remedy = fmt.Sprintf("Give all that root owns in the volume to the pod's runAsUser, which %s. The pod must set runAsUser.", becomes(withOwner))
		e.Command = a.Request.SetAndRescanCommand(policy.AnnotationOwner, "runAsUser")
		join = "" // An owner needs no group.
	default:
		e.Remedy = fmt.Sprintf("If it is meant to be shared, its owner, user %d, can open it to group %d from a pod that mounts the claim.", d.UID, group)
		e.Command = shareCommand(d, group)
	}
	if join != "" && e.Remedy == "" {
		e.Remedy = "To let it in, " + join + "."
	} else if join != "" {
		e.Remedy = "It takes two steps. First, " + join + ". " + e.Remedy
	}
}

func shareCommand(d denial, group uint32) string {
	switch {
	case d.ExtendedACL:
		return onPath(d.Path, fmt.Sprintf("setfacl -m g:%d:%s", group, letters(d.needed)))
	case d.GID != group:
		return onPath(d.Path, fmt.Sprint("chgrp ", group), "chmod g+"+letters(d.needed))
	default:
		return onPath(d.Path, "chmod g+"+letters(d.lacking))
	}
}

// onPath runs programs on a path. It leaves out a name that is not safe to paste.
func onPath(name string, programs ...string) string {
	word, safe := policy.ShellWord(name)
	if !safe {
		word = "PATH"
	}
	return strings.Join(programs, " "+word+" && ") + " " + word
}

func (q Question) whyNotFixed(d denial, a Agent, now foresight, wouldCure bool) string {
	const layout = "2006-01-02 15:04:05 UTC"
	kind, changed, lastPass := kindOf(d.Step), d.Changed.UTC().Format(layout), a.LastPass.UTC().Format(layout)
	switch {
	case wouldCure && a.LastPass.IsZero():
		return fmt.Sprintf("It has not seen the %s, which was created or last changed at %s. A pass would fix it.", kind, changed)
	case wouldCure && !d.Changed.Before(a.LastPass):
		return fmt.Sprintf("It has not seen the %s, which was created or changed at %s. The last pass ended at %s.", kind, changed, lastPass)
	case wouldCure:
		return fmt.Sprintf("A pass would fix the %s, but the last one, which ended at %s, did not. "+
			"It was moved here or created during that pass, or it was closed then, or the storage refused the change.", kind, lastPass)
	case now.Withheld != 0 && now.leftAt != d.Path:
		return fmt.Sprintf("It does not enter %s, %s.", text.Quote(now.leftAt), whyLeft(now))
	case now.Withheld != 0:
		return fmt.Sprintf("It leaves the %s, %s.", kind, whyLeft(now))
	case q.Subject.owns(d.Attrs):
		return "It never changes what the owner may do."
	case a.Target.KeepGroup:
		return "It gives this volume an owner only, and keeps its groups and modes."
	case !q.Subject.InGroup(a.Target.Group):
		return fmt.Sprintf("It keeps this volume for group %d, and %s is not in that group.", a.Target.Group, q.Subject.user())
	default:
		return fmt.Sprintf("It gives the group only what the owner has, and the owner may not %s this %s either.", verbs(d.lacking), kind)
	}
}

func whyLeft(f foresight) string {
	switch entry := f.left; f.Withheld {
	case perms.CausePrivate:
		if perms.PrivateName(entry.Name) {
			return "which is private: it holds keys"
		} else if entry.Mode&0o077 == 0 {
			return "which is private: it is closed to all but its owner"
		}
		return "which is private: it contains .ssh, .profile, .bashrc or PG_VERSION, and so is a home or a database"
	case perms.CauseClosed:
		return "because the volume's group cannot read it, and a pass gives no read access"
	case perms.CauseOtherGroup:
		return fmt.Sprintf("because it belongs to another group, %d, which someone may rely on", entry.GID)
	case perms.CauseInUse:
		return fmt.Sprintf("because another pod reaches it through group %d, and would lose its access", entry.GID)
	case perms.CauseSetID:
		return "because a change of group would drop its set-ID bits"
	case perms.CauseCapabilities:
		return "because a change of group would drop its capabilities"
	case perms.CauseACL:
		return "because it has an ACL, which chmod would alter"
	case perms.CauseHardLink:
		return "because it has several hard links, one of which may be in a private directory or outside the volume"
	case perms.CauseExcluded:
		return "because its name is excluded"
	case perms.CauseOwnScope:
		return "because it is a subPath with annotations of its own, and so is fixed only through a pod that mounts it as one"
	default:
		return "as a " + f.Withheld.String()
	}
}
