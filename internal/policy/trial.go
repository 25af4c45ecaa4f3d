package policy

import (
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file tries a candidate out: it applies it to a copy of the request, runs the
// decision table, and works out whether the pod would be let in after the pass.

// extraSteps is what must be done besides a candidate for it to work.
type extraSteps struct {
	// rescans asks for a pass by the annotation.
	rescans bool
	// byPlugin asks for one through the plugin's pod, where this pod's mount will not do, such as a read-only one.
	byPlugin bool
	// consents and actsAsOwner set the annotations enabled and act-as-owner.
	consents, actsAsOwner bool
	// endsAudit says that an admin must end the mode Audit.
	endsAudit bool
}

func (t extraSteps) walks() bool { return t.rescans || t.byPlugin }

func (t extraSteps) annotations(c candidate) []annotation {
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
func (s remedySearch) try(c candidate) (extraSteps, bool) {
	attempts := []extraSteps{{}}
	if len(s.denial.Entries) > 0 {
		attempts = append(attempts, extraSteps{rescans: true})
		if c.annotations == nil && s.PluginRescan() != "" {
			attempts = append(attempts, extraSteps{byPlugin: true})
		}
	}
	if s.denial.isSquashed() && !isTrue(s.effective().actAsOwner) {
		attempts = append(attempts, extraSteps{actsAsOwner: true, rescans: len(s.denial.Entries) > 0})
	}
	for _, t := range attempts {
		if t, works := s.tryWith(c, t); works {
			return t, true
		}
	}
	return extraSteps{}, false
}

// tryWith reports whether a candidate works with some steps. It adds consent, or the end of the mode Audit, if the pass needs that.
func (s remedySearch) tryWith(c candidate, t extraSteps) (extraSteps, bool) {
	d := s.denial
	after := s.applying(c, t)
	cannotChown := d.Top.Export.Squashes() || d.first().Export.Squashes()
	if s.kubeletWouldTakeIt(after, c) || c.kind == Owner && cannotChown {
		return t, false
	}
	decision := after.decidePass(t, d.Top)
	// Without a rescan, a pass may only restore the top, unless a new group or owner is asked for.
	walks := t.walks() || c.kind == Pin || c.kind == Owner
	changesNothing := c.kind == Rescan && t == (extraSteps{})
	passHelps := func() bool { return !changesNothing && after.isLetInAfter(d, &decision.Target, walks) }

	switch {
	case decision.State == Fixing:
		return t, passHelps()
	case c.newPod != nil && !s.isLetIn(d) && after.isLetIn(d):
		return t, true
	case c.kind == Recreate, t.byPlugin:
		return t, false
	case decision.State == NeedsConsent && !t.consents:
		t.consents = true
		return s.tryWith(c, t)
	case decision.State == WouldFix && after.Mode() == config.ModeAudit:
		t.endsAudit = true
		return t, passHelps()
	default:
		return t, false
	}
}

// applying returns the request as it would be after a candidate.
func (s remedySearch) applying(c candidate, t extraSteps) Request {
	after := s.with(t.annotations(c)...)
	if c.kind == TakeOver {
		settings := *s.Settings
		settings.TakeOverDrivers = append(slices.Clip(settings.TakeOverDrivers), strings.ToLower(s.Volume.Driver))
		after.Settings = &settings
	}
	if c.newPod == nil {
		return after
	}
	pod := *s.Pod
	pod.Mounts, pod.Groups = slices.Clone(pod.Mounts), slices.Clone(pod.Groups)
	if extra := s.Volume.ExtraGroup; extra != nil {
		pod.Groups = append(pod.Groups, *extra)
	}
	c.newPod(&pod)
	after.Pod, after.StartIsOver = &pod, false
	return after
}

// kubeletWouldTakeIt reports whether a candidate's new pod would have kubelet take the volume from
// its group, or open its private files. The next pod of that group would take it back.
func (s remedySearch) kubeletWouldTakeIt(after Request, c candidate) bool {
	if c.newPod == nil || !after.kubeletWalks() {
		return false
	}
	return !s.kubeletWalks() || *after.Pod.FSGroup != s.denial.Top.GID
}

// decidePass returns the decision on the pass that some steps ask for.
func (r Request) decidePass(t extraSteps, top Observation) Decision {
	r.Rescan, r.RescanRequested = t.walks(), t.walks()
	if !t.byPlugin {
		return decide(r, &top)
	}
	r.Pod = &cluster.Pod{Namespace: r.Pod.Namespace, Helper: true, Mounts: []cluster.ClaimMount{{Claim: r.Claim.Name}}}
	r.MountReadOnly = false
	// The plugin's pod mounts no subPath, and makes no first pass.
	if d := decide(r, &top); r.SubPath == "" && top.Finished(d.Target) {
		return d
	}
	return Decision{}
}

// rescanTarget returns the target of a rescan, through this pod or else the plugin's, if one may run once it has consent.
func (r Request) rescanTarget(top Observation) (perms.Target, bool) {
	for _, t := range []extraSteps{{rescans: true}, {byPlugin: true}} {
		d := r.decidePass(t, top)
		if mayRun := slices.Contains([]State{Fixing, WouldFix, NeedsConsent}, d.State); mayRun && top.Finished(d.Target) {
			return d.RepairTarget(), true
		}
	}
	return perms.Target{}, false
}

// isLetIn reports whether every container has what it needs as things are.
func (r Request) isLetIn(d Denial) bool { return r.isLetInAfter(d, nil, false) }

// isLetInAfter reports the same for after a pass, if target is not nil. Unless the pass walks, it changes only the top.
func (r Request) isLetInAfter(d Denial, target *perms.Target, walks bool) bool {
	var processes []process
	if d.ofAnyContainer {
		for _, m := range remaining(r.mounts()) {
			processes = append(processes, process{Identity: r.identity(m)})
		}
	} else {
		processes = r.processes()
	}
	processes = seenByServer(processes, d.Top.Top)

	// Under an extended ACL, the mode tells only what the owner may do. So it takes the owner to be sure.
	admits := func(entry perms.Attrs, needs perms.Mode, mustOwn bool) bool {
		return !slices.ContainsFunc(processes, func(p process) bool {
			return mustOwn && !p.owns(entry) || !p.Access(entry).Has(needs)
		})
	}
	top := d.Top.Attrs
	if target != nil {
		top = topAfter(d.Top.Top, *target)
	}
	if len(d.Entries) == 0 {
		return admits(top, d.TopNeeds, d.Ownership || d.Top.ExtendedACL)
	}
	if !admits(top, d.TopNeeds, false) {
		return false
	}
	return !slices.ContainsFunc(d.Entries, func(e Entry) bool {
		if target != nil && walks {
			e.Attrs = e.After(*target)
		}
		return !admits(e.Attrs, e.Needs, d.Ownership || e.ExtendedACL)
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
