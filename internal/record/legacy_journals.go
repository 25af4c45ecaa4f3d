package record

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LegacyJournal is how an agent that made no VolumeOwnershipPass listed its passes over a scope. An undo turns it into one.
type LegacyJournal struct {
	// Node holds the journal.
	Node string `json:"node"`
	// SubPath is empty for the whole volume.
	SubPath string `json:"subPath,omitempty"`
	// Since is when the first of the passes began.
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Until, if set, is when the node's next passes began, which are undone and no longer listed.
	Until *metav1.MicroTime `json:"until,omitempty"`
	// Upkeep says that they are only rescans that maintain made.
	Upkeep bool `json:"upkeep,omitempty"`
	// Lost says that the node could not record all that they changed.
	Lost bool `json:"lost,omitempty"`
	// Undone names a few directories in which they have been undone.
	Undone []string `json:"undone,omitempty"`
	// Tried names a directory in which an undo has gone through them out of turn.
	Tried *string `json:"tried,omitempty"`
}

// Began returns Since, or the zero time.
func (j LegacyJournal) Began() time.Time {
	if j.Since == nil {
		return time.Time{}
	}
	return j.Since.Time
}

// DropLegacyJournals removes the entries that an undo has turned into VolumeOwnershipPasses.
func DropLegacyJournals(moved []LegacyJournal) Edit {
	wasMoved := func(j LegacyJournal) bool {
		return slices.ContainsFunc(moved, func(m LegacyJournal) bool {
			return m.Node == j.Node && m.SubPath == j.SubPath && m.Since.Equal(j.Since)
		})
	}
	return Edit{"journals", func(s *Status) { s.Journals = without(s.Journals, wasMoved) }}
}
