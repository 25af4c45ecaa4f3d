package cluster

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// query selects a record by its name.
type query struct {
	group                     *rest.RESTClient
	resource, namespace, name string
}

// wire makes requests in one encoding.
type wire interface {
	list(context.Context, *rest.Request) (runtime.Object, error)
	openWatch(context.Context, *rest.Request) (watch.Decoder, error)
}

// sink is told what a reflector learns. The context has ended if the reflector was stopped.
type sink[O Object] interface {
	OnList(ctx context.Context, objects []O, version string)
	OnWatch(context.Context)
	OnEvent(context.Context, watch.EventType, O)
	OnError(context.Context, error)
}

// reflector lists and watches a record for FollowRecord, which needs the version of each list.
type reflector[O Object] struct {
	query
	wire wire
	sink sink[O]
	// version is the latest seen.
	version string
	delay   wait.DelayFunc
}

func startReflector[O Object](ctx context.Context, q query, wire wire, sink sink[O]) {
	go (&reflector[O]{query: q, wire: wire, sink: sink}).run(ctx)
}

func (r *reflector[O]) run(ctx context.Context) {
	for ctx.Err() == nil {
		began := time.Now()
		err := r.list(ctx)
		for resumable := err == nil; resumable; {
			resumable, err = r.watch(ctx)
		}
		r.pause(ctx, time.Since(began), err)
	}
}

// pause backs off after a list and its watches, which lasted that long.
func (r *reflector[O]) pause(ctx context.Context, lasted time.Duration, err error) {
	if err != nil && ctx.Err() == nil {
		r.sink.OnError(ctx, err)
	}
	if r.delay == nil || lasted > 2*requestTimeout {
		r.delay = backoff(250*time.Millisecond, 15*time.Second)
	}
	select {
	case <-ctx.Done():
	case <-time.After(r.delay()):
	}
}

func (q query) request(options metav1.ListOptions) *rest.Request {
	return byName(q.group, q.resource, q.namespace, q.name).request(options)
}

// list replaces the sink's objects with the present ones.
func (r *reflector[O]) list(ctx context.Context) error {
	list, err := r.wire.list(ctx, r.request(metav1.ListOptions{}).Timeout(requestTimeout))
	if err != nil {
		return requestError("list", r.resource, err)
	}
	var objects []O
	err = meta.EachListItem(list, func(item runtime.Object) error {
		if object, ok := item.(O); ok {
			objects = append(objects, object)
		}
		return nil
	})
	if err != nil {
		return requestError("list", r.resource, err)
	}
	r.version, err = meta.NewAccessor().ResourceVersion(list)
	r.sink.OnList(ctx, objects, r.version)
	return err
}

// watch applies changes until the watch ends, and reports whether another can
// go on from there. If not, only a new list will do.
func (r *reflector[O]) watch(ctx context.Context) (resumable bool, err error) {
	began := time.Now()
	stream, err := r.openWatch(ctx)
	if err != nil {
		return false, err
	}
	defer stream.Close()
	for {
		change, decoded, err := stream.Decode()
		if err != nil {
			// Its time was up, or else the list will tell whether the API is away.
			return errors.Is(err, io.EOF) && time.Since(began) > time.Second, nil
		}
		object, ok := decoded.(O)
		if !ok {
			return false, r.watchError(decoded)
		}
		r.apply(ctx, change, object)
	}
}

func (r *reflector[O]) openWatch(ctx context.Context) (watch.Decoder, error) {
	seconds := int64((shortestWatch + rand.N(shortestWatch)).Seconds())
	stream, err := r.wire.openWatch(ctx, r.request(metav1.ListOptions{
		Watch: true, ResourceVersion: r.version, TimeoutSeconds: &seconds,
	}))
	if err != nil {
		return nil, requestError("watch", r.resource, err)
	}
	r.sink.OnWatch(ctx)
	return stream, nil
}

func (r *reflector[O]) apply(ctx context.Context, change watch.EventType, object O) {
	r.version = object.GetResourceVersion()
	if change != watch.Bookmark {
		r.sink.OnEvent(ctx, change, object)
	}
}

func (r *reflector[O]) watchError(status runtime.Object) error {
	if err := apierrors.FromObject(status); !isExpired(err) {
		return requestError("watch", r.resource, err)
	}
	return nil
}

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
