// Command nodeagent gives ReadWriteMany volumes the fsGroup of their pods.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

const (
	exitDone      = 0
	exitFailed    = 1
	exitWrongCall = 2
)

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
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newAuditCommand(),
		newConfigCommand(),
		newVersionCommand(),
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
	// Whatever cobra rejects before the command begins is a wrong call.
	begun := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		begun = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	_, wrongCall := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case wrongCall || !begun:
		_, _ = fmt.Fprintf(stderr, "nodeagent: %s\nSee '%s --help'.\n", text.PrintableLines(err.Error()), cmd.CommandPath())
		return exitWrongCall
	default:
		_, _ = fmt.Fprintf(stderr, "nodeagent: %s\n", text.PrintableLines(err.Error()))
		return exitFailed
	}
}

// errReported ends a command that has already said what went wrong.
var errReported = errors.New("already reported")

// usageError is a wrong call, as opposed to a failure of the work.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}
