//go:build linux

package status

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// Announcer sends the scopes' Events, each to its pod and to the Node, and Warnings to the claim.
type Announcer struct {
	Events *report.Events
	Log    *slog.Logger
}

// PassEnded logs the end of a pass, and sends its Event if it has one.
func (a *Announcer) PassEnded(end scope.PassEnd) {
	a.logPass(end)
	a.warnOverruled(end)
	if end.Reason == noReason {
		return
	}
	event := report.Event{Topic: end.Pass.Via.Key.ID(), Reason: end.Reason, Cause: causeAt(end.Pass.Began)}
	for _, waiting := range end.For {
		if !waiting.Pod.Helper {
			a.sendToPod(event, waiting, end.Message)
		}
	}
	event.Message = nodePassMessage(end)
	a.Events.Send(event)
}

func (a *Announcer) logPass(end scope.PassEnd) {
	request, log := end.Pass.Via.Request, a.Log
	if end.Report.Err != nil {
		log = log.With("error", end.Report.Err)
	}
	if owner := end.Pass.Target.Owner; owner != nil {
		log = log.With("owner", owner.UID)
	}
	if end.Pass.Plan.Cause.IsBackground() {
		log = log.With("background", true)
	}
	what := "A pass ended"
	switch end.Pass.Kind {
	case executor.Preview:
		what = "A preview ended"
	case executor.RestoreTop, executor.OpenTop:
		what = "A top directory was reopened"
	default:
	}
	log.Info(what, "result", end.Report.Result(), "namespace", request.Pod.Namespace, "pod", request.Pod.Name,
		"claim", request.Claim.Name, "subPath", request.SubPath, "group", end.Pass.Target.Group,
		"entries", scope.DescribeCounts(end.Report.Pass), "took", end.Report.Took)
}

// holdExpired tells a pod that its container has started although the volume is not ready.
func (a *Announcer) holdExpired(mount inventory.PodMount, cause string) {
	verdict := policy.Verdict{
		Cause:  "a container was let start before the volume was ready, since its hold has expired: " + cause,
		Remedy: "If it is denied, restart it once the volume is Ready. An admin can raise the setting gateMaxHold.",
	}
	a.sendToPod(report.Event{Topic: mount.Key.ID(), Reason: report.HoldExpired}, mount.Request, verdict)
}

// sendToPod reports whether the Event is new. A Warning goes to the claim too, which outlasts a Job's pods.
func (a *Announcer) sendToPod(event report.Event, request policy.Request, verdict policy.Verdict) bool {
	event.Pod = report.Object{Namespace: request.Pod.Namespace, Name: request.Pod.Name, UID: request.Pod.UID}
	event.Message = request.EventMessage(verdict)
	isNew := a.Events.Send(event)
	if claim := request.Claim; claim != nil && event.IsWarning() {
		verdict.Cause = "for pod " + request.Pod.Name + ", " + verdict.Cause
		event.Pod, event.Claim = report.Object{}, report.Object{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		event.Message = request.EventMessage(verdict)
		a.Events.Send(event)
	}
	return isNew
}

// warnOverruled tells the pods, on whichever node, that a pass has taken access from.
func (a *Announcer) warnOverruled(end scope.PassEnd) {
	via, warned := end.Pass.Via, sets.New[cluster.PodRef]()
	for _, loser := range end.Overruled {
		warned.Insert(loser.Pods...)
	}
	for pod := range warned {
		a.Events.Send(report.Event{
			Pod: report.Object{Namespace: via.Request.Claim.Namespace, Name: pod.Name, UID: pod.UID}, Topic: via.Key.ID(),
			Reason: report.GroupConflict, Cause: causeAt(end.Pass.Began), Message: via.Request.EventMessage(via.Request.Overruled(end.Pass.Target)),
		})
	}
}

// causeAt returns the Event.Cause of the pass that began then, so that each pass gets Events of its own.
func causeAt(began time.Time) string { return began.UTC().Format(time.RFC3339Nano) }

// States sends the Events of a scope's states. Repeats cost no request, so it is called at every sync.
func (a *Announcer) States(key inventory.Key, status scope.Status) {
	for _, m := range slices.Concat(status.Mounts, status.Failed) {
		reason := reasonFor(m.Notice.State)
		if reason == noReason || m.Request.Pod.Helper {
			continue
		}
		toPod := report.Event{Topic: key.ID(), Reason: reason, Mild: m.Notice.Mild}
		if m.Notice.Warns() {
			toPod.Cause = m.Notice.CauseKey()
		}
		// The Node's message leaves the cause out, so a new cause would only repeat that message.
		toNode := report.Event{Topic: toPod.Topic, Reason: reason, Mild: m.Notice.Mild, Message: nodeStateMessage(m)}
		toNode.Cause = toNode.Message
		if reason == report.Fixing { // A long pass reports its progress once in each round.
			round := fmt.Sprint(causeAt(status.Began), " round ", m.Round)
			toPod.Cause, toNode.Cause = round, round
		}
		if isNew := a.sendToPod(toPod, m.Request, m.Notice.Verdict); isNew {
			a.Log.Info("A scope changed state", "state", m.Notice.State, "namespace", m.Request.Pod.Namespace, "pod", m.Request.Pod.Name,
				"volume", m.Volume, "subPath", m.Request.SubPath, "cause", m.Notice.Cause)
		}
		a.Events.Send(toNode)
	}
}

// noReason is for a state that gets no Event.
const noReason report.Reason = ""

func reasonFor(state policy.State) report.Reason {
	switch state {
	case policy.Fixing:
		return report.Fixing
	case policy.WouldFix:
		return report.WouldFix
	case policy.RunsAsRoot:
		return report.RunsAsRoot
	case policy.Partial:
		return report.Partial
	case policy.Refused:
		return report.Refused
	case policy.Failed:
		return report.Failed
	case policy.Stalled:
		return report.Stalled
	case policy.GroupConflict:
		return report.GroupConflict
	case policy.Private:
		return report.Private
	case policy.NeedsConsent:
		return report.NeedsConsent
	case policy.InvalidAnnotation:
		return report.InvalidAnnotation
	case policy.Drifted:
		return report.Drifted
	case policy.NoAccess:
		return report.NoAccess
	default:
		return noReason
	}
}
