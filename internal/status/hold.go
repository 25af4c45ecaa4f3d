//go:build linux

package status

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// youngPass is the age up to which a pass may well end while Admit waits.
const youngPass = 2 * time.Second

// hold is a reason for a container not to start yet. The zero value is none.
type hold struct {
	place   kubeletdir.Place
	expires time.Time
	// wait says that the hold may well end within milliseconds, so that Admit waits for it.
	wait bool
	// reject says that the container is rejected if the hold has not ended by then. It is
	// false for the check of a large scope that has found nothing in its first entries.
	reject bool
	// subject names the claim, unless the pod is unknown, and cause says what it is waiting for.
	subject, cause string
	// probe, unless zero, is a scope whose top should be read again, since another node may have finished it.
	probe inventory.Key
}

func (h hold) isActive() bool { return time.Now().Before(h.expires) }

func (h hold) shouldWait() bool { return h.wait && h.isActive() }

func (h hold) rejects() bool { return h.reject && h.isActive() }

// hasExpired reports whether the container would be rejected, but for the time limit.
func (h hold) hasExpired() bool { return h.reject && !h.isActive() }

// err returns the error that rejects the container, or nil.
func (h hold) err() error {
	switch {
	case !h.rejects():
		return nil
	case h.subject == "":
		return errors.New(h.cause)
	default:
		return errors.New(h.subject + " is not ready: " + h.cause)
	}
}

// strongestHold returns a hold that rejects the container, or else one that is only waited for, or else one that has expired.
func (g *Gate) strongestHold(places []kubeletdir.Place, asked time.Time) hold {
	var active, expired hold
	for _, place := range places {
		switch h := g.holdAt(place, asked); {
		case h.rejects():
			return h
		case h.hasExpired():
			expired = cmp.Or(expired, h)
		case h.isActive():
			active = h
		}
	}
	return cmp.Or(active, expired)
}

// volumeOf returns the pod's mount of the whole volume that a place is in.
func (g *Gate) volumeOf(place kubeletdir.Place) (inventory.PodMount, bool) {
	if volume, ok := g.Inventory.At(kubeletdir.Place{Kind: kubeletdir.CSI, PodUID: place.PodUID, Volume: place.Volume}); ok {
		return volume, true
	}
	return g.Inventory.At(kubeletdir.Place{Kind: kubeletdir.NFS, PodUID: place.PodUID, Volume: place.Volume})
}

// scopeAt returns the mount that decides for a place. For a subPath of a volume that the pod also mounts whole, that is the volume's.
func (g *Gate) scopeAt(place kubeletdir.Place) (inventory.PodMount, bool) {
	if mount, _ := g.Inventory.At(place); mount.InScope() {
		return mount, true
	}
	return g.volumeOf(place)
}

// heldSince returns when a pod's hold began: at the runtime's request, however long the image or an init container has taken.
func heldSince(mount, volume inventory.PodMount) time.Time {
	sandbox := mount.Request.Pod.SandboxReady
	if agentHasRestarted := !volume.PodStart && !sandbox.IsZero(); agentHasRestarted {
		return sandbox
	}
	return cmp.Or(mount.Requested, volume.Since)
}

// holdAt returns the hold, if any, on one mount of a container that the runtime asked about at that time.
func (g *Gate) holdAt(place kubeletdir.Place, asked time.Time) hold {
	volume, ok := g.volumeOf(place)
	if !ok {
		return hold{}
	}
	mount, _ := g.scopeAt(place)
	maxHold := g.Inventory.Settings().GateMaxHold
	// undecided is for when the agent cannot tell yet whether there is anything to do. That has a shorter limit.
	undecided := func(cause string) hold {
		since := cmp.Or(mount.Requested, mount.Since)
		h := hold{place: place, expires: since.Add(min(maxHold, executor.StalledAfter)), wait: true, reject: true, cause: cause}
		if mount.InScope() {
			h.subject = mount.Request.Subject()
		}
		return h
	}
	if !mount.InScope() {
		isStaticPod := !strings.Contains(place.PodUID, "-") // Its UID is a hash, which is never in the API.
		if mount.Request.Pod != nil || g.Inventory.Cache.Stale() != nil || isStaticPod {
			return hold{}
		}
		return undecided("the agent has not seen the pod yet")
	}

	status := g.Board.Get(mount.Key)
	at := slices.IndexFunc(status.Mounts, func(m scope.MountStatus) bool { return m.PodUID == place.PodUID })
	if at < 0 {
		return undecided("it has just been mounted")
	}
	m, since := status.Mounts[at], heldSince(mount, volume)
	waitOnly := hold{place: place, expires: since.Add(maxHold), wait: true}
	notReady := hold{
		place: place, expires: waitOnly.expires, wait: m.Brief || time.Since(since) < youngPass,
		reject: true, subject: mount.Request.Subject(), cause: m.Cause,
	}
	// The snapshot may be older than the runtime's request for this container.
	isCurrent := m.Requested.Equal(mount.Requested)
	switch {
	case m.AwaitsUser && isCurrent: // The runtime has named the user, and no pass is due: the container is root's.
		return hold{}
	case m.AwaitsUser:
		return notReady
	case m.State == policy.Pending:
		return undecided(m.Cause)
	case m.AwaitsCure:
		return notReady

	case m.AwaitsFirstPass && m.NotBefore.After(notReady.expires): // The hold would expire before the pass began.
		return hold{}
	case m.AwaitsFirstPass && m.Elsewhere && status.Observed.Before(asked):
		notReady.wait, notReady.probe = true, mount.Key
		return notReady
	case m.AwaitsFirstPass:
		return notReady

	case m.MustAwaitCheck && !m.HasRecord:
		return undecided("its VolumeOwnership has not been read yet")
	case m.MustAwaitCheck:
		notReady.cause = "its files are being checked"
		return notReady
	case !isCurrent && m.State == policy.UpToDate: // An init container may have written since the last check.
		return undecided("the agent has not seen this container yet")
	case m.AwaitsCheck, !isCurrent:
		return waitOnly
	case m.Starting && m.State == policy.UpToDate: // The top is about to be read again.
		return waitOnly
	default:
		return hold{}
	}
}
