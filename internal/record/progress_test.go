package record

import (
	"testing"
	"time"
)

func TestWhichPassResumesAnInterruptedOne(t *testing.T) {
	first := Status{}.interrupted(firstPass(), 10)
	again := Status{}.passed(firstPass(), 1).interrupted(rescan(CauseRequested, "1"), 10)
	for name, c := range map[string]struct {
		record  Status
		plan    Plan
		resumes bool
	}{
		"a first pass":                      {first, firstPass(), true},
		"a first pass that marked its top":  {first, rescan(CauseFirstPass, ""), true},
		"a first pass, with a new request":  {first, rescan(CauseRequested, "2"), true},
		"another group":                     {first, Plan{Group: group + 1}, false},
		"another owner":                     {first, Plan{Group: group, Values: Values{Owner: "7"}}, false},
		"another group has come between":    {first.With(TakeFrom(group+1, false)), firstPass(), false},
		"the same group has come between":   {first.With(TakeFrom(group, true)), firstPass(), true},
		"an undo has come between":          {first.With(ForgetPasses()), firstPass(), false},
		"a rescan":                          {again, rescan(CauseRequested, "1"), true},
		"a rescan, with a new request":      {again, rescan(CauseRequested, "2"), false},
		"a rescan, under an unfinished top": {again, firstPass(), false},
	} {
		got := c.plan.Progress(c.record, "b", second(20))
		if resumes := got.Checkpoint != ""; resumes != c.resumes || got.Node != "b" || got.Group != c.plan.Group {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAResumedPassAnswersOnlyWhatWasAskedBeforeItFirstBegan(t *testing.T) {
	plan := Plan{Group: group, Cause: CauseFirstPass, Rescan: "1"}
	s := after(MarkStale(Stale{"before", CauseStale})).interrupted(plan, 10).With(MarkStale(Stale{"since", CauseStale}))
	plan.Rescan = "2"
	if s = s.passed(plan, 20); s.ObservedRescan != "1" || !s.IsStale() || s.InProgress != nil || !s.CompletedFor(group) {
		t.Errorf("%s", encode(s))
	}
	if s = s.passed(rescan(CauseRequested, "2"), 30); s.ObservedRescan != "2" || s.IsPending() {
		t.Errorf("after the next pass: %s", encode(s))
	}
}

func TestOnlyAFirstPassTakesBackTheCompletedOne(t *testing.T) {
	done := Status{}.passed(firstPass(), 1)
	if s := done.interrupted(firstPass(), 10); s.Completed != nil {
		t.Errorf("a first pass: %s", encode(s))
	}
	for _, before := range []Status{done, {}} { // A finished top with no record counts as completed.
		if s := before.interrupted(rescan(CauseStale, ""), 10); !s.CompletedFor(group) || !s.IsPending() {
			t.Errorf("a rescan: %s", encode(s))
		}
	}
	if inside, around := done.With(TakeFrom(group+1, true)), done.With(TakeFrom(group+1, false)); inside.Completed != nil || around.Completed == nil {
		t.Errorf("another group's pass leaves %s inside it, and %s around it", encode(inside), encode(around))
	}
}

func TestAFirstPassThatChangedNothingLeavesNothingPending(t *testing.T) {
	progress := firstPass().Progress(Status{}, "a", second(1))
	s := after(Begin(firstPass(), progress), End(Outcome{Progress: progress}))
	if s.IsPending() || s.LastPass == nil {
		t.Errorf("%s", encode(s))
	}
}

func TestPausesFollowCostAndARequestWaitsOnlyForRequests(t *testing.T) {
	for took, want := range map[time.Duration]int{time.Millisecond: 1, time.Minute: 240} {
		if got := PauseAfter(second(0), took); !got.Time.Equal(second(want)) {
			t.Errorf("after %s, the pause ends at %s", took, got)
		}
	}
	s := Status{}.passed(rescan(CauseRequested, "1"), 10).passed(rescan(CauseStale, "1"), 20)
	if s.NotBefore.Requested.Unix() != 15 || s.NotBefore.Automatic.Unix() != 25 {
		t.Errorf("%+v", s.NotBefore)
	}
}
