//go:build linux

package sim

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// world is the cluster of one history.
//
// Whoever runs model code holds the lock, and lets go of it only to wait. So the
// model reads as sequential code, in which others act only during a sleep.
type world struct {
	sync.Mutex
	t     *testing.T
	began time.Time
	dir   string // Holds the agents' state directories.

	api        *fakeapi.Server
	settings   timeline[config.Settings]
	nodes      []*node
	volumes    []*volume
	pods       []*pod // Those that have ended, too.
	passes     []*operation
	checks     []*operation
	dueRescans []dueRescan
	holds      []hold
	losses     []loss
	// failures are the failed pods whose Warning is due.
	failures []*pod

	// afterProbe, if set, lets a script act before the agent has a probe's result.
	afterProbe func()

	// bytesSent counts the API's replies to all agents.
	bytesSent atomic.Int64

	lastID    int
	faultsEnd time.Time
	lastWork  time.Time // When a pass or an undo last made a call.
	trace     []string
	breach    *breach // The first.
	over      bool
}

// breach is a broken promise.
type breach struct {
	promise promise
	detail  string
	trace   []string
}

func (b *breach) String() string {
	return fmt.Sprintf("Broken promise: %s\n%s\n\n%s", b.promise, b.detail, strings.Join(b.trace, "\n"))
}

// simulate runs a script in a new world, and then checks that the world comes to rest.
func simulate(t *testing.T, nodes int, script func(*world)) (found *breach) {
	dir, err := os.MkdirTemp("/dev/shm", "sim") // On a disk, each journal's fsync would take longer than its history.
	if err != nil {
		dir, err = os.MkdirTemp("", "sim")
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, began: time.Now(), dir: dir, api: newAPI()}
		w.Lock()
		defer w.Unlock()
		defer w.end()
		w.settings.set(config.Default())
		for range nodes {
			w.addNode()
		}
		w.sleep(agentStartup)
		w.watchReady()
		script(w)
		w.comeToRest()
		found = w.breach
	})
	return found
}

// end lets every goroutine finish. If an agent leaks one, synctest panics.
func (w *world) end() {
	w.over = true
	for _, n := range w.nodes {
		n.killAgent()
	}
	w.sleep(max(0, time.Until(w.faultsEnd)) + time.Minute)
}

// unlocked lets the rest of the world go on during a call that blocks.
func (w *world) unlocked(call func()) {
	w.Unlock()
	defer w.Lock()
	call()
}

// sleep is for the script alone. It returns when the agents have nothing more to do in that instant.
func (w *world) sleep(d time.Duration) {
	w.unlocked(func() {
		time.Sleep(d)
		synctest.Wait()
	})
}

// after runs model code later.
func (w *world) after(d time.Duration, act func()) {
	time.AfterFunc(d, func() {
		w.Lock()
		defer w.Unlock()
		if !w.over {
			act()
		}
	})
}

// faultFor returns when a fault that begins now will end.
func (w *world) faultFor(d time.Duration) time.Time {
	end := time.Now().Add(d)
	w.faultsEnd = later(w.faultsEnd, end)
	return end
}

func (w *world) newID() int {
	w.lastID++
	return w.lastID
}

// do takes steps, all in this instant.
func (w *world) do(steps ...step) {
	for _, s := range steps {
		w.log("", s.text)
		s.act(w)
		w.sleep(0)
	}
}

// note adds what follows from the steps to the trace.
func (w *world) note(format string, args ...any) { w.log("    ", fmt.Sprintf(format, args...)) }

func (w *world) log(indent, line string) {
	w.trace = append(w.trace, fmt.Sprintf("%9.3fs  %s%s", time.Since(w.began).Seconds(), indent, line))
}

func (w *world) broke(p promise, format string, args ...any) {
	if w.breach == nil && !w.over {
		w.log("", "THE PROMISE IS BROKEN")
		w.breach = &breach{p, fmt.Sprintf(format, args...), slices.Clone(w.trace)}
	}
}

// timeline is a value and its past, since an agent may not have heard of the latest.
type timeline[T any] struct {
	values []T
	times  []time.Time
}

func (l *timeline[T]) set(value T) {
	l.values, l.times = append(l.values, value), append(l.times, time.Now())
}

func (l *timeline[T]) now() T { return l.values[len(l.values)-1] }

func (l *timeline[T]) changed() time.Time { return l.times[len(l.times)-1] }

// since returns every value that it has had from a time on.
func (l *timeline[T]) since(from time.Time) []T {
	next, _ := slices.BinarySearchFunc(l.times, from, time.Time.Compare)
	return l.values[max(0, next-1):]
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
