//go:build linux

package sim

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func viewer(name string, node int) podSpec {
	return podSpec{name: name, node: node, claim: "data", user: 1000, readOnly: true}
}

func walkedByKubelet(tree ...string) step {
	return createVolume(volumeSpec{name: "data", latency: quick, underFile: true, tree: tree})
}

func (w *world) claimEvents(claim string) []*corev1.Event {
	return slices.DeleteFunc(fakeapi.List[*corev1.Event](w.api), func(e *corev1.Event) bool { return e.InvolvedObject.UID != w.volume(claim).claimUID() })
}

// expectUnready takes the name that both Ready's reason and the state have.
func (w *world) expectUnready(state policy.State, phrase string) {
	r := w.volume("data").record()
	w.expect(r.unreadyFor() == string(state) && r.State == state && strings.Contains(r.Cause+r.Remedy, phrase), "want %s and %q in the record %s", state, phrase, r)
}

// followRemedy sets the annotations that the record's first remedy gives.
func (w *world) followRemedy() {
	remedy := w.volume("data").record().Remedy
	asked := regexp.MustCompile(`rwx-fsgroup/(\w+)=(\w+)`).FindAllStringSubmatch(remedy, -1)
	w.expect(asked != nil, "the remedy gives no annotation: %s", remedy)
	for _, annotation := range asked {
		w.play(annotate(onClaim, "data", annotation[1], annotation[2]))
	}
}

func TestRootsClosedDirectoryIsNoAccessUntilItHasAnOwner(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 0755 0:0", "data/ 0700 0:0"), startPod(member("p", 1, "data")))
		w.expectUnready(policy.NoAccess, "rwx-fsgroup/owner=")
		w.expect(len(w.events(w.pod("p"), report.NoAccess)) == 1 && len(w.claimEvents("data")) == 1, "want one Warning each for the pod and the claim")
		w.followRemedy()
		w.expect(w.pod("p").denial() == nil, "the remedy has not let the pod in")
		w.expectReady("data", true)
	})
}

func TestAReaderIsToldOfRootsUnreadableFile(t *testing.T) {
	for _, file := range []string{"model 0600 0:0", "model 0640 0:0"} {
		t.Run(file, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(holding("/ 0755 0:0", "readme 0644 0:0", file), startPod(viewer("p", 1)))
				w.expectUnready(policy.NoAccess, `"model"`)
				w.expect(w.warned(w.pod("p")) && w.passes == nil, "want a Warning and no pass")
				w.volume("data").root.find("model").Mode = 0o644
				w.sleep(2 * resync)
				w.expect(w.volume("data").record().unreadyFor() == "", "the Warning outlasts a chmod on the server")
			})
		})
	}
}

func TestOnlyTheStorageKnowsThatItIgnoresTheFSGroup(t *testing.T) {
	scenario(t, 1, func(w *world) {
		primary := podSpec{name: "primary", node: 1, claim: "data", user: 100, fsGroup: 100}
		w.play(createVolume(volumeSpec{name: "data", latency: quick, managesGIDs: true, tree: []string{"/ 0755 0:0"}}), startPod(primary))
		w.expectReady("data", true)
		w.play(startPod(member("p", 1, "data")))
		w.expectUnready(policy.NoAccess, "manage-gids")
		w.expect(w.warned(w.pod("p")) && !w.warned(w.pod("primary")), "want a Warning only for the pod whose group is a supplementary one")
	})
}

func TestTheStorageIsAskedInsideTheNodesBudget(t *testing.T) {
	scenario(t, 1, func(w *world) {
		const volumes, movingAtOnce = 24, 16
		for i := range volumes {
			name := fmt.Sprint("v", i)
			w.do(createVolume(volumeSpec{name: name, latency: 100 * time.Millisecond, tree: []string{"/ 2770 0:100"}}))
			for user := range uint32(2) {
				w.do(startPod(podSpec{name: fmt.Sprint(name, "-", user), node: 1, claim: name, user: 1000 + user, fsGroup: 100}))
			}
		}
		w.sleep(10 * time.Second)
		most := w.node(1).mostAsking
		w.expect(most > 1 && most <= movingAtOnce, "%d questions were under way at once, want several and at most %d", most, movingAtOnce)
	})
}

func TestOnAVolumeThatKubeletWalks(t *testing.T) {
	teammate := podSpec{name: "mate", node: 2, claim: "data", user: 1001, fsGroup: 100}
	team := func(w *world) {
		w.play(walkedByKubelet("/ 0755 0:0", "old 0644 0:0"), startPod(member("p", 1, "data")), startPod(teammate))
		w.expectState("p", policy.UpToDate)
		w.expect(w.passes == nil && len(w.events(w.pod("p"))) == 0, "the agent has not left the first pass to kubelet")
	}
	t.Run("a rescan opens a teammate's new file", func(t *testing.T) {
		scenario(t, 2, func(w *world) {
			team(w)
			w.play(createEntry("mate", "new", 0o022), annotate(onClaim, "data", "rescan", "1"))
			w.expectEntry("data", "new", "0664 1001:100")
			w.expectReady("data", true)
		})
	})
	t.Run("and so does maintain", func(t *testing.T) {
		scenario(t, 2, func(w *world) {
			team(w)
			w.play(annotate(onClaim, "data", "maintain", "true"), createEntry("mate", "new", 0o022))
			w.expectEntry("data", "new", "0664 1001:100")
		})
	})
	t.Run("a pod that loses it to another group is told, and it is not taken back", func(t *testing.T) {
		scenario(t, 2, func(w *world) {
			w.play(walkedByKubelet("/ 0750 0:0", "old 0640 0:0"), annotate(onClaim, "data", "maintain", "true"), startPod(member("p", 1, "data")),
				startPod(podSpec{name: "other", node: 2, claim: "data", user: 2000, fsGroup: 200}), annotate(onClaim, "data", "rescan", "1"))
			w.sleep(2 * resync)
			w.expectEntry("data", "old", "0660 0:200")
			w.expectUnready(policy.NoAccess, "kubelet has since given it to group 200")
			w.expect(!w.warned(w.pod("other")), "the pod that has the volume was warned")
		})
	})
	t.Run("a pin does nothing, and is a Warning", func(t *testing.T) {
		scenario(t, 1, func(w *world) {
			w.play(walkedByKubelet("/ 0755 0:0", "old 0644 0:0"), annotate(onClaim, "data", "group", "300"), startPod(member("p", 1, "data")))
			w.expectEntry("data", "", "2775 0:100")
			w.expectUnready(policy.InvalidAnnotation, "has no effect")
		})
	})
}

func TestAPinThatLocksPodsOutIsNotReady(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.do(holding("/ 2770 0:100", "f 0660 0:100"))
		names := []string{"p", "q", "r"}
		for i, name := range names {
			w.play(startPod(member(name, i+1, "data")))
		}
		w.play(annotate(onClaim, "data", "group", "300"))
		w.sleep(resync)
		r := w.volume("data").record()
		w.expectUnready(policy.GroupConflict, "300")
		w.expect(len(r.Warnings) == 3 && *r.Group == 300, "want a Warning of each node, and the volume's group: %s", r)
		w.expect(len(w.claimEvents("data")) == 1, "want one Event on the claim: %v", w.claimEvents("data"))
		for _, name := range names {
			w.expect(w.warned(w.pod(name)), "pod %s has no Warning", name)
			w.expectReady("data", false)
			w.play(deletePod(name))
		}
		w.expectReady("data", true)
	})
}

func TestTheRecordHasTheVolumesGroupAndNotThePods(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 2770 0:200", "f 0660 0:200"), startPod(member("p", 1, "data")))
		w.expectUnready(policy.GroupConflict, "200")
		r := w.volume("data").record()
		w.expect(r.Group != nil && *r.Group == 200 && len(r.OtherRemedies) > 0, "want group 200, and other remedies: %s", r)
	})
}

func TestAHundredAlikePodsShareOneCheckAndOneEventOnTheClaim(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 0755 0:0", "model 0600 0:0"), newStep(func(w *world) {
			for i := range 100 {
				w.addPod(viewer(fmt.Sprint("p", i), 1))
			}
		}, "start a hundred readers"))
		w.expect(w.node(1).checks <= 2 && w.node(1).questions <= 2, "there were %d checks and %d questions", w.node(1).checks, w.node(1).questions)
		w.expect(len(w.claimEvents("data")) == 1 && len(w.volume("data").record().Warnings) == 1, "want one Event on the claim, and one Warning on record")
		for _, p := range w.pods {
			w.expect(len(w.events(p, report.NoAccess)) == 1, "pod %s has not one Warning", p.name)
			p.end()
		}
	})
}

func TestADenialThatLastsCostsFewChecksAndNoWrite(t *testing.T) {
	many := slices.Concat([]string{"/ 0755 0:0", "a/ 0755 0:0", "b/ 0755 0:0"}, filesIn("a/", 310, "0644 0:0"), filesIn("b/", 350, "0600 0:0"))
	for name, tree := range map[string][]string{
		"the top": {"/ 0750 0:0", "f 0644 0:0"},
		"more entries than are kept, beyond a routine check": many,
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				create := holding(tree...)
				create.text = "create a volume that denies by " + name
				w.play(create, startPod(viewer("p", 1)), startPod(viewer("q", 1)))
				w.expectUnready(policy.NoAccess, "")
				w.takeWrites()
				before := w.node(1).checks
				w.sleep(time.Hour)
				checks, writes := w.node(1).checks-before, w.takeWrites()
				w.expect(checks > 0 && checks <= 15 && writes == nil, "a quiet hour has cost %d checks, and the writes %v", checks, writes)
				w.expect(len(w.events(w.pod("p"))) == 1, "want one Event: %v", w.events(w.pod("p")))
			})
		})
	}
}

func TestAPassThatIsDatedAheadCausesNoEndlessChecks(t *testing.T) {
	scenario(t, 1, func(w *world) {
		ahead := time.Now().Add(24 * time.Hour).UTC().Format("2006-01-02T15:04:05.000000Z")
		w.play(finishedVolume("data"), overwriteRecord("data", `{"completed": {"group": 100, "at": "`+ahead+`"}}`), startPod(member("p", 1, "data")))
		w.sleep(10 * time.Minute)
		w.expect(w.node(1).checks == 1, "there were %d checks", w.node(1).checks)
	})
}

// Until its user is known, a pod is taken to be in group 0, so its start's check does not keep a 0660 file of that group.
func TestAPodWhoseUserComesLateIsWarnedThoughAnEarlierPodHadThatUser(t *testing.T) {
	gatedScenario(t, 1, func(w *world) {
		w.play(holding("/ 2770 0:100", "a/ 2770 0:100", "a/model 0660 0:100"),
			startPod(rootPod("backup", 100)), startPod(fromImage("old", 1000)), deletePod("old"))
		w.volume("data").root.find("a/model").GID = 0
		w.play(startPod(fromImage("new", 1000)))
		w.expectUnready(policy.NoAccess, `"a/model"`)
	})
}

func TestAShortCheckForAnotherPodLosesNoWarningOfOneThatIsStarting(t *testing.T) {
	tree := slices.Concat([]string{"/ 2775 0:100", "a/ 2775 0:100", "a/b/ 2775 0:100", "a/b/model 0600 0:100"}, filesIn("a/", 400, "0664 0:100"))
	create := holding(tree...)
	create.text = "create a volume with an unreadable file beyond a short check"
	for name, userFromImage := range map[string]bool{"its spec names its user": false, "its image does": true} {
		t.Run(name, func(t *testing.T) {
			starter := member("starter", 1, "data")
			starter.pull, starter.userFromImage = 20*time.Second, userFromImage
			atEachMoment(t, 4*time.Second, 400*time.Millisecond, func(w *world, moment time.Duration) {
				w.play(create, startPod(rootPod("writer", 100)))
				w.do(startPod(starter))
				w.sleep(moment)
				w.do(createEntry("writer", "new", 0o002))
				w.sleep(time.Minute)
				w.expect(w.warned(w.pod("starter")), "the pod has no Warning")
			})
		})
	}
}
