package explain

import (
	"fmt"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Answer says whether the access is allowed.
type Answer string

// The answers.
const (
	Allowed Answer = "Allowed"
	Denied  Answer = "Denied"
	// Absent is for reading what does not exist.
	Absent Answer = "Absent"
	// Unknown is for a path that the observer could not follow to its end, or a denial that depends on a user who is not known.
	Unknown Answer = "Unknown"
	// NotOwner is for a directory that a program must own.
	NotOwner Answer = "NotOwner"
	// OnlyAsRoot is for a path that denies the user whom an image drops to.
	OnlyAsRoot Answer = "OnlyAsRoot"
)

// Explanation is what both commands print.
type Explanation struct {
	Who      string `json:"-"`
	Identity string `json:"identity"`
	Path     string `json:"path"`
	Access   string `json:"access"`
	Answer   Answer `json:"answer"`
	// Steps lead to DeniedBy, or to the path's end.
	Steps    []Entry `json:"steps"`
	DeniedBy *Entry  `json:"deniedBy,omitempty"`
	Reason   string  `json:"reason"`
	// Agent is why the agent has left the entry, or has not seen it.
	Agent  string `json:"agent,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	// Command is the remedy for a shell.
	Command string `json:"command,omitempty"`
	// Remedies has all that were tried and work. Remedy and Command are the first.
	Remedies []policy.Remedy `json:"remedies,omitempty"`
	Notes    []string        `json:"notes,omitempty"`
}

// Entry is a directory or a file on the path.
type Entry struct {
	Path string `json:"path"`
	Mode string `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
}

func entryOf(step Step) Entry { return Entry{step.Path, step.Mode.String(), step.UID, step.GID} }

func entriesOf(steps []Step) []Entry {
	entries := make([]Entry, len(steps))
	for i, step := range steps {
		entries[i] = entryOf(step)
	}
	return entries
}

// endAt sets an answer that the last of some steps is the cause of.
func (e *Explanation) endAt(answer Answer, steps []Step) {
	e.Answer = answer
	e.Steps = entriesOf(steps)
	e.DeniedBy = new(entryOf(steps[len(steps)-1]))
}

func (e Entry) owners() string { return fmt.Sprintf("%d:%d", e.UID, e.GID) }

// String lays it out for a terminal.
func (e Explanation) String() string {
	const maxShown = 3
	var b strings.Builder
	line := func(label, value string) {
		if value != "" {
			b.WriteString(text.Printable(fmt.Sprintf("%-10s%s", label, value)) + "\n")
		}
	}
	headline := map[Answer]string{
		Allowed: "%s may %s %s.", Denied: "%s may not %s %s.", Absent: "%s cannot %s %s.", Unknown: "%s may or may not %s %s.",
		NotOwner: "%s does not %s %s.", OnlyAsRoot: "%s may %s %s only while it is root.",
	}[e.Answer]
	fmt.Fprintf(&b, headline+"\n\n", e.Who, e.Access, text.Quote(e.Path))
	line("Runs as:", e.Identity)
	width := 0
	for _, step := range e.Steps {
		width = max(width, len(step.owners()))
	}
	for i, step := range e.Steps {
		label, row := "", fmt.Sprintf("%s %-*s  %s", step.Mode, width, step.owners(), text.Quote(step.Path))
		if i == 0 {
			label = "Path:"
		}
		if e.DeniedBy != nil && i == len(e.Steps)-1 {
			row += "  <- denied here"
		}
		line(label, row)
	}
	line("Reason:", e.Reason)
	line("Agent:", e.Agent)
	line("Remedy:", e.Remedy)
	if e.Command != "" {
		b.WriteString("\n    " + text.Printable(e.Command) + "\n")
	}
	if len(e.Remedies) > 1 {
		b.WriteString("\nThese work too:\n")
		for _, remedy := range e.Remedies[1:min(len(e.Remedies), maxShown)] {
			b.WriteString("- " + text.Printable(remedy.String()) + "\n")
		}
	}
	if len(e.Notes) > 0 {
		b.WriteString("\n")
	}
	if len(e.Notes) > 0 && e.Answer == Allowed {
		b.WriteString("If it still fails:\n")
	}
	for _, note := range e.Notes {
		b.WriteString("- " + text.Printable(note) + "\n")
	}
	return b.String()
}
