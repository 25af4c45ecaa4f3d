package main

import (
	"fmt"
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	redrawEvery    = 100 * time.Millisecond
	plainLineEvery = 5 * time.Second
	// stalledAfter is how long the storage may be silent before that is shown.
	stalledAfter = 3 * time.Second
)

// reading is the state of a pass or an undo at one moment.
type reading struct {
	perms.Counts
	// total is an estimate, or 0.
	total int64
	// calls counts the calls that have returned. While it stands still, the storage does not answer.
	calls int64
}

func readProgress(p *perms.Progress) reading {
	return reading{Counts: p.Counts(), total: p.Total(), calls: p.Calls()}
}

// meter turns readings into lines.
type meter struct {
	// verb is what becomes of an entry, such as "changed".
	verb string

	began, lastAnswer time.Time
	calls             int64
	// The rate is measured from older, which is two to four seconds ago.
	older, newer sample
}

type sample struct {
	at      time.Time
	entries int64
}

func newMeter(verb string, now time.Time) *meter {
	return &meter{verb: verb, began: now, lastAnswer: now, older: sample{at: now}, newer: sample{at: now}}
}

func (m *meter) line(now time.Time, r reading) string {
	seen := r.Entries()
	if r.calls != m.calls {
		m.calls, m.lastAnswer = r.calls, now
	}
	if now.Sub(m.newer.at) >= 2*time.Second {
		m.older, m.newer = m.newer, sample{now, seen}
	}
	line := fmt.Sprintf("%s  %s", now.Sub(m.began).Truncate(time.Second), plural(seen, "entry", "entries"))
	if r.total > 0 {
		line += fmt.Sprintf(" (%d%%)", min(99, 100*seen/r.total))
	}
	if silence := now.Sub(m.lastAnswer); silence >= stalledAfter {
		return fmt.Sprintf("%s, no answer from the storage for %s", line, silence.Truncate(time.Second))
	}
	rate := float64(seen-m.older.entries) / max(now.Sub(m.older.at), time.Millisecond).Seconds()
	line += fmt.Sprintf(", %s/s: %s %s", number(int64(rate)), number(r.Changed), m.verb)
	if r.Left > 0 {
		line += fmt.Sprintf(", %s left", number(r.Left))
	}
	if r.Failed > 0 {
		line += fmt.Sprintf(", %s failed", number(r.Failed))
	}
	return line
}

// showProgress draws what read returns until stop is called: at every tick on a terminal, and elsewhere now and then.
func showProgress(view *cli.ProgressLine, verb string, read func() reading) (stop func()) {
	m, ticker, done := newMeter(verb, time.Now()), time.NewTicker(redrawEvery), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		defer ticker.Stop()
		drawn := time.Now()
		for {
			select {
			case now := <-ticker.C:
				line := m.line(now, read()) // At every tick, to keep the meter current.
				if view.Redraws() || now.Sub(drawn) >= plainLineEvery {
					view.Draw(line)
					drawn = now
				}
			case <-done:
				view.Clear()
				return
			}
		}
	})
	return func() {
		close(done)
		drawing.Wait()
	}
}
