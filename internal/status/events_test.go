//go:build linux

package status

import (
	"context"
	"log/slog"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

func statusWith(state policy.State, cause string) scope.Status {
	var m scope.MountStatus
	m.Request.Pod = &cluster.Pod{}
	m.Request.Pod.Namespace, m.Request.Pod.Name, m.Request.Pod.UID = "team", "nb", "u"
	m.Notice.State, m.Notice.Cause = state, cause
	return scope.Status{Mounts: []scope.MountStatus{m}}
}

// announce returns how many Events the pod and the Node are sent for these statuses of one scope.
func announce(t *testing.T, statuses ...scope.Status) (pod, node int) {
	t.Helper()
	log, byKind := slog.New(slog.DiscardHandler), map[string]int{}
	events := report.NewEvents(report.EventsConfig{
		Node: "node1", Metrics: report.NewMetrics("test"), Log: log,
		Create: func(_ context.Context, event *corev1.Event) error {
			byKind[event.InvolvedObject.Kind]++
			return nil
		},
	})
	for _, status := range statuses {
		(&Announcer{Events: events, Log: log}).States(inventory.Key{}, status)
	}
	events.Close()
	events.Run(t.Context())
	return byKind["Pod"], byKind["Node"]
}

func TestOnlyANewCauseGetsANewEvent(t *testing.T) {
	for name, c := range map[string]struct {
		state         policy.State
		first, second string
		want          int
	}{
		"another group": {policy.GroupConflict, "it belongs to group 200", "it belongs to group 300", 2},
		"another mode":  {policy.GroupConflict, "it belongs to group 2000 (0770 0:2000)", "it belongs to group 2000 (2770 0:2000)", 1},
		"another owner": {policy.Private, "it is private (0700 1000:0)", "it is private (0700 1001:0)", 2},
		"another value": {policy.InvalidAnnotation, `"ture" is not true or false`, `"yse" is not true or false`, 2},
		"another error": {policy.Failed, `stopped (1 changed): "a": input/output error`, `stopped (1 changed): "a": disk quota exceeded`, 2},
		"other counts and files": {
			policy.Failed,
			`stopped (1 changed): "a": input/output error`,
			`stopped (20 changed, 3 already right, 2 skipped (private: "x)", …)): "b. \"c": input/output error`, 1,
		},
		"another address and time": {policy.Failed, "read tcp 10.0.0.1:4312: timeout after 900µs", "read tcp 10.0.0.1:977: timeout after 1m2.5s", 1},
		"a second try": {
			policy.Partial,
			`such as "a": not permitted; "b": not permitted. Apart from those, its top directory was changed`,
			`such as "b": not permitted. Apart from those, its top directory was already right`, 1,
		},
		"another sample": {policy.Drifted, `cannot read "a"`, `cannot write to "b"; a sample found 3 more`, 1},
		"no Warning":     {policy.WouldFix, "it is empty", "it holds data", 1},
	} {
		first, second := statusWith(c.state, c.first), statusWith(c.state, c.second)
		if pod, node := announce(t, first, first, scope.Status{}, first, second, second); pod != c.want || node != 1 {
			t.Errorf("%s: the pod got %d Events and the Node %d, want %d and 1", name, pod, node, c.want)
		}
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
