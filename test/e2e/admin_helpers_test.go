//go:build linux && e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// admin works as an administrator does: from a shell, and never on a node.
type admin struct {
	*harness.Cluster
	t    *testing.T
	home string
}

func newAdmin(t *testing.T) admin {
	t.Helper()
	return admin{harness.New(t), t, t.TempDir()}
}

// try runs a command line in the checkout, with an empty home directory.
func (a admin) try(commandLine string) (string, error) {
	return a.Paste(fmt.Sprintf("export HOME=%[1]q PATH=%[1]q:$PATH; unset XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME; cd %q; %s",
		a.home, a.Checkout, commandLine))
}

func (a admin) types(commandLine string) string {
	a.t.Helper()
	out, err := a.try(commandLine)
	a.Must(err)
	return out
}

// getsNodeagent puts the image's program on the admin's PATH.
func (a admin) getsNodeagent() {
	a.t.Helper()
	a.types(fmt.Sprintf("cp /proc/%d/exe ~/nodeagent", a.Node("node1").Agent().PID()))
}

func (a admin) writes(name, content string) string {
	a.t.Helper()
	path := filepath.Join(a.home, name)
	a.Must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// pastes runs the first command in an Event, exactly as it stands there.
func (a admin) pastes(event corev1.Event) {
	a.t.Helper()
	a.types(commandOfEvent(a.t, event))
}

// pastesRemedy runs the command of the remedy in the volume's record that has the phrase.
func (a admin) pastesRemedy(v *harness.Volume, phrase string) {
	a.t.Helper()
	a.types(commandIn(a.t, v.AwaitRemedy(phrase)))
}

// sees fails the test unless the output has each phrase, however it is spaced.
func (a admin) sees(output string, phrases ...string) {
	a.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), phrase) {
			a.t.Errorf("no %q in:\n%s", phrase, output)
		}
	}
}

// awaitsWarning waits for a Warning about one of a pod's claims.
func (a admin) awaitsWarning(pod *harness.Pod, volume *harness.Volume, reason string) corev1.Event {
	a.t.Helper()
	return a.AwaitEvent(reason+" for "+volume.Claim, func() harness.Events {
		return pod.Events().Warnings().Reason(reason).About(volume)
	})
}

// starts runs a pod that mounts each volume at /CLAIM.
func (a admin) starts(spec harness.PodSpec, volumes ...*harness.Volume) *harness.Pod {
	a.t.Helper()
	spec.Mounts = harness.MountAll(volumes...)
	return a.Run(spec)
}

// agentProcesses changes whenever an agent is restarted or replaced.
func (a admin) agentProcesses() (pids string) {
	a.t.Helper()
	for _, node := range a.Nodes() {
		pids += fmt.Sprint(node.Agent().PID(), " ")
	}
	return pids
}
