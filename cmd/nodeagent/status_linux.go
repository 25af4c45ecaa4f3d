package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every scope on this node: state, cause, remedy, progress",
		Long: `Ask the running agent about every scope on its node: each volume or subPath that
a pod mounts from a claim. Run it in the agent's pod on that node.`,
		Example: `  kubectl exec -n rwx-fsgroup ds/rwx-fsgroup -- /nodeagent status
  kubectl exec -n rwx-fsgroup rwx-fsgroup-x7k2p -- /nodeagent status -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	stateDir := cmd.Flags().String("state-dir", control.DefaultStateDir, "the agent's state `directory`")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := control.NewClient(*stateDir).Status(cmd.Context())
		if err != nil {
			return err
		}
		if *format == cli.JSON {
			return writeJSON(cmd.OutOrStdout(), status)
		}
		return writeStatus(cmd.OutOrStdout(), status)
	}
	return cmd
}

// writeStatus puts the remedies below the table, since they are too long for a column.
func writeStatus(w io.Writer, status control.Status) error {
	var out, remedies bytes.Buffer
	fmt.Fprintf(&out, "Node %s, mode %s\n", status.Node, status.Mode)
	switch status.Gate {
	case control.GateOff:
		fmt.Fprintln(&out, "The gate is off, so containers do not wait for their volumes.")
	case control.GateNotConnected:
		fmt.Fprintln(&out, "The gate cannot reach the runtime's NRI socket, so containers do not wait for their volumes.")
	default:
	}
	if status.NotReady != "" {
		fmt.Fprintf(&out, "Not ready: %s\n", text.PrintableLines(status.NotReady))
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	if len(status.Scopes) == 0 {
		fmt.Fprintln(&out, "No pod here mounts a CSI or NFS volume from a claim.")
	} else {
		_, _ = fmt.Fprintln(table, "\nNAMESPACE\tPOD\tCLAIM\tSUBPATH\tGROUP\tSTATE\tPROGRESS\tCAUSE")
	}
	for _, scope := range status.Scopes {
		subPath, group, named := "-", "-", scope.Claim
		if scope.SubPath != "" {
			subPath = text.Quote(scope.SubPath)
			named += " " + subPath
		}
		if scope.Group != nil {
			group = fmt.Sprint(*scope.Group)
		}
		cause := text.Printable(scope.Cause)
		if scope.Override != "" {
			cause += " (" + text.Printable(scope.Override) + " applies)"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", scope.Namespace, scope.Pod, cmp.Or(scope.Claim, "-"),
			subPath, group, scope.State, progressColumn(scope.Progress), cause)
		if scope.Remedy != "" {
			fmt.Fprintf(&remedies, "\n%s/%s, claim %s:\n  %s\n", scope.Namespace, scope.Pod, cmp.Or(named, "-"), text.Printable(scope.Remedy))
		}
	}
	_ = table.Flush() // Into memory.
	if _, err := io.Copy(w, io.MultiReader(&out, &remedies)); err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	return nil
}

func progressColumn(progress *control.Progress) string {
	if progress == nil {
		return "-"
	}
	running := time.Duration(progress.Seconds) * time.Second
	if progress.Total >= progress.Entries && progress.Total > 0 {
		return fmt.Sprintf("%d%% in %s", 100*progress.Entries/progress.Total, running)
	}
	return fmt.Sprintf("%d in %s", progress.Entries, running)
}
