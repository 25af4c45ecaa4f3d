package record

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

func failure(node, pod, identity string) Warning {
	return Warning{Node: node, Pod: pod, FailedAs: identity, Standing: Standing{State: policy.ReadOnly, Reason: policy.NoAccess, Cause: "a cause"}}
}

func failedPod(name, node string) *corev1.Pod {
	failed := pod(name, node)
	failed.Status = corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{
		State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}},
	}}}
	return failed
}

func warnedPods(s Status) (names []string) {
	for _, warning := range s.Warnings {
		names = append(names, warning.Pod)
	}
	return names
}

func TestEachNodeHasOneFailedPodForAnIdentity(t *testing.T) {
	before := after(warn("a", "runs", policy.Private), WarnOfFailedPod(failure("a", "p", "1")), WarnOfFailedPod(failure("b", "q", "1")))
	for name, c := range map[string]struct {
		edit Edit
		want []string
	}{
		"the next try":                 {WarnOfFailedPod(failure("a", "next", "1")), []string{"runs", "q", "next"}},
		"another identity":             {WarnOfFailedPod(failure("a", "other", "2")), []string{"runs", "p", "q", "other"}},
		"the running pod leaves":       {Warn("a", nil), []string{"p", "q"}},
		"a cure":                       {EndFailedPodWarning("1"), []string{"runs"}},
		"another identity's cure":      {EndFailedPodWarning("2"), []string{"runs", "p", "q"}},
		"a deletion":                   {ReplaceFailedPod("p", nil), []string{"runs", "q"}},
		"a deletion with an successor": {ReplaceFailedPod("p", new(failure("a", "successor", "1"))), []string{"runs", "q", "successor"}},
		"an unlisted pod's successor":  {ReplaceFailedPod("older", new(failure("a", "successor", "1"))), []string{"runs", "p", "q"}},
		"a running namesake":           {ReplaceFailedPod("runs", nil), []string{"runs", "p", "q"}},
	} {
		if got := warnedPods(before.With(c.edit)); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if before.WarningOf("b") != nil || !slices.Equal(before.FailedPods("1"), []string{"p", "q"}) {
		t.Errorf("%s", encode(before))
	}
}

func TestSweepsKeepAFailedPodsWarningUntilItIsDeleted(t *testing.T) {
	for name, startSweeper := range map[string]func(world){
		"the node's next agent":         func(w world) { w.start("a") },
		"a node that follows the scope": func(w world) { w.start("b", home) },
		"one with another subPath":      func(w world) { w.start("b", Ref{claim, "homes/bob"}) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w world) {
				n := w.start("a")
				w.api.Put(failedPod("p", "a"))
				n.update(home, warn("a", "p", policy.Private), WarnOfFailedPod(failure("a", "p", "1")))
				n.kill()
				startSweeper(w)
				settle(time.Hour)
				if s := w.status(home); len(s.Warnings) != 1 || s.FailedPods("1") == nil {
					w.Errorf("want only the Warning of the failure: %s", encode(s))
				}
				w.api.Delete(failedPod("p", "a"))
				w.api.Put(pod("p", "a")) // A namesake that runs.
				settle(2*sweepPeriod + time.Minute)
				if w.raw(home) != nil {
					w.Errorf("it outlasts the pod: %s", encode(w.status(home)))
				}
			})
		})
	}
}
