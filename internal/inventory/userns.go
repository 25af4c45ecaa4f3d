//go:build linux

package inventory

import (
	"cmp"
	"path/filepath"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// MappedIDs goes by the last pod's until kubelet has written this one's, since its setting idsPerPod is for the whole node.
func (d *PodsDir) MappedIDs(podUID string) uint32 {
	count, err := kubeletdir.ReadMappedIDs(filepath.Join(d.Path, podUID))
	if err != nil {
		return d.lastMappedIDs.Load()
	}
	d.lastMappedIDs.Store(count)
	return count
}

// withMappedIDs returns a pod with the size of its user namespace, which the API does not show.
func (i *Inventory) withMappedIDs(pod *cluster.Pod) *cluster.Pod {
	if pod == nil || pod.MappedIDs == 0 {
		return pod
	}
	mapped := *pod
	mapped.MappedIDs = cmp.Or(i.config.Kubelet.MappedIDs(string(pod.UID)), pod.MappedIDs)
	return &mapped
}
