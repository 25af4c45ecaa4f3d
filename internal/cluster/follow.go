package cluster

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A starting pod's claims and volumes are fetched before kubelet mounts them. A pod may name
// any number of claims that do not exist, so that prefetch has limits. Beyond them, a
// new mount waits for two requests: one for its volume, and one for its claim.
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
		if claim := c.claims.get(name); claim != nil && claim.Volume != "" {
			volumes.Insert(claim.Volume)
		}
	}
	c.volumes.runExactly(volumes, c.startVolumeInformer)
	c.claims.runExactly(claims, c.startClaimInformer)
	c.namespaces.runExactly(c.neededNamespaces(pods), c.startNamespaceInformer)
}

// mountedVolumes returns the volumes given to Follow, except those that are absent or not listed yet.
func (c *Cache) mountedVolumes() []*Volume {
	volumes := make([]*Volume, 0, len(c.mounts))
	for name := range c.mounts {
		if volume := c.volumes.get(name); volume != nil {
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
			if c.claims[name] != nil {
				followed.Insert(name)
			} else {
				others.Insert(name)
			}
		}
	}
	claims := slices.Concat(sortedNames(followed.Difference(mounted)), sortedNames(others.Difference(mounted)))
	return claims[:min(len(claims), maxPrefetchPerNode)]
}

func sortedNames(names sets.Set[types.NamespacedName]) []types.NamespacedName {
	return slices.SortedFunc(maps.Keys(names), func(a, b types.NamespacedName) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

func (c *Cache) startVolumeInformer(name string) *Informer[*Volume] {
	query := byName(c.Client.Core, "persistentvolumes", "", name)
	return startByName[*corev1.PersistentVolume](c, query, NewVolume, func() []Change {
		if c.mounts[name] == 0 {
			return nil // It is only prefetched.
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
