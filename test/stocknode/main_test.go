//go:build linux && e2e

package stocknode

import (
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.MainWithGuest(m)) }

func nfsStores() []harness.Store {
	return []harness.Store{harness.NFS3, harness.NFS42, harness.Ganesha}
}

func allStores() []harness.Store { return append(nfsStores(), harness.KernelCephFS) }

// onEach runs the test on each store, side by side.
func onEach(t *testing.T, stores []harness.Store, test func(t *testing.T, c *harness.Cluster, store harness.Store)) {
	t.Parallel()
	for _, store := range stores {
		t.Run(string(store), func(t *testing.T) {
			t.Parallel()
			test(t, harness.New(t), store)
		})
	}
}

// longExceptOn leaves the test to "make test-nfs", unless its store is one of the chosen.
func longExceptOn(t *testing.T, store harness.Store, chosen ...harness.Store) {
	t.Helper()
	if !slices.Contains(chosen, store) {
		harness.Long(t)
	}
}

// consent is an EditPV that lets the agent change a static volume's data.
func consent(pv *corev1.PersistentVolume) { pv.Annotations[policy.AnnotationEnabled] = "true" }

// runOn starts a pod with the fsGroup 100 and the volume at /data, and waits until its script has succeeded.
func runOn(c *harness.Cluster, v *harness.Volume, script string) *harness.Pod {
	return c.Run(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{v.At("/data")}, Script: script})
}

// wantAllowed fails the test unless the script succeeds in the pod.
func wantAllowed(t *testing.T, pod *harness.Pod, script string) {
	t.Helper()
	if _, err := pod.Exec(script); err != nil {
		t.Error(err)
	}
}

// wantDenied fails the test unless the storage denies the script.
func wantDenied(t *testing.T, pod *harness.Pod, script string) {
	t.Helper()
	if _, err := pod.Exec(script); err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Errorf("%s: want it denied; got %v", script, err)
	}
}

// undo takes the volume's passes back, and returns what the command printed.
func undo(c *harness.Cluster, pod *harness.Pod, v *harness.Volume) (string, error) {
	v.AnnotateClaim(policy.AnnotationEnabled, "false")
	pod.AwaitState(v, policy.Disabled)
	return pod.Node.Agent().Exec("undo", c.Namespace+"/"+v.Claim)
}
