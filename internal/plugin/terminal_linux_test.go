package plugin

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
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
	a.pods, a.status = []corev1.Pod{notebook()}, &record.Status{Journals: []record.LegacyJournal{{Node: "node2"}}}
	a.onExec = func(string, []string) string { return undone("Claim team/data", "") }
	const undo = "agent-node2: undo team/data --output=json"
	onTerminal := func(typed string, flags ...string) outcome {
		return a.runWith(t.Context(), terminalWith(t, typed), append([]string{"undo", "data"}, flags...)...)
	}
	onTerminal("\n").want(cli.ExitFailed, "1. node node2", "[y/N]", "nothing was undone").wantWrites()
	onTerminal("Y\n").want(cli.ExitDone, "[y/N]", "Undone.").wantWrites(undo)
	onTerminal("n\n", "--yes").want(cli.ExitDone, "Undone.").wantWrites(undo)
}
