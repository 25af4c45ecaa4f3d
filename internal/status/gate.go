//go:build linux

package status

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// Gate says whether a container may start.
type Gate struct {
	Inventory *inventory.Inventory
	Board     *Board
	Metrics   *Metrics
	// Probe asks for a fresh probe of a scope, and must not block.
	Probe func(inventory.Key)

	mu         sync.Mutex
	turnedBack sets.Set[kubeletdir.Place]
}

// obstacle is a reason for a container not to start yet. The zero value is none.
type obstacle struct {
	place   kubeletdir.Place
	message string
	until   time.Time // When it stops counting.
	brief   bool      // It may well be gone within the gate's moment.
	// check is for a top that was right, and is being checked once more. That turns no container back.
	check bool
	// outdated is the key of a scope that another node may have finished meanwhile.
	outdated inventory.Key
}

func (o obstacle) holds() bool { return time.Now().Before(o.until) }

func (o obstacle) answer() error {
	if o.check || !o.holds() {
		return nil
	}
	return errors.New(o.message)
}

// Admit answers for a container with these writable mounts. It waits, until ctx
// ends, for what may be over soon, and returns an error that tells the progress
// if the container must not start yet. In doubt it admits. While it waits, it
// calls soFar with each answer that it would give.
func (g *Gate) Admit(ctx context.Context, places []kubeletdir.Place, soFar func(error)) error {
	// A subPath of a ConfigMap or an emptyDir has no volume here.
	places = slices.DeleteFunc(places, func(p kubeletdir.Place) bool {
		_, known := g.wholeOf(p)
		return p.Kind == kubeletdir.SubPath && !known
	})
	if len(places) == 0 {
		return nil
	}
	if slices.ContainsFunc(places, func(p kubeletdir.Place) bool { _, known := g.Inventory.At(p); return !known }) {
		_ = g.Inventory.Scan() // Kubelet binds a subPath just before this call. An error shows in the readiness.
	}

	g.Inventory.ContainersBegan(places[0].PodUID)
	asked := time.Now()
	o := g.firstObstacle(places, asked)
	if o.outdated != (inventory.Key{}) {
		g.Probe(o.outdated)
	}
	if soFar(o.answer()); o.holds() && o.brief {
		_ = wait.PollUntilContextCancel(ctx, time.Millisecond, false, func(context.Context) (bool, error) {
			o = g.firstObstacle(places, asked)
			soFar(o.answer())
			return !o.holds() || !o.brief, nil
		})
	}
	answer := o.answer()
	switch {
	case answer != nil:
		g.Metrics.gateHeld.Inc()
		g.waitingPods(o.place)
	case o == obstacle{}, o.check:
		g.Metrics.gatePassed.Inc()
	default:
		g.Metrics.gateExpired.Inc()
	}
	return answer
}

// waitingPods counts the pods that were turned back and are still held, these places' too.
func (g *Gate) waitingPods(turnedBack ...kubeletdir.Place) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.turnedBack = g.turnedBack.Union(sets.New(turnedBack...))
	maps.DeleteFunc(g.turnedBack, func(place kubeletdir.Place, _ sets.Empty) bool { return !g.obstacle(place, time.Time{}).holds() })
	pods := sets.New[string]()
	for place := range g.turnedBack {
		pods.Insert(place.PodUID)
	}
	return pods.Len()
}

// firstObstacle returns the first that would turn the container back, or else any, or none.
func (g *Gate) firstObstacle(places []kubeletdir.Place, asked time.Time) obstacle {
	var check, expired obstacle
	for _, place := range places {
		switch o := g.obstacle(place, asked); {
		case !o.holds():
			expired = cmp.Or(expired, o)
		case o.check:
			check = o
		default:
			return o
		}
	}
	return cmp.Or(check, expired)
}

func (g *Gate) wholeOf(place kubeletdir.Place) (inventory.PodMount, bool) {
	if whole, ok := g.Inventory.At(kubeletdir.Place{Kind: kubeletdir.CSI, PodUID: place.PodUID, Volume: place.Volume}); ok {
		return whole, true
	}
	return g.Inventory.At(kubeletdir.Place{Kind: kubeletdir.NFS, PodUID: place.PodUID, Volume: place.Volume})
}

func (g *Gate) obstacle(place kubeletdir.Place, asked time.Time) obstacle {
	whole, ok := g.wholeOf(place)
	if !ok {
		return obstacle{}
	}
	mount, _ := g.Inventory.At(place)
	if !mount.InScope() {
		mount = whole // A subPath of a volume that the pod also mounts whole.
	}
	maxHold := g.Inventory.Settings().GateMaxHold
	limit := whole.Since.Add(maxHold) // The volume is mounted before the sandbox is made.
	pending := func(message string) obstacle {
		until := slices.MinFunc([]time.Time{limit, mount.Since.Add(executor.StalledAfter)}, time.Time.Compare)
		return obstacle{place: place, message: message, until: until, brief: true}
	}
	if !mount.InScope() {
		// A static pod's UID has no dashes, and is never in the API.
		if mount.Request.Pod != nil || g.Inventory.Cache.Stale() != nil || !strings.Contains(place.PodUID, "-") {
			return obstacle{}
		}
		return pending("the agent has not seen the pod yet")
	}
	if sandbox := mount.Request.Pod.SandboxReady; !sandbox.IsZero() && sandbox.Before(whole.Since) {
		limit = sandbox.Add(maxHold) // The agent has restarted since.
	}

	status, notReady := g.Board.Get(mount.Key), mount.Request.Subject()+" is not ready: "
	at := slices.IndexFunc(status.Mounts, func(m scope.MountStatus) bool { return m.PodUID == place.PodUID })
	if at < 0 {
		return pending(notReady + "it has just been mounted")
	}
	switch m := status.Mounts[at]; {
	case m.State == policy.Pending:
		return pending(notReady + m.Cause)
	case m.Starting && m.State == policy.UpToDate:
		return obstacle{place: place, until: limit, brief: true, check: true}
	case !m.AwaitsFirstPass, m.NotBefore.After(limit):
		return obstacle{}
	case m.Elsewhere && status.Observed.Before(asked):
		return obstacle{place: place, message: notReady + m.Cause, until: limit, brief: true, outdated: mount.Key}
	default:
		return obstacle{place: place, message: notReady + m.Cause, until: limit, brief: m.Brief || time.Since(m.Since) < 2*time.Second}
	}
}
