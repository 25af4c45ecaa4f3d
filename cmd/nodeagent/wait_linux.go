package main

import (
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

const defaultWaitTimeout = 10 * time.Minute

func newWaitCommand() *cobra.Command {
	var timeout time.Duration
	var owner bool
	cmd := &cobra.Command{
		Use:   "wait PATH...",
		Short: "Wait until volumes are ready for one of the caller's groups",
		Long: `Wait until each PATH is finished for one of the caller's groups: it has that
group, all of 0770, and setgid, which the agent sets last.

With --owner, wait instead until the caller's user owns each PATH, whatever its
mode. That is for a volume with rwx-fsgroup/owner, whose top gets its owner last.

This is for an init container, and needs no privilege and no access to the API.
Mount each volume there read-only, and with the subPath that the pod's other
containers use.`,
		Example: `  nodeagent wait /data
  nodeagent wait /data /home/shared --timeout 1h`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if slices.Contains(paths, "") {
				return cli.Usagef("a PATH is empty")
			}
			if timeout < 0 {
				return cli.Usagef("--timeout must not be negative")
			}
			w := waiter{goal: userID(os.Geteuid()), out: cmd.OutOrStdout()}
			if !owner {
				var err error
				w.goal, err = callerGroups()
				if err != nil {
					return err
				}
			}
			return w.waitForAll(cmd.Context(), paths, timeout)
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", defaultWaitTimeout, "give up after this long; 0 waits for ever")
	cmd.Flags().BoolVar(&owner, "owner", false, "wait for the caller's user to own each PATH, instead of for a group")
	cli.CompleteFlag(cmd, "timeout")
	return cmd
}
