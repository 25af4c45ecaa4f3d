//go:build linux

package kubeletdir

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"
)

// containersDir is made in a pod's directory just before its first container.
const containersDir = "containers"

// HasContainers reports whether kubelet has begun to create the containers of the pod with this directory.
func HasContainers(podDir string) bool {
	_, err := os.Lstat(filepath.Join(podDir, containersDir))
	return err == nil
}

// ContainerWatcher tells when HasContainers turns true. It is safe for concurrent use.
type ContainerWatcher struct{ inotify *fsnotify.Watcher }

// NewContainerWatcher returns a ContainerWatcher that calls began with a pod's UID. It may lose a call.
func NewContainerWatcher(began func(podUID string)) (*ContainerWatcher, error) {
	inotify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("starting inotify (see fs.inotify.max_user_instances): %w", err)
	}
	w := &ContainerWatcher{inotify}
	go w.run(began)
	return w, nil
}

// run handles inotify's events until Close.
func (w *ContainerWatcher) run(began func(podUID string)) {
	for {
		select {
		case event, open := <-w.inotify.Events:
			if !open {
				return
			}
			if filepath.Base(event.Name) == containersDir {
				podDir := filepath.Dir(event.Name)
				began(filepath.Base(podDir))
				_ = w.inotify.Remove(podDir) // It fails only for a watch that is gone already.
			}
		case _, open := <-w.inotify.Errors: // fsnotify blocks until an error, such as an overflow, is received.
			if !open {
				return
			}
		}
	}
}

// Await watches a pod's directory until its containers begin, or it is removed.
// It returns true, and watches nothing, if they have begun already.
func (w *ContainerWatcher) Await(podDir string) (began bool, err error) {
	if HasContainers(podDir) {
		return true, nil
	}
	if err := w.inotify.Add(podDir); err != nil {
		return false, fmt.Errorf("watching %s: %w", podDir, err)
	}
	if HasContainers(podDir) { // They began before the watch was added.
		_ = w.inotify.Remove(podDir)
		return true, nil
	}
	return false, nil
}

// Close ends all watches.
func (w *ContainerWatcher) Close() error { return w.inotify.Close() }
