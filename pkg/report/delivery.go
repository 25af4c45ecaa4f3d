package report

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// apiStartup is how long after an outage a Forbidden is tried again.
	apiStartup = time.Minute
	// maxRetries is how often an Event may be tried again while other
	// namespaces' Events are answered. That takes a minute or two.
	maxRetries = 8
)

// Run sends Events until ctx ends or, after Close, until none is left.
func (e *Events) Run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, e.queue.ShutDown)
	go wait.Until(e.prune, time.Minute, ctx.Done())

	// The pace spreads the burst of a first install over the nodes' many volumes.
	pace := rate.NewLimiter(20, 50)
	var api apiHealth
	for {
		namespace, shutDown := e.queue.Get()
		if shutDown || pace.Wait(ctx) != nil {
			return
		}
		e.deliverOldest(ctx, namespace, &api)
		e.queue.Done(namespace)
	}
}

// Close says that nothing more will be sent.
func (e *Events) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	e.stopIfFlushed()
}

func (e *Events) stopIfFlushed() {
	if e.closed && len(e.waiting) == 0 {
		e.queue.ShutDown()
	}
}

// deliverOldest makes one request for a namespace's oldest Event.
func (e *Events) deliverOldest(ctx context.Context, namespace string, api *apiHealth) {
	e.mu.Lock()
	event := e.waiting[namespace][0]
	e.mu.Unlock()

	err := e.config.Create(ctx, event.Event)
	if apierrors.IsAlreadyExists(err) {
		err = nil
	}
	if err != nil && ctx.Err() != nil {
		return
	}
	if err != nil && e.config.Failed != nil {
		e.config.Failed()
	}
	if retriable := api.observe(err, e.queue.NumRequeues(namespace) > 0); retriable {
		if api.working { // Tries during an outage do not count.
			event.failures++
		}
		if event.failures < maxRetries {
			e.queue.AddRateLimited(namespace)
			return
		}
	} else {
		e.queue.Forget(namespace)
	}
	if err != nil {
		e.config.Log.Warn("An Event was rejected", "namespace", namespace, "reason", event.Reason, "error", err)
	}
	e.removeOldest(namespace, err == nil)
}

// removeOldest counts a namespace's oldest Event as sent or dropped, and queues the next.
func (e *Events) removeOldest(namespace string, arrived bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if arrived {
		e.config.Metrics.sent.Inc()
	} else {
		e.drop(e.waiting[namespace][0])
	}
	e.waiting[namespace] = slices.Delete(e.waiting[namespace], 0, 1)
	if len(e.waiting[namespace]) > 0 {
		e.queue.Add(namespace)
		return
	}
	delete(e.waiting, namespace)
	e.queue.Forget(namespace)
	e.stopIfFlushed()
}

// apiHealth tells an outage of the API, during which Events are kept for as long as it
// lasts, from a fault of one namespace, such as a broken webhook, after which they are dropped.
type apiHealth struct {
	// working says that the API has stored or rejected an Event since the last sign of an outage.
	working bool
	// lastOutage is when a request last got no answer, or a server error.
	lastOutage time.Time
}

// observe takes the result of a request, and reports whether another try could do better.
func (h *apiHealth) observe(err error, namespaceWasFailing bool) (retriable bool) {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	unanswered := err != nil && !answered
	unavailable := unanswered || apierrors.IsTooManyRequests(err) || apierrors.IsUnauthorized(err)
	// A load balancer answers 502 or 503 for a server that is down.
	serverError := answered && status.ErrStatus.Code >= http.StatusInternalServerError
	// An API server that has just started forbids everything, until it has read the RBAC rules.
	starting := apierrors.IsForbidden(err) && time.Since(h.lastOutage) < apiStartup

	switch {
	case unavailable || serverError:
		h.lastOutage = time.Now()
	case !starting:
		h.working = true
		return false
	}
	// A server error for a namespace that was failing before says nothing new about the API as a whole.
	if unavailable || !namespaceWasFailing {
		h.working = false
	}
	return true
}
