package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
)

// historyCall is one command line of history.
type historyCall struct {
	stateDir string
	// These pick the journals of an older agent, which are not named after a pass.
	legacyScopes            []string
	legacyFrom, legacyUntil time.Time
}

// historySummary follows the changes in JSON, and adds nothing to the text.
type historySummary control.JournalSummary

func (historySummary) String() string { return "" }

// newHistoryCommand is what the plugin runs for a journal that is only on this node.
func newHistoryCommand() *cobra.Command {
	var call historyCall
	cmd := &cobra.Command{
		Use:   "history PASS PATH",
		Short: "Show what one of this node's passes did to an entry",
		Long: `Read the journal of a VolumeOwnershipPass from the state directory. PATH is
relative to the top of the pass's scope, which is ".". No agent needs to run.`,
		Hidden: true,
		Args:   cobra.ExactArgs(2),
	}
	flags, layouts := cmd.Flags(), []string{time.RFC3339Nano}
	flags.StringVar(&call.stateDir, "state-dir", control.DefaultStateDir, "the agent's state `directory`")
	flags.StringSliceVar(&call.legacyScopes, "legacy-scopes", nil, "read an earlier release's journals with these `IDs`")
	flags.TimeVar(&call.legacyFrom, "legacy-from", time.Time{}, layouts, "leave out those written before this `time`")
	flags.TimeVar(&call.legacyUntil, "legacy-until", time.Time{}, layouts, "leave out those written since this `time`")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		out := newPrinter(cmd.OutOrStdout(), *format, cli.NewProgressLine(cmd.ErrOrStderr()), control.NewChange)
		size, err := call.list(cmd.Context(), args[0], filepath.Clean(args[1]), out)
		summary := historySummary{Size: size}
		if err != nil {
			summary.Error = err.Error()
		}
		return errors.Join(err, out.end(summary))
	}
	return cmd
}

func (c *historyCall) list(ctx context.Context, pass, entry string, out *printer) (size int64, err error) {
	dir := filepath.Join(c.stateDir, "journals")
	if len(c.legacyScopes) == 0 {
		path, size, err := journal.Locate(dir, pass)
		if err != nil {
			return 0, err
		}
		return size, listChanges(ctx, []string{path}, entry, out)
	}
	files, err := journal.FindLegacy(dir, c.legacyScopes, c.legacyFrom, c.legacyUntil)
	if err == nil {
		err = listChanges(ctx, files.Paths, entry, out)
	}
	switch {
	case err != nil:
	case files.Gap != "":
		err = fmt.Errorf("not every change is on record, since %s", files.Gap)
	case len(files.Paths) == 0:
		err = journal.ErrNoJournal
	}
	return 0, err
}

func listChanges(ctx context.Context, files []string, entry string, out *printer) error {
	j, err := journal.Open(ctx, files...)
	if err != nil {
		return err
	}
	defer j.Close()
	for change, err := range j.Changes() {
		if err == nil && change.Path == entry {
			err = out.list(change)
		}
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}
