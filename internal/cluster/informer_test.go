package cluster

import (
	"errors"
	"net/http"
	"os"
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
	"k8s.io/client-go/rest"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAListNeverGoesBackInTime(t *testing.T) {
	tooLarge := apierrors.NewTimeoutError("Too large resource version", 1)
	tooLarge.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge}}
	// A real server waits 3 s for a version that it lacks, as after a restore of etcd.
	const tries = 11 // client-go's own, within one request.
	for _, wait := range []time.Duration{0, 3 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t)
			n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbList, Resource: "pods", Err: tooLarge, Delay: wait, Times: tries})

			n.outage(func() {})
			n.outage(func() {})

			var asked []string
			for _, r := range n.conn.TakeRequests() {
				if r.Verb == fakeapi.VerbList && r.Resource == "pods" {
					asked = slices.Compact(append(asked, r.Query.Get("resourceVersion")))
				}
			}
			if want := []string{"0", "1", "", "1"}; !slices.Equal(asked, want) {
				t.Errorf("with a wait of %s: listed at versions %q, want %q", wait, asked, want)
			}
		})
	}
}

func TestAWatchThatEndsNeedsAListOnlyIfItsVersionHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.mount("a")
		n.api.Put(testVolume("other"))
		n.requests()
		time.Sleep(2*shortestWatch - time.Second)
		n.wantRequests("watch csidrivers", "watch persistentvolumeclaims", "watch persistentvolumes", "watch pods")

		n.api.Compact() // Bookmarks have moved the pods' and drivers' versions on.
		time.Sleep(3 * shortestWatch)
		n.wantRequests("list persistentvolumeclaims", "list persistentvolumes",
			"watch csidrivers", "watch persistentvolumeclaims", "watch persistentvolumes", "watch pods")
		n.wantChanges()
	})
}

func TestFailedRequestsBackOffForAMinuteAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.api.Put(testVolume("a"))
		allow := n.conn.Inject(fakeapi.Fault{Resource: "persistentvolumes", Code: http.StatusForbidden})
		n.Follow("a")
		time.Sleep(10 * time.Minute)

		n.wantChanges(Change{Volume: "a"})
		if _, err := n.Volume("a"); !Unanswered(err) || !strings.Contains(err.Error(), "RBAC rule to list persistentvolumes") {
			t.Error(err)
		}
		if requests := len(n.requests()); requests < 20 || requests > 50 {
			t.Errorf("%d requests in 10 minutes", requests)
		}

		allow()
		time.Sleep(time.Minute)
		synctest.Wait()
		if _, err := n.Volume("a"); err != nil {
			t.Error(err)
		}
	})
}

func TestPodsAreSeenSoonAfterALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		for range 10 { // The pauses have jitter.
			n.conn.SetUnreachable(true)
			time.Sleep(10 * time.Minute)
			if n.Stale() == nil {
				t.Fatal("the outage went unnoticed")
			}
			n.conn.SetUnreachable(false)
			time.Sleep(10 * time.Second)
			synctest.Wait()
			if err := n.Stale(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAWatchThatCannotOpenMakesTheCacheStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		heal := n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbWatch, Resource: "pods", Code: http.StatusBadGateway})
		time.Sleep(2*shortestWatch + time.Minute)
		if n.Stale() == nil {
			t.Error("it is not stale, since its lists succeed")
		}
		heal()
		time.Sleep(time.Minute)
		if err := n.Stale(); err != nil {
			t.Error(err)
		}
	})
}

// watchesTimeOut is a network that carries every request but a watch.
type watchesTimeOut struct{ http.RoundTripper }

func (w watchesTimeOut) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Query().Has("watch") {
		return nil, os.ErrDeadlineExceeded
	}
	return w.RoundTripper.RoundTrip(request)
}

func TestAWatchThatTimesOutIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := fakeapi.New().Connect().Config()
		config.Transport = watchesTimeOut{config.Transport}
		client, err := NewClient(config, "test")
		if err != nil {
			t.Fatal(err)
		}
		informer := StartInformer(t.Context(), InformerConfig[*corev1.Pod, *Pod]{Query: client.podsOfNode("node1"), Transform: NewPod})
		synctest.Wait()
		if status := informer.Status(); !status.Synced || !errors.Is(status.Err, errNoReply) {
			t.Errorf("got %+v", status)
		}
	})
}

// Widget is a custom resource, and so is served as JSON.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Colour            string `json:"colour"`
}

func (w *Widget) DeepCopyObject() runtime.Object { return &Widget{w.TypeMeta, *w.DeepCopy(), w.Colour} }

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	return &WidgetList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

func TestAnInformerFollowsACustomResourceByLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, scheme := schema.GroupVersion{Group: "example.com", Version: "v1"}, runtime.NewScheme()
		scheme.AddKnownTypes(group, &Widget{}, &WidgetList{})
		metav1.AddToGroupVersion(scheme, group)
		api := fakeapi.New(fakeapi.Kind{Resource: group.WithResource("widgets"), Object: &Widget{}, List: &WidgetList{}})
		conn := api.Connect()
		config := conn.Config()
		config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/apis", &group, serializer.NewCodecFactory(scheme).WithoutConversion()
		client, err := rest.RESTClientFor(config)
		if err != nil {
			t.Fatal(err)
		}
		widget := func(name, claim, colour string) *Widget {
			return &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, Labels: map[string]string{"claim": claim}}, Colour: colour}
		}
		api.Put(widget("a", "data", "red"), widget("other", "logs", "red"))
		install := conn.Inject(fakeapi.Fault{Code: http.StatusNotFound})

		changes := make(chan string, 10)
		informer := StartInformer(t.Context(), InformerConfig[*Widget, string]{
			Query:     Query{Client: client, Resource: "widgets", Namespace: "team", LabelSelector: "claim=data"},
			Transform: func(w *Widget) string { return w.Colour },
			Changed:   func(key, old, current string) { changes <- key + ": " + old + ">" + current },
		})
		wantChanges := func(want ...string) {
			t.Helper()
			time.Sleep(time.Minute)
			var got []string
			for len(changes) > 0 {
				got = append(got, <-changes)
			}
			if !slices.Equal(got, want) {
				t.Errorf("got the changes %q, want %q", got, want)
			}
		}

		wantChanges()
		if err := informer.Status().Unanswered(); !apierrors.IsNotFound(err) {
			t.Errorf("without the CRD: %v", err)
		}
		install()
		wantChanges("team/a: >red")
		if status := informer.Status(); status != (InformerStatus{Synced: true}) {
			t.Errorf("with the CRD: %+v", status)
		}
		api.Put(annotated(widget("a", "data", "red")), widget("a", "data", "blue"), widget("b", "data", "green"), widget("a", "logs", "blue"))
		wantChanges("team/a: red>blue", "team/b: >green", "team/a: blue>")
		if got := informer.List(); !slices.Equal(got, []string{"green"}) {
			t.Errorf("it keeps %q", got)
		}
		informer.Stop()
		synctest.Wait()
		api.Delete(widget("b", "", ""))
		wantChanges()
	})
}
