//go:build linux

package scope

import (
	"cmp"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// A pod's start lasts from its mount until its first container. What happens to the top in that
// time is the driver's doing, and is corrected. What happens later is the owner's, and stands.
// Kubelet's own directory shows whether the containers have begun, so the agent's restart is no start.

const (
	// Drivers chmod just after they mount, so the top is probed at ages that
	// triple from firstProbeAge to lastProbeAge, and once more when the first container begins.
	firstProbeAge, lastProbeAge = 20 * time.Millisecond, 2 * time.Second
	// longestStart is kubelet's limit on a driver's mount. It ends the start of a pod that never gets a container.
	longestStart = 2 * time.Minute
	// checkLasts is how long the check at a pod's mount counts for its containers. They come within a second, unless they wait for something.
	checkLasts = 5 * time.Second
	// initWait is how long init containers get to prepare the scope before their pod is told that it is denied.
	initWait = 5 * time.Second
)

// found is how things stood when the top was first read after a pod's mount.
type found struct {
	// Annotated counts as the last pass's values where the record has none. Its rescan and preview are set only for an
	// empty subPath, and count as answered there. Or an old request would cost each pod of a subPathExpr a pass and a record.
	policy.Annotated
	// untouched is for policy.Request.FoundUntouched.
	untouched bool
}

func (f *found) annotated() policy.Annotated {
	if f == nil {
		return policy.Annotated{}
	}
	return f.Annotated
}

// isStart reports whether this agent sees the pod start, and has not found it running.
func (p *pod) isStart() bool { return p.PodStart || p.ContainersSince.IsZero() }

func (p *pod) startEnds() time.Time { return cmp.Or(p.ContainersSince, p.Since.Add(longestStart)) }

func (p *pod) initContainersHaveWritten() bool {
	writers := slices.DeleteFunc(p.Request.Pod.WritableMounts(p.Request.Claim.Name), func(m cluster.ClaimMount) bool { return !m.Init })
	allDone := !slices.ContainsFunc(writers, func(m cluster.ClaimMount) bool { return !m.Done })
	return len(writers) > 0 && (allDone || !p.Request.Pod.Starting)
}

// latestStart returns the latest moment after which the scope must be checked for a pod. It is
// zero for a pod that the agent has found running.
func latestStart(s *state, p *pod) time.Time {
	start := p.start
	if p.isStart() {
		start = latest(start, p.Since)
	}
	// Under fsGroupPolicy: File, kubelet has walked the volume by the time of the first container.
	if wasSeenToStart := p.isStart() || !p.start.IsZero(); wasSeenToStart && p.Request.GroupIsKubelets() {
		start = latest(start, p.ContainersSince)
	}
	// Without the gate, only the pod's status tells that its init containers have ended.
	if p.isStart() && p.Requested.IsZero() {
		start = latest(start, p.initEnded)
	}
	if isNewRequest := p.Request.Pod.Starting && p.Requested.After(p.lastRequest); !isNewRequest {
		return start
	}
	// The runtime has asked the gate for a container. That is another start if the last one is long ago,
	// as after a slow pull of the image, or if its check found entries to cure before the pod's user was known.
	isLongAgo := p.Requested.Sub(start) > checkLasts
	if isLongAgo || p.checked.Equal(p.start) && foundCurable(s, p) {
		start = latest(start, p.Requested)
	}
	return latest(start, p.RequestedAfterInit)
}

// noteLatestStart notes in a pod's memory when it has last started. The start of a pod that runs as root needs no check.
func noteLatestStart(s *state, p *pod) {
	start := latestStart(s, p)
	p.start, p.lastRequest = start, p.Requested
	if p.Request.RunsAsRoot() {
		p.checked = start
	}
}

// isStarting reports whether the top has yet to be seen since the end of the pod's start.
func isStarting(s *state, p *pod) bool { return !s.top.seenAt.After(p.startEnds()) }

// noteStartProgress notes in a pod's memory how far its start has come.
func noteStartProgress(s *state, p *pod) {
	if p.Unresolved != nil {
		return
	}
	if p.initEnded.IsZero() && p.initContainersHaveWritten() {
		p.initEnded = s.Now
	}
	if !p.needsTop || s.top.seenAt.IsZero() {
		p.found = nil
		return
	}
	if p.found == nil && s.top.seenAt.Before(p.Since) {
		return
	}
	top := &s.top.Observation
	if p.found == nil {
		p.found = &found{p.decision.Annotated, p.Request.Untouched(top)}
		isEmptySubPath := !top.HoldsData && s.Key.SubPath != ""
		if !isEmptySubPath || p.Request.Pod.Helper { // Whoever has started a pod of the plugin waits for the answer.
			p.found.Rescan, p.found.Preview = "", ""
		}
	}
	// The group may turn on the top, as under owner, and startIsPending goes by each pod's.
	p.decision.Target = policy.TargetFor(p.Request, top)
	isOpen := top.OpenTo(p.group()) || top.Finished(p.decision.Target)
	p.sawOpen = p.sawOpen || isOpen && !isStarting(s, p)
}

// wasOpenedFor reports whether the top has been opened for a pod once. If it is closed after that,
// someone has closed it on purpose, and this pod does not have it opened again.
// It also holds for a pod that only lends its mount, for which no top is ever opened.
func wasOpenedFor(s *state, p *pod) bool {
	switch {
	case p.sawOpen, p.onlyLendsMount:
		return true
	case p.isStart():
		return false
	case s.top.GID == p.group(): // The pod ran before this agent did, so only the record can tell.
		return p.record.CompletedFor(p.group()) || p.record.TopClosed
	default: // Under a hand-over, two pods that can both use the top must not take it in turn at each restart.
		return p.Request.HasAccess(s.top.Top)
	}
}

// startIsPending reports whether a start calls for the top to be opened to a group: that of a pod
// of the group or, if the top has the group already, that of any pod whose mount has reset it.
func startIsPending(s *state, group uint32) bool {
	wasResetHere := s.top.resetBy != "" && s.Key.SubPath == ""
	return s.anyPod(func(p *pod) bool {
		if !p.isDecided() || p.group() != group {
			return false
		}
		wasReset := wasResetHere || p.record.TopResetBy != ""
		return !wasOpenedFor(s, p) || wasReset && s.top.GID == group
	})
}

// hasSettled reports whether a pod's start is over, and its init containers have had their chance to change
// the scope. They get only initWait, since an init container may be stuck because it is denied itself.
func hasSettled(s *state, p *pod) bool {
	return !isStarting(s, p) && (!p.Request.Pod.Starting || !s.Now.Before(p.startEnds().Add(initWait)))
}

// nextStartProbe returns when a starting pod needs the top probed again, or zero.
func nextStartProbe(s *state, p *pod) time.Time {
	lastProbe, finalProbe := s.top.triedAt, p.startEnds().Add(time.Nanosecond)
	switch age := max(firstProbeAge, 3*lastProbe.Sub(p.Since)); {
	case !lastProbe.Before(finalProbe):
		return time.Time{}
	case lastProbe.Before(p.Since):
		return p.Since
	case age > lastProbeAge || p.Kind == kubeletdir.SubPath: // Kubelet binds a subPath just before the container.
		return finalProbe
	default:
		return earliest(p.Since.Add(age), finalProbe)
	}
}

// mayResetVolumeTop reports whether a new pod's mount may reset the whole volume's top without having it restored. A driver
// mounts the whole volume, and may chmod it, also for a reader, a pod with no group, or one that uses a subPath.
func (p *pod) mayResetVolumeTop() bool {
	if p.Unresolved != nil || !p.PodStart || !p.Request.Shared() {
		return false
	}
	causesNoPass := p.onlyLendsMount || p.is(policy.ReadOnly) || p.is(policy.NoGroup)
	usesSubPath := p.needsTop && p.Kind == kubeletdir.SubPath
	return causesNoPass || usesSubPath
}

// resetterOf returns the UID of a pod that mayResetVolumeTop, if a probe during its start shows the whole volume's top unfinished.
func resetterOf(s *state, probe *Running) string {
	seen := probe.Report.Top
	for _, p := range s.pods {
		duringStart := !probe.Began.Before(p.Since) && isStarting(s, p)
		if !p.mayResetVolumeTop() || !duringStart || !volumeLooksReset(p, seen) {
			continue
		}
		// The plugin's pod is no start, and may have come to ask why the top is closed.
		asBefore := !s.top.seenAt.IsZero() && s.top.Mode == seen.Mode && s.top.VolumeMode == seen.VolumeMode
		if !p.Request.Pod.Helper || !asBefore {
			return p.PodUID
		}
	}
	return ""
}

func volumeLooksReset(p *pod, top *policy.Observation) bool {
	if p.Kind == kubeletdir.SubPath {
		return top.IsDir && !top.VolumeMarked()
	}
	return !top.Marked() && !top.PrivateFor(perms.Target{Group: top.GID})
}
