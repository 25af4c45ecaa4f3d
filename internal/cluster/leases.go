package cluster

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
)

const (
	// LeaseDuration is how long others wait for a renewal. It is timed on their
	// own clocks, so the nodes' clocks need not agree.
	LeaseDuration = 15 * time.Second
	leaseTimeout  = 5 * time.Second
)

// LeasesConfig is what Leases needs.
type LeasesConfig struct {
	Client          *Client
	Namespace, Node string
	Log             *slog.Logger
	// Failed is called after any failed request.
	Failed func()
}

// Leases takes one node's Leases. Locks on directories would not do: CephFS and NFS grant them to every client.
type Leases struct {
	LeasesConfig
	inUse      sync.Map // The names of the Leases that this process holds, or is taking.
	cleanupDue chan struct{}
}

// StartLeases returns Leases that, until ctx ends, deletes the node's orphaned
// Leases: an earlier agent's, and any whose release failed.
func StartLeases(ctx context.Context, config LeasesConfig) *Leases {
	l := &Leases{LeasesConfig: config, cleanupDue: make(chan struct{}, 1)}
	go l.runCleanup(ctx)
	return l
}

// LeaseScope is what a Lease is for.
type LeaseScope struct {
	// Name is the Lease's. Volume is a label value that all scopes of one volume share.
	Name, Volume string
	SubPath      string // Empty for the volume's root.
}

// HeldError means that the scope's Lease is held, or that of one around or inside it.
type HeldError struct {
	Holder string
	// version is the resourceVersion of the scope's Lease, and since is when this
	// node first saw it. A Lease has expired if it keeps a version for LeaseDuration.
	version string
	since   time.Time
	// nested is set instead if the Leases of enclosing or nested scopes are in
	// the way. It has each one's resourceVersion, and when this node first saw it.
	nested map[string]time.Time
}

func (e *HeldError) Error() string {
	if e.nested != nil {
		return "node " + e.Holder + " holds the Lease of an enclosing or nested scope"
	}
	return "node " + e.Holder + " holds the Lease"
}

// Take makes one try for a scope's Lease, which the volume will own. After a
// *HeldError, pass that to the next try: it is how a dead holder is noticed.
func (l *Leases) Take(ctx context.Context, scope LeaseScope, volume *Volume, last *HeldError) (*Lease, error) {
	if _, inUse := l.inUse.LoadOrStore(scope.Name, true); inUse {
		return nil, &HeldError{Holder: l.Node}
	}
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	began := time.Now()
	object, err := l.takeAlone(ctx, l.newLease(scope, volume), last)
	if err != nil {
		l.inUse.Delete(scope.Name)
		if _, held := errors.AsType[*HeldError](err); !held {
			l.cleanUpLater() // The write may have happened all the same.
		}
		return nil, err
	}
	return &Lease{leases: l, object: object, renewed: began}, nil
}

// take writes a scope's own Lease, with no regard to those of other scopes.
func (l *Leases) take(ctx context.Context, wanted *coordinationv1.Lease, last *HeldError) (*coordinationv1.Lease, error) {
	// Usually there is no such Lease yet, and one request is enough.
	if existed := last != nil && last.nested == nil; !existed {
		if created, err := l.create(ctx, wanted); !apierrors.IsAlreadyExists(err) {
			return created, err
		}
	}
	taken, err := l.takeOver(ctx, wanted, last)
	if lostRace(err) {
		return nil, &HeldError{Holder: "(unknown)"}
	}
	return taken, err
}

// takeOver reads a Lease that has existed, and takes it if it is gone, expired, or this node's orphan.
func (l *Leases) takeOver(ctx context.Context, wanted *coordinationv1.Lease, last *HeldError) (*coordinationv1.Lease, error) {
	current, err := l.get(ctx, wanted.Name)
	if apierrors.IsNotFound(err) {
		return l.create(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	unchanged := last != nil && last.version == current.ResourceVersion
	expired := unchanged && time.Since(last.since) > LeaseDuration
	switch {
	case expired, holder(current) == l.Node:
		current.Labels, current.Annotations, current.Spec = wanted.Labels, wanted.Annotations, wanted.Spec
		return l.update(ctx, current)
	case unchanged:
		return nil, last
	default:
		return nil, &HeldError{Holder: holder(current), version: current.ResourceVersion, since: time.Now()}
	}
}

func (l *Leases) newLease(scope LeaseScope, volume *Volume) *coordinationv1.Lease {
	now := metav1.NowMicro()
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:            scope.Name,
			Labels:          map[string]string{managedByLabel: AgentName, volumeLabel: scope.Volume},
			Annotations:     map[string]string{subPathAnnotation: encodeSubPath(scope.SubPath)},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.Name, UID: volume.UID}},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &l.Node,
			LeaseDurationSeconds: new(int32(LeaseDuration / time.Second)),
			AcquireTime:          &now,
			RenewTime:            &now,
		},
	}
}

// runCleanup deletes the node's orphaned Leases now and after each cleanUpLater, and retries until that succeeds.
func (l *Leases) runCleanup(ctx context.Context) {
	backoff := wait.Backoff{Duration: time.Second, Cap: time.Minute, Factor: 2, Jitter: 1, Steps: math.MaxInt}
	cleanedUp := func(ctx context.Context) (bool, error) { return l.deleteOrphans(ctx) == nil, nil }
	for backoff.DelayFunc().Until(ctx, true, true, cleanedUp) == nil {
		select {
		case <-ctx.Done():
			return
		case <-l.cleanupDue:
		}
	}
}

func (l *Leases) cleanUpLater() {
	select {
	case l.cleanupDue <- struct{}{}:
	default:
	}
}

func (l *Leases) deleteOrphans(ctx context.Context) error {
	leases, err := l.list(ctx, managedByLabel+"="+AgentName)
	for _, lease := range leases {
		if l.isOrphan(&lease) {
			err = errors.Join(err, l.delete(ctx, &lease))
		}
	}
	return err
}

// isOrphan reports whether a Lease names this node as its holder, though this process does not use it.
func (l *Leases) isOrphan(lease *coordinationv1.Lease) bool {
	_, inUse := l.inUse.Load(lease.Name)
	return holder(lease) == l.Node && !inUse
}

func (l *Leases) list(ctx context.Context, selector string) ([]coordinationv1.Lease, error) {
	var list coordinationv1.LeaseList
	err := l.Client.Coordination.Get().Namespace(l.Namespace).Resource("leases").
		Param("labelSelector", selector).Timeout(requestTimeout).Do(ctx).Into(&list)
	if err != nil {
		return nil, l.failed(ctx, "list", err)
	}
	return list.Items, nil
}

func (l *Leases) get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	return l.do(ctx, "get", l.Client.Coordination.Get().Name(name))
}

func (l *Leases) create(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	return l.do(ctx, "create", l.Client.Coordination.Post().Param("fieldManager", AgentName).Body(lease))
}

func (l *Leases) update(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	return l.do(ctx, "update", l.Client.Coordination.Put().Name(lease.Name).Param("fieldManager", AgentName).Body(lease))
}

// delete removes a Lease, unless it has changed since it was read.
func (l *Leases) delete(ctx context.Context, lease *coordinationv1.Lease) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}}
	err := l.Client.Coordination.Delete().Namespace(l.Namespace).Resource("leases").Name(lease.Name).
		Timeout(leaseTimeout).Body(options).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return nil
	}
	return l.failed(ctx, "delete", err)
}

func (l *Leases) do(ctx context.Context, verb string, request *rest.Request) (*coordinationv1.Lease, error) {
	var lease coordinationv1.Lease
	if err := request.Namespace(l.Namespace).Resource("leases").Do(ctx).Into(&lease); err != nil {
		return nil, l.failed(ctx, verb, err)
	}
	return &lease, nil
}

// failed wraps a request's error, and counts and logs it unless it is part of the usual contest for a Lease.
func (l *Leases) failed(ctx context.Context, verb string, err error) error {
	released := verb == "get" && apierrors.IsNotFound(err)
	expected := lostRace(err) || released || errors.Is(ctx.Err(), context.Canceled)
	err = requestError(verb, "leases in namespace "+l.Namespace, err)
	if !expected {
		l.Failed()
		l.Log.Warn("A request for a Lease failed", "error", err)
	}
	return err
}

func holder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }
