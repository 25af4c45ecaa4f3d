package main

import (
	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
)

// undoCall is one command line of undo.
type undoCall struct {
	journal    string
	stateDir   string
	subPath    string
	dryRun     bool
	actAsOwner bool

	view *cli.ProgressLine
	out  *printer
}

func newUndoCommand() *cobra.Command {
	var call undoCall
	cmd := &cobra.Command{
		Use:   "undo {NAMESPACE/CLAIM | PATH --journal FILE}",
		Short: "Take back what the agent or fix changed",
		Long: `Give each entry back the owner, group, mode and default ACL that it had. What
someone has changed, replaced or deleted since is left and counted.

NAMESPACE/CLAIM asks the agent on this node, which must have the volume mounted.
It undoes the passes of every node, newest first. A pass whose journal is too
large for the API needs the node that made it. A hold in the claim's
VolumeOwnership then keeps every node from fixing it again, until its annotation
rwx-fsgroup/rescan or rwx-fsgroup/group changes, or a pod of another group starts.
If any pass is left, it is named, and the exit status is 1.

PATH --journal FILE takes back "nodeagent fix PATH --journal FILE".

--subpath limits either form to one directory and what is below it. A later
undo without it takes back the rest.

Ctrl-C stops it cleanly, and the same command then finishes the work.`,
		Example: `  nodeagent undo team-a/datasets --dry-run
  nodeagent undo team-a/datasets
  nodeagent undo team-a/homes --subpath carol
  nodeagent undo /mnt/share --journal /root/share.journal`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
	}
	flags := cmd.Flags()
	flags.StringVar(&call.journal, "journal", "", "the `FILE` that fix wrote")
	flags.StringVar(&call.subPath, "subpath", "", "restore only this `DIRECTORY`, relative to the volume's root or to PATH")
	flags.BoolVar(&call.dryRun, "dry-run", false, "show what would be restored, and change nothing")
	flags.BoolVar(&call.actAsOwner, "act-as-owner", false, "with --journal, restore each entry as its owner, as fix --act-as-owner changed it")
	flags.StringVar(&call.stateDir, "state-dir", control.DefaultStateDir, "the agent's state `directory`")
	jsonProgress := flags.Bool("json-progress", false, "show progress as lines of JSON, for the kubectl plugin")
	cmd.Flag("json-progress").Hidden = true
	format := addOutputFlag(cmd)
	cli.CompleteFlag(cmd, "subpath")
	cmd.MarkFlagsMutuallyExclusive("journal", "state-dir")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("subpath") {
			var err error
			call.subPath, err = control.CleanSubPath(call.subPath)
			if err != nil {
				return cli.Usagef("--subpath: %v", err)
			}
		}
		call.view = cli.NewProgressLine(cmd.ErrOrStderr())
		call.view.AsJSON = *jsonProgress
		call.out = newPrinter(cmd.OutOrStdout(), *format, call.view, control.NewRestore)
		switch {
		case !flags.Changed("journal") && call.actAsOwner:
			return cli.Usagef("--act-as-owner needs --journal; the agent goes by its setting actAsOwner")
		case !flags.Changed("journal"):
			return call.undoClaim(cmd.Context(), args[0])
		case call.journal == "" || args[0] == "":
			return cli.Usagef("PATH and FILE must not be empty")
		}
		return call.undoPath(cmd.Context(), args[0])
	}
	return cmd
}
