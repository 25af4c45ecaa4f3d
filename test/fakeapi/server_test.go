package fakeapi_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy()} }

func (l *WidgetList) DeepCopyObject() runtime.Object {
	return &WidgetList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

// connect returns client-go's own client of one group.
func connect(t *testing.T, conn *fakeapi.Conn, group schema.GroupVersion, mediaType string) *rest.RESTClient {
	t.Helper()
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(group, &corev1.Pod{}, &corev1.PodList{}, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, group)
	config := conn.Config()
	config.APIPath, config.GroupVersion, config.ContentType, config.QPS = "/apis", &group, mediaType, -1
	if group.Group == "" {
		config.APIPath = "/api"
	}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func inBothEncodings(t *testing.T, test func(*testing.T, *fakeapi.Server, *fakeapi.Conn, func(method string) *rest.Request)) {
	for _, mediaType := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON} {
		synctest.Test(t, func(t *testing.T) {
			t.Log(mediaType)
			api := fakeapi.New()
			conn := api.Connect()
			client := connect(t, conn, corev1.SchemeGroupVersion, mediaType)
			test(t, api, conn, func(method string) *rest.Request { return client.Verb(method).Namespace("team").Resource("pods") })
		})
	}
}

func pod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, Labels: map[string]string{"name": name}},
		Spec:       corev1.PodSpec{NodeName: node},
	}
}

func wantReason(t *testing.T, result rest.Result, want metav1.StatusReason) {
	t.Helper()
	if err := result.Error(); apierrors.ReasonForError(err) != want || (err == nil) != (want == "") {
		t.Errorf("got %v, want the reason %q", err, want)
	}
}

func wantEvents(t *testing.T, stream watch.Interface, want ...string) {
	t.Helper()
	var got []string
	for event := range stream.ResultChan() {
		if object, ok := event.Object.(fakeapi.Object); ok {
			got = append(got, fmt.Sprintf("%s %s@%s", event.Type, object.GetName(), object.GetResourceVersion()))
		} else {
			got = append(got, string(apierrors.ReasonForError(apierrors.FromObject(event.Object))))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWritesAreConditional(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, api *fakeapi.Server, _ *fakeapi.Conn, pods func(string) *rest.Request) {
		ctx := t.Context()
		wantReason(t, pods("GET").Name("a").Do(ctx), metav1.StatusReasonNotFound)
		wantReason(t, pods("POST").Body(pod("a", "")).Do(ctx), "")
		wantReason(t, pods("POST").Body(pod("a", "")).Do(ctx), metav1.StatusReasonAlreadyExists)

		first := fakeapi.Get[*corev1.Pod](api, "team", "a")
		first.Spec.NodeName = "node"
		wantReason(t, pods("PUT").Name("a").Body(first).Do(ctx), "")
		wantReason(t, pods("PUT").Name("a").Body(first).Do(ctx), metav1.StatusReasonConflict)
		wantReason(t, pods("DELETE").Name("a").Body(metav1.NewRVDeletionPrecondition(first.ResourceVersion)).Do(ctx), metav1.StatusReasonConflict)
		wantReason(t, pods("DELETE").Name("a").Body(metav1.NewPreconditionDeleteOptions("other")).Do(ctx), metav1.StatusReasonConflict)
		wantReason(t, pods("DELETE").Name("a").Body(metav1.NewPreconditionDeleteOptions(string(first.UID))).Do(ctx), "")
		wantReason(t, pods("PUT").Name("a").Body(first).Do(ctx), metav1.StatusReasonNotFound)
	})
}

func TestPagesShowOneVersionOfWhatIsSelected(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, api *fakeapi.Server, _ *fakeapi.Conn, pods func(string) *rest.Request) {
		foreign := pod("b", "here")
		foreign.Namespace = "other"
		api.Put(pod("a", "here"), pod("b", "there"), pod("c", "here"), pod("d", "here"), pod("e", "here"), foreign)
		page := func(token string) rest.Result {
			return pods("GET").Param("fieldSelector", "spec.nodeName=here").Param("labelSelector", "name!=c").
				Param("limit", "2").Param("continue", token).Do(t.Context())
		}
		var first, second corev1.PodList
		if err := page("").Into(&first); err != nil {
			t.Fatal(err)
		}
		api.Delete(pod("e", ""))
		api.Put(pod("f", "here"))
		if err := page(first.Continue).Into(&second); err != nil {
			t.Fatal(err)
		}

		var names string
		for _, pod := range append(first.Items, second.Items...) {
			names += pod.Name
		}
		if names != "ade" || len(first.Items) != 2 || second.Continue != "" {
			t.Errorf("got %q, %d of them on the first page, and then the token %q", names, len(first.Items), second.Continue)
		}
		api.Compact()
		wantReason(t, page(first.Continue), metav1.StatusReasonExpired)
		wantReason(t, pods("GET").Param("resourceVersion", "99").Do(t.Context()), metav1.StatusReasonTimeout)
		wantReason(t, pods("GET").Param("fieldSelector", "spec.typo=x").Do(t.Context()), metav1.StatusReasonBadRequest)
	})
}

func TestAWatchGoesOnFromItsVersion(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, api *fakeapi.Server, conn *fakeapi.Conn, pods func(string) *rest.Request) {
		from := func(version string) watch.Interface {
			stream, err := pods("GET").Param("watch", "true").Param("fieldSelector", "spec.nodeName=here").Param("resourceVersion", version).
				Param("timeoutSeconds", "60").Param("allowWatchBookmarks", "true").Watch(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return stream
		}
		api.Put(pod("a", "here"), pod("b", "here"))
		stream, changed := from("2"), pod("a", "here")
		changed.Status.Phase = corev1.PodRunning
		api.Put(changed, changed, pod("b", "there"), pod("c", "there"))

		wantEvents(t, stream, "ADDED b@3", "MODIFIED a@4", "DELETED b@5", "BOOKMARK @6")
		wantEvents(t, from(""), "ADDED a@4", "BOOKMARK @6")
		api.Compact()
		wantEvents(t, from("5"), "Expired")
		stream = from("6")
		conn.SetUnreachable(true)
		api.Delete(changed)
		wantEvents(t, stream)
	})
}

func TestFaultsDisturbOnlyWhatTheyMatch(t *testing.T) {
	inBothEncodings(t, func(t *testing.T, api *fakeapi.Server, conn *fakeapi.Conn, pods func(string) *rest.Request) {
		create := func(name string) error {
			return pods("POST").Body(pod(name, "")).Timeout(time.Second).Do(t.Context()).Error()
		}
		api.Connect().SetUnreachable(true)
		conn.Inject(fakeapi.Fault{Resource: "leases", Code: http.StatusInternalServerError})
		conn.Inject(fakeapi.Fault{Namespace: "other", Code: http.StatusInternalServerError})
		allow := conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, Code: http.StatusForbidden})
		wantReason(t, pods("GET").Do(t.Context()), "")
		refused := create("refused")
		allow()
		conn.Inject(fakeapi.Fault{LoseReply: true, Times: 1})
		conn.Inject(fakeapi.Fault{Delay: time.Hour, Times: 1})
		conn.SetUnreachable(true)
		unreachable := create("unreachable")
		conn.SetUnreachable(false)

		errs := []error{refused, unreachable, create("lost"), create("late"), create("fine")}
		for i, want := range []string{`cannot create resource "pods"`, "connection refused", "reply was lost", "deadline exceeded", "<nil>"} {
			if !strings.Contains(fmt.Sprint(errs[i]), want) {
				t.Errorf("got %v, want %s", errs[i], want)
			}
		}
		var stored []string
		for _, pod := range fakeapi.List[*corev1.Pod](api) {
			stored = append(stored, pod.Name)
		}
		if requests := len(conn.TakeRequests()); !slices.Equal(stored, []string{"fine", "late", "lost"}) || requests != 6 {
			t.Errorf("%d requests stored %q", requests, stored)
		}
	})
}

func TestACustomResourceIsServedAsJSON(t *testing.T) {
	group := schema.GroupVersion{Group: "example.com", Version: "v1"}
	api := fakeapi.New(fakeapi.Kind{Resource: group.WithResource("widgets"), Object: &Widget{}, List: &WidgetList{}})
	client := connect(t, api.Connect(), group, runtime.ContentTypeJSON)

	wantReason(t, client.Post().Resource("widgets").Body(&Widget{ObjectMeta: metav1.ObjectMeta{Name: "w"}}).Do(t.Context()), "")

	var list WidgetList
	err := client.Get().Resource("widgets").SetHeader("Accept", runtime.ContentTypeProtobuf, runtime.ContentTypeJSON).Do(t.Context()).Into(&list)
	if err != nil || len(list.Items) != 1 || list.Items[0].UID != fakeapi.Get[*Widget](api, "", "w").UID {
		t.Errorf("got %+v, %v", list, err)
	}
	wantReason(t, client.Get().Resource("gadgets").Do(t.Context()), metav1.StatusReasonNotFound)
}

func TestAPatchOfAPodsStatusAddsAnnotations(t *testing.T) {
	server := fakeapi.New()
	server.Put(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "new", Annotations: map[string]string{"kept": "1"}}})
	client := connect(t, server.Connect(), corev1.SchemeGroupVersion, runtime.ContentTypeJSON)
	patch := func(uid string, subresource ...string) error {
		body := fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": {"by": %[1]q}}}`, uid)
		return client.Patch(types.MergePatchType).Namespace("ns").Resource("pods").Name("p").SubResource(subresource...).Body(body).Do(t.Context()).Error()
	}
	if err := patch("new", "status"); err != nil {
		t.Fatal(err)
	}
	if err := patch("old", "status"); !apierrors.IsConflict(err) {
		t.Errorf("a patch for an earlier pod of the name gives %v", err)
	}
	if err := patch("new"); !apierrors.IsMethodNotSupported(err) {
		t.Errorf("a patch of the pod itself gives %v", err)
	}
	if got := fakeapi.Get[*corev1.Pod](server, "ns", "p").Annotations; got["kept"] != "1" || got["by"] != "new" {
		t.Errorf("the annotations are %v", got)
	}
}
