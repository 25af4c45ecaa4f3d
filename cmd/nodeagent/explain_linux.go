package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
)

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain PATH",
		Short: "Say why the caller is denied a path, and what cures it",
		Long: `Name the first directory or file on PATH that denies the caller, say why the
agent has left it or has not seen it, and give the remedy.

It works in any container, with no privilege and no access to the API, and so
takes the agent's settings to be the defaults. "kubectl rwx-fsgroup explain"
also knows the claim's annotations and its record.

The exit status is 0 whether the access is allowed or denied.`,
		Example: `  nodeagent explain /data/models/best.pt
  nodeagent explain /srv/index.html --access read`,
		Args: cobra.ExactArgs(1),
	}
	var access explain.Access
	cmd.Flags().Var(&access, "access", "check only this (default both)")
	cli.CompleteFlag(cmd, "access", string(explain.Read), string(explain.Write))
	format := addOutputFlag(cmd)
	onlyTrace := cmd.Flags().Bool("trace", false, "print only the facts, for the kubectl plugin")
	survey := cmd.Flags().Bool("survey", false, "choose the path below PATH, for the kubectl plugin")
	var tracer explain.Tracer
	cmd.Flags().BoolVar(&tracer.AsIfWritable, "as-if-writable", false, "take a read-only mount to be writable, for the kubectl plugin")
	failUnderSELinux := cmd.Flags().Bool("fail-under-selinux", false, "do nothing else, for the kubectl plugin")
	for _, name := range []string{"trace", "survey", "as-if-writable", "fail-under-selinux"} {
		cmd.Flag(name).Hidden = true
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" {
			return cli.Usagef("PATH is empty")
		}
		if *failUnderSELinux {
			if context := explain.OwnContext(); context != "" {
				return fmt.Errorf("%w, which runs this process as %s", cli.ErrUnderSELinux, context)
			}
			return nil
		}
		trace, err := await(cmd.Context(), func() (explain.Trace, error) {
			if *survey {
				return tracer.FollowWorst(cmd.Context(), args[0], access)
			}
			return tracer.Follow(cmd.Context(), args[0])
		})
		if err != nil {
			return err
		}
		if *onlyTrace {
			return writeJSON(cmd.OutOrStdout(), trace)
		}
		question := explain.Question{Trace: trace, Who: "This process", Subject: trace.Observer, Access: access}
		return writeResult(cmd.OutOrStdout(), *format, explain.Explain(question, trace.AgentOnDisk))
	}
	return cmd
}
