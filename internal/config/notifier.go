package config

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
)

// notifier cuts a wait short when something happens in the file's directory.
// The file itself cannot be watched: kubelet swaps a symlink above it, and
// editors rename another over it.
type notifier struct {
	path    string
	log     *slog.Logger
	watcher *fsnotify.Watcher
	failing bool
}

// renew replaces a watcher that has died, or whose directory has gone.
func (n *notifier) renew() {
	if n.watcher != nil && len(n.watcher.WatchList()) > 0 {
		return
	}
	n.close()
	err := n.open()
	if err != nil && !n.failing {
		n.log.Warn("Cannot watch the config file; polling it meanwhile", "path", n.path, "error", err)
	} else if err == nil && n.failing {
		n.log.Info("Watching the config file again", "path", n.path)
	}
	n.failing = err != nil
}

func (n *notifier) open() error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("starting a watcher: %w", err)
	}
	if err := watcher.Add(filepath.Dir(n.path)); err != nil {
		_ = watcher.Close()
		return fmt.Errorf("watching its directory: %w", err)
	}
	n.watcher = watcher
	return nil
}

func (n *notifier) close() {
	if n.watcher != nil {
		_ = n.watcher.Close()
		n.watcher = nil
	}
}

// wait returns at the next notification, or after maxWait.
func (n *notifier) wait(ctx context.Context, maxWait time.Duration) {
	var events <-chan fsnotify.Event
	var failures <-chan error
	if n.watcher != nil {
		events, failures = n.watcher.Events, n.watcher.Errors
	}
	select {
	case <-ctx.Done():
	case <-time.After(maxWait):
	case _, alive := <-events:
		if !alive {
			n.close()
		}
	case err := <-failures:
		n.log.Warn("The config file's watcher failed; replacing it", "path", n.path, "error", err)
		n.close()
	}
}
