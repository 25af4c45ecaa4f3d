//go:build linux

package sim

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

const slow = 100 * time.Millisecond

func requestRescan(value string) step { return annotate(onClaim, "data", "rescan", value) }

func (o *operation) took() time.Duration { return o.ended.Sub(o.began) }

// expectPause is for the time between two walks, which a probe and a few requests may lengthen.
func (w *world) expectPause(last, next *operation, want time.Duration) {
	got := next.began.Sub(last.ended)
	w.expect(got >= want && got < want+time.Second, "after a walk of %s the next began %s later, want %s", last.took(), got, want)
}

func TestPausesFollowCost(t *testing.T) {
	for name, cause := range map[string]func(int) step{
		"starts under Always": func(i int) step { return startPod(underAlways(fmt.Sprint("job", i))) },
		"requests":            func(i int) step { return requestRescan(fmt.Sprint(i)) },
	} {
		for _, latency := range []time.Duration{quick, slow} {
			t.Run(fmt.Sprint(name, " at ", latency), func(t *testing.T) {
				scenario(t, 1, func(w *world) {
					w.play(seeded("data", 10, latency), startPod(member("p", 1, "data")))
					w.sleep(time.Minute)
					for i := 0; len(w.walks()) < 5 && i < 100; i++ {
						w.do(cause(i))
						w.sleep(700 * time.Millisecond)
					}
					rescans := w.walks()[1:]
					w.expect(len(rescans) == 4, "there were %d rescans", len(rescans))
					for i := 1; i < len(rescans); i++ {
						w.expectPause(rescans[i-1], rescans[i], max(time.Second, 4*rescans[i-1].took()))
					}
				})
			})
		}
	}
}

func TestAnInterruptionDoesNotShortenThePause(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 100, slow), startPod(member("p", 1, "data")))
		w.sleep(3 * time.Minute)
		w.play(startPod(underAlways("job")), deletePod("job"), startPod(underAlways("job")))
		w.sleep(time.Minute)
		walks := w.walks()
		if w.expect(len(walks) == 4, "want a first pass, a rescan in two parts and another: %v", walks); len(walks) == 4 {
			w.expectPause(walks[2], walks[3], 4*(walks[1].took()+walks[2].took()))
		}
	})
}

func TestAPauseHoldsOnEveryNodeAndAfterARestart(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.do(seeded("data", 50, slow), startPod(member("p", 1, "data")))
		w.sleep(20 * time.Second)
		elsewhere := underAlways("q")
		elsewhere.node = 2
		w.play(deletePod("p"), startPod(elsewhere), killAgent(2, time.Second))
		w.expectReady("data", false)
		w.sleep(time.Minute)
		walks := w.walks()
		if w.expect(len(walks) == 2, "the walks are %v", walks); len(walks) == 2 {
			w.expectPause(walks[0], walks[1], 4*walks[0].took())
		}
	})
}

func TestARequestedRescanDoesNotWaitForACronJobsPause(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const runs = 12
		w.do(seeded("data", 80, slow), startPod(member("p", 1, "data")))
		for range runs {
			w.sleep(5*time.Minute - 20*time.Second)
			w.play(startPod(underAlways("job")), deletePod("job"))
		}
		w.expect(len(w.walks()) == 1+runs, "%d runs caused %d walks", runs, len(w.walks())-1)
		w.do(requestRescan("1"))
		w.sleep(time.Second)
		w.expect(len(w.walks()) == 2+runs, "the requested rescan has not begun")
	})
}

func TestARequestDuringAPassGetsItsOwn(t *testing.T) {
	for name, request := range map[string]step{"a rescan": requestRescan("2"), "a start under Always": startPod(underAlways("q"))} {
		for during, cause := range map[string][]step{"a first pass": nil, "a rescan": {requestRescan("1")}} {
			t.Run(name+" during "+during, func(t *testing.T) {
				scenario(t, 1, func(w *world) {
					w.do(seeded("data", 50, slow), startPod(member("p", 1, "data")))
					if cause != nil {
						w.sleep(2 * time.Minute)
						w.do(cause...)
					}
					w.sleep(3 * time.Second)
					before, asked := len(w.walks()), time.Now()
					w.expect(w.volume("data").lastPass().ended.IsZero(), "no pass is under way")
					w.do(request)
					w.sleep(2 * time.Minute)
					expectFullPass(w, asked)
					w.expect(len(w.walks()) == before+1, "the walks are %v", w.walks())
					w.expectReady("data", true)
					value := w.volume("data").annotations[onClaim].now()["rescan"]
					w.expect(w.pod("p").record().ObservedRescan == value, "the record says %s", w.pod("p").record())
				})
			})
		}
	}
}

func TestAFinishedTopWithNoRecordIsNotWalked(t *testing.T) {
	scenario(t, 2, func(w *world) {
		part := member("q", 2, "data")
		part.subPath = "d"
		w.play(holding("/ 2770 0:100", "d/ 2770 0:100", "d/f 0660 0:100"), annotate(onClaim, "data", "group", "100"),
			startPod(member("p", 1, "data")), startPod(part), killAgent(1, time.Second))
		w.sleep(time.Hour)
		w.expectState("p", policy.UpToDate)
		w.expectState("q", policy.UpToDate)
		w.expect(len(w.passes) == 0 && w.volume("data").records() == nil, "there are the passes %v and the records %v", w.passes, w.volume("data").records())
	})
}

func TestAChangedPinMakesOneRescanDue(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(holding("/ 0755 0:0", "f 0640 0:0"), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")), requestRescan("1"))
		w.expectEntry("data", "f", "0640 0:0")
		w.play(annotate(onClaim, "data", "group", "100"))
		w.expectEntry("data", "f", "0660 0:100")
		w.play(requestRescan(""))
		w.expect(len(w.walks()) == 3, "want a first pass and two rescans: %v", w.walks())
	})
}

func TestARestartIsNoStart(t *testing.T) {
	for name, restart := range map[string][]step{
		"for a pod that ran before":         {killAgent(1, time.Second)},
		"for a pod that started in the gap": {killAgent(1, 15*time.Second), startPod(underAlways("q"))},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(holding("/ 0755 1000:0", "f 0644 1000:0"), startPod(underAlways("p")))
				w.play(restart...)
				w.play(chmodTop("p", 0o750))
				w.play(restart...)
				w.sleep(2 * resync)
				w.expectEntry("data", "", "0750 1000:100")
				w.expect(len(w.passes) == 1, "the passes are %v", w.passes)
			})
		})
	}
}

func TestARescanGoesThroughTheOwnersMount(t *testing.T) {
	scenario(t, 1, func(w *world) {
		other := member("other", 1, "data")
		other.user = 1001
		w.play(holding("/ 2770 1000:100", "f 0660 1000:100"), startPod(other), startPod(member("p", 1, "data")),
			annotate(onClaim, "data", "owner", "runAsUser"), restore("data", "new"), annotate(onClaim, "data", "preview", "1"), requestRescan("1"))
		w.expectEntry("data", "new", "0664 1000:100")
		w.expect(len(w.passes) == 3, "the passes are %v", w.passes)
		for _, pass := range w.passes {
			w.expect(pass.target.Owner != nil, "%s gave no owner", pass)
		}
	})
}

func TestAHelperReopensOnlyWhatItsMountHasClosed(t *testing.T) {
	reader := member("visitor", 1, "data")
	reader.readOnly = true
	for name, c := range map[string]struct {
		visitor        podSpec
		closed, resets bool
		want           string
	}{
		"closed by its owner":      {helper("visitor", 1, "data"), true, false, "0750 1000:100"},
		"closed by the driver":     {helper("visitor", 1, "data"), false, true, "2775 1000:100"},
		"by both":                  {helper("visitor", 1, "data"), true, true, "2775 1000:100"},
		"any other pod is a start": {reader, true, false, "2770 1000:100"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(holding("/ 0755 1000:0", "f 0644 1000:0"), startPod(member("p", 1, "data")))
				if c.closed {
					w.play(chmodTop("p", 0o750))
					w.sleep(resync)
				}
				w.volume("data").resets = c.resets
				w.play(startPod(c.visitor))
				w.expectEntry("data", "", c.want)
			})
		})
	}
}

func TestAVisitorReportsAResetThoughTheRecordComesAfterItsStart(t *testing.T) {
	reader, groupless := member("visitor", 2, "data"), member("visitor", 2, "data")
	reader.readOnly, groupless.fsGroup = true, 0
	for name, visitor := range map[string]podSpec{"a reader": reader, "a pod without a group": groupless} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(seeded("data", 1, quick), startPod(member("p", 1, "data")))
				w.volume("data").resets = true
				w.do(forbid(2, "", "volumeownerships", 5*time.Second), startPod(visitor))
				w.sleep(20 * time.Second)
				w.expectEntry("data", "", "2775 0:100")
			})
		})
	}
}

func TestAnEmptySubPathAnswersAnOlderRequestOnlyToAHelper(t *testing.T) {
	scenario(t, 1, func(w *world) {
		resident, lender := member("p", 1, "data"), helper("h", 1, "data")
		resident.subPath, lender.subPath = "new", "new"
		w.play(seeded("data", 0, quick), requestRescan("1"), annotate(onClaim, "data", "preview", "1"), startPod(resident), deletePod("p"))
		w.expect(w.volume("data").records() == nil, "there are the records %v", w.volume("data").records())
		w.play(startPod(lender))
		answer := w.pod("h").record()
		w.expect(answer.ObservedRescan == "1" && answer.ObservedPreview == "1", "the record says %s", answer)
	})
}

func TestARescanThroughAHelperEndsAHoldButMakesNoFirstPass(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 1, quick), startPod(member("p", 1, "data")), undo(1, "data"), deletePod("p"), startPod(helper("h", 1, "data")))
		w.expect(w.pod("h").record().State == policy.Disabled, "the helper's start has ended the hold: %s", w.pod("h").record())
		w.play(requestRescan("1"))
		w.expectEntry("data", "", "0755 0:0")
		w.expect(strings.Contains(w.pod("h").record().Cause, "the requested rescan cannot run"), "the record says %s", w.pod("h").record())

		w.play(deletePod("h"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "", "2775 0:100")
		w.expect(w.pod("p").record().ObservedRescan == "1", "the pass has not answered the request: %s", w.pod("p").record())
		w.expectReady("data", true)
	})
}

func TestDriftAtEachStartKeepsAMaintainedVolumeMostlyIdle(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const starts, apart = 40, 5 * time.Second
		w.play(rescanEvery(0), seeded("data", 20, slow), annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")))
		for i := range starts {
			w.do(restore("data", fmt.Sprint("a", i)), startPod(member("job", 1, "data")))
			w.sleep(apart)
		}
		var busy time.Duration
		for _, rescan := range w.walks()[1:] {
			busy += cmp.Or(rescan.ended, time.Now()).Sub(rescan.began)
		}
		w.expect(busy > 0 && busy < starts*apart/4, "rescans took %s of %s", busy, starts*apart)
	})
}

// Node 2 sees the top closed under its running pod, and cannot tell the driver's chmod from an owner's.
func TestAPodThatStartsWhileItsAgentIsDownDoesNotReopenATopInMidPass(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.do(seeded("data", 10, 900*time.Millisecond), startPod(member("first", 1, "data")))
		w.sleep(time.Second)
		w.do(startPod(member("running", 2, "data")))
		w.sleep(10 * time.Second)
		w.expectEntry("data", "", "0775 0:100")

		w.volume("data").resets = true
		w.do(stopAgent(1, 20*time.Second), deletePod("first"), startPod(member("unseen", 1, "data")))
		w.sleep(3 * resync)
		w.expectEntry("data", "", "0755 0:100")
		w.expectState("unseen", policy.Private)
		w.expect(w.warned(w.pod("running")), "the pod that has lost access has no Warning")
		w.expectReady("data", false)
		w.expect(w.outstanding() == "", "the model expects more: %s", w.outstanding())

		w.volume("data").resets = false
		w.do(startPod(member("next", 1, "data")))
		w.sleep(3 * resync)
		w.expectEntry("data", "", "2775 0:100")
		w.expectEntry("data", "f009", "0664 0:100")
	})
}
