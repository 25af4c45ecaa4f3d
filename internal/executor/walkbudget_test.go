//go:build linux

package executor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
)

const (
	// The figures of docs/internals/footprint.md: 800 threads, less the probes' and the runtime's.
	callsAtMost       = 800 - maxProbes - 40
	movingCallsAtMost = 160
	// noticed is how long the watchdog may take to find that a walk hangs.
	noticed = HungAfter + 2*watchPeriod
)

// modelNode runs model walks under the real budget and watchdog, in a synctest bubble.
type modelNode struct {
	*Executor
	walks []*modelWalk

	mu             sync.Mutex
	calls, maxSeen int
}

func newModelNode() *modelNode {
	return &modelNode{Executor: New(Config{Changed: func(inventory.Key) {}})}
}

// modelWalk is a storage, and workers that each make one call after another there.
type modelWalk struct {
	Storage // Only Progress is called.

	run      *Run
	latency  time.Duration
	answers  atomic.Int64
	inFlight atomic.Int64
	// resumed is nil unless the storage hangs.
	resumed atomic.Pointer[chan struct{}]
}

func (w *modelWalk) Progress() (Progress, int64) { return Progress{}, w.answers.Load() }

func (w *modelWalk) hang() { w.resumed.CompareAndSwap(nil, new(make(chan struct{}))) }

func (w *modelWalk) hangs() bool { return w.resumed.Load() != nil }

func (w *modelWalk) resume() {
	if resumed := w.resumed.Swap(nil); resumed != nil {
		close(*resumed)
	}
}

func (n *modelNode) start(count int, p priority, workers int, latency time.Duration) (started []*modelWalk) {
	for range count {
		ctx, stop := context.WithCancelCause(context.Background())
		w := &modelWalk{latency: latency}
		w.run = &Run{
			executor: n.Executor, op: &Operation{Kind: Walk}, storage: w, share: n.Executor.walks.join(p),
			stop: stop, leaseReleased: func() {}, done: make(chan struct{}),
		}
		w.run.watchdog = startWatchdog(w.run)
		go func() {
			var running sync.WaitGroup
			for range workers {
				running.Go(func() { n.work(ctx, w) })
			}
			running.Wait()
			w.run.share.leave()
			w.run.end(nil)
		}()
		started = append(started, w)
	}
	n.walks = append(n.walks, started...)
	return started
}

func (n *modelNode) work(ctx context.Context, w *modelWalk) {
	for ctx.Err() == nil {
		release, err := w.run.share.acquire(ctx)
		if err != nil {
			return
		}
		n.count(w, 1)
		time.Sleep(w.latency)
		if resumed := w.resumed.Load(); resumed != nil {
			<-*resumed
		}
		w.answers.Add(1)
		n.count(w, -1)
		release()
	}
}

func (n *modelNode) count(w *modelWalk, delta int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	w.inFlight.Add(int64(delta))
	n.calls += delta
	n.maxSeen = max(n.maxSeen, n.calls)
}

// peak returns the most calls that were in flight since it was last called.
func (n *modelNode) peak() (calls int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	calls, n.maxSeen = n.maxSeen, n.calls
	return calls
}

// end stops all walks, and returns how many shares that leaves behind.
func (n *modelNode) end() int {
	each(n.walks, func(w *modelWalk) { w.run.Stop(nil) })
	each(n.walks, (*modelWalk).resume)
	each(n.walks, func(w *modelWalk) { <-w.run.Done() })
	return len(n.Executor.walks.shares)
}

func each(walks []*modelWalk, do func(*modelWalk)) {
	for _, w := range walks {
		do(w)
	}
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func callsOf(walks ...*modelWalk) (calls int) {
	each(walks, func(w *modelWalk) { calls += int(w.inFlight.Load()) })
	return calls
}

// movingWithin counts the walks that get an answer within that time.
func movingWithin(d time.Duration, walks ...*modelWalk) (moving int) {
	before := map[*modelWalk]int64{}
	each(walks, func(w *modelWalk) { before[w] = w.answers.Load() })
	elapse(d)
	for w, answers := range before {
		if w.answers.Load() > answers {
			moving++
		}
	}
	return moving
}

func withModelNode(t *testing.T, test func(*testing.T, *modelNode)) {
	synctest.Test(t, func(t *testing.T) {
		n := newModelNode()
		defer n.end()
		test(t, n)
	})
}

const slow = 150 * time.Millisecond

func TestWalksShareTheCallsEvenly(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		first := n.start(1, firstPasses, 200, slow)
		if elapse(time.Second); callsOf(first...) != maxMovingCalls {
			t.Errorf("a walk alone has %d calls, want %d", callsOf(first...), maxMovingCalls)
		}
		n.start(3, firstPasses, 200, slow)
		elapse(time.Second)
		for i, w := range n.walks {
			if calls := callsOf(w); calls != maxMovingCalls/4 {
				t.Errorf("walk %d of 4 has %d calls, want %d", i, calls, maxMovingCalls/4)
			}
		}
	})
}

func TestFirstPassesGoBeforeRescans(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		older := n.start(maxMovingWalks, rescans, 20, slow)
		elapse(time.Second)
		first := n.start(1, firstPasses, 200, slow)
		elapse(time.Second)
		if want := maxMovingCalls - (maxMovingWalks-1)*ownCalls; callsOf(first...) < want {
			t.Errorf("a first pass among rescans has %d calls, want %d", callsOf(first...), want)
		}
		n.start(maxMovingWalks-1, firstPasses, 20, slow)
		elapse(time.Second)
		if moving := movingWithin(time.Second, older...); moving != 0 {
			t.Errorf("%d rescans move, though first passes fill every place", moving)
		}
		each(n.walks[len(older):], func(w *modelWalk) { w.run.Stop(nil) })
		if moving := movingWithin(time.Second, older...); moving != len(older) {
			t.Errorf("%d of %d rescans go on after the first passes", moving, len(older))
		}
	})
}

func TestWalkThatWaitsItsTurnIsNotTakenForHung(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		last := n.start(maxMovingWalks+1, firstPasses, 1, slow)[maxMovingWalks]
		if moving := movingWithin(2*StalledAfter, last); moving != 0 || last.run.Report().Hung() {
			t.Errorf("the walk that waits: moving %d, %+v", moving, last.run.Report())
		}
		n.walks[0].run.Stop(nil)
		if movingWithin(time.Second, last) != 1 {
			t.Error("it did not get the place that became free")
		}
	})
}

func TestHungWalkKeepsItsCallsAndGetsNoMore(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		walks := n.start(2, firstPasses, 200, slow)
		hung, other := walks[0], walks[1]
		elapse(time.Second)
		hung.hang()
		elapse(noticed)
		had := callsOf(hung)
		if callsOf(other) != maxMovingCalls {
			t.Errorf("beside a hung walk the other has %d calls, want %d", callsOf(other), maxMovingCalls)
		}
		other.run.Stop(nil)
		if elapse(time.Minute); callsOf(hung) != had {
			t.Errorf("the hung walk has gone from %d calls to %d", had, callsOf(hung))
		}
	})
}

// The watchdog finds them one after the other, and the last must not get the calls of the first.
func TestServerThatHangsLeavesTheOthersTheirCalls(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		for range maxMovingWalks {
			n.start(1, firstPasses, 64, slow)
			elapse(watchPeriod / maxMovingWalks)
		}
		elapse(time.Second)
		each(n.walks, (*modelWalk).hang)
		if elapse(noticed); callsOf(n.walks...) > maxMovingCalls {
			t.Errorf("the server has gone from %d calls to %d while it hung", maxMovingCalls, callsOf(n.walks...))
		}
		healthy := n.start(1, firstPasses, 200, slow)
		if elapse(time.Second); callsOf(healthy...) != maxMovingCalls {
			t.Errorf("a healthy walk beside it has %d calls, want %d", callsOf(healthy...), maxMovingCalls)
		}
	})
}

// This order takes the most threads: each walk hangs alone, with all that it can get.
func TestWalksThatHangOneByOneStayWithinTheBudget(t *testing.T) {
	withModelNode(t, func(t *testing.T, n *modelNode) {
		for i := range 160 {
			w := n.start(1, firstPasses, max(4, 130-40*i), time.Second)[0]
			if movingWithin(time.Second, w) == 0 && i < 110 {
				t.Fatalf("a healthy walk does not move beside %d that hang", i)
			}
			w.hang()
			elapse(noticed)
		}
		if peak := n.peak(); peak > callsAtMost {
			t.Errorf("%d calls were in flight, want at most %d", peak, callsAtMost)
		}
	})
}

func TestBudgetHoldsInAnyMixOfSlowHungAndReturningWalks(t *testing.T) {
	const longestCall = 3 * time.Second // Beyond HungAfter, so such a walk seems to hang and return.
	checkInBubble(t, func(t *rapid.T) {
		n := newModelNode()
		defer n.end()
		var servers [][]*modelWalk
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			step := rapid.SampledFrom([]string{"start", "hang", "resume", "stop"}).Draw(t, "step")
			if step == "start" || servers == nil {
				servers = append(servers, n.start(
					min(rapid.IntRange(1, 60).Draw(t, "walks"), 109-len(n.walks)), rapid.SampledFrom([]priority{firstPasses, rescans}).Draw(t, "priority"),
					rapid.SampledFrom([]int{1, 4, 20}).Draw(t, "workers"), rapid.SampledFrom([]time.Duration{900 * time.Millisecond, longestCall}).Draw(t, "latency")))
			}
			each(servers[rapid.IntRange(0, len(servers)-1).Draw(t, "server")], map[string]func(*modelWalk){
				"start": func(*modelWalk) {}, "hang": (*modelWalk).hang, "resume": (*modelWalk).resume, "stop": func(w *modelWalk) { w.run.Stop(nil) },
			}[step])
			elapse(time.Duration(rapid.IntRange(0, 8000).Draw(t, "milliseconds")) * time.Millisecond)
		}

		// Once only hung walks are ahead of it, a healthy one moves, though it is the last in line.
		each(n.walks, func(w *modelWalk) {
			if !w.hangs() && w.latency == longestCall {
				w.run.Stop(nil)
			}
		})
		ahead := slices.DeleteFunc(slices.Clone(n.walks), (*modelWalk).hangs)
		each(ahead[min(len(ahead), maxMovingWalks-1):], func(w *modelWalk) { w.run.Stop(nil) })
		healthy := n.start(1, rescans, 4, time.Second)
		for waited := 0; movingWithin(noticed, healthy...) == 0; waited++ {
			if waited > len(n.walks) {
				t.Fatal("a healthy walk is starved")
			}
		}
		if peak := n.peak(); peak > callsAtMost {
			t.Fatalf("%d calls were in flight, want at most %d", peak, callsAtMost)
		}

		each(n.walks, func(w *modelWalk) {
			if w.resume(); w.latency == longestCall {
				w.run.Stop(nil)
			}
		})
		elapse(2 * longestCall)
		n.peak()
		if moving := movingWithin(2*time.Second, n.walks...); moving == 0 || moving > maxMovingWalks {
			t.Fatalf("%d walks move after all storage is back, want 1 to %d", moving, maxMovingWalks)
		}
		if peak := n.peak(); peak > movingCallsAtMost {
			t.Fatalf("%d calls are in flight after all storage is back, want at most %d", peak, movingCallsAtMost)
		}
		if left := n.end(); left != 0 {
			t.Fatalf("%d shares are left after all walks have ended", left)
		}
	})
}

// Whichever of the grant and the cancellation wins, the call must come back.
func TestCancelledWaitLeavesNoCallBehind(t *testing.T) {
	var budget walkBudget
	s := budget.join(firstPasses)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		if release, err := s.acquire(ctx); err == nil {
			release()
		}
	}
	if s.inFlight != 0 || len(s.waiters) != 0 {
		t.Errorf("%d calls and %d waiters are left", s.inFlight, len(s.waiters))
	}
}
