package record

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// This file is a pass's way through the record: Plan.Progress, Begin, Advance and End.

const (
	// After a whole pass that took t, the next begins no sooner than pauseFactor*t later.
	// So no tenant or CronJob can keep a scope's storage busy for more than a fifth of the time.
	pauseFactor = 4
	// ShortestPause is the least time between two passes.
	ShortestPause = time.Second
)

// PauseAfter returns when the pause after a whole pass ends.
func PauseAfter(ended time.Time, took time.Duration) metav1.MicroTime {
	return Micro(ended.Add(max(ShortestPause, pauseFactor*took)))
}

// Micro returns a time as the record will hold it.
func Micro(t time.Time) metav1.MicroTime { return metav1.NewMicroTime(t.Truncate(time.Microsecond)) }

// Plan is what a pass is about to be made for.
type Plan struct {
	Group  uint32
	Cause  Cause
	Values Values
	// Rescan is the annotation's present value.
	Rescan string
	// TopFinished says that the pass is a rescan, which leaves the top as it is.
	TopFinished bool
}

// Progress returns what the record is to say of the pass as it begins. That is the
// interrupted pass, with all that it has copied, if this one can resume it.
func (p Plan) Progress(s Status, node string, now time.Time) InProgress {
	progress := InProgress{Group: p.Group, Cause: p.Cause, Values: &p.Values, Rescan: p.Rescan, Stale: s.Stale.Token}
	if p.resumes(s) {
		progress = *s.InProgress
		progress.Values = &p.Values
	}
	progress.Node, progress.Started, progress.Entries = node, Micro(now), 0
	return progress
}

// resumes reports whether the pass can go on from the checkpoint of the one that the record has in progress.
func (p Plan) resumes(s Status) bool {
	old := s.InProgress
	if !s.InProgressFor(p.Group) || old.Checkpoint == "" || ptr.Deref(old.Values, p.Values) != p.Values {
		return false
	}
	if wasFirstPass := s.Completed == nil; wasFirstPass {
		return true
	}
	// A rescan's checkpoint says nothing of a top that has become unfinished since. And
	// whoever asks for a rescan does not wait for the rest of an older one first.
	newRequest := p.Cause == CauseRequested && old.Rescan != p.Rescan
	return p.TopFinished && !newRequest
}

// Begin records a pass as in progress. It is written under the Lease, before the first change.
func Begin(plan Plan, progress InProgress) Edit {
	return Edit{"pass", func(s *Status) {
		switch {
		case !plan.TopFinished:
			s.forgetCompleted()
		case s.Completed == nil && s.InProgress == nil: // A finished top with no record counts as a completed pass.
			s.Completed = &Completed{Group: plan.Group, At: progress.Started}
		}
		s.InProgress, s.TopClosed, s.Undone = &progress, false, false
	}}
}

// TakeFrom updates the record of a scope that lies around a pass or inside it, as the pass begins.
// What they say of an undo, or of another group's passes over the same entries, no longer holds.
func TakeFrom(group uint32, inside bool) Edit {
	return Edit{"taken", func(s *Status) {
		if inside {
			s.Undone = false
		}
		if inside && !s.CompletedFor(group) {
			s.Completed = nil
		}
		if s.InProgress != nil && s.InProgress.Group != group {
			restarted := *s.InProgress
			restarted.Checkpoint = ""
			s.InProgress = &restarted
		}
	}}
}

// overtakenBy reports whether another pass or an undo has come since this one began, as after a
// lost Lease. A record that merely lacks the pass was deleted, or rewritten by an older agent.
// Such an agent may also write its last checkpoint after this pass has taken the Lease over.
func (p InProgress) overtakenBy(s *Status) bool {
	isOlderAgentsPart := s.InProgressFor(p.Group) && s.InProgress.isMigrated()
	if s.InProgress != nil && !isOlderAgentsPart {
		return s.InProgress.Node != p.Node || !s.InProgress.Started.Equal(&p.Started)
	}
	return s.Undone || s.CompletedAt().After(p.Started.Time)
}

// Advance notes how far a pass has come.
func Advance(progress InProgress) Edit {
	return Edit{"pass", func(s *Status) {
		if !progress.overtakenBy(s) {
			s.InProgress = &progress
		}
	}}
}

// Outcome is how a pass has ended.
type Outcome struct {
	// Progress has its last checkpoint.
	Progress InProgress
	Summary  Pass
	// Completed is nil unless it has.
	Completed *Completed
	// NotBefore is zero if no pause follows.
	NotBefore metav1.MicroTime
}

// End stores what a pass has copied, if it has completed, and else where the next one goes on.
func End(o Outcome) Edit {
	return Edit{"pass " + o.Progress.Started.String(), func(s *Status) {
		if o.Progress.overtakenBy(s) {
			return
		}
		s.LastPass = &o.Summary
		if !o.NotBefore.IsZero() {
			s.NotBefore.Automatic = o.NotBefore
		}
		if !o.NotBefore.IsZero() && o.Progress.Cause == CauseRequested {
			s.NotBefore.Requested = o.NotBefore
		}

		// The top alone says that a first pass is due, so one that has changed nothing need not be remembered.
		cameToNothing := o.Progress.Cause == CauseFirstPass && o.Summary.Changed == 0 && o.Progress.Checkpoint == ""
		switch {
		case o.Completed != nil:
			s.complete(o.Progress, o.Completed)
		case cameToNothing:
			s.InProgress = nil
		default:
			s.InProgress = &o.Progress
		}
	}}
}

// EndEmpty is End for the pass over an empty scope, which takes no Lease and records no beginning.
// Unless someone has asked for it, it makes no record for a subPath: each pod may have its own.
func EndEmpty(o Outcome) Edit {
	return Edit{"empty", func(s *Status) {
		began := o.Progress.Started.Time
		overtaken := s.CompletedAt().After(began) || s.InProgress != nil && s.InProgress.Started.After(began)
		unasked := o.Summary.SubPath != "" && o.Progress.Cause == CauseFirstPass && !s.hasHistory()
		if overtaken || unasked {
			return
		}
		s.LastPass = &o.Summary
		if o.Completed != nil {
			s.complete(o.Progress, o.Completed)
			s.TopClosed, s.Undone, s.IncompleteUndos = false, false, nil
		}
	}}
}

func (s *Status) complete(progress InProgress, completed *Completed) {
	s.Completed, s.InProgress = completed, nil
	s.ObservedRescan = cmp.Or(progress.Rescan, s.ObservedRescan)
	s.ObservedStale = cmp.Or(progress.Stale, s.ObservedStale)
}

// hasHistory reports whether a record says more than its Warnings, and so outlasts them.
func (s *Status) hasHistory() bool {
	switch {
	case s.LastPass != nil, s.Completed != nil, s.InProgress != nil, len(s.Journals) > 0:
		return true // It has had a pass.
	case s.ObservedRescan != "", s.BegunPreview != "", s.ObservedPreview != "", s.IsStale():
		return true // Someone has asked for one.
	case s.Undone, len(s.IncompleteUndos) > 0:
		return true
	default:
		return s.TopClosed || s.Repaired
	}
}
