//go:build linux

package executor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
)

// modelProbes runs probes under the real budget, in a synctest bubble.
type modelProbes struct {
	budget   probeBudget
	resumed  chan struct{}
	running  sync.WaitGroup
	inFlight atomic.Int64
}

func newModelProbes() *modelProbes {
	return &modelProbes{budget: newProbeBudget(), resumed: make(chan struct{})}
}

func (p *modelProbes) hang() { <-p.resumed }

// start makes the call once it has a slot, unless ctx ends first.
func (p *modelProbes) start(ctx context.Context, volume int, routine bool, call func()) *volumeBudget {
	v := p.budget.join(inventory.Volume{Handle: fmt.Sprint(volume)})
	p.running.Go(func() {
		defer v.leave()
		if release, err := v.acquire(ctx, routine); err == nil {
			p.inFlight.Add(1)
			call()
			p.inFlight.Add(-1)
			release()
		}
	})
	synctest.Wait()
	return v
}

func (p *modelProbes) end() {
	close(p.resumed)
	p.running.Wait()
}

func TestNewVolumeIsProbedAtOnceWhicheverOthersHang(t *testing.T) {
	checkInBubble(t, func(t *rapid.T) {
		p, volumes := newModelProbes(), rapid.IntRange(1, 110).Draw(t, "volumes")
		for range rapid.IntRange(1, 4).Draw(t, "rounds") {
			routine, cancelled := rapid.Bool().Draw(t, "routine"), rapid.Bool().Draw(t, "cancelled")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			for volume := range volumes {
				p.start(ctx, volume, routine, p.hang)
			}
			if elapse(time.Duration(rapid.IntRange(0, 3000).Draw(t, "milliseconds")) * time.Millisecond); cancelled {
				cancel()
			}
		}
		var served atomic.Bool
		p.start(t.Context(), volumes, false, func() { served.Store(true) })
		atOnce, hung := served.Load(), int(p.inFlight.Load())
		p.end()
		elapse(routineWait)

		switch b := &p.budget; {
		case !atOnce:
			t.Fatal("the new volume had to wait")
		case hung > 2*volumes:
			t.Fatalf("%d volumes took %d threads", volumes, hung)
		case len(b.volumes) != 0 || !b.routine.TryAcquire(1) || !b.node.TryAcquire(maxProbes):
			t.Fatalf("a slot, or one of %d volumes, is left after all probes have ended", len(b.volumes))
		}
	})
}

func TestAnyNumberOfHungVolumesTakesBoundedThreads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newModelProbes()
		defer p.end()
		for volume := range 1100 {
			p.start(t.Context(), volume, false, p.hang)
		}
		if hung := p.inFlight.Load(); hung != maxProbes {
			t.Errorf("%d probes are in flight, want %d", hung, maxProbes)
		}
	})
}

func TestRoutineProbesGoOneByOneAndPassThoseThatHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newModelProbes()
		defer p.end()
		var done atomic.Int64
		p.start(t.Context(), 0, true, p.hang)
		for volume := range 10 {
			p.start(t.Context(), 1+volume, true, func() {
				time.Sleep(time.Millisecond)
				done.Add(1)
			})
		}
		if elapse(routineWait + 5*time.Millisecond); done.Load() != 5 {
			t.Errorf("%d probes of 1 ms are done 5 ms after the hung one was passed, want 5", done.Load())
		}
	})
}

func TestProbeInLineSeemsHungOnlyIfItsVolumeDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newModelProbes()
		defer p.end()
		first := p.start(t.Context(), 0, false, p.hang)
		p.start(t.Context(), 0, false, p.hang)
		third := p.start(t.Context(), 0, false, p.hang)
		if elapse(HungAfter); third.queuedBehindProgress() {
			t.Error("it is said to be behind progress, though its volume is silent")
		}
		if first.setSilence(0); !third.queuedBehindProgress() {
			t.Error("it seems hung, though its volume answers")
		}
	})
}
