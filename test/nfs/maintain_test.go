//go:build linux && nfs

package nfs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/maintain"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/programs"
)

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// maintained returns a share in which this process makes the agent's repairs, and how those stand.
func maintained(t testing.TB, version string) (share, func() scope.Repairs) {
	t.Helper()
	s := newShare(t, version, trusting, listing{"./": "2775 0:100"})
	var st unix.Statx_t
	must(t, unix.Statx(unix.AT_FDCWD, s.client, 0, unix.STATX_MNT_ID, &st))
	var mount scope.WriterMount
	mount.Point, mount.ID, mount.Device = s.client, int(st.Mnt_id), unix.Mkdev(st.Dev_major, st.Dev_minor)

	var tasks sync.RWMutex
	t.Cleanup(tasks.Lock) // The unmount comes after the last task has closed its descriptors.
	m := maintain.New(t.Context(), maintain.Config{
		Changed: func(inventory.Key) {}, TopChanged: func(inventory.Key) {},
		Acquire:    func(context.Context, inventory.Key) (func(), error) { tasks.RLock(); return tasks.RUnlock, nil },
		Registerer: prometheus.NewRegistry(), Log: slog.New(slog.DiscardHandler),
	})
	m.Set(inventory.Key{}, &scope.Maintenance{Mounts: []scope.WriterMount{mount}, Target: perms.Target{Group: 100}})
	repairs := func() scope.Repairs { return m.Repairs(inventory.Key{}) }
	eventually(t, "the watches are set up", func() bool { return repairs().Watching })
	return s, repairs
}

// runAsUser runs a script in a new directory of the share, and returns its exit status and all that it printed.
func (s share) runAsUser(t testing.TB, script string) (status int, output string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "umask 022; mkdir $$; cd $$\n"+script)
	cmd.Dir, cmd.SysProcAttr = s.client, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000, Groups: []uint32{100}}}
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

// wrongFiles counts what a pass would change.
func (s share) wrongFiles(t testing.TB) int64 {
	t.Helper()
	tree, err := perms.Open(t.Context(), s.server)
	must(t, err)
	result, err := tree.Fix(t.Context(), perms.Target{Group: 100}, perms.Options{DryRun: true})
	must(t, errors.Join(err, tree.Close()))
	return result.Changed
}

func TestProgramsEndAsTheyDoWithoutMaintain(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		plain := newShare(t, version, trusting, listing{"./": "2775 0:100"})
		s, repairs := maintained(t, version)
		for _, program := range programs.All() {
			t.Run(program.Name, func(t *testing.T) {
				if status, output := plain.runAsUser(t, program.Script); status != 0 {
					t.Fatalf("status %d without maintain:\n%s", status, output)
				}
				if status, output := s.runAsUser(t, program.Script); status != 0 {
					t.Errorf("status %d with maintain, and 0 without:\n%s", status, output)
				}
			})
		}
		defer func() { t.Logf("%+v, and %d wrong files", repairs(), s.wrongFiles(t)) }()
		eventually(t, "all is repaired", func() bool { return s.wrongFiles(t) == 0 })
	})
}

// A file that is removed while a descriptor of it is open on the same client, even one
// with O_PATH, stays as .nfsXXXX until that is closed. A pass holds a batch of them.
func TestRemovingWhatAPassHoldsFailsUntilThePassHasGoneOn(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		s := newShare(t, version, trusting, listing{"./": "0755 0:0", "dir/": "0755 0:0", "dir/file": "0644 0:0"})
		remove := func() ([]byte, error) {
			return exec.CommandContext(t.Context(), "rm", "-rf", s.client+"/dir").CombinedOutput()
		}
		var complaint []byte
		var left []string
		tree, err := perms.Open(t.Context(), s.client)
		must(t, err)
		result, err := tree.Fix(t.Context(), perms.Target{Group: 100}, perms.Options{BeforeChange: func(batch []perms.Change) (err error) {
			if batch[0].Path == "dir/file" {
				complaint, _ = remove() // Its message is what is checked.
				left, err = filepath.Glob(s.server + "/dir/.nfs*")
			}
			return err
		}})
		must(t, errors.Join(err, tree.Close()))
		if !strings.Contains(string(complaint), "Directory not empty") || len(left) != 1 || result.Failed > 0 {
			t.Errorf("rm printed %q and left %q; the pass's failures are %v", complaint, left, result.Failures)
		}
		eventually(t, "another rm succeeds", func() bool { _, err := remove(); return err == nil })
	})
}

// BenchmarkRemoveBesideMaintain counts how often the removal of a new tree fails, when it begins
// about as the repairs do. Run it with "make bench-nfs".
func BenchmarkRemoveBesideMaintain(b *testing.B) {
	const rounds = 100
	for _, version := range []string{"3", "4.2"} {
		s, repairs := maintained(b, version)
		failed := 0
		for round := range rounds {
			dir := fmt.Sprint(s.client, "/", round)
			for i := range 30 {
				sub := fmt.Sprint(dir, "/", i/10)
				must(b, errors.Join(os.MkdirAll(sub, 0o755), os.WriteFile(fmt.Sprint(sub, "/", i), nil, 0o644)))
			}
			time.Sleep(time.Duration(round%20) * 10 * time.Millisecond)
			if exec.CommandContext(b.Context(), "rm", "-rf", dir).Run() != nil {
				failed++
			}
		}
		fmt.Printf("NFS %s: %d of %d removals failed, beside %d repairs\n", version, failed, rounds, repairs().Changed)
	}
}
