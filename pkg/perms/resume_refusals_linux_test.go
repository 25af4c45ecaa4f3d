package perms

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// fixUntil makes one part of a pass, which is cancelled between two tasks once stop holds.
func fixUntil(t *testing.T, tree *Tree, resume Checkpoint, stop func(*Progress) bool) (Result, Checkpoint, error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	progress := new(Progress)
	r, err := tree.Fix(ctx, Target{Group: team}, Options{Workers: 1, Resume: resume, Progress: progress, Acquire: func(context.Context) (func(), error) {
		if stop(progress) {
			cancel()
		}
		return func() {}, nil
	}})
	return r, progress.Checkpoint(), err
}

func TestThePartThatCompletesCountsTheRefusalsOfEarlierParts(t *testing.T) {
	// The last part sweeps the top, and so meets again what refuses there.
	for _, dir := range []string{".", "a"} {
		const refusers = 50
		root := newVolume(t)
		build(t, root, "a/ 2775 7:100")
		fill(t, filepath.Join(root, dir), refusers)
		for i := range refusers {
			freeze(t, filepath.Join(root, dir, fmt.Sprint("file", i)))
		}
		tree := openTreeAt(t, root)
		_, checkpoint, err := fixUntil(t, tree, "", func(p *Progress) bool { return p.Counts().Failed == refusers })
		if !errors.Is(err, context.Canceled) || checkpoint == "" {
			t.Fatalf("the first part gives %v, and the checkpoint %q", err, checkpoint)
		}
		r := mustFix(t, root, Target{Group: team}, Options{Resume: checkpoint})
		if r.Failed != refusers || len(r.Failures) == 0 || errors.Is(r.Failures[0], errRefusedEarlier) != (dir == "a") {
			t.Errorf("in %q: %d failed: %v", dir, r.Failed, r.Failures)
		}
	}
}

// refusingParts makes short parts over files that refuse, until one is not cancelled.
func refusingParts(t *testing.T, fs *faultfs.FS, checkpoint Checkpoint) (Result, Checkpoint, error) {
	t.Helper()
	must(t, fs.Set(failing(unix.EPERM, "file*", faultfs.Chown)))
	for tree := openTreeAt(t, fs.Dir); ; {
		r, next, err := fixUntil(t, tree, checkpoint, func(p *Progress) bool { return p.Counts().Failed >= maxErrors/5 })
		if checkpoint = next; !errors.Is(err, context.Canceled) {
			return r, checkpoint, err
		}
	}
}

func rightDirectoriesOfWrongFiles(t *testing.T) *faultfs.FS {
	t.Helper()
	fs := faultfs.New(t)
	grow(t, fs.Backing, 1, 15, maxErrors/10)
	for i := range 15 {
		build(t, fs.Backing, fmt.Sprintf("dir%d/ 2775 7:100", i))
	}
	return fs
}

func TestShortPartsGiveUpOnStorageThatRefusesAll(t *testing.T) {
	fs := rightDirectoriesOfWrongFiles(t)
	_, checkpoint, err := refusingParts(t, fs, "")
	if !errors.Is(err, ErrRefused) || checkpoint == "" {
		t.Fatalf("the last part gives %v, and the checkpoint %q", err, checkpoint)
	}
	must(t, fs.Set(faultfs.Faults{}))
	if r := mustFix(t, fs.Dir, Target{Group: team}, Options{Resume: checkpoint}); r.Failed != 0 {
		t.Errorf("once the storage goes along: %v", r.Failures)
	}
	expectAllShared(t, fs.Backing)
}

func TestAChangeThatHeldInAnEarlierPartVouchesForTheStorage(t *testing.T) {
	fs := rightDirectoriesOfWrongFiles(t)
	first, checkpoint, _ := fixUntil(t, openTreeAt(t, fs.Dir), "", func(p *Progress) bool { return p.Counts().Changed > maxErrors/10 })
	r, _, err := refusingParts(t, fs, checkpoint)
	if want := 15*maxErrors/10 - (first.Changed - 1); err != nil || r.Failed != want {
		t.Errorf("%d failed, want %d, with error %v", r.Failed, want, err)
	}
}
