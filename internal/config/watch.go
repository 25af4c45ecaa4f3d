package config

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"
)

// Reload is a change of the file: new settings, or why there are none. With an
// error, Settings holds the last good ones, which stay in force.
type Reload struct {
	Settings Settings
	Err      error
}

// timing is how patient a watch is.
type timing struct {
	// settle is how long a new content must stand before it counts.
	settle time.Duration
	// doubt replaces settle for what a write in progress looks like: a file
	// that is missing, or that has lost a setting.
	doubt time.Duration
	// poll finds the changes that no notification told of.
	poll time.Duration
}

// Watch follows the file until ctx ends, and then closes the channel. It sends
// once for each change of the settings, once for each broken content, and once
// when a broken file is good again.
func Watch(ctx context.Context, path string, inForce Settings, log *slog.Logger) <-chan Reload {
	return watch(ctx, path, inForce, log, timing{settle: 250 * time.Millisecond, doubt: 5 * time.Second, poll: 10 * time.Second})
}

func watch(ctx context.Context, path string, inForce Settings, log *slog.Logger, times timing) <-chan Reload {
	reloads := make(chan Reload)
	go func() {
		defer close(reloads)
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			// A pipe is empty when it is read again, which would mean the defaults.
			log.Info("The config file is no regular file, so it is not reloaded", "path", path)
			<-ctx.Done()
			return
		}
		notices := notifier{path: path, log: log}
		defer notices.close()
		f := follower{timing: times, inForce: inForce}
		for ctx.Err() == nil {
			notices.renew()
			file, err := load(path)
			reload, wait := f.observe(reading{file, err}, time.Now())
			if reload != nil {
				select {
				case reloads <- *reload:
				case <-ctx.Done():
				}
			}
			notices.wait(ctx, wait)
		}
	}()
	return reloads
}

type reading struct {
	parsed
	err error
}

func (r *reading) is(other reading) bool {
	return r != nil && bytes.Equal(r.raw, other.raw) && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

// follower turns readings of the file into reloads.
type follower struct {
	timing
	inForce Settings
	broken  *reading // What was last reported, if that was an error.
	pending *reading
	since   time.Time // When pending was first read.
}

// observe returns what to report, if anything, and when to read again.
func (f *follower) observe(r reading, now time.Time) (*Reload, time.Duration) {
	if f.broken.is(r) || f.broken == nil && r.err == nil && r.settings.Equal(f.inForce) {
		f.pending = nil
		return nil, f.poll
	}
	if !f.pending.is(r) {
		f.pending, f.since = &r, now
	}
	if left := f.patience(r) - now.Sub(f.since); left > 0 {
		return nil, min(left, f.poll)
	}
	f.pending, f.broken = nil, nil
	if r.err != nil {
		f.broken = &r
	} else {
		f.inForce = r.settings
	}
	return &Reload{Settings: f.inForce, Err: r.err}, f.poll
}

func (f *follower) patience(r reading) time.Duration {
	lost := func(k key) bool {
		_, stated := r.lines[k.name]
		return !stated && k.show(f.inForce) != k.show(Default())
	}
	switch {
	case r.err != nil && r.raw == nil:
		return f.doubt
	case r.err == nil && r.settings.Mode != ModeAudit && slices.ContainsFunc(keys(), lost):
		// Audit is the pause switch, and safe whatever else is lost.
		return f.doubt
	default:
		return f.settle
	}
}
