//go:build linux

package maintain

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// bushy makes right directories, width in each, to a depth.
func bushy(t testing.TB, dir string, width, depth int) {
	t.Helper()
	for i := 0; i < width && depth > 0; i++ {
		sub := fmt.Sprint(dir, "/", i)
		must(t, unix.Mkdir(sub, 0o777))
		must(t, unix.Chmod(sub, 0o2775))
		bushy(t, sub, width, depth-1)
	}
}

func TestAnIdleVolumeCostsNoCallAndNoRequest(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.searchInterval = 0 })
	v, storage := n.networkVolume(t)
	v.sh("mkdir d; touch d/f; mkdir -m 700 private")
	v.start()
	v.settle()
	w, settled := v.watcher(), time.Now()
	eventually(t, "the last search is over", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.nextSearch.IsZero() && w.backlog.len()+len(w.inRound) == 0 && min(time.Since(w.lastSearch), time.Since(settled)) > time.Second
	})
	must(t, storage.ResetStats())
	time.Sleep(time.Second)
	if stats := calls(t, storage); stats.Total() > 0 {
		t.Errorf("an idle second cost %v", stats.Calls)
	}

	v.sh("cat d/f; ls . d private")
	time.Sleep(300 * time.Millisecond)
	if stats := calls(t, storage); stats.Calls[faultfs.Listxattr] > 0 { // Every way down takes one, and no reader does.
		t.Errorf("a reader made the agent look: %v", stats.Calls)
	}
}

func TestWatchesKeepNoMountBusy(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	v := n.localVolume(t)
	v.sh("mkdir -p a/b")
	first, second := v.start(), v.mount()
	v.settle()
	eventually(t, "the mount that the watches were added through is unmounted", func() bool { return unix.Unmount(first.Point, 0) == nil })
	v.writers(second)
	v.write("a/b/f")
	v.await("a/b/f 0664 0:100")

	v.settle()
	eventually(t, "the other is unmounted", func() bool { return unix.Unmount(second.Point, 0) == nil })
	if watches := len(n.kernelWatches(t)); watches != 3 {
		t.Errorf("%d watches, want 3", watches)
	}
	v.writers(stopping(second))
	eventually(t, "the file system is unmounted", func() bool { return unix.Unmount(v.dir, 0) == nil })
	eventually(t, "its events are read", func() bool { return n.watches.used.Load() == 0 })
	v.writers()
	v.expectNoMiss()
	eventually(t, "all is given back", func() bool {
		n.instances.mu.Lock()
		defer n.instances.mu.Unlock()
		return len(n.instances.open) == 0 && n.watches.used.Load() == 0 && n.backlog.used.Load() == 0
	})
}

func TestRepairsStopWhenThePodEnds(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, nil).networkVolume(t)
	m := v.start()
	must(t, storage.HoldAfter(0))
	w := v.watcher()
	w.mu.Lock()
	v.sh("for i in $(seq 100); do : >$i; done")
	w.mu.Unlock()
	must(t, storage.WaitHeld(t.Context()))
	v.writers()
	must(t, storage.Resume())
	<-w.ended
	eventually(t, "it is unmounted", func() bool { return unix.Unmount(m.Point, 0) == nil }) // Another test's fork holds our descriptors until its exec.
	if left := v.wrong(storage.Backing); left < 100-maxTasks {
		t.Errorf("%d files were repaired, with at most %d calls in flight", 100-left, maxTasks)
	}
	v.awaitMiss(missWriterLeft)
}

func TestHungStorageGetsNoMoreCallsAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.instances = 1 })
	hung, storage := n.networkVolume(t)
	healthy := n.localVolume(t)
	m := hung.mount()
	must(t, storage.Hang())
	hung.writers(m)
	must(t, storage.WaitHeld(t.Context()))
	for range 10 { // Pods come and go.
		hung.writers()
		hung.writers(m)
	}
	healthy.start()
	healthy.sh("mkdir d; touch d/f")
	healthy.await("d/f 0664 0:100")
	if held := calls(t, storage).Held; held != 1 {
		t.Errorf("%d calls hang, want the first alone", held)
	}
	must(t, storage.Resume())
	hung.write("f")
	hung.await("f 0664 0:100")
}

// loop does a tenant's work over and over, until the returned function is called.
func loop(t testing.TB, work func(i int) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var tenant sync.WaitGroup
	tenant.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			if err := work(i); err != nil {
				t.Error(err)
				return
			}
		}
	})
	stop = func() { cancel(); tenant.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestACreateLoopGetsBoundedWorkAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const perSecond = 100
	n := newNode(t, func(l *limits) {
		l.entriesPerSecond, l.backlog = perSecond, quotaLimits{node: 1 << 18, scope: 1 << 18, reserved: 1 << 12}
	})
	flooded, other := n.localVolume(t), n.localVolume(t)
	began := time.Now()
	flooded.start()
	other.start()
	stop := loop(t, func(i int) error { return os.WriteFile(flooded.path(fmt.Sprint(i)), nil, 0o666) })
	flooded.awaitMiss(missBacklog)
	for i := range 5 {
		other.write(fmt.Sprint(i))
		other.await(fmt.Sprint(i, " 0664 0:100"))
	}
	stop()
	other.expectNoMiss()
	if changed, allowed := n.Repairs(flooded.key).Changed, maxRoundRepairs+perSecond*(1+time.Since(began).Seconds()); float64(changed) > allowed {
		t.Errorf("%d repairs, where %.0f are allowed", changed, allowed)
	}
}

func TestAChmodLoopCostsOneLookForEachPause(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	var tasks atomic.Int64
	n.Acquire = func(context.Context, inventory.Key) (func(), error) { tasks.Add(1); return func() {}, nil }
	v := n.localVolume(t)
	v.start()
	v.write("f")
	v.settle()
	before, began := tasks.Load(), time.Now()
	for i := range 2000 {
		must(t, unix.Chmod(v.path("f"), 0o644))
		if i%10 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	if looks, allowed := tasks.Load()-before, int64(1+time.Since(began)/n.limits.quiet); looks > allowed {
		t.Errorf("%d looks, where %d are allowed", looks, allowed)
	}
	v.await("f 0664 0:100")
}

func TestLoopsCostTheScopeFewProbesAndRecordWrites(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.backlog.scope, l.report = 10*itemSize, time.Hour })
	v := n.localVolume(t)
	v.start()
	began := time.Now()
	for i := range 200 {
		must(t, unix.Chmod(v.dir, 0o2775))
		for j := range 10 {
			v.write(fmt.Sprint(i, "-", j))
		}
		n.Repairs(v.key) // As a reconcile does.
		time.Sleep(2 * time.Millisecond)
	}
	eventually(t, "a probe is asked for", func() bool { return n.topProbes.Load() > 0 })
	if probes, allowed := n.topProbes.Load(), int64(1+time.Since(began)/n.limits.retry); probes > allowed {
		t.Errorf("%d probes, where %d are allowed", probes, allowed)
	}
	v.awaitMiss(missBacklog)
	if reports := n.Repairs(v.key).Missed; reports != 1 {
		t.Errorf("%d misses were reported within the pause", reports)
	}
	eventually(t, "nothing waits", func() bool { return n.pending() == 0 })
	v.writers()
	if reports := n.Repairs(v.key).Missed; reports != 2 {
		t.Errorf("the later misses were not reported when the pod left: %d reports", reports)
	}
}

func TestShallowAndActiveDirectoriesGetTheWatches(t *testing.T) {
	t.Parallel()
	const budget = 1 + 4 + 16 + 10
	v := newNode(t, func(l *limits) { l.watches.scope, l.searchDirsPerSecond, l.taskTime = budget, 50, time.Hour }).localVolume(t)
	bushy(t, v.dir, 4, 4)
	v.start()
	v.settle()
	byDepth := map[int]int{}
	for _, dir := range v.watched() {
		byDepth[strings.Count(dir, "/")]++
	}
	if fmt.Sprint(byDepth) != "map[0:1 1:4 2:16 3:10]" {
		t.Errorf("watches by depth: %v", byDepth)
	}

	for i := 0; i < 40; i += 10 {
		v.sh(fmt.Sprintf("for i in $(seq %d %d); do mkdir 0/new$i; touch 0/new$i/f; done", i, i+9))
		v.await(fmt.Sprintf("0/new%d/f 0664 0:100", i+9))
		v.settle()
	}
	if watched := v.watched(); len(watched) > budget || !slices.Contains(watched, "./0/new39") {
		t.Errorf("%d watches, on %q", len(watched), watched)
	}
}

func TestTheNodesWatchesAreBoundedPacedAndKeptForSmallScopes(t *testing.T) {
	t.Parallel()
	const perSecond = 200
	n := newNode(t, func(l *limits) {
		l.watches, l.searchDirsPerSecond = quotaLimits{node: 200, scope: 140, reserved: 10}, perSecond
	})
	first, second, small := n.localVolume(t), n.localVolume(t), n.localVolume(t)
	bushy(t, first.dir, 15, 2)
	bushy(t, second.dir, 15, 2)
	bushy(t, small.dir, 2, 2)
	began := time.Now()
	first.start()
	if took, least := time.Since(began), (140-maxRoundDirs)*time.Second/perSecond; took < least {
		t.Errorf("140 watches took %v, want %v or more", took, least)
	}
	second.start()
	small.start()
	if got := fmt.Sprint(len(first.watched()), len(second.watched()), len(small.watched())); got != "140 10 7" {
		t.Errorf("the scopes have %s watches", got)
	}
}

func TestTheAgentTakesAQuarterOfInotifyAtMost(t *testing.T) {
	l := nodeLimits()
	if limit := inotifyLimit("max_user_watches", -1); l.watches.node > limit/4 || l.watches.node == 0 {
		t.Errorf("%d watches of %d", l.watches.node, limit)
	}
	if limit := inotifyLimit("max_user_instances", -1); l.instances > limit/4 {
		t.Errorf("%d instances of %d", l.instances, limit)
	}
}

func TestADirectoryThatAnotherNodeRemovesGivesItsWatchBack(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	v, storage := n.networkVolume(t)
	v.sh("umask 002; mkdir gone")
	first := v.start()
	v.settle()
	must(t, os.Remove(filepath.Join(storage.Backing, "gone")))
	v.writers(first, v.mount())
	eventually(t, "only the top is watched", func() bool { return len(n.kernelWatches(t)) == 1 })
	v.writers(first)
	v.expectNoMiss()
}

func TestASearchTakesNoWatchedDirectoryForOneThatLacksRoom(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.watches.scope = 70 })
	v, storage := n.networkVolume(t)
	bushy(t, v.dir, 60, 1)
	first := v.start()
	bushy(t, filepath.Join(storage.Backing, "0"), 1, 1)
	bushy(t, filepath.Join(storage.Backing, "59"), 1, 1)
	v.writers(first, v.mount())
	eventually(t, "the search is over", v.searched)
	if watches := len(n.kernelWatches(t)); watches != 63 {
		t.Errorf("%d watches, want 63", watches)
	}
	v.writers(first)
	v.expectNoMiss()
}

// Before Linux 6.10, the O_PATH opens that the agent makes are reported like any other.
func TestTheAgentsOwnOpenLeadsToNoFurtherLook(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, func(l *limits) { l.seesOwnOpens = true }).networkVolume(t)
	v.sh("mkdir denied")
	must(t, storage.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Listxattr}, Name: "denied", Errno: unix.EACCES}}}))
	var looks atomic.Int64
	v.afterStat(func(string) {
		looks.Add(1)
		if _, err := os.ReadDir(v.path("denied")); err != nil {
			t.Error(err)
		}
	})
	v.writers(v.mount())
	eventually(t, "it is looked at", func() bool { return looks.Load() > 0 })
	for _, name := range []string{"a", "b", "c"} {
		v.write(name)
		v.await(name + " 0664 0:100")
	}
	if got := looks.Load(); got > 3 { // To watch it, to repair it, and for a repair that came first.
		t.Errorf("%d looks", got)
	}
}
