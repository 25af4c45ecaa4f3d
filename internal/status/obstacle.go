//go:build linux

package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// youngPass is the age up to which a pass may well end within the gate's wait.
const youngPass = 2 * time.Second

// obstacle is a reason for a container not to start yet. The zero value is none.
type obstacle struct {
	place kubeletdir.Place
	// message is empty for the check of a large scope that has found nothing in its first entries. That is waited for, and turns no container back.
	message string
	// until is when it stops counting.
	until time.Time
	// brief says that it may well be gone within the gate's wait.
	brief bool
	// outdated is the key of a scope that another node may have finished meanwhile.
	outdated inventory.Key
}

func (o obstacle) counts() bool { return time.Now().Before(o.until) }

func (o obstacle) turnsBack() bool { return o.message != "" && o.counts() }

func (o obstacle) hasExpired() bool { return o.message != "" && !o.counts() }

func (o obstacle) isWorthWaitingFor() bool { return o.brief && o.counts() }

// firstObstacle returns the first that would turn the container back, or else any, or none.
func (g *Gate) firstObstacle(places []kubeletdir.Place, asked time.Time) obstacle {
	var check, expired obstacle
	for _, place := range places {
		switch o := g.obstacle(place, asked); {
		case o.turnsBack():
			return o
		case o.hasExpired():
			expired = cmp.Or(expired, o)
		case o.counts():
			check = o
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

// scopeAt returns the mount that decides for a place. For a subPath of a volume that the pod also mounts whole, that is the whole.
func (g *Gate) scopeAt(place kubeletdir.Place) (inventory.PodMount, bool) {
	if mount, _ := g.Inventory.At(place); mount.InScope() {
		return mount, true
	}
	return g.wholeOf(place)
}

func notReady(request policy.Request) string { return request.Subject() + " is not ready: " }

// heldSince returns when a pod's hold began: at the runtime's request, however long the image or an init container has taken.
func heldSince(mount, whole inventory.PodMount) time.Time {
	sandbox := mount.Request.Pod.SandboxReady
	if agentHasRestarted := !whole.PodStart && !sandbox.IsZero(); agentHasRestarted {
		return sandbox
	}
	return cmp.Or(mount.Requested, whole.Since)
}

func (g *Gate) obstacle(place kubeletdir.Place, asked time.Time) obstacle {
	whole, ok := g.wholeOf(place)
	if !ok {
		return obstacle{}
	}
	mount, _ := g.scopeAt(place)
	maxHold := g.Inventory.Settings().GateMaxHold
	undecided := func(message string) obstacle {
		return obstacle{place: place, message: message, until: cmp.Or(mount.Requested, mount.Since).Add(min(maxHold, executor.StalledAfter)), brief: true}
	}
	if !mount.InScope() {
		isStaticPod := !strings.Contains(place.PodUID, "-") // It is never in the API.
		if mount.Request.Pod != nil || g.Inventory.Cache.Stale() != nil || isStaticPod {
			return obstacle{}
		}
		return undecided("the agent has not seen the pod yet")
	}

	status, notReady := g.Board.Get(mount.Key), notReady(mount.Request)
	at := slices.IndexFunc(status.Mounts, func(m scope.MountStatus) bool { return m.PodUID == place.PodUID })
	if at < 0 {
		return undecided(notReady + "it has just been mounted")
	}
	m, since := status.Mounts[at], heldSince(mount, whole)
	check := obstacle{place: place, until: since.Add(maxHold), brief: true}
	pass := obstacle{place: place, message: notReady + m.Cause, until: check.until, brief: m.Brief || time.Since(since) < youngPass}
	knowsRequest := m.Requested.Equal(mount.Requested)
	switch {
	case m.AwaitsUser && knowsRequest: // This container is root's.
		return obstacle{}
	case m.AwaitsUser:
		return pass
	case m.State == policy.Pending:
		return undecided(notReady + m.Cause)
	case m.AwaitsCure:
		return pass
	case m.AwaitsFirstPass && m.NotBefore.After(pass.until):
		return obstacle{}
	case m.AwaitsFirstPass && m.Elsewhere && status.Observed.Before(asked):
		pass.brief, pass.outdated = true, mount.Key
		return pass
	case m.AwaitsFirstPass:
		return pass
	case m.MustAwaitCheck && !m.HasRecord:
		return undecided(notReady + "its VolumeOwnership has not been read yet")
	case m.MustAwaitCheck:
		pass.message = notReady + "its files are being checked"
		return pass
	case !knowsRequest && m.State == policy.UpToDate: // An init container may have written since the last check.
		return undecided(notReady + "the agent has not seen this container yet")
	case m.AwaitsCheck, !knowsRequest, m.Starting && m.State == policy.UpToDate:
		return check
	default:
		return obstacle{}
	}
}
