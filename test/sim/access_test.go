//go:build linux

package sim

import (
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const (
	readyMeansUsable     promise = "a record is Ready only if every running pod can use the top, and read root's entries"
	raisesNoFalseAlarm   promise = "a pod that can use everything has no Warning NoAccess"
	remembersFailures    promise = "a failed pod's Warning lasts until it is deleted, or a later check for its identity is clean"
	forgetsFailures      promise = "a failed pod's Warning lasts no longer than that"
	leavesGroupToKubelet promise = "it never fights kubelet over the group"
	boundsChecks         promise = "checks come ever more seldom while nothing changes"
	keepsEventsShort     promise = "an Event has at most 400 characters, and a claim gets only Warnings"
)

// lacks reports whether the server denies the pod any of these bits.
func (p *pod) lacks(bits perms.Mode, e *entry) bool {
	groups := []uint32{p.user}
	if p.fsGroup != 0 {
		groups = append(groups, p.fsGroup)
	}
	return p.user != 0 && bits&^p.volume.grants(e.Attrs, p.user, groups) != 0
}

func (p *pod) cannotUseTop() bool { return p.lacks(0o1, p.top) || !p.readOnly && p.lacks(0o2, p.top) }

func (p *pod) cannotRead(e *entry) bool { return p.lacks(0o4, e) || e.isDir() && p.lacks(0o1, e) }

func (p *pod) canUseEverything() bool {
	isDenied := func(e *entry) bool { return p.cannotRead(e) || !p.readOnly && p.lacks(0o2, e) }
	return !p.cannotUseTop() && !p.top.holdsAny(isDenied)
}

// denial returns the top if the pod cannot use it, or else an entry of root's that it cannot read, or nil.
func (p *pod) denial() *entry {
	if p.cannotUseTop() {
		return p.top
	}
	return p.unreadableIn(p.top)
}

// unreadableIn goes where a check does: not into another pod's scope, nor into a directory that a pass leaves.
func (p *pod) unreadableIn(dir *entry) *entry {
	pass := &operation{target: perms.Target{Group: p.top.GID, Rule: perms.Safe}}
	for _, e := range dir.list() {
		isScope := slices.ContainsFunc(p.host.world.pods, func(other *pod) bool { return other.top == e })
		switch {
		case isScope || p.volume.beyondCheck(e):
		case e.UID == 0 && p.cannotRead(e):
			return e
		case !pass.leaves(e) && !p.cannotRead(e):
			if below := p.unreadableIn(e); below != nil {
				return below
			}
		}
	}
	return nil
}

// mustBeFound reports whether the pod's agent can know of a denial. Below the top, the storage
// is not asked, and only a new entry directly in the top gives a sign. Under maintain, that sign is left to the repairs.
func (p *pod) mustBeFound(e *entry) bool {
	if e == p.top {
		return true
	}
	modesDeny := p.access(e.Attrs)&0o4 == 0
	m, _ := p.mandate()
	givesSign := e.parent == p.top && !e.changed.After(e.born) && !m.maintain
	return modesDeny && (givesSign || later(e.born, e.changed).Before(p.host.checked[p.top]))
}

func (p *pod) hasIdentityOf(other *pod) bool {
	sameMount := p.volume == other.volume && p.subPath == other.subPath && p.readOnly == other.readOnly
	return sameMount && p.user == other.user && p.fsGroup == other.fsGroup
}

// isSwitchedOff includes the mode Audit, in which a pod that a pass would let in gets only a Normal Event.
func isSwitchedOff(state policy.State) bool {
	return state == policy.Disabled || state == policy.WouldFix
}

// noteFailure enters a failure whose cause the agent has had time to find, and that no pass is about to cure.
func (w *world) noteFailure(p *pod, cause *entry) {
	v := p.volume
	isSteady := later(later(p.top.changed, cause.changed), later(cause.born, v.termsChanged())).Before(p.created)
	hadTime := time.Duration(len(p.top.names())+10)*v.latency < time.Since(p.mounted)
	isUndisturbed := isSteady && v.allWellSince(p.created.Add(-time.Nanosecond))
	if !isUndisturbed || !hadTime || !p.mustBeFound(cause) {
		return
	}
	var state policy.State
	w.unlocked(func() { state = p.status().State })
	if !isSwitchedOff(state) && !slices.Contains([]policy.State{policy.Fixing, policy.Pending, policy.InvalidAnnotation}, state) {
		w.failures = append(w.failures, p)
	}
}

// untrueOfAccess describes what a record says wrongly, or omits, of what pods can use. It is empty if there is nothing.
func (w *world) untrueOfAccess() (promise, string) {
	for _, p := range w.runningPods() {
		e := p.denial()
		mustBeTold := e != nil && !p.helper && p.mustBeFound(e)
		if !mustBeTold || !p.volume.tampered.IsZero() {
			continue
		}
		if !isSwitchedOff(p.status().State) && p.record().unreadyFor() == "" {
			return readyMeansUsable, fmt.Sprintf("pod %s is denied by %s (%s), and the record is %s", p.name, e, e.Attrs, p.record())
		}
	}
	for _, p := range w.failures {
		// A peer's check may have been clean, or its deletion may have taken the one Warning that stood for both.
		isLaterPeer := func(other *pod) bool {
			wasClean := other.failed.IsZero() && (other.ended.IsZero() || other.ended.After(p.failed))
			wasChanged := p.top.changed.After(p.created) || p.top.holdsAny(func(e *entry) bool { return e.changed.After(p.created) })
			provesCure := wasClean && wasChanged
			tookWarningAlong := other.host == p.host && !other.deleted.IsZero() && !p.host.wellSince(p.created)
			return other.hasIdentityOf(p) && (provesCure || tookWarningAlong)
		}
		warningLasts := p.deleted.IsZero() && p.volume.tampered.IsZero() && !slices.ContainsFunc(w.pods, isLaterPeer)
		if warningLasts && p.record().unreadyFor() == "" {
			return remembersFailures, fmt.Sprintf("pod %s was denied and has failed, and the record is %s", p.name, p.record())
		}
	}
	for _, v := range w.volumes {
		for _, r := range v.records() {
			for _, warning := range r.Warnings {
				if broken := w.outlivesItsCause(warning); broken != "" && !v.isUnreadable() {
					return broken, fmt.Sprintf("nothing gives cause for the Warning of pod %s in %s", warning.Pod, r)
				}
			}
		}
	}
	return "", ""
}

// outlivesItsCause returns the promise that a Warning breaks, if any.
func (w *world) outlivesItsCause(warning record.Warning) promise {
	p := w.pod(warning.Pod)
	isCleanPeer := func(other *pod) bool {
		return other.hasIdentityOf(p) && other.canUseEverything() && slices.Contains([]policy.State{policy.UpToDate, policy.ReadOnly, policy.NoGroup}, other.status().State)
	}
	switch {
	case w.isGone(warning.Node): // Only a node that follows the record takes such a Warning back.
		return ""
	case warning.FailedAs != "" && (p.failed.IsZero() || !p.deleted.IsZero()):
		return forgetsFailures
	case warning.FailedAs != "" && slices.ContainsFunc(w.runningPods(), isCleanPeer):
		return forgetsFailures
	case warning.FailedAs != "", warning.Reason != policy.NoAccess:
		return ""
	case !p.runs(), p.canUseEverything():
		return raisesNoFalseAlarm
	default:
		return ""
	}
}

// fightsKubelet reports whether a change comes during kubelet's walk for the pod, or takes an entry from the group that kubelet gave.
func (o *operation) fightsKubelet(e *entry, to perms.Attrs) bool {
	v := o.volume()
	knowsOfWalk := !v.walked.IsZero() && v.walked.Before(o.created)
	givesOtherGroup := to.GID != e.GID && to.GID != v.root.GID
	overrulesWalk := knowsOfWalk && givesOtherGroup
	return o.kind != executor.Undo && (o.mount.pod.isWalked || overrulesWalk)
}

// checkPaceOfChecks takes those of one quietPeriod, in which pauses that double from a second allow seven.
func (w *world) checkPaceOfChecks(checks []*operation) {
	counts := map[*mount]int{}
	for _, o := range checks {
		if counts[o.mount]++; counts[o.mount] > 7 {
			w.broke(boundsChecks, "%s is checked %d times in %s", o.volume().name, len(checks), quietPeriod)
		}
	}
}

func (w *world) checkEvents() {
	for _, event := range fakeapi.List[*corev1.Event](w.api) {
		isNormalOnClaim := event.InvolvedObject.Kind == "PersistentVolumeClaim" && event.Type != corev1.EventTypeWarning
		if utf8.RuneCountInString(event.Message) > 400 || isNormalOnClaim {
			w.broke(keepsEventsShort, "a %s has the %s Event: %s", event.InvolvedObject.Kind, event.Type, event.Message)
		}
	}
}
