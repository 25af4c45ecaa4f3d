package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func testNamespace(name, pilot string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pilot": pilot}}}
}

func (n *node) wantNamespace(want string) {
	n.t.Helper()
	synctest.Wait()
	if got := fmt.Sprint(n.Namespace(&Pod{Namespace: "team"})); got != want {
		n.t.Errorf("got the namespace %s, want %s", got, want)
	}
}

func TestANamespaceIsFollowedOnlyWhileItIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.api.Put(testNamespace("team", "no"), testPod("a", corev1.PodRunning, "a"))
		n.wantRequests("list csidrivers", "list pods", "watch csidrivers", "watch pods")
		n.wantNamespace("<nil> <nil>")
		n.takeChanges()

		n.FollowNamespaces(true)
		n.wantChanges(Change{PodUID: "a"})
		n.wantNamespace("&{map[pilot:no]} <nil>")
		requests := n.conn.TakeRequests()
		for _, r := range requests {
			if len(requests) != 2 || r.Query.Get("fieldSelector") != "metadata.name=team" {
				t.Errorf("want one list and one watch, by name; got %+v", r)
			}
		}

		n.api.Put(testPod("b", corev1.PodRunning, "b"), testPod("claimless", corev1.PodRunning), testNamespace("other", "yes"))
		n.wantRequests()
		n.takeChanges()
		n.api.Put(testNamespace("team", "yes"))
		n.wantChanges(Change{PodUID: "a"}, Change{PodUID: "b"})
		n.wantNamespace("&{map[pilot:yes]} <nil>")

		n.FollowNamespaces(false)
		n.api.Put(testNamespace("team", "again"))
		n.wantChanges()

		n.FollowNamespaces(true)
		n.api.Put(testPod("a", corev1.PodSucceeded, "a"))
		n.api.Delete(testPod("b", ""))
		n.requests()
		time.Sleep(2 * shortestWatch)
		n.wantRequests("watch csidrivers", "watch pods")
	})
}

func TestANamespaceIsLookedUpBeforeTheMount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.FollowNamespaces(true)
		n.api.Put(testNamespace("team", "yes"), testPod("a", corev1.PodPending, "a"))
		n.wantNamespace("&{map[pilot:yes]} <nil>")
	})
}

func TestARefusalIsNoAnswerAboutANamespace(t *testing.T) {
	for _, code := range []int{http.StatusInternalServerError, http.StatusForbidden} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t)
			n.FollowNamespaces(true)
			heal := n.conn.Inject(fakeapi.Fault{Resource: "namespaces", Code: code})
			n.api.Put(testNamespace("team", "yes"), testPod("a", corev1.PodRunning, "a"))
			time.Sleep(time.Hour)
			n.takeChanges()
			if _, err := n.Namespace(n.Pod("a")); !Unanswered(err) || errors.Is(err, ErrLoading) {
				t.Errorf("after a %d: %v", code, err)
			}
			if err := n.MissingRight(); (err != nil) != (code == http.StatusForbidden) {
				t.Errorf("after a %d, the missing right is %v", code, err)
			}

			heal()
			time.Sleep(time.Minute)
			n.wantChanges(Change{PodUID: "a"})
			n.wantNamespace("&{map[pilot:yes]} <nil>")
		})
	}
}

func TestEachRightThatIsTakenAwayIsNamedUntilItIsBack(t *testing.T) {
	for _, resource := range []string{"pods", "csidrivers", "persistentvolumes", "persistentvolumeclaims", "namespaces"} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t)
			n.mount("a")
			n.FollowNamespaces(true)
			synctest.Wait()

			grant := n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbWatch, Resource: resource, Code: http.StatusForbidden})
			time.Sleep(2*shortestWatch + time.Minute)
			if err := n.MissingRight(); !strings.Contains(fmt.Sprint(err), "RBAC rule to watch "+resource+":") {
				t.Errorf("without the right to watch %s: %v", resource, err)
			}
			grant()
			time.Sleep(time.Minute)
			if err := n.MissingRight(); err != nil {
				t.Error(err)
			}
		})
	}
}
