//go:build linux && e2e

package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestPreviewThenRescanByAnnotateAndWait(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ " + finishedTop, "restored 0755 0:0", "restored/table 0644 0:0", "key 0600 7:7"}})
	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, ChangePolicy: onRootMismatch, Mounts: []harness.Mount{data.At("/data")}})
	mountUnder(c, onRootMismatch, "node3", data).AwaitState(data, policy.UpToDate)
	data.AwaitRecord("to warn of the restored files", func(s record.Status) bool { return s.Reason == policy.Drifted })
	before := data.ChangeTimes()

	preview := askForPreview(c, data, "pvc/"+data.Claim, "first")

	if preview.Changed != 2 || preview.Left != 1 {
		t.Errorf("want 2 to change and 1 left; got %+v", preview)
	}
	wantText(t, "the preview", fmt.Sprint(preview.Changes, preview.LeftBy), "restored/table", "0644 0:0 to 0664 0:100", "private", "key")
	if !maps.Equal(before, data.ChangeTimes()) {
		t.Fatalf("the preview wrote: %q", data.Tree())
	}

	for i, id := range []string{"first", "second"} {
		data.Seed("restored/table 0644 0:0")
		c.Kubectl("annotate", "--overwrite", "pvc", data.Claim, policy.AnnotationRescan+"="+id)
		c.Kubectl("wait", "vown/"+data.Claim, "--for=jsonpath={.status.observedRescan}="+id, "--timeout=90s")
		c.Kubectl("wait", "vown/"+data.Claim, "--for=condition=Ready", "--timeout=90s")

		_, err := pod.Exec("echo row >>/data/restored/table")
		c.Must(err)
		data.AwaitPasses(i + 1) // One, though two nodes saw the request.
	}
	data.WantTree("/ "+finishedTop, "restored 2775 0:100", "restored/table 0664 0:100", "key 0600 7:7")
	data.WantNoMorePasses(2)
}

func TestStaticVolumeAllowsItsAdminAPreviewBeforeConsent(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	share := c.Volume(harness.VolumeSpec{Static: true, Tree: []string{"report 0644 0:0"},
		Annotations: map[string]string{policy.AnnotationPreview: "tenant", policy.AnnotationRescan: "tenant"}})
	before := share.ChangeTimes()
	mountOn(c, "node3", share)
	if status := share.AwaitRecord("to ask for consent", func(s record.Status) bool { return s.State == policy.NeedsConsent }); harness.IsReady(status) {
		t.Errorf("it is Ready, though its pod is denied: %+v", status)
	}

	preview := askForPreview(c, share, "pv/"+share.PV, "admin")

	wantText(t, "the preview", fmt.Sprint(preview.Changes), "report", "0664 0:100")
	var previews []string
	c.Eventually("the preview to be logged", func() error {
		previews = logged(c, share, "A preview ended")
		return harness.Unless(len(previews) > 0, "it is not")
	})
	if len(previews) != 1 {
		t.Errorf("want the admin's preview alone; got %q", previews)
	}
	if !maps.Equal(before, share.ChangeTimes()) {
		t.Errorf("the share was written: %q", share.Tree())
	}
}

func TestWhatWasLeftIsNamedAsTextInTheRecordAndTheLog(t *testing.T) {
	t.Parallel()
	const awkward = "diary\x1b[2J\nlevel=ERROR"
	a := newAdmin(t)
	data := a.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"notes 0644 0:0", "host_key 0600 0:0", awkward + " 0600 7:7", "settings.php 0664 0:33"}})

	pod := mountOn(a.Cluster, "node1", data)

	a.sees(pod.AwaitEvent("Fixed").Message, "2 changed, 3 skipped")
	data.AwaitReady()
	data.AwaitPasses(1) // The runtime may be late with the log.
	for where, text := range map[string]string{
		"the log":    strings.Join(logged(a.Cluster, data, "A pass ended"), ""),
		"the record": a.Kubectl("get", "vown", "data", "-o", "jsonpath={.status.lastPass.leftBy[*].cause} {.status.lastPass.leftBy[*].examples[*]}"),
	} {
		wantText(t, where, text, "private", "host_key", "diary", "level=ERROR", "other group", "settings.php")
		if strings.ContainsAny(text, "\x1b\n") {
			t.Errorf("%s has control characters: %q", where, text)
		}
	}
	a.sees(a.types("kubectl get vown -A"), "NAMESPACE NAME SUBPATH READY STATE GROUP LAST PASS CHANGED LEFT CAUSE", a.Namespace+" data True UpToDate 100")
	a.sees(a.types("kubectl get vown data -n "+a.Namespace), " 2 3 a pass has completed")
	a.sees(a.types("kubectl explain vown.status"), "observedRescan", "lastPass", "Nothing in it widens what an agent may do")
}
