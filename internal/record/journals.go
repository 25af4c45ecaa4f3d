package record

import (
	"reflect"
	"slices"
	"time"
)

// Journals lists passes in the order in which they began, so that they can be undone in reverse.
type Journals []Journal

// Journals returns those of all records in one order. Each record's own order stands, whatever the nodes' clocks say.
func (r Records) Journals() Journals {
	type placed struct {
		Journal
		at time.Time
	}
	var all []placed
	for _, status := range r {
		var at time.Time
		for _, journal := range status.Journals {
			if journal.began().After(at) {
				at = journal.began()
			}
			all = append(all, placed{journal, at})
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return a.at.Compare(b.at) })
	var journals Journals
	for _, p := range all {
		journals = append(journals, p.Journal)
	}
	return journals
}

// StartJournal notes that a node's pass is about to change a scope. It joins the node's last entry if
// no other pass over those files has come between. Nodes take turns at maintain's rescans
// for ever, so theirs are listed once each, in no order among themselves.
func StartJournal(journal Journal, overlapping Journals) Edit {
	joins := overlapping.continuedBy(journal)
	return Edit{"journal", func(s *Status) {
		at := lastIndex(s.Journals, func(j Journal) bool { return j.Is(journal) || joins != nil && j.Is(*joins) })
		s.Journals = slices.Clone(s.Journals)
		if at < 0 {
			s.Journals = append(s.Journals, journal)
			return
		}
		joined := &s.Journals[at]
		joined.Upkeep, joined.Undone, joined.Tried = joined.Upkeep && journal.Upkeep, nil, nil
	}}
}

func (l Journals) continuedBy(next Journal) *Journal {
	for _, last := range slices.Backward(l) {
		sameNode, bothUpkeep := last.SameScopeAndNode(next), last.Upkeep && next.Upkeep
		switch {
		case sameNode && last.Until == nil:
			return &last
		case sameNode, Overlap(last.SubPath, next.SubPath) && !bothUpkeep:
			return nil
		}
	}
	return nil
}

// ended takes back the entry of a pass that has changed nothing, unless that is an earlier
// pass's too. For any other pass it makes sure of an entry, in case the record was deleted meanwhile.
func (l Journals) ended(journal Journal, changed bool) Journals {
	if !changed {
		return without(l, journal.Is)
	}
	l = slices.Clone(l)
	at := lastIndex(l, journal.SameScopeAndNode)
	if at < 0 {
		return append(l, journal)
	}
	l[at].Lost = l[at].Lost || journal.Lost
	return l
}

// Undone strikes off an entry, as far as it lies in a subPath. It only counts as tried if it is
// Lost, or if a later one is still listed: that must be undone first, and then this one again.
func (l Journals) Undone(passes Journal, subPath string) Journals {
	at := lastIndex(l, passes.Is)
	if at < 0 || !l[at].changed(subPath) {
		return l
	}
	overlaps := func(j Journal) bool { return j.changed(subPath) && Overlap(j.SubPath, passes.SubPath) }
	l = slices.Clone(l)
	for older, journal := range l[:at] {
		if overlaps(journal) { // It may have more to restore now.
			l[older].Tried = nil
		}
	}
	switch journal := &l[at]; {
	case journal.Lost, passes.Lost, slices.ContainsFunc(l[at+1:], overlaps):
		journal.Tried = &subPath
	case Within(journal.SubPath, subPath):
		if older := lastIndex(l[:at], passes.SameScopeAndNode); older >= 0 && l[older].Until == nil {
			l[older].Until = journal.Since
		}
		return slices.Delete(l, at, at+1)
	default:
		journal.Undone = few(append([]string{subPath}, journal.Undone...))
	}
	return l
}

// ReplaceJournals brings a record's entries from how they were among before to how they are among after.
// One that is the same in both stays as the record has it, since another pass may have ended meanwhile.
func ReplaceJournals(before, after Journals) Edit {
	return Edit{"journals", func(s *Status) {
		var replaced Journals
		for _, journal := range s.Journals {
			switch was, is := lastIndex(before, journal.Is), lastIndex(after, journal.Is); {
			case was < 0, is >= 0 && reflect.DeepEqual(before[was], after[is]):
				replaced = append(replaced, journal)
			case is >= 0:
				replaced = append(replaced, after[is])
			}
		}
		s.Journals = replaced
	}}
}

// Turn is the passes that one undo on a node takes back: those of one entry. The node's
// earlier ones must wait for the other nodes' in between, and its later ones must not be
// undone again after those, since a volume that went to another group and back would match.
type Turn struct {
	Entry Journal
	// From and Until bound the times of the passes, where they are set.
	From, Until time.Time
	// LaterAreUndone says that the passes after Until are struck off.
	LaterAreUndone bool
}

// NextTurn picks a node's newest entry for a scope that has not been tried in a subPath, or else its newest.
// If it has none, the turn is all that the node holds.
func (l Journals) NextTurn(own Journal, subPath string) Turn {
	listed := without(l, func(j Journal) bool { return !j.SameScopeAndNode(own) })
	i := lastIndex(listed, func(j Journal) bool { return j.changed(subPath) && (j.Tried == nil || !Within(subPath, *j.Tried)) })
	if i < 0 {
		i = lastIndex(listed, func(j Journal) bool { return j.changed(subPath) })
	}
	if i < 0 {
		return Turn{Entry: own}
	}
	turn := Turn{Entry: listed[i]}
	if i > 0 { // The oldest also stands for passes from before the record.
		turn.From = listed[i].began()
	}
	if until := listed[i].Until; until != nil {
		turn.Until, turn.LaterAreUndone = until.Time, i == len(listed)-1
	} else if i+1 < len(listed) {
		turn.Until = listed[i+1].began()
	}
	return turn
}

// NotUndone returns the journals that an undo of a subPath has yet to go through, in that order.
func (l Journals) NotUndone(subPath string) Journals {
	journals := without(l, func(j Journal) bool { return !j.changed(subPath) })
	slices.Reverse(journals)
	return journals
}

// Newest returns the place of a node's last pass over a scope, or -1.
func (l Journals) Newest(node, subPath string) int {
	return lastIndex(l, Journal{Node: node, SubPath: subPath}.SameScopeAndNode)
}

// SameScopeAndNode reports whether one agent keeps both journals together.
func (j Journal) SameScopeAndNode(other Journal) bool {
	return j.Node == other.Node && j.SubPath == other.SubPath
}

// Is reports whether both stand for the same entry.
func (j Journal) Is(other Journal) bool {
	return j.SameScopeAndNode(other) && j.Since.Equal(other.Since)
}

// changed reports whether the passes may have left a change in a subPath.
func (j Journal) changed(subPath string) bool {
	return Overlap(j.SubPath, subPath) && !slices.ContainsFunc(j.Undone, func(undone string) bool { return Within(subPath, undone) })
}

func (j Journal) began() time.Time {
	if j.Since == nil {
		return time.Time{}
	}
	return j.Since.Time
}

func lastIndex(journals Journals, match func(Journal) bool) int {
	for i, journal := range slices.Backward(journals) {
		if match(journal) {
			return i
		}
	}
	return -1
}
