//go:build linux && e2e

package e2e

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The test bed has three nodes, so the stores of twenty run in the test, with the agent's rights.
func TestTwentyNodesShareARecordThatTenantsReadAndThatGoesWithItsClaim(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	a.Volume(harness.VolumeSpec{Name: "data"})
	pvc, err := a.Client.CoreV1().PersistentVolumeClaims(a.Namespace).Get(t.Context(), "data", metav1.GetOptions{})
	a.Must(err)
	whole := record.RefOf(cluster.NewClaim(pvc), "")
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	a.Must(err)
	config.Impersonate.UserName = "system:serviceaccount:rwx-fsgroup:rwx-fsgroup"
	const nodes = 20
	var stores []*record.Store
	for i := range nodes {
		client, err := cluster.NewClient(config, "test")
		a.Must(err)
		store := record.NewStore(t.Context(), record.StoreConfig{
			Client: client, Node: fmt.Sprint("store", i), StateDir: t.TempDir(), Log: slog.Default(), ReadyChanged: func() {}, Failed: func() {},
		})
		store.Start()
		store.Follow(whole, func() {})
		stores = append(stores, store)
	}
	awaitViews := func(what string, matches func(record.View) bool) {
		for _, store := range stores {
			a.Eventually(store.Node+" to see "+what, func() error {
				view := store.View(whole)
				return harness.Unless(view.Loaded && matches(view), "it sees %+v", view)
			})
		}
	}

	for _, store := range stores {
		store.Queue(whole, record.PutHolds(record.Hold{SubPath: store.Node}))
		store.Queue(whole, record.MarkStale(record.Stale{Token: store.Node, Cause: record.CauseStale}))
	}
	awaitViews("each node's hold", func(view record.View) bool { return len(view.Holds) == nodes })
	for _, store := range stores {
		store.Queue(whole, record.Release(record.Hold{SubPath: store.Node}))
	}
	awaitViews("each hold end", func(view record.View) bool { return len(view.Holds) == 0 })
	a.sees(a.Kubectl("get", "vown"), "READY", "False", "Fixing", "waiting for a rescan")

	walker := stores[0]
	plan := record.Plan{Group: 100, Cause: record.CauseRequested, Rescan: "1", TopFinished: true}
	progress := plan.Progress(walker.View(whole).Status, walker.Node, time.Now())
	_, err = walker.Update(t.Context(), whole, record.Begin(plan, progress), record.End(record.Outcome{
		Progress: progress, Completed: &record.Completed{Group: 100},
		Summary: record.Pass{Node: walker.Node, Group: 100, Ended: metav1.Now(), Result: "fixed", Changed: 1234},
	}))
	a.Must(err)
	a.Kubectl("wait", "vown/data", "--for=jsonpath={.status.observedRescan}=1")
	a.Kubectl("wait", "vown/data", "--for=condition=Ready")
	a.sees(a.Kubectl("explain", "vown.status.lastPass.left"), "on purpose")

	a.Kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
	a.Kubectl("create", "rolebinding", "tenant", "--clusterrole=admin", "--user=tenant")
	a.Eventually("the tenants' rights", func() error {
		table, err := a.try("kubectl get vown --as=tenant -n " + a.Namespace + " && kubectl get vown --as=viewer -n " + a.Namespace)
		return errors.Join(err, harness.Unless(strings.Count(table, "UpToDate") == 2 && strings.Contains(table, "1234"), "they see %s", table))
	})
	_, err = a.try("kubectl annotate vown data a=b --as=tenant -n " + a.Namespace)
	a.sees(fmt.Sprint(err), "cannot patch")

	a.Kubectl("delete", "pvc", "data")
	awaitViews("the record go", func(view record.View) bool { return view.LastPass == nil })
	if left := a.Kubectl("get", "vown", "-o", "name"); left != "" {
		t.Errorf("%s has outlasted its claim", left)
	}
}
