//go:build linux && soak

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestSoakTheTestDriverRegistersAgainAfterKubeletFailedTo(t *testing.T) {
	c := harness.New(t)
	node := c.Node("node3")
	failures := func() int {
		log, err := os.ReadFile(c.State + "/" + node.Name + "/log/kubelet.log")
		c.Must(err)
		count := 0
		for line := range strings.Lines(string(log)) {
			if strings.Contains(line, "plugin registration failed") && strings.Contains(line, harness.DefaultDriver) {
				count++
			}
		}
		return count
	}
	before := failures()

	startAPIServer := c.StopAPIServer()
	node.Restart(harness.Kubelet)
	c.Eventually("kubelet to fail to register the driver", func() error { return harness.Unless(failures() > before, "it has not") })
	startAPIServer()

	wantNewPodServed(c, node.Name)
}
