package walk

import (
	"math/rand/v2"
	"testing"
	"time"
)

// simulation drives a throttle with a made-up clock and storage.
type simulation struct {
	*throttle
	now    time.Time
	calls  float64
	random *rand.Rand
}

func newSimulation(limit int) *simulation {
	s := &simulation{throttle: newThrottle(limit), now: time.Unix(0, 0), random: rand.New(rand.NewPCG(1, 2))}
	s.startWindow(s.now, 0)
	return s
}

// run plays a storage that answers in 1 ms, give or take a tenth, and serves
// `serves` calls at once; and a tree with work for `work` workers. It returns the mean width.
func (s *simulation) run(d time.Duration, serves, work int) float64 {
	sum, steps := 0, int(d/time.Millisecond)
	for range steps {
		busy := min(s.width, work)
		s.now = s.now.Add(time.Millisecond)
		s.calls += float64(min(busy, serves)) * (0.9 + 0.2*s.random.Float64())
		s.visits += min(busy, serves)
		s.observe(s.now, int64(s.calls), busy)
		sum += s.width
	}
	return float64(sum) / float64(steps)
}

func TestThrottleFindsWhatTheStorageServes(t *testing.T) {
	for _, c := range []struct{ serves, limit, want int }{{1, 64, FirstWidth}, {16, 64, 16}, {1000, 64, 64}, {1000, 5, 5}, {1000, 1, 1}} {
		s := newSimulation(c.limit)
		s.run(time.Second, c.serves, 1000)
		if got := s.run(time.Minute, c.serves, 1000); got < 0.9*float64(c.want) || got > min(1.3*float64(c.want), float64(c.limit)) {
			t.Errorf("a storage that serves %d at once gets %.1f of at most %d, want about %d", c.serves, got, c.limit, c.want)
		}
	}
}

func TestThrottleClimbsWithinFiftyRoundTrips(t *testing.T) {
	s := newSimulation(64)
	s.startAt(FirstWidth) // A resumed pass makes no burst.
	if s.run(50*time.Millisecond, 1000, 1000); s.width != 64 {
		t.Errorf("the width is %d", s.width)
	}
}

func TestThrottleUsesADistantServerFromTheFirstAnswer(t *testing.T) {
	if got := newSimulation(64).run(200*time.Millisecond, 1000, 1000); got != 64 {
		t.Errorf("the mean width is %.1f", got)
	}
}

func TestThrottleBacksOffFromASmallServerInOneWindow(t *testing.T) {
	for _, serves := range []int{4, 12} {
		s := newSimulation(64)
		s.run(time.Duration(64*callsPerWindow/serves+5)*time.Millisecond, serves, 1000)
		if s.width < serves || s.width > 4*serves {
			t.Errorf("a storage that serves %d at once gets %d", serves, s.width)
		}
	}
}

func TestThrottleDoesNotBurstWhileCallsAreQuick(t *testing.T) {
	s := newSimulation(64)
	s.visits = 100
	if s.observe(s.now.Add(time.Millisecond), 400, FirstWidth); s.width != FirstWidth {
		t.Errorf("the width is %d", s.width)
	}
}

func TestThrottleFollowsAStorageThatChanges(t *testing.T) {
	s := newSimulation(64)
	for _, serves := range []int{64, 4, 32} {
		s.run(10*time.Second, serves, 1000)
		if got := s.run(10*time.Second, serves, 1000); got < 0.8*float64(serves) || got > 1.3*float64(serves) {
			t.Errorf("a storage that now serves %d at once gets %.1f", serves, got)
		}
	}
}

func TestThrottleDoesNotGrowWithoutAnswersOrWork(t *testing.T) {
	if got := newSimulation(64).run(time.Minute, 0, 1000); got != FirstWidth {
		t.Errorf("a storage that never answers gets %.1f", got)
	}
	if got := newSimulation(64).run(time.Minute, 1000, 1); got != FirstWidth {
		t.Errorf("a tree with work for one gets %.1f", got)
	}
}
