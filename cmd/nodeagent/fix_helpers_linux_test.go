package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plant makes entries from lines such as "docs/ 0755 1000:0", and returns root.
func plant(t *testing.T, root string, lines ...string) string {
	t.Helper()
	testenv.NeedRoot(t)
	for _, line := range lines {
		var name string
		var mode uint32
		var uid, gid int
		_, err := fmt.Sscanf(line, "%s %o %d:%d", &name, &mode, &uid, &gid)
		noError(t, err)
		path := filepath.Join(root, name)
		if strings.HasSuffix(name, "/") {
			noError(t, os.MkdirAll(path, 0o700))
		} else {
			noError(t, os.WriteFile(path, []byte(name), 0o600))
		}
		noError(t, os.Chown(path, uid, gid))
		noError(t, syscall.Chmod(path, mode))
	}
	return root
}

func plantSmallTree(t *testing.T, root string) string {
	t.Helper()
	return plant(t, root, "./ 0755 0:0", "docs/ 0755 1000:0", "docs/a\x1b[2J 0644 1000:0", "right 0664 0:100", "key 0600 1000:0", "old.bak 0644 0:0")
}

// listTree gives each path's attributes, such as "0755 1000:0".
func listTree(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	noError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var st syscall.Stat_t
		if err == nil {
			err = syscall.Lstat(path, &st)
		}
		found["."+path[len(root):]] = fmt.Sprintf("%04o %d:%d", st.Mode&0o7777, st.Uid, st.Gid)
		return err
	}))
	return found
}

func wantTree(t *testing.T, root string, want map[string]string) {
	t.Helper()
	got := listTree(t, root)
	for path := range maps.Keys(want) {
		if got[path] != want[path] {
			t.Fatalf("%q is %s, want %s", path, got[path], want[path])
		}
	}
}

// printed is what a command wrote.
type printed struct{ stdout, stderr string }

func wantStatus(t *testing.T, status int, args ...string) printed {
	t.Helper()
	var stdout, stderr strings.Builder
	if got := execute(t.Context(), args, &stdout, &stderr); got != status {
		t.Fatalf("%q ended with %d, want %d\n%s%s", args, got, status, &stdout, &stderr)
	}
	return printed{stdout.String(), stderr.String()}
}

// wantWords takes any run of white space for one space.
func wantWords(t *testing.T, output string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, output)
		}
	}
	if strings.Contains(output, "\x1b") {
		t.Errorf("an escape sequence got through: %q", output)
	}
}

const childArgsVariable = "RWX_FSGROUP_TEST_CHILD_ARGS"

// childProcess is nodeagent as a process of its own, for signals and other users.
func childProcess(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^TestExitStatusReachesTheCaller$")
	cmd.Env = append(os.Environ(), childArgsVariable+"="+strings.Join(args, "\n"), "GORACE=atexit_sleep_ms=0", "GOCOVERDIR=")
	return cmd
}

// This test is also where a childProcess enters main.
func TestExitStatusReachesTheCaller(t *testing.T) {
	if args := os.Getenv(childArgsVariable); args != "" {
		os.Args = append(os.Args[:1], strings.Split(args, "\n")...)
		main()
	}
	child := childProcess(t, "fix")
	if err := child.Run(); child.ProcessState.ExitCode() != exitWrongCall {
		t.Errorf("got %v", err)
	}
}

// readUntil returns what r gives, up to the first phrase.
func readUntil(t *testing.T, r io.Reader, phrase string) string {
	t.Helper()
	var got []byte
	for b := make([]byte, 1); !strings.HasSuffix(string(got), phrase); got = append(got, b[0]) {
		if _, err := io.ReadFull(r, b); err != nil {
			t.Fatalf("%v before %q, after:\n%s", err, phrase, got)
		}
	}
	return string(got)
}

// awaitExitBegun waits until a process has only the threads left that the storage holds, and its first.
func awaitExitBegun(t *testing.T, pid int, storage *faultfs.FS) {
	t.Helper()
	noError(t, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		threads, listErr := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		stats, err := storage.Stats()
		return len(threads) <= stats.Held+1, errors.Join(listErr, err)
	}))
}
