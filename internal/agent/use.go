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

	record   *kubeletdir.VolumeData // Kept, since kubelet rewrites the file in place.
	failedAt time.Time              // When an errand through it last failed.

	// Each turn works these out again.
	scope    *scope // Nil if the mount is none of the agent's business.
	request  policy.Request
	unknown  error           // Why the request is not whole.
	screened policy.Decision // What the API alone says.
	decision policy.Decision // What it says together with the top directory.

	counted    bool // In the cache's metric.
	greeted    bool // Its first decision has been acted on.
	racing     bool // Its pod is about to start on an empty scope that is not fixed yet.
	asksAgain  bool // Its pod has asked for a further pass, and has not heard of it.
	turnedBack bool // By the gate.
}

// scopeID names a directory of a storage, the same on every node.
type scopeID string

func newScopeID(driver, handle, subPath string) scopeID {
	sum := sha256.Sum256([]byte(driver + "\x00" + handle + "\x00" + subPath))
	return scopeID(hex.EncodeToString(sum[:16]))
}

var (
	// errNoScope is for a mount that is no directory for the agent to look after.
	errNoScope = errors.New("not a scope")
	errRecord  = errors.New("kubelet's record of the mount cannot be read")
)

// gatherScopes sorts the uses into scopes, each pod once and the oldest first.
func (a *Agent) gatherScopes(now time.Time) {
	a.followVolumes()
	for _, s := range a.scopes {
		s.uses = nil
	}
	for _, u := range a.uses {
		was := *u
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
			a.scopes[id] = newScope(id)
			if was.scope != nil { // Renaming a subPath must not wipe the slate.
				a.scopes[id].backoff = was.scope.backoff
			}
		}
		u.scope = a.scopes[id]
		u.scope.uses = append(u.scope.uses, u)
		if u.scope != was.scope || u.request != was.request {
			u.scope.top.lookAgain(now)
		}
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

// followVolumes has the cache follow the PersistentVolumes that are mounted.
func (a *Agent) followVolumes() {
	mounted := map[string]bool{}
	for place := range a.uses {
		if mayBeClaimed(place, a.cache.Pod(place.PodUID)) {
			mounted[place.Volume] = true
		}
	}
	a.cache.Follow(mounted)
}

// mayBeClaimed rules out inline volumes, which name whatever their author
// likes, a PersistentVolume's directory too.
func mayBeClaimed(place kubeletdir.Place, pod *cluster.Pod) bool {
	return pod != nil && !pod.Ended && len(pod.Mounts) > 0 && !slices.Contains(pod.Inline, place.Volume)
}

// resolve fills in a use's request, and returns its scope.
func (a *Agent) resolve(u *use) (scopeID, error) {
	pod := a.cache.Pod(u.mount.PodUID)
	u.request = policy.Request{Settings: a.settings, Pod: pod, MountReadOnly: u.mount.ReadOnly}
	if !mayBeClaimed(u.mount.Place, pod) {
		return "", errNoScope
	}
	volume, err := a.cache.Volume(u.mount.Volume)
	switch {
	case errors.Is(err, cluster.ErrAbsent) && pod.MigratedInline:
		return "", errNoScope
	case err != nil:
		return "", err
	case volume.Driver == "" || (volume.Driver == cluster.NFSDriver) != (u.mount.Plugin == kubeletdir.NFS):
		return "", errNoScope
	}
	claim, err := a.cache.Claim(pod, volume)
	if err != nil {
		return "", err
	}
	if !isScope(u.mount.Place, policy.SubPathScopes(pod, claim.Name)) {
		return "", errNoScope
	}
	r := &u.request
	r.Claim, r.Volume, r.DriverPolicy, r.SubPath = claim, volume, a.cache.DriverPolicy(volume.Driver), u.mount.Within()
	handle, err := u.handle()
	return newScopeID(volume.Driver, handle, r.SubPath), err
}

func isScope(place kubeletdir.Place, subPathScopes []cluster.ClaimMount) bool {
	if place.Kind != kubeletdir.SubPath {
		return len(subPathScopes) == 0
	}
	return slices.ContainsFunc(subPathScopes, func(m cluster.ClaimMount) bool {
		return m.Container == place.Container && m.Index == place.Index
	})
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
			return "", fmt.Errorf("%w: %w", errRecord, err)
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

func (u *use) undecided() bool { return u.decision.State == policy.Pending }
