//go:build linux && e2e

package hardened

import (
	"fmt"
	"os"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv("TESTBED_HARDENED") == "" {
		fmt.Println(`These tests need a hardened test bed: run "make test-hardened".`)
		return
	}
	os.Exit(harness.MainWithGuest(m))
}

func wantText(t *testing.T, what, got string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(got, phrase) {
			t.Errorf("%s lacks %q:\n%s", what, phrase, got)
		}
	}
}

// startHeld starts a pod while another node seems to make the volume's pass, until the gate has turned it back.
// The storage here is too quick to count on a pass that outlasts the gate's own short wait.
func startHeld(t *testing.T, c *harness.Cluster, v *harness.Volume, spec harness.PodSpec) *harness.Pod {
	t.Helper()
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(t.Context(), v.PV, metav1.GetOptions{})
	c.Must(err)
	volume := cluster.NewVolume(pv)
	request := policy.Request{Settings: new(config.Default()), Volume: volume}
	key := inventory.Key{Volume: inventory.Volume{Driver: volume.Driver, Handle: request.StorageID(volume.Handle)}}
	leases := c.Client.CoordinationV1().Leases(harness.AgentNamespace)
	lease, err := leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "scope-" + key.ID()}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("elsewhere")},
	}, metav1.CreateOptions{})
	c.Must(err)

	pod := c.Start(spec)
	c.Eventually("the gate to hold "+pod.Name, func() error {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		lease, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
		c.Must(err)
		return harness.Unless(pod.WasHeld(), "it has not")
	})
	c.Must(leases.Delete(t.Context(), lease.Name, metav1.DeleteOptions{}))
	return pod
}
