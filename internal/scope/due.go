//go:build linux

package scope

import (
	"cmp"
	"hash/fnv"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// notDue is the cause of no pass.
const notDue record.Cause = ""

// whyDue says why a pass through a pod's mount is due, if one is. It only compares: a pass copies
// these values when it first begins, and stores them when it completes, so what is asked for
// in between makes another one due. The first case that matches wins.
func whyDue(s *state, p *pod) record.Cause {
	topIsUnfinished, last := p.is(policy.Fixing), p.record
	switch {
	case p.awaitsUser:
		return notDue
	case topIsUnfinished && last.Completed != nil && p.asksForChange(s):
		return record.CauseRequested
	case topIsUnfinished:
		return record.CauseFirstPass
	case !p.mayRescan(), !last.Loaded:
		return notDue
	case p.hasNewRescan():
		return record.CauseRequested
	case p.Request.Pod.Helper: // The kubectl plugin's pod lends its mount for what was requested, and no more.
		return notDue
	case p.hasNewValues():
		return record.CauseRequested
	case last.IsStale():
		return last.Stale.Cause
	case last.IsPending(): // It was interrupted, or runs on some node. The Lease tells which.
		return last.InProgress.Cause
	case rescansAfterStart(s, p):
		return record.CausePeriodic
	case !rescansPeriodically(s, p):
		return notDue
	case last.InProgress != nil: // A periodic rescan that was interrupted does not count as pending.
		return record.CausePeriodic
	case !s.Now.Before(periodicRescanAt(s, p)):
		return record.CausePeriodic
	default:
		return notDue
	}
}

// asksForChange reports whether the top is unfinished because an annotation asks for something new.
func (p *pod) asksForChange(s *state) bool {
	takesOver := p.decision.HandsOver() && s.top.GID != p.group()
	return takesOver || p.hasNewValues() || p.hasNewRescan()
}

func valuesOf(a policy.Annotated) record.Values {
	return record.Values{Group: a.Group, Owner: a.Owner, ACL: a.ACL}
}

// hasNewValues compares the annotations group, owner and acl with the last pass's. A finished top
// with no record counts as a pass for those that the pod found, so an upgrade walks nothing.
func (p *pod) hasNewValues() bool {
	last := valuesOf(p.found.Annotated)
	if completed := p.record.Completed; completed != nil {
		last = ptr.Deref(completed.Values, last)
	}
	return valuesOf(p.decision.Annotated) != last
}

// hasNewRescan compares the annotation rescan. A pass over the whole volume counts for its subPaths, but leaves those of another group.
func (p *pod) hasNewRescan() bool {
	answered := []string{"", p.record.ObservedRescan, p.found.annotated().Rescan}
	if root := p.record.Root; root.Completed == nil || p.Key.SubPath == "" || root.CompletedFor(p.group()) {
		answered = append(answered, root.ObservedRescan)
	}
	return !slices.Contains(answered, p.decision.Annotated.Rescan)
}

func (p *pod) hasNewPreview() bool {
	answered := []string{"", p.record.ObservedPreview, p.found.annotated().Preview}
	return p.record.Loaded && !slices.Contains(answered, p.decision.Annotated.Preview)
}

// mayRescan reports whether the policy allows a pass through the pod's mount, whether or not the top is finished.
func (p *pod) mayRescan() bool { return p.rescan.State == policy.Fixing }

func (p *pod) mayPreview() bool { return executor.Preview.AllowedIn(p.rescan.State) }

func rescansPeriodically(s *state, p *pod) bool {
	return p.decision.Maintain && s.Settings.RescanInterval > 0 && s.top.HoldsData
}

// rescansAfterStart reports whether a background rescan is due because a start's check did not reach the
// end of the scope. Such rescans are spaced so that they take at most a hundredth of the storage's time.
func rescansAfterStart(s *state, p *pod) bool {
	const costFactor, shortestGap = 100, time.Hour
	startFoundLarge := !s.check.foundLarge.IsZero() && !p.checked.IsZero()
	if !startFoundLarge || !p.mayCure() || p.Request.GroupIsKubelets() {
		return false
	}
	last := p.record.Completed
	if last == nil || p.record.InProgress != nil {
		return true
	}
	return s.check.foundLarge.Sub(last.At.Time) > max(shortestGap, costFactor*last.Took.Duration)
}

// periodicRescanAt gives each scope its own second of the interval, on which all nodes
// agree. With no pass on record, the first such second after the mount counts.
func periodicRescanAt(s *state, p *pod) time.Time {
	last := cmp.Or(p.record.CompletedAt().Time, p.Since).Unix()
	hash := fnv.New32a()
	hash.Write([]byte(s.Key.ID()))
	period := max(1, int64(s.Settings.RescanInterval/time.Second))
	offset := int64(hash.Sum32()) % period
	return time.Unix(last+period-(last-offset)%period, 0)
}

// kindOfPass chooses the least that does the work which is due.
func kindOfPass(s *state, p *pod) executor.Kind {
	switch {
	case !s.top.HoldsData:
		return executor.FixEmpty
	case !p.is(policy.Fixing):
		return executor.Walk
	case wasOnlyReset(s, p):
		return executor.RestoreTop
	case wasClosedInMidPass(s, p):
		return executor.OpenTop
	default:
		return executor.Walk
	}
}

// wasOnlyReset reports whether a pass has completed, and the top would be finished but for its mode, as after a driver's chmod.
func wasOnlyReset(s *state, p *pod) bool {
	switch {
	case !p.record.CompletedFor(p.group()):
		return false
	case s.Key.SubPath != "" && p.record.Root.InProgress != nil:
		// A pass over the whole volume withholds setgid from the subPath while it is inside it.
		return false
	case s.Below.changes(p.group()) && !s.Below.Plan.TopFinished:
		// A first pass is on record as completed just before it ends, while the top is still known as it was in mid-pass.
		return false
	case p.Request.GroupIsKubelets() && s.top.Export.Squashes():
		// Under root squash, kubelet's walk takes setgid from every directory, and not only from the top.
		return false
	}
	restored := s.top.Top
	restored.Mode = ^perms.Mode(0)
	return restored.Finished(p.decision.Target)
}

// wasClosedInMidPass reports whether a starting pod finds a top closed that a pass had opened, as
// after a driver's chmod. The pass may be another node's, and the pod cannot wait for its end.
func wasClosedInMidPass(s *state, p *pod) bool {
	group, progress := p.group(), p.record.InProgress
	openedHere := s.Below.changes(group) && s.Below.Progress.Changed > 0
	openedByRecord := p.record.InProgressFor(group) && (progress.Entries > 0 || progress.Checkpoint != "")
	closed := s.top.GID == group && !s.top.OpenTo(group) && !s.top.KeepsMode(p.decision.Target)
	wasOpened := openedHere || openedByRecord
	return wasOpened && closed && !p.Request.StartIsOver
}
