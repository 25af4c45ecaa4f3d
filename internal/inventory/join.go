//go:build linux

package inventory

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

var (
	// errNoScope is for a mount that is no directory for the agent to look after.
	errNoScope    = errors.New("not a scope")
	errVolumeData = errors.New("kubelet's record of the mount cannot be read")
)

func (i *Inventory) joinAll() {
	for podUID := range i.departed {
		i.followDeparted(podUID)
	}
	for _, e := range i.entries {
		i.join(e)
	}
}

// join finds a mount's pod, claim and volume, and puts it in its scope.
func (i *Inventory) join(e *entry) {
	if e.Unresolved == nil && e.InScope() && e.Key.SubPath != e.Within() {
		e.RenamedFrom, e.PodStart = e.Key, false
	}
	if i.Cache.Synced() != nil {
		e.Unresolved = cluster.ErrLoading
		return
	}
	pod := i.Cache.Pod(e.PodUID)
	if pod != nil && pod.Ended {
		i.depart(e)
	}
	if (pod == nil || pod.Ended) && e.InScope() && e.Unresolved == nil {
		i.setLeft(e, e.Key)
	}
	key, err := i.resolve(e)
	if errors.Is(err, errNoScope) {
		e.Unresolved = nil
		i.move(e, Key{})
		return
	}
	if err != nil {
		key = Key{Volume: Volume{Handle: e.PodUID}, SubPath: e.Volume}
	}
	if errors.Is(err, errVolumeData) && !errors.Is(e.Unresolved, errVolumeData) { // Kubelet may be writing it.
		i.queue.AddRateLimited(change{api: cluster.Change{PodUID: e.PodUID}})
	}
	if !e.lookedUp {
		e.lookedUp = true
		i.config.LookedUp(!errors.Is(err, cluster.ErrLoading))
	}
	e.Unresolved = err
	if e.ContainersSince.IsZero() && i.config.Kubelet.HasContainers(e.PodUID) {
		e.ContainersSince = time.Now()
	}
	i.move(e, key)
}

// move emits the scope that an entry leaves, and the one that it is in.
func (i *Inventory) move(e *entry, to Key) {
	if e.InScope() && e.Key != to {
		i.byKey.remove(e.Key, e)
		i.config.Changed(e.Key)
	}
	if e.Key = to; e.InScope() {
		delete(i.departed[e.PodUID], to) // Kubelet has mounted it again.
		i.setLeft(e, Key{})
		i.byKey.add(to, e)
		i.config.Changed(to)
	}
}

func (i *Inventory) follow(e *entry, wanted bool) {
	switch {
	case wanted && !e.followed:
		i.Cache.Follow(e.Volume)
	case !wanted && e.followed:
		i.Cache.Unfollow(e.Volume)
	}
	e.followed = wanted
}

// resolve fills in an entry's request, and returns its key.
func (i *Inventory) resolve(e *entry) (Key, error) {
	pod, former := i.withMappedIDs(i.withRequests(i.Cache.Pod(e.PodUID))), e.Request
	e.Request = policy.Request{Settings: i.settings, Pod: pod, MountReadOnly: e.ReadOnly, FileSystem: e.FSType}
	if i.follow(e, mayBeClaimed(e.Place, pod)); !e.followed {
		return Key{}, errNoScope
	}
	volume, err := i.Cache.Volume(e.Volume)
	switch {
	case errors.Is(err, cluster.ErrAbsent) && pod.MigratedInline:
		return Key{}, errNoScope
	case err != nil:
		return Key{}, err
	case volume.Driver == "" || (volume.Driver == cluster.NFSDriver) != (e.Plugin == kubeletdir.NFS):
		return Key{}, errNoScope
	}
	claim, err := i.Cache.Claim(pod, volume)
	if err != nil {
		return Key{}, err
	}
	if !isScope(e.Place, policy.SubPathScopes(pod, claim.Name)) {
		return Key{}, errNoScope
	}
	r := &e.Request
	r.Namespace, err = i.Cache.Namespace(pod)
	switch {
	case errors.Is(err, cluster.ErrLoading) && e.InScope() && e.Unresolved == nil:
		// New settings need the labels. Leaving the scope for that one request would interrupt its pass.
		r.Settings, r.Namespace = former.Settings, former.Namespace
	case err != nil:
		return Key{}, err
	}
	// Only now, since a request with a volume is decided, and an override may turn on the labels.
	r.Claim, r.Volume, r.DriverPolicy, r.SubPath = claim, volume, i.Cache.DriverPolicy(volume.Driver), e.Within()
	e.Gated = i.gated
	i.noteRequests(e)
	if e.Handle, err = i.handle(e); err != nil {
		return Key{}, err
	}
	return Key{Volume{volume.Driver, r.StorageID(e.Handle)}, r.SubPath}, nil
}

// mayBeClaimed rules out a pod that has ended, which must find its volumes free to
// unmount; and inline volumes, which name whatever their author
// likes, a PersistentVolume's directory too.
func mayBeClaimed(place kubeletdir.Place, pod *cluster.Pod) bool {
	return pod != nil && !pod.Ended && len(pod.Mounts) > 0 && !slices.Contains(pod.Inline, place.Volume)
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
func (i *Inventory) handle(e *entry) (string, error) {
	volume := e.Request.Volume
	if e.Plugin == kubeletdir.NFS {
		return volume.Handle, nil
	}
	if e.volumeData == nil {
		data, err := i.config.Kubelet.VolumeData(e.Mount)
		if err != nil {
			return "", fmt.Errorf("%w: %w", errVolumeData, err)
		}
		e.volumeData = &data
	}
	switch data := e.volumeData; {
	case data.Inline:
		return "", errNoScope
	case data.Driver != volume.Driver, volume.Handle != "" && volume.Handle != data.Handle:
		return "", fmt.Errorf("kubelet has mounted another volume than PersistentVolume %s now names", volume.Name)
	default:
		return data.Handle, nil
	}
}
