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
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

type undoCall struct {
	*session
	nodes   *nodes
	claim   claim
	subPath string
	all     bool
	dryRun  bool
	yes     bool
	timeout time.Duration
}

func newUndoCommand(o *options) *cobra.Command {
	var call undoCall
	cmd := &cobra.Command{
		Use:   "undo {CLAIM | --all}",
		Short: "Take back what the agents changed in a claim, or in all",
		Long: `Give each entry back the owner, group and mode that it had before the agents
changed it. What someone has changed or replaced since is left, and counted.

This has an agent undo the claim's passes, newest first. Any node will do,
unless a journal is only on the node that wrote it. Where no pod mounts the
claim, it starts one for the time. It shows its plan, and on a terminal asks
before it begins. If a pass is left, it is named, and the exit status is 1.

It takes an admin's rights, such as to exec into the agent's pods.`,
		Example: `  kubectl rwx-fsgroup undo datasets -n team-a --dry-run
  kubectl rwx-fsgroup undo homes -n jupyter --subpath carol
  kubectl rwx-fsgroup undo --all`,
		Args: func(cmd *cobra.Command, args []string) error {
			if !call.all {
				return cobra.ExactArgs(1)(cmd, args)
			}
			if len(args) > 0 || cmd.Flags().Changed("subpath") || cmd.Flags().Changed("namespace") {
				return cli.Usagef("--all is for the whole cluster, and takes no CLAIM, --subpath or --namespace")
			}
			return nil
		},
		ValidArgsFunction: completeArgs(o.completeNames("persistentvolumeclaims")),
	}
	flags := cmd.Flags()
	flags.StringVar(&call.subPath, "subpath", "", "restore only this `directory`, relative to the volume's root")
	flags.BoolVar(&call.all, "all", false, "undo every claim in the cluster")
	flags.BoolVar(&call.dryRun, "dry-run", false, "list what would be restored, and change nothing in the volume")
	flags.BoolVarP(&call.yes, "yes", "y", false, "do not ask")
	cli.CompleteFlag(cmd, "subpath")
	addTimeoutFlag(cmd, &call.timeout, 6*time.Hour)
	o.addHelperFlags(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, args []string) (err error) {
		if flags.Changed("subpath") {
			call.subPath, err = control.CleanSubPath(call.subPath)
			if err != nil {
				return cli.Usagef("--subpath: %w", err)
			}
		}
		call.session, call.nodes = s, &nodes{session: s}
		if call.all {
			return call.runAll(ctx, cmd.InOrStdin())
		}
		call.claim, err = s.claim(ctx, args[0])
		if err != nil {
			return err
		}
		return call.run(ctx, cmd.InOrStdin())
	})
	return cmd
}

func (c *undoCall) run(ctx context.Context, stdin io.Reader) error {
	// This comes first: with a wrong --agent-namespace, there would seem to be no pass.
	if err := c.nodes.refresh(ctx); err != nil {
		return err
	}
	h, err := c.history(ctx, c.claim)
	if err != nil {
		return err
	}
	steps := h.left(c.subPath)
	hasRecord := len(h.records) > 1 || h.records.Of("").Conditions != nil
	mustEndUndo := !c.dryRun && h.undoIsIncomplete(c.subPath)
	switch {
	case !hasRecord && len(h.passes) == 0:
		return fmt.Errorf("%s has no VolumeOwnership, and no pass is known: the agent has not changed it, or the record was deleted.\n"+
			"To ask a node all the same, run `nodeagent undo %s/%s` in its agent's pod", c.claim, c.claim.Namespace, c.claim.Name)
	case len(steps) == 0 && !mustEndUndo:
		c.printf("Nothing to undo in %s: no pass is on record there that is not undone.\n", c.subject())
		return c.whatIsLeft(h, nil)
	case len(steps) == 0:
		c.printf("No pass is left in %s. An agent has yet to end the last undo.\n", c.subject())
		return c.undo(ctx, h)
	}
	plan, left, err := c.plan(ctx, h)
	if err != nil {
		return err
	}
	c.printf("%s", plan)
	switch {
	case len(left) == len(steps):
		return c.whatIsLeft(h, left)
	case c.dryRun:
		return errors.Join(c.preview(ctx, h, len(steps)-len(left)), c.whatIsLeft(h, left))
	}
	if err := c.confirm(ctx, stdin); err != nil {
		return err
	}
	return c.undo(ctx, h)
}

// confirm asks the user, unless --yes is given or stdin is not a terminal.
func (c *undoCall) confirm(ctx context.Context, stdin io.Reader) error {
	c.printf("Pods that rely on these passes lose their access.\n")
	if c.yes {
		return nil
	}
	if file, ok := stdin.(*os.File); !ok || !cli.IsTerminal(file) {
		return nil
	}
	if !c.progress.askYes(ctx, stdin, "Undo them?") {
		return errors.New("nothing was undone")
	}
	return nil
}

// undo visits nodes until no pass is left, or until every node that could undo one has been
// tried in vain. Whenever a visit changes what is left, all nodes may be tried again.
func (c *undoCall) undo(ctx context.Context, h volumeHistory) error {
	ctx, cancel := withTimeout(ctx, c.timeout)
	defer cancel()
	var last undoReport
	tried, hasTriedToEnd := tries{}, false
	for {
		visits, err := c.visits(ctx, h)
		if err != nil {
			return err
		}
		before := h.left(c.subPath)
		v, err := c.next(ctx, h.passes, visits, tried)
		if len(before) == 0 && h.undoIsIncomplete(c.subPath) && !hasTriedToEnd {
			// No pass is left, but the record still says UndoIncomplete. Any agent's undo clears that.
			hasTriedToEnd = true
			v, err = c.nodes.firstUsable(ctx, visits)
		}
		if err != nil {
			return err
		} else if v == nil {
			break
		}
		if last, err = c.visit(ctx, *v); err != nil {
			return fmt.Errorf("node %s: %w\nThe same command goes on from here", v.Node, err)
		}
		if h, err = c.history(ctx, c.claim); err != nil {
			return err
		}
		tried.add(v)
		if !slices.EqualFunc(before, h.left(c.subPath), isSameStep) {
			clear(tried)
		}
	}
	if err := c.whatIsLeft(h, h.left(c.subPath)); err != nil {
		return errors.Join(err, last.problems(false))
	}
	if last.isHeld() {
		c.printf("\nUndone. To have the claim fixed again, run `kubectl rwx-fsgroup rescan %s -n %s`.\n", c.claim.Name, c.claim.Namespace)
	} else {
		c.printf("\nUndone. No hold is set: the agent sets none under Audit or enabled: \"false\".\n" +
			"Once it is switched on for the claim, a pod with an fsGroup has it fixed again.\n")
	}
	return nil
}

func isSameStep(a, b history.Step) bool { return a.Name == b.Name && a.Obstacle == b.Obstacle }

// preview makes a dry run of the passes that can be undone now. Those behind a newer
// pass of another node cannot, and it says how many of the planned ones that leaves out.
func (c *undoCall) preview(ctx context.Context, h volumeHistory, planned int) error {
	ctx, cancel := withTimeout(ctx, c.timeout)
	defer cancel()
	visits, err := c.visits(ctx, h)
	if err != nil {
		return err
	}
	var problems error
	for tried := (tries{}); ; {
		v, err := c.next(ctx, h.passes, visits, tried)
		if v == nil {
			if unseen := planned - len(tried); unseen > 0 && err == nil {
				c.printf("\nThis dry run leaves out %d of the passes: what they restore depends on newer ones, which another node must undo first.\n", unseen)
			}
			return errors.Join(problems, err)
		}
		report, err := c.visit(ctx, *v)
		if err != nil {
			return fmt.Errorf("node %s: %w", v.Node, err)
		}
		for _, pass := range h.passes {
			if v.passes.Has(pass.Name) {
				tried[pass.Name] = []string{pass.Node} // One dry run of a pass is enough.
			}
		}
		problems = errors.Join(problems, report.problems(true))
	}
}

// whatIsLeft returns an error that names each pass that is not undone, and why. It is nil if there is none.
func (c *undoCall) whatIsLeft(h volumeHistory, left []history.Step) error {
	var errs []error
	for _, step := range left {
		if obstacle := c.nodes.obstacles[step.Node]; step.Obstacle == history.NeedsNode && obstacle != "" {
			errs = append(errs, fmt.Errorf("%s, but %s", step, obstacle))
		} else {
			errs = append(errs, errors.New(step.String()))
		}
	}
	if slices.ContainsFunc(left, func(step history.Step) bool { return step.Obstacle == history.NoObstacle }) && c.nodes.noneIsUsable() {
		errs = append(errs, errors.New("no node is ready and has a running agent of this release"))
	}
	if slices.ContainsFunc(left, isPermanent) {
		errs = append(errs, fmt.Errorf("to accept that the changes of a pass stay, run `kubectl -n %s delete volumeownershippass NAME`, and this command again", c.agentNamespace))
	}
	if len(left) == 0 && !c.dryRun && h.undoIsIncomplete(c.subPath) {
		errs = append(errs, errors.New("no pass is left, but no agent has ended the undo: the claim still shows UndoIncomplete"))
	}
	lacksOldest := func(s record.Status) bool {
		return s.JournalsIncomplete && record.Overlap(s.SubPath, record.Name(c.subPath))
	}
	if slices.ContainsFunc(h.records, lacksOldest) {
		c.progress.say("An earlier release did not list its oldest passes, so those may not be undone.")
	}
	return errors.Join(errs...)
}
