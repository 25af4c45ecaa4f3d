//go:build linux

package sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// mandate is what settings and annotations let an agent do for one pod.
type mandate struct {
	group uint32
	// pinned is for a group by number, and handsOver for `group: fsGroup`.
	pinned, handsOver bool
	rule              perms.Rule
	// consent is false for a static volume whose admin has not given it.
	consent bool
	// rescan and preview are the values of those annotations.
	rescan, preview string
	maintain        bool
	owner           string
	// switchedOn says that nothing but the pod itself may keep the agent from making changes.
	switchedOn bool
	// follows says that the group is that of a finished top, not the pod's.
	follows bool
	// needsNothing is for a pod that runs as root, on a volume for which no annotation asks.
	needsNothing bool
	// needsOnlyRescan is for one on a volume for which only the annotation rescan does.
	needsOnlyRescan bool
}

// mandateOf returns false if nothing may be changed for the pod.
func mandateOf(p *pod, settings config.Settings, pv, claim annotations) (mandate, bool) {
	_, misspelt := claim[misspeltKey]
	off := pv["enabled"] == "false" || claim["enabled"] == "false" || misspelt
	if p.volume.static {
		claim = nil // A tenant can only switch it off.
	}
	on := pv["enabled"] == "true" || claim["enabled"] == "true"

	m := mandate{group: p.fsGroup, rule: settings.Rule, consent: !p.volume.static || on || settings.StaticVolumes == config.StaticFix}
	group := cmp.Or(pv["group"], claim["group"])
	m.handsOver, m.rescan, m.preview = group == "fsGroup", cmp.Or(pv["rescan"], claim["rescan"]), cmp.Or(pv["preview"], claim["preview"])
	if pin, err := strconv.Atoi(group); err == nil {
		m.group, m.pinned = uint32(pin), true
	}
	if v := p.volume; v.underFile && p.fsGroup != 0 && !v.walked.IsZero() { // The group is kubelet's.
		m.group, m.pinned, m.handsOver = v.root.GID, false, false
	}
	if pv["rule"] == "Kubelet" {
		m.rule = perms.Kubelet
	}
	allowed := settings.Mode == config.ModeFix || settings.Mode == config.ModeOptIn && on
	m.maintain, m.owner, m.switchedOn = cmp.Or(pv["maintain"], claim["maintain"]) == "true", cmp.Or(pv["owner"], claim["owner"]), allowed && !off
	namesOwner := m.owner != "" && m.owner != "runAsUser"
	isRoot, asked := p.user == 0, group != "" || namesOwner || m.maintain
	if isRoot && !asked {
		m.needsNothing, m.needsOnlyRescan = m.rescan == "", m.rescan != ""
	}
	causesPasses := !p.helper && (!p.readOnly || m.pinned)
	return m, m.switchedOn && causesPasses && m.group != 0
}

// mandate returns the pod's present one.
func (p *pod) mandate() (mandate, bool) {
	return mandateOf(p, p.host.world.settings.now(), p.volume.annotations[onPV].now(), p.volume.annotations[onClaim].now())
}

// knownMandates returns all that the pod's agent may take for the present one.
func (p *pod) knownMandates() (known []mandate) {
	p.eachKnownMandate(func(m mandate, allowed bool) {
		if allowed {
			known = append(known, m)
		}
		if m.switchedOn && (m.maintain || p.helper) {
			if m.follows = !m.pinned; m.follows {
				m.group = p.top.GID
			}
			known = append(known, m)
		}
	})
	return known
}

func (p *pod) eachKnownMandate(visit func(_ mandate, allowed bool)) {
	from := p.host.knownFrom()
	for _, settings := range p.host.world.settings.since(time.Now()) {
		for _, pv := range p.volume.annotations[onPV].since(from) {
			for _, claim := range p.volume.annotations[onClaim].since(from) {
				visit(mandateOf(p, settings, pv, claim))
			}
		}
	}
}

// termsChanged returns when a setting or an annotation that bears on the volume last changed.
func (v *volume) termsChanged() time.Time {
	return later(v.world.settings.changed(), later(v.annotations[onPV].changed(), v.annotations[onClaim].changed()))
}

// forbids returns the promise that a pass over the pod's top would break, if there is one.
// Only for a pod that is starting is a scope handed over.
func (m mandate) forbids(p *pod, top policy.Observation, starting bool) (promise, bool) {
	provisioned := !top.HoldsData && top.UID == 0
	hasVolumesGroup := p.subPath != "" && top.GID == top.VolumeGroup
	groupIsNoClaim := top.GID == 0 || top.Mode&0o020 == 0 || hasVolumesGroup
	claimedBySetgid := top.Mode&setgid != 0 && (!provisioned || !groupIsNoClaim)
	claimedByData := top.HoldsData && (top.GID != 0 || top.Mode&0o022 == 0o020)
	claimed := claimedBySetgid || claimedByData
	private := top.Private || slices.Contains(strings.Split(p.subPath, "/"), ".ssh")
	closed := top.Mode&0o077 == 0
	if top.UID != 0 {
		closed = !groupCanRead(top.Attrs, true, m.group)
	}
	mayTake := m.pinned || m.handsOver && starting
	opensClosed := m.rule != perms.Safe || m.pinned || m.handsOver
	isNewVolume := provisioned && top.GID == 0 && p.subPath == ""
	switch {
	case claimed && top.GID != m.group && !mayTake:
		return keepsClaims, true
	case private && m.rule == perms.Safe:
		return opensNothingPrivate, true
	case closed && top.HoldsData && !opensClosed:
		return opensNothingClosed, true
	case !m.consent && !isNewVolume:
		return needsConsent, true
	default:
		return "", false
	}
}

func (m mandate) overrulesBystanders() bool { return m.pinned || m.rule == perms.Kubelet }

// entitled reports whether a pass over the pod's top is surely allowed now.
func (p *pod) entitled() (mandate, bool) {
	m, allowed := p.mandate()
	top := p.top
	if !top.isDir() {
		return m, false
	}
	needsNothing := m.needsNothing || m.needsOnlyRescan && p.rescanWasMade()
	// A restart is no start for a pod that can use the top as it is.
	starting := top.changed.Before(p.created) && (!p.predatesAgent() || !p.canWrite(top))
	causesPass := allowed && (!needsNothing || !top.holdsData())
	if _, forbidden := m.forbids(p, observe(p.volume, top), starting); forbidden || !causesPass {
		return m, false
	}
	closed := top.GID == m.group && !openTo(top.Attrs, m.group)
	// The agent's restart is no start. So a top stays closed if the record may say that it was open once:
	// after a completed pass, or because an agent has seen it closed under a running pod, also in mid-pass.
	wasOpenOnce := p.host.world.hasCompletedPass(top) || top.wasOpenToPod
	closedSinceStart := top.touched.After(p.created) || p.predatesAgent() && wasOpenOnce
	staysClosed := closed && closedSinceStart
	mayOpen := m.pinned || m.maintain || !staysClosed
	mustWait := p.waitsForBystander() || p.heldOnRecord(m) || p.volume.isUnreadable()
	return m, mayOpen && !mustWait
}

// rescanWasMade reports whether a whole pass over the pod's scope has come since the annotation rescan last changed.
func (p *pod) rescanWasMade() bool {
	return slices.ContainsFunc(p.host.world.passes, func(o *operation) bool {
		coversScope := o.top() == p.top || o.top() == p.volume.root
		knewIt := !p.volume.annotatedSince(o.origin, "rescan") || p.volume.repeatsValue(o.origin, "rescan")
		isWholePass := o.completed && !o.dryRun && !o.isCure()
		return isWholePass && coversScope && knewIt
	})
}

// predatesAgent reports whether the node's present agent has found the pod there, which is no start.
func (p *pod) predatesAgent() bool {
	return p.host.agent == nil || !p.host.agent.started.Before(p.mounted)
}

func (w *world) hasCompletedPass(top *entry) bool {
	return slices.ContainsFunc(w.passes, func(o *operation) bool { return o.top() == top && o.completed && !o.isCure() })
}

// waitsForBystander reports whether another pod would lose access to this one's top, and must not.
func (p *pod) waitsForBystander() bool {
	m, allowed := p.mandate()
	fixed := perms.Attrs{UID: p.top.UID, GID: m.group, Mode: p.top.Mode | finished}
	loses := func(other *pod) bool { return other.reaches(p.top) && other.loses(p.top.Attrs, fixed) }
	return allowed && !m.overrulesBystanders() && slices.ContainsFunc(p.host.world.pods, loses)
}
