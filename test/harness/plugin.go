//go:build linux

package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const pluginProgram = "kubectl-rwx_fsgroup"

// Shell is someone's terminal, with kubectl, the plugin and a kubeconfig.
type Shell struct {
	c                *Cluster
	kubeconfig, home string
}

// AdminShell has the cluster's administrator, in the namespace "default". It installs the plugin as its page says.
func (c *Cluster) AdminShell() Shell {
	c.t.Helper()
	home := c.t.TempDir()
	install := exec.CommandContext(c.t.Context(), "go", "install", "-ldflags=-s", "./cmd/"+pluginProgram) // Not run: a first build outlasts Patience.
	install.Dir, install.Env = c.Checkout, append(os.Environ(), "GOBIN="+home)
	if out, err := install.CombinedOutput(); err != nil {
		c.t.Fatalf("%s: %v\n%s", install, err, out)
	}
	c.Must(os.Symlink(pluginProgram, filepath.Join(home, "kubectl_complete-rwx_fsgroup")))
	return Shell{c, c.kubeconfig(), home}
}

// TenantShell has a user whose only role is "edit" in the test's namespace, which is also the current one.
func (c *Cluster) TenantShell() Shell { return c.TenantShellBeside(c.AdminShell()) }

// TenantShellBeside is TenantShell with the plugin of another shell, such as the parent test's. That saves a build.
func (c *Cluster) TenantShellBeside(other Shell) Shell {
	c.t.Helper()
	c.Kubectl("create", "serviceaccount", "tenant")
	c.Kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--serviceaccount="+c.Namespace+":tenant")
	config, err := clientcmd.LoadFromFile(c.kubeconfig())
	c.Must(err)
	c.Must(clientcmd.ResolveLocalPaths(config))
	current := config.Contexts[config.CurrentContext]
	current.Namespace = c.Namespace
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{current.AuthInfo: {Token: strings.TrimSpace(c.Kubectl("create", "token", "tenant"))}}
	shell := Shell{c, filepath.Join(c.t.TempDir(), "kubeconfig"), other.home}
	c.Must(clientcmd.WriteToFile(*config, shell.kubeconfig))
	c.Eventually("the tenant's rights", func() error {
		_, err := shell.Try("kubectl get pods")
		return err
	})
	return shell
}

// Try runs a command line, and returns all that it has printed.
func (s Shell) Try(commandLine string) (string, error) {
	s.c.t.Helper()
	out, err := s.c.Paste(fmt.Sprintf("export KUBECONFIG=%q PATH=%q:$PATH HOME=%q; exec 2>&1; %s", s.kubeconfig, s.home, s.home, commandLine))
	s.c.t.Logf("$ %s\n%s", commandLine, out)
	return out, err
}

// Run is Try for a command line that must succeed.
func (s Shell) Run(commandLine string) string {
	s.c.t.Helper()
	out, err := s.Try(commandLine)
	s.c.Must(err)
	return out
}
