package main

import (
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// undoSummary is what undo prints, in either format.
type undoSummary struct {
	DryRun  bool                  `json:"dryRun"`
	SubPath string                `json:"subPath,omitempty"`
	Seconds float64               `json:"seconds"`
	Scopes  []control.UndoneScope `json:"scopes"`

	// ofPath says that the one scope is the PATH of the command line.
	ofPath bool
}

// label quotes a path. The agent's names for scopes come quoted where need be.
func (s undoSummary) label(scope control.UndoneScope) string {
	if s.ofPath {
		return text.Quote(scope.Name)
	}
	return text.Printable(scope.Name)
}

// undoProblem says what is not undone in a scope. It is empty if all is.
func undoProblem(s control.UndoneScope) string {
	switch {
	case s.Error != "":
		return s.Error
	case s.Failed > 0:
		return plural(s.Failed, "entry", "entries") + " could not be restored; the same command tries again"
	case s.Incomplete != "":
		return "not every change is on record, since " + s.Incomplete
	case journal.NotWhole(s.UndoResult.UndoResult) > 0:
		return plural(journal.NotWhole(s.UndoResult.UndoResult), "entry", "entries") + " could be restored only in part"
	}
	return ""
}

func undoVerb(dryRun bool) string {
	if dryRun {
		return "to restore"
	}
	return "restored"
}

func (s undoSummary) hasNoProblem() bool {
	return !slices.ContainsFunc(s.Scopes, func(scope control.UndoneScope) bool { return undoProblem(scope) != "" })
}

func (s undoSummary) String() string {
	var t summaryTable
	for _, scope := range s.Scopes {
		s.describe(&t, scope)
	}
	return t.String()
}

func (s undoSummary) describe(t *summaryTable, scope control.UndoneScope) {
	headline, label := "Undid the changes to", s.label(scope)
	if s.SubPath != "" {
		label += ", within " + text.Quote(s.SubPath)
	}
	switch {
	case scope.Restored+scope.AlreadyRestored+scope.Left+scope.Failed == 0:
		if s.hasNoProblem() {
			fmt.Fprintf(t, "Nothing to undo in %s: no change is on record that is not undone\n", label)
		}
		return
	case s.DryRun:
		headline = "Dry run of undoing the changes to"
	case !s.hasNoProblem():
		headline = "Undid some of the changes to"
	}
	fmt.Fprintf(t, "%s %s (%s)\n", headline, label, brief(s.Seconds))
	t.row(undoVerb(s.DryRun), scope.Restored)
	t.row("already restored", scope.AlreadyRestored)
	addLeft(t, scope.Left, scope.LeftBy, scope.Examples)
	t.failures(scope.Failed, scope.Failures)
	if scope.LeftBy[perms.UndoPrivileges] > 0 {
		t.WriteString("Set-ID bits and capabilities are withheld if someone removed them, or the contents changed, or a writer cannot be ruled out. Check the file, then use chmod or setcap.\n")
	}
	if scope.LeftBy[perms.UndoCapabilities] > 0 {
		t.WriteString("Restoring a file's capabilities takes CAP_SETFCAP. Use setcap.\n")
	}
	if scope.Unended > 0 {
		fmt.Fprintf(t, "The journal has no end for %s: it was killed, or the file is cut off. All that is on record was gone through.\n", plural(int64(scope.Unended), "pass", "passes"))
	}
	if scope.Note != "" {
		t.WriteString(scope.Note + "\n")
	}
	if scope.Held && !s.DryRun {
		t.WriteString("The agents leave it alone until a rescan is requested.\n")
	}
	if scope.OtherPasses > 0 {
		fmt.Fprintf(t, "Passed over %s of which no entry is here.\n", plural(int64(scope.OtherPasses), "pass", "passes"))
	}
}
