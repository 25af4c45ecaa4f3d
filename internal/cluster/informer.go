package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	shortestWatch = 30 * time.Minute // As the API server would choose.
	// informerListTimeout outlasts client-go's 11 tries, of 4 s each, for a resource
	// version that the server lacks, as after a restore of etcd. Only the server's
	// own error makes the informer give that version up.
	informerListTimeout = time.Minute
)

var errNoReply = errors.New("the connection broke or timed out")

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
	// Key names an object. If it is nil, that is "namespace/name", or "name" without a namespace.
	Key       func(O) string
	Transform func(O) T

	// The callbacks may be nil. They are called from the Informer's goroutines, also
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

// Informer is a client-go informer that keeps a T for each object, and knows its
// last error. It needs the rights to list and watch. It is safe for concurrent use.
type Informer[T any] struct {
	store         cache.Store // Of *stored[T].
	stop          context.CancelFunc
	statusChanged func(old, current InformerStatus)

	mu     sync.Mutex
	status InformerStatus
}

// stored is a T with the metadata that client-go's store needs. Its name is the key.
type stored[T any] struct {
	metav1.ObjectMeta
	value T
}

// StartInformer returns an Informer that runs until ctx ends or it is stopped.
func StartInformer[O Object, T any](ctx context.Context, config InformerConfig[O, T]) *Informer[T] {
	// client-go would log each failed try of each informer, in place of one line for an outage.
	var silent klog.Logger
	ctx, stop := context.WithCancel(klog.NewContext(ctx, silent))
	i := &Informer[T]{stop: stop, statusChanged: config.StatusChanged}

	source := listWatch{Query: config.Query, fromCache: config.FromCache, report: func(err error) {
		if ctx.Err() != nil {
			return
		}
		if err != nil && config.Failed != nil {
			config.Failed(err)
		}
		i.updateStatus(func(status *InformerStatus) { status.Err = err })
	}}
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		Logger:          &silent,
		ListerWatcher:   cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: source.list, WatchFuncWithContext: source.watch}, source),
		ObjectType:      *new(O),
		MinWatchTimeout: shortestWatch,
		Transform:       func(object any) (any, error) { return config.transform(i, object) },
		Handler:         changeHandler[T](config.Changed),
	})
	i.store = store

	go controller.RunWithContext(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-controller.HasSyncedChecker().Done():
			i.updateStatus(func(status *InformerStatus) { status.Synced = true })
		}
	}()
	return i
}

// transform returns what the Informer stores of an object.
func (c InformerConfig[O, T]) transform(i *Informer[T], received any) (*stored[T], error) {
	object, ok := received.(O)
	if !ok {
		return nil, fmt.Errorf("the API server sent a %T as one of its %s", received, c.Resource)
	}
	key := cache.MetaObjectToName(object).String()
	if c.Key != nil {
		key = c.Key(object)
	}
	value := c.Transform(object)
	// A pod keeps its pointer through the many updates that change nothing the agent keeps.
	if old, found := i.Get(key); found && reflect.DeepEqual(old, value) {
		value = old
	}
	return &stored[T]{metav1.ObjectMeta{Name: key, ResourceVersion: object.GetResourceVersion()}, value}, nil
}

// Get returns what is kept of the object with that key.
func (i *Informer[T]) Get(key string) (value T, found bool) {
	item, found, _ := i.store.GetByKey(key) // A store in memory has no errors.
	if !found {
		return value, false
	}
	return item.(*stored[T]).value, true
}

// List returns what is kept of all objects, in no order.
func (i *Informer[T]) List() []T {
	items := i.store.List()
	values := make([]T, len(items))
	for n, item := range items {
		values[n] = item.(*stored[T]).value
	}
	return values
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

// changeHandler passes on the events that change a stored value.
type changeHandler[T any] func(key string, old, current T)

func (h changeHandler[T]) OnAdd(item any, _ bool) {
	added := item.(*stored[T])
	h.compare(added.Name, *new(T), added.value)
}

func (h changeHandler[T]) OnUpdate(old, item any) {
	updated := item.(*stored[T])
	h.compare(updated.Name, old.(*stored[T]).value, updated.value)
}

func (h changeHandler[T]) OnDelete(item any) {
	if missed, ok := item.(cache.DeletedFinalStateUnknown); ok {
		item = missed.Obj
	}
	deleted := item.(*stored[T])
	h.compare(deleted.Name, deleted.value, *new(T))
}

func (h changeHandler[T]) compare(key string, old, current T) {
	if h != nil && !reflect.DeepEqual(old, current) {
		h(key, old, current)
	}
}

// listWatch makes an Informer's requests.
type listWatch struct {
	Query
	fromCache bool
	// report is given each error, and nil when a watch has opened.
	report func(error)
}

// IsWatchListSemanticsUnSupported makes client-go list before it watches. A server
// without streaming lists would cost each informer a refused request first.
func (listWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (l listWatch) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if !l.fromCache {
		options.ResourceVersion = "" // The present state: of several API servers, one may lag.
	}
	list, err := l.Query.list(ctx, options, informerListTimeout)
	if err != nil {
		l.report(err)
	}
	return list, err
}

func (l listWatch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	// For one claim, a bookmark each minute would cost more than the list that it spares each hour.
	options.Watch, options.AllowWatchBookmarks = true, l.fromCache
	events, err := l.request(options).MaxRetries(0).Watch(ctx)
	// For a timeout, client-go returns no error, and a watch that has ended.
	if _, open := events.(*watch.StreamWatcher); err == nil && !open {
		err = errNoReply
	}
	if err != nil {
		l.report(requestError("watch", l.Resource, err))
		// EOF makes the informer list again. After "connection refused" it would resume the
		// watch, which a restarted API server refuses as expired, at the cost of a second pause.
		return nil, io.EOF
	}
	l.report(nil)
	return events, nil
}
