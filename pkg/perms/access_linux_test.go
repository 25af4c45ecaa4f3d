package perms

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func expectAccess(t *testing.T, tree *Tree, id Identity, want Mode) {
	t.Helper()
	if got, err := tree.AccessAs(t.Context(), id); err != nil || got != want {
		t.Errorf("%+v is granted %s, want %s: %v", id, got, want, err)
	}
}

func TestAccessAsGivesWhatTheKernelGrantsWithNoCapability(t *testing.T) {
	root := newVolume(t)
	tree := openTreeAt(t, root)
	for _, c := range []struct {
		top  string
		id   Identity
		want Mode
	}{
		{"2770 0:100", user(7, team), 7},
		{"2770 0:100", user(7, 0, 500, team, 3), 7},
		{"2770 0:100", user(7, 0), 0},
		{"0751 7:100", user(7, 0), 7},
		{"0751 7:100", user(8, team), 5},
		{"0751 7:100", user(8, 8), 1},
		{"0770 7:0", user(8, 8), 0},
		{"0720 7:100", Identity{GID: team}, 2},
		{"0700 65533:100", Identity{GID: team}, 0},
		{"0700 0:0", Identity{}, 0},
		{"0700 7:7", user(0, 0), 0},
	} {
		build(t, root, "./ "+c.top)
		expectAccess(t, tree, c.id, c.want)
	}
	build(t, root, "./ 0777 0:0")
	must(t, unix.Mount("", root, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	expectAccess(t, tree, user(7, 7), 5)
}

func TestAccessAsTellsAnAnswerFromNone(t *testing.T) {
	fs := faultfs.New(t)
	tree := openTreeAt(t, fs.Dir)
	for _, id := range []Identity{user(math.MaxUint32, team), user(7, math.MaxUint32), user(7, team, math.MaxUint32)} {
		if got, err := tree.AccessAs(t.Context(), id); !errors.Is(err, ErrCannotAsk) {
			t.Errorf("%s is granted %s: %v", describe(id), got, err)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tree.AccessAs(ended, user(7, team)); !errors.Is(err, context.Canceled) {
		t.Errorf("after its context has ended, it gives %v", err)
	}
	must(t, fs.Set(failing(unix.EIO, ".")))
	if _, err := tree.AccessAs(t.Context(), user(7, team)); !errors.Is(err, unix.EIO) {
		t.Errorf("on a broken storage it gives %v", err)
	}
}

// identityIn returns the users, groups and capabilities from a status file in /proc.
func identityIn(path string) (string, error) {
	status, err := os.ReadFile(path)
	return fmt.Sprintf("%s", regexp.MustCompile(`(?m)^(Uid|Gid|Groups|CapEff):.*`).FindAll(status, -1)), err
}

func TestNoOtherWorkRunsUnderABorrowedIdentity(t *testing.T) {
	const askers, questions = 4, 150
	root := newVolume(t)
	build(t, root, "./ 2770 0:100")
	own, err := identityIn("/proc/thread-self/status")
	must(t, err)

	var (
		asking, working sync.WaitGroup
		done            atomic.Bool
	)
	for i := range uint32(askers) {
		tree := openTreeAt(t, root)
		asking.Go(func() {
			for range questions {
				expectAccess(t, tree, user(1000+i, 7, team+i%2), Mode(7*(1-i%2)))
			}
		})
	}
	// Each of these takes a thread with it, so that the runtime keeps starting new ones.
	onNewThread := func() {
		runtime.LockOSThread()
		for _, path := range []string{"/proc/thread-self/status", "/proc/self/status"} {
			if now, err := identityIn(path); err != nil || now != own {
				t.Errorf("%s shows %s: %v", path, now, err)
			}
		}
		if unix.Gettid() == unix.Getpid() {
			runtime.UnlockOSThread()
		}
	}
	for range 2 {
		working.Go(func() {
			for !done.Load() && !t.Failed() {
				var one sync.WaitGroup
				one.Go(onNewThread)
				one.Wait()
			}
		})
	}
	// A pass without the newer calls goes through /proc/self, and fails without its capabilities.
	for i, volume := 0, newVolume(t); i < 20; i++ {
		build(t, volume, "./ 0755 0:0", "f 0644 7:7")
		tree := openTreeAt(t, volume)
		tree.top = tree.top.WithKernel(fd.Kernel{})
		if _, err := tree.Fix(t.Context(), Target{Group: team}, Options{}); err != nil {
			t.Errorf("a pass meanwhile gives %v", err)
		}
		expect(t, volume, "f 0664 7:100")
	}
	asking.Wait()
	done.Store(true)
	working.Wait()

	eventually(t, func() bool {
		threads, err := filepath.Glob("/proc/self/task/*/status")
		must(t, err)
		for _, path := range threads {
			if now, err := identityIn(path); err == nil && regexp.MustCompile(`Uid:\s+0\s+0\s+0\s+100[0-3]\b`).MatchString(now) {
				return false
			}
		}
		return true
	})
}

func TestAPassAsTheOwnersHasOnlyTheirRightsAndGivesItsThreadsBack(t *testing.T) {
	own, err := identityIn("/proc/thread-self/status")
	must(t, err)
	for _, kernel := range []fd.Kernel{fd.ProbeKernel(), {}} {
		root := newVolume(t)
		// Its owner may not list the last directory, though root may.
		build(t, root, "./ 0755 0:0", "motd 0644 0:0", "ann/ 0755 7:7", "ann/notes 0644 7:7", "ann/key 0600 7:7", "drop/ 0355 8:8", "drop/f 0644 8:8")
		tree := openTreeAt(t, root)
		tree.top = tree.top.WithKernel(kernel)

		result, err := tree.Fix(t.Context(), Target{Group: team, ActAsOwner: true}, Options{BeforeChange: func([]Change) error {
			if now, err := identityIn("/proc/thread-self/status"); err != nil || now != own {
				t.Errorf("the journal would be written as %s: %v", now, err)
			}
			return nil
		}})

		must(t, err)
		expect(t, root, "./ 2775 0:100", "motd 0664 0:100", "ann/ 2775 7:100", "ann/notes 0664 7:100", "ann/key 0600 7:7", "drop/f 0644 8:8")
		if result.Failed != 1 {
			t.Errorf("want the directory to fail; got %v", result.Failures)
		}
	}
}
