package plugin

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

// addHelperFlags is for the commands that may start a pod.
func (o *options) addHelperFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.image, "image", "", "the `image` of the pod that mounts the claim (default the agent's)")
	cli.CompleteFlag(cmd, "image")
	o.addAgentNamespaceFlag(cmd)
}

func (o *options) addAgentNamespaceFlag(cmd *cobra.Command) {
	cmd.Flags().Var((*namespaceName)(&o.agentNamespace), "agent-namespace", "the `namespace` in which the agent is installed")
	cli.CompleteFlagFunc(cmd, "agent-namespace", o.completeNames("namespaces"))
}

// namespaceName is a flag's value. It is never empty, which to the API means all
// namespaces: any tenant's pod could then pass for an agent.
type namespaceName string

func (n *namespaceName) String() string { return string(*n) }
func (*namespaceName) Type() string     { return "string" }

func (n *namespaceName) Set(value string) error {
	if len(validation.IsDNS1123Label(value)) > 0 {
		return errors.New("must be the name of a namespace")
	}
	*n = namespaceName(value)
	return nil
}

// addTimeoutFlag gives a command the time that it and its pod may take.
func addTimeoutFlag(cmd *cobra.Command, timeout *time.Duration, value time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", value, "give up after this long")
	cli.CompleteFlag(cmd, "timeout")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *timeout <= 0 {
			return cli.Usagef("--timeout must be more than 0, since it is also the deadline of the pod that mounts the claim")
		}
		return nil
	}
}

// addOutputFlag has no default, as in kubectl.
func addOutputFlag(cmd *cobra.Command) *cli.Format {
	return cli.AddOutputFlag(cmd, "", cli.JSON, cli.YAML)
}

// clusterFlags names those of kubectl's flags that were given, and choose the cluster.
func clusterFlags(cmd *cobra.Command) []string {
	return slices.DeleteFunc([]string{"--kubeconfig", "--context", "--cluster", "--server"}, func(flag string) bool { return !cmd.Flags().Changed(flag[2:]) })
}
