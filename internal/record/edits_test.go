package record

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// editsAt returns every kind of edit, as a node would make it for a record at that second.
func editsAt(s Status, node string, at int) []Edit {
	token, hold := NewToken(node, second(at)), Hold{SubPath: node, At: new(metav1.NewTime(second(at % 2)))}
	undo := IncompleteUndo{Dir: DirOf(node), Node: node}
	edits := []Edit{
		warn(node, "p", policy.Failed), warn(node, "q", policy.Private), Warn(node, nil),
		MarkStale(Stale{token, CauseStale}), MarkStale(Stale{token, CauseMissedRepairs}), MarkPending(token, s.CompletedAt()),
		NoteTopReset(node), EndTopReset(node), NoteTopClosed(), NoteRepairs(),
		BeginPreview(node), EndPreview(Pass{Request: node}, Micro(second(at))), SkipPreview(Pass{Request: node}),
		PutHolds(hold), Release(hold), ForgetPasses(), TakeFrom(group+1, at%2 == 0),
		NoteUndo(undo), DropUndos(func(subPath string) bool { return subPath == node }), NoteEmptyTop(node, second(at), closedTop(7)),
	}
	for _, plan := range []Plan{firstPass(), rescan(CauseRequested, node)} {
		progress := plan.Progress(s, node, second(at))
		edits = append(edits, Begin(plan, progress), EndEmpty(completion("", progress)))
	}
	if s.InProgress != nil {
		part := interruption("", *s.InProgress)
		edits = append(edits, Advance(part.Progress), End(part), End(completion("", *s.InProgress)))
	}
	return edits
}

// An edit is applied again when a reply is lost, and perhaps to a record that has changed since it was made.
func TestEditsArePureAndMayBeAppliedTwice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		var s, earlier Status
		for step := range 30 {
			node := fmt.Sprint(random.IntN(3))
			edits := append(editsAt(s, node, 10*step+10), editsAt(earlier, node, 10*step+5)...)
			edit, before := edits[random.IntN(len(edits))], encode(s)
			once := s.With(edit).bounded()
			if !bytes.Equal(encode(s), before) {
				t.Fatalf("%q has changed its input from %s to %s", edit.topic, before, encode(s))
			}
			reread, err := Read(encode(once))
			must(t, err)
			if twice := reread.With(edit).bounded(); !same(once, twice) {
				t.Fatalf("%q makes %s\nand then %s", edit.topic, encode(once), encode(twice))
			}
			s, earlier = reread, s
		}
	}
}

func TestAnEditThatComesLateDoesNotTakeBackANewerOne(t *testing.T) {
	done := Status{}.passed(firstPass(), 10)
	older, newer := Hold{At: new(metav1.NewTime(second(1)))}, Hold{At: new(metav1.NewTime(second(2)))}
	plan := rescan(CauseRequested, "1")
	lostLease := plan.Progress(done, "b", second(20))
	overtaken, undone := done.interrupted(firstPass(), 30), done.With(ForgetPasses())
	for name, c := range map[string]struct {
		record Status
		late   Edit
	}{
		"the release of an earlier hold":      {after(PutHolds(newer)), Release(older)},
		"the end of another pod's reset":      {done.With(NoteTopReset("new")), EndTopReset("old")},
		"a reset after an undo":               {undone, NoteTopReset("pod")},
		"pending after the pass":              {done.passed(plan, 20), MarkPending("token", done.CompletedAt())},
		"pending over a token":                {done.With(MarkStale(Stale{"1", CauseStale})), MarkPending("2", done.CompletedAt())},
		"a refusal of a preview that runs":    {after(BeginPreview("1")), SkipPreview(Pass{Request: "1"})},
		"a refusal of an answered preview":    {after(EndPreview(Pass{Request: "1", Changed: 1}, Micro(second(1)))), SkipPreview(Pass{Request: "1"})},
		"a checkpoint after another's start":  {overtaken, Advance(lostLease)},
		"a checkpoint after another's end":    {done.passed(plan, 30), Advance(lostLease)},
		"a checkpoint after an undo":          {undone, Advance(lostLease)},
		"an end after another's start":        {overtaken, End(completion("", lostLease))},
		"an end after an undo":                {undone, End(completion("", lostLease))},
		"an empty pass after another's start": {overtaken, EndEmpty(completion("", lostLease))},
	} {
		got := c.record.With(c.late)
		if !same(got, c.record) {
			t.Errorf("%s: %s became %s", name, encode(c.record), encode(got))
		}
	}
}

func TestARescanThatSomeoneWaitsForStaysThatWhenMaintainAsksToo(t *testing.T) {
	s := after(MarkStale(Stale{"1", CauseStale}), MarkStale(Stale{"2", CauseMissedRepairs}))
	if s.Stale != (Stale{"2", CauseStale}) {
		t.Errorf("%+v", s.Stale)
	}
	if s = s.passed(firstPass(), 1).With(MarkStale(Stale{"3", CauseMissedRepairs})); s.Stale.Cause != CauseMissedRepairs {
		t.Errorf("after the pass: %+v", s.Stale)
	}
}

func TestTheWorstWarningsAndTheOldestHoldsAreKept(t *testing.T) {
	var s Status
	for i := range MaxHolds + 1 {
		s = s.withAll(PutHolds(Hold{SubPath: fmt.Sprint(i)}), warn(fmt.Sprint(i), "p", policy.Private)).bounded()
	}
	s = s.With(warn("worst", "p", policy.Stalled)).bounded()
	if len(s.Holds) != MaxHolds || s.Holds[0].SubPath != "0" {
		t.Errorf("%d holds, from %+v", len(s.Holds), s.Holds[0])
	}
	if len(s.Warnings) != maxWarnings || s.WarningOf("worst") == nil || s.WarningOf("0") == nil {
		t.Errorf("%+v", s.Warnings)
	}
}

func TestWhatTenantsCanSpellIsCutAndPrintable(t *testing.T) {
	long := strings.Repeat("\x1b[2Jé", 5000)
	pass := Pass{Message: long, Changes: []string{long}, Failures: []string{long}, LeftBy: []Left{{Examples: []string{long}}}}
	s := after(Warn("a", &Warning{Standing: Standing{Cause: long, Remedy: long}}), EndPreview(pass, metav1.MicroTime{})).bounded()
	if got := encode(s); len(got) > 8<<10 || bytes.Contains(got, []byte(`\u001b`)) || !same(s, s.bounded()) {
		t.Errorf("%d bytes: %.500s", len(got), got)
	}
}
