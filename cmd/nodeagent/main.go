// Command nodeagent gives ReadWriteMany volumes the fsGroup of their pods.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
)

// version is set by the linker, which can only set a package variable.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "nodeagent",
		Short: "Give ReadWriteMany volumes the fsGroup of their pods",
		Long: `Give ReadWriteMany volumes the fsGroup of their pods, where kubelet does not.

Exit status: 0 done, 1 something was refused or failed, 2 a wrong call.`,
	}
	root.AddCommand(
		newAuditCommand(),
		newConfigCommand(),
		cli.NewVersionCommand(buildVersion()),
	)
	root.AddCommand(nodeCommands()...)
	return root
}

// execute runs one command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return cli.Execute(ctx, root)
}

func buildVersion() string { return cli.Version(version) }
