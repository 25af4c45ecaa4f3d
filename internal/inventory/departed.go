//go:build linux

package inventory

import (
	"maps"
	"slices"
	"strings"
)

// This file keeps the mounts of pods that have ended, since a pod that was denied fails, and is still to be told why.

// depart is for an entry that leaves its scope because its pod has ended, or kubelet has unmounted it.
func (i *Inventory) depart(e *entry) {
	if !e.InScope() || e.Unresolved != nil || e.Request.Pod.Helper {
		return
	}
	if i.departed[e.PodUID] == nil {
		i.departed[e.PodUID] = map[Key]PodMount{}
	}
	i.departed[e.PodUID][e.Key] = e.PodMount
	i.followDeparted(e.PodUID)
}

// followDeparted forgets a pod that is deleted or has succeeded. The API may tell of a pod's end only after its unmount.
func (i *Inventory) followDeparted(podUID string) {
	pod := i.withRequests(i.Cache.Pod(podUID))
	for key, mount := range i.departed[podUID] {
		mount.Request.Pod = pod
		i.departed[podUID][key] = mount
		i.config.Changed(key)
	}
	if pod == nil || pod.Ended && !pod.Failed {
		delete(i.departed, podUID)
	}
}

// Departed returns the last mounts of a scope by the pods that have failed, or may yet turn out to have.
func (i *Inventory) Departed(key Key) (mounts []PodMount) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for byKey := range maps.Values(i.departed) {
		if mount, departed := byKey[key]; departed {
			mounts = append(mounts, mount)
		}
	}
	slices.SortFunc(mounts, func(a, b PodMount) int { return strings.Compare(a.PodUID, b.PodUID) })
	return mounts
}
