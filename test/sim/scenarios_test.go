//go:build linux

package sim

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// scenario runs a script, under all the invariants of a random history.
func scenario(t *testing.T, nodes int, script func(*world)) {
	t.Helper()
	t.Parallel()
	if found := simulate(t, nodes, script); found != nil {
		t.Fatal(found)
	}
}

// expect is an invariant of one scenario.
func (w *world) expect(holds bool, format string, args ...any) {
	if !holds {
		w.broke("what the scenario expects", format, args...)
	}
}

func (w *world) expectState(pod string, want policy.State) {
	got := w.pod(pod).status()
	w.expect(got.State == want, "pod %s is %s (%s), want %s", pod, got.State, got.Cause, want)
}

// seeded is a volume of root's with that many files. A walk takes three calls for each.
func seeded(name string, files int, latency time.Duration) step {
	tree := []string{"/ 0755 0:0"}
	for i := range files {
		tree = append(tree, fmt.Sprintf("f%03d 0644 0:0", i))
	}
	create := createVolume(volumeSpec{name: name, latency: latency, tree: tree})
	create.text = fmt.Sprintf("create volume %s with %d files, at %s a call", name, files, latency)
	return create
}

func member(name string, node int, claim string) podSpec {
	return podSpec{name: name, node: node, claim: claim, user: 1000, fsGroup: 100}
}

func underAlways(name string) podSpec {
	spec := member(name, 1, "data")
	spec.always = true
	return spec
}

func TestAPodIsDeletedInMidPass(t *testing.T) {
	for name, successor := range map[string]int{"on the same node": 1, "on another node": 2} {
		t.Run("and the pass goes on "+name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.do(seeded("data", 30, 100*time.Millisecond), startPod(member("first", 1, "data")))
				w.sleep(time.Second)
				w.do(startPod(member("second", successor, "data")))
				w.sleep(2 * time.Second)
				w.expect(len(w.passes) == 1 && w.passes[0].counts.Changed > 1, "no pass is under way")

				w.do(deletePod("first"))
				w.sleep(unmountAfter)
				w.expect(len(w.pod("first").mounts) == 0, "kubelet's first try to unmount failed")
				w.expect(w.volume("data").root.Mode&setgid == 0, "the top is marked, though the pass was cut short")

				w.sleep(resync)
				w.expectState("second", policy.UpToDate)
				w.expect(w.volume("data").root.find("f029").GID == 100, "the last file was not reached")
				w.expect(len(w.events(w.pod("second"), report.Fixed)) == 1, "the second pod has no Event of its pass")
				w.expect(!w.warned(w.pod("second")), "the second pod was warned")
			})
		})
	}
	t.Run("and no pod is left", func(t *testing.T) {
		scenario(t, 1, func(w *world) {
			w.do(seeded("data", 30, 100*time.Millisecond), startPod(member("only", 1, "data")))
			w.sleep(3 * time.Second)
			w.do(deletePod("only"))
			w.sleep(unmountAfter)
			w.expect(len(w.pod("only").mounts) == 0, "kubelet's first try to unmount failed")
			w.expect(len(fakeapi.List[*coordinationv1.Lease](w.api)) == 0, "the Lease is still held")
			w.expect(len(w.events(w.pod("only"), report.Failed)) == 1, "nobody is told that the pass was given up")
		})
	})
}

func TestStaleMountsDoNotCrowdOutRoutineProbes(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const stale = 45
		for i := range stale + 1 {
			name := fmt.Sprint("v", i)
			w.do(seeded(name, 0, time.Millisecond), startPod(member(name, 1, name)))
		}
		w.sleep(10 * time.Second)
		for i := range stale {
			w.do(failStorage(fmt.Sprint("v", i+1), isStale, everyNode, 6*resync))
		}
		// Among so many scopes, each is probed at every other resync.
		for range 2 {
			from := time.Now()
			w.sleep(3 * resync)
			w.expect(w.pod("v0").mounts[0].probed.After(from), "the healthy volume had no probe in %s", time.Since(from))
		}
	})
}

func TestHungWalksDelayNoOtherVolume(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const hung = 20 // More than may walk at a time.
		for i := range hung {
			name := fmt.Sprint("v", i)
			w.do(seeded(name, 20, 100*time.Millisecond), startPod(member(name, 1, name)))
		}
		w.sleep(2 * time.Second)
		for i := range hung {
			w.do(failStorage(fmt.Sprint("v", i), hangs, everyNode, time.Minute))
		}
		w.do(seeded("empty", 0, time.Millisecond), startPod(member("new", 1, "empty")))
		w.do(seeded("full", 10, time.Millisecond), startPod(member("old", 1, "full")))
		w.sleep(mountAfter + createAfter + runAfter)
		w.expectState("new", policy.UpToDate)
		w.sleep(15 * time.Second)
		w.expectState("old", policy.UpToDate)
		w.expectState("v0", policy.Stalled)
	})
}

func TestNodesThatWaitForALeaseBackOff(t *testing.T) {
	const nodes = 8
	scenario(t, nodes, func(w *world) {
		w.do(seeded("data", 300, 100*time.Millisecond), startPod(member("walker", 1, "data")))
		w.sleep(time.Second)
		for n := 2; n <= nodes; n++ {
			w.do(startPod(member(fmt.Sprint("waiter", n), n, "data")))
		}
		w.sleep(20 * time.Second)
		for _, n := range w.nodes {
			n.probes = 0
			n.agent.conn.TakeRequests()
		}

		w.sleep(time.Minute)
		w.expect(len(w.passes) == 1 && w.passes[0].ended.IsZero(), "the first walk is not the only one, or is over")
		for _, n := range w.nodes[1:] {
			requests := len(n.agent.conn.TakeRequests())
			w.expect(n.probes <= 10 && requests <= 10, "in a minute, %s made %d probes and %d requests", n.name, n.probes, requests)
		}
	})
}

func TestASlowProbeIsNotAStall(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(createVolume(volumeSpec{name: "slow", latency: 1800 * time.Millisecond, probeCalls: 7, tree: []string{"/ 2770 0:100"}}),
			startPod(member("p", 1, "slow")))
		for range 2 * resync / (100 * time.Millisecond) {
			w.sleep(100 * time.Millisecond)
			w.expect(w.pod("p").status().State != policy.Stalled, "the scope is Stalled, though its server answers")
		}
		w.expectState("p", policy.UpToDate)
		w.expect(!w.warned(w.pod("p")), "the pod was warned")

		w.do(failStorage("slow", hangs, everyNode, 2*resync))
		w.sleep(resync + 15*time.Second)
		w.expectState("p", policy.Stalled)
	})
}

func TestADryRunOfUndoDoesNotWait(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const scopes = 3
		w.do(createVolume(volumeSpec{name: "homes", latency: time.Millisecond, tree: []string{
			"/ 0755 0:0", "0/ 0755 0:0", "0/f 0644 0:0", "1/ 0755 0:0", "1/f 0644 0:0", "2/ 0755 0:0", "2/f 0644 0:0",
		}}))
		for i := range scopes {
			spec := member(fmt.Sprint("p", i), 1, "homes")
			spec.subPath = fmt.Sprint(i)
			w.do(startPod(spec))
		}
		w.sleep(10 * time.Second)

		w.do(undoDryRun(1, "homes"))
		w.sleep(100 * time.Millisecond)
		dryRun := w.node(1).undos[0]
		w.expect(dryRun.ended && dryRun.err == nil && len(dryRun.reports) == scopes, "after 100ms, the dry run stands at %+v", *dryRun)
	})
}

func TestAnUndoWaitsForASlowAPIToTakeItsHold(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 3, time.Millisecond), startPod(member("p", 1, "data")))
		w.do(failAPI(1, time.Minute, "takes 2s to answer", apiFault{Fault: fakeapi.Fault{Delay: 2 * time.Second}}), undo(1, "data"))
		w.sleep(time.Minute)
		undone := w.node(1).undos[0]
		w.expect(undone.ended && undone.err == nil, "the undo stands at %+v", *undone)
	})
}

func TestANodeThatLosesItsLeaseStopsWalking(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.do(seeded("data", 200, 100*time.Millisecond), startPod(member("cut-off", 1, "data")))
		w.sleep(2 * time.Second)
		w.do(startPod(member("heir", 2, "data")), cutOffAPI(1, 3*time.Minute))
		w.sleep(2 * time.Minute)
		w.expectState("heir", policy.UpToDate)
	})
}

// Whichever group wins, the other must not take the volume once it has seen that.
func TestTwoGroupsRaceForAnEmptyVolume(t *testing.T) {
	for lead := time.Duration(0); lead < time.Second; lead += 50 * time.Millisecond {
		t.Run(lead.String(), func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				rival := member("second", 2, "data")
				rival.fsGroup = 200
				w.do(seeded("data", 0, 100*time.Millisecond), startPod(member("first", 1, "data")))
				w.sleep(lead)
				w.do(startPod(rival))
			})
		})
	}
}

func TestAnOwnersChmodStandsUntilAPodStarts(t *testing.T) {
	const closed = 0o2750
	scenario(t, 2, func(w *world) {
		owned := createVolume(volumeSpec{name: "data", latency: time.Millisecond, tree: []string{"/ 0755 1000:0", "f 0644 1000:0"}})
		w.do(owned, startPod(member("owner", 1, "data")))
		w.sleep(10 * time.Second)
		w.do(chmodTop("owner", closed))
		w.sleep(2 * resync)
		w.do(killAgent(1, time.Second))
		w.sleep(2 * resync)
		w.expectState("owner", policy.Private)

		w.do(startPod(member("next", 2, "data")))
		w.sleep(mountAfter + createAfter + runAfter)
		w.expect(finishedFor(w.volume("data").root.Attrs, 100), "the next pod starts on a top that is not finished")
	})
}

func TestADriversChmodIsCorrectedBeforeTheContainerStarts(t *testing.T) {
	reader, groupless, part := member("p", 2, "data"), member("p", 2, "data"), member("p", 2, "data")
	reader.readOnly, groupless.fsGroup, part.subPath = true, 0, "a"
	for name, spec := range map[string]podSpec{"a writer": member("p", 2, "data"), "a reader": reader, "no group": groupless, "a subPath": part} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				resetting := volumeSpec{name: "data", resets: true, latency: time.Millisecond, tree: []string{"/ 0755 0:0", "a/ 0755 0:0"}}
				w.do(createVolume(resetting), startPod(member("first", 1, "data")))
				w.sleep(10 * time.Second)
				w.do(startPod(spec))
				w.sleep(mountAfter + createAfter + runAfter)
				if spec == member("p", 2, "data") {
					w.expect(w.pod("p").canWrite(w.pod("p").top), "the pod starts on a closed top")
				}
				w.sleep(2 * resync)
				w.expectState("first", policy.UpToDate)
			})
		})
	}
}

func TestAnEmptyVolumeNeedsNoRequestAfterItsMount(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 0, time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(mountAfter / 2)
		w.do(cutOffAPI(1, time.Minute))
		w.sleep(mountAfter/2 + createAfter)
		w.expect(finishedFor(w.volume("data").root.Attrs, 100), "the top is not finished")
	})
}

func TestAPreviewChangesNothing(t *testing.T) {
	for _, mode := range []config.Mode{config.ModeFix, config.ModeAudit} {
		t.Run(mode.String(), func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				drifted := volumeSpec{name: "data", latency: time.Millisecond, tree: []string{"/ 2770 0:100", "f 0644 0:0"}}
				optedOut := member("p", 1, "data") // Otherwise its start would cure the file.
				optedOut.onRootMismatch = true
				w.do(configure(mode, perms.Safe, config.StaticOptIn), createVolume(drifted), startPod(optedOut))
				w.do(annotate(onClaim, "data", "preview", "1"))
				w.sleep(10 * time.Second)
				v := w.volume("data")
				w.expect(v.record().Preview != nil && v.record().Preview.Changed == 1, "the record says %s", v.records())
				w.expect(v.root.find("f").GID == 0, "the file was changed")
			})
		})
	}
}

func TestTheGateOpensOnlyOnAFinishedTop(t *testing.T) {
	for name, files := range map[string]int{"empty": 0, "with data": 20} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.do(seeded("data", files, 100*time.Millisecond), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")))
				w.sleep(mountAfter)
				for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); w.sleep(100 * time.Millisecond) {
					for _, p := range w.pods {
						w.expect(!p.host.admits(p) || finishedFor(p.top.Attrs, 100), "pod %s is admitted to a top that is not finished", p.name)
					}
				}
				for _, p := range w.pods {
					w.expect(p.host.admits(p), "pod %s is still held", p.name)
				}
			})
		})
	}
}

func TestTheGateFailsOpen(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 20, 100*time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(2 * time.Second)
		w.do(failStorage("data", hangs, everyNode, time.Minute))
		w.expect(!w.node(1).admits(w.pod("p")), "the pod is admitted in mid-pass")
		w.sleep(15 * time.Second)
		w.expect(w.node(1).admits(w.pod("p")), "the pod is held for a storage that hangs")
	})
}

func TestAnotherPodsMountHandsNothingOver(t *testing.T) {
	scenario(t, 1, func(w *world) {
		old, reader := member("old", 1, "data"), member("reader", 1, "data")
		old.user, old.fsGroup, reader.readOnly = 0, 200, true
		resetting := volumeSpec{name: "data", resets: true, latency: time.Millisecond, tree: []string{"/ 0755 0:0", "f 0644 0:0"}}
		w.do(createVolume(resetting), annotate(onClaim, "data", "group", "fsGroup"))
		for _, spec := range []podSpec{old, member("new", 1, "data"), reader} {
			w.do(startPod(spec))
			w.sleep(time.Minute)
		}
		w.expectState("new", policy.UpToDate)
		w.expect(len(w.events(w.pod("old"), report.Fixed)) == 1, "the volume went back to the old pod's group")
	})
}

func TestACheckpointForNoWorkBlocksNoRescan(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 3, time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(10 * time.Second)
		since := time.Now()
		w.do(overwriteRecord("data", `{"root": {"owed": [{"kind": "Rescan"}], "unfinished": {"group": 100, "checkpoint": "nonsense"}}}`))
		w.do(annotate(onClaim, "data", "rescan", "1"))
		w.sleep(time.Minute)
		expectFullPass(w, since)
	})
}
