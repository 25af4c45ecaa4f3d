package plugin

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// agentOf returns what the API tells of the agent's part in a denial. What cannot be
// read becomes a note and not an error, since the denial itself is known by then.
func (s *session) agentOf(ctx context.Context, c claim, m containerMount, seen explain.Mount, denied explain.Step) explain.Agent {
	pod := cluster.NewPod(m.pod)
	if m.ReadOnly { // The policy goes by the pod's writers if it has any, and the question is about this reader.
		pod.Mounts = slices.DeleteFunc(pod.Mounts, func(other cluster.ClaimMount) bool { return other.Container != m.Container })
	}
	request, unread := s.request(ctx, c, pod)
	if consumers, err := s.cluster.Consumers(ctx, c.Claim, c.volume); err == nil {
		request.OtherUsers = &policy.OtherUsers{Consumers: consumers}
	} else {
		unread = append(unread, "the other pods")
	}
	records, err := s.records(ctx, c, m.SubPath)
	if err != nil {
		unread = append(unread, "the VolumeOwnership")
	}
	agent := judgeAgent(request, records, m.SubPath, seen, denied)
	if unread != nil {
		agent.Notes = append(agent.Notes, "This assumes the defaults for what you cannot read: "+strings.Join(unread, ", ")+".")
	}
	return agent
}

// judgeAgent asks the agent's own policy whether a rescan would run, and the records what has happened.
func judgeAgent(request policy.Request, records record.Records, subPath string, seen explain.Mount, denied explain.Step) explain.Agent {
	var agent explain.Agent
	top := &policy.Observation{Top: seen.Top}
	request.SubPath = subPath
	if subPath != "" && writesWholeVolume(request.Pod, request.Claim.Name) {
		// The scope is then the whole volume, whose top the helper has not seen.
		request.SubPath, agent.Below, top = "", subPath, nil
	}
	request.Rescan, request.StartIsOver, request.KubeletDone = true, !request.Pod.Starting, true
	request.FileSystem = seen.Type
	scope := records.Of(record.Name(request.SubPath))
	if scope.Completed != nil {
		request.TopRefused = scope.Completed.TopRefused
	}
	atTop := denied.Path == seen.Point
	decision := decideRescan(request, top, atTop)

	agent.Target, agent.Request = decision.Target, request
	agent.OwnScope = func(relative string) bool { return decision.Leave.Name(path.Join(request.SubPath, relative)) }
	agent.LastPass = lastPassOver(records, subPath)

	relative, _ := seen.Relative(denied.Path)
	if isHeld(records, path.Join(subPath, relative)) {
		command := cmp.Or(request.PluginRescan(), request.RescanCommand())
		agent.Obstacle = &explain.Obstacle{Cause: "its changes were undone", Remedy: "Ask for it to be fixed again.", Command: command}
	} else {
		agent.Obstacle = obstacleToPass(request, decision, scope, top, atTop)
	}
	return agent
}

// decideRescan returns the policy's decision on a rescan. A pod may cause no pass itself, as when it only
// reads. If the top is finished, a rescan still corrects the entries below it, through a helper pod.
func decideRescan(request policy.Request, top *policy.Observation, atTop bool) policy.Decision {
	decision := policy.Decide(request, top)
	if top == nil || !top.Marked() || atTop {
		return decision
	}
	switch decision.State {
	case policy.ReadOnly, policy.NoGroup, policy.RunsAsRoot, policy.GroupConflict:
		helper := *request.Pod
		helper.Helper = true
		request.Pod = &helper
		return policy.Decide(request, top)
	default:
		return decision
	}
}

// lastPassOver returns when a pass last completed over a subPath, or over a scope around it.
func lastPassOver(records record.Records, subPath string) (last time.Time) {
	for _, scope := range records {
		if at := scope.CompletedAt().Time; record.Within(record.Name(subPath), scope.SubPath) && at.After(last) {
			last = at
		}
	}
	return last
}

// isHeld reports whether an undo keeps the agents from an entry of the volume.
func isHeld(records record.Records, entry string) bool {
	return slices.ContainsFunc(records.Of("").Holds, func(hold record.Hold) bool { return record.Within(record.Name(entry), hold.SubPath) })
}

// obstacleToPass returns why no pass has fixed the scope, or nil if one has. The words
// are the agent's own, from its Warning or its policy, wherever it has any.
func obstacleToPass(request policy.Request, decision policy.Decision, scope record.Status, top *policy.Observation, atTop bool) *explain.Obstacle {
	for _, warning := range scope.Warnings {
		if stopsPass(warning, request.Pod.Name, atTop) {
			return &explain.Obstacle{Cause: warning.Cause, Remedy: warning.Remedy}
		}
	}
	switch decision.State {
	case policy.Fixing, policy.Pending: // The policy allows a pass.
	case policy.Disabled, policy.InvalidAnnotation, policy.WouldFix:
		return &explain.Obstacle{Cause: decision.Cause, Remedy: decision.Remedy}
	default: // Without a remedy here, explain searches for those that cure this entry.
		return &explain.Obstacle{Cause: decision.Cause}
	}
	if awaitsPass(scope) {
		name := record.RefOf(request.Claim, request.SubPath).ObjectName()
		return &explain.Obstacle{
			Cause: "a pass is still running, or due", Remedy: "Wait for it.",
			Command: fmt.Sprintf("kubectl wait vown/%s -n %s --for=condition=Ready --timeout=1h", name, request.Claim.Namespace),
		}
	}
	if top != nil && !top.Finished(decision.Target) {
		return &explain.Obstacle{
			Cause:  "nothing that you can read stands against it, so either no agent runs on the pod's node, or its settings leave the volume alone",
			Remedy: "Ask an admin to run this same command, which then takes the settings into account, and to check the agent on that node.",
		}
	}
	return nil
}

// awaitsPass reports whether a pass is due or running. The routine ones of maintain
// do not count, since they say nothing of why an entry is wrong.
func awaitsPass(scope record.Status) bool {
	isDue := scope.IsStale() && !scope.Stale.Cause.IsBackground()
	isRunning := scope.InProgress != nil && !scope.InProgress.Cause.IsBackground()
	return isDue || isRunning
}

// stopsPass reports whether a Warning is why an entry is not fixed. Some concern only their own pod, at the top.
func stopsPass(warning record.Warning, pod string, atTop bool) bool {
	if warning.Reason != "" { // Drifted and NoAccess tell of a denial, and are not its cause.
		return false
	}
	switch warning.State {
	case policy.Refused, policy.Failed, policy.Stalled, policy.NeedsConsent, policy.InvalidAnnotation, policy.WouldFix:
		return true
	case policy.UpToDate, policy.Partial:
		return false
	default:
		return warning.Pod == pod && atTop
	}
}
