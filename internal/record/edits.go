package record

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Edit is a change of one record. After a conflict it is applied again, to the newer
// record, so whatever it depends on is tested inside it.
type Edit struct {
	// topic says what it is about. In the Store's queue, it replaces an earlier Edit of the same topic.
	topic string
	apply func(*Status)
}

// With returns the status after an edit. The two share what did not change, so neither may be written to.
func (s Status) With(edit Edit) Status {
	edit.apply(&s)
	return s
}

// Then returns both edits as one.
func (e Edit) Then(next Edit) Edit {
	return Edit{e.topic + ", " + next.topic, func(s *Status) { *s = s.With(e).With(next) }}
}

// Warn sets a node's Warning, or with nil removes it.
func Warn(node string, warning *Warning) Edit {
	return Edit{"warning of " + node, func(s *Status) {
		at := slices.IndexFunc(s.Warnings, func(w Warning) bool { return w.isOfNode(node) })
		switch warnings := slices.Clone(s.Warnings); {
		case warning == nil && at >= 0:
			s.Warnings = slices.Delete(warnings, at, at+1)
		case warning != nil && at >= 0:
			warnings[at] = *warning
			s.Warnings = warnings
		case warning != nil:
			s.Warnings = append(slices.Clip(s.Warnings), *warning)
		}
	}}
}

// WarnOfFailedPod adds a Warning that has FailedAs, in place of that of its node's earlier pod of the same identity.
func WarnOfFailedPod(warning Warning) Edit {
	return Edit{"failed as " + warning.FailedAs, func(s *Status) {
		isEarlier := func(w Warning) bool { return w.Node == warning.Node && w.FailedAs == warning.FailedAs }
		s.Warnings = append(without(s.Warnings, isEarlier), warning)
	}}
}

// EndFailedPodWarning removes the Warnings of the pods that have failed with an identity which is no longer denied.
func EndFailedPodWarning(identity string) Edit {
	return Edit{"cured for " + identity, func(s *Status) {
		s.Warnings = without(s.Warnings, func(w Warning) bool { return w.FailedAs == identity })
	}}
}

// ReplaceFailedPod removes the Warning of a failed pod that is deleted. If there was one, successor takes its place, unless it is nil.
func ReplaceFailedPod(pod string, successor *Warning) Edit {
	return Edit{"deleted " + pod, func(s *Status) {
		rest := without(s.Warnings, func(w Warning) bool { return w.FailedAs != "" && w.Pod == pod })
		if wasListed := len(rest) < len(s.Warnings); wasListed && successor != nil {
			rest = append(rest, *successor)
		}
		s.Warnings = rest
	}}
}

// NewToken returns a stale token that no other node makes, nor this one again.
func NewToken(node string, now time.Time) string {
	return node + " " + now.UTC().Format(time.RFC3339Nano)
}

// MarkStale makes a rescan due. If one is due already, a background cause does not replace
// its cause, so that a rescan which a pod waits for keeps its priority.
func MarkStale(stale Stale) Edit {
	return Edit{"stale " + string(stale.Cause), func(s *Status) {
		next := stale
		if s.IsStale() && next.Cause.IsBackground() {
			next.Cause = s.Stale.Cause
		}
		s.Stale = next
	}}
}

// MarkPending has Ready turn false for a pass that is due, and must wait for the end of a
// pause. It does nothing if another pass has completed since the one that the caller knows.
func MarkPending(token string, lastCompleted metav1.MicroTime) Edit {
	return Edit{"pending", func(s *Status) {
		if completed := s.CompletedAt(); !s.IsPending() && completed.Equal(&lastCompleted) {
			s.Stale = Stale{Token: token, Cause: CauseStale}
		}
	}}
}

// NoteTopReset says that a pod's mount has reset a top that a pass had finished.
func NoteTopReset(podUID string) Edit {
	return Edit{"top reset", func(s *Status) {
		if s.Completed != nil {
			s.TopResetBy = podUID
		}
	}}
}

// EndTopReset takes back NoteTopReset for that pod.
func EndTopReset(podUID string) Edit {
	return Edit{"top restored", func(s *Status) {
		if s.TopResetBy == podUID {
			s.TopResetBy = ""
		}
	}}
}

// NoteTopClosed keeps an agent that restarts from taking a closed top for one that was never opened.
func NoteTopClosed() Edit { return Edit{"top closed", func(s *Status) { s.TopClosed = true }} }

// NoteRepairs says that maintain has changed entries.
func NoteRepairs() Edit { return Edit{"repairs", func(s *Status) { s.Repaired = true }} }

// BeginPreview tells the nodes that may not make a dry run that another node does.
func BeginPreview(request string) Edit {
	return Edit{"preview begun", func(s *Status) { s.BegunPreview = request }}
}

// EndPreview answers a request for a dry run.
func EndPreview(preview Pass, notBefore metav1.MicroTime) Edit {
	return Edit{"preview", func(s *Status) {
		s.Preview, s.ObservedPreview, s.NotBefore.Preview = &preview, preview.Request, notBefore
	}}
}

// SkipRescan answers a request for a rescan that needs no pass.
func SkipRescan(request string, answer Pass) Edit {
	return Edit{"rescan skipped", func(s *Status) { s.LastPass, s.ObservedRescan = &answer, request }}
}

// SkipPreview answers a request without a dry run, as when none is allowed, unless some node has begun one.
func SkipPreview(answer Pass) Edit {
	return Edit{"preview skipped", func(s *Status) {
		if s.BegunPreview != answer.Request && s.ObservedPreview != answer.Request {
			s.Preview, s.ObservedPreview = &answer, answer.Request
		}
	}}
}

// without returns a new list, which is nil if nothing is left.
func without[S ~[]T, T any](list S, unwanted func(T) bool) (rest S) {
	for _, item := range list {
		if !unwanted(item) {
			rest = append(rest, item)
		}
	}
	return rest
}
