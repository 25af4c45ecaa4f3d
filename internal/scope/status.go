//go:build linux

package scope

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// A pass gets an Event once it has taken longPass, and again in each progressPeriod.
const (
	longPass       = 5 * time.Second
	progressPeriod = 15 * time.Minute
)

// Status is a snapshot of a scope. Nothing changes it afterwards.
type Status struct {
	Mounts []MountStatus
	// Failed has the pods that were denied and have failed, while their Warnings last.
	Failed []MountStatus
	// Writing says that a pass is changing the scope, since Began. Undoing says that an undo runs.
	Writing, Undoing bool
	Began            time.Time
	// Progress is that of the pass or the undo.
	Progress executor.Progress
	// Observed is when the top was last read, and zero if it is not being probed.
	Observed time.Time
}

// MountStatus is where a scope stands for one pod.
type MountStatus struct {
	inventory.PodMount
	policy.Verdict
	// Group is what the scope should have, if the pod or a pin says, and Owner whom it is given to, if anyone.
	Group, Owner *uint32
	// TopGroup is the group that the scope has, if its top is watched for the pod's sake.
	TopGroup *uint32
	// UndoIncomplete says that an undo of the claim has ended with changes left, or has not ended.
	UndoIncomplete bool
	// Override is as in policy.Decision.
	Override string
	// InPass says that the pass which is writing is for this pod.
	InPass bool
	// Starting says that the top has yet to be checked before the pod's first container.
	Starting bool
	// Notice is what deserves an Event, and has no state if nothing does. A long
	// pass deserves one in each Round.
	Notice Notice
	Round  int
	// AwaitsFirstPass says that the pod would do well to wait, as the pass is neither
	// a rescan nor the retry of one that failed. It will not begin before NotBefore.
	AwaitsFirstPass bool
	NotBefore       time.Time
	// AwaitsCheck says that the entries are being read for the pod's start, and AwaitsCure that some deny it and are being cured.
	AwaitsCheck, AwaitsCure bool
	// MustAwaitCheck says that the pod would do well to wait for the check however long it takes, and whatever it has found so far.
	MustAwaitCheck bool
	// HasRecord says that the scope's record has been read, without which no check begins.
	HasRecord bool
	// AwaitsUser says that a first pass is due unless the runtime names root as the pod's user.
	AwaitsUser bool
	// Elsewhere says that another node is making the first pass, and Brief that this pass changes only the top.
	Elsewhere, Brief bool
}

// Notice is a verdict for an Event. Its state may be Drifted or NoAccess, which no scope is ever in.
type Notice struct {
	policy.Verdict
	// Mild says that it is no Warning, whatever its state.
	Mild bool
}

// Warns reports whether it needs someone.
func (n Notice) Warns() bool { return n.State.NeedsSomeone() && !n.Mild }

func status(s *state) Status {
	status := Status{Observed: s.top.seenAt, Undoing: s.Below.is(executor.Undo)}
	for _, f := range lastingFailures(s) {
		status.Failed = append(status.Failed, f.status)
	}
	if pass := writingPass(s); pass != nil {
		status.Writing, status.Began, status.Progress = true, pass.Began, pass.Progress
	} else if status.Undoing {
		status.Progress = s.Below.Progress
	}
	for _, p := range s.pods {
		status.Mounts = append(status.Mounts, mountStatus(s, p))
	}
	return status
}

// writingPass returns the pass that is changing the scope, or nil. A walk counts before a fix of the top beside it.
func writingPass(s *state) *Running {
	for _, run := range []*Running{s.Below, s.AtTop} {
		if run.isPass() && run.Writing {
			return run
		}
	}
	return nil
}

func isInPass(s *state, p *pod) bool {
	return writingPass(s).changes(p.group()) && (p.is(policy.Fixing) || p.is(policy.UpToDate))
}

func mountStatus(s *state, p *pod) MountStatus {
	m := MountStatus{
		PodMount: p.PodMount, Verdict: verdict(s, p), Override: p.decision.Override,
		InPass: isInPass(s, p), Starting: p.needsTop && isStarting(s, p),
	}
	m.Group, m.Owner = p.wants()
	m.UndoIncomplete = len(p.record.Root.IncompleteUndos) > 0
	if isWatched := p.needsTop || p.mayBeDenied(); isWatched && !s.top.seenAt.IsZero() {
		m.TopGroup = new(s.top.GID)
	}
	if awaitsFirstPass(s, p) {
		pass := passFor(s, p)
		m.AwaitsFirstPass, m.Brief = true, pass.kind.AtTop()
		if !m.InPass {
			m.Elsewhere = s.obstacle.leaseHeld() != nil
			m.NotBefore = pass.notBefore(s)
		}
	}
	m.AwaitsUser, m.AwaitsCheck = awaitsUserForPass(p), waitsForCheck(s, p)
	m.HasRecord = p.record.Loaded
	m.MustAwaitCheck = mustAwaitCheck(s, p) && m.State != policy.Stalled
	m.AwaitsCure = waitsForCure(s, p) && m.State == policy.Fixing
	m.Notice = notice(s, p, m.Verdict)
	if m.Notice.State == policy.Fixing {
		m.Round = int(s.Now.Sub(writingPass(s).Began) / progressPeriod)
	}
	// A pod may be UpToDate and still be denied. It then keeps its state, and gets the notice's cause and remedy.
	switch {
	case m.Notice.State == "", m.Notice.State == m.State, m.State == policy.Fixing:
	case m.Notice.State == policy.NoAccess: // It gives the state's own cause.
		m.Cause, m.Remedy, m.More = m.Notice.Cause, m.Notice.Remedy, m.Notice.More
	default:
		m.Cause, m.Remedy, m.More = m.Cause+", but "+m.Notice.Cause, m.Notice.Remedy, m.Notice.More
	}
	return m
}

func awaitsUserForPass(p *pod) bool { return p.awaitsUser && p.is(policy.Fixing) && p.due == notDue }

// waitsForCheck reports whether a pod's start waits for a check that may cure entries. It does so
// even after a first pass, which misses what is added to a directory that it has already been through.
func waitsForCheck(s *state, p *pod) bool {
	isEmpty := !s.top.HoldsData && !s.top.seenAt.Before(p.start)
	return awaitsCheck(s, p) && !isEmpty && p.mayCure()
}

// mustAwaitCheck reports whether the gate is to hold a container beyond its 150 ms: until a check has read all of a small
// scope, or the first entries of a large one. On cold or busy storage even those take longer than that.
func mustAwaitCheck(s *state, p *pod) bool {
	if !waitsForCheck(s, p) || p.record.Err != nil || s.Undo != nil {
		return false
	}
	if p.hasJustHadPass() { // That has read more than any check.
		return false
	}
	last := cmp.Or(p.record.LastPass, &record.Pass{})
	isLarge := !s.check.foundLarge.IsZero() || last.Changed+last.AlreadyRight+last.Left > executor.StartCheckSize
	readFirstEntries := s.Check != nil && s.Check.PastShortCheck && s.Check.Check.Starts[p.PodUID].Equal(p.start)
	return !isLarge || !readFirstEntries
}

// waitsForCure reports whether a pod's start waits for entries to be cured. That includes a pod which
// has come during the cure for another, since the same entries are likely to deny it too.
func waitsForCure(s *state, p *pod) bool {
	isCuring := s.Check != nil && s.Check.Curing
	return waitsForCheck(s, p) && (isCuring || foundCurable(s, p))
}

// awaitsFirstPass reports whether a first pass is worth waiting for. One that has failed, is blocked or lacks its record may never complete.
func awaitsFirstPass(s *state, p *pod) bool {
	return p.is(policy.Fixing) && verdict(s, p).State == policy.Fixing && s.failure == nil
}

// wants returns the group and the owner that the scope should have for a pod, as far as they are known.
func (p *pod) wants() (group, owner *uint32) {
	target := p.decision.Target
	if target.Owner != nil {
		owner = &target.Owner.UID
	}
	named := p.decision.Pin() != nil || p.Request.Volume != nil && p.Request.Pod.FSGroup != nil
	derived := p.isDecided() && !target.KeepGroup && !p.is(policy.NoGroup)
	if named || derived {
		group = &target.Group
	}
	return group, owner
}

// verdict is the policy's decision for a pod, and what has come of it. The first case that matches wins.
func verdict(s *state, p *pod) policy.Verdict {
	isDue, topIsUnfinished := p.due != notDue, p.is(policy.Fixing)
	switch {
	case !p.needsTop:
		return p.decision.Verdict
	case isStalled(s.AtTop), isStalled(s.Below), isStalled(s.Check):
		return stalledVerdict()
	case s.top.err() != nil:
		return unreadableVerdict(s.top.err())
	case waitsForCure(s, p):
		return fixingBecause(describeCure(s, p))
	case isInPass(s, p):
		return fixingBecause(describeProgress(writingPass(s), s.Now))
	case awaitsUserForPass(p):
		return policy.Verdict{State: policy.Pending, Cause: "its data is not changed until the container runtime has named the pod's user"}
	case p.blocked:
		return withOtherUsers(s, p)
	case isDue && s.obstacle.apiErr() != nil:
		return apiVerdict(s.obstacle.apiErr())
	case topIsUnfinished && s.obstacle.leaseHeld() != nil:
		return fixingBecause("node " + s.obstacle.leaseHeld().Holder + " is changing its files")
	case isDue && s.failure != nil:
		return failureVerdict(s, p)
	case p.is(policy.UpToDate) && sawPartialPass(s, p):
		return partialVerdict(p)
	case !topIsUnfinished:
		return p.decision.Verdict
	}
	pass := passFor(s, p)
	switch {
	case pass.needsRecord() && p.record.Err != nil:
		return apiVerdict(fmt.Errorf("%w: %w", executor.ErrNoRecord, p.record.Err))
	case s.Now.Before(pass.pauseEnds(s)) && !s.top.isOutdated(s.Now): // The last pass may have finished the top.
		return fixingBecause("pausing after the last pass; the next begins at " + pass.pauseEnds(s).UTC().Format(time.RFC3339))
	default:
		return p.decision.Verdict
	}
}

// isStalled reports whether the storage has stopped answering an operation. An undo does not count, since its caller sees its progress.
func isStalled(run *Running) bool {
	return run != nil && run.Kind != executor.Undo && run.Silence > executor.StalledAfter
}

// sawPartialPass reports whether this node's last pass left entries that refused, while the pod was there.
func sawPartialPass(s *state, p *pod) bool {
	last := p.record.LastPass
	wasPartialHere := last != nil && last.Result == string(report.PassPartial) && last.Node == s.Node
	if !wasPartialHere || !p.record.CompletedFor(p.group()) {
		return false
	}
	return !p.PodStart || !p.Since.After(p.record.CompletedAt().Time)
}

// notice returns what a pod is to be told of a verdict.
func notice(s *state, p *pod, verdict policy.Verdict) Notice {
	passFailed := slices.Contains([]policy.State{policy.Partial, policy.Refused, policy.Failed}, verdict.State)
	if p.Request.Pod.Helper && !passFailed { // Whoever started it waits for a result, and no more.
		return Notice{}
	}
	// After a restart the top is read before the record, whose hold would overrule what the top suggests.
	awaitsRecord := p.isDecided() && p.awaitsRecord()
	if awaitsRecord && p.is(verdict.State) && !p.is(policy.Fixing) {
		return Notice{}
	}
	switch verdict.State {
	case policy.GroupConflict, policy.Private, policy.NeedsConsent, policy.Refused:
		// A top that a pass has opened says nothing of the entries that refused below it.
		refusedBelow := verdict.State == policy.Refused && s.top.GID == p.group()
		if p.Request.HasAccess(s.top.Top) && !refusedBelow {
			return accessNotice(s, p)
		}
	case policy.UpToDate, policy.ReadOnly, policy.NoGroup, policy.LeftToDriver, policy.LeftToKubelet, policy.NotShared:
		return accessNotice(s, p)
	case policy.RunsAsRoot: // A server that squashes root may deny it.
		if denial := accessNotice(s, p); denial.State == policy.NoAccess {
			return denial
		}
	case policy.Fixing:
		return progressNotice(s, p, verdict)
	default:
	}
	return Notice{Verdict: verdict}
}

// progressNotice returns the Event for a pod in the state Fixing. There is one only if the pass takes long, and changes something.
func progressNotice(s *state, p *pod, verdict policy.Verdict) Notice {
	switch pass := writingPass(s); {
	case !isInPass(s, p), waitsForCure(s, p):
		return Notice{}
	case pass.Plan.Cause.IsBackground(): // To the pod, nothing has changed.
		return accessNotice(s, p)
	case s.Now.Sub(pass.Began) < longPass || pass.Progress.Changed == 0:
		return Notice{}
	default:
		return Notice{Verdict: verdict}
	}
}
