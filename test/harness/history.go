//go:build linux

package harness

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// HistoryStore returns a new way to the VolumeOwnershipPasses, with an admin's rights.
func (c *Cluster) HistoryStore() history.Store {
	c.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig())
	c.Must(err)
	client, err := cluster.NewClient(config, "test")
	c.Must(err)
	return history.Store{Client: client, Namespace: AgentNamespace}
}

// History returns the VolumeOwnershipPasses of the volume's PV, oldest first.
func (v *Volume) History() history.Passes {
	v.c.t.Helper()
	passes, err := v.c.HistoryStore().List(v.c.ctx(), history.PersistentVolumeLabel+"="+record.ClaimLabelValue(v.PV))
	v.c.Must(err)
	return passes
}

// AwaitHistory waits until the volume has just the passes of these nodes, oldest first, and all have ended.
func (v *Volume) AwaitHistory(nodes ...string) (passes history.Passes) {
	v.c.t.Helper()
	v.c.Eventually(fmt.Sprintf("the history of %s to have the passes of %v", v.Claim, nodes), func() error {
		passes = v.History()
		var got []string
		for _, pass := range passes {
			if pass.Ended.IsZero() {
				return fmt.Errorf("that of %s has not ended", pass.Node)
			}
			got = append(got, pass.Node)
		}
		return Unless(slices.Equal(got, nodes), "it has those of [%s]", strings.Join(got, " "))
	})
	return passes
}
