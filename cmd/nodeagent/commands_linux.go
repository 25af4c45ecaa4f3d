package main

import "github.com/spf13/cobra"

// nodeCommands are those that work on a node's volumes.
func nodeCommands() []*cobra.Command {
	return []*cobra.Command{
		newRunCommand(),
		newStatusCommand(),
		newFixCommand(),
		newUndoCommand(),
		newWaitCommand(),
	}
}
