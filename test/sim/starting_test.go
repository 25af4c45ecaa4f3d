//go:build linux

package sim

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// gatedScenario has a connected gate on every node.
func gatedScenario(t *testing.T, nodes int, script func(*world)) {
	t.Helper()
	scenario(t, nodes, func(w *world) {
		for n := range nodes {
			w.do(connectGate(n+1, true))
		}
		script(w)
	})
}

// filesIn returns the lines of that many files, whose names begin with a prefix.
func filesIn(prefix string, count int, attrs string) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf("%sf%03d %s", prefix, i, attrs))
	}
	return lines
}

// withRootsFiles is a finished volume, to which root has added files.
func withRootsFiles(count int, latency time.Duration) step {
	return createVolume(volumeSpec{name: "data", latency: latency, tree: append([]string{"/ 2770 0:100"}, filesIn("", count, "0644 0:100")...)})
}

func fromImage(name string, user uint32) podSpec {
	return podSpec{name: name, node: 1, claim: "data", user: user, fsGroup: 100, userFromImage: true}
}

func (w *world) cures() []*operation {
	return slices.DeleteFunc(slices.Clone(w.passes), func(o *operation) bool { return !o.isCure() })
}

// expectCuredStart is for a pod that runs, and whose first instruction came after the last change of an entry that it can write.
func (w *world) expectCuredStart(name, path string) {
	p := w.pod(name)
	e := p.top.find(path)
	w.expect(p.runs() && p.access(e.Attrs)&0o2 != 0 && e.changed.Before(p.started), "pod %s did not start on a writable %s, which is now %s", name, e, e.Attrs)
	w.expect(!w.warned(p), "pod %s was warned", name)
}

func TestAJobEachMinuteCanWriteTheLastOnesFiles(t *testing.T) {
	gatedScenario(t, 2, func(w *world) {
		w.do(holding("/ 0755 0:0"))
		for i := range 60 {
			job := member("job", 1+i%2, "data")
			job.user += uint32(i)
			w.do(startPod(job))
			w.sleep(2 * time.Second)
			if i > 0 {
				w.expectCuredStart("job", fmt.Sprint(i-1))
			}
			w.do(createEntry("job", fmt.Sprint(i), 0o022), deletePod("job"))
			w.sleep(58 * time.Second)
			w.expectReady("data", true)
		}
		w.expect(len(w.cures()) == 59 && len(w.walks()) == 0, "there were %d cures and %d walks", len(w.cures()), len(w.walks()))
		w.expect(len(w.storedPasses()) <= 20, "the history has %d objects", len(w.storedPasses()))
	})
}

func TestWhatARootInitContainerAddsIsCured(t *testing.T) {
	for name, spec := range map[string]podSpec{"a named user": member("p", 1, "data"), "the image's user": fromImage("p", 1000)} {
		spec.init = writesAsRoot
		t.Run("before the first instruction of "+name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.play(holding("/ 0755 0:0"), startPod(spec))
				w.expectCuredStart("p", "apps")
			})
		})
		t.Run("without the gate, for "+name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(holding("/ 0755 0:0"), startPod(spec))
				w.expectEntry("data", "apps", "2775 0:100")
				w.expect(!w.warned(w.pod("p")), "the pod was warned")
			})
		})
	}
}

func TestWhatASlowInitContainerAddsIsNoCauseForAWarning(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		spec := member("p", 1, "data")
		spec.init, spec.initLingers = writesAsRoot, 2*time.Minute
		w.play(holding("/ 0755 0:0"), startPod(spec))
		w.sleep(5 * time.Minute)
		w.expectCuredStart("p", "apps")
	})
}

func TestWhatARootJobAddsIsCuredBeforeTheNextStart(t *testing.T) {
	gatedScenario(t, 2, func(w *world) {
		w.play(holding("/ 2770 0:100", "a/ 2770 0:100", "a/b/ 2770 0:100"), startPod(rootPod("job", 100)), createEntry("job", "apps/", 0o022),
			restore("data", "a/b/f"), deletePod("job"), startPod(member("p", 2, "data")))
		w.expectCuredStart("p", "apps")
		w.expectCuredStart("p", "a/b/f")
		w.expect(len(w.passes) == 1 && len(w.events(w.pod("p"), report.Fixed)) == 1, "want one cure and its Event: %v", w.passes)
	})
}

// largeVolume has a file that denies members, beyond a check's reach. A rescan takes 30 s.
func largeVolume() step {
	tree := slices.Concat([]string{"/ 2770 0:100", "deep/ 2770 0:100", "deep/late 0644 0:100"}, filesIn("deep/", 1500, "0660 0:100"))
	create := createVolume(volumeSpec{name: "data", large: true, latency: 20 * time.Millisecond, tree: tree})
	create.text = "create a large, finished volume, in which deep/late is root's"
	return create
}

func TestASlowCheckOfASmallScopeIsWaitedFor(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		tree := slices.Concat([]string{"/ 2770 0:100"}, filesIn("", 40, "0664 0:100"), []string{"z/ 2770 0:100", "z/last 0644 0:100"})
		w.play(createVolume(volumeSpec{name: "data", latency: 50 * time.Millisecond, tree: tree}), startPod(member("p", 1, "data")))
		w.expectCuredStart("p", "z/last")
	})
}

func TestOnlyTheFirstEntriesOfALargeScopeAreWaitedFor(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		const latency = 20 * time.Millisecond
		tree := slices.Concat([]string{"/ 2770 0:100", "deep/ 2770 0:100", "deep/late 0664 0:100"}, filesIn("a", 40, "0664 0:100"), filesIn("c", 900, "0664 0:100"))
		w.do(createVolume(volumeSpec{name: "data", large: true, latency: latency, tree: tree}), startPod(member("p", 1, "data")))
		w.sleep(2 * time.Minute)

		w.do(startPod(member("unheld", 1, "data")))
		w.sleep(2 * executor.ShortCheckSize * latency)
		w.expect(w.pod("unheld").runs(), "the pod waits for the whole check")
		w.sleep(time.Minute)

		mate := member("mate", 1, "data")
		mate.user = 1001
		w.do(createEntry("p", "b", 0o022), startPod(mate))
		w.sleep(time.Minute)
		w.expectCuredStart("mate", "b")
	})
}

func TestALargeScopeIsRescannedInTheBackground(t *testing.T) {
	t.Run("once for all nodes, holding nobody, and again after an hour", func(t *testing.T) {
		gatedScenario(t, 2, func(w *world) {
			w.do(largeVolume(), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")))
			for range 50 {
				w.sleep(time.Second)
				w.expect(w.volume("data").record().unreadyFor() == "", "the record says %s", w.volume("data").record())
			}
			w.expectEntry("data", "deep/late", "0664 0:100")
			w.expect(w.pod("p").allRefusals+w.pod("q").allRefusals == 0, "a pod was held")
			w.sleep(50 * time.Minute)
			w.play(startPod(member("r", 2, "data")))
			w.sleep(20 * time.Minute)
			w.expect(len(w.walks()) == 1, "want one rescan: %v", w.walks())
			w.play(startPod(member("s", 1, "data")))
			w.expect(len(w.walks()) == 2, "want a second rescan: %v", w.walks())
		})
	})
	t.Run("and resumed by the next pod", func(t *testing.T) {
		gatedScenario(t, 2, func(w *world) {
			w.play(largeVolume(), startPod(member("p", 1, "data")), deletePod("p"))
			w.expect(w.volume("data").record().unreadyFor() == "", "the record says %s", w.volume("data").record())
			w.do(startPod(member("q", 2, "data")))
			w.sleep(time.Minute)
			walks := w.walks()
			w.expect(len(walks) == 2 && walks[1].completed && walks[1].origin.Equal(walks[0].began), "the rescan was not resumed: %v", walks)
		})
	})
	t.Run("with a cure beside it", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			w.play(largeVolume(), startPod(member("p", 1, "data")))
			mate := member("mate", 1, "data")
			mate.user = 1001
			w.do(createEntry("p", "a", 0o022))
			w.play(startPod(mate))
			w.expectCuredStart("mate", "a")
			w.expect(len(w.walks()) == 1 && w.walks()[0].ended.IsZero(), "the rescan does not go on: %v", w.walks())
			w.expectReady("data", true)
		})
	})
}

func TestPodsThatStartTogetherShareOneReading(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		const pods = 10
		w.do(withRootsFiles(20, 10*time.Millisecond))
		for i := range pods {
			w.do(startPod(member(fmt.Sprint("p", i), 1, "data")))
		}
		w.sleep(10 * time.Second)
		for i := range pods {
			w.expectCuredStart(fmt.Sprint("p", i), "f019")
		}
		w.expect(w.node(1).checks == 1 && len(w.passes) == 1, "there were %d checks, and the passes %v", w.node(1).checks, w.passes)
	})
}

func TestAPodThatComesDuringACureWaitsForIt(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.do(withRootsFiles(100, 10*time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(2 * time.Second)
		w.expect(len(w.cures()) == 1 && w.cures()[0].ended.IsZero(), "no cure is under way")
		w.play(startPod(member("q", 1, "data")))
		w.expectCuredStart("p", "f099")
		w.expectCuredStart("q", "f099")
		w.expect(len(w.passes) == 1, "want one cure: %v", w.passes)
	})
}

func TestACureGoesOnForOthersWhenItsPodIsDeleted(t *testing.T) {
	for deleted, other := range map[string]string{"p": "q", "q": "p"} {
		t.Run(deleted, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.do(withRootsFiles(100, 10*time.Millisecond), startPod(member("p", 1, "data")), startPod(member("q", 1, "data")))
				w.sleep(2500 * time.Millisecond)
				w.play(deletePod(deleted))
				w.expectCuredStart(other, "f099")
			})
		})
	}
}

// slowToCheck is a finished volume whose check takes a second, with one more entry.
func slowToCheck(entry string) step {
	return createVolume(volumeSpec{name: "data", latency: 10 * time.Millisecond, tree: append([]string{"/ 2770 0:100", entry}, filesIn("", 100, "0660 0:100")...)})
}

func TestWhatACheckFindsBeforeTheUserIsKnownHoldsTheContainer(t *testing.T) {
	for name, c := range map[string]struct {
		path string
		pull time.Duration
	}{
		"while it still reads": {"early", 500 * time.Millisecond},
		"after its end":        {"late", 3 * time.Second},
		"long after its end":   {"late", 7 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				spec := fromImage("p", 1000)
				spec.pull = c.pull
				w.play(slowToCheck(c.path+" 0644 0:100"), startPod(spec))
				w.expectCuredStart("p", c.path)
			})
		})
	}
}

func TestACheckThatIsCutShortLosesNoCureOfAPodThatAwaitsItsUser(t *testing.T) {
	for lifetime := 250 * time.Millisecond; lifetime <= 2500*time.Millisecond; lifetime += 250 * time.Millisecond {
		t.Run(fmt.Sprintf("the file's owner comes, and leaves after %s", lifetime), func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				spec := fromImage("p", 1000)
				spec.pull = 4500 * time.Millisecond
				w.play(slowToCheck("late 0644 2000:100"))
				w.do(startPod(spec))
				w.sleep(1500 * time.Millisecond)
				w.do(startPod(fromImage("owner", 2000)))
				w.sleep(lifetime)
				w.play(deletePod("owner"))
				w.expectCuredStart("p", "late")
			})
		})
	}
}

func TestAContainerAfterALongPullGetsANewCheck(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		spec := member("p", 1, "data")
		spec.pull = 15 * time.Second
		w.play(holding("/ 2770 0:100", "a/ 2770 0:100"), startPod(spec), restore("data", "a/added"))
		w.expectCuredStart("p", "a/added")
	})
}

func TestARequestRestartsACheckThatBeganBeforeItsStart(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		spec := member("p", 1, "data")
		spec.init = writesAsRoot
		w.play(slowToCheck("notes 0660 0:100"), startPod(spec))
		w.expectCuredStart("p", "apps")
	})
}

func TestALostGateIsNoStart(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		spec := member("p", 1, "data")
		spec.init = writesAsRoot
		w.play(holding("/ 2770 0:100"), startPod(spec), restore("data", "apps/added"), dropGate(1, 15*time.Second))
		w.sleep(time.Minute)
		w.expectEntry("data", "apps/added", "0644 0:100")
	})
}

func TestACureNeedsNoACLOnStorageThatRejectsThem(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.do(createVolume(volumeSpec{name: "data", rejectsACLs: true, latency: quick, tree: []string{"/ 0755 0:0", "f 0644 0:0"}}), annotate(onClaim, "data", "acl", "true"))
		w.play(startPod(member("first", 1, "data")), restore("data", "added"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "added", "0664 0:100")
		w.expect(len(w.cures()) == 1, "want one cure: %v", w.cures())
	})
}

func TestWhatIsAddedBehindAFirstPassIsCuredBeforeTheStart(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.do(seeded("data", 40, 10*time.Millisecond), startPod(member("first", 1, "data")))
		w.sleep(500 * time.Millisecond)
		w.do(restore("data", "added"))
		w.play(startPod(member("p", 1, "data")))
		w.expectCuredStart("p", "added")
	})
}

func TestTheEndOfAFirstPassIsNotTakenForAReset(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		const latency = 100 * time.Millisecond
		w.do(createVolume(volumeSpec{name: "data", latency: latency, tree: []string{"/ 0777 0:0", "a/ 2777 0:100"}}), startPod(member("p", 1, "data")))
		w.sleep(10 * latency)
		w.do(failAPI(1, time.Second, "takes 20ms to answer", apiFault{Fault: fakeapi.Fault{Delay: 20 * time.Millisecond}}))
		for range 40 {
			w.sleep(latency / 2)
			cause := w.pod("p").status().Cause
			w.expect(!strings.HasPrefix(cause, "pausing"), "after its pass, the pod is told: %s", cause)
		}
	})
}

func TestARescanAndACureThatBeginTogetherHaveTheirOwnJournals(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(withRootsFiles(5, 900*time.Millisecond), startPod(underAlways("p")), failStorage("data", refuses, everyNode, 20*time.Second))
		w.sleep(time.Minute)
		w.expect(len(w.cures()) > 0 && w.cures()[0].created.Equal(w.walks()[0].created), "they did not begin together: %v", w.passes)
	})
}

func TestTheAgentRestartsWhileAPodIsHeld(t *testing.T) {
	for name, volume := range map[string]step{"for a first pass": seeded("data", 300, 20*time.Millisecond), "for a cure": withRootsFiles(300, 20*time.Millisecond)} {
		t.Run(name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.do(volume, startPod(member("p", 1, "data")))
				w.sleep(3 * time.Second)
				w.do(stopAgent(1, time.Second))
				w.sleep(2 * time.Minute)
				p := w.pod("p")
				last := p.top.find("f299")
				w.expect(p.runs() && p.access(last.Attrs)&0o2 != 0 && last.changed.Before(p.started), "the pod did not wait for %s", last)
			})
		})
	}
}

func TestAnAPIOutageAtAStartHoldsNobody(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.do(withRootsFiles(3, quick), startPod(member("p", 1, "data")))
		w.sleep(mountAfter / 2)
		w.do(cutOffAPI(1, time.Minute))
		w.sleep(2 * time.Second)
		w.expect(w.pod("p").runs() && len(w.passes) == 0, "the pod is held, or data was changed without a history: %v", w.passes)
		w.sleep(time.Minute + apiRecovery)
		w.expectEntry("data", "f000", "0664 0:100")
	})
}

func TestACureThatLacksTheAPI(t *testing.T) {
	startIn := func(w *world, outage time.Duration) {
		w.play(holding("/ 2770 0:100", "f 0660 0:100"), startPod(member("first", 1, "data")), restore("data", "added"))
		w.do(startPod(member("p", 1, "data")), overloadAPI(1, outage))
		w.sleep(3 * time.Second)
	}
	t.Run("for a moment is tried again", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			startIn(w, 200*time.Millisecond)
			w.expectCuredStart("p", "added")
		})
	})
	t.Run("for long lets the pod start, and tells it", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			startIn(w, time.Minute)
			w.expect(w.pod("p").runs(), "the pod is held")
			w.sleep(time.Minute + apiRecovery)
			w.expectEntry("data", "added", "0644 0:100")
			w.expect(len(w.events(w.pod("p"), report.Failed)) == 1 && w.node(1).checks < 15, "the pod is not told, or %d checks are too many", w.node(1).checks)
		})
	})
}

func TestACureUnderAPinWarnsWhoLosesAccess(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		other := member("other", 1, "data")
		other.user, other.fsGroup, other.onRootMismatch = 1001, 200, true
		w.do(holding("/ 2775 0:100", "f 0660 0:200"), annotate(onClaim, "data", "group", "100"))
		w.play(startPod(other), startPod(member("p", 1, "data")))
		w.expectCuredStart("p", "f")
		isOfLoss := func(e *corev1.Event) bool { return e.FirstTimestamp.After(w.pod("p").created.Add(-time.Second)) }
		w.expect(slices.ContainsFunc(w.events(w.pod("other"), report.GroupConflict), isOfLoss), "the pod is not told of its loss")
	})
}

func TestACureWithoutAJournalChangesNothingAndSaysSo(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		n := w.node(1)
		n.lacksJournals = true
		n.must(os.Remove(n.journalDir()))
		n.must(os.WriteFile(n.journalDir(), nil, 0o600))
		w.play(withRootsFiles(3, quick), startPod(member("p", 1, "data")))
		w.sleep(5 * time.Minute)
		p := w.pod("p")
		w.expectEntry("data", "f000", "0644 0:100")
		w.expect(p.started.Sub(p.created) < time.Second && len(w.events(p, report.Failed)) == 1, "the pod was held, or is not told")
		w.expect(len(w.cures()) == 1, "want one try: %v", w.cures())
		n.must(os.Remove(n.journalDir()))
		w.do(deletePod("p"))
	})
}

func TestWaitGetsItsPassThoughTheImageNamesNoUser(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		spec := fromImage("p", 1000)
		spec.init = waitsForTop
		w.play(seeded("data", 20, 10*time.Millisecond), startPod(spec))
		w.expectCuredStart("p", "f019")
	})
}

func TestSomeStartsCauseNoCure(t *testing.T) {
	optedOut := member("p", 1, "data")
	optedOut.onRootMismatch = true
	drifted, start := withRootsFiles(3, quick), startPod(member("p", 1, "data"))
	for name, steps := range map[string][]step{
		"root":                           {drifted, startPod(rootPod("p", 100))},
		"an image's root":                {drifted, startPod(fromImage("p", 0))},
		"an image's root, at first":      {seeded("data", 3, quick), startPod(fromImage("p", 0))},
		"an image's root, on much data":  {largeVolume(), startPod(fromImage("p", 0))},
		"OnRootMismatch":                 {drifted, startPod(optedOut)},
		"OnRootMismatch, with much data": {largeVolume(), startPod(optedOut)},
		"Audit":                          {configure(config.ModeAudit, perms.Safe, config.StaticOptIn), drifted, start},
		"no consent":                     {createVolume(volumeSpec{name: "data", static: true, latency: quick, tree: []string{"/ 2770 0:100", "f 0644 0:100"}}), start},
	} {
		t.Run(name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.play(steps...)
				w.expect(w.pod("p").runs() && w.pod("p").allRefusals == 0 && len(w.passes) == 0, "the pod was held, or there were the passes %v", w.passes)
			})
		})
	}
	t.Run("a hold", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			w.play(drifted, startPod(member("first", 1, "data")), undo(1, "data"), start)
			w.expectEntry("data", "f000", "0644 0:100")
			w.expect(w.pod("p").runs() && len(w.cures()) == 1, "want only the cure that was undone: %v", w.passes)
		})
	})
}

func TestAStartOnARightVolumeLeavesNoTrace(t *testing.T) {
	withInit := member("p", 1, "data")
	withInit.init = writesAsRoot
	for name, spec := range map[string]podSpec{"a named user": member("p", 1, "data"), "the image's user": fromImage("p", 1000), "an init container": withInit} {
		t.Run(name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.play(holding("/ 2770 0:100", "apps/ 2770 0:100", "apps/f 0660 0:100"), startPod(spec))
				p, writes := w.pod("p"), w.takeWrites()
				w.expect(w.node(1).checks > 0 && len(w.passes) == 0 && writes == nil, "there were the passes %v, and the writes %v", w.passes, writes)
				w.expect(p.runs() && p.admitted.Sub(p.requested) < 20*quick, "the gate took %s", p.admitted.Sub(p.requested))
			})
		})
	}
}

func TestAHoldThatExpiresIsAWarning(t *testing.T) {
	const maxHold = 5 * time.Second
	for name, volume := range map[string]step{"a first pass": seeded("data", 300, 20*time.Millisecond), "a cure": withRootsFiles(300, 20*time.Millisecond)} {
		t.Run(name, func(t *testing.T) {
			gatedScenario(t, 1, func(w *world) {
				w.play(limitHolds(maxHold), volume, startPod(member("p", 1, "data")))
				p := w.pod("p")
				w.expect(p.runs() && (p.admitted.Sub(p.requested)-maxHold).Abs() < time.Second, "the pod was held for %s", p.admitted.Sub(p.requested))
				w.expect(len(w.events(p, report.HoldExpired)) == 1, "the pod is not told")
			})
		})
	}
}

func TestAPodOfThePluginIsNotWarnedOfAnExpiredHold(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.play(limitHolds(5*time.Second), seeded("data", 3, quick), failStorage("data", hangs, everyNode, time.Minute), startPod(helper("p", 1, "data")))
		w.expect(w.pod("p").runs() && w.pod("p").allRefusals > 0, "the pod was not held, or still is")
	})
}

func TestAContainersRestartInALaterPassIsNoExpiredHold(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.play(seeded("data", 100, 20*time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(10 * time.Minute)
		w.do(annotate(onClaim, "data", "group", "200"))
		w.sleep(3 * time.Second)
		w.expectState("p", policy.Fixing)
		w.expect(w.volume("data").lastPass().kind == executor.Walk && w.node(1).admits(w.pod("p")), "the container is held")
		w.sleep(time.Minute)
		w.expect(len(w.events(w.pod("p"), report.HoldExpired)) == 0, "the pod is told of a hold that it never had")
	})
}
