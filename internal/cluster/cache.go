package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

var (
	// ErrLoading means that the API has been asked, and has not answered yet.
	ErrLoading = errors.New("waiting for the API server")
	// ErrAbsent means that the API has no such object.
	ErrAbsent = errors.New("does not exist")

	errUnbound = errors.New("the PersistentVolume is no longer bound to a claim of the pod")
)

// Unanswered reports whether an error is for want of an answer from the API.
func Unanswered(err error) bool {
	_, failed := errors.AsType[failedRequestError](err)
	return failed || errors.Is(err, ErrLoading)
}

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
	mounts            map[string]int // How often each PersistentVolume was given to Follow.
	followsNamespaces bool
	volumes           map[string]*Informer[*Volume]
	claims            map[types.NamespacedName]*Informer[*Claim]
	namespaces        map[string]*Informer[*Namespace]
}

// StartCache returns a Cache that follows the API until ctx ends.
func StartCache(ctx context.Context, config CacheConfig) *Cache {
	c := &Cache{
		CacheConfig: config,
		ctx:         ctx,
		mounts:      map[string]int{},
		volumes:     map[string]*Informer[*Volume]{},
		claims:      map[types.NamespacedName]*Informer[*Claim]{},
		namespaces:  map[string]*Informer[*Namespace]{},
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

// promptBackoff slows down to one try in 5 to 10 s. After an outage, no new pod gets its volume fixed until the next.
func promptBackoff() *wait.Backoff {
	return &wait.Backoff{Duration: 800 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 5 * time.Second}
}

// update follows what an informer's news calls for, and reports the changes that
// affected returns. It calls affected under the mutex, and Changed outside it.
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
	if cmp.Or(old, DriverPolicy(nil)) == cmp.Or(current, DriverPolicy(nil)) {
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
	errs = slices.Concat(errs, lastErrors(c.volumes), lastErrors(c.claims), lastErrors(c.namespaces))
	errs = slices.DeleteFunc(errs, func(err error) bool { return !lacksRule("list", err) && !lacksRule("watch", err) })
	if len(errs) == 0 {
		return nil
	}
	// The same one each time, since the agent logs each new reason.
	return slices.MinFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
}

func lastErrors[K comparable, T any](informers map[K]*Informer[T]) (errs []error) {
	for _, informer := range informers {
		errs = append(errs, informer.Status().Err)
	}
	return errs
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
	return answer(c.volumes[name], "PersistentVolume", cache.ObjectName{Name: name})
}

// Claim returns the claim through which a pod has a followed volume.
func (c *Cache) Claim(pod *Pod, volume *Volume) (*Claim, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if volume.Claim.Namespace != pod.Namespace || !slices.ContainsFunc(pod.Mounts, func(m ClaimMount) bool { return m.Claim == volume.Claim.Name }) {
		return nil, errUnbound
	}
	claim, err := answer(c.claims[volume.Claim], "claim", cache.NamespacedNameAsObjectName(volume.Claim))
	if err == nil && claim.UID != volume.ClaimUID {
		return nil, errUnbound
	}
	return claim, err
}

// DriverPolicy returns a driver's fsGroupPolicy.
func (c *Cache) DriverPolicy(name string) storagev1.FSGroupPolicy {
	policy, _ := c.drivers.Get(name)
	return cmp.Or(policy, DriverPolicy(nil))
}

// answer returns an informer's object, or why there is none. A nil informer is about to be started.
func answer[T any](informer *Informer[*T], kind string, name cache.ObjectName) (*T, error) {
	if informer == nil {
		return nil, ErrLoading
	}
	if err := informer.Status().Unanswered(); err != nil {
		return nil, err
	}
	object, found := informer.Get(name.String())
	if !found {
		return nil, fmt.Errorf("%s %s %w", kind, name.Name, ErrAbsent)
	}
	return object, nil
}
