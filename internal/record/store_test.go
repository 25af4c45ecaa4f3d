package record

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAClaimThatIsRightCostsOneListAndWatchAndGetsNoRecord(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		n.requests()
		first, second := n.follow(volume), n.follow(volume)
		synctest.Wait()
		n.Queue(volume, Warn("a", nil))
		first()
		settle(25 * time.Minute)
		if all, _ := n.requests(); all != 2 || !n.View(volume).Loaded || n.Ready() != nil {
			w.Errorf("%d requests, %+v, %v", all, n.View(volume), n.Ready())
		}
		second()
		settle(time.Minute)
		if w.raw(volume) != nil || n.View(volume).Loaded || n.entryCount() > 0 {
			w.Errorf("record %v, %d entries", w.raw(volume), n.entryCount())
		}
	})
}

func TestAFollowerSeesItsOwnRecordAndTheHoldsButNoOtherSubPath(t *testing.T) {
	inWorld(t, func(w world) {
		n, other := w.start("a", home), w.start("b")
		n.changes.Store(0)
		other.walk(Ref{claim, "homes/bob"}, firstPass())
		synctest.Wait()
		if n.changes.Load() > 0 {
			w.Error("it was told of another subPath")
		}
		other.walk(home, firstPass())
		other.update(volume, PutHolds(Hold{SubPath: "homes"}))
		synctest.Wait()
		if view := n.View(home); !view.CompletedFor(group) || len(view.Root.Holds) != 1 || n.changes.Load() == 0 {
			w.Errorf("%d changes, and %+v", n.changes.Load(), view)
		}
	})
}

func TestOverlappingListsTheScopesAroundAndInside(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		for _, subPath := range []string{"a", "a/b", "a/b/c", "a/bc", "ab"} {
			n.update(Ref{claim, subPath}, NoteRepairs())
		}
		n.update(Ref{&cluster.Claim{UID: "other", Namespace: claim.Namespace, Name: "other"}, "a/b/other"}, NoteRepairs())
		n.update(Ref{&cluster.Claim{UID: "earlier", Namespace: claim.Namespace, Name: claim.Name}, "a/b/earlier"}, NoteRepairs())
		for subPath, want := range map[string][]string{"": {"", "a", "a/b", "a/b/c", "a/bc", "ab"}, "a/b": {"", "a", "a/b", "a/b/c"}, "z": {""}} {
			records, err := n.Overlapping(w.Context(), Ref{claim, subPath})
			var got []string
			for _, status := range records {
				got = append(got, status.SubPath)
			}
			if err != nil || !slices.Equal(got, want) {
				w.Errorf("%q overlaps %q: %v", subPath, got, err)
			}
		}
	})
}

func TestQueuedEditsAreGatheredAndTheirRateIsBounded(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a", volume)
		for i := range 1000 {
			n.Queue(volume, warn("a", fmt.Sprint(i), policy.Failed))
			time.Sleep(10 * time.Millisecond)
		}
		settle(time.Second)
		if _, writes := n.requests(); writes > 42 || w.status(volume).Warnings[0].Pod != "999" {
			w.Errorf("%d writes in 10 s, and %+v", writes, w.status(volume).Warnings)
		}
	})
}

func TestAWatchThatLagsDoesNotTakeBackAWrite(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.newNode("a", "", nil)
		n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbWatch, Delay: 5 * time.Second})
		n.follow(volume)
		synctest.Wait()
		for i := range 20 {
			n.update(volume, BeginPreview(fmt.Sprint(i)))
			settle(time.Second)
			if got := n.View(volume).BegunPreview; got != fmt.Sprint(i) {
				w.Fatalf("it reads %q after writing %d", got, i)
			}
		}
	})
}

func TestAnEditIsNotTakenForNeedlessWhileTheWatchIsBroken(t *testing.T) {
	inWorld(t, func(w world) {
		n, hold := w.start("a", volume), Hold{SubPath: "x"}
		n.conn.SetUnreachable(true)
		settle(time.Minute)
		w.start("b").update(volume, PutHolds(hold))
		n.conn.SetUnreachable(false)
		n.update(volume, Release(hold))
		if holds := w.status(volume).Holds; holds != nil {
			w.Errorf("%+v", holds)
		}
	})
}

func TestNodesThatWriteAtOnceLoseNoEdit(t *testing.T) {
	inWorld(t, func(w world) {
		const count = 20
		var nodes []*node
		for i := range count {
			n := w.start(fmt.Sprint(i), volume)
			n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbGet, Delay: 5 * time.Millisecond})
			n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbUpdate, LoseReply: true, Times: 1 + i%2})
			nodes = append(nodes, n)
		}
		for _, n := range nodes {
			n.Queue(volume, PutHolds(Hold{SubPath: n.Node}))
		}
		settle(5 * time.Minute)
		if holds := w.status(volume).Holds; len(holds) != count {
			w.Errorf("%d holds: %+v", len(holds), holds)
		}
		must(w.T, w.start("another").ReleaseEach(w.Context(), volume, func(Hold) bool { return true }))
		if holds := w.status(volume).Holds; len(holds) != 0 {
			w.Errorf("%d holds are not released", len(holds))
		}

		var updates sync.WaitGroup
		for i := range count {
			n := w.start(fmt.Sprint("new ", i))
			n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbGet, Delay: 5 * time.Millisecond})
			updates.Go(func() {
				if _, err := n.Update(w.Context(), volume, PutHolds(Hold{SubPath: n.Node})); err != nil {
					w.Error(err)
				}
			})
		}
		updates.Wait()
		if holds := w.status(volume).Holds; len(holds) != count {
			w.Errorf("%d holds: %+v", len(holds), holds)
		}
	})
}

func TestAnOutageIsAnErrorAndLosesNoQueuedEdit(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		n.conn.SetUnreachable(true)
		n.follow(volume)
		n.Queue(home, NoteRepairs())
		for i := range 100 {
			n.Queue(volume, warn("a", fmt.Sprint(i), policy.Failed))
			settle(6 * time.Second)
		}
		_, err := n.Update(w.Context(), volume, NoteRepairs())
		if view := n.View(volume); view.Loaded || view.Err == nil || err == nil || n.failures.Load() == 0 || n.Ready() != nil {
			w.Errorf("%v, %+v, and Ready says %v", err, view, n.Ready())
		}
		if all, _ := n.requests(); all > 150 {
			w.Errorf("%d requests in 10 minutes", all)
		}

		n.conn.SetUnreachable(false)
		settle(2 * time.Minute)
		if view := n.View(volume); !view.Loaded || view.WarningOf("a").Pod != "99" || !w.status(home).Repaired {
			w.Errorf("%+v, and %+v", view, w.status(home))
		}
	})
}

func TestQueuedEditsAreWrittenBeforeAPassAndInTheirOrder(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbGet, Delay: time.Second, Times: 1})
		n.Queue(home, warn("a", "older", policy.Failed))
		synctest.Wait()
		n.Queue(home, warn("a", "newer", policy.Failed))
		records, err := n.Overlapping(w.Context(), home)
		must(w.T, err)
		settle(time.Minute)
		for _, s := range []Status{records.Of(home.SubPath), w.status(home)} {
			if len(s.Warnings) != 1 || s.Warnings[0].Pod != "newer" {
				w.Errorf("%+v", s.Warnings)
			}
		}
	})
}

func TestAWriteThatTimesOutIsAnError(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		n.conn.Inject(fakeapi.Fault{Delay: time.Hour})
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if _, err := n.Update(ctx, volume, NoteRepairs()); !errors.Is(err, context.DeadlineExceeded) {
			w.Error(err)
		}
	})
}

func TestAPassOutlastsTheDeletionOfItsRecord(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a", home)
		progress := firstPass().Progress(Status{}, "a", time.Now())
		n.update(home, Begin(firstPass(), progress))
		w.api.Delete(w.raw(home))
		n.update(home, End(completion(home.SubPath, progress)))
		if s := w.status(home); !s.CompletedFor(group) || s.SubPath != home.SubPath || !isReady(s) {
			w.Errorf("%s", encode(s))
		}
		w.api.Delete(w.raw(home))
		settle(time.Second)
		if view := n.View(home); !view.Loaded || view.Completed != nil || w.raw(home) != nil {
			w.Errorf("after the second deletion: %+v", view)
		}
	})
}

func TestARecordBelongsToOneClaimOfItsName(t *testing.T) {
	for _, ref := range []Ref{volume, home} {
		inWorld(t, func(w world) {
			earlier := Ref{&cluster.Claim{UID: "earlier", Namespace: claim.Namespace, Name: claim.Name}, ref.SubPath}
			w.overwrite(earlier, `{"holds": [{}]}`)
			n := w.start("a", ref)
			if view := n.View(ref); !view.Loaded || view.Holds != nil {
				w.Errorf("%+v", view)
			}
			n.update(ref, NoteRepairs())
			entries := n.entryCount()
			n.Queue(earlier, NoteTopClosed())
			settle(time.Minute)
			if s := w.status(ref); s.Holds != nil || s.TopClosed || !s.Repaired || n.entryCount() != entries || w.raw(ref).Labels["theirs"] != "x" {
				w.Errorf("%d entries, and %s", n.entryCount(), encode(s))
			}
		})
	}
}

func TestAClaimThatIsNamedLikeASubPathsRecordDoesNotTakeIt(t *testing.T) {
	namesake := Ref{Claim: &cluster.Claim{UID: "namesake", Namespace: claim.Namespace, Name: home.ObjectName()}}
	for _, order := range [][2]Ref{{home, namesake}, {namesake, home}} {
		inWorld(t, func(w world) {
			w.putClaim(namesake.Claim)
			n := w.start("a")
			n.update(order[0], NoteRepairs())
			if _, err := n.Update(w.Context(), order[1], NoteTopClosed()); err == nil || !w.status(order[0]).Repaired {
				w.Errorf("%v, and %s", err, w.raw(home).Status)
			}
		})
	}
}

func TestAnUnreadableRecordIsAnErrorAndIsNeverOverwritten(t *testing.T) {
	tooLong := `{"cause": "` + strings.Repeat("x", maxStatusSize) + `"}`
	for _, c := range []struct {
		ref    Ref
		status string
	}{{volume, `7`}, {volume, `{"holds": [{"groups": [-1]}]}`}, {home, `{"lastPass": {"started": "soon"}}`}, {home, tooLong}} {
		inWorld(t, func(w world) {
			n := w.start("a", home)
			w.overwrite(c.ref, c.status)
			synctest.Wait()
			n.Queue(c.ref, NoteRepairs())
			settle(time.Second)
			_, updateErr := n.Update(w.Context(), c.ref, NoteTopClosed())
			_, overlappingErr := n.Overlapping(w.Context(), volume)
			_, listErr := List(w.Context(), n.Client, volume)
			for _, err := range []error{n.View(home).Err, updateErr, overlappingErr, listErr} {
				if !strings.Contains(fmt.Sprint(err), c.ref.ObjectName()+" is unreadable") {
					w.Errorf("%.50s: %v", c.status, err)
				}
			}
			if _, writes := n.requests(); writes > 0 || n.View(home).Loaded {
				w.Errorf("%.50s: %d writes, and %+v", c.status, writes, n.View(home))
			}

			w.api.Delete(w.raw(c.ref))
			settle(time.Minute)
			if !n.View(home).Loaded || !w.status(c.ref).Repaired {
				w.Errorf("after its deletion: %+v", n.View(home))
			}
		})
	}
}

// missingOrForbidden returns the ways in which an API server refuses all requests for records.
func missingOrForbidden() map[string]fakeapi.Fault {
	unknownPath := &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
		Message: "the server could not find the requested resource", Details: &metav1.StatusDetails{},
	}}
	return map[string]fakeapi.Fault{
		"403": {Code: http.StatusForbidden}, "404 as plain text": {Code: http.StatusNotFound}, "404 as a Status": {Err: unknownPath},
	}
}

func TestWithoutTheCRDOrTheRightNoRecordCountsAsEmpty(t *testing.T) {
	for name, fault := range missingOrForbidden() {
		inWorld(t, func(w world) {
			w.overwrite(volume, `{"holds": [{}]}`)
			n := w.newNode("a", "", nil)
			install := n.conn.Inject(fault)
			n.Start()
			n.follow(volume)
			n.Queue(home, NoteRepairs())
			settle(time.Hour)
			_, getErr := n.Client.GetRecord(w.Context(), claim.Namespace, claim.Name)
			_, updateErr := n.Update(w.Context(), volume, Warn("a", nil))
			_, listErr := n.Overlapping(w.Context(), volume)
			if errs := []error{n.Ready(), n.View(volume).Err, getErr, updateErr, listErr}; slices.Contains(errs, nil) || n.View(volume).Loaded {
				w.Errorf("%s: %v", name, errs)
			}

			install()
			settle(2 * time.Minute)
			if view := n.View(volume); n.Ready() != nil || len(view.Holds) != 1 || !w.status(home).Repaired {
				w.Errorf("%s: afterwards, Ready says %v, with %+v", name, n.Ready(), view)
			}
		})
	}
}

func TestReadyFollowsTheLossOfTheCRDOrTheRight(t *testing.T) {
	for name, fault := range missingOrForbidden() {
		inWorld(t, func(w world) {
			n := w.start("a", volume)
			install := n.conn.Inject(fault)
			n.conn.SetUnreachable(true) // It ends the open watch.
			n.conn.SetUnreachable(false)
			n.readyChanges.Store(0)
			settle(time.Minute)
			if n.Ready() == nil || n.readyChanges.Swap(0) == 0 {
				w.Errorf("%s: the loss went untold, and Ready says %v", name, n.Ready())
			}
			install()
			settle(2 * time.Minute)
			if n.Ready() != nil || n.readyChanges.Load() == 0 {
				w.Errorf("%s: the return went untold, and Ready says %v", name, n.Ready())
			}
		})
	}
}

func TestARecordThatCannotExistIsGivenUpOnceItsPodsHaveLeft(t *testing.T) {
	resource := cluster.RecordResource().GroupResource()
	terminating := apierrors.NewForbidden(resource, claim.Name, errors.New("the namespace is being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	overQuota := apierrors.NewForbidden(resource, claim.Name, errors.New("exceeded quota"))
	for _, refusal := range []*apierrors.StatusError{terminating, apierrors.NewNotFound(corev1.Resource("namespaces"), claim.Namespace), overQuota} {
		inWorld(t, func(w world) {
			n := w.start("a")
			n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, Err: refusal})
			n.Queue(volume, NoteRepairs())
			settle(time.Hour)
			if _, writes := n.requests(); writes > 25 || n.entryCount() > 0 {
				w.Errorf("%v: %d writes, and %d entries", refusal, writes, n.entryCount())
			}
		})
	}
	inWorld(t, func(w world) {
		n := w.start("a", volume)
		raise := n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, Err: overQuota})
		n.Queue(volume, NoteRepairs())
		settle(time.Hour)
		raise()
		settle(time.Minute)
		if !w.status(volume).Repaired {
			w.Error("it gave up a record that is followed")
		}
	})
}

func TestASubPathsRecordGoesWithItsLastWarningUnlessItHasHistory(t *testing.T) {
	for _, hadPass := range []bool{false, true} {
		inWorld(t, func(w world) {
			a, b := w.start("a"), w.start("b")
			leaveA, leaveB := a.follow(home), b.follow(home)
			if hadPass {
				a.walk(home, firstPass())
			}
			a.Queue(home, warn("a", "p", policy.Private))
			b.Queue(home, warn("b", "q", policy.Private))
			settle(time.Second)
			leaveA()
			settle(time.Second)
			if s := w.status(home); len(s.Warnings) != 1 || isReady(s) || w.raw(home).Labels[warnedLabel("a")] != "" {
				w.Errorf("%v: %s", w.raw(home).Labels, encode(s))
			}
			leaveB()
			settle(time.Second)
			if exists := w.raw(home) != nil; exists != hadPass || isReady(w.status(home)) != hadPass || w.raw(volume) != nil {
				w.Errorf("with a pass: %t, the record is %+v", hadPass, w.raw(home))
			}
		})
	}
}

func TestARecordIsNotDeletedOverAWarningThatHasJustCome(t *testing.T) {
	inWorld(t, func(w world) {
		a, b := w.start("a"), w.start("b")
		a.update(home, warn("a", "p", policy.Private))
		a.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbGet, Delay: time.Second, Times: 1})
		a.Queue(home, Warn("a", nil))
		synctest.Wait()
		b.update(home, warn("b", "q", policy.Private))
		settle(time.Minute)
		if s := w.status(home); len(s.Warnings) != 1 || s.WarningOf("b") == nil {
			w.Errorf("%s", encode(s))
		}
	})
}

func TestAnEmptySubPathGetsARecordOnlyOnRequest(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		empty := func(ref Ref, plan Plan) bool {
			n.update(ref, EndEmpty(completion(ref.SubPath, plan.Progress(Status{}, "a", time.Now()))))
			return w.raw(ref) != nil
		}
		if got := []bool{empty(home, firstPass()), empty(home, rescan(CauseRequested, "1")), empty(volume, firstPass())}; !slices.Equal(got, []bool{false, true, true}) {
			w.Errorf("%v", got)
		}
	})
}

func TestAWarningEndsWithAPodThatEndedWhileTheAgentWasDown(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a")
		for _, name := range []string{"runs", "ended", "moved"} {
			w.api.Put(pod(name, "a"))
			n.update(Ref{claim, name}, warn("a", name, policy.Private))
		}
		n.kill()
		n = w.start("a", Ref{claim, "runs"}, Ref{claim, "ended"}, Ref{claim, "moved"})
		settle(time.Hour)
		if _, writes := n.requests(); writes > 0 {
			w.Errorf("a restart cost %d writes", writes)
		}

		n.kill()
		w.api.Delete(pod("ended", "a"))
		w.api.Put(pod("moved", "b"))
		w.start("a")
		settle(time.Second)
		if left := fakeapi.List[*cluster.RawRecord](w.api); len(left) != 1 || w.raw(Ref{claim, "runs"}) == nil {
			w.Errorf("%d records are left", len(left))
		}
		settle(2 * sweepPeriod)
		if w.raw(Ref{claim, "runs"}) != nil {
			w.Error("a Warning stays that no scope has taken up")
		}
	})
}

func TestANodeThatIsGoneForGoodLeavesNoWarning(t *testing.T) {
	inWorld(t, func(w world) {
		lost := w.start("lost")
		w.start("b", home)
		w.api.Put(pod("p", "lost"))
		lost.update(volume, warn("lost", "p", policy.Failed))
		lost.update(home, warn("lost", "p", policy.Failed))
		neverMountedAgain := Ref{claim, "runs/p"}
		lost.update(neverMountedAgain, warn("lost", "p", policy.Failed))
		lost.kill()
		settle(time.Hour)
		if w.status(volume).Warnings == nil || w.status(home).Warnings == nil || w.raw(neverMountedAgain) == nil {
			w.Fatal("it was swept while its pod is there")
		}
		w.api.Delete(pod("p", "lost"))
		settle(2*sweepPeriod + time.Minute)
		if !isReady(w.status(volume)) || w.raw(home) != nil || w.raw(neverMountedAgain) != nil {
			w.Errorf("%+v, %+v, and %+v", w.status(volume), w.status(home), w.status(neverMountedAgain))
		}
	})
}

func TestCloseWritesWhatIsQueuedAndNamesWhatItCannot(t *testing.T) {
	inWorld(t, func(w world) {
		n := w.start("a", volume)
		n.conn.SetUnreachable(true)
		n.Queue(volume, NoteRepairs())
		settle(time.Minute)
		n.kill()
		n.Queue(home, NoteTopClosed())
		n.Close(w.Context())
		if !strings.Contains(n.log.String(), "not written before the exit") {
			w.Errorf("the log is %q", &n.log)
		}
		n.conn.SetUnreachable(false)
		n.Close(w.Context())
		if !w.status(volume).Repaired || !w.status(home).TopClosed {
			w.Errorf("%+v, and %+v", w.status(volume), w.status(home))
		}
	})
}
