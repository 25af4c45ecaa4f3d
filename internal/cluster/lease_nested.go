package cluster

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
)

const (
	volumeLabel       = AnnotationPrefix + "volume"
	subPathAnnotation = AnnotationPrefix + "subpath"
)

// encodeSubPath returns the value of subPathAnnotation: "/" for the root, and "/a/b%20c/" for "a/b c".
// With the final slash, one scope encloses another exactly if its value is a prefix of the other's.
func encodeSubPath(subPath string) string {
	return (&url.URL{Path: strings.TrimSuffix("/"+subPath, "/") + "/"}).EscapedPath()
}

// overlap reports whether, of two Leases on one volume, one's scope encloses the other's.
func overlap(a, b *coordinationv1.Lease) bool {
	x, y := a.Annotations[subPathAnnotation], b.Annotations[subPathAnnotation]
	return strings.HasPrefix(x, y) || strings.HasPrefix(y, x)
}

// takeAlone takes a Lease, and keeps it unless an enclosing or nested scope's came
// first. Each taker lists after it has written, so the later of two sees the earlier.
func (l *Leases) takeAlone(ctx context.Context, wanted *coordinationv1.Lease, last *HeldError) (*coordinationv1.Lease, error) {
	// While another scope's Lease is in the way, look first, so that each try need not write and delete.
	if last != nil && last.nested != nil {
		if err := l.checkNested(ctx, wanted, last); err != nil {
			return nil, err
		}
	}
	own, err := l.take(ctx, wanted, last)
	if err != nil {
		return nil, err
	}
	if err := l.checkNested(ctx, own, last); err != nil {
		return nil, cmp.Or(l.delete(ctx, own), err)
	}
	return own, nil
}

// checkNested returns a *HeldError if own must yield. It deletes the Leases of dead
// holders, so that one that was only frozen finds its Lease lost.
func (l *Leases) checkNested(ctx context.Context, own *coordinationv1.Lease, last *HeldError) error {
	leases, err := l.list(ctx, volumeLabel+"="+own.Labels[volumeLabel])
	if err != nil {
		return err
	}
	var firstSeen map[string]time.Time
	if last != nil {
		firstSeen = last.nested
	}
	held := &HeldError{nested: map[string]time.Time{}}
	for _, other := range leases {
		if other.Name == own.Name || !overlap(own, &other) || takenAfter(&other, own) {
			continue
		}
		since := cmp.Or(firstSeen[other.ResourceVersion], time.Now())
		if l.isOrphan(&other) || time.Since(since) > LeaseDuration {
			err := l.delete(ctx, &other)
			if err == nil {
				continue
			}
			if !lostRace(err) { // A lost race means that the Lease has just been renewed or taken.
				return err
			}
		}
		held.Holder = holder(&other)
		held.nested[other.ResourceVersion] = since
	}
	if len(held.nested) > 0 {
		return held
	}
	return nil
}

// takenAfter reports whether other is certain to see own, and to yield. Until a
// Lease is renewed, its version tells when it was taken, with no need for clocks.
func takenAfter(other, own *coordinationv1.Lease) bool {
	order, err := resourceversion.CompareResourceVersion(other.ResourceVersion, own.ResourceVersion)
	return err == nil && order > 0 && other.Spec.RenewTime.Equal(other.Spec.AcquireTime)
}
