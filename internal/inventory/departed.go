//go:build linux

package inventory

import (
	"slices"
	"strings"
)

// A pod that is denied access often fails, and kubelet unmounts its volumes before the agent has
// told it why. So a pod's last mount of each scope is kept until the pod is deleted or has succeeded.

// keepDeparted keeps the mount of an entry that leaves its scope because its pod has ended, or kubelet has unmounted it.
func (i *Inventory) keepDeparted(e *entry) {
	if !e.isResolved() || e.Request.Pod.Helper {
		return
	}
	if i.departed[e.PodUID] == nil {
		i.departed[e.PodUID] = map[Key]PodMount{}
	}
	i.departed[e.PodUID][e.Key] = e.PodMount
	i.updateDeparted(e.PodUID)
}

// updateDeparted gives a pod's kept mounts its latest state, or forgets them once it is deleted or has ended without failing.
// They stay while it seems to run, since the API may show a pod's end only after its unmount.
func (i *Inventory) updateDeparted(podUID string) {
	pod := i.withRequests(i.Cache.Pod(podUID))
	for key, mount := range i.departed[podUID] {
		mount.Request.Pod = pod
		i.departed[podUID][key] = mount
		i.config.Changed(key)
	}
	if pod == nil || (pod.Ended && !pod.Failed) {
		delete(i.departed, podUID)
	}
}

// Departed returns the last mounts of a scope by the pods that have failed, or may yet turn out to have.
func (i *Inventory) Departed(key Key) (mounts []PodMount) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, byKey := range i.departed {
		if mount, departed := byKey[key]; departed {
			mounts = append(mounts, mount)
		}
	}
	slices.SortFunc(mounts, func(a, b PodMount) int { return strings.Compare(a.PodUID, b.PodUID) })
	return mounts
}
