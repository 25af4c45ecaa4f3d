//go:build linux

package status

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

func requestOf(pod string) policy.Request {
	return policy.Request{
		Pod:   &cluster.Pod{Namespace: "team", Name: pod, UID: types.UID(pod)},
		Claim: &cluster.Claim{Namespace: "team", Name: "data", UID: "claim"},
	}
}

func statusOf(request policy.Request, notice scope.Notice) scope.Status {
	m := scope.MountStatus{Notice: notice}
	m.Request = request
	return scope.Status{Mounts: []scope.MountStatus{m}}
}

func statusWith(state policy.State, cause string) scope.Status {
	return statusOf(requestOf("nb"), scope.Notice{Verdict: policy.Verdict{State: state, Cause: cause}})
}

const claimKind = "PersistentVolumeClaim"

// sentBy returns the Events that one node sends, by the kind of their object.
func sentBy(t *testing.T, node string, send func(*Announcer)) map[string][]*corev1.Event {
	t.Helper()
	log, byKind := slog.New(slog.DiscardHandler), map[string][]*corev1.Event{}
	var mu sync.Mutex
	events := report.NewEvents(report.EventsConfig{
		Node: node, Metrics: report.NewMetrics(nil), Log: log,
		Create: func(_ context.Context, event *corev1.Event) error {
			mu.Lock()
			defer mu.Unlock()
			byKind[event.InvolvedObject.Kind] = append(byKind[event.InvolvedObject.Kind], event)
			return nil
		},
	})
	send(&Announcer{Events: events, Log: log})
	events.Close()
	events.Run(t.Context())
	return byKind
}

func states(statuses ...scope.Status) func(*Announcer) {
	return func(a *Announcer) {
		for _, status := range statuses {
			a.States(inventory.Key{}, status)
		}
	}
}

// announce returns how many Events the pod and the Node are sent for these statuses of one scope.
func announce(t *testing.T, statuses ...scope.Status) (pod, node int) {
	t.Helper()
	sent := sentBy(t, "node1", states(statuses...))
	return len(sent["Pod"]), len(sent["Node"])
}

func TestOnlyANewCauseGetsANewEvent(t *testing.T) {
	type words struct{ cause, key string }
	for name, c := range map[string]struct {
		state         policy.State
		first, second words
		want          int
	}{
		"another key":         {policy.GroupConflict, words{"it belongs to group 200", "200"}, words{"it belongs to group 300", "300"}, 2},
		"other words":         {policy.GroupConflict, words{"it is 0770 0:2000", "2000"}, words{"it is 2770 0:2000", "2000"}, 1},
		"other words, no key": {policy.InvalidAnnotation, words{cause: `"ture" is not true or false`}, words{cause: `"yse" is not true or false`}, 2},
		"no Warning":          {policy.WouldFix, words{cause: "it is empty"}, words{cause: "it holds data"}, 1},
	} {
		first, second := statusWith(c.state, c.first.cause), statusWith(c.state, c.second.cause)
		first.Mounts[0].Notice.Key, second.Mounts[0].Notice.Key = c.first.key, c.second.key
		if pod, node := announce(t, first, first, scope.Status{}, first, second, second); pod != c.want || node != 1 {
			t.Errorf("%s: the pod got %d Events and the Node %d, want %d and 1", name, pod, node, c.want)
		}
	}
}

func TestAClaimGetsOneEventForAWarningOnManyNodes(t *testing.T) {
	denied := scope.Notice{Verdict: policy.Verdict{State: policy.NoAccess, Cause: "it is closed", Remedy: "Open it."}}
	running, failed := statusOf(requestOf("a"), denied), scope.Status{Failed: statusOf(requestOf("b"), denied).Mounts}
	first, second := sentBy(t, "node1", states(running, failed)), sentBy(t, "node2", states(failed))
	if len(first["Pod"]) != 2 || len(first[claimKind]) != 1 || len(second[claimKind]) != 1 {
		t.Fatalf("node1 has sent %v, and node2 %v", first, second)
	}
	event := first[claimKind][0]
	if other := second[claimKind][0]; event.Name != other.Name {
		t.Errorf("the API would keep both %s and %s", event.Name, other.Name)
	}
	want := corev1.ObjectReference{APIVersion: "v1", Kind: claimKind, Namespace: "team", Name: "data", UID: "claim"}
	if event.InvolvedObject != want || event.Namespace != "team" || event.Type != corev1.EventTypeWarning ||
		event.Message != "Claim team/data: for pod a, it is closed. Open it." {
		t.Errorf("%+v", event)
	}
}

func TestAClaimGetsNoNormalEvent(t *testing.T) {
	mild := statusOf(requestOf("nb"), scope.Notice{Verdict: policy.Verdict{State: policy.Drifted, Cause: "a pin opens it"}, Mild: true})
	sent := sentBy(t, "node1", func(a *Announcer) {
		states(mild, statusWith(policy.WouldFix, "it is empty"))(a)
		a.PassEnded(passEnd(requestOf("nb"), report.Fixed, policy.Verdict{Cause: "1 changed"}))
	})
	if len(sent["Pod"]) != 3 || sent[claimKind] != nil {
		t.Errorf("%v", sent)
	}
}

func passEnd(request policy.Request, reason report.Reason, message policy.Verdict) scope.PassEnd {
	pass := &executor.Operation{Kind: executor.Walk}
	pass.Via.Request = request
	return scope.PassEnd{Pass: pass, Reason: reason, Message: message, For: []policy.Request{request}}
}

func TestLongNamesLeaveAnEventShortAndItsRemedyWhole(t *testing.T) {
	request := requestOf(strings.Repeat("p", 253))
	request.Claim.Namespace, request.Claim.Name, request.SubPath = strings.Repeat("n", 63), strings.Repeat("c", 253), strings.Repeat("\u202e/", 500)
	verdict := policy.Verdict{State: policy.Failed, Cause: strings.Repeat("open \x1b\u009b: ", 100), Remedy: "Check the storage."}
	sent := sentBy(t, "node1", func(a *Announcer) {
		states(statusOf(request, scope.Notice{Verdict: verdict}))(a)
		a.PassEnded(passEnd(request, report.Fixed, verdict))
		a.holdExpired(inventory.PodMount{Request: request}, verdict.Cause)
	})
	if len(sent["Pod"]) != 3 || len(sent[claimKind]) != 2 {
		t.Errorf("the pod got %d Events and the claim %d, want 3 and 2", len(sent["Pod"]), len(sent[claimKind]))
	}
	for _, event := range slices.Concat(sent["Pod"], sent[claimKind]) {
		hasRemedy := strings.HasSuffix(event.Message, verdict.Remedy) || strings.HasSuffix(event.Message, "gateMaxHold.")
		if length := utf8.RuneCountInString(event.Message); length > 400 || !hasRemedy {
			t.Errorf("%s has %d characters: %s", event.Reason, length, event.Message)
		}
	}
}

func TestANodesEventIsShortWithTheLongestVolumeName(t *testing.T) {
	status, end := statusWith(policy.InvalidAnnotation, "a cause"), passEnd(requestOf("nb"), report.Fixed, policy.Verdict{})
	status.Mounts[0].Volume, status.Mounts[0].Group = strings.Repeat("v", 253), new(uint32(4_000_000_000))
	end.Pass.Via.Volume, end.Pass.Target = status.Mounts[0].Volume, perms.Target{Group: 4_000_000_000, Owner: &perms.Owner{UID: 4_000_000_000}}
	end.Report.Pass.Counts = perms.Counts{Changed: 1e9, AlreadyRight: 1e9, Left: 1e9, Failed: 1e9}
	sent := sentBy(t, "node1", func(a *Announcer) {
		states(status)(a)
		a.PassEnded(end)
	})
	isLong := func(event *corev1.Event) bool { return utf8.RuneCountInString(event.Message) > 400 }
	if len(sent["Node"]) != 2 || slices.ContainsFunc(sent["Node"], isLong) {
		t.Errorf("%v", sent["Node"])
	}
}

func TestALongPassGetsOneEventInEachRound(t *testing.T) {
	progress := func(began int64, round int, cause string) scope.Status {
		status := statusWith(policy.Fixing, cause)
		status.Began, status.Mounts[0].Round = time.Unix(began, 0), round
		return status
	}
	pod, node := announce(t, progress(1, 0, "checked 10"), progress(1, 0, "checked 20"), progress(1, 1, "checked 30"), progress(2, 0, "checked 10"))
	if pod != 3 || node != 3 {
		t.Errorf("the pod got %d Events and the Node %d, want 3: two rounds, and another pass", pod, node)
	}
}
