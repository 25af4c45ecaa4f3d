package record

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

func TestTheSummaryAndReady(t *testing.T) {
	done, subPath := Status{}.passed(firstPass(), 1), Status{SubPath: "a"}
	caveat, stale := warn("a", "p", policy.UpToDate), MarkStale(Stale{"1", CauseStale})
	drifted := Warn("a", &Warning{Node: "a", Standing: Standing{State: policy.UpToDate, Reason: policy.Drifted, Cause: "a cause"}})
	for name, c := range map[string]struct {
		record Status
		want   string // Ready, its reason, the state, and the start of the message.
	}{
		"no pass":                 {Status{}, "True NothingOwed  nothing is pending"},
		"completed":               {done, "True UpToDate UpToDate a pass has completed"},
		"a first pass":            {subPath.interrupted(firstPass(), 1), `False WorkOwed Fixing subPath "a": waiting for a first pass. The agent can work only`},
		"a request":               {done.interrupted(rescan(CauseRequested, "`x`"), 5), `False WorkOwed Fixing waiting for the rescan "\x60x\x60"`},
		"a preview":               {done.With(BeginPreview("1")), "True UpToDate"},
		"a reset top":             {done.With(NoteTopReset("pod")), "True UpToDate"},
		"a periodic rescan":       {done.interrupted(rescan(CausePeriodic, ""), 5), "True UpToDate"},
		"missed repairs":          {done.With(MarkStale(Stale{"1", CauseMissedRepairs})), "False WorkOwed Fixing waiting for a rescan for files"},
		"a Warning over work":     {subPath.withAll(stale, warn("a", "p", policy.NeedsConsent)), `False NeedsConsent NeedsConsent subPath "a": a cause. A remedy.`},
		"the worst node":          {after(warn("a", "p", policy.Private), warn("b", "q", policy.Failed)), "False Failed Failed"},
		"a caveat":                {done.With(caveat), "False Warning UpToDate a cause"},
		"work over a caveat":      {done.withAll(caveat, stale), "False WorkOwed Fixing waiting for a rescan"},
		"drift":                   {done.With(drifted), "False Drifted Drifted a cause"},
		"an undo that runs":       {done.withAll(PutHolds(Hold{}), NoteUndo(IncompleteUndo{Node: "a"})), "False UndoIncomplete UndoIncomplete an undo has begun on node a"},
		"an undo that fell short": {done.withAll(caveat, NoteUndo(IncompleteUndo{Dir: DirOf("x"), Shortfall: "why"})), `False UndoIncomplete UndoIncomplete subPath "x": an undo has left some changes: why`},
		"a failed pod":            {done.With(WarnOfFailedPod(failure("a", "p", "1"))), "False NoAccess NoAccess pod p has failed: a cause"},
		"held":                    {done.With(PutHolds(Hold{})), "True Undone Disabled its changes were undone"},
		"an undone subPath":       {subPath.withAll(stale, ForgetPasses()), `True Undone Disabled subPath "a": its changes were undone`},
	} {
		s := c.record.summarized(claim, second(1))
		ready := s.Conditions[0]
		if got := fmt.Sprintf("%s %s %s %s", ready.Status, ready.Reason, s.State, ready.Message); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: %s", name, got)
		}
		if !same(s, s.summarized(claim, second(2))) {
			t.Errorf("%s: time alone changes the record", name)
		}
	}
}
