package policy

import (
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// trial is what a candidate takes besides itself.
type trial struct {
	// rescans is by the annotation, and byPlugin through the plugin's pod, where this pod's mount will not do.
	rescans, byPlugin             bool
	consents, audits, actsAsOwner bool
}

func (t trial) walks() bool { return t.rescans || t.byPlugin }

func (t trial) annotations(c candidate) []annotation {
	all := slices.Clone(c.annotations)
	if t.rescans {
		all = append(all, rescanNow())
	}
	if t.actsAsOwner {
		all = append(all, annotation{AnnotationActAsOwner, "true"})
	}
	if t.consents {
		all = append(all, annotation{AnnotationEnabled, "true"})
	}
	return all
}

// try reports whether a candidate lets the pod in: by itself or, failing that, with a rescan.
func (r Request) try(c candidate, d Denial) (trial, bool) {
	attempts := []trial{{}}
	if len(d.Entries) > 0 {
		attempts = append(attempts, trial{rescans: true})
		if c.annotations == nil && r.PluginRescan() != "" {
			attempts = append(attempts, trial{byPlugin: true})
		}
	}
	if d.isSquashed() && !isTrue(r.inForce().actAsOwner) {
		attempts = append(attempts, trial{actsAsOwner: true, rescans: len(d.Entries) > 0})
	}
	for _, t := range attempts {
		if t, works := r.attempt(c, t, d); works {
			return t, true
		}
	}
	return trial{}, false
}

// attempt adds the consent that a pass takes, and notes if the mode Audit stands in its way.
func (r Request) attempt(c candidate, t trial, d Denial) (trial, bool) {
	after := r.applying(c, t)
	decision := after.passUnder(t, d.Top)
	// An unfinished top may be restored alone, unless a new group or owner is asked for.
	walks := t.walks() || c.kind == Pin || c.kind == Owner
	switch changesNothing := c.kind == Rescan && t == (trial{}); {
	case r.startsFight(after, c, d.Top), c.kind == Owner && (d.Top.Export.Squashes() || d.first().Export.Squashes()):
		return t, false
	case decision.State == Fixing:
		return t, !changesNothing && after.isLetIn(d, &decision.Target, walks)
	case c.newPod != nil && !r.isLetIn(d, nil, false) && after.isLetIn(d, nil, false):
		return t, true
	case c.kind == Recreate, t.byPlugin:
		return t, false
	case decision.State == NeedsConsent && !t.consents:
		t.consents = true
		return r.attempt(c, t, d)
	default:
		t.audits = decision.State == WouldFix && after.Mode() == config.ModeAudit
		return t, t.audits && !changesNothing && after.isLetIn(d, &decision.Target, walks)
	}
}

// applying returns the request as it would be after a candidate.
func (r Request) applying(c candidate, t trial) Request {
	after := r.with(t.annotations(c)...)
	if c.kind == TakeOver {
		after.Settings = r.takenOver()
	}
	if c.newPod == nil {
		return after
	}
	pod := *r.Pod
	pod.Mounts, pod.Groups = slices.Clone(pod.Mounts), slices.Clone(pod.Groups)
	if extra := r.Volume.ExtraGroup; extra != nil {
		pod.Groups = append(pod.Groups, *extra)
	}
	c.newPod(&pod)
	after.Pod, after.Served = &pod, false
	return after
}

// startsFight reports whether a new pod would have kubelet take the volume from its
// group, or open its private files. The next pod of that group would take it back.
func (r Request) startsFight(after Request, c candidate, top Observation) bool {
	return c.newPod != nil && after.kubeletWalks() && (!r.kubeletWalks() || *after.Pod.FSGroup != top.GID)
}

// passUnder returns the decision on the pass that a trial brings.
func (r Request) passUnder(t trial, top Observation) Decision {
	r.Rescan, r.RescanRequested = t.walks(), t.walks()
	if !t.byPlugin {
		return decide(r, &top)
	}
	r.Pod, r.MountReadOnly = &cluster.Pod{Namespace: r.Pod.Namespace, Helper: true, Mounts: []cluster.ClaimMount{{Claim: r.Claim.Name}}}, false
	// The plugin's pod mounts no subPath, and makes no first pass.
	if d := decide(r, &top); r.SubPath == "" && top.Finished(d.Target) {
		return d
	}
	return Decision{}
}

// rescanTarget returns the target of a rescan, through this pod or else the plugin's, if one may run once it has consent.
func (r Request) rescanTarget(top Observation) (perms.Target, bool) {
	for _, t := range []trial{{rescans: true}, {byPlugin: true}} {
		d := r.passUnder(t, top)
		if mayRun := slices.Contains([]State{Fixing, WouldFix, NeedsConsent}, d.State); mayRun && top.Finished(d.Target) {
			return d.RepairTarget(), true
		}
	}
	return perms.Target{}, false
}

// isLetIn reports whether every container has what it needs after a pass, if target is not nil.
func (r Request) isLetIn(d Denial, target *perms.Target, walks bool) bool {
	processes := r.processes()
	if d.ofAnyContainer {
		processes = nil
		for _, m := range remaining(r.mounts()) {
			processes = append(processes, process{Identity: r.identity(m)})
		}
	}
	for i, p := range processes {
		processes[i].Identity = asServerSees(p.Identity, d.Top.Top)
	}
	admits := func(entry perms.Attrs, extendedACL bool, needs perms.Mode, mustOwn bool) bool {
		// Under an extended ACL, the mode tells only of the owner.
		return !slices.ContainsFunc(processes, func(p process) bool {
			return (mustOwn || extendedACL) && !p.owns(entry) || needs&^p.Access(entry) != 0
		})
	}
	top := d.Top.Attrs
	if target != nil {
		top = topAfter(d.Top.Top, *target)
	}
	topIsDenied := len(d.Entries) == 0
	if !admits(top, d.Top.ExtendedACL && topIsDenied, d.TopNeeds, d.Ownership && topIsDenied) {
		return false
	}
	return !slices.ContainsFunc(d.Entries, func(e Entry) bool {
		if target != nil && walks {
			e.Attrs = e.After(*target)
		}
		return !admits(e.Attrs, e.ExtendedACL, e.Needs, d.Ownership)
	})
}

// topAfter returns the top as a pass leaves it.
func topAfter(top perms.Top, target perms.Target) perms.Attrs {
	after := top.Attrs
	if !top.KeepsMode(target) && !top.Export.Refuses(target, top.UID) {
		after.GID, after.Mode = target.Group, top.Mode|setgid|shared
	}
	if target.Owner.Takes(top.UID) {
		after.UID = target.Owner.UID
	}
	return after
}
