package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestWhatIsMovedOutOfTheTopBetweenPartsIsFixedBeforeTheMark(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 2775 7:100", "b/ 2775 7:100", "c/ 2775 7:100")
	for _, dir := range []string{"a", "b", "c"} {
		build(t, root, dir+"/in/ 2775 7:100", dir+"/in/f 0644 7:0")
	}
	must(t, os.Chtimes(root, longAgo(), longAgo()))
	_, checkpoint, _ := fixUntil(t, openTreeAt(t, root), "", func(p *Progress) bool { return p.Counts().Changed == 3 })
	done, ahead := "a", "c"
	if stateOf(t, filepath.Join(root, "a/in/f")).GID != team {
		done, ahead = ahead, done
	}
	must(t, os.Rename(filepath.Join(root, ahead), filepath.Join(root, done, "moved")))
	opts := before(done+"/moved/in/f", func() { expect(t, root, "./ 0775 0:100") })
	opts.Resume = checkpoint
	mustFix(t, root, Target{Group: team}, opts)
	expectAllShared(t, root)
}

func TestAnotherDirectoryUnderTheCheckpointsNameStartsFromItsBeginning(t *testing.T) {
	volume := newVolume(t)
	at := func(name string) string { return filepath.Join(volume, name) }
	build(t, volume, "top/ 2775 0:100", "top/current/ 2775 7:100", "new/ 2775 7:100")
	for i := range 10 {
		for _, dir := range []string{"top/current", "new"} {
			build(t, at(dir), fmt.Sprintf("dir%d/ 2775 7:100", i), fmt.Sprintf("dir%d/f 0644 7:0", i))
		}
	}
	_, checkpoint, err := fixUntil(t, openTreeAt(t, at("top")), "", func(p *Progress) bool { return p.Counts().Changed == 5 })
	if !errors.Is(err, context.Canceled) || checkpoint == "" {
		t.Fatalf("the first part gives %v, and the checkpoint %q", err, checkpoint)
	}
	must(t, errors.Join(os.Rename(at("top/current"), at("old")), os.Rename(at("new"), at("top/current"))))
	mustFix(t, at("top"), Target{Group: team}, Options{Resume: checkpoint})
	expectAllShared(t, at("top"))
}

func TestShortPartsFinishUnderADriverThatResetsTheTopAtEachMount(t *testing.T) {
	root := newVolume(t)
	grow(t, root, 1, 20, 30)
	tree := openTreeAt(t, root)
	var checkpoint Checkpoint
	for n, done := 0, false; !done; n++ {
		if n == 100 {
			t.Fatalf("not done after %d parts", n)
		}
		time.Sleep(5 * time.Millisecond) // The kernel's clock for files is coarser than ours.
		path := filepath.Join(root, fmt.Sprint("new", n))
		must(t, errors.Join(os.Chmod(root, 0o775), os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o664)))
		checkpoint, done = fixFor(t.Context(), t, tree, withRootsGroup(), Options{Resume: checkpoint, Workers: 1}, 400)
	}
	expectAllShared(t, root)
}
