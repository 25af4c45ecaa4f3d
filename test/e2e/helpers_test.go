//go:build linux && (e2e || soak)

package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// finishedTop is what a pass for the group 100 makes of a new volume's top.
const finishedTop = "2770 0:100"

// switchedOff is a claim's annotations that keep the agent away, until the test removes them.
func switchedOff() map[string]string { return map[string]string{policy.AnnotationEnabled: "false"} }

// volumesOnOneServer makes filled volumes that are directories of one file system.
func volumesOnOneServer(c *harness.Cluster, server *faultfs.FS, count, files int) []*harness.Volume {
	specs := make([]harness.VolumeSpec, count)
	for i := range specs {
		specs[i] = harness.VolumeSpec{FaultFS: server, EditPV: func(pv *corev1.PersistentVolume) {
			pv.Spec.CSI.VolumeHandle += fmt.Sprint("/", i)
			pv.Annotations[policy.AnnotationEnabled] = "true"
		}}
	}
	volumes := c.Volumes(specs...)
	for i, v := range volumes {
		v.Dir = filepath.Join(server.Backing, fmt.Sprint(i))
		c.Must(os.Mkdir(v.Dir, 0o750))
		v.Fill("", files)
	}
	return volumes
}

// mountOn has kubelet mount the volumes for a pod with the fsGroup 100, which it never starts.
func mountOn(c *harness.Cluster, node string, volumes ...*harness.Volume) *harness.Pod {
	return mountUnder(c, "", node, volumes...)
}

func mountUnder(c *harness.Cluster, change corev1.PodFSGroupChangePolicy, node string, volumes ...*harness.Volume) *harness.Pod {
	pod := c.Start(harness.PodSpec{Node: node, FSGroup: 100, ChangePolicy: change, Mounts: harness.MountAll(volumes...), Edit: harness.NeverStart})
	c.Eventually("the mounts of "+pod.Name, func() error {
		table := pod.Node.MountTable()
		missing := slices.ContainsFunc(volumes, func(v *harness.Volume) bool { return !strings.Contains(table, pod.MountPoint(v)) })
		return harness.Unless(!missing, "some are missing")
	})
	return pod
}

// startBeforePass returns a pod whose container runs while its volumes' first passes begin, as when
// the agent is installed later. The gate would hold one that came after them.
func startBeforePass(c *harness.Cluster, spec harness.PodSpec) *harness.Pod {
	for _, mount := range spec.Mounts {
		mount.Volume.AnnotateClaim(policy.AnnotationEnabled, "false")
	}
	pod := c.Start(spec)
	c.Eventually("the container of "+pod.Name, func() error {
		return harness.Unless(pod.Get().Status.Phase == corev1.PodRunning, "it has not started")
	})
	for _, mount := range spec.Mounts {
		mount.Volume.AnnotateClaim(policy.AnnotationEnabled, "")
	}
	return pod
}

// onRootMismatch keeps a pod's start from causing any pass but the first.
const onRootMismatch = corev1.FSGroupChangeOnRootMismatch

// walkWitness is for a file that any walk would change, and that no start does, since it is the pods' own.
const walkWitness = "0644 1000:0"

// rootPodsSlowVolume is finished on top, and pinned so that a root pod can cause a rescan. Nothing denies such a pod, so no start cures anything first.
func rootPodsSlowVolume(c *harness.Cluster) harness.SlowVolume {
	return c.SlowVolume(harness.VolumeSpec{Tree: []string{"/ " + finishedTop}, Annotations: pinned()})
}

func pinned() map[string]string { return map[string]string{policy.AnnotationGroup: "100"} }

// startAlwaysAsRoot has kubelet mount the volumes for a root pod that asks for a rescan, and never starts.
func startAlwaysAsRoot(c *harness.Cluster, node string, volumes ...*harness.Volume) *harness.Pod {
	return c.Start(harness.PodSpec{Node: node, FSGroup: 100, ChangePolicy: corev1.FSGroupChangeAlways, Mounts: harness.MountAll(volumes...), Edit: func(pod *corev1.Pod) {
		harness.AsRoot(pod)
		harness.NeverStart(pod)
	}})
}

func bindMount(dir, point string) error { return unix.Mount(dir, point, "", unix.MS_BIND, "") }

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

func hasDefaultACL(c *harness.Cluster, v *harness.Volume, name string) bool {
	_, err := unix.Getxattr(filepath.Join(v.Dir, name), "system.posix_acl_default", nil)
	if !errors.Is(err, unix.ENODATA) {
		c.Must(err)
	}
	return err == nil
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

// commandOfEvent returns the first command that an Event offers.
func commandOfEvent(t *testing.T, event corev1.Event) string {
	t.Helper()
	return commandIn(t, event.Message)
}

func commandIn(t *testing.T, remedy string) string {
	t.Helper()
	parts := strings.Split(remedy, "`")
	if len(parts) < 3 {
		t.Fatalf("there is no command between backticks in: %s", remedy)
	}
	return parts[1]
}

// journalEntries returns the node's directory of journals, and all that is in it.
func journalEntries(c *harness.Cluster, node harness.Node) (entries []fs.FileInfo) {
	c.Must(filepath.Walk(node.Path("/var/lib/rwx-fsgroup/journals"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			entries = append(entries, info)
		} else if !os.IsNotExist(err) { // Another test's pass may be at work.
			return err
		}
		return nil
	}))
	return entries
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
