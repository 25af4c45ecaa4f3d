package plugin

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
)

// terminalWith returns a terminal on which a user has typed something.
func terminalWith(t *testing.T, typed string) *os.File {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = keyboard.Close() })
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = terminal.Close() })
	_, _ = keyboard.WriteString(typed)
	return terminal
}

func TestUndoAsksOnATerminal(t *testing.T) {
	a := newAPI(t)
	a.pods = []corev1.Pod{notebook()}
	const undo = "agent-node2: undo team/data --output=json --json-progress"
	onTerminal := func(typed string, flags ...string) outcome {
		a.passes = nil
		a.addPass("node2", "", history.Copied)
		return a.runWith(t.Context(), terminalWith(t, typed), append([]string{"undo", "data"}, flags...)...)
	}
	onTerminal("\n").want(cli.ExitFailed, "1. node node2", "[y/N]", "nothing was undone").wantWrites()
	onTerminal("Y\n").want(cli.ExitDone, "[y/N]", "Undone.").wantWrites(undo)
	onTerminal("n\n", "--yes").want(cli.ExitDone, "Undone.").wantWrites(undo)
}

func TestUndoAllAsksOnce(t *testing.T) {
	a := newAPI(t)
	a.addPass("node2", "", history.Copied)
	a.runWith(t.Context(), terminalWith(t, "n\n"), "undo", "--all").want(cli.ExitFailed, "team/data, passes: 1", "nothing was undone").wantWrites()
	if printed := a.runWith(t.Context(), terminalWith(t, "y\nn\n"), "undo", "--all").want(cli.ExitDone).printed; strings.Count(printed, "[y/N]") != 1 {
		t.Errorf("it printed:\n%s", printed)
	}
}
