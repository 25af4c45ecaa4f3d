//go:build linux && e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestNotebookWritesToItsSharedVolumeOnCephFS(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	own := harness.VolumeSpec{Store: harness.CephFS, FSType: "ext4", Modes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}
	home, scratch, shared := c.Volume(own), c.Volume(own), c.Volume(harness.VolumeSpec{Store: harness.CephFS})
	shared.WantTree("/ 0750 0:0")

	notebook := c.Run(harness.PodSpec{
		User: 1000, FSGroup: 100,
		Mounts: []harness.Mount{home.At("/home/jovyan"), scratch.At("/home/jovyan/scratch"), shared.At("/home/jovyan/shared")},
		Script: "umask 002; echo 42 >/home/jovyan/shared/result", // Under 022, the teammate's start would change the file.
	})

	shared.WantTree("/ 2770 0:100", "result 0664 1000:100")
	notebook.AwaitState(home, policy.LeftToKubelet)
	notebook.AwaitState(scratch, policy.LeftToKubelet)
	scratch.WantTree("/ 2770 0:100")
	notebook.AwaitEvent("Fixed")
	if events := notebook.Events(); len(events) != 1 || !strings.Contains(events[0].Message, shared.Claim) {
		t.Errorf("want one Event, on the shared volume; got %s", events)
	}

	teammate := c.Run(harness.PodSpec{
		Node: "node2", User: 1001, FSGroup: 100, Mounts: []harness.Mount{shared.At("/shared")},
		Script: "umask 002; touch /shared/reply; cat /shared/result",
	})
	if got := teammate.Logs(); got != "42\n" {
		t.Errorf("the second notebook read %q", got)
	}
	teammate.AwaitState(shared, policy.UpToDate)
	if events := teammate.Events(); len(events) > 0 {
		t.Errorf("a finished volume brought Events: %s", events)
	}
}

// As in canonical/bundle-kubeflow#840.
func TestEmptyVolumeIsFixedAndBothPodAndNodeAreTold(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{FSType: "ext4", Tree: []string{"/ 0755 0:0"}})

	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})

	onNode := func() harness.Events { return pod.Node.Events().Containing(data.PV) }
	c.AwaitEvent("on the Node", onNode)
	pod.AwaitEvent("Fixed")
	data.WantTree("/ 2775 0:100")
	for _, told := range []struct {
		object  string
		events  harness.Events
		phrases []string
	}{
		{"pod/" + pod.Name, pod.Events(), []string{c.Namespace + "/" + data.Claim, "0755 0:0", "2775 0:100"}},
		{"node/" + pod.Node.Name, onNode(), []string{data.PV, "group 100", "1 changed"}},
	} {
		if len(told.events) != 1 || len(told.events.Reason("Fixed")) != 1 || told.events[0].Type != corev1.EventTypeNormal {
			t.Fatalf("want one Normal Event on %s; got %s", told.object, told.events)
		}
		wantText(t, "the Event on "+told.object, told.events[0].Message, told.phrases...)
		wantText(t, "kubectl describe "+told.object, c.Kubectl("describe", told.object), told.events[0].Message)
	}
}

func TestGenericEphemeralVolumeIsFixed(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: worker, labels: {app: worker}}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000, fsGroup: 100}
  containers:
    - name: main
      image: ` + harness.Image + `
      command: [touch, /scratch/first]
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  volumes:
    - name: scratch
      ephemeral:
        volumeClaimTemplate:
          spec: {storageClassName: local, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}
`)
	pod := c.Pods("app=worker")[0]
	if !pod.AwaitEnd() {
		t.Error("the first write failed")
	}
	c.Claim("worker-scratch").WantTree("/ 2770 0:100", "first 0644 1000:100")
}

func hundredStartsOnNewVolumesAllWriteAtOnce(t *testing.T) {
	harness.Long(t)
	const starts, atATime = 100, 6
	c := harness.New(t)
	specs := make([]harness.VolumeSpec, starts)
	for i := 0; i < starts; i += 2 {
		specs[i].Store = harness.CephFS
	}

	var pods []*harness.Pod
	for i, volume := range c.Volumes(specs...) {
		if i >= atATime {
			pods[i-atATime].AwaitEnd()
		}
		pods = append(pods, c.Start(harness.PodSpec{
			Node: fmt.Sprint("node", 1+i%3), FSGroup: 100, Mounts: []harness.Mount{volume.At("/data")},
			Script: ": >/data/first", Exit: true,
		}))
	}
	for _, pod := range pods {
		if !pod.AwaitEnd() {
			t.Errorf("%s on %s: %s", pod.Name, pod.Node.Name, pod.Logs())
		}
	}
}
