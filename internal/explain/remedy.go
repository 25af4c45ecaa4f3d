package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// addRemedies says why the agent has not fixed an entry, and adds the remedies.
func (q Question) addRemedies(e *Explanation, d denial, a Agent) {
	e.Notes = append(e.Notes, a.Notes...)
	if a.Obstacle != nil {
		e.Agent = "It has not fixed this volume or subPath: " + strings.TrimSuffix(a.Obstacle.Cause, ".") + "."
		e.Remedy, e.Command = a.Obstacle.Remedy, a.Obstacle.Command
		if e.Remedy != "" {
			return
		}
	} else {
		e.Agent = q.whyNotFixed(d, a)
	}
	if d.index < len(q.Steps)-1 || q.End == Blocked {
		e.Notes = append(e.Notes, "What lies below that directory was not checked. Ask again once it is open.")
	}
	if q.Subject.isRoot() { // It lacks CAP_DAC_OVERRIDE, and so fares as any other user.
		a.Request = runningAs(a.Request, perms.Identity{GID: q.Subject.GID, Groups: q.Subject.Groups})
	}
	e.offer(a.Request, a.Request.Remedies(q.denialOf(d, a)))
}

// denialOf converts a denied step for policy's search for remedies.
func (q Question) denialOf(d denial, a Agent) policy.Denial {
	top, chain := policy.Observation{Top: q.Mount.Top}, q.chain(d, a)
	if len(chain.entries) == 0 {
		return policy.Denial{Top: top, TopPath: d.Path, TopNeeds: d.needed}
	}
	if a.Below != "" { // The scope's top cannot be seen, and is taken to be right.
		top.Top = perms.Top{Attrs: perms.Attrs{GID: a.Target.Group, Mode: 0o2775}, IsDir: true, HoldsData: true}
	}
	return policy.Denial{Top: top, TopNeeds: search, Entries: []policy.Entry{{
		Path: d.Path, Type: d.Type, Attrs: d.Attrs, ExtendedACL: d.ExtendedACL, Export: d.Export, Needs: d.needed,
		After: func(target perms.Target) perms.Attrs { return chain.predict(target).Want },
	}}}
}

// runningAs returns the request of a pod whose containers all have an identity.
func runningAs(r policy.Request, id perms.Identity) policy.Request {
	pod := *r.Pod
	pod.Groups, pod.Mounts = id.Groups, slices.Clone(pod.Mounts)
	for i := range pod.Mounts {
		m := &pod.Mounts[i]
		m.User, m.Group, m.Reported, m.NonRoot = id.UID, &id.GID, nil, false
	}
	r.Pod = &pod
	return r
}

// offer sets the remedies. For a rescan it gives the plugin's command, which also waits for the result.
func (e *Explanation) offer(r policy.Request, remedies []policy.Remedy) {
	for i, remedy := range remedies {
		if remedy.Kind == policy.Rescan && remedy.For == policy.Tenant {
			remedies[i].Command = r.PluginRescan()
		}
	}
	first := remedies[0]
	e.Remedies, e.Remedy, e.Command = remedies, strings.TrimSpace(first.Action+". "+first.Effect), first.Command
}

func (q Question) whyNotFixed(d denial, a Agent) string {
	const layout = "2006-01-02 15:04:05 UTC"
	pass := q.chain(d, a).predict(a.Target)
	passWouldFix := q.Subject.has(d.needed, pass.Want)
	kind, changed, lastPass := kindOf(d.Step), d.Changed.UTC().Format(layout), a.LastPass.UTC().Format(layout)
	switch {
	case passWouldFix && a.LastPass.IsZero():
		return fmt.Sprintf("It has not seen the %s, which was created or last changed at %s. A pass would fix it.", kind, changed)
	case passWouldFix && !d.Changed.Before(a.LastPass):
		return fmt.Sprintf("It has not seen the %s, which was created or changed at %s. The last pass ended at %s.", kind, changed, lastPass)
	case passWouldFix:
		return fmt.Sprintf("A pass would fix the %s, but the last one, which ended at %s, did not. "+
			"It was moved here or created during that pass, or it was closed then, or the storage refused the change.", kind, lastPass)
	case pass.Withheld != 0 && pass.leftAt != d.Path:
		return fmt.Sprintf("It does not enter %s, %s.", text.Quote(pass.leftAt), whyLeft(pass))
	case pass.Withheld != 0:
		return fmt.Sprintf("It leaves the %s, %s.", kind, whyLeft(pass))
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

func whyLeft(f prediction) string {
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
	case perms.CauseSquashed:
		return "because the server squashes root, and lets only its owner change it"
	case perms.CauseExcluded:
		return "because its name is excluded"
	case perms.CauseOwnScope:
		return "because it is a subPath with annotations of its own, and so is fixed only through a pod that mounts it as one"
	default:
		return "as a " + f.Withheld.String()
	}
}
