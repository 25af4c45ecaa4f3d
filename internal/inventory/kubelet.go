//go:build linux

package inventory

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
)

// Kubelet is what a node's kubelet has set up: a [PodsDir], or the simulator's model.
type Kubelet interface {
	// Mounts returns all volumes and subPaths that are mounted. It is never called concurrently.
	Mounts() (map[kubeletdir.Place]kubeletdir.Mount, error)
	VolumeData(kubeletdir.Mount) (kubeletdir.VolumeData, error)
	// Watch calls MountsChanged at once, and then the hooks at each change, until ctx ends. It may miss a change.
	Watch(context.Context, Hooks)
	// HasContainers reports whether kubelet has begun to create a pod's containers.
	// If it has not, Hooks.ContainersBegan will tell.
	HasContainers(podUID string) bool
	// MappedIDs returns how many IDs a pod's user namespace maps, or 0 if that is not known yet.
	MappedIDs(podUID string) uint32
	// Check says why the mounts of these pods would go unseen, if they would.
	Check([]*cluster.Pod) error
}

// Hooks are told of what kubelet does. None may block.
type Hooks struct {
	MountsChanged   func()
	ContainersBegan func(podUID string)
}

// PodsDir is kubelet's pods directory.
type PodsDir struct {
	Path, Node string
	Log        *slog.Logger

	table           mounts.Reader
	unreadableLines int
	propagates      atomic.Bool
	lastMappedIDs   atomic.Uint32
	containers      atomic.Pointer[kubeletdir.ContainerWatcher]
}

// Mounts returns the volumes and subPaths in the mount table.
func (d *PodsDir) Mounts() (map[kubeletdir.Place]kubeletdir.Mount, error) {
	resolved, err := kubeletdir.Resolve(d.Path)
	if err != nil {
		return nil, fmt.Errorf("--pods-dir %s: %w", d.Path, err)
	}
	table, err := d.table.Read()
	if err != nil {
		return nil, err
	}
	if table.Unreadable > d.unreadableLines {
		d.Log.Warn("The mount table has lines that cannot be read; those mounts are left alone", "lines", table.Unreadable)
	}
	d.unreadableLines = table.Unreadable
	holder, _ := table.Holding(resolved)
	d.propagates.Store(holder.Receives)
	return kubeletdir.Scan(resolved, table), nil
}

// VolumeData reads kubelet's record of a CSI mount.
func (*PodsDir) VolumeData(mount kubeletdir.Mount) (kubeletdir.VolumeData, error) {
	return kubeletdir.ReadVolumeData(mount.DataDir())
}

// Watch follows the mount table, and the creation of containers.
func (d *PodsDir) Watch(ctx context.Context, hooks Hooks) {
	if containers, err := kubeletdir.NewContainerWatcher(hooks.ContainersBegan); err != nil {
		d.Log.Warn("A driver's late chmod may be corrected only after its pod has started", "error", err)
	} else {
		defer func() { _ = containers.Close() }()
		d.containers.Store(containers)
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := mounts.Watch(ctx, hooks.MountsChanged); err != nil {
			d.Log.Error("The mount table cannot be watched, and is polled meanwhile", "error", err)
			hooks.MountsChanged()
		}
	}, time.Second)
}

// HasContainers also returns true if the pod's directory cannot be watched. Until the containers begin, a
// chmod of the top is taken for the driver's and corrected; better to miss that than to undo the pod's own.
func (d *PodsDir) HasContainers(podUID string) bool {
	containers := d.containers.Load()
	if containers == nil {
		return true
	}
	began, err := containers.Await(filepath.Join(d.Path, podUID))
	return began || err != nil
}

// Check finds a directory that is not kubelet's, or is mounted without propagation.
func (d *PodsDir) Check(pods []*cluster.Pod) error {
	switch {
	case !d.holdsAny(pods):
		return fmt.Errorf("--pods-dir %s holds none of the running pods of node %s: "+
			"it must be the pods directory under kubelet's --root-dir", d.Path, d.Node)
	case !d.propagates.Load():
		return fmt.Errorf("new mounts do not propagate to --pods-dir %s: mount it with mountPropagation: HostToContainer", d.Path)
	default:
		return nil
	}
}

// holdsAny reports whether any running pod has its directory here, or none is running.
func (d *PodsDir) holdsAny(pods []*cluster.Pod) bool {
	anyRunning := false
	for _, pod := range pods {
		if pod.Admitted && !pod.Ended {
			if _, err := os.Lstat(filepath.Join(d.Path, string(pod.UID))); err == nil {
				return true
			}
			anyRunning = true
		}
	}
	return !anyRunning
}
