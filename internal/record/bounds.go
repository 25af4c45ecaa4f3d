package record

import (
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Every node that follows a record is sent all of it after each write, so all that grows in it is bounded.
const (
	maxWarnings   = 4
	maxHoldGroups = 32
	// MaxHolds is how many subPaths of one claim can have a hold of their own.
	MaxHolds = 1024
	maxUndos = 16

	maxSentence = 1024
	maxExample  = 512
)

// bounded cuts what nodes and tenants can make long. It changes nothing the second time.
func (s Status) bounded() Status {
	s.Warnings = mapped(s.Warnings, Warning.Cleaned)
	if len(s.Warnings) > maxWarnings { // Among equals the older stay, or nodes would push each other out for ever.
		slices.SortStableFunc(s.Warnings, func(a, b Warning) int { return b.Severity() - a.Severity() })
		s.Warnings = s.Warnings[:maxWarnings]
	}
	s.LastPass, s.Preview = s.LastPass.cleaned(), s.Preview.cleaned()
	// The newest hold is the one to go, since its undo is still there to say so.
	s.Holds = mapped(s.Holds[:min(len(s.Holds), MaxHolds)], func(hold Hold) Hold {
		if len(hold.Groups) > maxHoldGroups {
			hold.Groups = nil
		}
		return hold
	})
	s.IncompleteUndos = mapped(s.IncompleteUndos[max(0, len(s.IncompleteUndos)-maxUndos):], func(undo IncompleteUndo) IncompleteUndo {
		undo.Shortfall = clip(undo.Shortfall, maxSentence)
		return undo
	})
	return s
}

// Cleaned returns a Warning as the record will hold it.
func (w Warning) Cleaned() Warning {
	w.Standing = w.cleaned()
	return w
}

func (s Standing) cleaned() Standing {
	s.Cause, s.Remedy = clip(s.Cause, maxSentence), clip(s.Remedy, maxSentence)
	s.OtherRemedies = mapped(firstFew(s.OtherRemedies), func(remedy string) string { return clip(remedy, maxSentence) })
	return s
}

func (p *Pass) cleaned() *Pass {
	if p == nil {
		return nil
	}
	examples := func(all []string) []string {
		return mapped(firstFew(all), func(example string) string { return clip(example, maxExample) })
	}
	c := *p
	c.Message, c.Changes, c.Failures = clip(c.Message, maxSentence), examples(c.Changes), examples(c.Failures)
	c.LeftBy = mapped(c.LeftBy, func(l Left) Left { return Left{l.Cause, l.Count, examples(l.Examples)} })
	return &c
}

// clip makes a string printable, and at most limit bytes long.
func clip(s string, limit int) string {
	const ellipsis = "…"
	printable := text.Printable(s[:min(len(s), limit+1)])
	if len(printable) <= limit {
		return printable
	}
	return strings.ToValidUTF8(printable[:limit-len(ellipsis)], "") + ellipsis
}

// mapped returns a new list of the converted items, which is nil for an empty one.
func mapped[T any](list []T, convert func(T) T) (converted []T) {
	for _, item := range list {
		converted = append(converted, convert(item))
	}
	return converted
}
