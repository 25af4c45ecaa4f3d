package cluster

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// shortestWatch makes a watch last 30 to 60 minutes, which is the API server's own default.
const shortestWatch = 30 * time.Minute

// Object is a pointer to an API object, such as *corev1.Pod.
type Object interface {
	runtime.Object
	metav1.Object
}

// InformerConfig says which objects of type O an Informer follows, and what it keeps of each.
type InformerConfig[O Object, T any] struct {
	Query
	// FromCache is for a query that etcd would answer slowly, such as one for a node's
	// pods. The API server's cache then answers the list, which may be out of date
	// until the watch has caught up, and the watch gets a bookmark each minute.
	FromCache bool
	// Backoff paces the tries after a failure. If it is nil, they slow down to one in 30 to 60 s.
	Backoff *wait.Backoff
	// Key names an object. If it is nil, that is "namespace/name", or "name" without a namespace.
	Key       func(O) string
	Transform func(O) T

	// The callbacks may be nil. They are called from the Informer's goroutine, also
	// before StartInformer returns and just after Stop. They may call the Informer.

	// Changed is called when what is kept of an object has changed. The zero T stands for no object.
	Changed func(key string, old, current T)
	// StatusChanged is called when Synced has changed, or the text of Err.
	StatusChanged func(old, current InformerStatus)
	// Failed is called after each failed request, which is tried again within a minute.
	Failed func(error)
}

// InformerStatus says how far an Informer's objects can be trusted.
type InformerStatus struct {
	// Synced says that the objects have been listed once.
	Synced bool
	// Err is that of the last failed request, until a watch is open again. Meanwhile changes go unseen.
	Err error
}

// Unanswered returns nil once the objects have been listed, and until then the reason.
func (s InformerStatus) Unanswered() error {
	switch {
	case s.Synced:
		return nil
	case s.Err != nil:
		return s.Err
	default:
		return ErrLoading
	}
}

// Informer is a client-go Reflector that keeps a T for each object, and knows its
// last error. It needs the rights to list and watch. It is safe for concurrent use.
//
// A full node has over 300, so it does without the queue and the goroutines of client-go's own informers.
type Informer[T any] struct {
	stop          context.CancelFunc
	changed       func(key string, old, current T)
	statusChanged func(old, current InformerStatus)

	mu     sync.Mutex
	values map[string]T
	status InformerStatus
}

// StartInformer returns an Informer that runs until ctx ends or it is stopped.
func StartInformer[O Object, T any](ctx context.Context, config InformerConfig[O, T]) *Informer[T] {
	// client-go would log each failed try of each informer, in place of one line for an outage.
	var silent klog.Logger
	ctx, stop := context.WithCancel(klog.NewContext(ctx, silent))
	i := &Informer[T]{stop: stop, changed: config.Changed, statusChanged: config.StatusChanged}

	report := func(err error) {
		if ctx.Err() != nil {
			return // A request that Stop has cancelled has not failed.
		}
		if err != nil && config.Failed != nil {
			config.Failed(err)
		}
		i.updateStatus(func(status *InformerStatus) { status.Err = err })
	}
	source := listWatch{Query: config.Query, fromCache: config.FromCache, report: report}
	options := cache.ReflectorOptions{Name: config.Resource, Logger: &silent, MinWatchTimeout: shortestWatch, Backoff: config.Backoff}
	reflector := cache.NewReflectorWithOptions(source.forReflector(), *new(O), reflectorStore[O, T]{config, i}, options)
	go reflector.RunWithContext(ctx)
	return i
}

// Get returns what is kept of the object with that key.
func (i *Informer[T]) Get(key string) (value T, found bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	value, found = i.values[key]
	return value, found
}

// List returns what is kept of all objects, in no order.
func (i *Informer[T]) List() []T {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Collect(maps.Values(i.values))
}

// Status returns the present status.
func (i *Informer[T]) Status() InformerStatus {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.status
}

// Stop ends the Informer's requests, and does not wait for its goroutines.
func (i *Informer[T]) Stop() { i.stop() }

func (i *Informer[T]) updateStatus(update func(*InformerStatus)) {
	i.mu.Lock()
	old := i.status
	update(&i.status)
	current := i.status
	i.mu.Unlock()

	same := old.Synced == current.Synced && fmt.Sprint(old.Err) == fmt.Sprint(current.Err)
	if !same && i.statusChanged != nil {
		i.statusChanged(old, current)
	}
}

// replace puts values in place of all that are kept, and then calls changed for each difference.
func (i *Informer[T]) replace(values map[string]T) {
	i.mu.Lock()
	old := i.values
	i.values = values
	i.mu.Unlock()

	if i.changed == nil {
		return
	}
	for key, value := range values {
		if !reflect.DeepEqual(old[key], value) {
			i.changed(key, old[key], value)
		}
	}
	for key, value := range old {
		if _, stays := values[key]; !stays {
			i.changed(key, value, *new(T))
		}
	}
}

// reflectorStore is the cache.ReflectorStore through which a Reflector updates an Informer.
// Only the Reflector's goroutine replaces the Informer's values, so it reads them without the mutex.
type reflectorStore[O Object, T any] struct {
	config   InformerConfig[O, T]
	informer *Informer[T]
}

func (s reflectorStore[O, T]) keyOf(object O) string {
	if s.config.Key != nil {
		return s.config.Key(object)
	}
	return cache.MetaObjectToName(object).String()
}

// put adds what is kept of an object to values.
func (s reflectorStore[O, T]) put(values map[string]T, object O) {
	key, value := s.keyOf(object), s.config.Transform(object)
	// A pod keeps its pointer through the many updates that change nothing the agent keeps.
	if old, found := s.informer.values[key]; found && reflect.DeepEqual(old, value) {
		value = old
	}
	values[key] = value
}

func (s reflectorStore[O, T]) Add(object any) error { return s.Update(object) }

// Update and Delete are given only objects of the Reflector's type.
func (s reflectorStore[O, T]) Update(object any) error {
	values := maps.Clone(s.informer.values)
	s.put(values, object.(O))
	s.informer.replace(values)
	return nil
}

func (s reflectorStore[O, T]) Delete(object any) error {
	values := maps.Clone(s.informer.values)
	delete(values, s.keyOf(object.(O)))
	s.informer.replace(values)
	return nil
}

func (s reflectorStore[O, T]) Replace(objects []any, _ string) error {
	values := map[string]T{}
	for _, received := range objects {
		object, ok := received.(O)
		if !ok {
			return fmt.Errorf("the API server sent a %T as one of its %s", received, s.config.Resource)
		}
		s.put(values, object)
	}
	s.informer.replace(values)
	s.informer.updateStatus(func(status *InformerStatus) { status.Synced = true })
	return nil
}

func (reflectorStore[O, T]) Resync() error { return nil }
