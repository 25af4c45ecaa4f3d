package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
)

var errUnbound = errors.New("the PersistentVolume is no longer bound to a claim of the pod")

// Change names what to look at again. The zero Change means that anything may
// have changed, as when Synced or Stale has.
type Change struct {
	// PodUID is a pod that was added, changed or removed, or whose namespace has changed.
	PodUID string
	// Volume is a PersistentVolume given to Follow. It, its claim or its driver's
	// policy has changed, or the error in place of one of them.
	Volume string
}

// CacheConfig is what a Cache needs.
type CacheConfig struct {
	Client *Client
	Node   string
	Log    *slog.Logger
	// Changed is called after each change, and Failed after each failed request,
	// from any goroutine. They may call the Cache, and should not block.
	Changed func(Change)
	Failed  func()
}

// Cache follows one node's pods and all CSIDrivers, and each claim, volume and
// namespace singly for as long as a pod here needs it. Its cost grows with the
// node's pods, never with the cluster. What it returns is never changed afterwards,
// and an update that changes nothing in an object leaves it its pointer.
type Cache struct {
	CacheConfig
	ctx     context.Context // Ends all informers.
	pods    *Informer[*Pod] // By UID.
	drivers *Informer[storagev1.FSGroupPolicy]

	mu                sync.Mutex
	mounts            map[string]int // By PersistentVolume: the calls of Follow, less those of Unfollow.
	followsNamespaces bool
	volumes           informerSet[string, Volume]
	claims            informerSet[types.NamespacedName, Claim]
	namespaces        informerSet[string, Namespace]
}

// StartCache returns a Cache that follows the API until ctx ends.
func StartCache(ctx context.Context, config CacheConfig) *Cache {
	c := &Cache{
		CacheConfig: config,
		ctx:         ctx,
		mounts:      map[string]int{},
		volumes:     informerSet[string, Volume]{},
		claims:      informerSet[types.NamespacedName, Claim]{},
		namespaces:  informerSet[string, Namespace]{},
	}
	c.mu.Lock() // Each callback waits in update until both informers are set.
	defer c.mu.Unlock()
	c.pods = StartInformer(ctx, InformerConfig[*corev1.Pod, *Pod]{
		Query:         c.Client.podsOfNode(c.Node),
		FromCache:     true,
		Backoff:       promptBackoff(),
		Key:           func(pod *corev1.Pod) string { return string(pod.UID) },
		Transform:     NewPod,
		Changed:       c.podChanged,
		StatusChanged: c.statusChanged,
		Failed:        func(error) { c.Failed() },
	})
	c.drivers = StartInformer(ctx, InformerConfig[*storagev1.CSIDriver, storagev1.FSGroupPolicy]{
		Query:         Query{Client: c.Client.Storage, Resource: "csidrivers"},
		FromCache:     true,
		Backoff:       promptBackoff(),
		Transform:     DriverPolicy,
		Changed:       c.driverChanged,
		StatusChanged: c.statusChanged,
		Failed:        func(error) { c.Failed() },
	})
	return c
}

// promptBackoff slows down to one try in 5 to 10 s, in place of client-go's 30 to 60 s.
// After an outage of the API, new pods go unseen until the next try.
func promptBackoff() *wait.Backoff {
	return &wait.Backoff{Duration: 800 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 5 * time.Second}
}

// update handles any change in an informer: it starts and stops others as needed, and reports
// the changes that affected returns. It calls affected under the mutex, and Changed outside it.
func (c *Cache) update(affected func() []Change) {
	c.mu.Lock()
	c.syncInformers()
	changes := affected()
	c.mu.Unlock()
	for _, change := range changes {
		c.Changed(change)
	}
}

func (c *Cache) podChanged(uid string, _, _ *Pod) {
	c.update(func() []Change { return []Change{{PodUID: uid}} })
}

func (c *Cache) driverChanged(name string, old, current storagev1.FSGroupPolicy) {
	// A CSIDriver that comes or goes with the default policy changes nothing.
	if cmp.Or(old, defaultDriverPolicy) == cmp.Or(current, defaultDriverPolicy) {
		return
	}
	c.update(func() []Change {
		return c.changesOfMounted(func(volume *Volume) bool { return volume.Driver == name })
	})
}

// statusChanged is for the pods and the drivers, on which Synced and Stale depend.
func (c *Cache) statusChanged(old, current InformerStatus) {
	c.logFirstError(old, current)
	c.update(func() []Change { return []Change{{}} })
}

func (c *Cache) logFirstError(old, current InformerStatus) {
	if old.Err == nil && current.Err != nil {
		c.Log.Warn("An API request failed, and will be tried again", "error", current.Err)
	}
}

// Synced returns nil once the pods and drivers have been listed, and until then the reason.
func (c *Cache) Synced() error {
	return cmp.Or(c.pods.Status().Unanswered(), c.drivers.Status().Unanswered())
}

// Stale returns the reason, if there is one, that a new pod would go unseen.
func (c *Cache) Stale() error { return c.pods.Status().Err }

// MissingRight returns an error that names an RBAC rule, if the last request
// for something that is followed was refused for want of one.
func (c *Cache) MissingRight() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	errs := []error{c.pods.Status().Err, c.drivers.Status().Err}
	errs = slices.Concat(errs, c.volumes.lastErrors(), c.claims.lastErrors(), c.namespaces.lastErrors())
	errs = slices.DeleteFunc(errs, func(err error) bool { return !lacksRule(err, "list", "watch") })
	if len(errs) == 0 {
		return nil
	}
	// Pick the same error each time, since the agent logs each change of it.
	return slices.MinFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
}

// Size counts the objects that are held or followed.
func (c *Cache) Size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.pods.List()) + len(c.drivers.List()) + len(c.claims) + len(c.volumes) + len(c.namespaces)
}

// Pods returns the node's pods.
func (c *Cache) Pods() []*Pod { return c.pods.List() }

// Pod returns one of the node's pods, or nil.
func (c *Cache) Pod(uid string) *Pod {
	pod, _ := c.pods.Get(uid)
	return pod
}

// Volume returns a PersistentVolume that is followed.
func (c *Cache) Volume(name string) (*Volume, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.volumes.lookUp(name, "PersistentVolume "+name)
}

// Claim returns the claim through which a pod has a followed volume.
func (c *Cache) Claim(pod *Pod, volume *Volume) (*Claim, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	mountsClaim := slices.ContainsFunc(pod.Mounts, func(m ClaimMount) bool { return m.Claim == volume.Claim.Name })
	if volume.Claim.Namespace != pod.Namespace || !mountsClaim {
		return nil, errUnbound
	}
	claim, err := c.claims.lookUp(volume.Claim, "claim "+volume.Claim.Name)
	if err == nil && claim.UID != volume.ClaimUID {
		return nil, errUnbound
	}
	return claim, err
}

// DriverPolicy returns a driver's fsGroupPolicy.
func (c *Cache) DriverPolicy(name string) storagev1.FSGroupPolicy {
	policy, _ := c.drivers.Get(name)
	return cmp.Or(policy, defaultDriverPolicy)
}
