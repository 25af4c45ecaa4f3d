//go:build linux

package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

const (
	startsCured      promise = "behind the gate, a first instruction finds no entry that denies it, that a pass would cure and that a check reaches in time"
	holdsOnlyForPass promise = "a container is turned back only for a first pass, for the check of a small scope, and once for the cure of a start on its node"
	releasesPromptly promise = "a held pod is released as soon as its volume is ready"
	boundsHolds      promise = "nothing holds a container past gateMaxHold"
	warnsOfExpiry    promise = "a hold that expires is a Warning, and nothing else is that Warning"
	curesOnlyForNeed promise = "a pod that is root, or has OnRootMismatch, causes no cure"
)

// mayPassForNonRoot reports whether the agent may have had to act for a pod before it could know the image's user.
func (p *pod) mayPassForNonRoot() bool {
	isTold := p.host.runtime.namesUsers && p.host.gatedSince(p.created) && p.init != waitsForTop
	return p.userFromImage && !isTold
}

func (p *pod) mayCauseCure() bool {
	mayBeDenied := p.user != 0 || p.mayPassForNonRoot()
	return mayBeDenied && !p.onRootMismatch && !p.helper
}

// isUndisturbed reports whether a pod has started behind the gate, with no fault and no change of the terms.
func (p *pod) isUndisturbed() bool {
	v, n := p.volume, p.host
	noFault := v.allWellSince(p.created) && v.wellSince(p.created.Add(-resync)) && !n.lacksJournals
	noChange := v.tampered.IsZero() && v.termsChanged().Before(p.created) && !v.hadUndoSince(time.Time{})
	return n.gatedSince(p.created) && noFault && noChange
}

// startsOn returns the pods of an operation's node and scope that may have caused it.
func (w *world) startsOn(o *operation) []*pod {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *pod) bool {
		wasGone := !p.ended.IsZero() && p.ended.Before(o.created) && p.ended.Before(p.host.knownFrom())
		return p.host != o.process.node || p.top != o.top() || wasGone
	})
}

// checkCure is called as a cure begins. A hold, the mode and consent are judged at each change, as for any pass.
func (w *world) checkCure(o *operation) {
	if !slices.ContainsFunc(w.startsOn(o), (*pod).mayCauseCure) {
		w.broke(curesOnlyForNeed, "%s is for no pod that needs it", o)
	}
}

// mayRescanAfterStart reports whether a walk may be the background rescan of a scope that is larger than a check.
func (w *world) mayRescanAfterStart(o *operation) bool {
	isRecent := func(last *operation) bool {
		gap := max(time.Hour, 100*last.ended.Sub(last.began))
		return last.isCompletedWalkOf(o.top()) && o.began.Sub(last.ended) < gap
	}
	return o.volume().large && slices.ContainsFunc(w.startsOn(o), (*pod).mayCauseCure) && !slices.ContainsFunc(w.passes, isRecent)
}

// checkFirstInstruction leaves out a top that something else has changed during the start, or that two groups want.
func (w *world) checkFirstInstruction(p *pod) {
	m, entitled := p.entitled()
	if !entitled || !m.consent {
		return
	}
	needsGroup := p.user != 0 && !p.readOnly
	if !needsGroup || !p.isUndisturbed() || p.holdHasExpired() {
		return
	}
	isRival := func(other *pod) bool { return other.volume.root == p.volume.root && other.fsGroup != p.fsGroup }
	if p.volume.resets || !p.top.touched.Before(p.created.Add(-resync)) || slices.ContainsFunc(w.pods, isRival) {
		return
	}
	if !finishedFor(p.top.Attrs, m.group) {
		if p.top.holdsAny(func(e *entry) bool { return e.born.Before(p.created) }) && !w.isPausedPastHold(p) {
			w.broke(startsCured, "pod %s starts on a top that is %s", p.name, p.top.Attrs)
		}
		return
	}
	pass := &operation{target: perms.Target{Group: m.group, Rule: m.rule, Pinned: m.pinned}}
	if e := p.deniedIn(p.top, pass); e != nil && !p.onRootMismatch {
		w.broke(startsCured, "pod %s starts, and %s is %s", p.name, e, e.Attrs)
	}
}

// isPausedPastHold reports whether the pause after an earlier pass may outlast a hold, which then makes no sense.
func (w *world) isPausedPastHold(p *pod) bool {
	return slices.ContainsFunc(w.passes, func(o *operation) bool {
		pauseEnds := o.ended.Add(max(time.Second, 4*o.ended.Sub(o.began)))
		return o.top() == p.top && !o.ended.IsZero() && pauseEnds.After(p.requested.Add(w.settings.now().GateMaxHold))
	})
}

// deniedIn returns an entry that a pass would open to the pod, and that its check must have reached. It may be nil.
func (p *pod) deniedIn(dir *entry, pass *operation) *entry {
	const quickCheck = 50 * time.Millisecond
	isQuick := time.Duration(len(p.top.names()))*p.volume.latency < quickCheck
	for _, e := range dir.list() {
		if pass.leaves(e) || p.volume.beyondCheck(e) {
			continue
		}
		wasThere := !later(e.born, e.changed).After(later(p.mounted, p.initEnded))
		wasFound := !p.found[e].IsZero() && p.found[e].Before(p.admitted.Add(-time.Millisecond))
		mustBeKnown := wasThere && (isQuick || wasFound)
		if mustBeKnown && p.access(pass.want(e))&^p.access(e.Attrs) != 0 {
			return e
		}
		if below := p.deniedIn(e, pass); below != nil {
			return below
		}
	}
	return nil
}

func (p *pod) holdHasExpired() bool {
	return p.admitted.Sub(p.requested) >= p.host.world.settings.now().GateMaxHold
}

// isOpen is true in the instant of its Close too, of which the gate may not have heard.
func (o *operation) isOpen() bool { return o.closed.IsZero() || o.closed.Equal(time.Now()) }

// hasCauseToHold reports whether the pod's top needs a first pass or has yet to be seen, or its node is curing entries.
func (w *world) hasCauseToHold(p *pod) bool {
	m, _ := p.mandate()
	sawTop := func(other *pod) bool {
		return other.host == p.host && other.top == p.top && slices.ContainsFunc(other.mounts, func(via *mount) bool {
			return via.top == p.top && via.probed.After(later(p.mounted, p.top.changed).Add(2*p.volume.latency-time.Nanosecond))
		})
	}
	isAtWork := func(o *operation) bool {
		isFirstPass := o.kind != executor.Probe && !o.isCure() && !finishedFor(o.found.Attrs, m.group)
		runsHere := o.process == p.host.agent && o.top() == p.top && o.isOpen()
		return runsHere && (o.hasFindings || isFirstPass)
	}
	isUnfinished := !finishedFor(p.top.Attrs, m.group) || m.owner != ""
	switch {
	case isUnfinished, !slices.ContainsFunc(w.pods, sawTop):
		return true
	case slices.ContainsFunc(w.checks, isAtWork), slices.ContainsFunc(w.passes, isAtWork):
		return true
	default:
		return p.awaitsKnownCure() || p.awaitsCheck()
	}
}

// awaitsCheck reports whether its node is reading the scope, or is about to. The model's passes do not count a large one's entries.
func (p *pod) awaitsCheck() bool {
	checks := func(o *operation) bool { return o.process == p.host.agent && o.top() == p.top && o.isOpen() }
	probes := time.Since(later(p.requested, p.initEnded)) < gateWait+8*p.volume.latency
	return p.mayCauseCure() && (probes || slices.ContainsFunc(p.host.world.checks, checks))
}

// awaitsKnownCure reports whether a check has found an entry that denies the pod, and the next one, which is to cure it, runs.
func (p *pod) awaitsKnownCure() bool {
	checks := func(o *operation) bool { return o.process == p.host.agent && o.top() == p.top && o.isOpen() }
	probes := time.Since(p.requested) < gateWait+6*p.volume.latency
	mayBeChecking := probes || slices.ContainsFunc(p.host.world.checks, checks)
	return p.userFromImage && len(p.found) > 0 && mayBeChecking
}

// checkRefusal is called when the gate has turned back a request that was made at a time.
func (w *world) checkRefusal(p *pod, asked time.Time) {
	p.hadCause = time.Now()
	if !p.isUndisturbed() {
		return
	}
	if held := asked.Sub(p.requested); held > w.settings.now().GateMaxHold {
		w.broke(boundsHolds, "pod %s is turned back after %s", p.name, held)
	}
	if !w.hasCauseToHold(p) && p.top.changed.Before(asked) {
		w.broke(holdsOnlyForPass, "pod %s is turned back from a top that is %s", p.name, p.top.Attrs)
	}
	for _, o := range w.checks {
		isForPod := o.process == p.host.agent && o.top() == p.top && o.created.After(p.requested)
		if isForPod && o.isCure() && o.ended.IsZero() {
			p.heldFor[o] = true
		}
	}
	if len(p.heldFor) > 1 {
		w.broke(holdsOnlyForPass, "pod %s is held for a second cure since its request", p.name)
	}
}

// checkWait is called while kubelet waits to try a container again.
func (w *world) checkWait(p *pod) {
	if w.hasCauseToHold(p) && p.top.changed.Before(time.Now()) && !finishedElsewhere(p) {
		p.hadCause = time.Now()
	}
	isLate := time.Since(p.hadCause) > time.Second+4*p.volume.latency
	isOverdue := time.Since(p.requested) > w.settings.now().GateMaxHold+time.Second
	switch {
	case !isLate && !isOverdue, !p.isUndisturbed():
	case isLate:
		w.broke(releasesPromptly, "pod %s still waits, %s after its volume was ready", p.name, time.Since(p.hadCause))
	default:
		w.broke(boundsHolds, "pod %s still waits, %s after its request", p.name, time.Since(p.requested))
	}
}

// finishedElsewhere reports whether another node's pass has finished the top so long ago that the pod's node must have seen it.
func finishedElsewhere(p *pod) bool {
	m, _ := p.mandate()
	isOwn := func(o *operation) bool { return o.process == p.host.agent && o.top() == p.top && o.isOpen() }
	w := p.host.world
	isIdle := !slices.ContainsFunc(w.passes, isOwn) && !slices.ContainsFunc(w.checks, isOwn)
	return isIdle && finishedFor(p.top.Attrs, m.group) && time.Since(later(p.top.changed, p.requested)) > p.volume.reactionTime()
}

// checkAdmission is called when a container is let through at a request that was made at a time.
func (w *world) checkAdmission(p *pod, asked time.Time) {
	m, entitled := p.entitled()
	isWalked := slices.ContainsFunc(w.passes, func(o *operation) bool {
		stillWalks := o.kind == executor.Walk && o.ended.IsZero() && o.began.Before(asked)
		return stillWalks && o.top() == p.top && o.target.Group == m.group
	})
	wasHeldToTheLimit := p.refusals > 0 && p.holdHasExpired()
	awaitsFirstPass := entitled && isWalked && !finishedFor(p.top.Attrs, m.group)
	if !wasHeldToTheLimit || !awaitsFirstPass {
		return
	}
	p.next(recordLag, func() {
		if p.isUndisturbed() && len(w.events(p, report.HoldExpired)) == 0 {
			w.broke(warnsOfExpiry, "pod %s was let through in mid-pass, and has no Warning", p.name)
		}
	})
}

// checkExpiryWarning is for a world at rest.
func (w *world) checkExpiryWarning(p *pod) {
	if events := w.events(p, report.HoldExpired); len(events) > 0 && p.allRefusals == 0 && p.isUndisturbed() {
		w.broke(warnsOfExpiry, "pod %s was never held, and is told: %s", p.name, events[0].Message)
	}
}

// unstartedPod describes a pod that has yet to run. It is empty if there is none.
func (w *world) unstartedPod() string {
	for _, p := range w.pods {
		if p.started.IsZero() && p.ended.IsZero() {
			return fmt.Sprintf("pod %s has not started", p.name)
		}
	}
	return ""
}
