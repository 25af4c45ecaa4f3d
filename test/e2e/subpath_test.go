//go:build linux && e2e

package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// As in kubernetes/kubernetes#95945.
func TestSubPathsOfEveryKindGetTheGroupAndNothingElseDoes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{
		"/ 0755 0:0", "other/ 0755 0:0", "reference/ 0755 0:0", "app.conf 0644 0:0", "old 0755 0:0", "old/notes 0644 0:0",
	}})
	mount := func(subPath, path string) []corev1.VolumeMount {
		return []corev1.VolumeMount{{Name: data.Claim, SubPath: subPath, MountPath: path}}
	}

	pod := c.Run(harness.PodSpec{
		Name: "ann", FSGroup: 3000,
		Mounts: []harness.Mount{
			data.SubPathAt("logs/test", "/logs"),
			data.SubPathAt("old", "/old"),
			data.SubPathAt("my project", "/project"),
			data.SubPathAt("my project/build cache", "/cache"),
			data.SubPathAt("app.conf", "/app.conf"),
			{Volume: data, SubPath: "reference", Path: "/reference", ReadOnly: true},
			{Volume: data, Path: "/everything", ReadOnly: true},
		},
		Edit: func(pod *corev1.Pod) {
			main := &pod.Spec.Containers[0]
			main.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}}
			main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: data.Claim, SubPathExpr: "homes/$(POD)", MountPath: "/home"})
			pod.Spec.InitContainers = []corev1.Container{
				{Name: "init", Image: harness.Image, Command: []string{"true"}, VolumeMounts: mount("logs/init", "/logs")},
				{
					Name: "sidecar", Image: harness.Image, Command: main.Command, VolumeMounts: mount("logs/sidecar", "/logs"),
					RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
				},
			}
		},
	})

	if scope := pod.AwaitState(data, policy.Disabled); scope.SubPath != "app.conf" {
		t.Errorf("want only the single file passed over; got %+v", scope)
	}
	data.AwaitTree(
		"/ 0755 0:0", "other 0755 0:0", "reference 0755 0:0", "app.conf 0644 0:0",
		"logs 0755 0:0", "logs/test 2775 0:3000", "logs/init 2775 0:3000", "logs/sidecar 2775 0:3000",
		"homes 0755 0:0", "homes/ann 2775 0:3000",
		"old 2775 0:3000", "old/notes 0664 0:3000",
		"my project 2775 0:3000", "my project/build cache 2775 0:3000",
	)
	_, err := pod.Exec("touch /logs/a /home/b /project/c /cache/d; echo more >>/old/notes")
	c.Must(err)
	if warnings := pod.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("got Warnings: %s", warnings)
	}
}

// As in kubernetes/kubernetes#84219.
func TestUsersOfOneVolumeEachGetTheirOwnSubPath(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	homes := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 0755 0:0"}})
	logIn := func(node, name string, group int64) {
		c.Start(harness.PodSpec{Node: node, FSGroup: group, Mounts: []harness.Mount{homes.SubPathAt(name, "/home")}})
	}

	logIn("node1", "a", 10000)
	logIn("node2", "b", 20000)
	homes.AwaitTree("/ 0755 0:0", "a 2775 0:10000", "b 2775 0:20000")

	admin := c.Start(harness.PodSpec{Node: "node3", FSGroup: 500, Mounts: []harness.Mount{homes.At("/homes")}})
	admin.AwaitEvent("Fixed")
	homes.WantTree("/ 2775 0:500", "a 2775 0:10000", "b 2775 0:20000")

	// Kubelet now makes a subPath with the root's group and setgid, which is no claim to it.
	logIn("node1", "c", 30000)
	homes.AwaitTree("/ 2775 0:500", "a 2775 0:10000", "b 2775 0:20000", "c 2775 0:30000")
	if warnings := c.Events().Warnings(); len(warnings) > 0 {
		t.Errorf("got Warnings: %s", warnings)
	}
}

// Kubelet mounts such a claim once, and may never start the pod (kubernetes/kubernetes#127004).
func TestClaimUnderTwoNamesInOnePodIsOneScope(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"/ 0755 0:0", "in/ 0755 0:0"}})

	pod := c.Start(harness.PodSpec{
		Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.SubPathAt("in", "/in")},
		Edit: func(pod *corev1.Pod) {
			again, main := pod.Spec.Volumes[0], &pod.Spec.Containers[0]
			again.Name = "again"
			pod.Spec.Volumes = append(pod.Spec.Volumes, again)
			main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: again.Name, MountPath: "/all"})
		},
	})

	pod.AwaitEvent("Fixed")
	data.WantTree("/ 2775 0:100", "in 2775 0:100")
	if scopes, err := pod.Scopes(); len(scopes) != 1 {
		t.Errorf("want one scope; got %+v, %v", scopes, err)
	}
}

func TestSubPathCreatedWhileTheRootIsWalkedKeepsItsOwnGroup(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	admin := c.Start(harness.PodSpec{Node: "node2", FSGroup: 500, Mounts: []harness.Mount{data.At("/data")}})
	data.AwaitWalk(500)

	c.Start(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.SubPathAt("late", "/home")}})
	data.AwaitStat("late", "2770 0:100")
	data.WantUnfinished()

	data.SpeedUp()
	admin.AwaitEvent("Fixed")
	data.WantTree(data.Finished(500, "late 2770 0:100")...)
}

func TestSubPathThatLeadsToTheRootCannotTakeTheVolume(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"/ 2770 0:1000"}})

	pod := c.Run(harness.PodSpec{Node: "node3", User: 5, FSGroup: 2000, Mounts: []harness.Mount{data.At("/data")}, Edit: func(pod *corev1.Pod) {
		main := &pod.Spec.Containers[0]
		main.Env, main.VolumeMounts[0].SubPathExpr = []corev1.EnvVar{{Name: "DIR", Value: "."}}, "$(DIR)"
	}})

	pod.AwaitState(data, policy.GroupConflict)
	data.WantTree("/ 2770 0:1000")
}

// The API lets an ephemeral container mount only a whole volume.
func TestEphemeralContainerWidensNoScope(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	volumes := c.Volumes(harness.VolumeSpec{Tree: []string{"/ 0755 0:0", "ann/ 0755 0:0", "bob 0755 0:0", "bob/notes 0644 0:0"}}, harness.VolumeSpec{})
	homes, marker := volumes[0], volumes[1]
	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{homes.SubPathAt("ann", "/home")}})
	pod.AwaitEvent("Fixed")

	c.Kubectl("patch", "pod", pod.Name, "--subresource=ephemeralcontainers", "-p", fmt.Sprintf(`{"spec": {"ephemeralContainers": [
		{"name": "debug", "image": %q, "command": ["ls", "/homes/bob/notes"], "volumeMounts": [{"name": %q, "mountPath": "/homes"}]}]}}`,
		harness.Image, homes.Claim))
	c.Eventually("the ephemeral container to succeed", func() error {
		statuses := pod.Get().Status.EphemeralContainerStatuses
		ended := len(statuses) == 1 && statuses[0].State.Terminated != nil
		return harness.Unless(ended && statuses[0].State.Terminated.ExitCode == 0, "its status is %+v", statuses)
	})
	mountOn(c, pod.Node.Name, marker).AwaitEvent("Fixed") // One watch brings the agent both pods, in order.

	if scopes, err := pod.Scopes(); len(scopes) != 1 || scopes[0].SubPath != "ann" {
		t.Errorf("want the subPath as the only scope; got %+v, %v", scopes, err)
	}
	homes.WantTree("/ 0755 0:0", "ann 2775 0:100", "bob 0755 0:0", "bob/notes 0644 0:0")
}
