//go:build linux

package inventory_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// oneMount is a kubelet that has mounted one NFS volume.
type oneMount struct {
	inventory.Kubelet
	place     kubeletdir.Place
	unmounted *atomic.Bool
}

func (k oneMount) Mounts() (map[kubeletdir.Place]kubeletdir.Mount, error) {
	if k.unmounted.Load() {
		return map[kubeletdir.Place]kubeletdir.Mount{}, nil
	}
	return map[kubeletdir.Place]kubeletdir.Mount{k.place: {Place: k.place, Plugin: kubeletdir.NFS}}, nil
}
func (oneMount) Watch(_ context.Context, hooks inventory.Hooks) { hooks.MountsChanged() }
func (oneMount) Check([]*cluster.Pod) error                     { return nil }
func (oneMount) MappedIDs(string) uint32                        { return 0 }
func (oneMount) HasContainers(string) bool                      { return true }

type node struct {
	*inventory.Inventory
	api       *fakeapi.Server
	conn      *fakeapi.Conn
	place     kubeletdir.Place
	unmounted *atomic.Bool
}

// startNode runs the inventory of a node whose one pod only reads its claim, and has no fsGroup.
func startNode(t *testing.T, settings *config.Settings, faults ...fakeapi.Fault) node {
	n := node{api: fakeapi.New(), place: kubeletdir.Place{PodUID: "data", Volume: "pv"}, unmounted: &atomic.Bool{}}
	meta := metav1.ObjectMeta{Namespace: "team", Name: "data", UID: "data"}
	n.label("no")
	n.api.Put(&corev1.PersistentVolumeClaim{ObjectMeta: meta}, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv"},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:               &corev1.ObjectReference{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "server", Path: "/export"}},
		},
	}, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName:   "node1",
		Containers: []corev1.Container{{VolumeMounts: []corev1.VolumeMount{{Name: "v", ReadOnly: true}}}},
		Volumes: []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: meta.Name},
		}}},
	}})
	n.conn = n.api.Connect()
	for _, fault := range faults {
		n.conn.Inject(fault)
	}
	client, err := cluster.NewClient(n.conn.Config(), "test")
	if err != nil {
		t.Fatal(err)
	}
	n.Inventory = inventory.New(t.Context(), inventory.Config{
		Kubelet: oneMount{place: n.place, unmounted: n.unmounted}, Changed: func(inventory.Key) {}, LookedUp: func(bool) {},
		Cache: cluster.CacheConfig{Client: client, Node: "node1", Log: slog.New(slog.DiscardHandler), Failed: func() {}},
	})
	n.SetSettings(settings)
	go n.Run(t.Context(), func() {})
	return n
}

func (n node) label(pilot string) {
	n.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"pilot": pilot}}})
}

func (n node) mount() inventory.PodMount {
	synctest.Wait()
	mount, _ := n.At(n.place)
	return mount
}

func selecting() *config.Settings {
	return &config.Settings{Overrides: []config.Override{{Match: config.Match{NamespaceSelector: &config.Selector{}}}}}
}

func TestANewMountWaitsForItsNamespaceAndFollowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, selecting(), fakeapi.Fault{Resource: "namespaces", Times: 1, Delay: time.Second})
		if err := n.mount().Unresolved; !errors.Is(err, cluster.ErrLoading) {
			t.Errorf("before the answer: %v", err)
		}
		time.Sleep(time.Second)
		for _, pilot := range []string{"no", "yes"} {
			n.label(pilot)
			if m := n.mount(); m.Unresolved != nil || m.Request.Namespace.Labels["pilot"] != pilot {
				t.Errorf("want pilot=%s; got %+v, %v", pilot, m.Request.Namespace, m.Unresolved)
			}
		}
	})
}

func TestWithoutTheRightToListNamespacesAMountWaitsAndTheAgentIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rule = "RBAC rule to list namespaces"
		n := startNode(t, selecting(), fakeapi.Fault{Resource: "namespaces", Code: http.StatusForbidden, Times: 3})
		if m := n.mount(); !strings.Contains(fmt.Sprint(m.Unresolved), rule) || m.Request.Volume != nil {
			t.Errorf("want nothing to decide on, and the rule named; got %+v, %v", m.Request, m.Unresolved)
		}
		if err := n.Ready(); !strings.Contains(fmt.Sprint(err), rule) {
			t.Errorf("not ready because: %v", err)
		}

		time.Sleep(time.Minute)
		if m := n.mount(); m.Unresolved != nil || m.Request.Namespace.Labels["pilot"] != "no" || n.Ready() != nil {
			t.Errorf("with the right: %+v, %v; ready: %v", m.Request.Namespace, m.Unresolved, n.Ready())
		}
	})
}

func TestAFirstSelectorTakesNoMountOutOfItsScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, selects := &config.Settings{}, selecting()
		n := startNode(t, old, fakeapi.Fault{Resource: "namespaces", Times: 1, Delay: time.Second})
		key := inventory.Key{Volume: inventory.Volume{Driver: cluster.NFSDriver, Handle: "server:/export"}}
		want := func(when string, settings *config.Settings) {
			if m := n.mount(); m.Key != key || m.Request.Settings != settings || (m.Request.Namespace != nil) != (settings == selects) {
				t.Errorf("%s: got %+v", when, m)
			}
		}
		want("at first", old)
		n.SetSettings(selects)
		want("before the answer", old)
		time.Sleep(time.Second)
		want("after the answer", selects)
		n.SetSettings(old)
		want("without the selector", old)
	})
}
