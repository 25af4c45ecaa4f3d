//go:build linux && (e2e || soak)

package e2e

import (
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The next agent has another state directory, as after a node's disk was replaced.
func killedAgentsPassesAreFinishedAndNoMore(t *testing.T, c *harness.Cluster, node harness.Node) {
	server := c.FaultFS()
	c.Must(server.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Setxattr}, Errno: syscall.EOPNOTSUPP}}}))
	noACLs := c.Volume(harness.VolumeSpec{FaultFS: server, Tree: []string{"notes 0644 0:0"}, Annotations: map[string]string{policy.AnnotationACL: "true"}})
	always, requested := rootPodsSlowVolume(c), c.SlowVolume(harness.VolumeSpec{Tree: []string{"/ " + finishedTop}})
	first := node.StartAgent("")
	first.AwaitReady()
	startAlwaysAsRoot(c, node.Name, always.Volume)
	mountUnder(c, onRootMismatch, node.Name, requested.Volume, noACLs)
	requested.AnnotateClaim(policy.AnnotationRescan, "1")
	always.AwaitWalk(100)
	requested.AwaitWalk(100)
	noACLs.AwaitRecord("to know of the pass", func(s record.Status) bool { return s.Completed != nil })
	noACLs.Seed("witness 0644 0:0") // Any walk would change it.

	first.Kill()

	awaitUnfinished(t, always.Volume, record.CauseStale)
	awaitUnfinished(t, requested.Volume, record.CauseRequested)
	always.SpeedUp()
	requested.SpeedUp()
	second := node.StartAgent("", "--state-dir", "/run/"+c.Namespace)
	wantReadyAndWhole(t, always.Volume)
	wantReadyAndWhole(t, requested.Volume)
	if observed := requested.AwaitReady().ObservedRescan; observed != "1" {
		t.Errorf("observedRescan is %q", observed)
	}
	awaitScopeCount(c, second, policy.UpToDate, 3)
	noACLs.WantTree("/ "+finishedTop, "notes 0664 0:100", "witness 0644 0:0")
	if passes := strings.Count(second.Logs(), "A pass ended"); passes != 2 {
		t.Errorf("want the two rescans, and no pass over the volume without ACLs:\n%s", second.Logs())
	}
}

func auditAllowsAPreviewAndNoRescan(t *testing.T, c *harness.Cluster, node harness.Node) {
	data := c.Volume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}})
	before := data.ChangeTimes()
	node.StartAgent("mode: Audit")
	mountOn(c, node.Name, data).AwaitEvent("WouldFix")

	data.AnnotateClaim(policy.AnnotationRescan, "1")
	preview := askForPreview(c, data, "pvc/"+data.Claim, "1")

	if preview.Changed != 2 {
		t.Errorf("want a preview of two changes; got %+v", preview)
	}
	status := data.AwaitRecord("to say why there is no rescan", func(s record.Status) bool { return strings.Contains(s.Cause, "rescan") })
	if harness.IsReady(status) || status.ObservedRescan != "" {
		t.Errorf("the rescan counts as made: %+v", status)
	}
	if !maps.Equal(before, data.ChangeTimes()) {
		t.Errorf("the mode Audit wrote: %q", data.Tree())
	}
}

// askForPreview annotates a claim or a PV, and waits as the manual says.
func askForPreview(c *harness.Cluster, v *harness.Volume, object, id string) record.Pass {
	c.Kubectl("annotate", "--overwrite", object, policy.AnnotationPreview+"="+id)
	c.Kubectl("wait", "vown/"+v.Claim, "--for=create", "--timeout=90s")
	c.Kubectl("wait", "vown/"+v.Claim, "--for=jsonpath={.status.observedPreview}="+id, "--timeout=90s")
	status, err := v.Record()
	c.Must(err)
	c.Must(harness.Unless(status.Preview != nil && status.Preview.Request == id, "the record has the preview %+v", status.Preview))
	return *status.Preview
}
