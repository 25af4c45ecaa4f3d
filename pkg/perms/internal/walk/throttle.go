package walk

import "time"

const (
	// FirstWidth is the width that a new pass starts with; a resumed one starts with
	// its last. It is also the least, since it floods no server, and noise would
	// otherwise narrow a pass to a crawl.
	FirstWidth = 4
	// Twice the calls in flight must gain more than worthTaking to be taken, and
	// more than worthKeeping to be kept.
	worthTaking, worthKeeping = 1.15, 1.05
	// A window must last callsPerWindow calls of each worker, and its time. The
	// first ones are short, so that a small tree gets its workers too.
	callsPerWindow            = 8
	shortWindow, steadyWindow = 4 * time.Millisecond, 40 * time.Millisecond
	// maxBackoff is how many windows may pass between two trials.
	maxBackoff = 16
	// slowCall is a time for a call that shows a round trip to a server.
	slowCall = 200 * time.Microsecond
)

// throttle finds the width, the number of calls in flight, that suits a storage: a few on a local
// disk, dozens across a network. It measures throughput over a window, tries
// twice or half the width for the next, and keeps the wider of the two only if
// that was clearly faster. It moves only when calls return, so it never grows
// on a storage that hangs.
//
// To climb that way would take most of a small pass on a distant server. So if the
// first calls are slow, it makes a burst: one window at the limit, which shows
// how many calls the storage works on at once.
type throttle struct {
	width, limit int
	// settled is set once the first climb is over.
	settled bool
	// mayBurst is set until the first window is judged.
	mayBurst bool
	// baseLatency is the time that a call took before the burst. It is 0 outside one.
	baseLatency time.Duration
	// visits counts the visits that have ended. The walker adds to it.
	visits int

	// During a trial, base is the width before it and baseRate its throughput.
	base     int
	baseRate float64
	// narrowNext says which way the next trial goes, after backoff more windows.
	narrowNext           bool
	backoff, nextBackoff int

	// The current window.
	start, lastEvent time.Time
	startCalls       int64
	busyTime         time.Duration
}

// startAt takes a width that an earlier walk found, within this one's bounds.
func (t *throttle) startAt(width int) {
	t.width = min(max(width, FirstWidth), t.limit)
	if width != 0 {
		t.mayBurst = false
	}
}

func newThrottle(limit int) *throttle {
	return &throttle{width: min(FirstWidth, limit), limit: limit, mayBurst: limit > FirstWidth}
}

// startWindow forgets the window so far. calls counts those that have returned.
func (t *throttle) startWindow(now time.Time, calls int64) {
	t.start, t.lastEvent, t.startCalls, t.busyTime = now, now, calls, 0
}

// observe is told, whenever that changes, how many workers were busy until now.
func (t *throttle) observe(now time.Time, calls int64, busy int) {
	t.busyTime += now.Sub(t.lastEvent) * time.Duration(busy)
	t.lastEvent = now

	window, elapsed, answered := shortWindow, now.Sub(t.start), calls-t.startCalls
	if t.settled {
		window = steadyWindow
	}
	if t.mayBurst && t.visits < FirstWidth { // Storage may answer a listing, and hang at the first change.
		return
	}
	callsAreSlow := answered > 0 && t.busyTime >= slowCall*time.Duration(answered)
	if t.mayBurst && busy >= t.width && callsAreSlow {
		t.mayBurst, t.width = false, t.limit
		t.baseLatency = t.busyTime / time.Duration(answered)
		t.startWindow(now, calls)
		return
	}
	if elapsed < window || answered < int64(callsPerWindow*t.width) {
		return
	}
	rate := float64(answered) / elapsed.Seconds()
	inFlight := float64(t.busyTime) / float64(elapsed)
	// By Little's law, the storage worked on this many calls at once. The others waited in its queue.
	concurrency := rate * t.baseLatency.Seconds()
	storageIsSaturated := concurrency < inFlight/2
	// Workers that stood idle for want of entries say nothing of the storage.
	widthWasUsed := inFlight >= 0.75*float64(t.width)
	switch {
	case t.baseLatency > 0 && (storageIsSaturated || widthWasUsed):
		t.endBurst(concurrency)
	case widthWasUsed:
		t.mayBurst = false
		t.judge(rate)
	}
	t.startWindow(now, calls)
}

// endBurst narrows the width to what the storage worked on at once. It keeps
// at least twice that, since a window in which threads start is a slow one.
func (t *throttle) endBurst(concurrency float64) {
	for t.width > FirstWidth && float64(t.width/2) >= 2*concurrency {
		t.width = max(t.width/2, FirstWidth)
	}
	t.baseLatency = 0
	if t.width == t.limit {
		t.settled, t.narrowNext = true, true
		t.backoff, t.nextBackoff = maxBackoff, maxBackoff
	}
}

// judge takes the throughput of a window at the current width.
func (t *throttle) judge(rate float64) {
	if t.base == 0 {
		t.backoff--
		if t.backoff < 0 {
			t.try(rate)
		}
		return
	}
	keep := rate >= t.baseRate*worthTaking
	if t.width < t.base {
		keep = rate*worthKeeping > t.baseRate
	}
	if keep {
		t.base, t.nextBackoff = 0, 0
		t.try(rate)
		return
	}
	t.width, t.base = t.base, 0
	t.reverse()
}

// try starts a trial, unless the width is at its bound.
func (t *throttle) try(rate float64) {
	width := min(t.width*2, t.limit)
	if t.narrowNext {
		width = min(max(t.width/2, FirstWidth), t.width)
	}
	if width == t.width {
		t.reverse()
		return
	}
	t.base, t.baseRate, t.width = t.width, rate, width
}

// reverse ends the search in one direction. Each trial that fails doubles the
// back-off before the next, so that a width that is right is seldom left.
func (t *throttle) reverse() {
	t.settled, t.narrowNext = true, !t.narrowNext
	t.backoff, t.nextBackoff = t.nextBackoff, min(2*t.nextBackoff+1, maxBackoff)
}
