package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestMeter(t *testing.T) {
	start := time.Unix(0, 0)
	m := newMeter("changed", start)
	for _, step := range []struct {
		second int
		reading
		want string
	}{
		{2, reading{Counts: perms.Counts{Changed: 2000}, calls: 1}, "2s  2,000 entries, 1,000/s: 2,000 changed"},
		{4, reading{Counts: perms.Counts{Changed: 2007, Left: 2, Failed: 1}, total: 4020, calls: 2}, "4s  2,010 entries (50%), 5/s: 2,007 changed, 2 left, 1 failed"},
		{9, reading{Counts: perms.Counts{Changed: 2010}, total: 10, calls: 2}, "9s  2,010 entries (99%), no answer from the storage for 5s"},
	} {
		if got := m.line(time.Unix(int64(step.second), 0), step.reading); got != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
}

func TestShellWordSurvivesAShell(t *testing.T) {
	for _, word := range []string{"/plain/path", "a b", "it's", "a$(false)b", "a*b", "~"} {
		got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf %s "+shellWord(word)).Output()
		if err != nil || string(got) != word {
			t.Errorf("%q came back as %q (%v)", word, got, err)
		}
	}
}

func TestProgressOnATerminalIsOneLineThatFits(t *testing.T) {
	t.Setenv("TERM", "xterm")
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	noError(t, err)
	defer func() { noError(t, screen.Close()) }()
	fd := int(screen.Fd())
	noError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	noError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 20}))
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	noError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_WRONLY|unix.O_NOCTTY, 0)
	noError(t, err)
	defer func() { noError(t, terminal.Close()) }()

	stop := showProgress(cli.NewProgressLine(terminal), "changed", func() reading { return reading{Counts: perms.Counts{Changed: 5}} })
	readUntil(t, screen, cli.EraseLine)
	if line := strings.TrimSuffix(readUntil(t, screen, cli.EraseLine), cli.EraseLine); len(line) != 17 || !strings.Contains(line, "5 entries") {
		t.Errorf("the line is %q", line)
	}
	stop()
	_, err = terminal.WriteString("summary")
	noError(t, err)
	if rest := readUntil(t, screen, "summary"); !strings.HasSuffix(rest, cli.EraseLine+"summary") {
		t.Errorf("the line was not erased: %q", rest)
	}
}
