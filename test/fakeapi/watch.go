package fakeapi

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// watchStream is the body of a reply to a watch.
type watchStream struct {
	*call
	selects func(Object) bool
	from    int
	link    context.Context
	timeout <-chan time.Time
	wake    chan struct{}

	// The Server's mutex guards these.
	unread bytes.Buffer
	ended  bool
}

func (c *call) watch(link context.Context) *http.Response {
	selects, err := c.selector()
	if err != nil {
		return c.refuse(err)
	}
	w := &watchStream{call: c, selects: selects, from: c.number("resourceVersion"), link: link, wake: make(chan struct{}, 1)}
	if seconds := c.number("timeoutSeconds"); seconds > 0 {
		w.timeout = time.After(time.Duration(seconds) * time.Second)
	}
	c.table.watches[w] = true
	switch {
	case w.from == 0:
		for _, object := range selected(c.table.objects, selects) {
			w.send(watch.Added, object)
		}
	case w.from < c.server.oldest:
		w.send(watch.Error, typed(apierrors.NewResourceExpired("too old resource version").ErrStatus))
		w.end()
	default:
		for _, write := range c.table.since(w.from) {
			w.offer(write)
		}
	}
	return c.respond(http.StatusOK, w)
}

// offer sends a write as the selector sees it: an object that stops matching is deleted.
func (w *watchStream) offer(write revision) {
	switch before, after := w.selects(write.before), w.selects(write.after); {
	case write.version <= w.from:
	case before && after:
		w.send(watch.Modified, write.after)
	case after:
		w.send(watch.Added, write.after)
	case before:
		w.sendAt(watch.Deleted, write.before, write.version)
	}
}

func (w *watchStream) sendAt(change watch.EventType, object Object, version int) {
	object = clone(object)
	w.table.setKind(object)
	object.SetResourceVersion(strconv.Itoa(version))
	w.send(change, object)
}

func (w *watchStream) send(change watch.EventType, object runtime.Object) {
	event := metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Raw: w.encode(object)}}
	if w.mediaType() == runtime.ContentTypeJSON {
		w.unread.Write(append(must(json.Marshal(event)), '\n'))
	} else {
		w.unread.Write(binary.BigEndian.AppendUint32(nil, uint32(event.Size())))
		w.unread.Write(must(event.Marshal()))
	}
	w.signal()
}

func (w *watchStream) end() {
	w.ended = true
	delete(w.table.watches, w)
	w.signal()
}

func (w *watchStream) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *watchStream) Read(into []byte) (int, error) {
	ctx := w.raw.Context()
	for ctx.Err() == nil {
		if w.link.Err() != nil {
			return 0, io.ErrUnexpectedEOF
		}
		w.server.mu.Lock()
		n, err := w.unread.Read(into)
		ended := w.ended
		w.server.mu.Unlock()
		if err == nil || ended {
			return n, err
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
		case <-w.link.Done():
		case <-w.timeout:
			w.timeOut()
		}
	}
	return 0, ctx.Err()
}

func (w *watchStream) timeOut() {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	if w.Query.Get("allowWatchBookmarks") == "true" {
		w.sendAt(watch.Bookmark, w.table.Object, w.server.version)
	}
	w.end()
}

func (w *watchStream) Close() error {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	w.end()
	return nil
}
