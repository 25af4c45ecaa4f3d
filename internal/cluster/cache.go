package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// ErrLoading means that the API has been asked, and has not answered yet.
var ErrLoading = errors.New("waiting for the API server")

// CacheConfig is what a Cache needs.
type CacheConfig struct {
	Client *Client
	Node   string
	Log    *slog.Logger
	// Changed is called after any change, and Failed after any failed request.
	// Neither may block.
	Changed, Failed func()
}

// Cache follows one node's pods and all CSIDrivers, and each claim and volume
// singly for as long as a pod here mounts it. Its cost grows with the node's
// pods, never with the cluster. What it returns is never changed afterwards.
type Cache struct {
	CacheConfig

	mu      sync.Mutex
	pods    *feed[*Pod]
	drivers *feed[driver]
	claims  map[types.NamespacedName]*feed[*Claim]
	volumes map[string]*feed[*Volume]
	hurry   chan struct{}
	adjust  func()
}

type driver struct {
	name   string
	policy storagev1.FSGroupPolicy
}

// StartCache returns a Cache that follows the API until ctx ends.
func StartCache(ctx context.Context, config CacheConfig) *Cache {
	c := &Cache{
		CacheConfig: config,
		claims:      map[types.NamespacedName]*feed[*Claim]{},
		volumes:     map[string]*feed[*Volume]{},
		hurry:       make(chan struct{}),
	}
	c.adjust = func() { c.followWhatPodsNeed(ctx) }
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pods = startFeed(ctx, c, query{
		group: c.Client.Core, resource: "pods", listVersion: "0",
		fields: fields.OneTermEqualSelector("spec.nodeName", c.Node).String(),
	}, NewPod)
	c.drivers = startFeed(ctx, c, query{group: c.Client.Storage, resource: "csidrivers", listVersion: "0"},
		func(d *storagev1.CSIDriver) driver { return driver{d.Name, DriverPolicy(d)} })
	return c
}

// followWhatPodsNeed begins the look-ups as soon as a pod is known, which is
// well before kubelet mounts anything for it.
func (c *Cache) followWhatPodsNeed(ctx context.Context) {
	named := func(resource, namespace, name string) query {
		return query{
			group: c.Client.Core, resource: resource, namespace: namespace,
			fields: fields.OneTermEqualSelector("metadata.name", name).String(),
		}
	}
	claims := map[types.NamespacedName]bool{}
	for _, pod := range c.pods.objects {
		for _, mount := range pod.Mounts {
			if !pod.Ended {
				claims[types.NamespacedName{Namespace: pod.Namespace, Name: mount.Claim}] = true
			}
		}
	}
	keepFeeds(c.claims, claims, func(claim types.NamespacedName) *feed[*Claim] {
		return startFeed(ctx, c, named("persistentvolumeclaims", claim.Namespace, claim.Name), NewClaim)
	})

	volumes := map[string]bool{}
	for _, claimFeed := range c.claims {
		for _, claim := range claimFeed.objects {
			if claim.Volume != "" {
				volumes[claim.Volume] = true
			}
		}
	}
	keepFeeds(c.volumes, volumes, func(name string) *feed[*Volume] {
		return startFeed(ctx, c, named("persistentvolumes", "", name), NewVolume)
	})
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

func (c *Cache) update(change func()) {
	c.mu.Lock()
	change()
	c.adjust()
	c.mu.Unlock()
	c.Changed()
}

// failed records a feed's error. It logs only the first of a run of them.
func (c *Cache) failed(last *error, err error) {
	c.Failed()
	c.update(func() {
		if *last == nil {
			c.Log.Warn("An API request failed, and will be tried again", "error", err)
		}
		*last = err
	})
}

func (c *Cache) recovered(last *error) {
	c.mu.Lock()
	failing := *last != nil
	*last = nil
	c.mu.Unlock()
	if failing {
		c.Changed()
	}
}

// Hurry makes every failed request try again now. It is for when there is a
// sign that the API is back, such as kubelet setting up a new pod.
func (c *Cache) Hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.hurry)
	c.hurry = make(chan struct{})
}

func (c *Cache) hurried() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hurry
}

// Synced returns nil once the pods and drivers have been listed, and until then the reason.
func (c *Cache) Synced() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.pods.unanswered(); err != nil {
		return err
	}
	return c.drivers.unanswered()
}

// Stale returns the reason, if there is one, that a new pod would go unseen.
func (c *Cache) Stale() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pods.err
}

// Size counts the objects that are held or followed.
func (c *Cache) Size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pods.objects) + len(c.drivers.objects) + len(c.claims) + len(c.volumes)
}

// Pods returns the node's pods.
func (c *Cache) Pods() []*Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.pods.objects))
}

// Pod returns one of the node's pods, or nil.
func (c *Cache) Pod(uid string) *Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pods.objects[uid]
}

// Claim returns a claim that one of the node's pods mounts.
func (c *Cache) Claim(namespace, name string) (*Claim, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claims[types.NamespacedName{Namespace: namespace, Name: name}].only("claim", name)
}

// Volume returns the volume that is bound to such a claim.
func (c *Cache) Volume(claim *Claim) (*Volume, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	volume, err := c.volumes[claim.Volume].only("PersistentVolume", claim.Volume)
	if err == nil && volume.ClaimUID != claim.UID {
		return nil, fmt.Errorf("PersistentVolume %s is not bound to claim %s", volume.Name, claim.Name)
	}
	return volume, err
}

// DriverPolicy returns a driver's fsGroupPolicy.
func (c *Cache) DriverPolicy(name string) storagev1.FSGroupPolicy {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, known := range c.drivers.objects {
		if known.name == name {
			return known.policy
		}
	}
	return DriverPolicy(nil)
}

func (f *feed[T]) unanswered() error {
	switch {
	case f != nil && f.objects != nil:
		return nil
	case f != nil && f.err != nil:
		return f.err
	default:
		return ErrLoading
	}
}

// only returns the object of a feed that follows one name.
func (f *feed[T]) only(kind, name string) (T, error) {
	var none T
	if err := f.unanswered(); err != nil {
		return none, err
	}
	for _, object := range f.objects {
		return object, nil
	}
	return none, fmt.Errorf("%s %s does not exist", kind, name)
}
