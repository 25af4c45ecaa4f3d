package cluster

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// A volume, its claim and its pod have the same name.
func testVolume(name string) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "team", Name: name, UID: types.UID(name)}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "driver-" + name, VolumeHandle: name}
	return volume
}

func testClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name},
	}
}

func testPod(name string, phase corev1.PodPhase, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}}
	pod.Spec.NodeName, pod.Status.Phase, pod.Spec.Containers = "node1", phase, make([]corev1.Container, 1)
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: claim})
	}
	return pod
}

func testDriver(name string, policy storagev1.FSGroupPolicy) *storagev1.CSIDriver {
	return &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSIDriverSpec{FSGroupPolicy: &policy}}
}

func annotated(object fakeapi.Object) fakeapi.Object {
	object.SetAnnotations(map[string]string{AnnotationPrefix + "acl": "true"})
	return object
}

// node is a synced Cache in a synctest bubble.
type node struct {
	*Cache
	t    *testing.T
	api  *fakeapi.Server
	conn *fakeapi.Conn
	seen sync.Map // Of each Change.
}

func startNode(t *testing.T) *node {
	n := &node{t: t, api: fakeapi.New()}
	config := CacheConfig{Node: "node1", Log: slog.New(slog.DiscardHandler), Failed: func() {}}
	config.Client, n.conn = connect(t, n.api)
	started := make(chan struct{})
	config.Changed = func(change Change) {
		<-started
		n.Size() // It would hang under the Cache's mutex.
		n.seen.Store(change, true)
	}
	n.Cache = StartCache(t.Context(), config)
	close(started)
	n.wantChanges(Change{})
	if err := n.Synced(); err != nil {
		t.Fatal(err)
	}
	return n
}

// mount gives the node a running pod for each name, with a volume.
func (n *node) mount(names ...string) {
	for _, name := range names {
		n.api.Put(testVolume(name), testClaim(name), testPod(name, corev1.PodRunning, name))
		n.Follow(name)
		n.wantChanges(Change{PodUID: name}, Change{Volume: name})
	}
}

// outage calls meanwhile with the API away, and waits out the back-off.
func (n *node) outage(meanwhile func()) {
	n.conn.SetUnreachable(true)
	time.Sleep(time.Minute)
	meanwhile()
	n.conn.SetUnreachable(false)
	time.Sleep(2 * time.Minute)
}

func (n *node) takeChanges() sets.Set[Change] {
	synctest.Wait()
	changes := sets.New[Change]()
	for change := range n.seen.Range {
		changes.Insert(change.(Change))
	}
	n.seen.Clear()
	return changes
}

func (n *node) wantChanges(want ...Change) {
	n.t.Helper()
	if got := n.takeChanges(); !got.Equal(sets.New(want...)) {
		n.t.Errorf("got the changes %+v, want %+v", got.UnsortedList(), want)
	}
}

func (n *node) requests() (requests []string) {
	synctest.Wait()
	for _, r := range n.conn.TakeRequests() {
		requests = append(requests, string(r.Verb)+" "+r.Resource)
	}
	return requests
}

func (n *node) wantRequests(kinds ...string) {
	n.t.Helper()
	if got := sets.List(sets.New(n.requests()...)); !slices.Equal(got, kinds) {
		n.t.Errorf("got the requests %q, want %q", got, kinds)
	}
}

func TestAChangeNamesOnlyWhatItConcerns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.mount("a", "b")
		elsewhere := testPod("c", corev1.PodRunning)
		elsewhere.Spec.NodeName = "node2"

		for _, object := range []fakeapi.Object{testPod("a", corev1.PodRunning, "a"), testClaim("a"), testVolume("a")} {
			object.SetLabels(map[string]string{"not": "kept"})
			n.api.Put(object)
		}
		n.api.Put(elsewhere, testDriver("driver-a", DriverPolicy(nil)), testDriver("unused", storagev1.FileFSGroupPolicy))
		n.wantChanges()

		for _, step := range []struct {
			object fakeapi.Object
			want   Change
		}{
			{testDriver("driver-a", storagev1.FileFSGroupPolicy), Change{Volume: "a"}},
			{annotated(testClaim("a")), Change{Volume: "a"}},
			{annotated(testVolume("b")), Change{Volume: "b"}},
			{testPod("a", corev1.PodSucceeded, "a"), Change{PodUID: "a"}},
		} {
			n.api.Put(step.object)
			n.wantChanges(step.want)
			n.api.Delete(step.object)
			n.wantChanges(step.want)
		}
		if _, err := n.Volume("b"); !errors.Is(err, ErrAbsent) || n.Pod("a") != nil || n.DriverPolicy("driver-a") != DriverPolicy(nil) {
			t.Errorf("something that was deleted is still there (%v)", err)
		}
	})
}

func TestAnOutageChangesOnlyWhatHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.mount("a", "b", "c")
		pointers := func() string {
			volume, _ := n.Volume("a")
			claim, err := n.Claim(n.Pod("a"), volume)
			return fmt.Sprintf("%p %p %p %v", n.Pod("a"), volume, claim, err)
		}
		before := pointers()

		n.outage(func() {
			n.wantChanges(Change{})
			if n.Stale() == nil || n.Synced() != nil {
				t.Errorf("stale: %v; synced: %v", n.Stale(), n.Synced())
			}
			n.api.Delete(testPod("b", ""), testClaim("c"))
		})

		n.wantChanges(Change{}, Change{PodUID: "b"}, Change{Volume: "c"})
		if after := pointers(); after != before || n.Stale() != nil {
			t.Errorf("%s became %s; stale: %v", before, after, n.Stale())
		}
	})
}

func TestAPodCostsOneListAndWatchOfEachObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		n.requests()
		n.api.Put(testVolume("a"), testClaim("a"), testPod("a", corev1.PodPending, "a"))
		if requests := n.requests(); len(requests) != 4 {
			t.Errorf("looking ahead cost %q", requests)
		}

		n.Follow("a")
		n.Unfollow("a") // A mount that is tried again.
		n.Follow("a")
		n.Follow("a")
		n.api.Put(testPod("a", corev1.PodRunning, "a"))
		synctest.Wait()
		n.Unfollow("a")

		n.wantRequests()
		volume, _ := n.Volume("a")
		if _, err := n.Claim(n.Pod("a"), volume); err != nil {
			t.Error(err)
		}
		n.Unfollow("a")
		time.Sleep(2 * shortestWatch)
		n.wantRequests("watch csidrivers", "watch pods")
	})
}

func TestThePrefetchIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		const full = maxPrefetchPerNode / maxPrefetchPerPod
		for pod := range full + 1 {
			var claims []string
			for claim := range 100 {
				claims = append(claims, fmt.Sprint(pod, "-", claim))
			}
			n.api.Put(testPod(fmt.Sprint(pod), corev1.PodPending, claims...))
			synctest.Wait()
			if got, want := n.Size()-len(n.Pods()), min(pod+1, full)*maxPrefetchPerPod; got != want {
				t.Errorf("%d claims of %d pods are followed, want %d", got, pod+1, want)
			}
		}

		n.api.Delete(testPod("0", ""))
		synctest.Wait()
		if got := n.Size() - len(n.Pods()); got != maxPrefetchPerNode {
			t.Errorf("%d claims are followed: the last pod's have not moved up", got)
		}
	})
}

// BenchmarkOneChange is a pod that starts and goes, on a node with that many mounted volumes.
func BenchmarkOneChange(b *testing.B) {
	for _, mounts := range []int{110, 1100} {
		b.Run(fmt.Sprint(mounts), func(b *testing.B) {
			api := fakeapi.New()
			var names []string
			for i := range mounts {
				name := fmt.Sprint(i)
				names = append(names, name)
				api.Put(testVolume(name), testClaim(name), testPod(name, corev1.PodRunning, name))
			}
			config := api.Connect().Config()
			config.RateLimiter = flowcontrol.NewFakeAlwaysRateLimiter()
			client, err := NewClient(config, "test")
			if err != nil {
				b.Fatal(err)
			}
			changed := make(chan struct{})
			c := followAll(b, client, names, func(change Change) {
				if change.PodUID == "new" {
					changed <- struct{}{}
				}
			})
			pod := testPod("new", corev1.PodPending, "0")
			for b.Loop() {
				api.Put(pod)
				<-changed
				c.Follow("0")
				c.Unfollow("0")
				api.Delete(pod)
				<-changed
			}
		})
	}
}

// followAll returns a Cache that has the pods, volumes and claims of these names.
func followAll(b *testing.B, client *Client, names []string, changed func(Change)) *Cache {
	c := StartCache(b.Context(), CacheConfig{Client: client, Node: "node1", Log: slog.Default(), Changed: changed, Failed: func() {}})
	for _, name := range names {
		c.Follow(name)
	}
	for _, name := range names {
		for ; ; time.Sleep(10 * time.Millisecond) {
			if volume, err := c.Volume(name); err == nil && c.Pod(name) != nil {
				if _, err := c.Claim(c.Pod(name), volume); err == nil {
					break
				}
			}
		}
	}
	return c
}
