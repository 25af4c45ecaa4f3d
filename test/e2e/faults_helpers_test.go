//go:build linux && (e2e || soak)

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// finishedTop is what a pass for the group 100 makes of a new volume's top.
const finishedTop = "2770 0:100"

// mountOn has kubelet mount the volumes for a pod with the fsGroup 100, which it never starts.
func mountOn(c *harness.Cluster, node string, volumes ...*harness.Volume) *harness.Pod {
	pod := c.Start(harness.PodSpec{Node: node, FSGroup: 100, Mounts: harness.MountAll(volumes...), Edit: harness.NeverStart})
	awaitMounts(c, pod, volumes...)
	return pod
}

func awaitMounts(c *harness.Cluster, pod *harness.Pod, volumes ...*harness.Volume) {
	c.Eventually("the mounts of "+pod.Name, func() error {
		table := pod.Node.MountTable()
		missing := slices.ContainsFunc(volumes, func(v *harness.Volume) bool { return !strings.Contains(table, pod.MountPoint(v)) })
		return harness.Unless(!missing, "some are missing")
	})
}

// entriesLeftWrong returns those below the top that a pass for the group 100 has yet to change.
func entriesLeftWrong(v *harness.Volume) []string {
	return slices.DeleteFunc(v.Tree(), func(line string) bool {
		return strings.HasPrefix(line, "/ ") || strings.HasSuffix(line, " 0664 0:100") || strings.HasSuffix(line, " 2775 0:100")
	})
}

// awaitWholeTree waits until the top says that it is finished, and wants that to be true.
func awaitWholeTree(t testing.TB, v *harness.Volume) {
	t.Helper()
	v.AwaitStat("/", finishedTop)
	if wrong := entriesLeftWrong(v); len(wrong) > 0 {
		t.Fatalf("the top of %s is finished, but %d entries are not, such as %s", v.Claim, len(wrong), wrong[0])
	}
}

func wantTopUnfinished(t testing.TB, v *harness.Volume) {
	t.Helper()
	if top := v.Stat("/"); top[0] != '0' {
		t.Fatalf("the top of %s is %s, though no pass can have completed", v.Claim, top)
	}
}

// wantNewPodServed starts a pod on a new volume, and waits until it can write there.
func wantNewPodServed(c *harness.Cluster, node string) {
	data := c.Volume(harness.VolumeSpec{})
	pod := c.Run(harness.PodSpec{Node: node, FSGroup: 100, Mounts: []harness.Mount{data.At("/data")},
		Script: "until touch /data/note; do sleep 0.1; done"})
	pod.AwaitEvent("Fixed")
}

func wantProbesAnswer(c *harness.Cluster, agent *harness.Agent) {
	for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
		status, body, err := agent.Get(path)
		c.Must(errors.Join(err, harness.Unless(status == http.StatusOK, "%s: %d %s", path, status, body)))
	}
}

// awaitScopeCount is for a test that has the node to itself.
func awaitScopeCount(c *harness.Cluster, agent interface{ Metrics() harness.Metrics }, state policy.State, want int) {
	c.Eventually(fmt.Sprintf("%d scopes to be %s", want, state), func() error {
		got := agent.Metrics()[fmt.Sprintf("scopes{state=%q}", state)]
		return harness.Unless(int(got) == want, "%v are", got)
	})
}

// story is a test that has a node, and its agent, to itself.
type story struct {
	name string
	tell func(t *testing.T, c *harness.Cluster, node harness.Node)
}

// tellSideBySide runs the stories as subtests, each on the first node that is free.
func tellSideBySide(t *testing.T, stories ...story) {
	free := make(chan string, 3)
	free <- "node1"
	free <- "node2"
	free <- "node3"
	var running sync.WaitGroup
	for _, s := range stories {
		node := <-free
		running.Go(func() {
			defer func() { free <- node }()
			t.Run(s.name, func(t *testing.T) {
				c := harness.New(t)
				s.tell(t, c, c.Node(node))
			})
		})
	}
	running.Wait()
}
