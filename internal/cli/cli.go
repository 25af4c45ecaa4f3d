// Package cli is what the two programs share: exit statuses, the output flag, completion,
// the progress line and their version.
package cli

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// The exit statuses.
const (
	ExitDone      = 0
	ExitFailed    = 1
	ExitWrongCall = 2
	// ExitUnderSELinux is only for the plugin's guard container.
	ExitUnderSELinux = 3
)

// ErrUnderSELinux is the error that ExitUnderSELinux stands for.
var ErrUnderSELinux = errors.New("the node has SELinux")

// usageError is a wrong call, as opposed to a failure of the work.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns the error for a wrong call.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Execute runs a root command, prints its error and returns the exit status.
func Execute(ctx context.Context, root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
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
		return ExitDone
	case wrongCall || !begun:
		root.PrintErrf("%s: %s\nSee '%s --help'.\n", root.DisplayName(), text.PrintableLines(err.Error()), cmd.CommandPath())
		return ExitWrongCall
	default:
		root.PrintErrf("%s: %s\n", root.DisplayName(), text.PrintableLines(err.Error()))
		if errors.Is(err, ErrUnderSELinux) {
			return ExitUnderSELinux
		}
		return ExitFailed
	}
}

// Version returns the version that the linker set, or else what the go command recorded of the source.
func Version(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// NewVersionCommand returns the command "version".
func NewVersionCommand(version string) *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s/%s)\n", cmd.Root().DisplayName(), version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
