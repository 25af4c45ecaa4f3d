package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

// nodes knows which nodes have an agent that can undo a pass or read a journal. It examines each on first use.
type nodes struct {
	session *session
	agents  map[string]agentPod
	// obstacles has an entry for each node that was examined: why it is not usable, or "" if it is.
	obstacles map[string]string
}

// refresh finds the agents, and forgets what was known of the nodes.
func (n *nodes) refresh(ctx context.Context) (err error) {
	n.obstacles = map[string]string{}
	n.agents, err = n.session.agents(ctx)
	return err
}

// obstacle returns why a node's agent cannot be asked, if it cannot.
func (n *nodes) obstacle(ctx context.Context, node string) (obstacle string, err error) {
	if obstacle, isKnown := n.obstacles[node]; isKnown {
		return obstacle, nil
	}
	if obstacle, err = n.examine(ctx, node); err == nil {
		n.obstacles[node] = obstacle
	}
	return obstacle, err
}

func (n *nodes) examine(ctx context.Context, name string) (obstacle string, _ error) {
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	switch node, err := n.session.core.Nodes().Get(ctx, name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err):
		return "the node is gone", nil
	case err != nil:
		return "", failed("read node "+name, err)
	case !slices.ContainsFunc(node.Status.Conditions, isReady):
		return "the node is not ready", nil
	case n.agents[name].name == "":
		return "no agent is running there in the namespace " + n.session.agentNamespace, nil
	}
	// Ask for a journal that does not exist, to see whether the agent has the command history. One without it
	// knows no VolumeOwnershipPass, and would undo its own journals before the newer passes of other nodes.
	_, err := n.session.readOnNode(ctx, n.agents[name], "none", ".")
	if failure, ok := errors.AsType[agentError](err); ok && failure.exitStatus == cli.ExitWrongCall {
		return "its agent seems to be of an earlier release: try again when the rollout has reached it", nil
	}
	return "", err
}

// firstUsable returns the first visit whose node has no obstacle, or nil.
func (n *nodes) firstUsable(ctx context.Context, visits []visit) (*visit, error) {
	for _, v := range visits {
		if obstacle, err := n.obstacle(ctx, v.Node); err != nil {
			return nil, err
		} else if obstacle == "" {
			return &v, nil
		}
	}
	return nil, nil
}

// noneIsUsable reports whether each node that was examined has an obstacle.
func (n *nodes) noneIsUsable() bool {
	return !slices.Contains(slices.Collect(maps.Values(n.obstacles)), "")
}
