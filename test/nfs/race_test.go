//go:build linux && nfs

package nfs

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
)

// Without fchmodat2 the pass changes modes by another route, which must be as contained.
func TestSwappedSymlinkLeadsNowhere(t *testing.T) {
	t.Run("tmpfs", func(t *testing.T) { race(t, t.TempDir(), 3000, false) })
	t.Run("nfs", func(t *testing.T) {
		race(t, newShare(t, "4.2", trusting, listing{"./": "0755 0:0"}).client, 300, false)
	})
	t.Run("tmpfs as owner", func(t *testing.T) { race(t, t.TempDir(), 3000, true) })
	t.Run("nfs as owner", func(t *testing.T) { race(t, newShare(t, "4.2", trusting, listing{"./": "0755 0:0"}).client, 300, true) })
}

// racer owns the entries and the file outside, so that it could change both.
const racer = 1000

func race(t *testing.T, top string, rounds int, asOwner bool) {
	t.Helper()
	ctx := t.Context()
	outside := filepath.Join(t.TempDir(), "outside")
	must(t, errors.Join(os.WriteFile(outside, nil, 0o600), os.Chown(outside, racer, 0), os.Chown(top, racer, 0), os.Chmod(filepath.Dir(filepath.Dir(outside)), 0o755)))
	escaped := func() bool {
		var st unix.Stat_t
		must(t, unix.Stat(outside, &st))
		return st.Gid != 0 || st.Mode&0o7777 != 0o600
	}
	swapping, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- swap(swapping, top, outside) }()
	defer func() {
		stop()
		must(t, <-done)
	}()

	var changed int64
	for round := range rounds {
		tree, err := perms.Open(ctx, top)
		must(t, err)
		result, err := tree.Fix(ctx, perms.Target{Group: 100, Rule: perms.Kubelet, ActAsOwner: asOwner}, perms.Options{})
		must(t, errors.Join(err, tree.Close()))
		if result.Failed > 0 || escaped() {
			t.Fatalf("round %d: escaped: %t; failures: %v", round, escaped(), result.Failures)
		}
		changed += result.Changed
	}
	if changed < 2 {
		t.Errorf("%d rounds changed only %d entries, so they prove nothing", rounds, changed)
	}
	// The control gets as many rounds as it needs, up to the tests' timeout.
	control := 0
	for ; !escaped(); control++ {
		_, _ = kubeletway.Apply(ctx, top, 100)
	}
	t.Logf("%d passes made %d changes, none outside; kubelet's way escaped in walk %d", rounds, changed, control)
}

// swap makes one name a new file and a symlink by turns. NFS has no atomic exchange.
func swap(ctx context.Context, top, outside string) error {
	runtime.LockOSThread() // Never unlocked, so that the thread ends with the goroutine.
	if err := unix.Setfsuid(racer); err != nil {
		return err
	}
	name, next := top+"/entry", top+"/next"
	for ctx.Err() == nil {
		err := errors.Join(
			unix.Mknod(next, unix.S_IFREG|0o644, 0), unix.Rename(next, name),
			unix.Symlink(outside, next), unix.Rename(next, name))
		if err != nil {
			return err
		}
	}
	return nil
}

// On NFS, what another client has removed or replaced gives ESTALE rather than ENOENT.
func TestAnotherClientRemovesEntriesInMidPass(t *testing.T) {
	for range 10 { // In about one round of five, a removed directory answers once more before it turns stale.
		t.Run("round", removeEntriesInMidPass)
	}
}

func removeEntriesInMidPass(t *testing.T) {
	before := listing{
		"./": "0755 0:0", "dir/": "0755 0:0", "dir/kept": "0644 0:0", "dir/removed": "0644 0:0", "dir/replaced": "0644 0:0",
		"gone/": "0755 0:0", "gone/a": "0644 0:0", "gone/sub/": "0755 0:0", "gone/sub/b": "0644 0:0",
	}
	eachVersion(t, func(t *testing.T, version string) {
		s := newShare(t, version, trusting, before)
		replaceOnce := sync.OnceValue(func() error { // The replacement is announced under the same name.
			path := filepath.Join(s.server, "dir/replaced")
			return errors.Join(os.WriteFile(path+".new", nil, 0), os.Chmod(path+".new", 0o755), os.Rename(path+".new", path))
		})
		meddle := func(batch []perms.Change) (err error) {
			for _, change := range batch {
				switch path := filepath.Join(s.server, change.Path); change.Path {
				case "dir/removed":
					err = errors.Join(err, os.RemoveAll(path))
				case "dir/replaced":
					err = errors.Join(err, replaceOnce())
				case "gone/a":
					err = errors.Join(err, os.RemoveAll(filepath.Dir(path)))
				}
			}
			return err
		}
		tree, err := perms.Open(t.Context(), s.client)
		must(t, err)
		result, err := tree.Fix(t.Context(), perms.Target{Group: 100}, perms.Options{BeforeChange: meddle})
		must(t, errors.Join(err, tree.Close()))
		if result.Failed > 0 {
			t.Errorf("failures: %v", result.Failures)
		}
		listing{"./": "2775 0:100", "dir/": "2775 0:100", "dir/kept": "0664 0:100", "dir/replaced": "0775 0:100"}.expect(t, s.server)
	})
}
