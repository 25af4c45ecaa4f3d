//go:build linux

package scope

import (
	"fmt"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// What happens to a top between a pod's mount and its first container is the
// driver's doing, and is corrected. What happens later is the owner's, and stands.

const (
	// Drivers chmod just after they mount, so the top is checked at ages that
	// triple from firstCheck to lastCheck, and once more before the first container.
	firstCheck, lastCheck = 20 * time.Millisecond, 2 * time.Second
	// longestStart is kubelet's limit on a driver's mount. It ends the start of a pod that never gets a container.
	longestStart = 2 * time.Minute
	// initPatience is how long a pod's init containers are waited for.
	initPatience = 5 * time.Second
	// maxHurried is how many fixes of the top a starting pod gets without a pause.
	maxHurried = 3
)

// podStart is how far a pod's start has come.
type podStart struct {
	greeted bool      // It has had its first decision with the top.
	checkAt time.Time // The next check, or zero for none before the final one.
	finalAt time.Time // When the final check began.
	over    bool      // The final check has ended.
	served  bool      // The top was open to it then, or has been since.
	hurried int       // How many fixes of the top it has had without a pause, or has asked for.
	// topBefore is the top as this node last saw it before the mount, or nil.
	topBefore *policy.Observation
	// sawReset says that the volume's root looked reset at its latest check, when the claim's record was not loaded yet.
	sawReset bool
	// foundUntouched is for policy.Request.
	foundUntouched bool
	// unnoted says that what its start is owed has yet to go on record.
	unnoted bool
	timed   bool // It found an empty scope unfixed, and counts in mount_to_writable_seconds.
}

func (m *podMount) mayHurry() bool { return !m.served && !m.follows && m.hurried < maxHurried }

// hurries reports whether a pass may skip the back-off: a starting pod needs only a few calls at the top, and needs them now.
func (r *reconciler) hurries(pass *Operation) bool {
	reopen, _ := r.entry(pass.Via.Request.Claim).Owes(record.Reopen)
	return !pass.Kind.Walks() && (r.anyMount(needsHurry) || reopen.ID != "" && reopen.ID != r.reopened)
}

func needsHurry(m *podMount) bool { return m.is(policy.Fixing) && m.mayHurry() }

// topFixEnded uses up the hurry that a fix of the top was given: all of it, if the fix failed.
func (r *reconciler) topFixEnded(pass *Operation) {
	if reopen, owed := r.entry(pass.Via.Request.Claim).Owes(record.Reopen); owed {
		r.reopened = reopen.ID
	}
	spent, failed := false, r.Report.Err != nil && !interrupted(r.Report.Err)
	for i := range r.mounts {
		m := &r.mounts[i]
		if m.timed && r.Report.Err == nil && m.decision.Target.Group == pass.Target.Group {
			r.out.PassEnded.Writable = append(r.out.PassEnded.Writable, r.Now.Sub(m.Signalled))
		}
		switch m.timed = false; {
		case failed:
			m.hurried = maxHurried
		case !spent && m.needsTop && m.mayHurry() && m.decision.Target.Group == pass.Target.Group:
			spent, m.hurried = true, m.hurried+1
		}
	}
}

// isVisitor is for a pod that is starting, and asks for nothing. Its driver may still reset the top for other pods.
func (m *podMount) isVisitor() bool {
	return !m.over && m.PodStart && (m.is(policy.ReadOnly) || m.is(policy.NoGroup) || m.follows)
}

// witnesses reports whether a visitor's mount is probed for the sake of those pods.
func (r *reconciler) witnesses(m *podMount) bool {
	if !m.isVisitor() {
		return false
	}
	view := r.view(m.Request.Claim)
	return view.ServedFor("").Group != nil
}

func (r *reconciler) observesTop(m *podMount) bool {
	return m.needsTop || m.checksAccess || r.witnesses(m)
}

// startCheckDue reports whether a starting pod needs the top checked now.
func (r *reconciler) startCheckDue() bool {
	return r.anyMount(func(m *podMount) bool {
		if !r.observesTop(m) || m.served || !m.finalAt.IsZero() {
			return false
		}
		return r.startIsEnding(m) || !m.checkAt.IsZero() && !r.waitsUntil(m.checkAt)
	})
}

// hasSettled reports whether a pod has had its start, and its init containers their chance to change the
// scope. One that they keep waiting for long may be denied itself.
func (r *reconciler) hasSettled(m *podMount) bool {
	return m.over && (!m.Request.Pod.Starting || !r.waitsUntil(m.finalAt.Add(initPatience)))
}

func (r *reconciler) startIsEnding(m *podMount) bool {
	return m.HasContainers || r.Now.Sub(m.Since) > longestStart
}

// startCheckBegan is for each probe, and for what stands in for one beside a walk.
func (r *reconciler) startCheckBegan() {
	for i := range r.mounts {
		m := &r.mounts[i]
		if m.finalAt.IsZero() && r.startIsEnding(m) {
			m.finalAt = r.Now
		}
		age := max(firstCheck, 3*r.Now.Sub(m.Since))
		if m.checkAt = m.Since.Add(age); age > lastCheck || m.Kind == kubeletdir.SubPath {
			m.checkAt = time.Time{}
		}
		if r.observesTop(m) && m.finalAt.IsZero() {
			r.waitsUntil(m.checkAt)
		}
	}
}

// keepOpenBesideWalk undoes a driver's chmod while a walk runs, which no probe can then find.
func (r *reconciler) keepOpenBesideWalk() {
	if r.top.observation == nil || !r.startCheckDue() {
		return
	}
	via, kind := r.mountOf(r.operation), OpenTop
	switch {
	case r.wasOnlyReset(via):
		kind = RestoreTop
	case !r.Report.Writing, r.operation.Kind == Preview: // No pass is known to have opened the top.
		return
	}
	r.startCheckBegan()
	beside := r.newPass(kind, via)
	beside.Via.Request.Served, beside.Via.Request.Rescan = false, false
	r.out.Beside = beside
}

// followStarts notes the starts that are over, now that the top has been seen.
func (r *reconciler) followStarts(walking bool) {
	top := r.top.observation
	for i := range r.mounts {
		m := &r.mounts[i]
		if (m.sawReset || m.isVisitor() && !r.top.at.Before(m.Since)) && rootLooksReset(m, top) {
			r.askToReopen(m)
			m.sawReset = !r.view(m.Request.Claim).Loaded // It may come after the start is over.
		} else {
			m.sawReset = false
		}
		m.over = m.over || !m.finalAt.IsZero() && (walking || !r.top.at.Before(m.finalAt))
		m.served = m.served || m.over && m.needsTop && (m.follows || isOpenFor(m.Request, top))
	}
}

// rootLooksReset is about the volume's root, which the driver mounts for a subPath too.
func rootLooksReset(m *podMount, top *policy.Observation) bool {
	if m.Kind == kubeletdir.SubPath {
		return top.IsDir && !top.VolumeMarked()
	}
	return !top.Marked() && !top.PrivateFor(perms.Target{Group: top.GID})
}

func isOpenFor(request policy.Request, top *policy.Observation) bool {
	target := policy.Decide(request, top).Target
	return top.OpenTo(target.Group) || top.Finished(target)
}

// askToReopen is for a pod whose mount has reset a volume's root that is not its own to fix.
func (r *reconciler) askToReopen(m *podMount) {
	const root = ""
	if m.Request.Pod.Helper && r.rootIsAsBefore(m) { // It is no start, and may have come to ask why the top is closed.
		return
	}
	view := r.view(m.Request.Claim)
	_, asked := view.Scope(root).Owes(record.Reopen)
	_, first := view.Scope(root).Owes(record.FirstPass)
	if !asked && !first && view.ServedFor(root).Group != nil && m.hurried < maxHurried {
		m.hurried++
		r.change(m.Request.Claim, record.Owe(root, record.Work{Kind: record.Reopen, ID: fmt.Sprint(m.PodUID, "/", m.hurried)}))
	}
}

// rootIsAsBefore reports whether the volume's root is known to have had its present mode before a mount.
func (r *reconciler) rootIsAsBefore(m *podMount) bool {
	before, now := m.topBefore, r.top.observation
	if m.Kind == kubeletdir.SubPath {
		return before != nil && before.VolumeMode == now.VolumeMode
	}
	return before != nil && before.Mode == now.Mode
}

// requestOf adds what the scope knows to a mount's request. One pod's start counts for all of its group.
func (r *reconciler) requestOf(m *podMount) policy.Request {
	request := m.Request
	group := m.decision.Target.Group
	reopens := r.owes(request.Claim, record.Reopen) && r.top.observation.GID == group // It must hand nothing over.
	request.Served = m.follows || m.served && !r.starting[group] && !reopens
	request.FoundUntouched, request.PassBegun = m.foundUntouched && !m.served, r.passBegunFor(m)
	request.RescanRequested = r.awaitsAnswer(m)
	return request
}

// greet acts on a pod's first decision once the top has been probed.
func (r *reconciler) greet(m *podMount) {
	m.greeted, m.annotated, m.annotatedAt, m.firstAnnotated = true, m.decision.Annotated, r.Now, m.decision.Annotated
	m.unnoted = m.PodStart || r.RemembersStarts && !r.ServedPods.Has(m.PodUID)
	m.timed = m.PodStart && m.hasGroup() && m.is(policy.Fixing) && !r.top.observation.HoldsData
	m.foundUntouched = m.Request.Untouched(r.top.observation)
	m.awaitsRescan = m.unnoted && m.hasGroup() && m.Request.Pod.ChangeAlways && r.top.observation.HoldsData
}

// noteStart puts what a pod's start is owed on the list, once the record has been read.
func (r *reconciler) noteStart(m *podMount) {
	if !m.unnoted {
		return
	}
	m.unnoted = false
	if m.PodStart && r.name() != "" && !r.top.observation.VolumeMarked() { // The driver mounts the whole volume.
		r.askToReopen(m)
	}
	// A first pass that has yet to begin will do for Always.
	needsOwn := m.is(policy.UpToDate) || r.wasOnlyReset(m) || r.owes(m.Request.Claim, record.FirstPass)
	if m.awaitsRescan = m.awaitsRescan && needsOwn && r.mayRescan(m); m.awaitsRescan {
		r.owe(m.Request.Claim, record.Work{Kind: record.Rescan, ID: m.PodUID})
	}
}
