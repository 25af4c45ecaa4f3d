package main

import (
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/audit"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
)

type auditFlags struct {
	audit.Options
	kubeconfig audit.Kubeconfig
	configFile string
	timeout    time.Duration
	output     *cli.Format
}

func newAuditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List the pods that kubelet leaves without their fsGroup",
		Long: `List the pods and claims that kubelet leaves without their fsGroup, what the
agent would do with each, and the claims that pods with different groups share.
Also list the pods that may be denied because they only read or have no fsGroup,
and the PersistentVolumes that share one export.

Run it from anywhere, before installing anything. It needs only the right to
list pods, claims, PersistentVolumes and CSIDrivers (and namespaces, if an
override selects them by label), and never writes or locks the kubeconfig.
It judges by the installed agent's settings if it can read them, and otherwise
by the defaults. Findings do not change the exit status.`,
		Example: `  # The whole of the current cluster
  nodeagent audit

  # One namespace of another, under the settings that you plan
  nodeagent audit --context prod -n kubeflow --config config.yaml

  # The volumes that would wait for your consent
  nodeagent audit -o json | jq -r '.findings[] | select(.state == "NeedsConsent").volume'`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig.Path, "kubeconfig", "", "kubeconfig `file` (default $KUBECONFIG, else ~/.kube/config)")
	flags.StringVar(&f.kubeconfig.Context, "context", "", "kubeconfig context (default the current one)")
	flags.StringVarP(&f.Namespace, "namespace", "n", "", "audit only this namespace (default all)")
	flags.BoolP("all-namespaces", "A", false, "audit all namespaces, as is the default")
	flags.StringVar(&f.configFile, "config", "", "judge by this config `file` instead of the installed agent's")
	flags.StringVar(&f.AgentNamespace, "agent-namespace", cluster.AgentName, "the `namespace` in which the agent is installed, if it is")
	flags.Int64Var(&f.PageSize, "chunk-size", 500, "objects to fetch in one request")
	flags.DurationVar(&f.timeout, "request-timeout", time.Minute, "how long to wait for one request")
	f.output = addOutputFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("namespace", "all-namespaces")
	cli.CompleteFlag(cmd, "namespace")
	cli.CompleteFlagFunc(cmd, "context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		return slices.Sorted(maps.Keys(f.kubeconfig.Contexts())), cobra.ShellCompDirectiveNoFileComp
	})
	return cmd
}

func (f *auditFlags) run(cmd *cobra.Command) (err error) {
	if f.PageSize < 0 || f.timeout < 0 {
		return cli.Usagef("--chunk-size and --request-timeout cannot be negative")
	}
	f.Settings = config.Default()
	if f.configFile != "" {
		f.AgentNamespace = ""
		f.Settings, err = loadSettings(cmd, f.configFile)
		if err != nil {
			return err
		}
	}
	connection, err := f.kubeconfig.Load()
	if err != nil {
		return err
	}
	connection.Timeout = f.timeout
	client, err := cluster.NewClient(connection, buildVersion())
	if err != nil {
		return err
	}
	report, err := audit.Run(cmd.Context(), client, f.Options)
	if err != nil {
		return err
	}
	return writeResult(cmd.OutOrStdout(), *f.output, report)
}
