//go:build linux

package status

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// Gate says whether a container may start, and has kubelet try again as soon as one that was rejected may.
type Gate struct {
	Inventory *inventory.Inventory
	Board     *Board
	Metrics   *Metrics
	Announcer *Announcer
	// Probe asks for a fresh probe of a scope, and Release for kubelet's retry of a pod. Neither may block.
	Probe   func(inventory.Key)
	Release func(*cluster.Pod)

	mu sync.Mutex
	// rejected has each place for which a container was rejected, with a timer for the expiry of its hold.
	rejected map[kubeletdir.Place]*time.Timer
}

// Container is one that the runtime is about to create.
type Container struct {
	Name string
	// User is nil if the runtime does not tell.
	User *cluster.ContainerUser
	// Places are its writable mounts, of which there is at least one.
	Places []kubeletdir.Place
}

// Admit returns an error, which tells the progress, if the container must not start yet. In doubt it admits.
// If the volume may be ready in a moment, it waits for that until ctx ends. Meanwhile it calls
// soFar with each answer that it would give, for a caller that cannot wait for it to return.
func (g *Gate) Admit(ctx context.Context, container Container, soFar func(error)) error {
	// A subPath of a ConfigMap or an emptyDir has no volume here.
	places := slices.DeleteFunc(container.Places, func(p kubeletdir.Place) bool {
		_, known := g.volumeOf(p)
		return p.Kind == kubeletdir.SubPath && !known
	})
	if len(places) == 0 {
		return nil
	}
	if slices.ContainsFunc(places, g.isUnknown) {
		_ = g.Inventory.Scan() // Kubelet binds a subPath just before this call. An error shows in the readiness.
	}

	g.Inventory.ContainerRequested(places[0].PodUID, container.Name, container.User)
	asked := time.Now()
	h := g.strongestHold(places, asked)
	if h.probe != (inventory.Key{}) {
		g.Probe(h.probe)
	}
	soFar(h.err())
	if h.shouldWait() {
		// If ctx ends first, the last hold is the answer.
		_ = wait.PollUntilContextCancel(ctx, time.Millisecond, false, func(context.Context) (bool, error) {
			h = g.strongestHold(places, asked)
			soFar(h.err())
			return !h.shouldWait(), nil
		})
	}
	err := h.err()
	switch {
	case err != nil:
		g.Metrics.gateHeld.Inc()
		g.noteRejection(h)
	case h.hasExpired():
		g.Metrics.gateExpired.Inc()
	default:
		g.Metrics.gatePassed.Inc()
	}
	return err
}

func (g *Gate) isUnknown(place kubeletdir.Place) bool {
	_, known := g.Inventory.At(place)
	return !known
}

func (g *Gate) noteRejection(h hold) {
	g.mu.Lock()
	if g.rejected == nil {
		g.rejected = map[kubeletdir.Place]*time.Timer{}
	}
	if g.rejected[h.place] == nil {
		g.rejected[h.place] = time.AfterFunc(time.Until(h.expires), g.ReleaseReady)
	}
	g.mu.Unlock()
	g.ReleaseReady() // The scope may have become ready since the hold was worked out.
}

// ReleaseReady has kubelet retry each rejected container whose hold has ended or expired.
// Call it after each change of the Board. Without it, kubelet tries again only every 11 to 15 s.
func (g *Gate) ReleaseReady() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for place, expiry := range g.rejected {
		h := g.holdAt(place, time.Time{})
		if h.rejects() {
			expiry.Reset(time.Until(h.expires))
			continue
		}
		if h.hasExpired() {
			g.warnExpired(h)
		}
		expiry.Stop()
		delete(g.rejected, place)
		volume, mounted := g.volumeOf(place)
		if pod := volume.Request.Pod; mounted && pod != nil && !pod.Ended {
			g.Release(pod)
		}
	}
}

func (g *Gate) warnExpired(h hold) {
	mount, known := g.scopeAt(h.place)
	if !known || !mount.InScope() {
		return
	}
	if mount.Unresolved == nil && !mount.Request.Pod.Helper {
		g.Announcer.holdExpired(mount, h.cause)
	}
}

// waitingPods counts the pods that were rejected and are still held.
func (g *Gate) waitingPods() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	pods := sets.New[string]()
	for place := range g.rejected {
		pods.Insert(place.PodUID)
	}
	return pods.Len()
}
