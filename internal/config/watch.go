package config

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"
)

// Reload is a change of the file: new settings, or why there are none. With an
// error, Settings holds the last good ones, which stay in force.
type Reload struct {
	Settings Settings
	Err      error
}

// timing holds the delays of a watch, which tests shorten.
type timing struct {
	// settle is how long a new content must stand before it counts, since an editor
	// empties the file before it writes. Kubelet swaps a ConfigMap atomically.
	settle time.Duration
	// poll is how often the file is read anyway, for the changes that no notification reports.
	poll time.Duration
}

// Watch follows the file until ctx ends, and then closes the channel. It sends
// once for each change of the settings, once for each new fault, and once
// when a broken file is good again.
func Watch(ctx context.Context, path string, inForce Settings, log *slog.Logger) <-chan Reload {
	return watch(ctx, path, inForce, log, timing{settle: 250 * time.Millisecond, poll: 10 * time.Second})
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
		changes := notifier{path: path, log: log}
		defer changes.close()
		d := debouncer{timing: times, reported: Reload{Settings: inForce}}
		for ctx.Err() == nil {
			changes.renew()
			settings, err := Load(path)
			reload, wait := d.observe(Reload{settings, err}, time.Now())
			if reload != nil {
				select {
				case reloads <- *reload:
				case <-ctx.Done():
				}
			}
			changes.wait(ctx, wait)
		}
	}()
	return reloads
}

func (r Reload) equal(other Reload) bool {
	return fmt.Sprint(r.Err) == fmt.Sprint(other.Err) && r.Settings.Equal(other.Settings)
}

// debouncer reports a reading of the file once it has stayed the same for the settle time.
type debouncer struct {
	timing
	reported, latest Reload
	since            time.Time // When latest was first read.
}

// observe returns what to report, if anything, and when to read again.
func (d *debouncer) observe(reading Reload, now time.Time) (*Reload, time.Duration) {
	if reading.Err != nil {
		reading.Settings = d.reported.Settings
	}
	if !reading.equal(d.latest) {
		d.latest, d.since = reading, now
	}
	if reading.equal(d.reported) {
		return nil, d.poll
	}
	if left := d.settle - now.Sub(d.since); left > 0 {
		return nil, min(left, d.poll)
	}
	d.reported = reading
	return &reading, d.poll
}
