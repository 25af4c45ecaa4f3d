//go:build linux

package scope

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func finishedTop(owner uint32) perms.Attrs { return perms.Attrs{Mode: 0o2770, UID: owner, GID: 100} }

func TestARescanGoesThroughTheOwnersMount(t *testing.T) {
	w := newWorld(t, finishedTop(1000), "")
	w.start(member(1001))
	w.start(member(1000))
	w.annotate(policy.AnnotationOwner, "runAsUser")
	w.annotate(policy.AnnotationPreview, "1")
	w.annotate(policy.AnnotationRescan, "1")
	w.pass(time.Hour)
	if owed := w.record.Scope("").Owed; len(w.passes) != 3 || owed != nil {
		t.Fatalf("after %d passes, it is owed %v", len(w.passes), owed)
	}
	for i, pass := range w.passes {
		if pass.Target.Owner == nil {
			t.Errorf("pass %d gave no owner", i)
		}
	}
}

func TestAHelperReopensOnlyWhatItsMountHasClosed(t *testing.T) {
	reader := member(1001)
	reader.Mounts[0].ReadOnly = true
	for name, c := range map[string]struct {
		pod          cluster.Pod
		owner, mount perms.Mode // What each leaves the top as.
		want         string
	}{
		"closed by its owner":      {helper(), 0o750, 0o750, "0750 0:100"},
		"closed by the driver":     {helper(), 0o2775, 0o755, "2775 0:100"},
		"by both":                  {helper(), 0o750, 0o755, "2775 0:100"},
		"any other pod is a start": {reader, 0o750, 0o750, "2770 0:100"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, rootsTop(), "")
			w.start(member(1000))
			w.top.Mode = c.owner
			w.pass(time.Minute)
			w.top.Mode = c.mount
			w.start(c.pod)
			w.wantTop(c.want)
		})
	}
}

func TestAVisitorReportsAResetThoughTheRecordComesAfterItsStart(t *testing.T) {
	reader, groupless := member(1001), member(1001)
	reader.Mounts[0].ReadOnly, groupless.FSGroup, groupless.Groups = true, nil, nil
	for name, visitor := range map[string]cluster.Pod{"a reader": reader, "a pod without a group": groupless} {
		t.Run(name, func(t *testing.T) {
			writers, visitors := newWorld(t, rootsTop(), ""), newWorld(t, perms.Attrs{Mode: 0o750, GID: 100}, "")
			writers.start(member(1000))
			visitors.record, visitors.unread = writers.record, true
			visitors.start(visitor)

			visitors.unread = false
			visitors.pass(time.Second)

			writers.record, writers.top = visitors.record, visitors.top
			writers.pass(time.Second)
			writers.wantTop("2770 0:100")
		})
	}
}

func TestARescanThroughAHelperEndsAHoldButMakesNoFirstPass(t *testing.T) {
	w := newWorld(t, rootsTop(), "")
	first := w.start(member(1000))
	w.undo()
	w.stop(first)

	lender := w.start(helper())
	if len(w.record.Holds) != 1 {
		t.Fatal("the helper's start has ended the hold")
	}
	w.annotate(policy.AnnotationRescan, "1")
	w.wantTop("0755 0:0")
	if warning := w.record.Scope("").WarningOf("node"); w.record.Holds != nil || warning == nil || !strings.HasPrefix(warning.Cause, record.RescanRefused) {
		t.Errorf("want no hold, and to be told why no rescan ran; got %+v and %+v", w.record.Holds, warning)
	}

	w.stop(lender)
	w.start(member(1000))
	w.wantTop("2775 0:100")
	if w.record.ObservedRescan != "1" || w.record.Root != nil {
		t.Errorf("the next pod's pass has not served the request: %+v", w.record)
	}
}

func TestDriftAtEachStartCostsAMaintainedVolumeFewRescans(t *testing.T) {
	w := newWorld(t, finishedTop(0), "{maintain: true, rescanInterval: 0}")
	w.wrong = []perms.WrongEntry{{Path: "f", Attrs: perms.Attrs{Mode: 0o644}, Want: perms.Attrs{Mode: 0o664, GID: 100}}}
	for end := w.in.Now.Add(3 * time.Hour); w.in.Now.Before(end); {
		w.stop(w.start(member(1000)))
	}
	// The pause doubles from a second, and so passes three hours at its 14th step.
	if got := len(w.passes); got < 10 || got > 14 {
		t.Errorf("%d pods caused %d rescans", w.serial, got)
	}
}

func TestAnotherNodesPeriodicRescanCountsOnceTheRecordHasForgottenIt(t *testing.T) {
	w := newWorld(t, finishedTop(0), "{maintain: true, rescanInterval: 1h}")
	w.start(member(1000))
	due := nextRescanAfter(w.in.Now, time.Hour, w.in.Key)
	w.pass(due.Sub(w.in.Now))
	w.apply(record.Complete(record.Pass{Group: 100, Ended: metav1.NewTime(due)}, nil, false))
	w.pass(time.Minute)

	w.record.Served = nil // As when many subPaths have been served since.
	if w.pass(58 * time.Minute); len(w.passes) != 0 {
		t.Errorf("it made %d more in the same interval", len(w.passes))
	}
	if w.pass(2 * time.Minute); len(w.passes) != 1 {
		t.Errorf("it made %d in the next", len(w.passes))
	}
}
