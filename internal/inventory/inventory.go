//go:build linux

// Package inventory joins the node's mounts with their pods, claims and
// PersistentVolumes into scopes, and emits the keys of the scopes that change.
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
	// signalled is the first signal since the mount table was last read.
	signalled atomic.Pointer[time.Time]
	scanning  sync.Mutex // Keeps an older table from replacing a newer one.

	mu       sync.Mutex
	settings *config.Settings
	entries  map[kubeletdir.Place]*entry // Nil until the table has been read.
	serial   uint64
	byPod    index[string]
	byVolume index[string]
	byKey    index[Key]
	byLeft   index[Key]
	scanErr  error
	departed map[string]map[Key]PodMount // By pod UID.
	gated    bool
	requests map[string]map[string]containerRequest // By pod UID and container name.
}

// change is something to catch up with: the mount table, or else objects of the API.
type change struct {
	mountTable bool
	api        cluster.Change
}

type entry struct {
	PodMount
	volumeData *kubeletdir.VolumeData // Kept, since kubelet rewrites the file in place.
	followed   bool                   // The cache follows its PersistentVolume.
	lookedUp   bool
	left       Key // The scope that it was in when its pod ended, or zero.
}

var errNotScanned = errors.New("the mount table has not been read yet")

// New returns an Inventory, which follows the API until ctx ends. It needs its settings before it is run.
func New(ctx context.Context, config Config) *Inventory {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[change](10*time.Millisecond, time.Second)
	i := &Inventory{
		config: config, queue: workqueue.NewTypedRateLimitingQueue(retries),
		byPod: index[string]{}, byVolume: index[string]{}, byKey: index[Key]{}, byLeft: index[Key]{}, scanErr: errNotScanned,
		requests: map[string]map[string]containerRequest{}, departed: map[string]map[Key]PodMount{},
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

// MountsChanged has the mount table read again soon.
func (i *Inventory) MountsChanged() {
	i.signalled.CompareAndSwap(nil, new(time.Now()))
	i.queue.Add(change{mountTable: true})
}

// catchUp reports whether it could read all that it needed.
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
	i.followDeparted(c.api.PodUID)
	for e := range i.byPod[c.api.PodUID].Union(i.byVolume[c.api.Volume]) {
		i.join(e)
		readable = readable && !errors.Is(e.Unresolved, errVolumeData)
	}
	return readable
}

// Scan reads the mount table now.
func (i *Inventory) Scan() error {
	i.scanning.Lock()
	defer i.scanning.Unlock()
	signalled := *cmp.Or(i.signalled.Swap(nil), new(time.Now()))
	mounted, err := i.config.Kubelet.Mounts()

	i.mu.Lock()
	defer i.mu.Unlock()
	if i.scanErr = err; err != nil {
		return err
	}
	first := i.entries == nil
	if first {
		i.entries = map[kubeletdir.Place]*entry{}
	}
	i.setMounts(mounted, signalled, first)
	return nil
}

// setMounts replaces the node's mounts. first is for those that the agent finds at its start.
func (i *Inventory) setMounts(mounted map[kubeletdir.Place]kubeletdir.Mount, signalled time.Time, first bool) {
	for _, e := range i.entries {
		if _, stays := mounted[e.Place]; !stays {
			i.remove(e)
		}
	}
	for place, mount := range mounted {
		e := i.entries[place]
		switch {
		case e == nil:
			e = &entry{PodMount: PodMount{PodStart: !first}, lookedUp: first}
		case e.Mount == mount:
			continue
		}
		i.serial++
		e.Mount, e.Serial, e.Signalled, e.Since, e.volumeData = mount, i.serial, signalled, time.Now(), nil
		i.add(e)
	}
}

func (i *Inventory) add(e *entry) {
	i.entries[e.Place] = e
	i.byPod.add(e.PodUID, e)
	i.byVolume.add(e.Volume, e)
	i.join(e)
}

func (i *Inventory) remove(e *entry) {
	i.depart(e)
	delete(i.entries, e.Place)
	i.byPod.remove(e.PodUID, e)
	if len(i.byPod[e.PodUID]) == 0 {
		delete(i.requests, e.PodUID)
	}
	i.byVolume.remove(e.Volume, e)
	i.follow(e, false)
	i.move(e, Key{})
	i.setLeft(e, Key{})
}

// ContainersBegan notes that kubelet is about to start a pod's first container.
func (i *Inventory) ContainersBegan(podUID string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for e := range i.byPod[podUID] {
		if e.ContainersSince.IsZero() {
			e.ContainersSince = time.Now()
			i.move(e, e.Key)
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
	pods := sets.New[string]()
	return slices.DeleteFunc(mounts, func(m PodMount) bool {
		seen := pods.Has(m.PodUID)
		pods.Insert(m.PodUID)
		return seen
	})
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

// index finds the entries that share a pod, a volume or a key.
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
