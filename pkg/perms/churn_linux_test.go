package perms

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// Until it has setgid, the top does not hand down its group.
func TestWhatIsCreatedInTheTopDuringThePassEndsRight(t *testing.T) {
	for _, files := range []int{1, 2 * walk.CheapSweep} {
		root := newVolume(t)
		build(t, root, "a/ 0755 7:0", "a/f 0644 7:0")
		fill(t, root, files)
		must(t, os.Chtimes(root, longAgo(), longAgo()))
		opts := before("a/f", func() { build(t, root, "new 0644 7:7", "dir/ 0755 7:7", "dir/new 0644 7:7") })
		opts.Workers = 1
		r := mustFix(t, root, Target{Group: team}, opts)
		expect(t, root, "new 0664 7:100", "dir 2775 7:100", "dir/new 0664 7:100")
		if want := (Counts{Changed: int64(files) + 6}); r.Counts != want {
			t.Errorf("counts are %+v, want %+v", r.Counts, want)
		}
	}
}

func TestWhatIsCreatedJustBeforeTheMarkEndsRight(t *testing.T) {
	fs := faultfs.New(t)
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(2))
	wait := start(t, fs, func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) })
	build(t, fs.Backing, "late 0644 7:7")
	must(t, fs.Resume())
	_, err := wait()
	must(t, err)
	expect(t, fs.Backing, "./ 2775 0:100", "late 0664 7:100")
}

// Editors and rsync write under one name and then rename.
func TestAFileRenamedAfterTheListingEndsRight(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 7:0")
	dir := filepath.Join(root, "a")
	fill(t, dir, 3*walk.MaxTaskSize)
	must(t, os.Chtimes(dir, longAgo(), longAgo()))
	batches := 0
	mustFix(t, root, Target{Group: team}, Options{Workers: 1, BeforeChange: func([]Change) (err error) {
		if batches++; batches == 3 { // After the top's and the directory's.
			for i := range 3 * walk.MaxTaskSize {
				err = errors.Join(err, os.Rename(filepath.Join(dir, fmt.Sprint("file", i)), filepath.Join(dir, fmt.Sprint("renamed", i))))
			}
		}
		return err
	}})
	for path, now := range snapshot(t, root) {
		if now.GID != team {
			t.Fatalf("%q is %v", path, now)
		}
	}
}

func TestChurnCausesNoFailure(t *testing.T) {
	const dirs, files = 8, 60
	for seed := range uint64(10) {
		root := newVolume(t)
		for d := range dirs {
			build(t, root, fmt.Sprintf("d%d/ 0755 7:0", d))
			fill(t, filepath.Join(root, fmt.Sprint("d", d)), files)
		}
		ctx, stop := context.WithCancel(t.Context())
		var user sync.WaitGroup
		started := make(chan struct{})
		user.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			anyPath := func() string {
				return filepath.Join(root, fmt.Sprint("d", random.IntN(dirs)), fmt.Sprint("file", random.IntN(files)))
			}
			// Many of these fail, on a name that is taken or gone, and that is as good.
			for n := 0; ctx.Err() == nil; n++ {
				_ = os.RemoveAll(anyPath())
				_ = os.Rename(anyPath(), anyPath())
				_ = os.Mkdir(anyPath(), 0o755)
				_ = os.WriteFile(filepath.Join(anyPath(), "inner"), nil, 0o644)
				if n == 0 {
					close(started)
				}
				if n < 1000 {
					_ = os.WriteFile(filepath.Join(root, fmt.Sprint("d", n%dirs), fmt.Sprint("new", n)), nil, 0o644)
					_ = os.WriteFile(filepath.Join(root, fmt.Sprint("new", n)), nil, 0o644)
				}
			}
		})
		<-started
		r, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, Options{})
		stop()
		user.Wait()
		if err != nil || r.Failed != 0 {
			t.Fatalf("seed %d: %v, with failures %v", seed, err, r.Failures)
		}
		for path, now := range snapshot(t, root) {
			if created, _ := filepath.Match("new*", filepath.Base(path)); created && now.GID != team {
				t.Errorf("seed %d: %q is %v", seed, path, now)
			}
		}
	}
}

// longAgo is a precise time that the next change of a directory cannot equal.
func longAgo() time.Time { return time.Unix(1e9, 1) }
