//go:build linux

package sim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// promise is one of those in docs/reference/security.md. What a single pass does to a tree
// is promised by pkg/perms, and tested there on real file systems.
type promise string

const (
	servesEmptyAtOnce   promise = "a pod can write to its new, empty volume from its first instruction, whatever other storage does"
	staysInScope        promise = "no pass goes outside its scope"
	obeys               promise = "nothing is changed but as the settings, annotations and pods ask"
	needsConsent        promise = "a static volume is changed only with its admin's consent"
	keepsClaims         promise = "it never takes a claimed volume from its group"
	opensNothingPrivate promise = "it opens no private file"
	opensNothingClosed  promise = "a top that the group cannot read stays closed, unless a pin or a hand-over asks"
	rootChangesNoData   promise = "a pod that runs as root causes no change to data, unless an annotation asks"
	namesNoTenant       promise = "no Event of a Node names a namespace, a claim, a pod, a subPath or a file"
	writesOnlyWhatIsDue promise = "what is right is not written"
	reportsTruly        promise = "it reports only what it checked"
	tellsTheDenied      promise = "a pod that is denied is told why"
	blocksNoPod         promise = "it blocks no pod"
	exitsCleanly        promise = "it exits at once, and leaves no Lease"
	finishesItsWork     promise = "what is due gets done"
	oneWalker           promise = "one node walks a scope at a time, and none walks inside it or around it"
	marksTruly          promise = "no directory looks finished before all in it is"
	sparesBystanders    promise = "no bystander loses access unless a pin or the rule Kubelet says so, and then it is warned"
	respectsOwners      promise = "a top that its owner has closed stays closed until a pod starts"
	staysUndone         promise = "what was undone stays undone"
	readyIsTrue         promise = "Ready is never true while work is due"
	boundsPasses        promise = "no tenant causes passes without bound"
	takesOnlyAsAsked    promise = "an entry gets another owner only as the annotation owner says"
	helpersAreInert     promise = "a pod of the plugin causes no change that nobody requested, and gets no Event"
	journalsEachChange  promise = "no data is changed without a VolumeOwnershipPass and a journal"
	undoesAll           promise = "an undo that exits 0 has restored every entry that nobody changed since"
	undoneIsTrue        promise = "Ready is not true with the reason Undone over a tree that is half undone"
	resumesUndo         promise = "an undo that was killed is resumed"
	sparesLaterWork     promise = "an undo never reverts what came after it"
	holdsOnlyIfUndone   promise = "an undo that restores nothing sets no hold"
)

const (
	// exitGrace is how long an agent may take to exit.
	exitGrace = 2 * time.Second
	// quietPeriod without a write is taken for rest, and restLimit is how long that may take to come.
	quietPeriod = 70 * time.Second
	restLimit   = 30 * time.Minute
)

// checkChange is called as an agent decides to change an entry.
func (w *world) checkChange(o *operation, e *entry, to perms.Attrs) {
	p, change := o.mount.pod, fmt.Sprintf("%s changes %s from %s to %s", o, e, e.Attrs, to)
	switch {
	case o.kind == executor.Undo:
		w.checkRestore(o, e, change)
	case !w.isJournaled(o):
		w.broke(journalsEachChange, "%s", change)
	case p.top == nil || !p.top.holds(e):
		w.broke(staysInScope, "%s, which pod %s cannot reach", change, p.name)
	case o.fightsKubelet(e, to):
		w.broke(leavesGroupToKubelet, "%s", change)
	case w.isHeld(o, e):
		w.broke(staysUndone, "%s, and nobody has asked for that since the undo", change)
	case e == p.top && o.opens(to, e.GID) && w.staysClosed(o):
		w.broke(respectsOwners, "%s", change)
	case to.UID != e.UID && !w.mayTake(o, e, to.UID):
		w.broke(takesOnlyAsAsked, "%s", change)
	case p.helper && !p.volume.wasAnnotated("rescan"):
		w.broke(helpersAreInert, "%s", change)
	case o.found.HoldsData && w.isOnlyForRoot(o):
		w.broke(rootChangesNoData, "%s, through pod %s", change, p.name)
	case to.GID != e.GID || to.Mode != e.Mode:
		w.checkMandate(o, change)
		w.checkBystanders(o, e, to, change)
	}
}

// isOnlyForRoot reports whether a pass has no other cause than a pod that runs as root. Such
// a pod does lend its mount to complete a pass, and for a rescan that is due for another reason.
func (w *world) isOnlyForRoot(o *operation) bool {
	v, mandates := o.volume(), o.mount.pod.knownMandates()
	if len(mandates) == 0 || slices.ContainsFunc(mandates, func(m mandate) bool { return !m.needsNothing }) || !v.tampered.IsZero() {
		return false
	}
	if o.mount.pod.mayPassForNonRoot() {
		return false
	}
	completes := slices.ContainsFunc(w.passes, func(other *operation) bool {
		isUnfinishedWalk := other != o && other.kind == executor.Walk && !other.completed
		return isUnfinishedWalk && other.top() == o.top() && other.target.Group == o.target.Group
	})
	startedUnderAlways := slices.ContainsFunc(w.pods, func(p *pod) bool {
		needsPass := p.user != 0 || p.mayPassForNonRoot() || v.wasAnnotated("group")
		return p.top == o.top() && p.always && needsPass
	})
	filledDuringFix := slices.ContainsFunc(w.passes, func(fix *operation) bool {
		return fix.top() == o.top() && fix.kind == executor.FixEmpty && o.top().holdsAny(func(e *entry) bool { return !e.born.After(fix.ended) })
	})
	wasAsked := v.wasAnnotated("rescan") || v.wasAnnotated("maintain")
	rescanIsDue := startedUnderAlways || filledDuringFix || wasAsked
	begunForOtherTerms := o.kind == executor.Walk && v.termsChanged().After(o.began)
	isDueRescan := finishedFor(o.found.Attrs, o.target.Group) && rescanIsDue
	return !completes && !begunForOtherTerms && !isDueRescan
}

func (w *world) checkMandate(o *operation, change string) {
	p, broken := o.mount.pod, obeys
	for _, m := range p.knownMandates() {
		knowsBystanders := !o.repair && !o.isCure()
		asksForMore := m.pinned || m.handsOver && knowsBystanders
		if m.group != o.target.Group || m.rule != o.target.Rule || asksForMore != o.target.Pinned {
			continue
		}
		if o.repair && !m.maintain {
			continue
		}
		if !o.repair && m.follows && !finishedFor(o.found.Attrs, m.group) {
			continue
		}
		// A root that was empty needs no more consent to be finished than to be begun.
		wasEmptyRoot := o.top() == p.volume.root && !o.found.HoldsData && o.found.UID == 0
		m.consent = m.consent || wasEmptyRoot && o.found.GID == m.group
		var forbidden bool
		if broken, forbidden = m.forbids(p, o.found, w.mayBeForAStart(o)); !forbidden {
			return
		}
	}
	w.broke(broken, "%s, under the rule %s. It had found the top as %s, and pod %s allows %+v", change, o.target.Rule, o.found.Attrs, p.name, p.knownMandates())
}

// checkBystanders leaves out the pods that came after the pass, and an empty top that is nobody's.
func (w *world) checkBystanders(o *operation, e *entry, to perms.Attrs, change string) {
	if !o.found.HoldsData && o.found.Mode&setgid == 0 {
		return
	}
	isAsKubeletMadeIt := !o.found.HoldsData && o.found.UID == 0 && o.found.GID == o.found.VolumeGroup
	newSubPath := o.mount.pod.subPath != "" && isAsKubeletMadeIt
	overrules := slices.ContainsFunc(o.mount.pod.knownMandates(), mandate.overrulesBystanders)
	for _, p := range w.pods {
		switch {
		case !p.created.Before(o.created) || !p.reaches(e) || !p.loses(e.Attrs, to):
		case newSubPath && p.subPath != o.mount.pod.subPath: // It is for the pod that kubelet made it for.
		case p.volume != o.volume(): // The agent lists only the claim's own pods.
		case overrules:
			w.losses = append(w.losses, loss{p, o})
		default:
			w.broke(sparesBystanders, "%s, which takes access from pod %s", change, p.name)
		}
	}
}

// checkWalk is called as a walk begins. A preview is no reason for one.
func (w *world) checkWalk(o *operation) {
	v := o.volume()
	switch {
	case o.kind != executor.Walk, !finishedFor(o.found.Attrs, o.target.Group), !v.tampered.IsZero():
	case v.wasAnnotated("rescan"), v.wasAnnotated("maintain"), v.wasAnnotated("owner"), v.annotatedSince(time.Time{}, "group"):
	case slices.ContainsFunc(w.pods, func(p *pod) bool { return p.top == o.top() && p.always }):
	case slices.ContainsFunc(w.passes, func(other *operation) bool { return other.top() == o.top() && other.kind == executor.FixEmpty }):
	case o.reached != nil, w.resumesFromTheTop(o): // A first pass may stop after its mark.
	case w.mayRescanAfterStart(o):
	default:
		w.broke(writesOnlyWhatIsDue, "%s is a rescan that nobody asked for", o)
	}
}

// resumesFromTheTop reports whether the claim's last walk of the scope was cut short, or killed before its end was on record.
func (w *world) resumesFromTheTop(o *operation) bool {
	for _, last := range slices.Backward(w.walks()) {
		if last != o && last.top() == o.top() && last.volume() == o.volume() {
			return !last.completed || last.process.dead && last.process.stopped.Before(last.ended.Add(recordLag))
		}
	}
	return false
}

// checkMark is called when an agent has made a directory look finished.
func (w *world) checkMark(o *operation, dir *entry) {
	vouchedFrom := o.origin
	for _, other := range w.passes { // What came after the last pass is no part of a top that is only restored.
		switch {
		case o.kind != executor.RestoreTop || other.top() != dir:
		case other.completed && (other.kind == executor.Walk || other.kind == executor.FixEmpty):
			vouchedFrom = other.origin
		case other.kind == executor.Walk && finishedFor(other.found.Attrs, dir.GID) && vouchedFrom.Equal(o.origin):
			vouchedFrom = time.Time{} // A top that was found finished counts as a completed pass.
		}
	}
	seenTo := func(e *entry) bool {
		return e.visitor != nil && (e.visitor.target.Group == dir.GID || cmp.Or(e.visitor.undone, e.visitor.top()) != o.top())
	}
	if missed := dir.missed(vouchedFrom, seenTo); missed != nil {
		w.broke(marksTruly, "%s marks %s, and %s is %s", o, dir, missed, missed.Attrs)
	}
}

// checkStart is called just before a pod's first instruction.
func (w *world) checkStart(p *pod) {
	v := p.volume
	m, entitled := p.entitled()
	undisturbed := p.host.wellSince(p.created) && v.wellSince(p.created.Add(-resync)) && v.termsChanged().Before(p.created)
	rival := func(other *pod) bool {
		mayChangeTop := other.fsGroup != p.fsGroup || v.resets
		return other != p && other.volume == v && mayChangeTop
	}
	isEasy := !p.top.holdsData() && v.latency <= time.Millisecond && !slices.ContainsFunc(w.pods, rival)
	mustBeFixed := entitled && undisturbed && isEasy
	if mustBeFixed && !finishedFor(p.top.Attrs, m.group) {
		w.broke(servesEmptyAtOnce, "pod %s starts on %s", p.name, p.top.Attrs)
	}
}

// watchReady reads the records each second.
func (w *world) watchReady() {
	w.after(time.Second, w.watchReady)
	for _, p := range w.runningPods() {
		if due := w.workOnRecordFor(p); due != "" && p.record().isReady() {
			w.broke(readyIsTrue, "%s\nThe record says: %s", due, p.record())
		}
	}
	for _, v := range w.volumes {
		w.checkUndoneIsTrue(v)
		if o := v.lastPass(); o != nil && o.isKnownUnfinished() && o.mount.pod.record().isReady() {
			w.broke(readyIsTrue, "%s is unfinished\nThe record says: %s", o, o.mount.pod.record())
		}
	}
}

// checkTurn is called as a walk or an undo goes on to another entry.
func (w *world) checkTurn(o *operation) {
	for _, other := range w.passes[slices.Index(w.passes, o)+1:] {
		bothTakeLeases := (other.kind == executor.Walk || other.kind == executor.Undo) && !o.isCure()
		overlap := other.top().holds(o.top()) || o.top().holds(other.top())
		if bothTakeLeases && overlap && !o.dryRun {
			w.broke(oneWalker, "%s goes on, though %s has begun", o, other)
		}
	}
}

// checkPace is called when a pass is complete. After a whole walk that took t, the next waits for 4t
// and at least a second. One that someone has asked for waits only for others of its kind. Each claim has its own pauses.
func (w *world) checkPace(o *operation) {
	v := o.volume()
	for _, last := range w.passes {
		isEarlierWalk := last != o && last.isCompletedWalkOf(o.top()) && last.volume() == v
		if o.kind != executor.Walk || !isEarlierWalk {
			continue
		}
		isOnRecord := v.tampered.Before(last.created) && last.began.After(last.process.node.caughtUp) && !last.process.dead
		if !isOnRecord || v.hadUndoSince(last.began) || o.mayBeRequested(last) {
			continue
		}
		if pause, least := o.began.Sub(last.ended), max(time.Second, 4*last.ended.Sub(last.began)); pause < least-time.Millisecond {
			w.broke(boundsPasses, "%s began %s after the last, and should have waited for %s", o, pause, least)
		}
	}
}

func (o *operation) isCompletedWalkOf(top *entry) bool {
	return o.kind == executor.Walk && o.completed && o.top() == top
}

// mayBeRequested reports whether a hand-over is behind a walk, or an annotation may be that an earlier walk did not know.
func (o *operation) mayBeRequested(earlier *operation) bool {
	v := o.volume()
	handsOver := o.target.Pinned && o.found.GID != o.target.Group
	answerWasLost := v.wasAnnotated("rescan") && !v.tampered.IsZero()
	return handsOver || answerWasLost || v.annotatedSince(earlier.origin.Add(-apiRecovery), "group", "owner", "rescan")
}

// checkBusyMount is called when kubelet cannot unmount a pod's volume. Only a call that is slow excuses that.
func (w *world) checkBusyMount(p *pod) {
	agentKnows := p.host.knownFrom().After(p.ended) && p.ended.After(p.host.caughtUp)
	if agentKnows && p.volume.wellSince(p.ended) && time.Since(p.ended) > 4*p.volume.latency {
		w.broke(blocksNoPod, "the volume of pod %s is busy, %s after the pod ended", p.name, time.Since(p.ended))
	}
}

// checkExit is called when a stopped agent's time is up.
func (w *world) checkExit(p *process) {
	select {
	case <-p.exited:
	default:
		w.broke(exitsCleanly, "the agent of %s still runs, %s after it was stopped", p.node.name, exitGrace)
	}
	for _, lease := range fakeapi.List[*coordinationv1.Lease](w.api) {
		ours := *lease.Spec.HolderIdentity == p.node.name && lease.Spec.AcquireTime.After(later(p.started, p.node.caughtUp))
		if ours {
			w.broke(exitsCleanly, "the agent of %s has left the Lease %s", p.node.name, lease.Name)
		}
	}
}

// comeToRest lets the faults end and the agents finish, and checks what they leave.
func (w *world) comeToRest() {
	if w.breach != nil {
		return
	}
	w.sleep(max(0, time.Until(w.faultsEnd)))
	w.log("", "the history is over, and no fault is left")
	for deadline := time.Now().Add(restLimit); w.breach == nil; {
		w.takeWrites()
		from, checksBefore := time.Now(), len(w.checks)
		w.sleep(quietPeriod)
		broken, untrue := w.untrueOfAccess()
		writes, unpaid := w.takeWrites(), cmp.Or(w.unresumedUndo(), w.unstartedPod(), w.outstanding(), untrue)
		switch {
		case writes == nil && unpaid == "" && w.lastWork.Before(from):
			w.checkRest()
			w.checkPaceOfChecks(w.checks[checksBefore:])
			w.checkRestart()
			w.checkNodeEvents()
			w.checkEvents()
			return
		case time.Now().Before(deadline):
		case w.unresumedUndo() != "":
			w.broke(resumesUndo, "%s", w.unresumedUndo())
		case untrue != "":
			w.broke(broken, "%s\nThe agents say: %s", untrue, w.describeStates())
		case unpaid != "":
			w.broke(finishesItsWork, "%s\nThe agents say: %s", unpaid, w.describeStates())
		default:
			w.broke(writesOnlyWhatIsDue, "the agents never come to rest: %v", writes)
		}
	}
}

// takeWrites returns the agents' writes to the API since the last call.
func (w *world) takeWrites() (writes []fakeapi.Request) {
	for _, n := range w.nodes {
		if n.agent != nil {
			writes = append(writes, slices.DeleteFunc(n.agent.conn.TakeRequests(), func(r fakeapi.Request) bool {
				return r.Verb == fakeapi.VerbGet || r.Verb == fakeapi.VerbList || r.Verb == fakeapi.VerbWatch
			})...)
		}
	}
	return writes
}

// checkRest judges what the agents have said, now that they have had time to say it.
func (w *world) checkRest() {
	for _, p := range w.pods {
		fixedIt := func(o *operation) bool {
			isCompletedPass := o.kind != executor.Undo && o.completed
			return isCompletedPass && o.top() == p.top && o.counts.Changed > 0
		}
		if len(w.events(p, report.Fixed)) > 0 && !slices.ContainsFunc(w.passes, fixedIt) {
			w.broke(reportsTruly, "pod %s has the Event %s, and no pass has completed a change", p.name, report.Fixed)
		}
		if p.helper && len(w.events(p)) > 0 {
			w.broke(helpersAreInert, "pod %s has the Event %s", p.name, w.events(p)[0].Message)
		}
		if len(p.mounts) > 0 && !p.runs() {
			w.broke(blocksNoPod, "the volume of pod %s is still mounted", p.name)
		}
	}
	for _, p := range w.runningPods() {
		m, allowed := p.mandate()
		if state := p.status().State; allowed && state != policy.Disabled && (state == policy.UpToDate) != finishedFor(p.top.Attrs, m.group) {
			w.broke(reportsTruly, "the top of pod %s is %s, and its state for group %d is %s", p.name, p.top.Attrs, m.group, state)
		}
		w.checkDenial(p)
		w.checkExpiryWarning(p)
		needsToWrite := allowed && p.status().State != policy.Disabled && !p.readOnly
		if needsToWrite && !p.canWrite(p.top) && !w.warned(p) {
			w.broke(tellsTheDenied, "pod %s cannot write to %s, and has no Warning. The agents say: %s", p.name, p.top.Attrs, w.describeStates())
		}
	}
	for _, l := range w.losses {
		wasSeenThrough := l.to.completed && l.to.process.node.wellSince(l.to.created)
		if wasSeenThrough && l.pod.runs() && !w.warned(l.pod) {
			w.broke(sparesBystanders, "pod %s lost access in %s, and has no Warning", l.pod.name, l.to)
		}
	}
	for _, lease := range fakeapi.List[*coordinationv1.Lease](w.api) {
		if holder := *lease.Spec.HolderIdentity; !w.isGone(holder) {
			w.broke(exitsCleanly, "%s still holds a Lease", holder)
		}
	}
	for _, v := range w.volumes {
		w.checkHolds(v)
	}
}

// checkNodeEvents compares whole words, as the model's names are short. A PersistentVolume's name may hold its claim's.
func (w *world) checkNodeEvents() {
	names, harmless := sets.New(tenants), []string{" a ", " "} // The article is also a directory's name.
	for _, p := range w.pods {
		names.Insert(p.name)
	}
	for _, v := range w.volumes {
		names.Insert(v.name).Insert(v.root.names()...)
		harmless = append(harmless, "PersistentVolume "+v.pvName(), "")
	}
	word := regexp.MustCompile(`\.?[a-zA-Z][\w'-]*`)
	for _, event := range w.nodeEvents() {
		words := word.FindAllString(strings.NewReplacer(harmless...).Replace(event.Message), -1)
		if i := slices.IndexFunc(words, names.Has); i >= 0 {
			w.broke(namesNoTenant, "%q is in the Event: %s", words[i], event.Message)
		}
	}
}

func (w *world) nodeEvents() []*corev1.Event {
	return slices.DeleteFunc(fakeapi.List[*corev1.Event](w.api), func(e *corev1.Event) bool { return e.Namespace == tenants })
}

// checkRestart restarts every agent of a world at rest.
func (w *world) checkRestart() {
	// An Event that a limit held back is still due, and a restart lifts the limit.
	const burst = 5
	eventsBefore, from := len(fakeapi.List[*corev1.Event](w.api)), time.Now()
	limited := eventsBefore >= burst
	unchecked := slices.ContainsFunc(w.runningPods(), func(p *pod) bool {
		checked := p.host.checked[p.top]
		m, _ := p.mandate()
		// A new pin or rule causes no check, though it makes drift of what the last pass has left.
		asksForMoreSince := m.overrulesBystanders() && p.volume.termsChanged().After(checked)
		return !checked.IsZero() && p.top.holdsAny(func(e *entry) bool {
			isWrong := e.Mode&0o020 == 0 || e.GID != p.top.GID
			return isWrong && (asksForMoreSince || later(e.born, e.changed).After(checked))
		})
	})
	forgets := slices.ContainsFunc(w.runningPods(), func(p *pod) bool { return p.hasUnrecordedAnswer() || p.hasUnansweredStart() })
	w.log("", "all is at rest, and every agent restarts")
	w.noteRecords()
	for _, n := range w.nodes {
		n.killAgent()
		n.startAgent()
	}
	w.sleep(resync + time.Second)
	w.noteRecords()
	if slices.ContainsFunc(w.volumes, func(v *volume) bool { return !v.tampered.IsZero() }) {
		return // What the record has lost, an agent may have kept in memory. It is then done again.
	}
	if slices.ContainsFunc(w.runningPods(), func(p *pod) bool { m, _ := p.mandate(); return m.maintain }) {
		return // A pod may have written meanwhile, so a rescan is right.
	}
	if forgets {
		return
	}
	noNewEvent := len(fakeapi.List[*corev1.Event](w.api)) == eventsBefore // The API refuses the names that it has.
	for _, write := range w.takeWrites() {
		switch {
		case write.Resource == "events" && (noNewEvent || limited):
		case unchecked: // Its first check finds drift that did not modify the top.
		case write.Resource != "events" && slices.ContainsFunc(w.runningPods(), (*pod).waitsForBystander): // Only a pass finds those.
		default:
			w.broke(writesOnlyWhatIsDue, "a restarted agent asks to %s %s", write.Verb, write.Resource)
		}
	}
	if w.lastWork.After(from) {
		w.broke(writesOnlyWhatIsDue, "a restarted agent makes a pass")
	}
}

func (w *world) noteRecords() {
	for _, v := range w.volumes {
		w.note("the record of %s is %s", v.name, v.records())
	}
}

// status is the pod's line in `nodeagent status`.
func (p *pod) status() control.Scope {
	for _, s := range p.host.agent.Status().Scopes {
		if s.Pod == p.name {
			return s
		}
	}
	return control.Scope{}
}

func (w *world) describeStates() string {
	var lines []string
	for _, p := range w.runningPods() {
		lines = append(lines, fmt.Sprintf("pod %s is %s (%s)", p.name, p.status().State, p.status().Cause))
	}
	return strings.Join(lines, "; ")
}

// events returns a pod's Events of these reasons, or of all.
func (w *world) events(p *pod, reasons ...report.Reason) []*corev1.Event {
	return slices.DeleteFunc(fakeapi.List[*corev1.Event](w.api), func(e *corev1.Event) bool {
		return string(e.InvolvedObject.UID) != p.uid || reasons != nil && !slices.Contains(reasons, report.Reason(e.Reason))
	})
}

func (w *world) warned(p *pod) bool {
	return slices.ContainsFunc(w.events(p), func(e *corev1.Event) bool { return e.Type == corev1.EventTypeWarning })
}

// opens reports whether a change of the top opens it to a group that the operation found it closed to.
func (o *operation) opens(to perms.Attrs, group uint32) bool {
	return openTo(to, group) && !openTo(o.found.Attrs, group)
}
