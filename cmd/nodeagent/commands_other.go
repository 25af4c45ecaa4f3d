//go:build !linux

package main

import "github.com/spf13/cobra"

// nodeCommands is empty here: only Linux nodes have volumes to work on.
func nodeCommands() []*cobra.Command { return nil }
