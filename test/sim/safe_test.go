//go:build linux

package sim

import (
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

func holding(tree ...string) step {
	return createVolume(volumeSpec{name: "data", latency: quick, tree: tree})
}

func rootPod(name string, fsGroup uint32) podSpec {
	return podSpec{name: name, node: 1, claim: "data", fsGroup: fsGroup}
}

// followPin sets the pin that an Event's command gives.
func (w *world) followPin(event *corev1.Event) {
	pin := regexp.MustCompile(`kubectl annotate pvc data -n tenants --overwrite rwx-fsgroup/group=(\d+)`).FindStringSubmatch(event.Message)
	if w.expect(pin != nil, "the Event gives no pin: %s", event.Message); pin != nil {
		w.play(annotate(onClaim, "data", "group", pin[1]))
	}
}

func TestATopThatRootHasClosedStaysClosedUntilItIsPinned(t *testing.T) {
	for name, closing := range map[string][]step{
		"from the beginning": {holding("/ 0700 0:0", "f 0644 0:0")},
		"after its pass": {holding("/ 0755 0:0", "f 0644 0:0"), startPod(member("first", 1, "data")), deletePod("first"),
			startPod(rootPod("admin", 0)), chmodTop("admin", 0o700)},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 2, func(w *world) {
				w.play(closing...)
				w.play(startPod(member("p", 2, "data")), startPod(rootPod("visitor", 100)))
				w.expect(w.pod("p").access(w.pod("p").top.Attrs) == 0, "the top is %s", w.pod("p").top.Attrs)
				w.expectState("p", policy.Private)
				told := w.events(w.pod("p"), report.Private)
				w.expect(len(told) == 1, "the pod was told %v", told)
				for _, event := range told {
					w.followPin(event)
				}
				w.expectEntry("data", "", "2770 0:100")
			})
		})
	}
}

func TestACronJobBetweenTwoRunsKeepsItsAccess(t *testing.T) {
	scenario(t, 2, func(w *world) {
		job := podSpec{name: "job", node: 2, claim: "data", subPath: "out", user: 200}
		w.play(holding("/ 0755 0:0", "f 0644 0:0", "out/ 0775 0:200", "out/report 0640 0:200"), startPod(job), deletePod("job"),
			startPod(member("p", 1, "data")), startPod(job))
		w.expectEntry("data", "f", "0664 0:100")
		w.expect(w.pod("job").canWrite(w.pod("job").top), "the job's directory is %s", w.pod("job").top.Attrs)
		w.expectEntry("data", "out/report", "0640 0:200")
	})
}

func TestOnlyAPassThatMayTakeAccessListsPods(t *testing.T) {
	always := member("q", 1, "data")
	always.always = true
	maintained, write := annotate(onClaim, "data", "maintain", "true"), createEntry("p", "new", 0o022)
	for name, c := range map[string]struct {
		steps []step
		want  string // What becomes of the new file.
		lists bool
	}{
		"a sample that finds drift": {[]step{restore("data", "new")}, "0644 0:100", false},
		"a repair":                  {[]step{maintained, write}, "0664 1000:100", false},
		"a requested rescan":        {[]step{write, annotate(onClaim, "data", "rescan", "1")}, "0664 1000:100", false},
		"a start under Always":      {[]step{write, startPod(always)}, "0664 1000:100", false},
		"a rescan under a pin":      {[]step{write, annotate(onClaim, "data", "group", "100"), annotate(onClaim, "data", "rescan", "1")}, "0664 1000:100", true},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				w.play(finishedVolume("data"), startPod(member("p", 1, "data")))
				w.node(1).agent.conn.TakeRequests()
				w.play(c.steps...)
				w.sleep(resync)
				w.expectEntry("data", "new", c.want)
				listed := slices.ContainsFunc(w.node(1).agent.conn.TakeRequests(), func(r fakeapi.Request) bool {
					return r.Verb == fakeapi.VerbList && r.Resource == "pods"
				})
				w.expect(listed == c.lists, "pods were listed: %t", listed)
			})
		})
	}
}

func TestAHandOverSparesTheGroupOfABystander(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(holding("/ 2770 0:200", "old 0660 0:200", "logs/ 2770 0:300", "logs/today 0640 0:300"),
			startPod(podSpec{name: "shipper", node: 2, claim: "data", subPath: "logs", user: 300, readOnly: true}),
			annotate(onClaim, "data", "group", "fsGroup"), startPod(member("p", 1, "data")))
		w.expectEntry("data", "old", "0660 0:100")
		w.expectEntry("data", "logs", "2770 0:300")
		w.expect(!w.warned(w.pod("shipper")), "the bystander was warned: %v", w.events(w.pod("shipper")))

		w.play(annotate(onClaim, "data", "maintain", "true"), newStep(func(w *world) {
			w.node(1).agent.maintainer.notice(w.pod("p"), w.volume("data").root.find("logs"))
		}, "inotify reports logs on node1"))
		w.expectEntry("data", "logs", "2770 0:300")
	})
}

func TestABackupPodsGroupClaimsNothing(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(seeded("data", 3, quick), startPod(rootPod("backup", 200)))
		w.expectState("backup", policy.RunsAsRoot)
		w.expect(len(w.passes) == 0, "it caused %v", w.passes)
		w.play(startPod(member("app", 2, "data")))
		w.expectEntry("data", "f002", "0664 0:100")
		w.expect(!w.warned(w.pod("app")) && !w.warned(w.pod("backup")), "a pod was warned")
	})
}

func TestARootPodsEmptyScopeIsFixed(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 0, quick), startPod(rootPod("p", 100)), createEntry("p", "f", 0o022))
		w.sleep(resync)
		w.expectEntry("data", "", "2775 0:100")
		w.expectState("p", policy.UpToDate)
		w.expect(len(w.events(w.pod("p"), report.RunsAsRoot)) == 0, "it was told that nothing was done")
	})
}

func TestARootPodIsToldOnceOfAPinThatWorks(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(seeded("data", 3, quick), startPod(rootPod("p", 100)), killAgent(1, time.Second))
		w.sleep(2 * resync)
		told := w.events(w.pod("p"))
		w.expect(len(told) == 1, "the pod was told %v", told)
		for _, event := range told {
			w.expect(event.Type == corev1.EventTypeNormal && event.Reason == string(report.RunsAsRoot), "the Event is %v", event)
			w.followPin(event)
		}
		w.expectEntry("data", "f002", "0664 0:100")
		w.expectState("p", policy.UpToDate)
	})
}

func TestAlwaysCausesNoRescanForARootPod(t *testing.T) {
	scenario(t, 1, func(w *world) {
		always := rootPod("p", 100)
		always.always = true
		w.play(holding("/ 2770 0:100", "chroot/ 0755 0:0"), startPod(always))
		w.expectEntry("data", "chroot", "0755 0:0")
		w.expect(len(w.passes) == 0, "it caused %v", w.passes)
	})
}

func TestARescanThatWasAnsweredAsksForNoFurtherPassOfARootPod(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 2770 0:100", "notes 0644 0:0"), startPod(rootPod("p", 100)), annotate(onClaim, "data", "rescan", "1"))
		w.expectEntry("data", "notes", "0664 0:100")
		w.play(startPod(rootPod("backup", 200)))
		w.expectState("backup", policy.RunsAsRoot)
	})
}

// Until its container runs, the pod's user is unknown, and so not root.
func TestAPassIsCompletedForAPodThatTurnsOutToBeRoot(t *testing.T) {
	for name, faults := range map[string][]step{"undisturbed": nil, "after a kill": {killAgent(1, time.Second)}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				spec := rootPod("p", 100)
				spec.userFromImage = true
				w.do(seeded("data", 2000, quick), startPod(spec))
				w.sleep(4 * time.Second)
				w.expect(w.pod("p").runs() && len(w.walks()) == 1 && w.walks()[0].ended.IsZero(), "the pod does not run beside its pass")
				w.do(faults...)
				w.sleep(2 * resync)
				expectFullPass(w, w.pod("p").created)
			})
		})
	}
}

func TestANodesEventsNameOnlyThePersistentVolume(t *testing.T) {
	scenario(t, 1, func(w *world) {
		denied := podSpec{name: "auditor", node: 1, claim: "data", subPath: "payroll", user: 1001, fsGroup: 200}
		w.play(holding("/ 0755 0:0", "payroll/ 0700 1000:0", "payroll/march 0644 1000:0", "salaries 0640 0:0"),
			startPod(member("editor", 1, "data")), startPod(denied), restore("data", "layoffs"))
		w.sleep(resync)
		var reasons []report.Reason
		for _, event := range w.nodeEvents() {
			reasons = append(reasons, report.Reason(event.Reason))
			w.expect(strings.Contains(event.Message, w.volume("data").pvName()), "no PersistentVolume is named in: %s", event.Message)
		}
		slices.Sort(reasons)
		w.expect(slices.Equal(reasons, []report.Reason{report.Fixed, report.NoAccess, report.Private}), "the Node has the Events %v", reasons)
	})
}
