//go:build linux

package inventory

import (
	"cmp"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// This file keeps what the gate has heard from the runtime, for as long as a pod has mounts.

// containerRequest is the runtime's first request to create a container.
type containerRequest struct {
	at time.Time
	// user is nil if the runtime does not tell.
	user *cluster.ContainerUser
}

// SetGated says whether the gate is connected to the runtime.
func (i *Inventory) SetGated(gated bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.gated = gated
	i.joinAll()
}

// Gated reports whether the gate is connected to the runtime.
func (i *Inventory) Gated() bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.gated
}

// ContainerRequested notes that the runtime is about to create a container. Its retries and restarts change nothing.
func (i *Inventory) ContainerRequested(podUID, container string, user *cluster.ContainerUser) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if _, known := i.requests[podUID][container]; known || len(i.byPod[podUID]) == 0 {
		return
	}
	if i.requests[podUID] == nil {
		i.requests[podUID] = map[string]containerRequest{}
	}
	now := time.Now()
	i.requests[podUID][container] = containerRequest{now, user}
	for e := range i.byPod[podUID] {
		e.ContainersSince = cmp.Or(e.ContainersSince, now)
		i.join(e)
	}
}

// withRequests returns a pod with the users that the runtime has named. The pod's status has them only once the containers run.
func (i *Inventory) withRequests(pod *cluster.Pod) *cluster.Pod {
	if pod == nil || len(i.requests[string(pod.UID)]) == 0 {
		return pod
	}
	asked := *pod
	asked.Mounts = slices.Clone(pod.Mounts)
	for n, mount := range asked.Mounts {
		if request, known := i.requests[string(pod.UID)][mount.Container]; known {
			asked.Mounts[n].Asked = true
			asked.Mounts[n].Reported = cmp.Or(mount.Reported, request.user)
		}
	}
	return &asked
}

// setRequestTimes fills in an entry's Requested and RequestedAfterInit. A pod's Mounts are in the order in which its containers start.
func (i *Inventory) setRequestTimes(e *entry) {
	e.Requested, e.RequestedAfterInit = time.Time{}, time.Time{}
	initWriter := "" // The last init container that writes to the claim, until a later container has been requested.
	for _, mount := range e.Request.Pod.Mounts {
		if mount.Claim != e.Request.Claim.Name {
			continue
		}
		request, known := i.requests[e.PodUID][mount.Container]
		if request.at.After(e.Requested) {
			e.Requested = request.at
		}
		followsInitWriter := initWriter != "" && initWriter != mount.Container
		if known && followsInitWriter {
			e.RequestedAfterInit = request.at
			initWriter = ""
		}
		if mount.Init && !mount.ReadOnly {
			initWriter = mount.Container
		}
	}
}
