package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// Whatever is linked in is resident on every node, since packages register their types as they start.
func TestThePluginsLibrariesStayOutOfTheAgent(t *testing.T) {
	imports := func(program string) string {
		list := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "go"), "list", "-deps", program)
		list.Stderr = os.Stderr
		out, err := list.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	agent, plugin := imports("."), imports("../kubectl-rwx_fsgroup")
	for _, library := range []string{
		"rwx-fsgroup/internal/plugin", "k8s.io/cli-runtime/", "sigs.k8s.io/kustomize/", "k8s.io/client-go/kubernetes/",
		"k8s.io/client-go/discovery", "k8s.io/client-go/dynamic", "k8s.io/client-go/tools/remotecommand", "github.com/gorilla/websocket",
	} {
		if inAgent, inPlugin := strings.Contains(agent, library), strings.Contains(plugin, library); inAgent || !inPlugin {
			t.Errorf("%s: in nodeagent %v, in the plugin %v", library, inAgent, inPlugin)
		}
	}
}
