package plugin

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// undoStep is one entry of the records' journals.
type undoStep struct {
	record.LegacyJournal
	agent agentPod
	// through is a running pod that mounts the scope on the node. Without one, a helper does.
	through string
	// obstacle is why the step cannot be run.
	obstacle string
}

// plan returns the steps in the order in which to run them.
func (c *undoCall) plan(ctx context.Context, all []record.LegacyJournal) (steps []undoStep, err error) {
	journals := notUndone(all, record.Name(c.subPath))
	if len(journals) == 0 {
		return nil, nil
	}
	agents, err := c.agents(ctx)
	if err != nil {
		return nil, err
	}
	users, err := c.users(ctx, c.claim)
	if err != nil {
		return nil, err
	}
	for _, journal := range journals {
		step := undoStep{LegacyJournal: journal, agent: agents[journal.Node]}
		if i := slices.IndexFunc(users, func(u user) bool {
			return u.object.Spec.NodeName == journal.Node && hasScope(u.Pod, c.claim.Name, journal.SubPath)
		}); i >= 0 {
			step.through = users[i].Name
		}
		switch node, err := c.core.Nodes().Get(ctx, journal.Node, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			step.obstacle = "the node is gone, and its journals with it"
		case err != nil:
			return nil, failed("read node "+journal.Node, err)
		case !slices.ContainsFunc(node.Status.Conditions, nodeIsReady):
			step.obstacle = "the node is not ready"
		case step.agent.name == "":
			step.obstacle = "no agent is running on it in the namespace " + c.agentNamespace
		case strings.Contains(journal.SubPath, "…"):
			step.obstacle = "the record cannot spell that subPath; run `nodeagent undo` in pod " + step.agent.name + " while it is mounted there"
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func nodeIsReady(c corev1.NodeCondition) bool {
	return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
}

func (c *undoCall) describePlan(steps []undoStep) string {
	var d description
	subject := c.claim.String()
	if c.subPath != "" {
		subject += ", within " + scopeName(c.subPath)
	}
	if len(steps) == 0 {
		d.line("Nothing to undo in %s: no pass is on record that changed existing data there and is not undone.", subject)
		return d.String()
	}
	d.line("Passes to undo in %s, newest first:", subject)
	for i, step := range steps {
		how := "a short-lived pod will mount the claim there"
		if step.obstacle != "" {
			how = "CANNOT BE UNDONE, because " + step.obstacle
		} else if step.through != "" {
			how = "pod " + step.through + " mounts the claim there"
		}
		d.line("  %d. %s: %s", i+1, describeJournal(step.LegacyJournal), how)
		if slices.ContainsFunc(steps[:i], func(newer undoStep) bool { return newer.Node == step.Node && newer.SubPath == step.SubPath }) {
			d.line("     Node %s comes twice: this step undoes its older passes.", step.Node)
		}
	}
	if !c.dryRun {
		d.line("Pods that rely on these passes lose their access.")
	}
	return d.String()
}

func (c *undoCall) confirm(ctx context.Context, stdin io.Reader) error {
	_, _ = io.WriteString(c.progress.out, "Undo them? [y/N] ")
	answer := make(chan string, 1)
	go func() { // A read of the terminal outlasts Ctrl-C.
		line, _ := bufio.NewReader(stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
		c.progress.say("")
	}
	return errors.New("nothing was undone")
}
