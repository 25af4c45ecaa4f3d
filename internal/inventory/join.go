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
	// errNoScope is for a mount that the agent leaves alone, such as an inline volume or one of a pod that has ended.
	errNoScope    = errors.New("not a scope")
	errVolumeData = errors.New("kubelet's record of the mount cannot be read")
)

func (i *Inventory) joinAll() {
	for podUID := range i.departed {
		i.updateDeparted(podUID)
	}
	for _, e := range i.entries {
		i.join(e)
	}
}

// join finds a mount's pod, claim and volume, and puts it in its scope.
func (i *Inventory) join(e *entry) {
	// The mount table shows a new root for a subPath that a tenant has renamed.
	if e.isResolved() && e.Key.SubPath != e.Within() {
		e.RenamedFrom, e.PodStart = e.Key, false
	}
	if i.Cache.Synced() != nil {
		e.Unresolved = cluster.ErrLoading
		return
	}
	i.notePodEnd(e)
	key, err := i.resolve(e)
	if errors.Is(err, errNoScope) {
		e.Unresolved = nil
		i.move(e, Key{})
		return
	}
	if err != nil {
		key = Key{Volume: Volume{Handle: e.PodUID}, SubPath: e.Volume} // A key of its own, to report the error under.
	}
	i.pollKubeletFiles(e, err)
	if !e.lookupReported {
		e.lookupReported = true
		i.config.LookedUp(!errors.Is(err, cluster.ErrLoading))
	}
	e.Unresolved = err
	if e.ContainersSince.IsZero() && i.config.Kubelet.HasContainers(e.PodUID) {
		e.ContainersSince = time.Now()
	}
	i.move(e, key)
}

// notePodEnd records which scope an entry is in, if its pod has ended and it is about to leave that scope.
func (i *Inventory) notePodEnd(e *entry) {
	if !e.isResolved() {
		return
	}
	switch pod := i.Cache.Pod(e.PodUID); {
	case pod == nil:
		i.setStopping(e, e.Key)
	case pod.Ended:
		i.keepDeparted(e)
		i.setStopping(e, e.Key)
	}
}

// pollKubeletFiles has an entry joined again if resolve, which returned err, has missed one of kubelet's files.
func (i *Inventory) pollKubeletFiles(e *entry, err error) {
	again := change{api: cluster.Change{PodUID: e.PodUID}}
	switch {
	case errors.Is(err, errVolumeData) && !errors.Is(e.Unresolved, errVolumeData):
		// Kubelet may be rewriting vol_data.json. After this first retry, Run schedules the rest.
		i.queue.AddRateLimited(again)
	case err == nil && e.Request.Pod.MappedIDsAssumed:
		// Nothing signals that kubelet has written the file userns, and a pod that cannot start causes no other change.
		i.queue.AddAfter(again, time.Second)
	}
}

// move puts an entry in a scope, or with the zero Key in none. It emits the keys of the old scope and the new.
func (i *Inventory) move(e *entry, to Key) {
	if e.InScope() && e.Key != to {
		i.byKey.remove(e.Key, e)
		i.config.Changed(e.Key)
	}
	e.Key = to
	if e.InScope() {
		delete(i.departed[e.PodUID], to) // Kubelet has mounted it again.
		i.setStopping(e, Key{})
		i.byKey.add(to, e)
		i.config.Changed(to)
	}
}

// setFollowed keeps an entry's calls of Cache.Follow and Cache.Unfollow in pairs.
func (i *Inventory) setFollowed(e *entry, wanted bool) {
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
	pod := i.withMappedIDs(i.withRequests(i.Cache.Pod(e.PodUID)))
	former := e.Request
	e.Request = policy.Request{Settings: i.settings, Pod: pod, MountReadOnly: e.ReadOnly, FileSystem: e.FSType}
	i.setFollowed(e, mayBeClaimed(e.Place, pod))
	if !e.followed {
		return Key{}, errNoScope
	}
	volume, err := i.Cache.Volume(e.Volume)
	switch {
	case errors.Is(err, cluster.ErrAbsent) && pod.MigratedInline:
		return Key{}, errNoScope
	case err != nil:
		return Key{}, err
	case !isMountedBy(volume, e.Plugin):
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
	case errors.Is(err, cluster.ErrLoading) && e.isResolved():
		// New settings have a namespaceSelector, and the namespace is being fetched. Keep the
		// old settings until then, since leaving the scope would interrupt its pass.
		r.Settings, r.Namespace = former.Settings, former.Namespace
	case err != nil:
		return Key{}, err
	}
	// The volume is set last: policy decides any request that has one, and an override may depend on the namespace.
	r.Claim, r.Volume, r.SubPath = claim, volume, e.Within()
	r.DriverPolicy = i.Cache.DriverPolicy(volume.Driver)
	e.Gated = i.gated
	i.setRequestTimes(e)
	e.Handle, err = i.handle(e)
	if err != nil {
		return Key{}, err
	}
	return Key{Volume{volume.Driver, r.StorageID(e.Handle)}, r.SubPath}, nil
}

// mayBeClaimed reports whether a mount may be that of a running pod's claim.
func mayBeClaimed(place kubeletdir.Place, pod *cluster.Pod) bool {
	if pod == nil || pod.Ended {
		return false // Kubelet must find its volumes free to unmount.
	}
	// A pod's author can give an inline volume the name of someone else's PersistentVolume.
	return len(pod.Mounts) > 0 && !slices.Contains(pod.Inline, place.Volume)
}

// isMountedBy reports whether kubelet would mount a PersistentVolume with that plugin.
func isMountedBy(volume *cluster.Volume, plugin kubeletdir.Kind) bool {
	if plugin == kubeletdir.NFS {
		return volume.Driver == cluster.NFSDriver
	}
	return volume.Driver != "" && volume.Driver != cluster.NFSDriver
}

// isScope reports whether a mount is one of the pod's subPath scopes or, if it has none, the whole volume.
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
	data := e.volumeData
	if data.Inline {
		return "", errNoScope
	}
	sameHandle := volume.Handle == "" || volume.Handle == data.Handle // Only kubelet has a migrated volume's.
	if data.Driver != volume.Driver || !sameHandle {
		return "", fmt.Errorf("kubelet has mounted another volume than PersistentVolume %s now names", volume.Name)
	}
	return data.Handle, nil
}
