package main

import "github.com/spf13/cobra"

// nodeCommands are those that work on a node's volumes.
func nodeCommands() []*cobra.Command {
	return []*cobra.Command{
		newRunCommand(),
		newStatusCommand(),
		newFixCommand(),
		newUndoCommand(),
		newHistoryCommand(),
		newWaitCommand(),
		newExplainCommand(),
		newPauseCommand(),
	}
}

// newPauseCommand is what the plugin's pod runs while it only keeps a claim mounted.
func newPauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "pause",
		Short:  "Do nothing until a signal comes",
		Hidden: true,
		Args:   cobra.NoArgs,
		Run:    func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() },
	}
}
