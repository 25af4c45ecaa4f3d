//go:build linux && e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func awaitNoHelper(c *harness.Cluster) {
	c.Eventually("the plugin's pods to be gone", func() error {
		return harness.Unless(len(c.Pods(cluster.HelperLabel)) == 0, "some are left")
	})
}

func TestATenantGetsFromPermissionDeniedToASuccessfulWrite(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.EnforcePodSecurity(harness.Restricted)
	data := c.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"readme 0644 0:0"}})
	pod := c.Start(harness.PodSpec{Name: "notebook", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}, Edit: harness.MeetRestricted})
	tenant := c.TenantShell()
	pod.AwaitSuccess()
	data.AwaitReady()
	// As a restore does. The name is one that kubelet would expand in a command.
	data.Seed("runs 2775 0:100", "runs/2024 0755 0:0", "runs/2024/$(HOME)$$ 0755 0:0", "runs/2024/$(HOME)$$/loss.csv 0644 0:0")
	const file = `'/data/runs/2024/$(HOME)$$/loss.csv'`
	write := `kubectl exec notebook -- sh -c 'echo 0.1 >>"$0"' ` + file
	said, err := tenant.Try(write)
	wantText(t, "the write", fmt.Sprint(said, err), "Permission denied", "exit status 1")

	said = tenant.Run("kubectl rwx-fsgroup explain notebook " + file)

	wantText(t, "the explanation", said, "may not write", "user 1000, group 1000, supplementary groups 100",
		`"/data/runs/2024/$(HOME)$$/loss.csv"  <- denied here`, "mode 0644, owner 0 and group 0", "It has not seen the file", "Started pod", "Removed pod")
	_, command, _ := strings.Cut(said, "\n\n    ")
	command, _, _ = strings.Cut(command, "\n")

	// The count also shows that the pod which explain started has caused no pass.
	wantText(t, "the rescan's result", tenant.Run(command), "Rescanned", "3 changed")

	tenant.Run(write)
	wantText(t, "the audit", tenant.Run("kubectl rwx-fsgroup audit"), "notebook", "1 of")
	wantText(t, "the completions", tenant.Run("kubectl __complete rwx-fsgroup rescan d"), "data\n")
	said, err = tenant.Try("kubectl rwx-fsgroup undo data")
	wantText(t, "a tenant's undo", fmt.Sprint(said, err), "you lack a right", `cannot list resource "pods"`, "exit status 1")

	t.Log("With no pod left, a rescan brings its own")
	pod.Delete()
	data.Seed("late 0644 0:0")
	var pass record.Pass
	c.Must(json.Unmarshal([]byte(tenant.Run("kubectl rwx-fsgroup rescan data -o json 2>/dev/null")), &pass))
	if got := data.Stat("late"); got != "0664 0:100" || pass.Changed != 1 {
		t.Errorf("the file is %s, after %+v", got, pass)
	}
	awaitNoHelper(c)
}

func TestAnAdminUndoesWhatTwoNodesDidWithTheEventsGoneAndThePodMoved(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	admin := c.AdminShell()
	data := c.Volume(harness.VolumeSpec{Name: "data", Tree: []string{"old 0755 7:7", "old/notes 0644 7:7"}})
	original := data.Tree()
	first := mountOn(c, "node1", data)
	data.AwaitReady()
	first.Delete()
	// The second pass changes every entry again, so only the right order restores them.
	data.AnnotateClaim("rwx-fsgroup/group", "200")
	second := mountOn(c, "node2", data)
	// That pod is not in the pinned group, and its Warning keeps Ready false until it has left.
	second.AwaitEvent("Fixed")
	data.AwaitHistory("node1", "node2")
	second.Delete()
	data.AwaitReady()
	// The agent's image has one program, and explain must do without a shell.
	image := c.Node("node3").Agent().Pod().Spec.Containers[0].Image
	moved := c.Start(harness.PodSpec{Name: "moved", Node: "node3", FSGroup: 200, Mounts: []harness.Mount{data.At("/data")}, Edit: func(pod *corev1.Pod) {
		main := &pod.Spec.Containers[0]
		main.Image, main.ImagePullPolicy, main.Command = image, corev1.PullNever, []string{"/nodeagent", "pause"}
	}})
	c.Eventually("the moved pod to run", func() error { return harness.Unless(moved.Get().Status.Phase == corev1.PodRunning, "it does not") })
	_, err := moved.Exec("true")
	wantText(t, "a shell in the moved pod", fmt.Sprint(err), "executable file not found")
	c.Kubectl("delete", "events", "--all")

	row := admin.Run("kubectl rwx-fsgroup status -A -o wide | grep '^" + c.Namespace + " '")
	wantText(t, "the claim's row", row, " data ", "UpToDate", "node1,node2")
	undo := "kubectl rwx-fsgroup undo " + strings.Fields(row)[1] + " -n " + strings.Fields(row)[0]

	wantText(t, "the undo", admin.Run(undo), "1. node node2", "2. node node1", "on node node3, where a pod mounts the claim", "Undone.")

	data.WantTree(original...)
	var explanation explain.Explanation
	c.Must(json.Unmarshal([]byte(admin.Run("kubectl rwx-fsgroup explain moved /data/old/notes -o json 2>/dev/null -n "+c.Namespace)), &explanation))
	wantText(t, "the explanation", fmt.Sprint(explanation.Answer, explanation.Agent, explanation.Command), "Denied", "undone", "rescan data")
	awaitNoHelper(c)
	data.WantTree(original...)
}
