package record

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/util/workqueue"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// watchLag is how long a record that this node has just read or written counts for
// more than the watch's older one. It is bounded, since versions go back when etcd is restored.
const watchLag = 10 * time.Second

// StoreConfig is what a Store needs.
type StoreConfig struct {
	Client         *cluster.Client
	Node, StateDir string
	Log            *slog.Logger
	// ReadyChanged is told when Ready may have changed, and Failed of each request that fails. Neither may block.
	ReadyChanged, Failed func()
}

// Store is one node's way to the records: it watches those that its scopes follow, and writes edits.
type Store struct {
	StoreConfig
	ctx     context.Context
	queue   workqueue.TypedRateLimitingInterface[key]
	writers sync.WaitGroup

	mu      sync.Mutex
	entries map[key]*entry
	// startErr is why the first list of records has not succeeded yet.
	startErr error
}

// entry is a record that is followed, or has edits to be written.
type entry struct {
	ref Ref
	// followers are told of each change.
	followers []*follower
	informer  *cluster.Informer[stored]
	// fetched is the record as this node last read or wrote it, at fetchedAt.
	fetched   stored
	fetchedAt time.Time
	edits     []*Edit
	// flushing has one slot, so that edits are written in their order.
	flushing chan struct{}
	// written and migrated are when this node last wrote the queued edits, and last migrated the record.
	written, migrated time.Time
	// lastUpdateFailed says that a write may have been made of which neither a reply nor the watch has told yet.
	lastUpdateFailed bool
	// migrationErr is why the last try at a migration failed.
	migrationErr error
}

// follower is a scope. That of a subPath follows the whole volume's record too.
type follower struct {
	scope   key
	changed func()
}

// View is what a node knows of a scope's record. Nothing changes it afterwards.
type View struct {
	Status
	// Root is the whole volume's record, which has the claim's holds. For that scope it is Status again.
	Root Status
	// Loaded says that both have been read, and Err is why not, if a request has failed or one is unreadable.
	Loaded bool
	Err    error
}

// NewStore returns a Store that works from Start until ctx ends.
func NewStore(ctx context.Context, config StoreConfig) *Store {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[key](100*time.Millisecond, 15*time.Second)
	queue := workqueue.NewTypedRateLimitingQueue(retries)
	context.AfterFunc(ctx, queue.ShutDown)
	return &Store{StoreConfig: config, ctx: ctx, queue: queue, entries: map[key]*entry{}, startErr: cluster.ErrLoading}
}

// Start begins to write queued edits, and to clean up after the node's last agent.
func (s *Store) Start() {
	for range writers {
		s.writers.Go(s.writeQueued)
	}
	go s.tidy()
}

// Ready says why the agent cannot use records, as without the CRD or a right to it.
func (s *Store) Ready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.informer != nil && cluster.IsInstallFault(e.informer.Status().Err) {
			return e.informer.Status().Err
		}
	}
	return s.startErr
}

// Follow watches a scope's record and its claim's, and calls changed when either does. That must
// not block. The function that it returns also removes this node's Warning, whose pod has left.
func (s *Store) Follow(ref Ref, changed func()) (unfollow func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := slices.Compact([]*entry{s.entry(ref), s.entry(ref.Root())})
	joining := &follower{ref.key(), changed}
	for _, e := range entries {
		e.followers = append(e.followers, joining)
		if e.informer == nil {
			e.informer = s.watch(e.ref)
		}
	}
	return func() { s.unfollow(entries, joining) }
}

func (s *Store) unfollow(entries []*entry, leaving *follower) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := entries[0]
	current, err := own.current()
	if mayHaveWarning := err != nil || current.status.WarningOf(s.Node) != nil || len(own.edits) > 0; mayHaveWarning {
		s.enqueue(own, Warn(s.Node, nil))
	}
	for _, e := range entries {
		e.followers = without(e.followers, func(other *follower) bool { return other == leaving })
		if len(e.followers) == 0 {
			e.informer.Stop()
			e.informer, e.fetched = nil, stored{}
		}
		s.dropIfUnused(e)
	}
}

// changed tells a record's followers.
func (s *Store) changed(ref Ref) {
	s.mu.Lock()
	var followers []*follower
	if e := s.entries[ref.key()]; e != nil {
		followers = e.followers
	}
	s.mu.Unlock()
	for _, follower := range followers {
		follower.changed()
	}
}

func (s *Store) watch(ref Ref) *cluster.Informer[stored] {
	changed := func() {
		s.migrateSoon(ref)
		s.changed(ref)
	}
	return cluster.StartInformer(s.ctx, cluster.InformerConfig[*cluster.RawRecord, stored]{
		Query:     s.Client.RecordNamed(ref.Claim.Namespace, ref.ObjectName()),
		Key:       func(raw *cluster.RawRecord) string { return raw.Name },
		Transform: func(raw *cluster.RawRecord) stored { return decode(ref, raw) },
		Changed:   func(_ string, old, current stored) { s.caughtUp(ref, old, current); changed() },
		StatusChanged: func(old, current cluster.InformerStatus) {
			if cluster.IsInstallFault(old.Err) || cluster.IsInstallFault(current.Err) {
				s.ReadyChanged()
			}
			changed()
		},
		Failed: func(error) { s.Failed() },
	})
}

// caughtUp forgets what was fetched once the watch has brought the same, something newer, or its deletion.
func (s *Store) caughtUp(ref Ref, old, current stored) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[ref.key()]
	if e == nil {
		return
	}
	watched := current
	if watched.object == nil {
		watched = old
	}
	if !isNewer(e.fetched, watched) {
		e.fetched, e.fetchedAt = stored{}, time.Time{}
	}
}

// remember keeps what this node has read or written, which the watch may take a moment to bring.
func (s *Store) remember(ref Ref, record stored) {
	s.mu.Lock()
	e := s.entries[ref.key()]
	news := false
	if e != nil && e.informer != nil {
		current, _ := e.current()
		news = isNewer(record, current)
	}
	if news {
		e.fetched, e.fetchedAt = record, time.Now()
	}
	s.mu.Unlock()
	if news {
		s.changed(ref)
	}
}

// isNewer reports whether a is a later version than b. Any record is newer than none.
func isNewer(a, b stored) bool {
	if a.object != nil && b.object == nil {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(a.version(), b.version())
	return err == nil && order > 0
}

// current returns the newest that is known of a record, or why nothing is.
func (e *entry) current() (stored, error) {
	if e == nil || e.informer == nil {
		return stored{}, cluster.ErrLoading
	}
	status := e.informer.Status()
	watchIsBroken := status.Err != nil || !status.Synced // It will bring nothing newer.
	if e.fetched.object != nil && (time.Since(e.fetchedAt) < watchLag || watchIsBroken) {
		return e.fetched, e.fetched.err
	}
	if err := status.Unanswered(); err != nil {
		return stored{}, err
	}
	watched, _ := e.informer.Get(e.ref.ObjectName())
	return watched, watched.err
}

// isWatched reports whether other nodes' writes to the record are being seen.
func (e *entry) isWatched() bool {
	return e != nil && e.informer != nil && e.informer.Status().Err == nil
}

// View returns a followed scope's record. It shows an edit only once that is written.
func (s *Store) View(ref Ref) View {
	s.mu.Lock()
	defer s.mu.Unlock()
	rootEntry := s.entries[ref.Root().key()]
	own, ownErr := s.entries[ref.key()].current()
	root, rootErr := rootEntry.current()
	for _, err := range []error{ownErr, rootErr} {
		if err != nil && !errors.Is(err, cluster.ErrLoading) {
			return View{Err: err}
		}
	}
	if ownErr != nil || rootErr != nil {
		return View{}
	}
	if awaitsMigration := root.status.hasLegacy() && rootEntry.migrated.IsZero(); awaitsMigration {
		return View{Err: rootEntry.migrationErr}
	}
	return View{Status: own.status, Root: root.status, Loaded: true}
}

func (s *Store) entry(ref Ref) *entry {
	if s.entries[ref.key()] == nil {
		s.entries[ref.key()] = &entry{ref: ref, flushing: make(chan struct{}, 1)}
	}
	return s.entries[ref.key()]
}

func (s *Store) dropIfUnused(e *entry) {
	if len(e.followers) == 0 && len(e.edits) == 0 {
		delete(s.entries, e.ref.key())
	}
}
