package cluster

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A pod may name any number of claims that do not exist, so the prefetch has
// its bounds. Beyond them, a mount waits for two requests.
const (
	maxPrefetchPerPod  = 8
	maxPrefetchPerNode = 64
)

// Follow counts one more mount of a PersistentVolume. The volume and its claim
// are followed until Unfollow has been called as often. Neither calls Changed.
func (c *Cache) Follow(volume string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mounts[volume]++
	c.syncInformers()
}

// Unfollow takes back one Follow.
func (c *Cache) Unfollow(volume string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mounts[volume]--
	if c.mounts[volume] <= 0 {
		delete(c.mounts, volume)
	}
	c.syncInformers()
}

// syncInformers works out what the node needs now, and starts and stops informers to
// match. It needs each mounted volume and its claim, and before their mounts, the
// claims of starting pods and their volumes.
func (c *Cache) syncInformers() {
	pods := c.pods.List()
	volumes, claims := sets.KeySet(c.mounts), sets.New[types.NamespacedName]()
	for _, volume := range c.mountedVolumes() {
		if volume.Claim.Name != "" {
			claims.Insert(volume.Claim)
		}
	}
	for _, name := range c.claimsToPrefetch(pods, claims) {
		claims.Insert(name)
		if claim, found := kept(c.claims[name], name.String()); found && claim.Volume != "" {
			volumes.Insert(claim.Volume)
		}
	}
	runExactly(c.volumes, volumes, c.startVolumeInformer)
	runExactly(c.claims, claims, c.startClaimInformer)
	runExactly(c.namespaces, c.neededNamespaces(pods), c.startNamespaceInformer)
}

// mountedVolumes returns those that the API has answered for.
func (c *Cache) mountedVolumes() []*Volume {
	volumes := make([]*Volume, 0, len(c.mounts))
	for name := range c.mounts {
		if volume, found := kept(c.volumes[name], name); found {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// claimsToPrefetch returns the starting pods' claims that are not mounted yet.
// If there are too many, those that are followed already come first.
func (c *Cache) claimsToPrefetch(pods []*Pod, mounted sets.Set[types.NamespacedName]) []types.NamespacedName {
	followed, others := sets.New[types.NamespacedName](), sets.New[types.NamespacedName]()
	for _, pod := range pods {
		if !pod.Starting || pod.Ended {
			continue
		}
		for _, claim := range pod.firstClaims(maxPrefetchPerPod) {
			name := types.NamespacedName{Namespace: pod.Namespace, Name: claim}
			switch {
			case mounted.Has(name):
			case c.claims[name] != nil:
				followed.Insert(name)
			default:
				others.Insert(name)
			}
		}
	}
	claims := slices.Concat(sortedNames(followed), sortedNames(others))
	return claims[:min(len(claims), maxPrefetchPerNode)]
}

func sortedNames(names sets.Set[types.NamespacedName]) []types.NamespacedName {
	return slices.SortedFunc(maps.Keys(names), func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

// runExactly leaves one informer running for each wanted name, and no other.
func runExactly[K comparable, T any](running map[K]*Informer[T], wanted sets.Set[K], start func(K) *Informer[T]) {
	for name, informer := range running {
		if !wanted.Has(name) {
			informer.Stop()
			delete(running, name)
		}
	}
	for name := range wanted {
		if running[name] == nil {
			running[name] = start(name)
		}
	}
}

func (c *Cache) startVolumeInformer(name string) *Informer[*Volume] {
	query := byName(c.Client.Core, "persistentvolumes", "", name)
	return startByName[*corev1.PersistentVolume](c, query, NewVolume, func() []Change {
		if c.mounts[name] == 0 {
			return nil
		}
		return []Change{{Volume: name}}
	})
}

func (c *Cache) startClaimInformer(name types.NamespacedName) *Informer[*Claim] {
	query := byName(c.Client.Core, "persistentvolumeclaims", name.Namespace, name.Name)
	return startByName[*corev1.PersistentVolumeClaim](c, query, NewClaim, func() []Change {
		return c.changesOfMounted(func(volume *Volume) bool { return volume.Claim == name })
	})
}

// changesOfMounted returns a Change for each mounted volume that matches.
func (c *Cache) changesOfMounted(matches func(*Volume) bool) (changes []Change) {
	for _, volume := range c.mountedVolumes() {
		if matches(volume) {
			changes = append(changes, Change{Volume: volume.Name})
		}
	}
	return changes
}

// startByName follows one object. affected says what to look at again when that
// object has changed, or the error in its place.
func startByName[O Object, T any](c *Cache, query Query, transform func(O) T, affected func() []Change) *Informer[T] {
	return StartInformer(c.ctx, InformerConfig[O, T]{
		Query:     query,
		Transform: transform,
		Changed:   func(string, T, T) { c.update(affected) },
		Failed:    func(error) { c.Failed() },
		StatusChanged: func(old, current InformerStatus) {
			c.logFirstError(old, current)
			// The agent is ready again when the right that it lacked has let a watch open.
			if !old.Synced || IsInstallFault(old.Err) {
				c.update(affected)
			}
		},
	})
}

// kept returns an informer's object, if there is one. A nil informer has none.
func kept[T any](informer *Informer[T], key string) (value T, found bool) {
	if informer == nil {
		return value, false
	}
	return informer.Get(key)
}
