//go:build linux

package status

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// Gate says whether a container may start, and has kubelet try again as soon as one that was turned back may.
type Gate struct {
	Inventory *inventory.Inventory
	Board     *Board
	Metrics   *Metrics
	Announcer *Announcer
	// Probe asks for a fresh probe of a scope, and Release for kubelet's retry of a pod. Neither may block.
	Probe   func(inventory.Key)
	Release func(*cluster.Pod)

	mu sync.Mutex
	// turnedBack has a timer for each place that is holding a container back, set to when the hold expires.
	turnedBack map[kubeletdir.Place]*time.Timer
}

// Container is one that the runtime is about to create.
type Container struct {
	Name string
	// User is nil if the runtime does not tell.
	User *cluster.ContainerUser
	// Places are its writable mounts, of which there is at least one.
	Places []kubeletdir.Place
}

// Admit waits, until ctx ends, for what may be over soon, and returns an error that tells the
// progress if the container must not start yet. In doubt it admits. While it waits, it
// calls soFar with each answer that it would give.
func (g *Gate) Admit(ctx context.Context, container Container, soFar func(error)) error {
	// A subPath of a ConfigMap or an emptyDir has no volume here.
	places := slices.DeleteFunc(container.Places, func(p kubeletdir.Place) bool {
		_, known := g.wholeOf(p)
		return p.Kind == kubeletdir.SubPath && !known
	})
	if len(places) == 0 {
		return nil
	}
	if slices.ContainsFunc(places, func(p kubeletdir.Place) bool { _, known := g.Inventory.At(p); return !known }) {
		_ = g.Inventory.Scan() // Kubelet binds a subPath just before this call. An error shows in the readiness.
	}

	g.Inventory.ContainerRequested(places[0].PodUID, container.Name, container.User)
	asked := time.Now()
	o := g.firstObstacle(places, asked)
	if o.outdated != (inventory.Key{}) {
		g.Probe(o.outdated)
	}
	if soFar(o.answer()); o.isWorthWaitingFor() {
		_ = wait.PollUntilContextCancel(ctx, time.Millisecond, false, func(context.Context) (bool, error) {
			o = g.firstObstacle(places, asked)
			soFar(o.answer())
			return !o.isWorthWaitingFor(), nil
		})
	}
	answer := o.answer()
	switch {
	case answer != nil:
		g.Metrics.gateHeld.Inc()
		g.turnBack(o)
	case o.hasExpired():
		g.Metrics.gateExpired.Inc()
	default:
		g.Metrics.gatePassed.Inc()
	}
	return answer
}

func (o obstacle) answer() error {
	if !o.turnsBack() {
		return nil
	}
	return errors.New(o.message)
}

func (g *Gate) warnExpired(o obstacle) {
	if mount, known := g.scopeAt(o.place); known && mount.InScope() && mount.Unresolved == nil && !mount.Request.Pod.Helper {
		g.Announcer.HoldExpired(mount, o.message)
	}
}

func (g *Gate) turnBack(o obstacle) {
	g.mu.Lock()
	if g.turnedBack == nil {
		g.turnedBack = map[kubeletdir.Place]*time.Timer{}
	}
	if g.turnedBack[o.place] == nil {
		g.turnedBack[o.place] = time.AfterFunc(time.Until(o.until), g.ReleaseReady)
	}
	g.mu.Unlock()
	g.ReleaseReady() // The scope may have become ready since it was asked.
}

// ReleaseReady is for after each change of the Board. Without it, kubelet tries again only every 11 to 15 s.
func (g *Gate) ReleaseReady() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for place, expiry := range g.turnedBack {
		o := g.obstacle(place, time.Time{})
		if o.turnsBack() {
			expiry.Reset(time.Until(o.until))
			continue
		}
		if o.hasExpired() {
			g.warnExpired(o)
		}
		expiry.Stop()
		delete(g.turnedBack, place)
		if whole, mounted := g.wholeOf(place); mounted && whole.Request.Pod != nil && !whole.Request.Pod.Ended {
			g.Release(whole.Request.Pod)
		}
	}
}

// waitingPods counts the pods that were turned back and are still held.
func (g *Gate) waitingPods() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	pods := sets.New[string]()
	for place := range g.turnedBack {
		pods.Insert(place.PodUID)
	}
	return pods.Len()
}
