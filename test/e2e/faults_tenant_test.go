//go:build linux && (e2e || soak)

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestTenantInALoopGetsBoundedWalksEventsAndRequests(t *testing.T) {
	t.Parallel()
	const flips, pace, eventBurst = 100, 50 * time.Millisecond, 5
	c := harness.New(t)
	seeded := harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}}
	volumes := c.Volumes(seeded, seeded, seeded)
	cleared, moved, garbled := volumes[0], volumes[1], volumes[2]
	began := time.Now()
	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: harness.MountAll(volumes...)})
	for _, v := range volumes {
		awaitWholeTree(t, v)
	}

	for i := range flips {
		c.Must(unix.Chmod(cleared.Dir, 0o770))
		cleared.AnnotateClaim(policy.AnnotationEnabled, []string{"false", ""}[i%2]) // Or the agent would look only now and then.
		moved.AnnotateClaim(policy.AnnotationGroup, []string{"200", "100"}[i%2])
		garbled.AnnotateClaim(policy.AnnotationACL, []string{"perhaps", ""}[i%2])
		time.Sleep(pace)
	}

	// Whatever was bounded, nothing was given up.
	for _, v := range volumes {
		awaitWholeTree(t, v)
	}
	passes := len(cleared.Passes()) + len(moved.Passes()) + len(garbled.Passes())
	requests := slices.DeleteFunc(c.Requests(began), func(r harness.Request) bool {
		return r.ObjectRef.Namespace != c.Namespace && !strings.Contains(r.RequestURI, garbled.PV)
	})
	// These passes are quick, so each is followed by the shortest pause.
	mostPasses := 1 + int(time.Since(began)/record.ShortestPause)
	// The end of the pod's start may bring a few without a pause.
	if got := len(logged(c, cleared, reopenedMessage)); got > 3+mostPasses {
		t.Errorf("the top was reopened %d times, and the pauses allow %d", got, 3+mostPasses)
	}
	for _, v := range volumes {
		if got := v.Passes(); len(got) > mostPasses {
			t.Errorf("%s had %d passes, and the pauses allow %d", v.Claim, len(got), mostPasses)
		}
	}
	told := map[string]int{}
	events := pod.Events()
	for _, event := range events {
		claim, _, _ := strings.Cut(event.Message, ":")
		told[claim+" "+event.Reason]++
	}
	for topic, count := range told {
		if count > eventBurst {
			t.Errorf("%d Events for %s", count, topic)
		}
	}
	if len(events.Reason("InvalidAnnotation")) == 0 {
		t.Errorf("the agent never saw the bad annotation: %v", events)
	}
	// A walk may list the namespace's pods. It reads the claim, its PV and its records, and writes its beginning and its end.
	podLists := len(requests)
	requests = slices.DeleteFunc(requests, func(r harness.Request) bool { return r.ObjectRef.Resource == "pods" })
	if podLists -= len(requests); podLists > 2+mostPasses {
		t.Errorf("the pods were listed %d times, and the pauses allow %d", podLists, 2+mostPasses)
	}
	for _, v := range volumes {
		before := len(requests)
		requests = slices.DeleteFunc(requests, func(r harness.Request) bool {
			byName := r.ObjectRef.Name == v.Claim || r.ObjectRef.Name == v.PV
			byLabel := strings.Contains(r.RequestURI, url.QueryEscape(record.ClaimLabel+"="+v.Claim))
			return (byName || byLabel) && r.Verb != "watch"
		})
		const firstLists, perWalk = 3, 6
		if got, most := before-len(requests), firstLists+perWalk*mostPasses; got > most {
			t.Errorf("%s, its PV and its record were read or written %d times, want at most %d", v.Claim, got, most)
		}
	}
	// Beside those and the Events, one watch of each claim and record, and of the one PV that is counted.
	onClaims := slices.Concat(cleared.Events(), moved.Events(), garbled.Events())
	if most := len(events) + len(onClaims) + 2*len(volumes) + 1; len(requests) > most {
		t.Errorf("%d flips cost %d requests, want at most %d: %v", flips, len(requests), most, requests)
	}
	t.Logf("%d flips of three volumes: %d passes, %d Events on the pod, %d other requests", flips, passes, len(events), len(requests))
}
