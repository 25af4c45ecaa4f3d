package plugin

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/audit"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
)

func newAuditCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List the pods that kubelet leaves without their fsGroup",
		Long: `List the pods and claims that kubelet leaves without their fsGroup, what the
agent would do with each, and the claims that pods with different groups share.

It only reads, and works before the agent is installed. Once it is, the audit
judges by its settings. Findings do not change the exit status.`,
		Example: `  # The current namespace
  kubectl rwx-fsgroup audit

  # The whole cluster, under the settings that you plan
  kubectl rwx-fsgroup audit -A --config config.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "audit all namespaces")
	configFile := cmd.Flags().String("config", "", "judge by this config `file` instead of the installed agent's")
	pageSize := cmd.Flags().Int64("chunk-size", 500, "objects to fetch in one request")
	output := addOutputFlag(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, _ []string) (err error) {
		if *pageSize < 0 {
			return cli.Usagef("--chunk-size cannot be negative")
		}
		options := audit.Options{PageSize: *pageSize, Settings: config.Default()}
		if !*all {
			options.Namespace, options.AssumeVolumes = s.namespace, true
		}
		if *configFile == "" {
			options.AgentNamespace = s.agentNamespace
		} else {
			options.Settings, err = config.Load(*configFile)
			if err != nil {
				return err
			}
		}
		report, err := audit.Run(ctx, s.cluster, options)
		if err != nil {
			return err
		}
		return s.write(*output, report)
	})
	return cmd
}
