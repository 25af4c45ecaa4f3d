//go:build linux && (e2e || soak)

package e2e

import (
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/starts"
)

// networkLatency is that of one call to a file server nearby.
const networkLatency = time.Millisecond

func newSite(t *testing.T, spec func(*harness.Cluster) harness.VolumeSpec) *starts.Site {
	c := harness.New(t)
	return &starts.Site{Cluster: c, T: t, NodeNames: []string{"node1", "node2", "node3"}, NewVolume: func(tree ...string) *harness.Volume {
		spec := spec(c)
		spec.Tree = tree
		return c.Volume(spec)
	}}
}

func onCephFS(*harness.Cluster) harness.VolumeSpec { return harness.VolumeSpec{Store: harness.CephFS} }

// withLatency is storage that takes networkLatency for each call, but none to be filled.
func withLatency(c *harness.Cluster) harness.VolumeSpec {
	server := c.FaultFS()
	c.Must(server.Set(faultfs.Faults{Latency: networkLatency}))
	return harness.VolumeSpec{FaultFS: server}
}

// startScenario is one of package starts, with its sizes and its storage.
type startScenario struct {
	name    string
	storage func(*harness.Cluster) harness.VolumeSpec
	play    func(*starts.Site)
}

func playSideBySide(t *testing.T, scenarios ...startScenario) {
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			scenario.play(newSite(t, scenario.storage))
		})
	}
}
