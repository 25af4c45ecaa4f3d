//go:build linux

package inventory

import (
	"cmp"
	"path/filepath"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// MappedIDs reads a pod's file userns. Until kubelet has written it, the count of the last
// pod that had one is returned, since kubelet's setting idsPerPod is for the whole node.
func (d *PodsDir) MappedIDs(podUID string) uint32 {
	count, err := kubeletdir.ReadMappedIDs(filepath.Join(d.Path, podUID))
	if err != nil {
		return d.lastMappedIDs.Load()
	}
	d.lastMappedIDs.Store(count)
	return count
}

// withMappedIDs returns a pod with the size of its user namespace, which the API does not show.
// The size is not kept from one call to the next, since it may have been another pod's.
func (i *Inventory) withMappedIDs(pod *cluster.Pod) *cluster.Pod {
	if pod == nil || pod.MappedIDs == 0 {
		return pod
	}
	recorded := i.config.Kubelet.MappedIDs(string(pod.UID))
	mapped := *pod
	mapped.MappedIDs = cmp.Or(recorded, pod.MappedIDs)
	mapped.MappedIDsAssumed = recorded == 0
	return &mapped
}
