//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// pasteRescan runs the command in an Event that requests a rescan.
func pasteRescan(t *testing.T, c *harness.Cluster, event corev1.Event) {
	t.Helper()
	for i, part := range strings.Split(event.Message, "`") {
		if i%2 == 1 && strings.Contains(part, policy.AnnotationRescan) {
			_, err := c.Paste(part)
			c.Must(err)
			return
		}
	}
	t.Fatalf("the Event offers no rescan: %s", event.Message)
}

// rootAddsAppsFirst is an Edit that has an init container make /data/apps as root.
func rootAddsAppsFirst(pod *corev1.Pod) {
	pod.Spec.InitContainers = []corev1.Container{{
		Name: "restore", Image: harness.Image, Command: []string{"sh", "-ec", "umask 022; mkdir /data/apps"},
		VolumeMounts: pod.Spec.Containers[0].VolumeMounts, SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0))},
	}}
}

func TestUnderOnRootMismatchWhatARootInitContainerAddsIsToldAndCuredByARescan(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"/ " + finishedTop, "config 0664 0:100"}})
	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, ChangePolicy: onRootMismatch, Mounts: []harness.Mount{data.At("/data")}, Edit: rootAddsAppsFirst})
	pod.Cannot("touch /data/apps/plugin")

	event := pod.AwaitEvent("Drifted")

	wantText(t, "the Event", event.Type+" "+event.Message, corev1.EventTypeWarning, `"apps"`)
	data.AwaitRemedy(policy.AnnotationMaintain)
	status := data.AwaitRecord("to warn of drift", func(s record.Status) bool { return s.Reason == policy.Drifted })
	if harness.IsReady(status) || status.State != policy.Drifted || data.Stat("apps") != "2755 0:100" {
		t.Errorf("want it Drifted, not Ready and unchanged; got %+v and %q", status, data.Tree())
	}

	pasteRescan(t, c, event)

	data.AwaitReady()
	pod.Can("touch /data/apps/plugin")
}

func TestUnderOnRootMismatchATaskThatAnEarlierOnesUmaskDeniesIsToldAndCuredByARescan(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	workspace := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ " + finishedTop}})
	mounts := []harness.Mount{workspace.At("/workspace")}
	c.Run(harness.PodSpec{Node: "node2", User: 1001, FSGroup: 100, Mounts: mounts, Exit: true, Script: "umask 022; mkdir /workspace/source"})
	build := c.Run(harness.PodSpec{Node: "node3", User: 1002, FSGroup: 100, ChangePolicy: onRootMismatch, Mounts: mounts})
	build.Cannot("touch /workspace/source/built")

	event := build.AwaitEvent("Drifted")

	wantText(t, "the Event", event.Type+" "+event.Message, corev1.EventTypeNormal, `"source"`)
	if _, err := workspace.Record(); !apierrors.IsNotFound(err) {
		t.Errorf("what may be meant so has made a record (%v)", err)
	}

	pasteRescan(t, c, event)

	workspace.AwaitReady()
	build.Can("touch /workspace/source/built")
}
