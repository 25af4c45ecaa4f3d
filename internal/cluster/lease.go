package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	renewAfter = 4 * time.Second
	// giveUpAfter leaves the system calls in flight time to land before another node may begin.
	giveUpAfter = LeaseDuration - 3*time.Second
	// releaseGrace is how long stopped work may take to end. Work that takes
	// longer is stuck in the storage, and must not keep other nodes out.
	releaseGrace = 500 * time.Millisecond
)

// ErrLeaseLost stops work whose Lease was not renewed in time.
var ErrLeaseLost = errors.New("the Lease was lost")

var (
	errNoProgress = errors.New("the storage did not answer")
	errTakenOver  = errors.New("it was taken over")
)

// Lease is the right to write to one scope.
type Lease struct {
	leases  *Leases
	object  *coordinationv1.Lease
	renewed time.Time
}

// Hold runs work, and returns when that does. Meanwhile it renews the Lease, but
// only while progress rises, and ends work's context if the Lease is lost. It
// deletes the Lease, and then calls released, even if work never returns.
func (l *Lease) Hold(ctx context.Context, progress func() int64, released func(), work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	workEnded, deleted := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(deleted)
		stop(l.keepRenewing(ctx, progress))
		select {
		case <-workEnded:
		case <-time.After(releaseGrace):
		}
		l.release(context.WithoutCancel(ctx))
		released()
	}()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop(nil)
	close(workEnded)
	<-deleted
	return err
}

// keepRenewing renews the Lease until ctx ends, or returns why it could not.
func (l *Lease) keepRenewing(ctx context.Context, progress func() int64) error {
	callsAtRenewal := progress()
	reason := errNoProgress // Why there has been no renewal since the last.
	for {
		deadline := l.renewed.Add(giveUpAfter)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(min(time.Second, time.Until(deadline))):
		}
		if !time.Now().Before(deadline) {
			return fmt.Errorf("%w: %w", ErrLeaseLost, reason)
		}
		calls := progress()
		if calls == callsAtRenewal || time.Since(l.renewed) < renewAfter {
			continue
		}
		switch err := l.renew(ctx, deadline); {
		case err == nil:
			callsAtRenewal, reason = calls, errNoProgress
		case errors.Is(err, errTakenOver) || apierrors.IsNotFound(err):
			return fmt.Errorf("%w: %w", ErrLeaseLost, err)
		default:
			reason = err
		}
	}
}

func (l *Lease) renew(ctx context.Context, deadline time.Time) error {
	// A reply that never comes must leave time for another try.
	ctx, cancel := context.WithTimeout(ctx, min(leaseTimeout, time.Until(deadline)))
	defer cancel()
	return l.write(ctx, func() error {
		now := metav1.NowMicro()
		l.object.Spec.RenewTime = &now
		renewed, err := l.leases.update(ctx, l.object)
		if err == nil {
			l.object, l.renewed = renewed, now.Time
		}
		return err
	})
}

func (l *Lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	err := l.write(ctx, func() error { return l.leases.delete(ctx, l.object) })
	l.leases.inUse.Delete(l.object.Name)
	if err != nil && !errors.Is(err, errTakenOver) {
		l.leases.cleanUpLater()
	}
}

// write makes a request that depends on the Lease's version. A conflict may be
// with an earlier renewal whose reply was lost, so it then reads the Lease again.
func (l *Lease) write(ctx context.Context, request func() error) error {
	if err := request(); !apierrors.IsConflict(err) {
		return err
	}
	current, err := l.leases.get(ctx, l.object.Name)
	if err != nil {
		return err
	}
	// AcquireTime differs if a later agent on the same node has taken the Lease.
	if holder(current) != l.leases.Node || !current.Spec.AcquireTime.Equal(l.object.Spec.AcquireTime) {
		return fmt.Errorf("%w by node %q", errTakenOver, holder(current))
	}
	l.object = current
	return request()
}
