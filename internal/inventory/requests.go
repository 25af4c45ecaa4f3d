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

// Gated reports whether it is.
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
	for at, mount := range asked.Mounts {
		if request, known := i.requests[string(pod.UID)][mount.Container]; known {
			asked.Mounts[at].Asked, asked.Mounts[at].Reported = true, cmp.Or(mount.Reported, request.user)
		}
	}
	return &asked
}

// noteRequests fills in when the containers that mount an entry's claim were asked for.
func (i *Inventory) noteRequests(e *entry) {
	e.Requested, e.RequestedAfterInit = time.Time{}, time.Time{}
	unreadInit := "" // An init container that writes, and that no container has been asked for after.
	for _, mount := range e.Request.Pod.Mounts {
		if mount.Claim != e.Request.Claim.Name {
			continue
		}
		request, known := i.requests[e.PodUID][mount.Container]
		if request.at.After(e.Requested) {
			e.Requested = request.at
		}
		if known && unreadInit != "" && unreadInit != mount.Container {
			e.RequestedAfterInit, unreadInit = request.at, ""
		}
		if mount.Init && !mount.ReadOnly {
			unreadInit = mount.Container
		}
	}
}
