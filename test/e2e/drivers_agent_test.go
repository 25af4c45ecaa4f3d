//go:build linux && e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestRootSquashWarnsOnlyAPodThatCannotWrite(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	squashed := func(top string) (*harness.Volume, *harness.Pod) {
		server := c.FaultFS()
		c.Must(server.Set(faultfs.RootSquash()))
		v := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{top}})
		return v, c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{v.At("/data")}})
	}

	open, writer := squashed("/ 0777 0:0")
	writer.AwaitState(open, policy.Refused)
	_, err := writer.Exec("touch /data/new")
	c.Must(err)

	// This Warning is sent after any that the first pod would have had.
	_, denied := squashed("/ 0755 0:0")
	denied.AwaitEvent("Refused")
	if events := denied.Events(); len(events.Containing("squash")) != 1 {
		t.Errorf("want root squash named as the cause; got %s", events)
	}
	if warnings := writer.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("a pod that can write was warned: %s", warnings)
	}
}

const fsxDriver, fsxHandle = "fsx.csi.aws.com", "fs-0123"

// fsxDirectory is a static volume of FSx for Lustre, all of which have one handle.
func fsxDirectory(c *harness.Cluster) *harness.Volume {
	return c.Volume(harness.VolumeSpec{Driver: fsxDriver, Tree: []string{"notes 0644 0:0"}, EditPV: func(pv *corev1.PersistentVolume) {
		pv.Annotations[policy.AnnotationEnabled] = "true"
		harness.WithHandle(fsxHandle)(pv)
	}})
}

func TestDirectoriesWithOneHandleAreSeparateScopes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.AddDriver(harness.DriverSpec{Name: fsxDriver})

	for _, group := range []int64{100, 200} {
		data := fsxDirectory(c)
		pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: group, Mounts: []harness.Mount{data.At("/data")}})
		pod.AwaitState(data, policy.UpToDate)
		_, err := pod.Exec("echo more >>/data/notes")
		c.Must(err)
	}
}

// An earlier release named a journal for the handle alone, and made no object for its pass.
func TestAJournalUnderThePlainHandleIsStillFound(t *testing.T) {
	c := harness.New(t)
	c.AddDriver(harness.DriverSpec{Name: fsxDriver})
	data := fsxDirectory(c)
	original := data.Tree()
	pod := c.Run(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	event := pod.AwaitEvent("Fixed")

	pass, dir := data.AwaitHistory("node1")[0], pod.Node.Path("/var/lib/rwx-fsgroup/journals")
	path, _, err := journal.Locate(dir, pass.Name)
	c.Must(err)
	c.Kubectl("--namespace", harness.AgentNamespace, "delete", "vpass", pass.Name)
	scope := sha256.Sum256([]byte(fsxDriver + "\x00" + fsxHandle + "\x00"))
	c.Must(os.Rename(path, fmt.Sprintf("%s/%x.1.journal", dir, scope[:16])))
	pod.Node.Agent().Restart(syscall.SIGTERM)
	pod.AwaitState(data, policy.UpToDate)

	_, err = c.Paste(commandOfEvent(t, event))
	c.Must(err)
	data.WantTree(original...)
}
