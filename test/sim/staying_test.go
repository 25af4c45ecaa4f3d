//go:build linux

package sim

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// mayTake reports whether the annotation owner lets an operation give an entry to a user.
func (w *world) mayTake(o *operation, e *entry, user uint32) (may bool) {
	p := o.mount.pod
	p.eachKnownMandate(func(m mandate, _ bool) {
		mayTakeTop := o.found.UID == 0 || o.found.UID == user
		toPod := user == p.user && !p.helper && mayTakeTop
		toTopsOwner := user == o.found.UID && (m.maintain || p.helper)
		asRunAsUser := m.owner == "runAsUser" && e.UID == 0
		isNamed, isDerived := m.owner == strconv.Itoa(int(user)), asRunAsUser && (toPod || toTopsOwner)
		if m.switchedOn && (isNamed || isDerived) {
			may = true
		}
	})
	return may
}

// lacksGroupWrite returns an entry in the pod's top that any pass would make writable for the group, and that suits.
func (p *pod) lacksGroupWrite(suits func(*entry) bool) *entry {
	for _, e := range p.top.list() {
		ownScope := slices.ContainsFunc(p.host.world.pods, func(other *pod) bool { return other.top == e })
		lacksGroupWrite := e.GID == p.top.GID && e.Mode&0o220 == 0o200
		isForPass := groupCanRead(e.Attrs, e.isDir(), e.GID) && !e.private(false) && !ownScope
		if lacksGroupWrite && isForPass && suits(e) {
			return e
		}
	}
	return nil
}

// unrepaired describes what a pod that is still running has written to a maintained scope, and is still wrong.
// No fault excuses that, nor that maintain was switched on only afterwards.
func (w *world) unrepaired(p *pod) string {
	m, entitled := p.entitled()
	isMaintained := entitled && m.maintain && m.consent
	if !isMaintained || !p.volume.tampered.IsZero() || len(p.volume.record().Holds) > 0 {
		return ""
	}
	mustKnow := func(e *entry) bool {
		c := e.creator
		if c == nil || c.top != p.top || p.volume.hadUndoSince(e.born) {
			return false
		}
		sawAll := p.volume.allWellSince(c.created) && p.volume.termsChanged().Before(c.created) && p.top.changed.Before(c.created)
		return c == p || sawAll
	}
	if e := p.lacksGroupWrite(mustKnow); e != nil {
		return fmt.Sprintf("pod %s made %s%s, which is maintained and still %s", e.creator.name, p.claim, e, e.Attrs)
	}
	return ""
}

// untoldDrift describes an entry that denies a pod on a finished scope, and of which the pod has not been told.
// A pod is told of one cause at a time, so NoAccess will do.
func (w *world) untoldDrift(p *pod) string {
	m, entitled := p.entitled()
	if !entitled || m.maintain || !p.volume.tampered.IsZero() {
		return ""
	}
	if p.readOnly || !p.inGroup(m.group) || p.status().State != policy.UpToDate {
		return ""
	}
	denies := func(e *entry) bool { return p.access(e.Attrs)&0o2 == 0 && e.born.After(e.visited) }
	if e := p.lacksGroupWrite(denies); e != nil && len(w.events(p, report.Drifted, report.NoAccess)) == 0 {
		return fmt.Sprintf("%s%s is %s, and pod %s has no Event that says so", p.claim, e, e.Attrs, p.name)
	}
	if e := p.lacksGroupWrite(func(e *entry) bool { return denies(e) && e.UID == 0 }); e != nil && p.record().isReady() {
		return fmt.Sprintf("root's %s%s denies pod %s, and the record is Ready", p.claim, e, p.name)
	}
	return ""
}

// staleWarning describes a Warning that keeps Ready false, and for which no running pod gives cause any more.
// Those of NoAccess and of failed pods are left to untrueOfAccess.
func (w *world) staleWarning(v *volume, r scopeRecord) string {
	reason := r.unreadyFor()
	givesCause := func(p *pod) bool {
		denies := func(e *entry) bool { return p.access(e.Attrs)&0o6 != 0o6 && (e.UID == 0 || p.access(e.Attrs)&0o4 == 0) }
		switch {
		case p.volume != v || p.subPath != r.SubPath:
			return false
		case reason == string(policy.Drifted):
			return p.top.holdsAny(denies)
		default:
			return true
		}
	}
	isOfAccess := reason == string(policy.NoAccess) || slices.ContainsFunc(r.Warnings, func(warning record.Warning) bool { return warning.FailedAs != "" })
	isWarning := !isOfAccess && !slices.Contains([]string{"", passIsPending, record.ReasonUndoIncomplete}, reason)
	// Only its own node takes a Warning back.
	outlivesItsNode := slices.ContainsFunc(r.Warnings, func(warning record.Warning) bool { return w.isGone(warning.Node) })
	cannotEnd := outlivesItsNode || v.isUnreadable()
	if !isWarning || cannotEnd || slices.ContainsFunc(w.runningPods(), givesCause) {
		return ""
	}
	return fmt.Sprintf("no running pod gives cause for the Warning in the record %s", r)
}

func (e *entry) holdsAny(such func(*entry) bool) bool {
	return slices.ContainsFunc(e.list(), func(child *entry) bool { return such(child) || child.holdsAny(such) })
}

// checkDenial is for a world at rest, and a pod that the agent does nothing for.
func (w *world) checkDenial(p *pod) {
	state := p.status().State
	if state != policy.NoGroup && state != policy.ReadOnly || p.helper {
		return
	}
	var needs perms.Mode = 0o3
	if p.readOnly {
		needs = 0o1
	}
	told := slices.ContainsFunc(w.events(p, report.NoAccess), func(e *corev1.Event) bool { return e.Type == corev1.EventTypeWarning })
	isDenied := p.access(p.top.Attrs)&needs != needs
	isWronglyReady := p.record().isReady() && p.volume.tampered.IsZero()
	if isDenied && (!told || isWronglyReady) {
		w.broke(tellsTheDenied, "pod %s is %s and denied by %s. Event: %t. Record: %s", p.name, state, p.top.Attrs, told, p.record())
	}
}
