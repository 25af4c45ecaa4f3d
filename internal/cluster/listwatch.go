package cluster

import (
	"context"
	"errors"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// informerListTimeout outlasts client-go's 11 tries, of 4 s each, for a resource
// version that the server lacks, as after a restore of etcd. Only the server's
// own error makes the informer give that version up.
const informerListTimeout = time.Minute

var errNoReply = errors.New("the connection broke or timed out")

// listWatch makes an Informer's requests.
type listWatch struct {
	Query
	fromCache bool
	// report is given each error, and nil when a watch has opened.
	report func(error)
}

func (l listWatch) forReflector() cache.ListerWatcher {
	return cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: l.list, WatchFuncWithContext: l.watch}, l)
}

// IsWatchListSemanticsUnSupported makes client-go list before it watches. A server
// without streaming lists would cost each informer a refused request first.
func (listWatch) IsWatchListSemanticsUnSupported() bool { return true }

func (l listWatch) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if !l.fromCache {
		options.ResourceVersion = "" // Ask for the latest state, since one of several API servers may lag.
	}
	list, err := l.Query.list(ctx, options, informerListTimeout)
	if err != nil {
		l.report(err)
	}
	return list, err
}

func (l listWatch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	// Bookmarks come each minute, and spare a new list when the watch ends after an
	// hour. For a single object, such as a claim, that list is the cheaper of the two.
	options.AllowWatchBookmarks = l.fromCache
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
