//go:build linux

package executor

import (
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// Progress is how far an operation has come.
type Progress struct {
	perms.Counts
	// Total is an estimate of the entries, or 0.
	Total      int64
	Checkpoint perms.Checkpoint
}

// Report is how an operation stands.
type Report struct {
	Progress Progress
	// Silence is how long the operation has waited for the storage to answer.
	Silence time.Duration
	// Writing says that a pass or an undo has all that it needs, and has begun.
	Writing bool
	// Curing says that a check has found entries to cure, and has not cured them yet.
	Curing bool
	// PastShortCheck says that a check has read its first ShortCheckSize entries.
	PastShortCheck bool
	// Curable has examples of the findings so far that a pass would change, for a pod whose user the check did not know.
	Curable []perms.Finding

	// Ended says that the operation is over, and that the rest is filled in.
	Ended bool
	Err   error
	// Top and OtherUsers are as the operation found them, or nil.
	Top        *policy.Observation
	OtherUsers *policy.OtherUsers
	// Modified is the top's modification time. Findings are those of a check that has read all that it was to, as they are after its pass.
	Modified time.Time
	Findings *perms.Findings
	// TopAccess has the storage's answers to a check's questions.
	TopAccess map[policy.IdentityKey]perms.Mode
	Pass      perms.Result
	// Advanced says that a walk has got further than the checkpoint that it resumed.
	Advanced bool
	// Changes are the first few that a preview would make.
	Changes []perms.Change
	Took    time.Duration
	Undone  journal.UndoResult
}

// Hung reports whether the storage has been silent for HungAfter.
func (r Report) Hung() bool { return r.Silence >= HungAfter }

// LackedAPI reports whether an operation ended before it began, for want of an answer or of the Lease.
func (r Report) LackedAPI() bool {
	return isAny(r.Err, ErrNoLease, ErrNoOtherUsers, ErrNoClaim, ErrNoRecord, ErrNoHistory)
}

// Interrupted reports whether an operation ended early, through no fault of the storage.
func (r Report) Interrupted() bool {
	_, stopped := errors.AsType[StoppedError](r.Err)
	return stopped || isAny(r.Err, context.Canceled, ErrOutdated, cluster.ErrLeaseLost, perms.ErrTopChanged, perms.ErrMountChanged)
}

// Result says how a pass has ended.
func (r Report) Result() report.PassResult {
	switch {
	case r.Interrupted():
		return report.PassInterrupted
	case isAny(r.Err, perms.ErrRefused, perms.ErrIgnored):
		return report.PassRefused
	case r.Err != nil:
		return report.PassFailed
	case r.Pass.Failed > 0:
		return report.PassPartial
	default:
		return report.PassFixed
	}
}

func isAny(err error, causes ...error) bool {
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// summary is what the record says of a pass or a preview that has ended.
func (r Report) summary(op *Operation, node string, now time.Time) record.Pass {
	summary := record.Pass{
		Node: node, SubPath: op.Ref().SubPath, Group: op.Target.Group, Owner: ownerName(op.Target), Override: op.Override,
		Started: metav1.NewTime(op.Began), Ended: metav1.NewTime(now), Result: string(r.Result()), Request: op.PreviewRequest,
	}
	summary.Count(op.Via.Key.SubPath, r.Pass, r.Changes)
	if r.Err != nil {
		summary.Message = r.Err.Error()
	}
	return summary
}

// outcome is summary for a pass, with what it leaves for the next one.
func (r Report) outcome(op *Operation, progress record.InProgress, now time.Time) record.Outcome {
	outcome := record.Outcome{Progress: progress, Summary: r.summary(op, progress.Node, now)}
	if r.Err == nil {
		outcome.Completed = &record.Completed{
			Group: progress.Group, At: record.Micro(now), Took: progress.Took, Values: progress.Values,
			NoACLs: r.Pass.ACLUnsupported, TopRefused: r.Pass.TopRefused,
		}
	}
	// A tenant who takes the top away just before each pass ends must not keep the agent walking either.
	if r.Err == nil || errors.Is(r.Err, perms.ErrTopChanged) {
		outcome.NotBefore, outcome.Progress.Took = record.PauseAfter(now, progress.Took.Duration), metav1.Duration{}
	}
	return outcome
}
