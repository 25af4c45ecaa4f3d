package cluster

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// A pod may name any number of claims that do not exist, so looking ahead has
// its bounds. Beyond them, a mount waits for two requests.
const (
	maxAheadPerPod  = 8
	maxAheadPerNode = 64
)

// Follow names the PersistentVolumes that are mounted on the node.
func (c *Cache) Follow(mounted map[string]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !maps.Equal(c.mounted, mounted) {
		c.mounted = mounted
		c.adjust()
	}
}

// followWhatIsNeeded goes from each mounted volume to its claim and, ahead of
// the mounts, from each starting pod's claims to their volumes.
func (c *Cache) followWhatIsNeeded(ctx context.Context) {
	claims, volumes := map[types.NamespacedName]bool{}, map[string]bool{}
	for name := range c.mounted {
		volumes[name] = true
		if volume, err := c.volumes[name].only("", name); err == nil && volume.Claim.Name != "" {
			claims[volume.Claim] = true
		}
	}
	for _, name := range c.claimsAhead(claims) {
		claims[name] = true
		if claim, err := c.claims[name].only("", name.Name); err == nil && claim.Volume != "" {
			volumes[claim.Volume] = true
		}
	}

	named := func(resource, namespace, name string) query {
		return query{
			group: c.Client.Core, resource: resource, namespace: namespace,
			fields: fields.OneTermEqualSelector("metadata.name", name).String(),
		}
	}
	keepFeeds(c.claims, claims, func(claim types.NamespacedName) *feed[*Claim] {
		return startFeed(ctx, c, named("persistentvolumeclaims", claim.Namespace, claim.Name), NewClaim)
	})
	keepFeeds(c.volumes, volumes, func(name string) *feed[*Volume] {
		return startFeed(ctx, c, named("persistentvolumes", "", name), NewVolume)
	})
}

// claimsAhead returns the starting pods' claims that are not mounted yet. Those
// that are followed already come first, so that the choice stays put.
func (c *Cache) claimsAhead(mounted map[types.NamespacedName]bool) []types.NamespacedName {
	var followed, fresh []types.NamespacedName
	seen := maps.Clone(mounted)
	for _, pod := range c.pods.objects {
		if !pod.Starting || pod.Ended {
			continue
		}
		for _, claim := range pod.firstClaims(maxAheadPerPod) {
			name := types.NamespacedName{Namespace: pod.Namespace, Name: claim}
			switch {
			case seen[name]:
			case c.claims[name] != nil:
				followed = append(followed, name)
			default:
				fresh = append(fresh, name)
			}
			seen[name] = true
		}
	}
	return append(followed, fresh[:min(len(fresh), max(0, maxAheadPerNode-len(followed)))]...)
}

func keepFeeds[K comparable, T any](feeds map[K]*feed[T], wanted map[K]bool, start func(K) *feed[T]) {
	for key, running := range feeds {
		if !wanted[key] {
			running.stop()
			delete(feeds, key)
		}
	}
	for key := range wanted {
		if feeds[key] == nil {
			feeds[key] = start(key)
		}
	}
}
