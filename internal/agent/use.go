//go:build linux

package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// use is one pod's mount of a volume or subPath, for as long as it is mounted.
type use struct {
	mount            kubeletdir.Mount
	signalled, since time.Time
	foundAtStart     bool // So its pod's start was not this agent's to see.

	record    *kubeletdir.VolumeData // Kept, since kubelet rewrites the file in place.
	recordErr error

	// Each turn works these out again.
	scope    *scope // Nil if the mount is none of the agent's business.
	request  policy.Request
	unknown  error           // Why the request is not whole.
	screened policy.Decision // What the API alone says.
	decision policy.Decision // What it says together with the top directory.

	counted    bool // In the cache's metric.
	greeted    bool // Its first decision has been acted on.
	timed      bool // Its wait for an empty scope is being measured.
	turnedBack bool // By the gate.
}

// scopeID names a directory of a storage, the same on every node.
type scopeID string

func newScopeID(driver, handle, subPath string) scopeID {
	sum := sha256.Sum256([]byte(driver + "\x00" + handle + "\x00" + subPath))
	return scopeID(hex.EncodeToString(sum[:16]))
}

// errNoScope is for a mount that is no directory for the agent to look after.
var errNoScope = errors.New("not a scope")

// gatherScopes sorts the uses into scopes, each pod once and the oldest first.
func (a *Agent) gatherScopes(now time.Time) {
	for _, s := range a.scopes {
		s.uses = nil
	}
	for _, u := range a.uses {
		id, err := a.resolve(u)
		if u.scope, u.unknown = nil, err; errors.Is(err, errNoScope) {
			continue
		}
		if !u.counted && !u.foundAtStart {
			u.counted = true
			a.Metrics.CacheRequest(!errors.Is(err, cluster.ErrLoading))
		}
		if err != nil {
			id = newScopeID("", u.mount.PodUID, u.mount.Volume)
		}
		if a.scopes[id] == nil {
			a.scopes[id] = &scope{id: id}
		}
		u.scope = a.scopes[id]
		u.scope.uses = append(u.scope.uses, u)
		u.screen(now)
	}
	for _, s := range a.scopes {
		slices.SortFunc(s.uses, func(a, b *use) int {
			return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.mount.ID, b.mount.ID))
		})
		// Several containers of a pod may mount one subPath.
		var distinct []*use
		for _, u := range s.uses {
			if !slices.ContainsFunc(distinct, u.samePod) {
				distinct = append(distinct, u)
			}
		}
		s.uses = distinct
	}
}

func (u *use) samePod(other *use) bool { return u.mount.PodUID == other.mount.PodUID }

// resolve fills in a use's request, and returns its scope.
func (a *Agent) resolve(u *use) (scopeID, error) {
	pod := a.cache.Pod(u.mount.PodUID)
	u.request, u.recordErr = policy.Request{Settings: a.settings, Pod: pod, MountReadOnly: u.mount.ReadOnly}, nil
	// An inline volume names whatever its author likes, a PersistentVolume's directory too.
	if pod == nil || pod.Ended || slices.Contains(pod.Inline, u.mount.Volume) {
		return "", errNoScope
	}
	var err error
	r := &u.request
	if r.Claim, err = a.claimBoundTo(u.mount.Volume, pod); err != nil {
		return "", err
	}
	if r.SubPath, err = subPathOf(u.mount, policy.SubPathScopes(pod, r.Claim.Name)); err != nil {
		return "", err
	}
	if r.Volume, err = a.cache.Volume(r.Claim); err != nil {
		return "", err
	}
	if r.Volume.Driver == "" || (r.Volume.Driver == cluster.NFSDriver) != (u.mount.Plugin == kubeletdir.NFS) {
		return "", errNoScope
	}
	r.DriverPolicy = a.cache.DriverPolicy(r.Volume.Driver)
	handle, err := u.handle()
	return newScopeID(r.Volume.Driver, handle, r.SubPath), err
}

func (a *Agent) claimBoundTo(volume string, pod *cluster.Pod) (*cluster.Claim, error) {
	obstacle := errNoScope
	for _, name := range pod.Claims() {
		switch claim, err := a.cache.Claim(pod.Namespace, name); {
		case err != nil:
			obstacle = err
		case claim.Volume == "": // Kubelet has seen it bound, and the cache is about to.
			obstacle = cluster.ErrLoading
		case claim.Volume == volume:
			return claim, nil
		}
	}
	return nil, obstacle
}

// subPathOf returns where in its volume a mount is, if it is one of the pod's scopes.
func subPathOf(mount kubeletdir.Mount, subPathScopes []cluster.ClaimMount) (string, error) {
	if mount.Kind != kubeletdir.SubPath && len(subPathScopes) == 0 {
		return "", nil
	}
	for _, scope := range subPathScopes {
		if mount.Kind != kubeletdir.SubPath || scope.Container != mount.Container || scope.Index != mount.Index {
			continue
		}
		if path, told := mount.Within(); told {
			return path, nil
		}
		// What the pod wrote may lead anywhere in the volume, so it must not be
		// taken for another pod's directory of that name.
		return fmt.Sprintf("%s/(as mounted by %s in pod %s)", scope.SubPath, mount.Container, mount.PodUID), nil
	}
	return "", errNoScope
}

// handle returns the volume's handle, once kubelet's record agrees with the API.
func (u *use) handle() (string, error) {
	volume := u.request.Volume
	if u.mount.Plugin == kubeletdir.NFS {
		return volume.Handle, nil
	}
	if u.record == nil {
		record, err := kubeletdir.ReadVolumeData(u.mount.DataDir())
		if err != nil {
			u.recordErr = fmt.Errorf("kubelet's record of the mount cannot be read: %w", err)
			return "", u.recordErr
		}
		u.record = &record
	}
	switch {
	case u.record.Inline:
		return "", errNoScope
	case u.record.Driver != volume.Driver, volume.Handle != "" && volume.Handle != u.record.Handle:
		return "", fmt.Errorf("kubelet has mounted another volume than PersistentVolume %s now names", volume.Name)
	}
	return u.record.Handle, nil
}

// screen decides as far as is possible without the storage.
func (u *use) screen(now time.Time) {
	u.screened = policy.Decision{Verdict: policy.Verdict{State: policy.Pending}}
	if u.request.Volume != nil {
		u.screened = policy.Decide(u.request, nil)
	}
	if u.unknown != nil && u.screened.State == policy.Pending {
		u.screened.Verdict = unknownVerdict(u.unknown, now.Sub(u.since))
	}
	u.decision = u.screened
}

// needsTop reports whether the decision depends on the scope's top directory.
func (u *use) needsTop() bool { return u.unknown == nil && u.screened.State == policy.Pending }
