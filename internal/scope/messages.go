//go:build linux

package scope

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func fixingBecause(cause string) policy.Verdict {
	return policy.Verdict{State: policy.Fixing, Cause: cause}
}

// errorKey is the same for two errors that differ only in a file's name, a count, an address or a time.
func errorKey(err error) string {
	if cluster.Unanswered(err) {
		return "no answer " + string(apierrors.ReasonForError(err))
	}
	if errno, isErrno := errors.AsType[syscall.Errno](err); isErrno {
		return errno.Error()
	}
	return lastClause(err.Error())
}

// lastClause returns the innermost error of a message, such as "operation not permitted".
func lastClause(message string) string { return message[strings.LastIndex(message, ": ")+1:] }

func stalledVerdict() policy.Verdict {
	return policy.Verdict{
		State:  policy.Stalled,
		Cause:  fmt.Sprintf("the storage has not responded for over %s", executor.StalledAfter),
		Remedy: "Check the file server and this node's mount of it. The agent continues when the storage responds.",
	}
}

func unreadableVerdict(err error) policy.Verdict {
	return policy.Verdict{
		State:  policy.Failed,
		Cause:  "its top directory cannot be read: " + err.Error(),
		Key:    "top: " + errorKey(err),
		Remedy: "Check the storage. If the mount is stale, delete and recreate the pod. The agent keeps trying.",
	}
}

// unresolvedVerdict is for a mount whose claim, volume or vol_data.json cannot be had.
func unresolvedVerdict(err error, young bool) policy.Verdict {
	if young || errors.Is(err, cluster.ErrLoading) {
		return policy.Verdict{State: policy.Pending, Cause: err.Error()}
	}
	if cluster.Unanswered(err) {
		return apiVerdict(fmt.Errorf("nothing was changed, because %w", err))
	}
	return policy.Verdict{
		State:  policy.Failed,
		Cause:  "nothing was changed, because " + err.Error(),
		Key:    "unresolved: " + errorKey(err),
		Remedy: "If this persists, delete the pod so that kubelet mounts the volume again. The agent keeps trying.",
	}
}

func apiVerdict(err error) policy.Verdict {
	verdict := policy.Verdict{State: policy.Failed, Cause: err.Error(), Key: "API: " + errorKey(err), Remedy: "The agent keeps trying."}
	if cluster.Unanswered(err) {
		verdict.Remedy = "Check the API server and the agent's RBAC rules. " + verdict.Remedy
	}
	return verdict
}

// failureVerdict words the last pass's failure for each pod that waits for the next.
func failureVerdict(s *state, p *pod) policy.Verdict {
	err := s.failure.err
	if errors.Is(err, perms.ErrRefused) || errors.Is(err, perms.ErrIgnored) {
		return p.Request.Refusal(refusedVerdict(p.Request, p.decision.Target, err), s.top.Observation)
	}
	return stoppedVerdict(s, s.failure.result, err)
}

func stoppedVerdict(s *state, result perms.Result, err error) policy.Verdict {
	remedy := "Check the storage. The agent tries again, and at once if a rescan is requested."
	switch {
	case errors.Is(err, journal.ErrOutgrown):
		remedy = "An admin can raise the agent's setting journalMaxSize, or set it to 0 to go without undo."
	case errors.Is(err, journal.ErrUnwritten):
		remedy = "An admin can repair the agent's state directory on node " + s.Node + ", or set journalMaxSize to 0 to go without undo."
	}
	return policy.Verdict{
		State:  policy.Failed,
		Cause:  fmt.Sprintf("changing its permissions stopped on an error, and is unfinished (%s): %v", brieflyCount(result), err),
		Key:    "pass: " + errorKey(err),
		Remedy: remedy,
	}
}

func refusedVerdict(request policy.Request, target perms.Target, err error) policy.Verdict {
	byHand, options := policy.Describe(target)+" on everything", []string{}
	if owner := target.Owner; owner != nil {
		options = append(options, fmt.Sprint("uid=", owner.UID))
	}
	if !target.KeepGroup {
		byHand, options = byHand+", with g+rwX, and g+s on directories", append(options, fmt.Sprint("gid=", target.Group))
	}
	remedy := "The usual cause is root squash: have the share exported with no_root_squash for the nodes."
	switch {
	case errors.Is(err, perms.ErrIgnored):
		remedy = fmt.Sprintf("Such storage takes owners and modes from its mount options: set %s, and the file and directory modes, "+
			"in the PersistentVolume's mountOptions.", strings.Join(options, " and "))
	case errors.Is(err, syscall.EROFS):
		remedy = "The storage is read-only: make it writable."
	}
	return policy.Verdict{
		State:  policy.Refused,
		Cause:  err.Error(),
		Key:    errorKey(err),
		Remedy: remedy,
		More:   fmt.Sprintf("Set the permissions on the server: %s.\nTo stop the agent from trying again, run `%s`.", byHand, request.DisableCommand()),
	}
}

// partialVerdict goes by the record, so that it outlasts the agent's restart.
func partialVerdict(p *pod) policy.Verdict {
	pass, example := p.record.LastPass, "some"
	if len(pass.Failures) > 0 {
		example = pass.Failures[0]
	}
	return policy.Verdict{
		State:  policy.Partial,
		Cause:  fmt.Sprintf("some files could not be changed (%d changed, %d failed), such as %s", pass.Changed, pass.Failed, example),
		Key:    lastClause(example),
		Remedy: "Remove the cause (for an immutable file, chattr -i), then run `" + p.Request.RescanCommand() + "`.",
	}
}

func fixedVerdict(s *state, run *Running) policy.Verdict {
	verdict := policy.Verdict{Cause: describePass(run)}
	if !run.Kind.AtTop() && s.Settings.JournalMaxSize > 0 {
		verdict.Remedy = undoAdvice(s, run.Via.Request)
	}
	return verdict
}

func givenUpVerdict(report executor.Report) policy.Verdict {
	return policy.Verdict{
		Cause:  fmt.Sprintf("changing its permissions was interrupted because %v, so it is unfinished (%s)", report.Err, brieflyCount(report.Pass)),
		Remedy: "It resumes where it stopped when another pod mounts the volume, on any node.",
	}
}

// undoAdvice gives the command that takes the scope's passes back. Where long names leave no room for it in an Event, it gives the plugin's.
func undoAdvice(s *state, request policy.Request) string {
	const longest = 240
	agentPod := fmt.Sprintf("$(kubectl get po -n %s -l app.kubernetes.io/name=%s --field-selector spec.nodeName=%s -o name)",
		s.Namespace, cluster.AgentName, s.Node)
	command := fmt.Sprintf("kubectl exec -n %s %s -- /nodeagent undo %s/%s", s.Namespace, agentPod, request.Claim.Namespace, request.Claim.Name)
	advice, flag := "To undo, run `%s`.", ""
	if word, safe := policy.ShellWord(request.SubPath); !safe {
		advice = "To undo all changes to the claim, run `%s`."
	} else if word != "" {
		flag = " --subpath=" + word
	}
	if len(command+flag) > longest {
		command = fmt.Sprintf("kubectl rwx-fsgroup undo %s -n %s", request.Claim.Name, request.Claim.Namespace)
	}
	return fmt.Sprintf(advice, command+flag)
}

func describePass(run *Running) string {
	took := run.Took.Round(100 * time.Microsecond)
	if took > time.Second {
		took = took.Round(100 * time.Millisecond)
	}
	switch before, after := run.Pass.Before.Attrs, run.Pass.After.Attrs; {
	case run.Kind == executor.RestoreTop || run.Kind == executor.OpenTop:
		return fmt.Sprintf("its top directory had been reset to %s, and was restored to %s; its contents were not checked", before, after)
	case run.Kind == executor.Check:
		return fmt.Sprintf("new files denied the pod: %s, in %s", brieflyCount(run.Pass), took)
	case before == after:
		return fmt.Sprintf("its contents were checked: %s, in %s", brieflyCount(run.Pass), took)
	default:
		return fmt.Sprintf("changed from %s to %s: %s, in %s", before, after, brieflyCount(run.Pass), took)
	}
}

// brieflyCount is DescribeCounts for an Event. The record's lastPass names what was left.
func brieflyCount(result perms.Result) string {
	counts := fmt.Sprintf("%d changed", result.Changed)
	if result.Left > 0 {
		counts += fmt.Sprintf(", %d skipped", result.Left)
	}
	if result.Failed > 0 {
		counts += fmt.Sprintf(", %d failed", result.Failed)
	}
	return counts
}

// DescribeCounts says what became of the entries that a pass met, and names some that it left.
func DescribeCounts(result perms.Result) string {
	parts := []string{fmt.Sprintf("%d changed", result.Changed)}
	if result.AlreadyRight > 0 {
		parts = append(parts, fmt.Sprintf("%d already right", result.AlreadyRight))
	}
	for _, cause := range slices.Sorted(maps.Keys(result.LeftBy)) {
		var names []string
		for _, path := range result.Examples[cause] {
			names = append(names, text.Quote(path))
		}
		if int64(len(names)) < result.LeftBy[cause] {
			names = append(names, "…")
		}
		parts = append(parts, fmt.Sprintf("%d skipped (%s: %s)", result.LeftBy[cause], cause, strings.Join(names, ", ")))
	}
	if result.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", result.Failed))
	}
	return strings.Join(parts, ", ")
}

func describeProgress(pass *Running, now time.Time) string {
	progress := pass.Progress
	done, of := progress.Entries(), ""
	if progress.Total >= done && progress.Total > 0 {
		of = fmt.Sprintf(" of about %d", progress.Total)
	}
	return fmt.Sprintf("setting %s: checked %d%s files and directories in %s", policy.Describe(pass.Target), done, of, now.Sub(pass.Began).Round(time.Second))
}

func describeCure(s *state, p *pod) string {
	var changed int64
	if s.Check != nil {
		changed = s.Check.Progress.Changed
	}
	return fmt.Sprintf("setting %s on new files that deny the pod: changed %d in %s", policy.Describe(p.decision.Target), changed, s.Now.Sub(p.start).Round(time.Second))
}

func cureFailedVerdict(run *Running) policy.Verdict {
	return policy.Verdict{Cause: fmt.Sprintf("some files deny the pod, and changing them stopped on an error (%s): %v", brieflyCount(run.Pass), run.Err)}
}
