//go:build linux

package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

// closedCache has a file that jobPod cannot read, and that no pass opens.
func closedCache() step { return holding("/ 2770 0:100", "a/ 2770 0:100", "a/model 0600 0:0") }

func jobPod(name string, node int) podSpec {
	spec := member(name, node, "data")
	spec.failsAfter = 3 * time.Second
	return spec
}

// chmodModel is an admin's work on the server.
func chmodModel(open bool) step {
	return newStep(func(w *world) {
		e := w.volume("data").root.find("a/model")
		e.Mode, e.changed, e.touched, e.meddled = 0o600, time.Now(), time.Now(), time.Now()
		if open {
			e.Mode, e.GID = 0o660, 100
		}
	}, "root sets whether the group can use data/a/model: %t", open)
}

// expectFailed takes the pods that the record is to name, each as one that has failed.
func (w *world) expectFailed(names ...string) {
	r := w.volume("data").record()
	var listed []string
	for _, warning := range r.Warnings {
		listed = append(listed, warning.Pod)
		w.expect(warning.FailedAs != "", "pod %s has a Warning as if it ran: %s", warning.Pod, r)
	}
	w.expect(strings.Join(listed, " ") == strings.Join(names, " ") && (r.unreadyFor() == "") == (names == nil), "want the failed pods %q in %s", names, r)
}

func TestAFailedPodsWarningLastsUntilItIsDeleted(t *testing.T) {
	for name, failsAfter := range map[string]time.Duration{"after it was told": 3 * time.Second, "before it was seen running": 20 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			scenario(t, 1, func(w *world) {
				job := jobPod("job", 1)
				job.failsAfter = failsAfter
				w.play(closedCache(), startPod(job))
				w.expectUnready(policy.NoAccess, "pod job has failed")
				w.takeWrites()
				w.sleep(time.Hour)
				w.expectFailed("job")
				w.expect(w.takeWrites() == nil && len(w.pod("job").mounts) == 0, "the failed pod costs writes, or has its mount")
				w.expect(len(w.events(w.pod("job"), report.NoAccess)) == 1 && len(w.claimEvents("data")) == 1, "want one Warning each for the pod and the claim")
				w.play(deletePod("job"))
				w.expectFailed()
			})
		})
	}
}

func TestAPodThatFailsForABystandersSakeKeepsItsWarning(t *testing.T) {
	scenario(t, 2, func(w *world) {
		bystander := podSpec{name: "old", node: 2, claim: "data", user: 2000}
		w.play(holding("/ 2770 0:2000", "f 0660 0:2000"), startPod(bystander), annotate(onClaim, "data", "group", "fsGroup"), startPod(jobPod("job", 1)))
		w.expectFailed("job")
		w.expectUnready(policy.GroupConflict, "pod tenants/old uses")
	})
}

func TestAFailedPodsWarningOutlastsTheAgent(t *testing.T) {
	restarted := func(w *world) {
		w.play(closedCache(), startPod(jobPod("job", 1)), killAgent(1, time.Second))
		w.sleep(time.Hour)
		w.expectFailed("job")
	}
	t.Run("until a sweep finds the pod deleted", func(t *testing.T) {
		scenario(t, 1, func(w *world) {
			restarted(w)
			w.do(deletePod("job"))
			w.sleep(21 * time.Minute)
			w.expectFailed()
		})
	})
	t.Run("until the next pod's check is clean", func(t *testing.T) {
		scenario(t, 1, func(w *world) {
			restarted(w)
			w.play(chmodModel(true), startPod(jobPod("next", 1)))
			w.expectFailed()
		})
	})
}

func TestTheLastOfAJobsFailedPodsTakesTheWarningAlong(t *testing.T) {
	scenario(t, 2, func(w *world) {
		w.play(closedCache(), startPod(jobPod("try1", 1)), startPod(jobPod("try2", 1)), startPod(jobPod("try3", 2)))
		w.expectFailed("try2", "try3")
		w.expect(len(w.claimEvents("data")) == 1, "want one Event on the claim: %v", w.claimEvents("data"))
		w.play(deletePod("try3"))
		w.expectFailed("try2")
		w.play(deletePod("try2"))
		w.expectFailed("try1")
		w.play(deletePod("try1"))
		w.expectFailed()
	})
}

func TestOnlyALaterCheckForTheSameIdentityEndsAFailedPodsWarning(t *testing.T) {
	t.Run("not another user's", func(t *testing.T) {
		scenario(t, 2, func(w *world) {
			other := member("other", 2, "data")
			other.user++
			w.play(closedCache(), startPod(jobPod("job", 1)), chmodModel(true), startPod(other))
			w.expectFailed("job")
			w.play(startPod(jobPod("next", 2)))
			w.expectFailed()
			w.play(deletePod("next"))
			w.expectFailed()
		})
	})
	t.Run("nor an earlier one", func(t *testing.T) {
		scenario(t, 2, func(w *world) {
			job := jobPod("job", 1)
			job.failsAfter = 20 * time.Millisecond
			w.play(closedCache(), chmodModel(true), startPod(member("server", 2, "data")), chmodModel(false), startPod(job))
			w.expect(len(w.volume("data").record().Warnings) == 2, "want the Warnings of both pods: %s", w.volume("data").record())
			w.do(chmodModel(true))
			w.sleep(2 * resync)
			w.expectFailed()
		})
	})
}

func TestAPodThatFailsAfterItsCureLeavesNoWarning(t *testing.T) {
	scenario(t, 1, func(w *world) {
		w.play(holding("/ 2770 0:100", "f 0644 0:0"), startPod(member("p", 1, "data")))
		p := w.pod("p")
		p.failed, p.ended = time.Now(), time.Now()
		w.api.Put(p.object())
		w.after(unmountAfter, p.unmount)
		w.sleep(time.Minute)
		w.expectFailed()
		w.expect(!w.warned(p), "the pod was warned")
	})
}

func shortJob(name string) podSpec {
	spec := fromImage(name, 1000)
	spec.failsAfter = 200 * time.Millisecond
	return spec
}

// The check at such a pod's mount is for an unknown user in group 0, so it says nothing of a 0660 file of that group.
func TestAShortJobWhoseImageNamesItsUserIsCheckedForThatUser(t *testing.T) {
	t.Run("so it is told why it has failed", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			w.play(holding("/ 2770 0:100", "a/ 2770 0:100", "a/model 0660 0:0"), startPod(shortJob("job")))
			w.expectFailed("job")
		})
	})
	t.Run("and its success ends a failed pod's Warning", func(t *testing.T) {
		gatedScenario(t, 1, func(w *world) {
			w.play(closedCache(), startPod(shortJob("job")))
			w.expectFailed("job")
			w.play(chmodModel(true))
			w.do(startPod(shortJob("next")))
			for w.pod("next").started.IsZero() {
				w.sleep(10 * time.Millisecond)
			}
			w.sleep(200 * time.Millisecond)
			w.play(deletePod("next"))
			w.expectFailed()
		})
	})
}

// Under manage-gids only the server's answer tells of the denial, so each user needs one, and must keep it.
func TestShortJobsOfTwoUsersAreBothToldWhatTheServerDenies(t *testing.T) {
	for _, userFromImage := range []bool{true, false} {
		for lag := 5 * time.Millisecond; lag <= 100*time.Millisecond; lag += 5 * time.Millisecond {
			t.Run(fmt.Sprintf("the second starts %s later, user from its image: %t", lag, userFromImage), func(t *testing.T) {
				gatedScenario(t, 1, func(w *world) {
					second := shortJob("second")
					second.user, second.userFromImage = 1001, userFromImage
					w.play(createVolume(volumeSpec{name: "data", latency: time.Millisecond, tree: []string{"/ 2770 0:100"}, managesGIDs: true}))
					w.do(startPod(shortJob("first")))
					w.sleep(lag)
					w.play(startPod(second))
					w.expectFailed("first", "second")
				})
			})
		}
	}
}
