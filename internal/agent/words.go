//go:build linux

package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// subject names a scope at the start of a message.
func subject(r policy.Request) string {
	switch {
	case r.Claim == nil:
		return "A volume of pod " + r.Pod.Namespace + "/" + r.Pod.Name
	case r.SubPath == "":
		return "Claim " + r.Claim.Namespace + "/" + r.Claim.Name
	default:
		return "Claim " + r.Claim.Namespace + "/" + r.Claim.Name + ", subPath " + text.Quote(r.SubPath)
	}
}

func sentence(verdict policy.Verdict) string {
	return strings.TrimSpace(verdict.Cause + ". " + verdict.Remedy)
}

func (a *Agent) fixedMessage(p *pass) string { return describePass(p) + "." + a.undoAdvice(p) }

func givenUpMessage(p *pass) string {
	return fmt.Sprintf("the pass was stopped and the tree is unfinished (%s), because %v. "+
		"The next pod whose volume the agent may fix, on any node, has it finished.", describeCounts(p.result), p.err)
}

// undoAdvice gives the command that takes a pass back. An empty scope has no journal.
func (a *Agent) undoAdvice(p *pass) string {
	if !p.walks {
		return ""
	}
	agentPod := fmt.Sprintf("$(kubectl get pod -n %s -l app.kubernetes.io/name=%s --field-selector spec.nodeName=%s -o name)",
		a.Namespace, cluster.AgentName, a.Node)
	advice := fmt.Sprintf(" To take it back, run `%s && kubectl exec -n %s %s -- /nodeagent undo %s/%s`.",
		p.request.DisableCommand(), a.Namespace, agentPod, p.request.Claim.Namespace, p.request.Claim.Name)
	if p.journalErr != nil {
		advice += fmt.Sprintf(" It cannot be undone in full: %v.", p.journalErr)
	}
	return advice
}

func describePass(p *pass) string {
	took := p.took.Round(time.Microsecond * 100)
	if took > time.Second {
		took = took.Round(100 * time.Millisecond)
	}
	return fmt.Sprintf("was %s, is now %s (%s) after %s", p.result.Before.Attrs, p.result.After.Attrs, describeCounts(p.result), took)
}

func describeCounts(result perms.Result) string {
	parts := []string{fmt.Sprintf("%d changed", result.Changed)}
	if result.AlreadyRight > 0 {
		parts = append(parts, fmt.Sprintf("%d already right", result.AlreadyRight))
	}
	for _, cause := range slices.Sorted(maps.Keys(result.LeftBy)) {
		parts = append(parts, fmt.Sprintf("%d left as %s", result.LeftBy[cause], cause))
	}
	if result.Failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", result.Failed))
	}
	return strings.Join(parts, ", ")
}

func describeFailures(failures []perms.Failure) string {
	var examples []string
	for _, failure := range failures[:min(len(failures), 3)] {
		examples = append(examples, failure.Error())
	}
	return strings.Join(examples, "; ")
}

func (p *pass) describeProgress(now time.Time) string {
	done := p.progress.Counts().Entries()
	of := ""
	if total := p.progress.Total(); total >= done && total > 0 {
		of = fmt.Sprintf(" of about %d", total)
	}
	return fmt.Sprintf("giving it to group %d: %d%s entries after %s", p.target.Group, done, of, now.Sub(p.began).Round(time.Second))
}

func (a *Agent) logPass(p *pass, result report.PassResult) {
	log := a.Log
	if p.err != nil {
		log = log.With("error", p.err)
	}
	log.Info("A pass ended", "result", result, "namespace", p.request.Pod.Namespace, "pod", p.request.Pod.Name,
		"claim", p.request.Claim.Name, "subPath", p.request.SubPath, "group", p.target.Group,
		"entries", describeCounts(p.result), "took", p.took)
}
