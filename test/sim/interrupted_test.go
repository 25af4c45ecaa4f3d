//go:build linux

package sim

import (
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// atEachMoment runs a script once for each moment of a span. That finds the windows of a
// few calls, which random histories seldom hit.
func atEachMoment(t *testing.T, span, apart time.Duration, script func(w *world, moment time.Duration)) {
	t.Helper()
	stride := apart
	if testing.Short() {
		stride *= 5
	}
	for moment := apart / 2; moment < span; moment += stride {
		if found := simulate(t, 2, func(w *world) { script(w, moment) }); found != nil {
			t.Fatalf("At %s: %s", moment, found)
		}
	}
}

// interruptions are the ways in which node1's work through the pod "p" can be cut short.
func interruptions() map[string][]step {
	return map[string][]step{
		"a kill":        {killAgent(1, time.Second)},
		"a stop":        {stopAgent(1, time.Second)},
		"a stale mount": {failStorage("data", isStale, 1, time.Second)},
		"an outage":     {cutOffAPI(1, 20*time.Second)},
	}
}

// afterEachInterruption has one of them strike at each moment after a step, which must still take its full effect.
func afterEachInterruption(t *testing.T, setUp []step, cause step, check func(w *world, since time.Time)) {
	t.Parallel()
	for name, interruption := range interruptions() {
		t.Run(name, func(t *testing.T) {
			atEachMoment(t, 2*time.Second, 100*time.Millisecond, func(w *world, moment time.Duration) {
				for _, s := range setUp {
					w.do(s)
					w.sleep(10 * time.Second)
				}
				since := time.Now()
				w.do(cause)
				w.sleep(moment)
				w.do(interruption...)
				w.sleep(2 * time.Minute)
				check(w, since)
			})
		})
	}
}

func expectFullPass(w *world, since time.Time) {
	w.expectState("p", policy.UpToDate)
	missed := w.volume("data").root.unvisited(since)
	w.expect(missed == nil, "no pass has reached %s", missed)
}

func TestAnInterruptedFirstPassIsCompleted(t *testing.T) {
	afterEachInterruption(t, []step{seeded("data", 3, 100*time.Millisecond)}, startPod(member("p", 1, "data")), expectFullPass)
}

func TestAnInterruptedFixOfAnEmptyVolumeIsCompleted(t *testing.T) {
	afterEachInterruption(t, []step{seeded("data", 0, 100*time.Millisecond)}, startPod(member("p", 1, "data")), expectFullPass)
}

// After a kill it needs consent: nothing then tells the agent's own chown from an admin's.
func TestAnEmptyStaticVolumeIsFinishedAfterAnError(t *testing.T) {
	t.Parallel()
	atEachMoment(t, time.Second, 100*time.Millisecond, func(w *world, moment time.Duration) {
		empty := volumeSpec{name: "data", static: true, latency: 100 * time.Millisecond, tree: []string{"/ 0755 0:0"}}
		w.do(createVolume(empty), startPod(member("p", 1, "data")))
		w.sleep(moment)
		w.do(failStorage("data", isStale, 1, time.Second))
		w.sleep(time.Minute)
		w.expectState("p", policy.UpToDate)
	})
}

// The exit races with the probe's result, so it is tried many times.
func TestAProbeThatEndsAtTheExitCompletesNoWalk(t *testing.T) {
	t.Parallel()
	always := member("p", 1, "data")
	always.always = true
	for range 20 {
		found := simulate(t, 1, func(w *world) {
			w.do(seeded("data", 3, 100*time.Millisecond), startPod(member("first", 1, "data")))
			w.sleep(10 * time.Second)
			since := time.Now()
			w.afterProbe = func() {
				w.afterProbe = nil
				stopAgent(1, time.Second).act(w)
			}
			w.do(startPod(always))
			w.sleep(exitGrace)
			w.expect(w.volume("data").record().LastPass.Started.Time.Before(since.Add(-time.Second)), "the record tells of a walk that never ran")
			w.sleep(time.Minute)
			expectFullPass(w, since)
		})
		if found != nil {
			t.Fatal(found)
		}
	}
}

// An agent's restart is no start, so only what is on record by then outlasts the process.
func TestAnInterruptedStartUnderAlwaysGetsItsPass(t *testing.T) {
	const timeToRecord = 300 * time.Millisecond // The mount, and a probe.
	t.Parallel()
	for name, interruption := range interruptions() {
		t.Run(name, func(t *testing.T) {
			atEachMoment(t, 2*time.Second, 100*time.Millisecond, func(w *world, moment time.Duration) {
				w.play(seeded("data", 3, 100*time.Millisecond), startPod(member("first", 1, "data")))
				since, process := time.Now(), w.node(1).agent
				w.do(startPod(underAlways("p")))
				w.sleep(moment)
				w.do(interruption...)
				w.sleep(2 * time.Minute)
				if w.node(1).agent == process || moment > timeToRecord {
					expectFullPass(w, since)
				}
			})
		})
	}
}

func TestAnInterruptedRescanIsCompleted(t *testing.T) {
	setUp := []step{seeded("data", 3, 100*time.Millisecond), startPod(member("p", 1, "data"))}
	afterEachInterruption(t, setUp, annotate(onClaim, "data", "rescan", "1"), expectFullPass)
}

func TestDueWorkOutlastsItsPodAndItsNode(t *testing.T) {
	always := member("p", 1, "data")
	always.always = true
	for name, cause := range map[string]step{"Always": startPod(always), "rescan": annotate(onClaim, "data", "rescan", "1")} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.do(seeded("data", 100, 100*time.Millisecond), startPod(member("p", 1, "data")))
				w.sleep(3 * time.Minute) // The first pass, and the pause after it.
				since := time.Now()
				w.do(cause)
				w.sleep(5 * time.Second)
				w.do(deletePod("p"))
				w.sleep(recordLag)
				w.do(killAgent(1, 5*time.Minute))
				w.sleep(2 * time.Minute)
				w.expect(!w.volume("data").record().isReady(), "the record is Ready")

				w.do(startPod(member("p", 2, "data")))
				w.sleep(time.Minute)
				expectFullPass(w, since)
				last := w.passes[len(w.passes)-1]
				w.expect(last.origin.Before(last.began), "%s began from the top", last)
				w.expect(w.volume("data").record().isReady(), "the record is not Ready: %s", w.volume("data").records())
			})
		})
	}
}

func TestAnInterruptedHandOverIsCompleted(t *testing.T) {
	before := member("first", 1, "data")
	before.fsGroup = 200
	setUp := []step{seeded("data", 3, 100*time.Millisecond), annotate(onClaim, "data", "group", "fsGroup"), startPod(before), deletePod("first")}
	afterEachInterruption(t, setUp, startPod(member("p", 1, "data")), expectFullPass)
}

func TestAnInterruptedMoveByAPinIsCompleted(t *testing.T) {
	setUp := []step{seeded("data", 3, 100*time.Millisecond), startPod(member("p", 1, "data"))}
	afterEachInterruption(t, setUp, annotate(onClaim, "data", "group", "200"), expectFullPass)
}

// The first pass's checkpoint must not outlast what the second has changed.
func TestAPinThatIsTakenBackLeavesNoFalseMark(t *testing.T) {
	t.Parallel()
	atEachMoment(t, 3*time.Second, 200*time.Millisecond, func(w *world, moment time.Duration) {
		w.do(seeded("data", 10, 100*time.Millisecond), annotate(onPV, "data", "group", "100"), startPod(member("p", 1, "data")))
		w.sleep(3 * time.Second)
		w.do(annotate(onPV, "data", "group", "200"))
		w.sleep(moment)
		w.do(killAgent(1, time.Second), annotate(onPV, "data", "group", "100"))
	})
}

func TestAFailedRescanEndsWhenAnotherNodeMakesIt(t *testing.T) {
	for name, fault := range map[string]step{
		"for want of the API":     forbid(1, "", "leases", time.Minute),
		"on a mount that refuses": failStorage("data", refuses, 1, time.Minute),
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				drifted := volumeSpec{name: "data", latency: time.Millisecond, tree: []string{"/ 2770 0:100", "f 0644 0:0"}}
				w.do(createVolume(drifted), startPod(member("p", 1, "data")), fault, annotate(onClaim, "data", "rescan", "1"))
				w.sleep(10 * time.Second)
				w.do(startPod(member("q", 2, "data")))
				w.sleep(5 * time.Minute)
				expectFullPass(w, w.pod("q").created)
			})
		})
	}
}
