// Package report shows admins what the agent did, as Kubernetes Events.
package report

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Object names the pod or the claim that an Event is for.
type Object struct {
	Namespace, Name string
	UID             types.UID
}

// Event is one thing to report.
type Event struct {
	// Pod or Claim gets the Event. If both are zero, the Node does.
	Pod, Claim Object
	// Topic is what the Event is about, such as a scope. Each topic has its own rate limit.
	Topic  string
	Reason Reason
	// Cause tells the Event from others with the same pod, topic and reason. It is
	// hashed into the name, so the API keeps only the first Event with each cause.
	Cause   string
	Message string
	// Mild sends it as a Normal Event, though its reason is that of a Warning.
	Mild bool
}

// IsWarning reports whether it is sent as one.
func (e Event) IsWarning() bool { return e.Reason.IsWarning() && !e.Mild }

func (e Event) eventType() string {
	if e.IsWarning() {
		return corev1.EventTypeWarning
	}
	return corev1.EventTypeNormal
}

const (
	component = "rwx-fsgroup"
	// Each pod, and the Node, gets a burst of Events for one topic and reason,
	// and then one for each refill.
	burst  = 5
	refill = 5 * time.Minute
	// forgetAfter is how long a name is remembered after its last Send. The agent
	// sends an active Warning at every resync, which is far more often.
	forgetAfter = 5 * time.Minute
	queueSize   = 1000
)

// EventsConfig is what Events needs.
type EventsConfig struct {
	Node    string
	Create  func(context.Context, *corev1.Event) error
	Metrics *Metrics
	Log     *slog.Logger
	// Failed, if set, is called after each request that fails.
	Failed func()
}

// Events sends each namespace's Events in order, through outages of the API.
// client-go's recorder chooses the names itself, and cannot be flushed at exit.
type Events struct {
	config EventsConfig
	// queue holds the namespaces that have waiting Events. Each backs off on its
	// own, since a webhook or a quota can fail for one alone.
	queue workqueue.TypedRateLimitingInterface[string]

	mu      sync.Mutex
	waiting map[string][]*waitingEvent // By namespace, oldest first.
	// lastSend has the names of the Events that wait or have arrived, so that
	// sending one again costs no request.
	lastSend map[string]time.Time
	limits   map[limitKey]*rate.Limiter
	closed   bool
}

type waitingEvent struct {
	*corev1.Event
	// failures counts the tries that failed while the API worked for other namespaces.
	failures int
}

type limitKey struct {
	object types.UID
	topic  string
	reason Reason
}

// NewEvents returns Events that queues what it is sent until Run is called.
func NewEvents(config EventsConfig) *Events {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](250*time.Millisecond, 15*time.Second)
	return &Events{
		config: config, queue: workqueue.NewTypedRateLimitingQueue(backoff),
		waiting: map[string][]*waitingEvent{}, lastSend: map[string]time.Time{}, limits: map[limitKey]*rate.Limiter{},
	}
}

// Send queues an Event, unless it is a repeat or over its limit. If the queue is
// full, the namespace with the most Events loses its newest. It never blocks.
func (e *Events) Send(event Event) (queued bool) {
	name := e.name(event)
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, repeat := e.lastSend[name]; repeat {
		e.lastSend[name] = time.Now()
		return false
	}
	key := limitKey{cmp.Or(event.Pod, event.Claim).UID, event.Topic, event.Reason}
	if e.limits[key] == nil {
		e.limits[key] = rate.NewLimiter(rate.Every(refill), burst)
	}
	if !e.limits[key].Allow() {
		e.config.Metrics.limited.Inc()
		return false
	}
	object := e.object(name, event)
	if !e.makeRoom(object.Namespace) {
		e.config.Metrics.dropped.Inc()
		return false
	}
	if len(e.waiting[object.Namespace]) == 0 { // Otherwise Add would cut its back-off short.
		e.queue.Add(object.Namespace)
	}
	e.waiting[object.Namespace] = append(e.waiting[object.Namespace], &waitingEvent{Event: object})
	e.lastSend[name] = time.Now()
	return true
}

// makeRoom drops another namespace's newest Event if the queue is full. It fails if
// this namespace would then have the most, so it never drops one that is being delivered.
func (e *Events) makeRoom(namespace string) bool {
	total, fullest := 0, namespace
	for other, events := range e.waiting {
		total += len(events)
		if len(events) > len(e.waiting[fullest]) {
			fullest = other
		}
	}
	if total < queueSize {
		return true
	}
	last := len(e.waiting[fullest]) - 1
	if last <= len(e.waiting[namespace]) {
		return false
	}
	e.drop(e.waiting[fullest][last])
	e.waiting[fullest] = slices.Delete(e.waiting[fullest], last, last+1)
	return true
}

// drop forgets an Event's name, so that an active Warning is queued again by its next Send.
func (e *Events) drop(event *waitingEvent) {
	delete(e.lastSend, event.Name)
	e.config.Metrics.dropped.Inc()
}

// prune forgets the names that are no longer sent, and the limits that have their whole burst again.
func (e *Events) prune() {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.lastSend, func(_ string, at time.Time) bool { return time.Since(at) > forgetAfter })
	maps.DeleteFunc(e.limits, func(_ limitKey, limit *rate.Limiter) bool { return limit.Tokens() >= burst })
}

// name is the same for the same Event, also after a restart of the agent.
func (e *Events) name(event Event) string {
	parts := []string{e.config.Node, string(event.Pod.UID)}
	if event.Claim != (Object{}) { // Without the node's name, so that a claim gets one Event however many nodes send it.
		parts = []string{string(event.Claim.UID)}
	}
	parts = append(parts, event.Topic, string(event.Reason), event.eventType(), event.Cause)
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%s.%x", component, sum[:16])
}

func (e *Events) involvedObject(event Event) corev1.ObjectReference {
	// kubectl describe node accepts the name as UID, which spares reading the Node.
	kind, object := "Node", Object{Name: e.config.Node, UID: types.UID(e.config.Node)}
	switch {
	case event.Pod != Object{}:
		kind, object = "Pod", event.Pod
	case event.Claim != Object{}:
		kind, object = "PersistentVolumeClaim", event.Claim
	}
	return corev1.ObjectReference{APIVersion: "v1", Kind: kind, Namespace: object.Namespace, Name: object.Name, UID: object.UID}
}

func (e *Events) object(name string, event Event) *corev1.Event {
	about := e.involvedObject(event)
	now := metav1.Now()
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:      name,
			Labels:    map[string]string{"app.kubernetes.io/managed-by": component},
		},
		InvolvedObject:      about,
		Type:                event.eventType(),
		Reason:              string(event.Reason),
		Message:             text.Printable(event.Message),
		Source:              corev1.EventSource{Component: component, Host: e.config.Node},
		ReportingController: component,
		ReportingInstance:   e.config.Node,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
}
