package report

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// deliver runs send against an API that gives these answers first, and returns what it stored.
func deliver(t *testing.T, answers []error, send func(*Events)) (stored []*corev1.Event) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		events := NewEvents(EventsConfig{
			Node: "node1", Metrics: NewMetrics(nil), Log: slog.New(slog.DiscardHandler),
			Create: func(_ context.Context, event *corev1.Event) (err error) {
				if len(answers) == 0 {
					stored = append(stored, event)
				} else {
					err, answers = answers[0], answers[1:]
				}
				return err
			},
		})
		send(events)
		events.Close()
		events.Run(t.Context())
	})
	return stored
}

func TestTheLimitIsForOneTopicAndReason(t *testing.T) {
	stored := deliver(t, nil, func(events *Events) {
		for i := range 100 {
			events.Send(Event{Topic: "flapping", Reason: Refused, Cause: fmt.Sprint(i)})
			events.Send(Event{Topic: fmt.Sprint(i), Reason: Refused})
		}
		events.Send(Event{Topic: "flapping", Reason: Fixed})
		time.Sleep(refill)
		events.Send(Event{Topic: "flapping", Reason: Refused})
	})
	if want := burst + 100 + 1 + 1; len(stored) != want {
		t.Errorf("%d Events arrived, want %d", len(stored), want)
	}
}

func TestTheNameDependsOnAllButTheMessage(t *testing.T) {
	nameOf := func(event Event) string {
		return deliver(t, nil, func(events *Events) { events.Send(event) })[0].Name
	}
	base := Event{Pod: Object{"team", "nb", "u"}, Topic: "scope", Reason: Drifted, Cause: "cause", Message: "1 file"}
	for field, change := range map[string]func(*Event){
		"message": func(e *Event) { e.Message = "2 files" },
		"pod":     func(e *Event) { e.Pod.UID = "v" },
		"topic":   func(e *Event) { e.Topic = "other" },
		"reason":  func(e *Event) { e.Reason = Failed },
		"type":    func(e *Event) { e.Mild = true },
		"cause":   func(e *Event) { e.Cause = "other" },
	} {
		changed := base
		change(&changed)
		if same := nameOf(base) == nameOf(changed); same != (field == "message") {
			t.Errorf("with another %s, the name is the same: %t", field, same)
		}
	}
	if on := func(node string) string { return (&Events{config: EventsConfig{Node: node}}).name(Event{}) }; on("a") == on("b") {
		t.Error("the Events of two Nodes have one name")
	}
}

func TestIdleLimitsAreForgotten(t *testing.T) {
	deliver(t, nil, func(events *Events) {
		events.Send(Event{Topic: "old", Reason: Fixed})
		time.Sleep(refill + time.Second)
		events.Send(Event{Topic: "new", Reason: Fixed})
		if events.prune(); len(events.limits) != 1 {
			t.Errorf("limits: %v", events.limits)
		}
	})
}

func TestAnEventOutlastsAnOutageButNotARejection(t *testing.T) {
	answers := []error{apierrors.NewBadRequest("no"), errors.New("connection refused"), apierrors.NewTooManyRequests("busy", 1)}
	stored := deliver(t, answers, func(events *Events) {
		events.Send(Event{Reason: Fixed, Message: "rejected"})
		events.Send(Event{Pod: Object{"team", "nb", "u"}, Reason: Private, Message: "a\x1b[2J\nb"})
	})
	if len(stored) != 1 {
		t.Fatalf("stored %v", stored)
	}
	event := stored[0]
	if got, want := strings.Join([]string{event.Namespace, event.InvolvedObject.Kind, event.Type, event.Message}, " "), `team Pod Warning a\x1b[2J\nb`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAForbiddenEventIsTriedAgainOnlyJustAfterAnOutage(t *testing.T) {
	down, forbidden := errors.New("connection refused"), apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no rule"))
	for name, c := range map[string]struct {
		answers []error
		want    int
	}{
		"an API server that starts": {[]error{down, forbidden, forbidden}, 1},
		"behind a load balancer":    {[]error{apierrors.NewServiceUnavailable("no backend"), forbidden}, 1},
		"a missing rule":            {[]error{forbidden}, 0},
		"one after the other":       {append([]error{down}, slices.Repeat([]error{forbidden}, 20)...), 0},
	} {
		if stored := deliver(t, c.answers, func(events *Events) { events.Send(Event{Reason: Fixed}) }); len(stored) != c.want {
			t.Errorf("%s: %d Events arrived, want %d", name, len(stored), c.want)
		}
	}
}
