package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// undoCall is one command line of undo.
type undoCall struct {
	journal  string
	stateDir string
	dryRun   bool

	view *progressView
	out  *printer
}

func newUndoCommand() *cobra.Command {
	var call undoCall
	cmd := &cobra.Command{
		Use:   "undo {NAMESPACE/CLAIM | PATH --journal FILE}",
		Short: "Take back what the agent or fix changed",
		Long: `Give each entry back the group and mode that it had, and remove the default
ACLs that were added. What someone has changed, replaced, renamed or deleted
since is left and counted.

NAMESPACE/CLAIM asks the agent on this node, which must have made the changes
and have the volume mounted. Switch the agent off for the claim first, or it
would only fix the volume again:

  kubectl -n NAMESPACE annotate pvc CLAIM rwx-fsgroup/enabled=false

PATH --journal FILE takes back "nodeagent fix PATH --journal FILE".

Ctrl-C stops it cleanly, and the same command then finishes the work.`,
		Example: `  nodeagent undo team-a/datasets --dry-run
  nodeagent undo team-a/datasets
  nodeagent undo /mnt/share --journal /root/share.journal`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeDirectories,
	}
	flags := cmd.Flags()
	flags.StringVar(&call.journal, "journal", "", "the `FILE` that fix wrote")
	flags.BoolVar(&call.dryRun, "dry-run", false, "show what would be restored, and change nothing")
	format := addOutputFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		call.view = newProgressView(cmd.ErrOrStderr())
		call.out = newPrinter(cmd.OutOrStdout(), *format, call.view, "removed")
		switch {
		case !flags.Changed("journal"):
			return usagef("give --journal FILE")
		case call.journal == "" || args[0] == "":
			return usagef("PATH and FILE must not be empty")
		}
		return call.undoPath(cmd.Context(), args[0])
	}
	return cmd
}

func (c *undoCall) verb() string {
	if c.dryRun {
		return "to restore"
	}
	return "restored"
}

// list is for a dry run. An error in writing comes up again with the summary.
func (c *undoCall) list(change perms.Change) { _ = c.out.list(change) }

func (c *undoCall) undoPath(ctx context.Context, path string) error {
	began := time.Now()
	options := journal.UndoOptions{DryRun: c.dryRun, Progress: new(perms.Progress)}
	if c.dryRun {
		options.OnRestore = c.list
	}
	stop := c.view.follow(c.verb(), func() reading { return readProgress(options.Progress) })
	result, err := await(ctx, func() (journal.UndoResult, error) {
		tree, err := perms.Open(ctx, path)
		if err != nil {
			return journal.UndoResult{}, err
		}
		defer func() { _ = tree.Close() }()
		return journal.UndoFile(ctx, c.journal, tree, options)
	})
	stop()
	if errors.Is(err, errNoAnswer) {
		result = resultSoFar(options.Progress.Counts())
	}
	scope := undoScope{Name: path, UndoResult: result}
	if err != nil && ctx.Err() != nil {
		scope.Error = interruption(err)
	} else if err != nil {
		scope.Error = err.Error()
	}
	return c.conclude([]undoScope{scope}, time.Since(began))
}

func resultSoFar(c perms.Counts) journal.UndoResult {
	return journal.UndoResult{UndoResult: perms.UndoResult{Restored: c.Changed, AlreadyRestored: c.AlreadyRight, Left: c.Left, Failed: c.Failed}}
}

// conclude prints the summary, and returns what is still not undone.
func (c *undoCall) conclude(scopes []undoScope, took time.Duration) error {
	if err := printSummary(c.out, undoSummary{DryRun: c.dryRun, Seconds: took.Seconds(), Scopes: scopes, verb: c.verb(), took: took}); err != nil {
		return err
	}
	var errs []error
	for _, scope := range scopes {
		if problem := scope.problem(); problem != "" {
			errs = append(errs, fmt.Errorf("%s: %s", text.Quote(scope.Name), problem))
		}
	}
	return errors.Join(errs...)
}

// undoSummary is what undo prints, in either format.
type undoSummary struct {
	DryRun  bool        `json:"dryRun"`
	Seconds float64     `json:"seconds"`
	Scopes  []undoScope `json:"scopes"`

	verb string
	took time.Duration
}

type undoScope struct {
	Name string `json:"name"`
	journal.UndoResult
	Error string `json:"error,omitempty"`
}

func (s undoScope) problem() string {
	switch {
	case s.Error != "":
		return s.Error
	case s.Failed > 0:
		return plural(s.Failed, "entry", "entries") + " could not be restored; the same command tries again"
	case s.Incomplete != "":
		return "not every change is on record, since " + s.Incomplete
	}
	return ""
}

func (s undoSummary) String() string {
	var t tally
	for _, scope := range s.Scopes {
		s.describe(&t, scope)
	}
	return t.String()
}

func (s undoSummary) describe(t *tally, scope undoScope) {
	headline := "Undid the changes to"
	switch idle := scope.Restored+scope.AlreadyRestored+scope.Left+scope.Failed == 0; {
	case idle && scope.problem() != "":
		return
	case idle:
		fmt.Fprintf(t, "Nothing to undo in %s: the journal records no change\n", text.Quote(scope.Name))
		return
	case s.DryRun:
		headline = "Dry run of undoing the changes to"
	case scope.problem() != "":
		headline = "Undid some of the changes to"
	}
	fmt.Fprintf(t, "%s %s (%s)\n", headline, text.Quote(scope.Name), brief(s.took))
	t.row(s.verb, scope.Restored)
	t.row("already restored", scope.AlreadyRestored)
	t.row("left", scope.Left)
	for _, cause := range slices.Sorted(maps.Keys(scope.LeftBy)) {
		t.cause(text.Printable(string(cause)), scope.LeftBy[cause], scope.Examples[cause])
	}
	t.failures(scope.Failed, scope.Failures)
	if scope.LeftBy[perms.UndoPrivileges] > 0 {
		t.WriteString("A file whose contents may have changed gets no set-ID bit or capability back. Check it, then use chmod or setcap.\n")
	}
	if scope.LeftBy[perms.UndoCapabilities] > 0 {
		t.WriteString("Restoring a file's capabilities takes CAP_SETFCAP. Use setcap, or run undo with that capability.\n")
	}
	if scope.Unended > 0 {
		fmt.Fprintf(t, "The journal has no end for %s: it was killed, or the file is cut off. All that is on record was gone through.\n", plural(int64(scope.Unended), "pass", "passes"))
	}
	if scope.OtherPasses > 0 {
		fmt.Fprintf(t, "Passed over %s of which no entry is here.\n", plural(int64(scope.OtherPasses), "pass", "passes"))
	}
}
