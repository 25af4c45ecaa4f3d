//go:build linux

package maintain

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func (v *volume) awaitMiss(cause missCause) {
	v.t.Helper()
	eventually(v.t, fmt.Sprint("a rescan is due for ", cause), func() bool { return v.node.Repairs(v.key).Missed > 0 && v.node.missed(cause) })
}

func TestAnOverflowMakesARescanDueAndLosesNoWatch(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	v, other := n.localVolume(t), n.localVolume(t)
	v.write("a")
	v.write("b")
	v.start()
	other.start()
	w := v.watcher()
	w.mu.Lock() // This stops the reader, and the kernel's own queue fills.
	for range inotifyLimit("max_queued_events", 0) {
		_, _ = unix.Chmod(v.path("a"), 0o664), unix.Chmod(v.path("b"), 0o664)
	}
	err := os.Mkdir(v.path("unseen"), 0o777)
	w.mu.Unlock()
	must(t, err)
	v.awaitMiss(missOverflow)
	v.write("unseen/f")
	v.await("unseen/f 0664 0:100")
	other.settle()
	other.expectNoMiss()
}

func TestAFullBacklogMakesARescanDue(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.backlog.scope, l.quiet = 10*itemSize, time.Hour })
	v := n.localVolume(t)
	v.start()
	for i := range 20 {
		v.write(fmt.Sprint(i))
	}
	v.awaitMiss(missBacklog)
	if pending := n.pending(); pending > 10 {
		t.Errorf("%d items wait, in room for 10", pending)
	}
}

func TestAWriterThatLeavesMakesARescanDueOnlyIfRepairsWait(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.quiet = time.Hour })
	idle, busy := n.localVolume(t), n.localVolume(t)
	idle.start()
	idle.writers()
	if got := n.Repairs(idle.key); got.Missed > 0 || got.Watching {
		t.Errorf("after an idle pod: %+v", got)
	}

	first := busy.start()
	busy.write("f")
	eventually(t, "the file waits", func() bool { return n.pending() > 0 })
	second := busy.mount()
	busy.writers(first, second)
	busy.writers(second)
	busy.expectNoMiss() // The other pod's mount will do.
	busy.writers()
	busy.writers()
	busy.awaitMiss(missWriterLeft)
	busy.writers()
	if len(n.scopes) > 0 {
		t.Error("a scope is remembered after its miss was read")
	}
}

func stopping(m scope.WriterMount) scope.WriterMount {
	m.Stopping = true
	return m
}

// stop ends the volume's only pod, and returns once no descriptor is left in its mount.
func (v *volume) stop(m scope.WriterMount) {
	v.t.Helper()
	v.writers(stopping(m))
	eventually(v.t, "the last round is over", v.idle)
}

func TestWhatAStoppingPodWritesMakesARescanDue(t *testing.T) {
	t.Parallel()
	for name, unmount := range map[string]func(*volume){
		"when its mount leaves": func(v *volume) { v.writers() },
		// The kernel then removes the watches before the agent has read the mount table.
		"when the file system goes with it": func(v *volume) {
			eventually(v.t, "it is unmounted", func() bool { return unix.Unmount(v.dir, 0) == nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, nil)
			v, other := n.localVolume(t), n.localVolume(t)
			m := v.start()
			other.start()
			v.stop(m)
			v.write("checkpoint")
			eventually(t, "the file waits", func() bool { return !v.idle() })
			other.settle() // By now a running pod's file would have been repaired.
			v.expect("checkpoint 0644 0:100")
			v.expectNoMiss()
			eventually(t, "the pod's mount is unmounted", func() bool { return unix.Unmount(m.Point, 0) == nil })
			unmount(v)
			v.awaitMiss(missWriterLeft)
		})
	}
}

func TestAStoppingPodMakesNoRescanDueIfTheNextPodsMountRepairsItsFiles(t *testing.T) {
	t.Parallel()
	v := newNode(t, nil).localVolume(t)
	old := v.start()
	v.stop(old)
	v.sh("mkdir state; touch state/checkpoint")
	next := v.mount()
	v.writers(next, stopping(old))
	v.await("state/checkpoint 0664 0:100")
	v.settle()
	v.writers(next)
	v.stop(next)
	v.writers()
	v.expectNoMiss()
}

func TestAWriterThatLeavesBeforeTheWatchesAreSetUpMakesARescanDue(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	n.Acquire = func(ctx context.Context, _ inventory.Key) (func(), error) { // The node's budget of calls is used up.
		<-ctx.Done()
		return nil, ctx.Err()
	}
	v := n.localVolume(t)
	v.writers(v.mount())
	v.writers()
	v.awaitMiss(missWriterLeft)
}

func TestAWriterThatRanWhereWatchesWereShortMakesARescanDue(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*limits){
		"too many directories": func(l *limits) { l.watches.scope = 3 },
		"too deep":             func(l *limits) { l.maxDepth = 2 },
	} {
		t.Run(name, func(t *testing.T) {
			v := newNode(t, edit).localVolume(t)
			v.sh("umask 002; mkdir -p a/b/c/d")
			first, second := v.start(), v.mount()
			v.writers(first, second)
			v.expectNoMiss()
			v.writers(second)
			v.awaitMiss(missWatches)
		})
	}
}

func TestADirectoryThatAnotherNodeRenamesMakesARescanDueAndIsFoundAgain(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, nil).networkVolume(t)
	v.sh("mkdir a")
	v.start()
	v.settle()
	dir, err := os.OpenRoot(v.path("a"))
	must(t, err)
	w := v.watcher()
	w.mu.Lock()
	err = dir.WriteFile("f", nil, 0o666)
	moved := os.Rename(filepath.Join(storage.Backing, "a"), filepath.Join(storage.Backing, "z"))
	w.mu.Unlock()
	must(t, err)
	must(t, moved)
	must(t, dir.Close())
	eventually(t, "the file is repaired, or a rescan is due", func() bool {
		return v.node.Repairs(v.key).Missed > 0 || v.state("z/f") == "0664 0:100"
	})
	v.write("z/g")
	v.await("z/g 0664 0:100")
}

func TestAnErrorIsTriedAgainAndThenMakesARescanDue(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, nil).networkVolume(t)
	v.start()
	must(t, storage.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Chmod}, Name: "bad", Errno: unix.EIO}}}))
	must(t, storage.ResetStats())
	v.write("bad")
	v.awaitMiss(missError)
	if tries := calls(t, storage).Calls[faultfs.Chmod]; tries < maxTries {
		t.Errorf("%d tries", tries)
	}
	v.write("good")
	v.await("good 0664 0:100")
}

func TestAListingThatAnotherPodInterruptsIsMadeAgain(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	v, storage := n.networkVolume(t)
	m := v.start()
	must(t, os.Mkdir(filepath.Join(storage.Backing, "theirs"), 0o777))
	v.write("theirs/f")
	w := v.watcher()
	func() {
		w.inotify.mu.Lock() // This stops the task between its watch and its listing.
		defer w.inotify.mu.Unlock()
		w.mu.Lock()
		w.enqueue(itemKey{w.tree.top, "theirs", watchExisting}, time.Now())
		w.mu.Unlock()
		eventually(t, "it has a watch", func() bool { return len(n.kernelWatches(t)) == 2 })
		v.writers(m)
	}()
	v.await("theirs/f 0664 0:100")
}

func TestADirectoryThatWasLostToErrorsIsWatchedAgain(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.clockSlack = -time.Hour }) // Every ctime is old enough to be relied on.
	v, storage := n.networkVolume(t)
	v.sh("umask 002; mkdir d")
	v.start()
	must(t, storage.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Listxattr}, Name: "d", Errno: unix.EIO}}}))
	v.write("d/f")
	v.awaitMiss(missError)
	eventually(t, "its watch is removed", func() bool { return len(n.kernelWatches(t)) == 1 && v.idle() })
	must(t, storage.Set(faultfs.Faults{}))
	v.writers(v.mount())
	eventually(t, "it has a watch", func() bool { return len(n.kernelWatches(t)) == 2 })
}

func TestARenameLeadsNoDeeperThanTheLimit(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.maxDepth = 3 })
	v := n.localVolume(t)
	v.sh("umask 002; mkdir -p a/b x/y/z")
	v.start()
	v.settle()
	v.sh("mv x a/b")
	eventually(t, "the depth is bounded", func() bool { return slices.Equal(v.watched(), []string{".", "./a", "./a/b", "./a/b/x"}) })
	v.writers()
	v.awaitMiss(missWatches)
}

func TestATopThatWasReplacedIsWatchedOnceItsPodsHaveLeft(t *testing.T) {
	t.Parallel()
	for name, watches := range map[string]int{"with watches to spare": 10, "with none": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, func(l *limits) { l.watches.scope = watches })
			top := filepath.Join(tmpfs(t), "top")
			must(t, os.Mkdir(top, 0o755))
			v := n.volumeAt(t, top)
			old := v.start()
			must(t, os.Rename(top, top+".old"))
			must(t, os.Mkdir(top, 0o755))
			n.volumeAt(t, top)
			next := v.mount()
			v.writers(old, next)
			eventually(t, "the search is over", v.searched)
			v.writers(next)
			v.write("f")
			v.await("f 0664 0:100")
			v.awaitMiss(missMoved)
			v.writers()
			eventually(t, "all watches are given back", func() bool { return n.watches.used.Load() == 0 })
		})
	}
}

func TestATopThatCannotBeReadMakesARescanDue(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, nil).networkVolume(t)
	must(t, storage.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Opendir}, Errno: unix.EACCES}}}))
	v.start()
	v.writers()
	v.awaitMiss(missWatches)
}
