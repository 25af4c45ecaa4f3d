package record

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Ready is the type of a record's one condition.
const Ready = "Ready"

// The reasons of Ready, besides the state of the worst Warning.
const (
	reasonPending = "WorkOwed"
	reasonUndone  = "Undone"
	// ReasonUndoIncomplete goes before any other.
	ReasonUndoIncomplete = "UndoIncomplete"
	reasonUpToDate       = "UpToDate"
	reasonNothingPending = "NothingOwed"
	reasonWarning        = "Warning"
)

// Severity orders standings, the worst last.
func (s Standing) Severity() int {
	const anyOther = "*" // Such as NeedsConsent, which waits for someone's decision.
	order := []policy.State{
		"", policy.UpToDate, policy.Pending, policy.Fixing, anyOther, policy.InvalidAnnotation, policy.GroupConflict,
		policy.Partial, policy.Refused, policy.Failed, policy.Stalled,
	}
	if at := slices.Index(order, cmp.Or(s.Reason, s.State)); at >= 0 {
		return at
	}
	return slices.Index(order, anyOther)
}

// StandingOf words a verdict for the record.
func StandingOf(verdict policy.Verdict) Standing {
	others := strings.FieldsFunc(verdict.More, func(r rune) bool { return r == '\n' })
	return Standing{State: verdict.State, Cause: verdict.Cause, Remedy: verdict.Remedy, OtherRemedies: others}
}

// Worst returns the first of the worst Warnings, or nil if there is none.
func Worst(warnings []Warning) *Warning {
	if len(warnings) == 0 {
		return nil
	}
	return new(slices.MaxFunc(warnings, func(a, b Warning) int { return a.Severity() - b.Severity() }))
}

// summarized works out the standing and the condition Ready from the rest.
func (s Status) summarized(claim *cluster.Claim, now time.Time) Status {
	ready := metav1.Condition{Type: Ready, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(now)}
	pending, warning := s.pending(), Worst(s.Warnings)
	switch {
	case len(s.IncompleteUndos) > 0:
		s.Standing, ready.Reason = s.IncompleteUndos[0].standing(s.SubPath, claim), ReasonUndoIncomplete
	case warning != nil && (!s.IsPending() || warning.Severity() > pending.Severity()):
		s.Standing, ready.Reason = warning.Standing, reasonOf(warning.Standing)
		if warning.FailedAs != "" {
			s.Cause = "pod " + warning.Pod + " has failed: " + s.Cause
		}
	case s.IsPending():
		s.Standing, ready.Reason = pending, reasonPending
	default:
		s.Standing, ready.Reason = s.atRest(claim)
		ready.Status = metav1.ConditionTrue
	}
	s.State, s.Cause = cmp.Or(s.Reason, s.State), about(s.SubPath, s.Cause)
	s.Standing = s.cleaned()
	ready.Message = strings.TrimSpace(strings.TrimSuffix(s.Cause, ".") + ". " + s.Remedy)
	s.Conditions = slices.Clone(s.Conditions)
	meta.SetStatusCondition(&s.Conditions, ready)
	return s
}

func reasonOf(warning Standing) string {
	state := cmp.Or(warning.Reason, warning.State)
	if state == policy.UpToDate || state == "" {
		return reasonWarning
	}
	return string(state)
}

func (u IncompleteUndo) standing(scope string, claim *cluster.Claim) Standing {
	command := fmt.Sprintf("`kubectl rwx-fsgroup undo %s -n %s`", claim.Name, claim.Namespace)
	if word, safe := policy.ShellWord(u.Path()); safe && word != "" {
		command = strings.TrimSuffix(command, "`") + " --subpath=" + word + "`"
	}
	standing := Standing{
		State:  policy.Disabled,
		Reason: ReasonUndoIncomplete,
		Cause:  "an undo has left some changes: " + u.Shortfall,
		Remedy: "An admin can run " + command + " again, or a rescan applies the group again.",
	}
	if u.Shortfall == "" {
		standing.Cause = "an undo has begun on node " + u.Node + ", and has not ended"
		standing.Remedy = "It goes on whenever a pod on that node mounts the claim. To have any node finish it, an admin can run " + command + "."
	}
	if scope == "" {
		standing.Cause = about(u.SubPath, standing.Cause)
	}
	return standing
}

// pending is the standing of a record whose pass has yet to complete.
func (s Status) pending() Standing {
	standing := Standing{
		State:  policy.Fixing,
		Cause:  "waiting for a rescan",
		Remedy: "The agent can work only while a pod mounts this volume or subPath read-write. If none does, start one whose fsGroup is the volume's group.",
	}
	switch progress := s.InProgress; {
	case progress != nil && s.Completed == nil:
		standing.Cause, standing.Group = "waiting for a first pass", &progress.Group
	case progress != nil:
		standing.Group = &progress.Group
		if progress.Rescan != "" && progress.Rescan != s.ObservedRescan {
			standing.Cause = "waiting for the rescan " + text.Quote(progress.Rescan)
		}
	case s.Stale.Cause == CauseMissedRepairs:
		standing.Cause = "waiting for a rescan for files that were written while no agent watched"
	}
	return standing
}

// atRest returns the standing, and Ready's reason, when nothing is pending and no Warning holds.
func (s Status) atRest(claim *cluster.Claim) (Standing, string) {
	const undone = "its changes were undone, so the agent leaves it alone until a rescan is requested, " +
		"its group or owner annotation changes, or a pod of another group starts"
	held := Standing{
		State: policy.Disabled,
		Cause: undone,
		Remedy: fmt.Sprintf("To apply the group again, run `kubectl -n %s annotate --overwrite pvc %s %s=$(date +%%s)`. "+
			"If the PersistentVolume is static, annotate that instead.", claim.Namespace, claim.Name, policy.AnnotationRescan),
	}
	switch {
	case len(s.Holds) > 0:
		held.Cause = about(s.Holds[0].SubPath, undone)
		return held, reasonUndone
	case s.Undone && s.SubPath != "": // Whether a hold still stands shows in the whole volume's record.
		held.Cause = "its changes were undone, and no pass has begun since"
		return held, reasonUndone
	case s.Completed == nil:
		return Standing{Cause: "nothing is pending, but no completed pass is on record"}, reasonNothingPending
	}
	cause := "a pass has completed, and nothing is pending"
	lastPass := cmp.Or(s.LastPass, &Pass{})
	if lastPass.Message != "" {
		cause += "; the last pass ended with: " + lastPass.Message
	}
	return Standing{State: policy.UpToDate, Group: &s.Completed.Group, Cause: cause, Override: lastPass.Override}, reasonUpToDate
}

func about(subPath, cause string) string {
	if subPath == "" {
		return cause
	}
	return "subPath " + text.Quote(subPath) + ": " + cause
}

// Summarized returns the records with the standing and the condition Ready that an agent would write. Those from Migrated lack them.
func (r Records) Summarized(claim *cluster.Claim, now time.Time) Records {
	return mapped(r, func(s Status) Status { return s.summarized(claim, now) })
}
