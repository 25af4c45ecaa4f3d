package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// historyReport is what history prints, in any format.
type historyReport struct {
	Claim string `json:"claim"`
	// Path is "." for the volume's root, and empty if none was given.
	Path string `json:"path,omitempty"`
	// Passes has the oldest first. With a Path, they are those that changed it, or may have.
	Passes  []passReport    `json:"passes"`
	Dropped []droppedReport `json:"dropped,omitempty"`
}

type passReport struct {
	Name    string       `json:"name"`
	Claim   string       `json:"claim"`
	SubPath string       `json:"subPath,omitempty"`
	Node    string       `json:"node"`
	Started metav1.Time  `json:"started,omitzero"`
	Ended   metav1.Time  `json:"ended,omitzero"`
	Cause   record.Cause `json:"cause,omitempty"`
	Pod     string       `json:"pod,omitempty"`
	Request string       `json:"request,omitempty"`
	Group   *uint32      `json:"group,omitempty"`
	history.Outcome
	// Journal is Lost too for one that was only on a node that is gone.
	Journal      history.Location `json:"journal"`
	Undone       bool             `json:"undone"`
	UndoneWithin []string         `json:"undoneWithin,omitempty"`
	Shortfall    string           `json:"shortfall,omitempty"`
	Undoable     bool             `json:"undoable"`
	// UndoNode is set if no other node can undo it.
	UndoNode string           `json:"undoNode,omitempty"`
	Changes  []control.Change `json:"changes,omitempty"`
	// Unread says why the journal, or a part of it, could not be read.
	Unread string `json:"unread,omitempty"`

	// undo is the fields about undo, in words.
	undo string
}

type droppedReport struct {
	SubPath string `json:"subPath,omitempty"`
	history.Dropped
}

func newHistoryCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history CLAIM [PATH]",
		Short: "Show when and why the agents changed a claim, or one file",
		Long: `List the passes that have changed a claim's volume, oldest first, and whether
each can still be undone. With PATH, which is relative to the volume's root,
show what each did to that entry. If a journal cannot be read, it is named, and
the exit status is 1.

It takes the right to list VolumeOwnershipPasses in the agent's namespace. A
journal that is only on its node takes the right to exec into the agent's pods.`,
		Example: `  kubectl rwx-fsgroup history datasets -n team-a
  kubectl rwx-fsgroup history homes carol/notes.txt -n jupyter -o json`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeArgs(o.completeNames("persistentvolumeclaims")),
	}
	output := addOutputFlag(cmd)
	o.addAgentNamespaceFlag(cmd)
	cmd.RunE = o.run(func(ctx context.Context, s *session, args []string) (err error) {
		var entry string
		if len(args) > 1 {
			if entry, err = cleanEntry(args[1]); err != nil {
				return cli.Usagef("PATH is relative to the volume's root: %w", err)
			}
		}
		c, err := s.claim(ctx, args[0])
		if err != nil {
			return err
		}
		h, err := s.history(ctx, c)
		if err != nil {
			return err
		}
		if len(h.passes) == 0 {
			s.progress.say("If the agent is not installed in the namespace %s, give --agent-namespace.", s.agentNamespace)
		}
		report := s.reportHistory(ctx, c, h, entry)
		if ctx.Err() != nil {
			return whyEnded(ctx)
		}
		if err := s.write(*output, report); err != nil {
			return err
		}
		if slices.ContainsFunc(report.Passes, func(pass passReport) bool { return pass.Unread != "" }) {
			return fmt.Errorf("not every journal could be read, so more may have been done to %s", text.Quote(entry))
		}
		return nil
	})
	return cmd
}

// cleanEntry is control.CleanSubPath, but also takes "." for the volume's root.
func cleanEntry(arg string) (string, error) {
	if arg != "" && path.Clean(arg) == "." {
		return ".", nil
	}
	return control.CleanSubPath(arg)
}

func (s *session) reportHistory(ctx context.Context, c claim, h volumeHistory, entry string) historyReport {
	report := historyReport{Claim: c.Namespace + "/" + c.Name, Path: entry, Passes: []passReport{}}
	isAsked := func(scope string) bool { return entry == "" || record.Within(entry, scope) }
	agents := &nodes{session: s}
	for _, pass := range h.passes {
		if !isAsked(pass.Path()) {
			continue
		}
		item := h.reportPass(pass)
		if entry != "" {
			changes, err := changesTo(ctx, agents, pass, entry)
			if err != nil {
				item.Unread = err.Error()
			} else if len(changes) == 0 {
				continue
			}
			item.Changes = changes
		}
		report.Passes = append(report.Passes, item)
	}
	dropped := h.passes.DroppedByScope()
	for _, scope := range slices.Sorted(maps.Keys(dropped)) {
		if isAsked(scope) {
			report.Dropped = append(report.Dropped, droppedReport{record.Name(scope), dropped[scope]})
		}
	}
	return report
}

func (h volumeHistory) reportPass(pass history.Pass) passReport {
	item := passReport{
		Name: pass.Name, Claim: pass.Claim.Namespace + "/" + pass.Claim.Name, SubPath: pass.SubPath, Node: pass.Node,
		Started: pass.Started, Ended: pass.Ended, Cause: pass.Cause, Pod: pass.Pod, Request: pass.Request, Group: pass.Group,
		Outcome: pass.Outcome, Journal: pass.Journal.Location, Shortfall: pass.Undo.Shortfall,
	}
	h.passes = history.Passes{pass} // By itself, so that no newer pass is its obstacle.
	left := h.left("")
	if len(left) == 0 {
		item.Undone, item.undo = true, "undone at "+timestamp(pass.Undo.At)+" on node "+pass.Undo.Node
		return item
	}
	step := left[0]
	item.Undoable, item.undo = !isPermanent(step), undoability(step)
	if step.Obstacle == history.NeedsNode {
		item.UndoNode = pass.Node
	}
	if step.Obstacle == history.NoJournal && item.Journal == history.OnNode {
		item.Journal = history.Lost
	}
	for _, dir := range pass.Undo.Within {
		item.UndoneWithin = append(item.UndoneWithin, dir.SubPath)
		item.undo += "; undone within " + text.Quote(dir.Path())
	}
	return item
}

func timestamp(t metav1.Time) string {
	if t.IsZero() {
		return "an unknown time"
	}
	return t.UTC().Format(time.DateTime + " MST")
}

func (r historyReport) String() string {
	var d description
	switch {
	case len(r.Passes) == 0 && r.Path == "":
		d.line("No pass over claim %s is on record.", r.Claim)
	case len(r.Passes) == 0:
		d.line("No pass that is on record has changed %s in claim %s.", text.Quote(r.Path), r.Claim)
	case r.Path == "":
		d.line("Passes over claim %s, oldest first:", r.Claim)
	default:
		d.line("Passes over %s in claim %s, oldest first:", text.Quote(r.Path), r.Claim)
	}
	for _, pass := range r.Passes {
		d.line("")
		d.line("%s  pass %s, %s, on node %s", timestamp(pass.Started), pass.Name, scopeName(pass.SubPath), pass.Node)
		d.field("  ", "Why", pass.why(r.Claim))
		if r.Path == "" {
			d.field("  ", "Entries", pass.counts())
		}
		for _, change := range pass.Changes {
			d.field("  ", "Change", fmt.Sprintf("%s -> %s%s", change.Before, change.After, change.ACLNote()))
		}
		d.field("  ", "Unread", pass.Unread)
		d.field("  ", "Undo", pass.undo)
	}
	for _, dropped := range r.Dropped {
		d.line("")
		d.line("Passes over %s that are no longer kept: %d, from %s to %s. They changed %d entries.",
			scopeName(dropped.SubPath), dropped.Passes, timestamp(dropped.First), timestamp(dropped.Last), dropped.Changed)
	}
	return d.String()
}

func (p passReport) why(askedClaim string) string {
	parts := []string{cmp.Or(string(p.Cause), "not recorded by an earlier release")}
	if p.Request != "" {
		parts = append(parts, "request "+text.Quote(p.Request))
	}
	if p.Pod != "" {
		parts = append(parts, "pod "+p.Pod)
	}
	if p.Group != nil {
		parts = append(parts, fmt.Sprint("group ", *p.Group))
	}
	if p.Claim != askedClaim {
		parts = append(parts, "through claim "+p.Claim)
	}
	return strings.Join(parts, ", ")
}

// counts is empty for a pass of an earlier release, which recorded none.
func (p passReport) counts() string {
	switch {
	case p.Ended.IsZero():
		return "not counted, since the pass has not ended"
	case p.Outcome == history.Outcome{}:
		return ""
	}
	counts := fmt.Sprintf("%d changed, %d already right, %d left, %d failed", p.Changed, p.AlreadyRight, p.Left, p.Failed)
	if p.Result != "" {
		counts += " (" + p.Result + ")"
	}
	return counts
}
