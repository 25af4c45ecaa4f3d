package report

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// flakyAPI fails the requests for some namespaces, while Events runs against it.
type flakyAPI struct {
	events   *Events
	registry *prometheus.Registry

	mu       sync.Mutex
	faults   map[string]error
	stored   map[string][]string
	requests int
}

func startFlakyAPI(t *testing.T) *flakyAPI {
	api := &flakyAPI{registry: prometheus.NewRegistry(), faults: map[string]error{}, stored: map[string][]string{}}
	api.events = NewEvents(EventsConfig{
		Node: "node1", Metrics: NewMetrics(api.registry), Log: slog.New(slog.DiscardHandler),
		Create: func(_ context.Context, event *corev1.Event) error {
			api.mu.Lock()
			defer api.mu.Unlock()
			api.requests++
			if api.faults[event.Namespace] == nil {
				api.stored[event.Namespace] = append(api.stored[event.Namespace], event.Message)
			}
			return api.faults[event.Namespace]
		},
	})
	go api.events.Run(t.Context())
	return api
}

func (a *flakyAPI) fail(err error, namespaces ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, namespace := range namespaces {
		a.faults[namespace] = err
	}
}

func (a *flakyAPI) send(namespace string, messages ...string) {
	for _, message := range messages {
		a.events.Send(Event{Pod: Object{namespace, "pod", "uid"}, Topic: namespace + message, Reason: Fixed, Message: message})
	}
	synctest.Wait()
}

func (a *flakyAPI) want(t *testing.T, dropped int, namespace string, messages ...string) (requests int) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	got := a.dropped(t)
	if got != dropped || !slices.Equal(a.stored[namespace], messages) {
		t.Errorf("%d were dropped and %s has %q, want %d and %q", got, namespace, a.stored[namespace], dropped, messages)
	}
	return a.requests
}

func (a *flakyAPI) dropped(t *testing.T) int {
	t.Helper()
	families, err := a.registry.Gather()
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "events_total" && series.GetLabel()[0].GetValue() == "dropped" {
				return int(series.GetCounter().GetValue())
			}
		}
	}
	t.Fatalf("no metric counts dropped Events (error: %v)", err)
	return 0
}

func serverError() error { return apierrors.NewInternalError(errors.New("failed calling webhook")) }

func TestServerErrorsForOneNamespaceBlockNoOtherAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		api.fail(serverError(), "bad", "worse")
		api.send("bad", "1", "2")
		api.send("worse", "1")
		api.send("good", "1", "2")
		api.want(t, 0, "good", "1", "2")

		time.Sleep(time.Hour)
		if requests, limit := api.want(t, 3, "bad"), 2+3*(1+maxRetries); requests > limit {
			t.Errorf("%d requests, want at most %d", requests, limit)
		}
		api.fail(nil, "bad")
		api.send("bad", "3")
		api.want(t, 3, "bad", "3")
	})
}

func TestEventsOutlastALongOutageInOrderWhileLimitsArePruned(t *testing.T) {
	for _, fault := range []error{serverError(), errors.New("connection refused"), apierrors.NewTooManyRequests("busy", 1)} {
		synctest.Test(t, func(t *testing.T) {
			api := startFlakyAPI(t)
			// At first it looks like a fault of one namespace.
			api.fail(fault, "a")
			api.send("a", "1", "2")
			api.send("b", "1")
			api.fail(fault, "b")
			api.send("b", "2", "3")
			api.send("a", "3")

			time.Sleep(3 * time.Hour)
			api.events.mu.Lock()
			if len(api.events.limits)+len(api.events.lastSend) > 0 {
				t.Errorf("%d limits and %d names are kept", len(api.events.limits), len(api.events.lastSend))
			}
			api.events.mu.Unlock()

			api.fail(nil, "a", "b")
			time.Sleep(time.Minute)
			api.want(t, 0, "a", "1", "2", "3")
			api.want(t, 0, "b", "1", "2", "3")
		})
	}
}

func TestAFailingNamespaceCannotFillTheQueueForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		api.fail(serverError(), "bad")
		for i := range queueSize + 5 {
			api.send("bad", fmt.Sprint(i))
		}
		api.send("good", "1")
		api.want(t, 6, "good", "1")
	})
}

func TestAFullQueueOfSingleEventsRefusesTheNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		for i := range queueSize {
			api.fail(serverError(), fmt.Sprint(i))
			api.events.Send(Event{Pod: Object{fmt.Sprint(i), "pod", "uid"}, Topic: fmt.Sprint(i), Reason: Fixed})
		}
		api.send("late", "1")
		api.want(t, 1, "late")
	})
}

func TestARepeatCostsNoRequestUntilItsStateHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		for range 300 {
			api.send("team", "1")
			time.Sleep(30 * time.Second)
		}
		api.want(t, 0, "team", "1")

		time.Sleep(forgetAfter + time.Minute)
		api.send("team", "1")
		api.want(t, 0, "team", "1", "1")
	})
}

func TestARejectedEventIsQueuedAgainByItsNextSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		api.fail(apierrors.NewBadRequest("no"), "team")
		api.send("team", "1")
		api.fail(nil, "team")
		api.send("team", "1")
		api.want(t, 1, "team", "1")
	})
}

func TestNewEventsDoNotCutABackOffShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := startFlakyAPI(t)
		api.fail(serverError(), "bad")
		for i := range 20 {
			api.send("bad", fmt.Sprint(i))
		}
		if requests := api.want(t, 0, "bad"); requests != 1 {
			t.Errorf("%d requests, want 1", requests)
		}
	})
}
