package plugin

import (
	"context"
	"fmt"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// visit has a node's agent undo all that it can.
func (c *undoCall) visit(ctx context.Context, v visit) (report undoReport, err error) {
	c.printf("\n")
	if !v.needsHelper {
		return c.undoOnNode(ctx, v.Node)
	}
	writers, err := c.writers(ctx, c.claim)
	if err != nil {
		return report, err
	}
	helper := newPausedHelper(c.claim)
	helper.Spec.NodeName, helper.Spec.Tolerations = v.Node, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	copySELinuxOfWriters(helper, c.claim, writers)
	err = c.withHelper(ctx, helper, "to mount the claim on node "+v.Node, func() (err error) {
		if err = c.awaitAgentSees(ctx, c.nodes.agents[v.Node], helper); err == nil {
			report, err = c.undoOnNode(ctx, v.Node)
		}
		return err
	})
	return report, err
}

// awaitAgentSees waits until an agent has found a pod's mount, and the claim behind it.
func (c *undoCall) awaitAgentSees(ctx context.Context, agent agentPod, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("its agent has not seen the mount after %s", startTimeout))
	defer cancel()
	return c.progress.await(ctx, func() (string, error) {
		var status struct{ Scopes []control.Scope }
		err := c.exec(ctx, agent, []string{"status", "--output=json"}, decodeInto(&status))
		seen := func(s control.Scope) bool {
			isOfPod := s.Namespace == pod.Namespace && s.Pod == pod.Name
			return isOfPod && s.Claim != "" && s.State != policy.Pending
		}
		if err != nil || slices.ContainsFunc(status.Scopes, seen) {
			return "", err
		}
		return "Waiting for the agent to see the mount", nil
	})
}

// undoOnNode ignores the agent's exit status, which is 1 for as long as any pass is left.
func (c *undoCall) undoOnNode(ctx context.Context, node string) (undoReport, error) {
	name := c.claim.Namespace + "/" + c.claim.Name
	args := []string{"undo", name, "--output=json", "--json-progress"}
	if c.subPath != "" {
		args = append(args, "--subpath="+c.subPath)
	}
	if c.dryRun {
		args = append(args, "--dry-run")
	}
	c.progress.show("Waiting for the agent on node " + node)
	report := undoReport{node: node}
	err := c.exec(ctx, c.nodes.agents[node], args, func(out io.Reader) (err error) {
		report.scopes, err = readUndo(out, func(change control.Change) {
			c.printf("%s\n", text.Printable(fmt.Sprintf("%s -> %s  %q", change.Before, change.After, change.Path)))
		})
		return err
	})
	if err != nil && ctx.Err() != nil {
		return report, fmt.Errorf("%w; the agent may still finish its part", whyEnded(ctx))
	} else if err != nil {
		return report, err
	}
	if i := slices.IndexFunc(report.scopes, func(scope control.UndoneScope) bool { return scope.Name == name }); i >= 0 {
		report.conclusion = report.scopes[i].Error
		report.scopes = slices.Delete(report.scopes, i, i+1)
	}
	for _, scope := range report.scopes {
		c.printf("%s", c.describeScope(node, scope))
	}
	return report, nil
}
