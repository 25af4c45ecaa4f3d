package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
)

func newConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "config FILE",
		Short: "Check a config file and print the settings in force",
		Long: `Check a config file, and print the settings that it puts in force, defaults
included. The output is itself a valid config file. A FILE of - is standard input.

A fault is named with its line, and the exit status is 1.`,
		Example: `  # Before applying a change
  nodeagent config config.yaml

  # What the cluster has now
  kubectl -n rwx-fsgroup get configmap rwx-fsgroup -o jsonpath='{.data.config\.yaml}' | nodeagent config -

  # The defaults
  nodeagent config /dev/null`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml", "json"}, cobra.ShellCompDirectiveFilterFileExt),
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := loadSettings(cmd, args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), settings)
			return err
		},
	}
}

func loadSettings(cmd *cobra.Command, path string) (config.Settings, error) {
	if path == "-" {
		return config.Read("standard input", cmd.InOrStdin())
	}
	return config.Load(path)
}
