// Package plugin is `kubectl rwx-fsgroup`. Nothing of it may be imported by the
// agent, which would then keep kubectl's libraries in every node's memory.
package plugin

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// options are those that every command has.
type options struct {
	kubectl        *genericclioptions.ConfigFlags
	agentNamespace string
	image          string
	version        string
}

// NewCommand returns the plugin's root command.
func NewCommand(version string) *cobra.Command {
	o := &options{kubectl: genericclioptions.NewConfigFlags(true), agentNamespace: cluster.AgentName, version: version}
	o.kubectl.CacheDir = nil // It needs no discovery.
	root := &cobra.Command{
		Use:         "kubectl-rwx_fsgroup",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rwx-fsgroup"},
		Short:       "Find out why a pod is denied a shared volume, and put it right",
		Long: `Find out why a pod is denied a file on a ReadWriteMany volume, and ask the
rwx-fsgroup agent to fix the volume or to take its changes back.

The role "edit" in a namespace is enough for all but undo, history and -A.

Exit status: 0 done, 1 something was refused or failed, 2 a wrong call.`,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true}, // Kubectl's own script serves.
	}
	root.AddCommand(newAuditCommand(o), newStatusCommand(o), newRescanCommand(o), newExplainCommand(o), newUndoCommand(o), newHistoryCommand(o),
		cli.NewVersionCommand(version))

	flags := root.PersistentFlags()
	o.kubectl.AddFlags(flags)
	root.SetUsageTemplate(usageTemplate)
	root.AddCommand(&cobra.Command{
		Use:               "options",
		Short:             "List kubectl's flags, which every command takes",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run:               func(cmd *cobra.Command, _ []string) { _, _ = cmd.OutOrStdout().Write([]byte(flags.FlagUsages())) },
	})
	cli.CompleteFlagFunc(root, "context", o.completeContexts)
	cli.CompleteFlagFunc(root, "namespace", o.completeNames("namespaces"))
	return root
}

// usageTemplate leaves kubectl's twenty flags to the command "options", as kubectl does.
const usageTemplate = `{{if .HasExample}}Examples:
{{.Example}}

{{end}}{{if .HasAvailableSubCommands}}Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}

Usage:
  {{.CommandPath}} COMMAND [flags]
{{else}}Flags:
{{.LocalFlags.FlagUsages}}
Usage:
  {{.UseLine}}
{{end}}
Use "kubectl rwx-fsgroup options" for the flags of all commands, such as -n and --context.
`
