//go:build linux

package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

const quick = time.Millisecond

func helper(name string, node int, claim string) podSpec {
	return podSpec{name: name, node: node, claim: claim, user: 65532, helper: true}
}

func finishedVolume(name string) step {
	return createVolume(volumeSpec{name: name, latency: quick, tree: []string{"/ 2770 0:100", "d/ 2770 0:100", "f 0660 0:100"}})
}

// play takes steps with enough time after each for the agents to act on it.
func (w *world) play(steps ...step) {
	for _, s := range steps {
		w.do(s)
		w.sleep(10 * time.Second)
	}
}

func (w *world) expectEntry(volume, path, want string) {
	got := w.volume(volume).root.find(path).Attrs.String()
	w.expect(got == want, "%s/%s is %s, want %s", volume, path, got, want)
}

func (w *world) expectReady(volume string, want bool) {
	w.expect(w.volume(volume).record().isReady() == want, "Ready is not %t: %s", want, w.volume(volume).records())
}

func (w *world) walks() []*operation {
	return slices.DeleteFunc(slices.Clone(w.passes), func(o *operation) bool { return o.kind != executor.Walk })
}

func TestAHealthyVolumeIsCheckedWithBackOffAndNoWrite(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(finishedVolume("data"), startPod(member("p", 1, "data")))
		w.sleep(time.Hour)
		w.expect(w.node(1).checks == 1, "an idle volume was checked %d times", w.node(1).checks)
		for i := range 120 {
			w.do(createEntry("p", fmt.Sprint(i), 0o002))
			w.sleep(resync)
		}
		w.expect(w.node(1).checks > 5 && w.node(1).checks < 20, "a busy volume was checked %d times in an hour", w.node(1).checks)
		w.expect(w.takeWrites() == nil, "the agent wrote to the API")
	})
}

func TestAUsersOwnFilesCostNoRequestAndNoFurtherCheck(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(finishedVolume("data"), startPod(member("p", 1, "data")))
		w.node(1).agent.conn.TakeRequests()
		w.do(createEntry("p", "notes", 0o022))
		w.sleep(20 * time.Minute)
		w.expect(w.node(1).checks == 2, "there were %d checks", w.node(1).checks)
		for _, request := range w.node(1).agent.conn.TakeRequests() {
			w.expect(request.Verb == fakeapi.VerbWatch, "the agent asked to %s %s", request.Verb, request.Resource)
		}
	})
}

func TestDriftIsToldUntilItIsCured(t *testing.T) {
	for name, cure := range map[string]step{
		"by a rescan": annotate(onClaim, "data", "rescan", "1"),
		"by maintain": annotate(onClaim, "data", "maintain", "true"),
		"by hand":     newStep(func(w *world) { w.volume("data").root.find("restored").Mode = 0o664 }, "chmod g+w"),
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(finishedVolume("data"), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")), restore("data", "restored"))
				w.sleep(resync)
				w.expectState("p", policy.UpToDate)
				w.expectEntry("data", "restored", "0644 0:100")
				w.expectReady("data", false)
				w.expect(w.volume("data").record().Reason == policy.Drifted, "the record says %s", w.volume("data").records())

				w.play(killAgent(1, time.Second))
				w.expectReady("data", false)
				w.play(cure)
				if name == "by hand" {
					w.sleep(resync)
				}
				w.expectReady("data", true)
				for _, pod := range []string{"p", "q"} {
					told := w.events(w.pod(pod), report.Drifted)
					w.expect(len(told) == 1 && told[0].Type == corev1.EventTypeWarning, "pod %s was told %v", pod, told)
				}
			})
		})
	}
}

func TestARestartKeepsTheWarningOfDriftWhileItChecks(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(createVolume(volumeSpec{name: "data", static: true, latency: 900 * time.Millisecond, tree: []string{"/ 2770 0:100", "f 0644 0:100"}}),
			annotate(onPV, "data", "rescan", "1"), startPod(member("p", 1, "data"))) // The rescan's refusal is a second Warning.
	})
}

func TestATeammatesReadOnlyFileIsNoWarning(t *testing.T) {
	scenario(t, 2, func(w *world) {
		second := member("second", 2, "data")
		second.user = 1001
		w.play(finishedVolume("data"), startPod(member("first", 1, "data")), startPod(second), createEntry("first", "notes", 0o022))
		w.sleep(resync)
		w.expect(len(w.events(w.pod("second"), report.Drifted)) == 1 && !w.warned(w.pod("second")), "want one Normal Event: %v", w.events(w.pod("second")))
		w.expect(len(w.events(w.pod("first"))) == 0, "the file's owner was told")
		w.expect(w.volume("data").records() == nil, "there is a record: %s", w.volume("data").records())
	})
}

func TestASampleDelaysNoStart(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 200, 100*time.Millisecond), startPod(member("first", 1, "data")))
		w.sleep(2 * time.Minute)
		w.volume("data").resets = true
		w.do(restore("data", "new"))
		for checks := w.node(1).checks; w.node(1).checks == checks; {
			w.sleep(time.Second)
		}
		w.do(startPod(member("second", 1, "data")))
		w.sleep(2 * time.Second)
		w.expect(finishedFor(w.volume("data").root.Attrs, 100), "the driver's chmod stands, as the sample goes on")
	})
}

func TestADeniedPodIsToldUntilItsRemedyIsApplied(t *testing.T) {
	for name, spec := range map[string]podSpec{
		"a reader":   {name: "p", node: 1, claim: "data", user: 1000, fsGroup: 1000, readOnly: true},
		"no fsGroup": {name: "p", node: 1, claim: "data", user: 1000},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(createVolume(volumeSpec{name: "data", latency: quick, tree: []string{"/ 0750 0:0", "model 0640 0:0"}}), startPod(spec))
				w.expectReady("data", false)
				w.expect(w.volume("data").record().Reason == policy.NoAccess, "the record says %s", w.volume("data").records())
				w.play(killAgent(1, time.Second), annotate(onClaim, "data", "group", "1000"))
				w.expectEntry("data", "model", "0660 0:1000")
				w.expectReady("data", true)
				w.expect(len(w.events(w.pod("p"), report.NoAccess)) == 1, "want one Warning: %v", w.events(w.pod("p")))
			})
		})
	}
}

// writeOnSIGTERM deletes a pod, which creates a file once the agent has heard of that, and before kubelet's unmount.
func writeOnSIGTERM(pod, name string) step {
	return newStep(func(w *world) {
		p := w.pod(pod)
		p.end()
		w.after(unmountAfter/5, func() {
			p.host.agent.maintainer.notice(p, p.top.create(name, false, perms.Attrs{UID: p.user, GID: p.user, Mode: 0o644}))
		})
	}, "delete pod %s, which creates %s as it stops", pod, name)
}

func TestWhatAnyWriterMakesInAMaintainedVolumeEndsRight(t *testing.T) {
	root := podSpec{name: "p", node: 1, claim: "data"}
	optedOut := member("q", 2, "data") // Otherwise its start would cure the file.
	optedOut.onRootMismatch = true
	write, maintained := createEntry("p", "new", 0o022), annotate(onClaim, "data", "maintain", "true")
	for name, c := range map[string]struct {
		steps   []step
		rescans int
	}{
		"watched":           {[]step{maintained, startPod(root), write}, 0},
		"switched on later": {[]step{startPod(root), write, maintained}, 1},
		"in an overflow":    {[]step{maintained, startPod(root), overflowEvents(1, time.Minute), write}, 1},
		"with no agent":     {[]step{maintained, startPod(root), killAgent(1, 15*time.Second), write}, 1},
		"just before its end": {[]step{maintained, startPod(member("q", 2, "data")), startPod(root),
			newStep(func(w *world) { w.do(write, deletePod("p")) }, "in one instant:")}, 1},
		"while it stops":       {[]step{maintained, startPod(member("q", 2, "data")), startPod(root), writeOnSIGTERM("p", "new")}, 1},
		"long before it stops": {[]step{maintained, startPod(member("q", 2, "data")), startPod(root), write, deletePod("p")}, 0},
		"with no agent until after its end": {[]step{maintained, startPod(root), killAgent(1, 25*time.Second), write, deletePod("p"),
			startPod(optedOut)}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(finishedVolume("data"))
				w.play(c.steps...)
				w.expectEntry("data", "new", "0664 0:100")
				w.expect(len(w.walks()) == c.rescans, "there were %d rescans, want %d", len(w.walks()), c.rescans)
				for _, p := range w.pods {
					w.expect(len(w.events(p)) == 0, "pod %s has Events: %v", p.name, w.events(p))
				}
			})
		})
	}
}

func TestAVolumesLastPodLeavesARescanDueForWhatItWritesWhileItStops(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(finishedVolume("data"), annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")), writeOnSIGTERM("p", "new"))
		left := w.volume("data").record()
		w.expect(left.IsStale(), "the record says %s", left)
	})
}

func TestAWriterOfAnotherGroupIsRepairedForTheTops(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(finishedVolume("data"), annotate(onClaim, "data", "maintain", "true"),
			startPod(podSpec{name: "p", node: 1, claim: "data", fsGroup: 200}), createEntry("p", "new", 0o022))
		w.expectState("p", policy.GroupConflict)
		w.expectEntry("data", "new", "0664 0:100")
	})
}

func TestAReaderOfASubPathHasTheRootReopenedThatItsMountReset(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(createVolume(volumeSpec{name: "data", latency: quick, resets: true, tree: []string{"/ 0755 0:0", "a/ 0755 0:0"}}),
			startPod(member("writer", 1, "data")), startPod(podSpec{name: "reader", node: 2, claim: "data", subPath: "a", user: 1000, readOnly: true}))
		w.expectEntry("data", "", "2775 0:100")
	})
}

func TestADriversResetCostsAMaintainedVolumeNoRescan(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(createVolume(volumeSpec{name: "data", latency: quick, resets: true, tree: []string{"/ 0755 0:0"}}),
			annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")), createEntry("p", "f", 0o002))
		before := len(w.walks())
		w.play(startPod(member("q", 1, "data")), startPod(member("r", 1, "data")))
		w.expect(len(w.walks()) == before, "there were %d rescans", len(w.walks())-before)
	})
}

func TestAnUndoEndsRepairs(t *testing.T) {
	scenario(t, 2, func(w *world) {
		// The top was finished before, and is again after the undo.
		w.play(finishedVolume("data"), restore("data", "old"), annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")),
			startPod(member("q", 2, "data")), createEntry("p", "repaired", 0o022), undo(1, "data"), createEntry("q", "late", 0o022))
		w.do(rescanEvery(time.Minute))
		w.sleep(3 * time.Minute)
		w.expectEntry("data", "old", "0644 0:100")
		w.expectEntry("data", "late", "0644 1000:100")
		w.expectReady("data", true)
		reports := w.node(1).undos[0].reports
		w.expect(len(reports) == 1 && reports[0].Note != "", "the undo is silent about the repairs: %+v", reports)
	})
}

func TestEachMaintainedVolumeGetsOneRescanInEachInterval(t *testing.T) {
	const interval, intervals, volumes = 20 * time.Minute, 3, 4
	scenario(t, 3, func(w *world) {
		w.do(rescanEvery(interval), finishedVolume("plain"), startPod(member("plain", 1, "plain")))
		for i := range volumes {
			name := fmt.Sprint("v", i)
			w.do(finishedVolume(name), annotate(onClaim, name, "maintain", "true"))
			for node := 1; node <= 3; node++ {
				w.do(startPod(member(fmt.Sprint(name, "-", node), node, name)))
			}
		}
		w.sleep(time.Minute)
		w.do(restore("v0", "d/restored"))
		w.sleep(interval)
		w.expectEntry("v0", "d/restored", "0664 0:100")

		before := len(w.walks())
		for range intervals * interval / time.Second {
			w.sleep(time.Second)
			w.expectReady("v0", true)
		}
		rescans, minutes := map[string]int{}, sets.New[time.Time]()
		for _, o := range w.walks()[before:] {
			rescans[o.volume().name]++
			minutes.Insert(o.began.Truncate(time.Minute))
		}
		w.expect(fmt.Sprint(rescans) == "map[v0:3 v1:3 v2:3 v3:3]", "in %d intervals there were %v", intervals, rescans)
		w.expect(minutes.Len() > 2*intervals, "they began in only %d different minutes", minutes.Len())
		w.expect(len(w.events(w.pod("v0-1")))+len(w.events(w.pod("v0-2")))+len(w.events(w.pod("v0-3"))) == 0, "a periodic rescan sent an Event")

		w.play(rescanEvery(0))
		before = len(w.walks())
		w.sleep(2 * interval)
		w.expect(len(w.walks()) == before, "rescans go on, though they are switched off")
	})
}

func TestABackgroundRescanMakesWayForARequestedRescan(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 300, 100*time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(8 * time.Minute) // The first pass, and the pause after it.
		w.play(annotate(onClaim, "data", "maintain", "true"), annotate(onClaim, "data", "rescan", "1"))
		walks := w.walks()
		madeWay := len(walks) == 3 && !walks[1].completed && w.volume("data").record().InProgress.Cause == record.CauseRequested
		w.expect(madeWay, "the walks are %v, and the record says %s", walks, w.volume("data").record())
		w.sleep(resync)
		w.expectReady("data", true)
		w.expect(len(w.walks()) == 3, "the walks are %v", w.walks())
	})
}

func TestAHelperLendsItsMountAndNothingElse(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 3, quick), annotate(onClaim, "data", "group", "100"), startPod(helper("h", 1, "data")))
		w.expect(len(w.passes) == 0, "it caused a pass")
		w.play(annotate(onClaim, "data", "group", ""), startPod(member("p", 1, "data")), deletePod("p"), restore("data", "new"))
		w.sleep(resync)
		w.expect(w.node(1).checks == 1, "there were %d checks", w.node(1).checks)

		w.play(annotate(onClaim, "data", "preview", "1"))
		preview := w.volume("data").record().Preview
		w.expect(preview != nil && preview.Changed == 1, "the preview is %+v", preview)
		w.play(annotate(onClaim, "data", "rescan", "1"))
		w.expectEntry("data", "new", "0664 0:100")

		w.play(undo(1, "data"), startPod(helper("h", 1, "data")))
		w.expectEntry("data", "", "0755 0:0")
		w.play(startPod(member("p", 1, "data")))
		w.expectEntry("data", "", "0755 0:0")
	})
}

func TestAnEmptyScopeHasItsOwnerBeforeTheFirstInstruction(t *testing.T) {
	for name, spec := range map[string]podSpec{
		"with an fsGroup": member("p", 1, "data"),
		"as a subPath":    {name: "p", node: 1, claim: "data", subPath: "homes/ann", user: 1000, fsGroup: 100},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(seeded("data", 0, quick), annotate(onClaim, "data", "owner", "runAsUser"))
				w.do(startPod(spec))
				for w.pod("p").started.IsZero() {
					w.sleep(time.Millisecond)
				}
				w.expectEntry("data", spec.subPath, "2775 1000:100")
				w.sleep(time.Second)

				w.play(createEntry("p", "f", 0o022), chmodTop("p", 0o700), killAgent(1, time.Second), startPod(spec))
				w.expectEntry("data", spec.subPath, "0700 1000:100")
				w.expect(!w.warned(w.pod("p")), "the owner was warned: %v", w.events(w.pod("p")))
				w.do(deletePod("p"))
			})
		})
	}
}

func TestAPodWithNoGroupIsGivenWhatRootOwnsAfterAPreview(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(configure(config.ModeAudit, perms.Safe, config.StaticOptIn),
			createVolume(volumeSpec{name: "data", latency: quick, tree: []string{"/ 2770 0:200", "f 0640 0:200"}}),
			annotate(onClaim, "data", "owner", "runAsUser"), startPod(podSpec{name: "p", node: 1, claim: "data", user: 1000}),
			annotate(onClaim, "data", "preview", "1"))
		preview := w.volume("data").record().Preview
		w.expect(preview != nil && preview.Changed == 2 && preview.Owner == "runAsUser", "the preview is %+v", preview)
		w.expectEntry("data", "f", "0640 0:200")

		w.play(configure(config.ModeFix, perms.Safe, config.StaticOptIn))
		w.expectEntry("data", "f", "0640 1000:200")
		w.expectState("p", policy.UpToDate)
		w.expectReady("data", true)
	})
}

func TestAnInterruptedPassForAnOwnerIsCompleted(t *testing.T) {
	setUp := []step{seeded("data", 3, 100*time.Millisecond), startPod(member("p", 1, "data"))}
	afterEachInterruption(t, setUp, annotate(onClaim, "data", "owner", "runAsUser"), func(w *world, _ time.Time) {
		w.expectEntry("data", "", "2775 1000:100")
		w.expectEntry("data", "f002", "0664 1000:100")
		w.expectReady("data", true)
	})
}

func TestANewOwnerReachesBelowATopThatHasIt(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(createVolume(volumeSpec{name: "data", latency: quick, tree: []string{"/ 2770 1000:100", "roots 0660 0:100", "bobs 0660 1001:100"}}),
			startPod(member("p", 1, "data")), startPod(member("q", 2, "data")), annotate(onClaim, "data", "owner", "runAsUser"))
		w.expectEntry("data", "roots", "0660 1000:100")
		w.expectEntry("data", "bobs", "0660 1001:100")

		w.play(deletePod("p"), deletePod("q"), annotate(onPV, "data", "owner", "1000"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "bobs", "0660 1000:100")

		w.play(undo(1, "data"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "bobs", "0660 1001:100")
		w.play(annotate(onPV, "data", "owner", "1002"))
		w.expectEntry("data", "bobs", "0660 1002:100")
	})
}
