package plugin

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// agentOf returns what the API tells of the agent's part in a denial. What cannot be
// read costs a note and no more, since the denial itself is known by then.
func (s *session) agentOf(ctx context.Context, c claim, m containerMount, seen explain.Mount, denied explain.Step) explain.Agent {
	pod := cluster.NewPod(m.pod)
	if m.ReadOnly { // Its writers' identities would hide this container's.
		pod.Mounts = slices.DeleteFunc(pod.Mounts, func(other cluster.ClaimMount) bool { return other.Container != m.Container })
	}
	request, unread := s.request(ctx, c, pod)
	if mounters, err := s.cluster.Mounters(ctx, c.Claim, c.volume); err == nil {
		request.Neighbours = &policy.Neighbours{Mounters: mounters}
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

// judgeAgent asks the agent's own decision table whether a rescan would run, and the records what has happened.
func judgeAgent(request policy.Request, records record.Records, subPath string, seen explain.Mount, denied explain.Step) explain.Agent {
	var agent explain.Agent
	top := &policy.Observation{Top: seen.Top}
	if request.SubPath = subPath; subPath != "" && hasScope(request.Pod, request.Claim.Name, "") {
		request.SubPath, agent.Below, top = "", subPath, nil // Another mount of the pod's shows the whole volume.
	}
	request.Rescan, request.Served, request.KubeletDone = true, !request.Pod.Starting, true
	request.FileSystem = seen.Type
	if completed := records.Of(record.Name(request.SubPath)).Completed; completed != nil {
		request.TopRefused = completed.TopRefused
	}
	decision := policy.Decide(request, top)
	// A volume that is finished for a group is rescanned for that group, whatever this pod brings.
	if top != nil && top.Marked() && denied.Path != seen.Point && slices.Contains([]policy.State{policy.ReadOnly, policy.NoGroup, policy.RunsAsRoot, policy.GroupConflict}, decision.State) {
		helper, pod := request, *request.Pod
		pod.Helper, helper.Pod = true, &pod
		decision = policy.Decide(helper, top)
	}

	agent.Target, agent.Request = decision.Target, request
	agent.OwnScope = func(relative string) bool { return decision.Leave.Name(path.Join(request.SubPath, relative)) }
	for _, scope := range records {
		if at := scope.CompletedAt().Time; record.Within(record.Name(subPath), scope.SubPath) && at.After(agent.LastPass) {
			agent.LastPass = at
		}
	}

	relative, _ := seen.Relative(denied.Path)
	held := func(hold record.Hold) bool {
		return record.Within(record.Name(path.Join(subPath, relative)), hold.SubPath)
	}
	ref := record.RefOf(request.Claim, request.SubPath)
	scope := records.Of(ref.SubPath)
	warning := slices.IndexFunc(scope.Warnings, func(w record.Warning) bool { return stopsPass(w, request.Pod.Name, denied.Path == seen.Point) })
	switch allowed := decision.State == policy.Fixing || decision.State == policy.Pending; {
	case slices.ContainsFunc(records.Of("").Holds, held):
		agent.Obstacle = &explain.Obstacle{Cause: "its changes were undone", Remedy: "Ask for it to be fixed again.", Command: cmp.Or(request.PluginRescan(), request.RescanCommand())}
	case warning >= 0:
		w := scope.Warnings[warning]
		agent.Obstacle = &explain.Obstacle{Cause: w.Cause, Remedy: w.Remedy}
	case slices.Contains([]policy.State{policy.Disabled, policy.InvalidAnnotation, policy.WouldFix}, decision.State):
		agent.Obstacle = &explain.Obstacle{Cause: decision.Cause, Remedy: decision.Remedy}
	case !allowed:
		agent.Obstacle = &explain.Obstacle{Cause: decision.Cause}
	case awaitsPass(scope):
		agent.Obstacle = &explain.Obstacle{
			Cause: "a pass is still running, or due", Remedy: "Wait for it.",
			Command: fmt.Sprintf("kubectl wait vown/%s -n %s --for=condition=Ready --timeout=1h", ref.ObjectName(), request.Claim.Namespace),
		}
	case top != nil && !top.Finished(decision.Target):
		agent.Obstacle = &explain.Obstacle{
			Cause:  "nothing that you can read stands against it, so either no agent runs on the pod's node, or its settings leave the volume alone",
			Remedy: "Ask an admin to run this same command, which then takes the settings into account, and to check the agent on that node.",
		}
	}
	return agent
}

// awaitsPass leaves out the rescans of maintain, which say nothing of why an entry is wrong.
func awaitsPass(scope record.Status) bool {
	isDue := scope.IsStale() && !scope.Stale.Cause.IsUpkeep()
	return isDue || scope.InProgress != nil && !scope.InProgress.Cause.IsUpkeep()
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
