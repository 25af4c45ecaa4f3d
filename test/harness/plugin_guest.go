//go:build linux

package harness

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

// Plugin runs the kubectl plugin, and returns all that it has printed. Unlike Run, it allows for the time that the Guest takes to start its pods.
func (s Shell) Plugin(args ...string) string {
	s.c.t.Helper()
	ctx, cancel := context.WithTimeout(s.c.ctx(), s.c.patience())
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(s.home, pluginProgram), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.kubeconfig, "HOME="+s.home)
	out, err := cmd.CombinedOutput()
	s.c.t.Logf("$ kubectl rwx-fsgroup %q\n%s", args, out)
	s.c.Must(err)
	return string(out)
}
