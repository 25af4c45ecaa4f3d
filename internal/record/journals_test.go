package record

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each step is a node's letter, and then a digit for a pass that begins at that second, with "!" if its
// journal is lost or "-" if it changes nothing; or nothing for an undo, or "/x" for one of that subPath.
func TestNodesUndoTheirPassesInTurn(t *testing.T) {
	for name, c := range map[string]struct{ steps, turns, left string }{
		"one node":             {"a1 a2 a", "a..", ""},
		"there and back":       {"a1 b2 a3 a b a", "a3.. b.. a..3!", ""},
		"in the wrong order":   {"a1 b2 a b a", "a.. b.. a..", ""},
		"one node twice":       {"a1 b2 a3 a a b a", "a3.. a..3! b.. a..3!", ""},
		"a node is gone":       {"a1 b2 a3 c4 a b a", "a3.. b.. a..3", "c4 a3 b2 a1"},
		"and once more":        {"a1 b2 a3 c4 a b a a b a", "a3.. b.. a..3 a3.. b.. a..3", "c4 a3 b2 a1"},
		"and comes back":       {"a1 b2 a3 c4 a c a b a", "a3.. c.. a3.. b.. a..3!", ""},
		"a journal is lost":    {"a1 b2 a3! a b a", "a3.. b.. a..3", "a3 b2 a1"},
		"a needless pass":      {"a1 b2 a3 a b a4- a", "a3.. b.. a..3!", ""},
		"a pass in mid-undo":   {"a1 b2 a3 a b a4 a a", "a3.. b.. a4.. a..3!", ""},
		"a subPath":            {"a1 b2 a3 a/x b/x a/x", "a3.. b.. a..3", "a3 b2 a1"},
		"a subPath, then all":  {"a1 b2 a3 a/x b/x a/x a b a", "a3.. b.. a..3 a3.. b.. a..3!", ""},
		"tried in one subPath": {"a1 b2 a3! a/x a", "a3.. a3..", "a3 b2 a1"},
		"none on record":       {"b1 a", "a..", "b1"},
	} {
		var s Status
		var turns, left []string
		for step := range strings.FieldsSeq(c.steps) {
			own, rest := Journal{Node: step[:1]}, step[1:]
			if rest == "" || rest[0] == '/' {
				subPath := strings.TrimPrefix(rest, "/")
				turn := s.Journals.NextTurn(own, subPath)
				turns = append(turns, describeTurn(turn))
				s = s.With(ReplaceJournals(s.Journals, s.Journals.Undone(turn.Entry, subPath)))
				continue
			}
			own.Since, own.Lost = new(metav1.NewMicroTime(time.Unix(int64(rest[0]-'0'), 0))), rest[1:] == "!"
			s = s.With(StartJournal(own, s.Journals))
			s.Journals = s.Journals.ended(own, rest[1:] != "-")
		}
		for _, journal := range s.Journals.NotUndone("") {
			left = append(left, fmt.Sprint(journal.Node, journal.Since.Unix()))
		}
		if turns, left := strings.Join(turns, " "), strings.Join(left, " "); turns != c.turns || left != c.left {
			t.Errorf("%s: the turns were %q, and %q is left; want %q and %q", name, turns, left, c.turns, c.left)
		}
	}
}

// describeTurn gives the node, From..Until, and "!" if the later passes are undone.
func describeTurn(turn Turn) string {
	second := func(at time.Time) string {
		if at.IsZero() {
			return ""
		}
		return fmt.Sprint(at.Unix())
	}
	described := turn.Entry.Node + second(turn.From) + ".." + second(turn.Until)
	if turn.LaterAreUndone {
		described += "!"
	}
	return described
}

func TestAPassThatEndsAfterAnotherHasBegunKeepsItsPlace(t *testing.T) {
	a, lost, b := Journal{Node: "a"}, Journal{Node: "a", Lost: true}, Journal{Node: "b"}
	end := End(Outcome{Journal: lost, Summary: Pass{Changed: 1}})
	if s := (Status{Journals: Journals{a, b}}).With(end); !reflect.DeepEqual(s.Journals, Journals{lost, b}) {
		t.Errorf("%+v", s.Journals)
	}
	if s := after(end); !reflect.DeepEqual(s.Journals, Journals{lost}) {
		t.Errorf("in a record that was deleted: %+v", s.Journals)
	}
}

func journalAt(node, subPath string, at int) Journal {
	return Journal{Node: node, SubPath: subPath, Since: new(Micro(second(at)))}
}

func nodesOf(journals Journals) (nodes string) {
	for _, journal := range journals {
		nodes += journal.Node
	}
	return nodes
}

func TestJournalsOfSeveralRecordsAreOrderedByTimeButNotWithinOne(t *testing.T) {
	records := Records{
		{Journals: Journals{{Node: "a"}, journalAt("c", "", 20), journalAt("d", "", 5)}}, // The clock of d is behind.
		{SubPath: "x", Journals: Journals{journalAt("b", "x", 10), journalAt("e", "x", 30)}},
	}
	if got := nodesOf(records.Journals()); got != "abcde" {
		t.Errorf("the order is %s", got)
	}
}

func TestAPassJoinsItsNodesEntryUnlessAnOverlappingPassCameBetween(t *testing.T) {
	for between, want := range map[string]int{"x/inside": 2, "": 2, "y": 1} {
		own := Status{SubPath: "x", Journals: Journals{journalAt("a", "x", 1)}}
		records := Records{own, {SubPath: between, Journals: Journals{journalAt("b", between, 2)}}}
		if got := own.With(StartJournal(journalAt("a", "x", 3), records.Journals())).Journals; len(got) != want {
			t.Errorf("after a pass over %q: %+v", between, got)
		}
	}
}

func TestAnUndoOfTheRootWaitsForALaterPassOverASubPath(t *testing.T) {
	a, b := journalAt("a", "", 1), journalAt("b", "x", 2)
	records := Records{{Journals: Journals{a}}, {SubPath: "x", Journals: Journals{b}}}
	for _, step := range []struct {
		undone Journal
		left   string
	}{{a, "ab"}, {b, "a"}, {a, ""}} {
		edit := ReplaceJournals(records.Journals(), records.Journals().Undone(step.undone, ""))
		records = each(records, func(s Status) Status { return s.With(edit) })
		if got := nodesOf(records.Journals()); got != step.left {
			t.Fatalf("after the undo on %s, %q is left, want %q", step.undone.Node, got, step.left)
		}
	}
}

func TestALateEndOfAnUndoKeepsWhatOtherPassesHaveWrittenSince(t *testing.T) {
	undone, other, later := journalAt("a", "x", 1), journalAt("b", "y", 2), journalAt("c", "y", 3)
	before := Journals{undone, other}
	edit := ReplaceJournals(before, before.Undone(undone, "x"))
	other.Lost = true
	if got := (Status{Journals: Journals{undone, other, later}}).With(edit).Journals; !reflect.DeepEqual(got, Journals{other, later}) {
		t.Errorf("%+v", got)
	}
}

func TestMaintainsRescansPushNoFirstPassOutOfTheJournals(t *testing.T) {
	s := Status{Journals: Journals{{Node: "first"}}}
	rescanOn := func(node, day int) {
		journal := journalAt(fmt.Sprint(node), "", day)
		journal.Upkeep = true
		s = s.With(StartJournal(journal, s.Journals)).bounded()
	}
	for day := range 100 {
		rescanOn(day%3, day)
	}
	if len(s.Journals) != 4 || s.JournalsIncomplete {
		t.Errorf("three nodes that take turns have made %+v", s.Journals)
	}
	for node := range 2 * maxJournals {
		rescanOn(node, 100+node)
	}
	if len(s.Journals) != maxJournals || s.Journals[0].Node != "first" || !s.JournalsIncomplete {
		t.Errorf("%+v", s)
	}
}
