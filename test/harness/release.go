//go:build linux

package harness

import (
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReleasedTag is the tag of the last release's image, in the same repository as the present one.
const ReleasedTag = "released"

// ReleaseDir holds the last release's source, with its deploy directory.
func (c *Cluster) ReleaseDir() string {
	c.t.Helper()
	dir := filepath.Join(os.Getenv("RWX_FSGROUP_CACHE"), "release")
	if _, err := os.Stat(filepath.Join(dir, "image.tar")); err != nil {
		c.Must(fmt.Errorf("needs the last release: run test/testbed/install.sh release: %w", err))
	}
	return dir
}

// LoadRelease gives every node the last release's image.
func (c *Cluster) LoadRelease() {
	c.t.Helper()
	image := filepath.Join(c.t.TempDir(), "released.tar")
	c.Must(os.Symlink(filepath.Join(c.ReleaseDir(), "image.tar"), image))
	_, err := c.testbedCommand("load", image)
	c.Must(err)
}

// Purge leaves nothing of the agent but its namespace, which is slow to delete: no
// object, and no state on any node. The end of the test installs it again.
func (c *Cluster) Purge() {
	c.t.Helper()
	c.restoreAgentAtEnd()
	c.Kubectl("--namespace", AgentNamespace, "delete", "--ignore-not-found", "--selector", agentSelector,
		"daemonsets,configmaps,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,crds,"+
			"podtemplates,resourcequotas,validatingadmissionpolicies,validatingadmissionpolicybindings")
	c.Eventually("the agents to go", func() error {
		pods, err := c.Client.CoreV1().Pods(AgentNamespace).List(c.ctx(), metav1.ListOptions{LabelSelector: agentSelector})
		if err != nil {
			return err
		}
		return Unless(len(pods.Items) == 0, "%d remain", len(pods.Items))
	})
	for _, node := range c.Nodes() {
		c.Must(os.RemoveAll(node.Path("/var/lib/" + agentName)))
	}
}
