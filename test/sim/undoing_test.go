//go:build linux

package sim

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// rootsData is a tree that a first pass changes all over.
func rootsData(latency time.Duration) volumeSpec {
	return volumeSpec{name: "data", latency: latency, tree: []string{"/ 0755 0:0", "a/ 0755 0:0", "a/f 0644 0:0", "f 0644 0:0"}}
}

func bulkyData() step {
	spec := rootsData(quick)
	spec.bulky = true
	return createVolume(spec)
}

// expectOriginal compares the volume data with the tree that it was created with.
func (w *world) expectOriginal() {
	v := w.volume("data")
	original := newTree(v.tree)
	original.holdsAny(func(e *entry) bool {
		w.expectEntry("data", e.path, e.Attrs.String())
		return false
	})
	w.expectEntry("data", "", original.Attrs.String())
}

// expectUndo is for a node's latest undo. Its error must hold the text, and without a text there must be none.
func (w *world) expectUndo(node int, failure string) {
	undos := w.node(node).undos
	u := undos[len(undos)-1]
	asExpected := u.err == nil
	if failure != "" {
		asExpected = u.err != nil && strings.Contains(u.err.Error(), failure)
	}
	w.expect(u.ended && asExpected, "the undo on node%d stands at %+v, want the error %q", node, *u, failure)
}

func (w *world) expectNoHold(volume string) {
	r := w.volume(volume).record()
	w.expect(len(r.Holds) == 0 && len(r.IncompleteUndos) == 0 && !r.Undone, "the record of %s says %s", volume, r)
}

// passOnTwoNodes has node1 give the volume to group 100, and then node2 to group 200.
func (w *world) passOnTwoNodes() {
	w.play(startPod(member("p", 1, "data")), deletePod("p"), annotate(onClaim, "data", "group", "200"),
		startPod(member("q", 2, "data")), startPod(member("p", 1, "data")))
	w.expectEntry("data", "f", "0664 0:200")
}

func TestTheFirstNodeUndoesTheCopiedPassesOfAll(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.do(createVolume(rootsData(quick)))
		w.passOnTwoNodes()
		w.play(undo(1, "data"))
		w.expectUndo(1, "")
		w.expectOriginal()

		w.play(deletePod("q"), annotate(onClaim, "data", "group", "300"))
		w.expectEntry("data", "f", "0664 0:300")
		w.play(startPod(helper("h", 2, "data")), undo(2, "data"))
		w.expectUndo(2, "")
		w.expectOriginal()
	})
}

func TestLargeJournalsAreUndoneOnlyInTurn(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.do(bulkyData())
		w.passOnTwoNodes()
		w.play(undo(1, "data"))
		w.expectUndo(1, "on node node2 first")
		w.expectEntry("data", "f", "0664 0:200")
		w.expectNoHold("data")

		w.play(deletePod("q"), annotate(onClaim, "data", "group", "300"), startPod(helper("h", 2, "data")))
		w.expectEntry("data", "f", "0664 0:300")
		w.play(undo(1, "data"))
		w.expectUndo(1, "on node node2 first")
		w.play(undo(2, "data"))
		w.expectUndo(2, "on node node1 first")
		w.expect(w.volume("data").record().unreadyFor() == record.ReasonUndoIncomplete, "the record says %s", w.volume("data").record())
		w.play(undo(1, "data"))
		w.expectUndo(1, "")
		w.expectOriginal()
		w.expect(w.volume("data").record().saysUndone(), "the record says %s", w.volume("data").record())
	})
}

func TestAKilledUndoIsNotReadyAndResumes(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.do(seeded("data", 30, 100*time.Millisecond), startPod(member("p", 1, "data")))
		w.sleep(time.Minute)
		w.do(undo(1, "data"))
		w.sleep(3 * time.Second)
		w.play(killAgent(1, 20*time.Second))
		w.expectEntry("data", "f029", "0644 0:0")
		w.expectEntry("data", "f000", "0664 0:100")
		w.expect(w.volume("data").record().unreadyFor() == record.ReasonUndoIncomplete, "the record says %s", w.volume("data").record())
		w.sleep(time.Minute)
		w.expectOriginal()
		w.expect(w.volume("data").record().saysUndone(), "the record says %s", w.volume("data").record())
	})
}

// undoInterruptions adds those that bear on journals and on the undo's own requests.
func undoInterruptions() map[string][]step {
	all := interruptions()
	all["lost replies"] = []step{loseReplies(1, 2*time.Second)}
	all["a lost state directory"] = []step{loseStateDir(1)}
	return all
}

// Over a slow API, a moment also falls between each two requests.
func delayAPI(d time.Duration) step {
	return failAPI(1, d, "takes 50ms to answer", apiFault{Fault: fakeapi.Fault{Delay: 50 * time.Millisecond}})
}

func TestAnInterruptedUndoIsWholeOrHasNotBegun(t *testing.T) {
	t.Parallel()
	for name, interruption := range undoInterruptions() {
		t.Run(name, func(t *testing.T) {
			atEachMoment(t, 2*time.Second, 100*time.Millisecond, func(w *world, moment time.Duration) {
				heir := member("p", 1, "data")
				heir.fsGroup = 200
				w.play(createVolume(rootsData(30*time.Millisecond)), startPod(member("p", 1, "data")))
				w.play(annotate(onClaim, "data", "group", "200"), startPod(heir))
				w.do(delayAPI(moment), undo(1, "data"))
				w.sleep(moment)
				w.do(interruption...)
				w.sleep(2 * time.Minute)
				switch r := w.volume("data").record(); {
				case r.saysUndone():
					w.expectOriginal()
				case r.isReady():
					w.expectEntry("data", "f", "0664 0:200")
				default:
					needsAnAdmin := name == "a stale mount" || name == "a lost state directory"
					w.expect(needsAnAdmin && r.unreadyFor() == record.ReasonUndoIncomplete, "the record says %s", r)
				}
				w.play(undo(1, "data"))
				w.expectUndo(1, "")
				w.expectOriginal()
			})
		})
	}
}

func TestAnInterruptedPassIsUndoneByAnotherNode(t *testing.T) {
	t.Parallel()
	for name, interruption := range undoInterruptions() {
		t.Run(name, func(t *testing.T) {
			atEachMoment(t, 1500*time.Millisecond, 100*time.Millisecond, func(w *world, moment time.Duration) {
				w.do(createVolume(rootsData(30*time.Millisecond)), delayAPI(moment), startPod(member("p", 1, "data")))
				w.sleep(moment)
				w.do(interruption...)
				w.sleep(2 * time.Minute)
				w.play(startPod(helper("h", 2, "data")), undo(2, "data"))
				if name == "a lost state directory" && w.node(2).undos[0].err != nil {
					w.expectUndo(2, "its journal is lost")
					return
				}
				w.expectUndo(2, "")
				w.expectOriginal()
			})
		})
	}
}

func TestACopiedJournalOutlivesItsNode(t *testing.T) {
	for name, loss := range map[string]step{"its state directory is lost": loseStateDir(1), "it is deleted": deleteNode(1)} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(createVolume(rootsData(quick)), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")), loss, undo(2, "data"))
				w.expectUndo(2, "")
				w.expectOriginal()
			})
		})
	}
}

func TestAnUndoWithoutItsJournalFailsAndSetsNoHold(t *testing.T) {
	for failure, loss := range map[string]step{"its journal is lost": loseStateDir(1), "that node is gone": deleteNode(1)} {
		t.Run(failure, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(bulkyData(), annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")))
				w.play(loss, undo(2, "data"))
				w.expectUndo(2, failure)
				w.expectNoHold("data")
				w.play(createEntry("q", "new", 0o022))
				w.expectEntry("data", "new", "0664 1000:100")
			})
		})
	}
}

func TestAnUndoOnAStaleMountTakesItsHoldBack(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(createVolume(rootsData(quick)), startPod(member("p", 1, "data")))
		w.do(failStorage("data", isStale, 1, 5*time.Second))
		w.play(undo(1, "data"))
		w.expectUndo(1, "is not undone yet")
		w.sleep(time.Minute)
		w.expectNoHold("data")
		w.expectState("p", policy.UpToDate)
	})
}

func TestManySubPathsAreAllUndone(t *testing.T) {
	const count = 140
	scenario(t, 2, func(w *world) {
		w.do(homes(count))
		w.startResidents(count, 100*time.Millisecond)
		w.sleep(time.Second)
		w.expect(len(w.walks()) == count, "%d pods caused %d walks", count, len(w.walks()))
		w.endPods()
		w.play(startPod(helper("h", 1, "data")), undo(1, "data"))
		w.sleep(time.Minute)
		w.expectUndo(1, "")
		w.expectOriginal()

		w.play(startPod(onSubPath("again", "users/home139")))
		w.expectOriginal()
	})
}

func TestASecondUndoLeavesAnAdminsChange(t *testing.T) {
	for name, first := range map[string]step{"of the whole volume": undo(1, "data"), "of a subPath": undoSubPath(1, "data", "a")} {
		t.Run("after one "+name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(createVolume(rootsData(quick)), startPod(member("p", 1, "data")), startPod(member("q", 2, "data")), first)
				w.expectEntry("data", "a/f", "0644 0:0")
				w.play(chgrp("data", "a/f", 100), first, undo(2, "data"))
				w.expectUndo(1, "")
				w.expectUndo(2, "")
				w.expectEntry("data", "a/f", "0644 0:100")
				w.expectEntry("data", "f", "0644 0:0")
			})
		})
	}
}

func TestAnEmptyVolumeGetsItsAttributesBack(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(holding("/ 0700 33:33"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "", "2770 33:100")
		w.play(deleteNode(1), startPod(member("q", 2, "data")), undo(2, "data"))
		w.expectUndo(2, "")
		w.expectOriginal()
	})
}

func TestARestartSendsNoEventOverAnUndoneClaim(t *testing.T) {
	for name, spec := range map[string]podSpec{"to a pod that runs as root": rootPod("p", 100), "for want of consent": member("p", 1, "data")} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				empty := volumeSpec{name: "data", static: true, latency: slow, tree: []string{"/ 0755 0:0"}}
				w.play(createVolume(empty), startPod(spec), undo(1, "data"), restore("data", "f"), killAgent(1, time.Second))
				w.expectState("p", policy.Disabled)
				told := w.events(w.pod("p"))
				w.expect(len(told) == 1 && told[0].Reason == string(report.Fixed), "the pod's Events are %v", told)
			})
		})
	}
}

func TestAPassThatCannotBeRecordedChangesNothing(t *testing.T) {
	const outage = time.Minute
	noDirectory := newStep(func(w *world) { // Unlike a mode, a file in its place stops root too.
		n := w.node(1)
		n.must(os.Remove(n.journalDir()))
		n.must(os.WriteFile(n.journalDir(), nil, 0o600))
		w.after(outage, func() { n.must(os.Remove(n.journalDir())) })
	}, "the journals' directory cannot be written for %s", outage)
	for name, c := range map[string]struct {
		fault, cure step
		cause       string
	}{
		"no directory": {noDirectory, requestRescan("1"), "journal"},
		"no room":      {limitJournals(4096), limitJournals(config.Default().JournalMaxSize), "journalMaxSize"},
		"no object":    {forbid(1, fakeapi.VerbCreate, cluster.PassResource().Resource, outage), requestRescan("1"), "VolumeOwnershipPass"},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(createVolume(rootsData(quick)), seeded("empty", 0, quick), c.fault, startPod(member("p", 1, "data")), startPod(member("q", 1, "empty")))
				w.sleep(outage / 2)
				w.expectOriginal()
				w.expectState("q", policy.UpToDate)
				told := w.events(w.pod("p"))
				w.expect(w.warned(w.pod("p")) && strings.Contains(told[0].Message, c.cause), "the pod's Events are %v", told)
				w.expect(len(w.storedPasses()) == 0, "the passes are %+v", w.storedPasses())

				w.play(c.cure)
				w.sleep(5 * time.Minute)
				w.expectState("p", policy.UpToDate)
			})
		})
	}
}

func TestWithoutJournalsAPassGoesOnAndAnUndoSaysWhy(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(limitJournals(0), createVolume(rootsData(quick)), startPod(member("p", 1, "data")), undo(1, "data"))
		w.expectUndo(1, "journalMaxSize was 0")
		w.expectState("p", policy.UpToDate)
		w.expectNoHold("data")
	})
}

// sharedExport gives all static volumes consent. It returns the steps that create
// the volumes data and other, which lead to one tree.
func (w *world) sharedExport(latency time.Duration) (data, other step) {
	w.do(configure(config.ModeFix, perms.Safe, config.StaticFix))
	spec := rootsData(latency)
	spec.static = true
	return createVolume(spec), createVolume(volumeSpec{name: "other", static: true, exportOf: "data"})
}

func TestAHoldCoversEveryClaimOfAnExport(t *testing.T) {
	for _, comesLater := range []bool{false, true} {
		for _, rescanned := range []string{"data", "other"} {
			t.Run(fmt.Sprintf("comes later %t, rescan of %s", comesLater, rescanned), func(t *testing.T) {
				scenario(t, 2, func(w *world) {
					data, other := w.sharedExport(quick)
					w.play(data, startPod(member("p", 1, "data")))
					steps := []step{other, startPod(member("q", 2, "other")), undo(1, "data")}
					if comesLater {
						steps = slices.Concat(steps[2:], steps[:2])
					}
					w.play(steps...)
					w.play(startPod(member("r", 2, "other")))
					w.sleep(time.Minute)
					w.expectUndo(1, "")
					w.expectOriginal()
					w.expectState("q", policy.Disabled)
					w.expect(!w.warned(w.pod("q")), "the other claim's pod was warned: %v", w.events(w.pod("q")))

					w.play(annotate(onPV, rescanned, "rescan", "1"))
					w.sleep(time.Minute)
					w.expectEntry("data", "f", "0664 0:100")
					for _, p := range w.pods {
						w.expectState(p.name, policy.UpToDate)
						w.expect(!p.record().saysUndone(), "the record of %s says %s", p.claim, p.record())
					}
				})
			})
		}
	}
}

// killInMidUndo leaves the volume data half undone, and node1 without an agent for two minutes.
func (w *world) killInMidUndo() {
	w.do(undo(1, "data"))
	for f := w.volume("data").root.find("f"); f.Mode != 0o644 && !w.node(1).undos[0].ended; {
		w.sleep(10 * time.Millisecond)
	}
	w.do(killAgent(1, 2*time.Minute))
	w.sleep(30 * time.Second)
	w.expectEntry("data", "f", "0644 0:0")
	w.expectEntry("data", "a/f", "0664 0:100")
}

func TestARescanOverrulesAKilledUndo(t *testing.T) {
	for _, rescanned := range []string{"data", "other"} {
		t.Run("through "+rescanned, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				data, other := w.sharedExport(100 * time.Millisecond)
				w.play(data, other, startPod(member("p", 1, "data")), startPod(member("q", 2, rescanned)))
				w.killInMidUndo()
				w.do(annotate(onPV, rescanned, "rescan", "1"))
				w.sleep(5 * time.Minute)
				w.expectEntry("data", "f", "0664 0:100")
				w.expectState("p", policy.UpToDate)
				w.expectState("q", policy.UpToDate)
			})
		})
	}
}

func TestANodeResumesNoUndoThatItDoesNotKnowItBegan(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(createVolume(rootsData(quick)), startPod(member("p", 1, "data")))
		w.play(overwriteRecord("data", `{"incompleteUndos": [{"node": "node1"}]}`))
		w.expectEntry("data", "f", "0664 0:100")
	})
}

func TestAKilledUndoHoldsAClaimThatComesLater(t *testing.T) {
	scenario(t, 2, func(w *world) {
		data, other := w.sharedExport(100 * time.Millisecond)
		w.play(data, startPod(member("p", 1, "data")))
		w.killInMidUndo()
		w.play(other, startPod(member("q", 2, "other")))
		w.sleep(5 * time.Minute)
		w.expectOriginal()
		w.expect(len(w.walks()) == 1, "the walks are %v", w.walks())
		w.expect(w.volume("other").record().saysUndone(), "the record says %s", w.volume("other").record())
	})
}

func TestAnUndoOfAMissingSubPathHoldsNoClaim(t *testing.T) {
	scenario(t, 2, func(w *world) {
		data, other := w.sharedExport(quick)
		w.play(data, startPod(member("p", 1, "data")), undoSubPath(1, "data", "typo"))
		w.expectUndo(1, "is not undone yet")
		w.expectNoHold("data")
		w.play(restore("data", "new"), other, startPod(podSpec{name: "q", node: 2, claim: "other", user: 1000, fsGroup: 100, always: true}))
		w.expectNoHold("other")
		w.expectEntry("data", "new", "0664 0:100")
	})
}

func TestAPassOverASubPathLeavesAKilledUndoIncomplete(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(createVolume(rootsData(100*time.Millisecond)), startPod(member("p", 1, "data")))
		w.killInMidUndo()
		w.play(deletePod("p"), startPod(podSpec{name: "q", node: 2, claim: "data", subPath: "new", user: 1000, fsGroup: 200}))
		w.play(restore("data", "new/f"), startPod(podSpec{name: "q", node: 2, claim: "data", subPath: "new", user: 1000, fsGroup: 200, always: true}))
		w.sleep(cluster.LeaseDuration)
		w.expectEntry("data", "new/f", "0664 0:200")
		w.play(startPod(helper("h", 1, "data")))
		w.sleep(5 * time.Minute)
		w.expectEntry("data", "new/f", "0664 0:200")
		w.expect(w.volume("data").record().unreadyFor() == record.ReasonUndoIncomplete, "the record says %s", w.volume("data").record())
	})
}
