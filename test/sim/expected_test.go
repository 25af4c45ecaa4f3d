//go:build linux

package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file is the model's own account of what the agents must do, and of what they
// must leave. Where an agent may not have heard of something, it gives that agent
// the benefit of the doubt.

// recordLag is how long a change may take to reach the record.
const recordLag = 3 * time.Second

// reactionTime is how long an agent that is well may take to probe a top and record what it found.
func (v *volume) reactionTime() time.Duration { return recordLag + 12*v.latency }

// allWellSince reports whether nothing that bears on the volume has failed or been tampered with.
func (v *volume) allWellSince(from time.Time) bool {
	return v.wellSince(from) && v.tampered.Before(from) && !slices.ContainsFunc(v.world.nodes, func(n *node) bool {
		wasGone := !n.gone.IsZero() && n.gone.Before(from)
		return !wasGone && !n.wellSince(from)
	})
}

// dueRescan is a rescan that a scope must get, whether or not its top is finished.
type dueRescan struct {
	top   *entry
	since time.Time
	// rescan is the annotation's value that asks for it, or empty for a start under Always.
	rescan string
	cause  string
}

// noteStart enters a start under Always, once its agent has had time to put that on record.
func (w *world) noteStart(p *pod) {
	v := p.volume
	if _, entitled := p.entitled(); !entitled || !p.always || !p.top.holdsData() {
		return
	}
	p.next(v.reactionTime(), func() {
		_, entitled := p.entitled()
		noFault := p.host.wellSince(p.created) && v.wellSince(p.created.Add(-resync))
		noChange := v.termsChanged().Before(p.created) && p.top.touched.Before(p.mounted)
		if entitled && noFault && noChange {
			w.dueRescans = append(w.dueRescans, dueRescan{top: p.top, since: p.mounted, cause: fmt.Sprintf("pod %s started under Always", p.name)})
		}
	})
}

// noteRequests enters a new value of the annotation rescan, for each scope that is mounted.
func (w *world) noteRequests(v *volume) {
	asked := time.Now()
	for _, p := range w.runningPods() {
		m, entitled := p.entitled()
		if p.volume != v || !entitled || !v.isNewRescan(m.rescan) {
			continue
		}
		p.next(v.reactionTime(), func() {
			noFault := p.host.wellSince(asked) && v.wellSince(p.created)
			if _, entitled := p.entitled(); entitled && noFault && v.termsChanged().Equal(asked) {
				w.dueRescans = append(w.dueRescans, dueRescan{p.top, asked, m.rescan, "the rescan " + m.rescan + " was asked for"})
			}
		})
	}
}

func (v *volume) isNewRescan(value string) bool {
	uses := 0
	for _, a := range slices.Concat(v.annotations[onClaim].values, v.annotations[onPV].values) {
		if a["rescan"] == value {
			uses++
		}
	}
	changedNow := func(on object) bool {
		return v.annotations[on].changed().Equal(time.Now()) && v.annotations[on].now()["rescan"] == value
	}
	return value != "" && uses == 1 && slices.ContainsFunc([]object{onClaim, onPV}, changedNow)
}

// workDueFor describes work that is due, and that the pod allows. It is empty if there is none.
func (w *world) workDueFor(p *pod) string {
	m, entitled := p.entitled()
	if !entitled {
		return ""
	}
	if !finishedFor(p.top.Attrs, m.group) {
		return fmt.Sprintf("pod %s needs %s%s for group %d, and it is %s", p.name, p.claim, p.top, m.group, p.top.Attrs)
	}
	for _, d := range w.dueRescans {
		tokenWasLost := d.rescan == "" && !p.volume.tampered.Before(d.since)
		wasWithdrawn := d.rescan != "" && d.rescan != m.rescan
		lapsed := p.volume.hadUndoSince(d.since) || tokenWasLost || wasWithdrawn
		if missed := p.top.unvisited(d.since); d.top == p.top && !lapsed && missed != nil {
			return fmt.Sprintf("%s, and no pass has reached %s%s since", d.cause, p.claim, missed)
		}
	}
	return ""
}

// workOnRecordFor describes work for a pod that has been due for long enough to be on record.
func (w *world) workOnRecordFor(p *pod) string {
	from := time.Now().Add(-p.volume.reactionTime())
	switch work := w.workDueFor(p); {
	case work == "":
		p.dueSince = time.Time{}
	case p.dueSince.IsZero():
		p.dueSince = time.Now()
	case p.dueSince.Before(from) && p.volume.allWellSince(from.Add(-resync)) && !w.mayNotKnow(p, from):
		return work
	}
	return ""
}

// isKnownUnfinished is for a first pass that is unfinished, with or without a pod, and that lasted long enough to be on record.
func (o *operation) isKnownUnfinished() bool {
	v, top := o.volume(), o.top()
	leftTopUnfinished := top.changed.After(o.began) && !finishedFor(top.Attrs, o.target.Group)
	unfinished := o.kind == executor.Walk && !o.completed && leftTopUnfinished
	lasted := cmp.Or(o.ended, time.Now()).Sub(o.began)
	isOnRecord := lasted > v.reactionTime() && o.began.After(o.process.node.caughtUp) && v.tampered.Before(o.created)
	return unfinished && isOnRecord && !v.hadUndoSince(o.began)
}

// mayNotKnow reports whether a pod's need may come of a change that gives no signal, and that was not yet found at a time.
func (w *world) mayNotKnow(p *pod, at time.Time) bool {
	const longestListPause = 2*time.Minute + resync
	bystanderLeft := func(other *pod) bool {
		return other.volume == p.volume && other.fsGroup != p.fsGroup && other.ended.After(at.Add(-longestListPause))
	}
	return p.top.touched.After(at.Add(-resync)) || slices.ContainsFunc(w.pods, bystanderLeft)
}

// outstanding describes anything that is still to do before the world is at rest.
func (w *world) outstanding() string {
	for _, p := range w.runningPods() {
		if due := w.workDueFor(p); due != "" {
			return due
		}
		m, entitled := p.entitled()
		if !entitled || !p.volume.tampered.IsZero() {
			continue
		}
		if p.record().unreadyFor() == passIsPending {
			return fmt.Sprintf("pod %s could do what the record says is pending: %s", p.name, p.record())
		}
		answered := p.record().ObservedPreview == m.preview
		if m.preview != "" && !answered && !p.mayIgnore("preview") {
			return fmt.Sprintf("pod %s has not had the preview %s: %s", p.name, m.preview, p.record())
		}
	}
	for _, p := range w.runningPods() {
		if due := cmp.Or(w.unrepaired(p), w.untoldDrift(p)); due != "" {
			return due
		}
	}
	for _, v := range w.volumes {
		for _, r := range v.records() {
			if stale := w.staleWarning(v, r); stale != "" {
				return stale
			}
		}
	}
	return ""
}

// hasUnrecordedAnswer is for a subPath that began empty, and so got no record of the requests that were older than its data.
func (p *pod) hasUnrecordedAnswer() bool {
	m, _ := p.mandate()
	lacksRescan := m.rescan != "" && m.rescan != p.record().ObservedRescan
	lacksPreview := m.preview != "" && m.preview != p.record().ObservedPreview
	return p.foundEmpty && (lacksRescan || lacksPreview)
}

// hasUnansweredStart is for a pod whose start would open a closed top, but for a lack of consent or
// its being private. An agent's restart is no start, so the top then counts as closed on purpose.
func (p *pod) hasUnansweredStart() bool {
	m, _ := p.mandate()
	closed := p.top.GID == m.group && !openTo(p.top.Attrs, m.group) && p.host.world.hasCompletedPass(p.top)
	return closed && slices.Contains([]policy.State{policy.NeedsConsent, policy.WouldFix, policy.Private}, p.status().State)
}

// mayIgnore reports whether an annotation may have been there when the agent first saw the pod's subPath, and saw it empty.
func (p *pod) mayIgnore(key string) bool {
	v := p.volume
	for _, timeline := range v.annotations {
		for _, at := range timeline.times {
			seenBy := at.Add(-v.reactionTime())
			sawTopBefore := p.mounted.Before(seenBy) && p.host.wellSince(seenBy) && v.wellSince(seenBy.Add(-resync))
			if sawTopBefore && v.annotatedSince(at, key) && !v.repeatsValue(at, key) {
				return false
			}
		}
	}
	return p.foundEmpty
}

// repeatsValue reports whether an annotation's present value stood before a time too, as on the claim before the PV got it.
func (v *volume) repeatsValue(at time.Time, key string) bool {
	before := func(on object) string { return v.annotations[on].since(at)[0][key] }
	now := cmp.Or(v.annotations[onPV].now()[key], v.annotations[onClaim].now()[key])
	return now == cmp.Or(before(onPV), before(onClaim))
}

// noteSeenOpen is called before an entry changes. If it is a top that has been open for long, its agents have seen that.
func (w *world) noteSeenOpen(e *entry) {
	for _, p := range w.runningPods() {
		if m, allowed := p.mandate(); p.top == e && allowed && openTo(e.Attrs, m.group) {
			if p.host.running() != nil {
				e.wasOpenToPod = true
			}
			from := time.Now().Add(-p.volume.reactionTime())
			if e.changed.After(p.created) && slices.ContainsFunc(w.passes, func(o *operation) bool { return o.top().holds(e) && o.mount.pod.host != p.host }) {
				from = from.Add(-resync) // Another node's work gives no signal.
			}
			steady := later(later(e.changed, p.started), p.volume.termsChanged()).Before(from)
			if p.seenOpen.IsZero() && steady && p.volume.allWellSince(from) {
				p.seenOpen = time.Now()
			}
		}
	}
}

// mayBeForAStart reports whether an operation may be for a pod's start.
func (w *world) mayBeForAStart(o *operation) bool {
	v, top := o.volume(), o.top()
	starting := func(p *pod) bool {
		m, allowed := p.mandate()
		present := p.ended.IsZero() || p.ended.After(o.process.node.knownFrom()) || p.ended.After(o.created)
		needsThisPass := p.top == top && allowed && m.group == o.target.Group
		hadSeenItOpen := !p.seenOpen.IsZero() && !p.seenOpen.After(o.created)
		return present && needsThisPass && !hadSeenItOpen
	}
	// Any pod's mount has a closed top opened again, since its driver may have closed it.
	mountedSince := func(p *pod) bool { return p.volume == v && p.created.After(top.touched.Add(-v.reactionTime())) }
	mayBeReset := top.closed && slices.ContainsFunc(w.pods, mountedSince)
	return !v.tampered.IsZero() || slices.ContainsFunc(w.pods, starting) || mayBeReset
}

// noteChmod is called before an owner's chmod.
func (w *world) noteChmod(v *volume, e *entry, mode perms.Mode) {
	w.noteSeenOpen(e)
	wasReady := finishedFor(e.Attrs, e.GID) && v.recordOf(e.path).unreadyFor() != passIsPending
	e.closed = mode&0o070 != 0o070 && (e.closed || wasReady)
}

// staysClosed reports whether the top is closed, with nothing that would let an operation open it.
func (w *world) staysClosed(o *operation) bool {
	top := o.top()
	pinned := slices.ContainsFunc(o.mount.pod.knownMandates(), func(m mandate) bool { return m.pinned || m.maintain })
	wasClosedBefore := top.closed && top.touched.Before(o.created)
	mayBeAsked := pinned || !o.volume().termsChanged().Before(top.touched.Add(-resync))
	return wasClosedBefore && !mayBeAsked && !w.mayBeForAStart(o)
}

// hold is an undo that was made while the agent was switched on.
type hold struct {
	undo *operation
	// mandate is that of the pod through which it went.
	mandate mandate
}

func (w *world) noteUndo(o *operation) {
	if m, allowed := o.mount.pod.mandate(); allowed {
		w.holds = append(w.holds, hold{o, m})
	}
}

// isHeld reports whether an entry was undone, and nothing has happened since that may end the hold.
func (w *world) isHeld(o *operation, e *entry) bool {
	v := o.volume()
	return slices.ContainsFunc(w.holds, func(h hold) bool {
		from := h.undo.created.Add(-v.reactionTime())
		otherGroup := func(p *pod) bool {
			m, allowed := p.mandate()
			return p.volume == v && allowed && m.group != h.mandate.group
		}
		// A walk or a cure has just asked the API. The fix of an empty scope must not wait for it.
		hasAsked := o.kind == executor.Walk || o.isCure()
		heard := hasAsked || o.kind != executor.FixEmpty && o.process.node.knownFrom().After(h.undo.began)
		followsUndo := h.undo.undone.holds(e) && o.created.After(h.undo.began)
		holdStands := v.tampered.Before(from) && v.termsChanged().Before(from) && !slices.ContainsFunc(w.pods, otherGroup)
		return followsUndo && heard && holdStands
	})
}

// loss is access that a pass has taken from a pod, on purpose.
type loss struct {
	pod *pod
	to  *operation
}
