package cli

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/spf13/cobra"
)

func TestOnlySELinuxHasItsExitStatus(t *testing.T) {
	for want, err := range map[int]error{ExitUnderSELinux: fmt.Errorf("%w, here", ErrUnderSELinux), ExitFailed: errors.New("another")} {
		root := &cobra.Command{RunE: func(*cobra.Command, []string) error { return err }}
		root.SetArgs([]string{})
		root.SetErr(io.Discard)
		if got := Execute(t.Context(), root); got != want {
			t.Errorf("%v: got %d, want %d", err, got, want)
		}
	}
}
