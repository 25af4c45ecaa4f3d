//go:build linux

package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// Config is what an Inventory needs.
type Config struct {
	Kubelet Kubelet
	Cache   cluster.CacheConfig // Its Changed is the Inventory's to set.
	// Changed gets the key of each scope that has changed, and must not block.
	Changed func(Key)
	// LookedUp is told of each new mount whether its claim and volume were already cached.
	LookedUp func(hit bool)
}

// Inventory is the node's pod mounts. It is safe for concurrent use.
type Inventory struct {
	config Config
	Cache  *cluster.Cache
	queue  workqueue.TypedRateLimitingInterface[change]
	// signalled is when the kernel first reported a change since the mount table was last read.
	signalled atomic.Pointer[time.Time]
	scanning  sync.Mutex // Keeps an older table from replacing a newer one.

	mu       sync.Mutex
	settings *config.Settings
	gated    bool
	scanErr  error
	serial   uint64 // The last PodMount.Serial that was given out.

	entries map[kubeletdir.Place]*entry // Nil until the table has been read.
	byPod   index[string]
	byKey   index[Key]

	departed map[string]map[Key]PodMount            // By pod UID.
	requests map[string]map[string]containerRequest // By pod UID and container name.
}

// change is an item of the queue: either the mount table has changed, or objects of the API have.
type change struct {
	mountTable bool
	api        cluster.Change
}

// entry is one mount in the mount table.
type entry struct {
	PodMount
	volumeData     *kubeletdir.VolumeData // Read once, since kubelet rewrites the file in place.
	followed       bool                   // Cache.Follow has been called for this mount.
	lookupReported bool                   // Config.LookedUp has been called, or need not be.
	stoppingIn     Key                    // The scope that it was in when its pod ended, or zero.
}

// isResolved reports whether the entry is in a real scope, and not under the key that reports its error.
func (e *entry) isResolved() bool { return e.InScope() && e.Unresolved == nil }

var errNotScanned = errors.New("the mount table has not been read yet")

// New returns an Inventory, which follows the API until ctx ends. It needs its settings before it is run.
func New(ctx context.Context, config Config) *Inventory {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[change](10*time.Millisecond, time.Second)
	i := &Inventory{
		config:   config,
		queue:    workqueue.NewTypedRateLimitingQueue(retries),
		scanErr:  errNotScanned,
		byPod:    index[string]{},
		byKey:    index[Key]{},
		departed: map[string]map[Key]PodMount{},
		requests: map[string]map[string]containerRequest{},
	}
	config.Cache.Changed = func(api cluster.Change) { i.queue.Add(change{api: api}) }
	i.Cache = cluster.StartCache(ctx, config.Cache)
	return i
}

// Run keeps the inventory up to date until ctx ends, and calls caughtUp after each change.
func (i *Inventory) Run(ctx context.Context, caughtUp func()) {
	context.AfterFunc(ctx, i.queue.ShutDown)
	go i.config.Kubelet.Watch(ctx, Hooks{MountsChanged: i.MountsChanged, ContainersBegan: i.ContainersBegan})
	for {
		next, shutDown := i.queue.Get()
		if shutDown {
			return
		}
		if i.catchUp(next) {
			i.queue.Forget(next)
		} else {
			i.queue.AddRateLimited(next)
		}
		i.queue.Done(next)
		caughtUp()
	}
}

// catchUp applies a change. It returns false if the mount table or a vol_data.json could not be read.
func (i *Inventory) catchUp(c change) bool {
	if c.mountTable {
		return i.Scan() == nil
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if c.api == (cluster.Change{}) {
		i.joinAll()
		return true
	}
	readable := true
	i.updateDeparted(c.api.PodUID)
	for place, e := range i.entries {
		if place.PodUID == c.api.PodUID || place.Volume == c.api.Volume {
			i.join(e)
			readable = readable && !errors.Is(e.Unresolved, errVolumeData)
		}
	}
	return readable
}

// ContainersBegan notes that kubelet is about to start a pod's first container.
func (i *Inventory) ContainersBegan(podUID string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for e := range i.byPod[podUID] {
		if e.ContainersSince.IsZero() {
			e.ContainersSince = time.Now()
			i.move(e, e.Key) // It stays in its scope, whose key is emitted.
		}
	}
}

// SetSettings puts new settings into every request.
func (i *Inventory) SetSettings(settings *config.Settings) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.settings = settings
	i.Cache.FollowNamespaces(settings.SelectsNamespaces())
	i.joinAll()
}

// Settings returns the settings in force.
func (i *Inventory) Settings() *config.Settings {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.settings
}

// Mounts returns a scope's mounts: the oldest of each pod, oldest first. Several
// containers of a pod may mount one subPath.
func (i *Inventory) Mounts(key Key) []PodMount {
	i.mu.Lock()
	defer i.mu.Unlock()
	mounts := make([]PodMount, 0, len(i.byKey[key]))
	for e := range i.byKey[key] {
		mounts = append(mounts, e.PodMount)
	}
	slices.SortFunc(mounts, func(a, b PodMount) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	oldest := mounts[:0]
	pods := sets.New[string]()
	for _, mount := range mounts {
		if !pods.Has(mount.PodUID) {
			pods.Insert(mount.PodUID)
			oldest = append(oldest, mount)
		}
	}
	return oldest
}

// At returns the mount at a place.
func (i *Inventory) At(place kubeletdir.Place) (PodMount, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if e := i.entries[place]; e != nil {
		return e.PodMount, true
	}
	return PodMount{}, false
}

// Ready says why new mounts would go unseen, or which right the agent lacks. During
// an ordinary start, the error is cluster.ErrLoading.
func (i *Inventory) Ready() error {
	i.mu.Lock()
	scanErr := i.scanErr
	i.mu.Unlock()
	switch {
	case errors.Is(scanErr, errNotScanned):
		return cluster.ErrLoading
	case scanErr != nil:
		return scanErr
	}
	return errors.Join(cmp.Or(i.Cache.Synced(), i.Cache.MissingRight()), i.config.Kubelet.Check(i.Cache.Pods()))
}

// index finds the entries that share a pod or a key.
type index[K comparable] map[K]sets.Set[*entry]

func (x index[K]) add(key K, e *entry) {
	if x[key] == nil {
		x[key] = sets.New[*entry]()
	}
	x[key].Insert(e)
}

func (x index[K]) remove(key K, e *entry) {
	if x[key].Delete(e).Len() == 0 {
		delete(x, key)
	}
}
