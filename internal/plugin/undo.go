package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

type undoCall struct {
	*session
	claim   claim
	subPath string
	dryRun  bool
	yes     bool
	timeout time.Duration
}

func newUndoCommand(o *options) *cobra.Command {
	var call undoCall
	cmd := &cobra.Command{
		Use:   "undo CLAIM",
		Short: "Take back what the agents changed in a claim, on every node",
		Long: `Give each entry back the owner, group and mode that it had before the agents
changed it. What someone has changed or replaced since is left, and counted.

Each node keeps the journals of its own passes. This finds the nodes in the
claim's VolumeOwnership and has them undo their passes, newest first. Where no
pod mounts the claim any more, it starts one for the time. It shows its plan,
and on a terminal asks before it begins.

The claim is then not fixed again until "kubectl rwx-fsgroup rescan". If a
node's passes cannot be undone, it is named, and the exit status is 1.

It takes the rights to get nodes, and to list and exec into the agent's pods.`,
		Example: `  kubectl rwx-fsgroup undo datasets -n team-a --dry-run
  kubectl rwx-fsgroup undo datasets -n team-a
  kubectl rwx-fsgroup undo homes -n jupyter --subpath carol`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeArgs(o.completeNames("persistentvolumeclaims")),
	}
	flags := cmd.Flags()
	flags.StringVar(&call.subPath, "subpath", "", "restore only this `directory`, relative to the volume's root")
	flags.BoolVar(&call.dryRun, "dry-run", false, "list what would be restored, and change nothing in the volume")
	flags.BoolVarP(&call.yes, "yes", "y", false, "do not ask")
	completeFlag(cmd, "subpath", cobra.NoFileCompletions)
	addTimeoutFlag(cmd, &call.timeout, 6*time.Hour)
	o.addHelperFlags(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, args []string) (err error) {
		if flags.Changed("subpath") {
			if call.subPath, err = control.CleanSubPath(call.subPath); err != nil {
				return cli.Usagef("--subpath: %w", err)
			}
		}
		call.session = s
		if call.claim, err = s.claim(ctx, args[0]); err != nil {
			return err
		}
		return call.run(ctx, cmd.InOrStdin())
	})
	return cmd
}

func (c *undoCall) run(ctx context.Context, stdin io.Reader) error {
	records, err := c.records(ctx, c.claim, "")
	if err != nil {
		return err
	}
	if hasRecord := len(records) > 1 || records.Of("").Conditions != nil; !hasRecord {
		return fmt.Errorf("%s has no VolumeOwnership, so no pass is known: the agent has not changed it, or the record was deleted.\n"+
			"To ask a node all the same, run `nodeagent undo %s/%s` in its agent's pod", c.claim, c.claim.Namespace, c.claim.Name)
	}
	var lacking []error
	isIncomplete := func(s record.Status) bool {
		return s.JournalsIncomplete && record.Overlap(s.SubPath, record.Name(c.subPath))
	}
	if slices.ContainsFunc(records, isIncomplete) {
		lacking = append(lacking, errors.New("the VolumeOwnership no longer lists the oldest passes, so they are not undone"))
	}
	steps, err := c.plan(ctx, listedJournals(records))
	if err != nil {
		return err
	}
	c.printf("%s", c.describePlan(steps))
	possible := slices.ContainsFunc(steps, func(step undoStep) bool { return step.obstacle == "" })
	if file, ok := stdin.(*os.File); ok && isTerminal(file) && possible && !c.yes && !c.dryRun {
		if err := c.confirm(ctx, stdin); err != nil {
			return err
		}
	}

	ctx, cancel := withTimeout(ctx, c.timeout)
	defer cancel()
	for _, step := range steps {
		// Skipping a pass is safe: what it has changed is left by the older ones' undo, as "changed since".
		if step.obstacle != "" {
			lacking = append(lacking, fmt.Errorf("the passes of node %s over %s are not undone, because %s", step.Node, scopeName(step.SubPath), step.obstacle))
			continue
		}
		shortfall, err := c.runStep(ctx, step)
		if err != nil {
			stopped := fmt.Errorf("node %s: %w\nThe older passes were not tried. The same command goes on from here", step.Node, err)
			return errors.Join(append(lacking, stopped)...)
		} else if shortfall != "" {
			lacking = append(lacking, fmt.Errorf("node %s: %s", step.Node, shortfall))
		}
	}
	if !possible || c.dryRun {
		return errors.Join(lacking...)
	}
	if err := errors.Join(append(lacking, c.checkNoNewPass(ctx, steps))...); err != nil {
		return err
	}
	c.printf("\nUndone. To have the claim fixed again, run `kubectl rwx-fsgroup rescan %s -n %s`.\n", c.claim.Name, c.claim.Namespace)
	return nil
}

// checkNoNewPass is needed because nothing holds the agents back until the first step, however long the question has stood.
func (c *undoCall) checkNoNewPass(ctx context.Context, steps []undoStep) error {
	records, err := c.records(ctx, c.claim, c.subPath)
	if err != nil {
		return err
	}
	for _, journal := range notUndone(listedJournals(records), record.Name(c.subPath)) {
		planned := func(step undoStep) bool { return step.Node == journal.Node && step.Began().Equal(journal.Began()) }
		if !slices.ContainsFunc(steps, planned) {
			return fmt.Errorf("a pass began after the plan was made (%s): run the command again", describeJournal(journal))
		}
	}
	return nil
}
